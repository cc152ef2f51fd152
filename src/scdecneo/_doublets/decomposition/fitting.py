"""Apply the mixture model (`matching`), the status rule (`status`) and the scores (`scores`) to blocks of doublets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from ..._parallel.threads import map_in_threads, split_range
from ..._stats.counts import DOUBLETS_PER_BLOCK
from ..profiles import Profiles
from .matching import fit_singlet_mixture
from .parameters import DecompositionParameters
from .scores import Scorer, SparseScores, combine_scores
from .status import ASSIGNED, DoubletStatusClassifier, compute_goodness_of_fit


@dataclass(frozen=True, kw_only=True)
class MixtureFits:
    """The fitted mixture of each doublet. Lists have one item per partner."""

    # Doublets x partners fractions of the molecules.
    fractions: np.ndarray
    goodness_of_fit: np.ndarray
    # Indices into `STATUSES`.
    status_codes: np.ndarray
    coordinates: list[np.ndarray]
    # These have rows for the assigned doublets only.
    scores: list[SparseScores]

    @property
    def is_assigned(self) -> np.ndarray:
        """The mask of the doublets that the partners explain."""
        return self.status_codes == ASSIGNED

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        """Concatenate the fits of consecutive blocks of doublets."""
        partner_indices = range(len(blocks[0].scores))
        return cls(
            fractions=np.vstack([block.fractions for block in blocks]),
            goodness_of_fit=np.concatenate([block.goodness_of_fit for block in blocks]),
            status_codes=np.concatenate([block.status_codes for block in blocks]),
            coordinates=[np.vstack([block.coordinates[index] for block in blocks]) for index in partner_indices],
            scores=[SparseScores.concatenate([block.scores[index] for block in blocks]) for index in partner_indices],
        )


def fit_doublets(
    doublets: csr_array,
    partners: Sequence[Profiles],
    classifier: DoubletStatusClassifier,
    parameters: DecompositionParameters,
    *,
    network: Scorer | None,
    n_jobs: int | None,
    update_progress: Callable[[int], object],
) -> MixtureFits:
    """Fit every doublet. Singlets are scored by their likelihood, combined with the scores of any `network`.

    `update_progress` is called with the number of doublets in each finished block.
    """

    def fit_block(rows: slice) -> MixtureFits:
        block = doublets[rows]
        mixture = fit_singlet_mixture(block, partners)
        goodness_of_fit = compute_goodness_of_fit(block, mixture, partners)
        status_codes = classifier.classify_doublets(rows, block, mixture, goodness_of_fit)
        dense_scores = mixture.scores
        if network is not None:
            dense_scores = [
                combine_scores(network_scores, mixture.scores[index], partners[index], parameters)
                for index, network_scores in enumerate(network(block))
            ]
        sparse_scores = [SparseScores.from_dense(scores[status_codes == ASSIGNED]) for scores in dense_scores]
        update_progress(block.shape[0])
        return MixtureFits(
            fractions=mixture.fractions,
            goodness_of_fit=goodness_of_fit,
            status_codes=status_codes,
            coordinates=mixture.coordinates,
            scores=sparse_scores,
        )

    return MixtureFits.concatenate(
        map_in_threads(fit_block, split_range(doublets.shape[0], DOUBLETS_PER_BLOCK), n_jobs)
    )
