"""Measure how well methods identify the singlets in artificial doublets.

On exact mixes of reference singlets, cross-validated as in Liao et al. (2024, Genomics & Informatics)::

    accuracy = the fraction of doublets whose top-scored singlet is the true one
    fpr = mean_i FP_i / (FP_i + TN_i)
    fnr = mean_i FN_i / (TP_i + FN_i)

with each singlet i in turn as the positive class. On sums of singlets that are not in the reference, ``state_recovery``
is the correlation between the states of the true and the matched cells (see `states`).
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..._parallel.threads import map_in_threads, split_range
from ..._stats.counts import DOUBLETS_PER_BLOCK
from ..simulation import simulate_random_doublets
from ..states import StateSpace, compute_state_recovery
from .batches import Fold
from .learners import Learner
from .parameters import EvaluationParameters
from .scores import Scorer


def predict_singlets(scorer: Scorer, doublets: csr_array) -> np.ndarray:
    """Return the doublets x partners indices of the top-scored singlets."""
    blocks = []
    for rows in split_range(doublets.shape[0], DOUBLETS_PER_BLOCK):
        blocks.append(np.column_stack([scores.argmax(axis=1) for scores in scorer(doublets[rows])]))
    return np.vstack(blocks)


def compute_error_rates(
    true_singlets: np.ndarray, predicted_singlets: np.ndarray, singlet_count: int
) -> dict[str, float]:
    """Return ``accuracy``, ``fpr`` and ``fnr`` for one partner with `singlet_count` reference singlets."""
    is_wrong = true_singlets != predicted_singlets
    positives = np.bincount(true_singlets, minlength=singlet_count)
    negatives = len(true_singlets) - positives
    false_positives = np.bincount(predicted_singlets[is_wrong], minlength=singlet_count)
    false_negatives = np.bincount(true_singlets[is_wrong], minlength=singlet_count)
    is_tested = positives > 0
    return {
        "accuracy": float(1 - is_wrong.mean()),
        "fpr": float(np.mean(false_positives / np.maximum(negatives, 1))),
        "fnr": float(np.mean(false_negatives[is_tested] / positives[is_tested])),
    }


def cross_validate(
    learners: Mapping[str, Learner],
    reference: Sequence[csr_array],
    unseen: Sequence[csr_array],
    *,
    doublet_count: int,
    fold_count: int,
    parameters: EvaluationParameters,
    rng: np.random.Generator,
) -> Iterator[list[dict[str, Any]]]:
    """Yield one record per partner, for each method and fold in turn. ``partner`` is the index in `reference`."""
    mixes = simulate_random_doublets(reference, doublet_count, rng, "paper")
    unseen_sums = simulate_random_doublets(unseen, parameters.unseen_doublet_count, rng)
    reference_states = []
    true_states = []
    for partner_index, space in enumerate(map_in_threads(StateSpace.fit, reference, 1)):
        reference_states.append(space.transform(reference[partner_index]))
        true_states.append(space.transform(unseen[partner_index])[unseen_sums.singlet_indices[:, partner_index]])

    for method, fit_scorer in learners.items():
        for fold_index in range(fold_count):
            fold = Fold(fold_index, fold_count)
            is_test = fold.contains_pairs(mixes.singlet_indices)
            scorer = fit_scorer(mixes.counts[~is_test], mixes.singlet_indices[~is_test], fold)
            mix_predictions = predict_singlets(scorer, mixes.counts[is_test])
            unseen_predictions = predict_singlets(scorer, unseen_sums.counts)
            records = []
            for partner_index, states in enumerate(reference_states):
                record: dict[str, Any] = {"method": method, "partner": partner_index, "fold": fold_index}
                record |= compute_error_rates(
                    mixes.singlet_indices[is_test, partner_index], mix_predictions[:, partner_index], len(states)
                )
                matched_states = states[unseen_predictions[:, partner_index]]
                record["state_recovery"] = compute_state_recovery(true_states[partner_index], matched_states)
                records.append(record)
            yield records
