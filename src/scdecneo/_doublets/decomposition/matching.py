"""Match doublets to singlets by multinomial likelihood.

A doublet's counts x, with total n, are a draw from a mixture of one singlet's profile per partner k::

    x ~ Multinomial(n, sum_k f_k * p_k[z_k])

where f_k is the partner's fraction of the molecules, z_k is its singlet (uniform a priori), and p_k[i] is the denoised
profile of singlet i (see `profiles`). Mean-field inference alternates between splitting x into the partners' expected
counts x_k, and updating each singlet's posterior probability, or score::

    q_k[i] = softmax_i(x_k . log p_k[i])

A partner's rates for the next split are the score-weighted geometric mean of its singlets' profiles.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ..mixture import compute_entry_rates, fit_fractions, split_counts
from ..profiles import Profiles

# The lower bound of a log score relative to the best. Denormal numbers would slow every later product many times over.
MIN_LOG_SCORE = -40
_ITERATION_COUNT = 3


@dataclass(frozen=True)
class SingletMixture:
    """The mixture fitted to a block of doublets. Lists have one item per partner."""

    # Doublets x singlets posterior probabilities.
    scores: list[np.ndarray]
    # Each doublet's score-weighted mean of `Profiles.coordinates`.
    coordinates: list[np.ndarray]
    # Partners x stored entries: each partner's probability of the entry's gene.
    rates: np.ndarray
    # Doublets x partners fractions of the molecules.
    fractions: np.ndarray
    log_likelihood: np.ndarray


def fit_singlet_mixture(doublets: csr_array, partners: Sequence[Profiles]) -> SingletMixture:
    """Fit the mixture to each doublet, starting from the partners' mean profiles."""
    rates = np.array([partner.mean[doublets.indices] for partner in partners], np.float32)
    fractions, log_likelihood = fit_fractions(doublets, rates)
    for _ in range(_ITERATION_COUNT):
        partner_counts = split_counts(doublets, rates, fractions)
        scores = []
        coordinates = []
        for index, partner in enumerate(partners):
            scores.append(score_singlets(partner_counts[index], partner))
            coordinates.append(scores[index] @ partner.coordinates)
            rates[index] = compute_entry_rates(doublets, partner.intercept, partner.loadings, coordinates[index])
        fractions, log_likelihood = fit_fractions(doublets, rates)
    return SingletMixture(scores, coordinates, rates, fractions, log_likelihood)


def score_singlets(partner_counts: csr_array, partner: Profiles) -> np.ndarray:
    """Return doublets x singlets posterior probabilities, from the counts that are attributed to `partner`."""
    scores = (partner_counts @ partner.loadings).astype(np.float32, copy=False) @ partner.coordinates.T
    scores -= scores.max(axis=1, keepdims=True)
    np.exp(np.maximum(scores, MIN_LOG_SCORE, out=scores), out=scores)
    scores /= scores.sum(axis=1, keepdims=True)
    return scores
