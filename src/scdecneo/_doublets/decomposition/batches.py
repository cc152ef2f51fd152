"""Training batches of artificial doublets, generated on demand and never stored.

A doublet is one of two kinds, with one singlet i_k per partner k::

    exact mix:      x = sum_k w_k * counts_k[i_k]
    Poisson draw:   x = sum_k Poisson(depth_k[i_k] * d_k * p_k[i_k]),    log d_k ~ Normal(0, _LOG_DEPTH_SD²)

Exact mixes, with weights w that sum to 1, are those of Liao et al. (2024, Genomics & Informatics). Draws from the
denoised profiles p represent cells that the network has not seen.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from ..._stats.counts import compute_depths
from ..._stats.sums import scale_rows
from ..profiles import Profiles
from ..simulation import draw_paper_weights

# Drawing counts costs more than a training step, so each drawn cell is used in several doublets.
_USES_PER_DRAWN_CELL = 4
# The standard deviation of a drawn cell's log depth, because real doublets can be shallower or deeper than singlets.
_LOG_DEPTH_SD = 0.6


@dataclass(frozen=True)
class Fold:
    """The cross-validation fold `index` of `fold_count`."""

    index: int
    fold_count: int

    def contains_pairs(self, singlet_indices: np.ndarray) -> np.ndarray:
        """Return which rows of the doublets x partners `singlet_indices` are in this fold.

        The assignment gives every singlet pairs in every fold.
        """
        return singlet_indices.sum(axis=1) % self.fold_count == self.index


class LabeledCounts(NamedTuple):
    """Dense counts, with genes as columns, and the singlets from which each row was generated."""

    counts: np.ndarray
    singlet_indices: np.ndarray


@dataclass(frozen=True, kw_only=True)
class DoubletSampler:
    """Generates training doublets. Lists have one item per partner."""

    singlets: list[csr_array]
    profiles: list[Profiles]
    # Each singlet's total count over all genes, including those that the network does not read.
    singlet_depths: list[np.ndarray]
    # The fraction of each batch that is Poisson draws. The rest are exact mixes.
    poisson_fraction: float
    # The pairs of singlets in this fold are never used for exact mixes.
    test_fold: Fold | None = None

    @classmethod
    def from_singlets(
        cls,
        singlets: Sequence[csr_array],
        profiles: Sequence[Profiles],
        gene_indices: np.ndarray,
        poisson_fraction: float,
        test_fold: Fold | None = None,
    ) -> Self:
        """Restrict `singlets` and their `profiles` to the network's `gene_indices`."""
        return cls(
            singlets=[counts[:, gene_indices] for counts in singlets],
            profiles=[_subset_genes(partner, gene_indices) for partner in profiles],
            singlet_depths=[compute_depths(counts) for counts in singlets],
            poisson_fraction=poisson_fraction,
            test_fold=test_fold,
        )

    def draw_batch(self, size: int, rng: np.random.Generator) -> LabeledCounts:
        """Return `size` doublets, the Poisson draws first, with doublets x partners singlet indices."""
        partner_count = len(self.singlets)
        poisson_count = round(size * self.poisson_fraction)
        exact_count = size - poisson_count
        counts = np.zeros((size, self.singlets[0].shape[1]), np.float32)
        singlet_indices = np.empty((size, partner_count), np.int64)
        weights = draw_paper_weights(exact_count, partner_count, rng).astype(np.float32)
        singlet_indices[poisson_count:] = self._draw_pairs(exact_count, rng)
        for partner_index, partner_singlets in enumerate(self.singlets):
            mixed_singlets = partner_singlets[singlet_indices[poisson_count:, partner_index]]
            counts[poisson_count:] += scale_rows(mixed_singlets, weights[:, partner_index]).toarray()
            if poisson_count:
                cell_count = math.ceil(poisson_count / _USES_PER_DRAWN_CELL)
                cells = self._draw_cells(partner_index, cell_count, rng)
                cell_rows = rng.permutation(poisson_count) % cell_count
                singlet_indices[:poisson_count, partner_index] = cells.singlet_indices[cell_rows]
                counts[:poisson_count] += cells.counts[cell_rows]
        return LabeledCounts(counts, singlet_indices)

    def _draw_pairs(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return `size` x partners singlet indices, none of them in `test_fold`."""
        singlet_counts = [counts.shape[0] for counts in self.singlets]
        pairs = rng.integers(singlet_counts, size=(size, len(singlet_counts)))
        if self.test_fold is not None:
            while (is_excluded := self.test_fold.contains_pairs(pairs)).any():
                pairs[is_excluded] = rng.integers(singlet_counts, size=(is_excluded.sum(), len(singlet_counts)))
        return pairs

    def _draw_cells(self, partner_index: int, size: int, rng: np.random.Generator) -> LabeledCounts:
        """Return Poisson counts from the profiles of `size` random singlets of one partner."""
        profiles = self.profiles[partner_index]
        singlet_indices = rng.integers(len(profiles.coordinates), size=size)
        # einsum does not use the BLAS threads, which would compete with torch's.
        log_rates = np.einsum("ck,kg->cg", profiles.coordinates[singlet_indices], profiles.loadings.T.copy())
        depth = self.singlet_depths[partner_index][singlet_indices] * rng.lognormal(0, _LOG_DEPTH_SD, size)
        expected = np.exp(log_rates + profiles.intercept) * depth[:, None]
        return LabeledCounts(rng.poisson(expected).astype(np.float32), singlet_indices)


def _subset_genes(profiles: Profiles, gene_indices: np.ndarray) -> Profiles:
    return replace(
        profiles,
        mean=profiles.mean[gene_indices],
        intercept=profiles.intercept[gene_indices],
        loadings=profiles.loadings[gene_indices],
    )
