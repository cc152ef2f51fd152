"""Combine the scores of the network and of the likelihood, and store scores sparsely.

The two methods make different errors, so the combined score of singlet i, with state s[i], is a product::

    w[i] = network[i] * (likelihood[i] + likelihood_score_floor)
    score[i] ∝ w[i] * exp(-state_precision * |s[i] - m|² / 2)

where m is the mean state under the weights w.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array, vstack

from ..profiles import Profiles
from .matching import MIN_LOG_SCORE
from .parameters import DecompositionParameters

# Takes doublets x genes counts, and returns each partner's doublets x singlets scores.
type Scorer = Callable[[csr_array], list[np.ndarray]]

# Smaller scores are not stored, so this is also the lower limit of `cutoff`.
MIN_STORED_SCORE = 1e-3
# Keeps a network score that underflowed to 0 positive.
_NETWORK_SCORE_EPSILON = 1e-9


def combine_scores(
    network_scores: np.ndarray, likelihood_scores: np.ndarray, partner: Profiles, parameters: DecompositionParameters
) -> np.ndarray:
    """Return the combined doublets x singlets scores of one partner. Each row sums to 1."""
    scores = (network_scores + _NETWORK_SCORE_EPSILON) * (likelihood_scores + parameters.likelihood_score_floor)
    states = partner.coordinates[:, :-1]
    mean_states = scores @ states / scores.sum(axis=1, keepdims=True)
    # Half of the squared distance, up to a constant per doublet.
    distances = (states**2).sum(axis=1) / 2 - mean_states @ states.T
    log_weights = parameters.state_precision * (distances.min(axis=1, keepdims=True) - distances)
    scores *= np.exp(np.maximum(log_weights, MIN_LOG_SCORE, out=log_weights))
    return scores / scores.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class SparseScores:
    """One partner's scores, without the small ones."""

    # Doublets x singlets.
    matrix: csr_array
    # The index and the score of each doublet's best singlet.
    best_singlets: np.ndarray
    best_scores: np.ndarray
    # Each singlet's sum of scores over the doublets, including the scores that `matrix` omits.
    usage: np.ndarray

    @classmethod
    def from_dense(cls, scores: np.ndarray) -> Self:
        """Keep each doublet's best singlet and every score of at least `MIN_STORED_SCORE`."""
        rows = np.arange(len(scores))
        best_singlets = scores.argmax(axis=1)
        is_stored = scores >= MIN_STORED_SCORE
        is_stored[rows, best_singlets] = True
        entries = np.divmod(np.flatnonzero(is_stored), scores.shape[1])
        return cls(
            matrix=csr_array((scores[entries], entries), shape=scores.shape),
            best_singlets=best_singlets,
            best_scores=scores[rows, best_singlets],
            usage=scores.sum(axis=0, dtype=np.float64),
        )

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        """Concatenate the scores of consecutive blocks of doublets."""
        return cls(
            matrix=vstack([block.matrix for block in blocks], format="csr"),
            best_singlets=np.concatenate([block.best_singlets for block in blocks]),
            best_scores=np.concatenate([block.best_scores for block in blocks]),
            usage=sum((block.usage for block in blocks[1:]), blocks[0].usage),
        )
