"""The conservation of a gene's dendrogram neighbors between two species, and its test.

Let ``N_A(g)`` be the `window` leaves nearest to gene ``g`` in the dendrogram of species A, and ``h`` the map from
genes to their homologs in species B. The conservation of ``g`` is::

    c(g) = |h(N_A(g)) & N_B(h(g))|

Genes with similar detection fractions cluster in both species, so ``c`` is positive even without conserved
co-expression. The null model therefore permutes the leaves of B within bins of detection fraction. With the
variance-stabilizing transform ``y = sqrt(c + 3/8)``, and ``n`` permutations::

    t = (y_observed - mean(y_null)) / sd(y_null)

is tested one-sided against Student's t distribution with ``n - 1`` degrees of freedom.

References
----------
Domanskyi et al. (2022), Scientific Reports: the conservation measure.
Anscombe (1948), Biometrika: the transform.
"""

import numpy as np
from scipy import special

from ..._parallel.threads import kernel
from ..._stats.multiple_testing import adjust_pvalues, is_significant
from ..dendrogram.scoring import invert_leaf_orders
from .parameters import ConservationThresholds

_ANSCOMBE_OFFSET = 3 / 8


@kernel
def _count_shared_neighbors(
    leaf_indices: np.ndarray, other_leaf_indices: np.ndarray, n_other_leaves: int, window: int
) -> np.ndarray:
    """Count the genes that are in both windows of each gene, from its leaf index in each tree (-1 if absent)."""
    n_genes = len(leaf_indices)
    n_leaves = leaf_indices.max() + 1
    other_index_by_leaf = np.full(n_leaves, -1)
    for gene in range(n_genes):
        if leaf_indices[gene] >= 0:
            other_index_by_leaf[leaf_indices[gene]] = other_leaf_indices[gene]

    overlaps = np.full(n_genes, np.nan)
    for gene in range(n_genes):
        if leaf_indices[gene] >= 0 and other_leaf_indices[gene] >= 0:
            # Near either end of the tree the window is shifted inward, so that every gene has `window` neighbors.
            start = max(0, min(leaf_indices[gene] - window // 2, n_leaves - window - 1))
            other_start = max(0, min(other_leaf_indices[gene] - window // 2, n_other_leaves - window - 1))
            # The gene itself is in both windows, and is not counted.
            count = -1
            for other_index in other_index_by_leaf[start : start + window + 1]:
                count += other_start <= other_index <= other_start + window
            overlaps[gene] = count
    return overlaps


def compute_conservation(
    orders: np.ndarray, other_orders: np.ndarray, homolog_indices: np.ndarray, window: int
) -> np.ndarray:
    """Return the conservation of each gene in each row of `orders`, or NaN where the gene is not in both trees.

    `homolog_indices` holds each gene's index in the other species, or -1. Row 0, the full data, is paired with row 0
    of `other_orders`. The resamples are paired by index, cycling through those of `other_orders`.
    """
    n_other_resamples = len(other_orders) - 1
    other_rows = np.zeros(len(orders), dtype=int)
    if n_other_resamples:
        other_rows[1:] = 1 + np.arange(len(orders) - 1) % n_other_resamples

    other_leaf_indices = np.where(homolog_indices >= 0, invert_leaf_orders(other_orders)[:, homolog_indices], -1)
    other_leaf_counts = (other_orders >= 0).sum(axis=1)
    overlaps = [
        _count_shared_neighbors(
            np.ascontiguousarray(leaf_indices),
            np.ascontiguousarray(other_leaf_indices[other_row]),
            other_leaf_counts[other_row],
            window,
        )
        for leaf_indices, other_row in zip(invert_leaf_orders(orders), other_rows, strict=True)
    ]
    return np.array(overlaps)


def simulate_null_conservation(
    order: np.ndarray,
    other_order: np.ndarray,
    homolog_indices: np.ndarray,
    other_detection_fractions: np.ndarray,
    window: int,
    thresholds: ConservationThresholds,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return shuffles x genes conservation, with the leaves of `other_order` permuted within detection bins."""
    genes_by_detection = np.argsort(other_detection_fractions, kind="stable")
    n_genes = len(genes_by_detection)
    # Bin 0 starts at the most detected gene, where detection has the largest effect on the tree.
    bins = (n_genes - 1 - np.arange(n_genes)) // thresholds.genes_per_detection_bin
    shuffled_orders = np.empty((thresholds.n_null_shuffles, len(other_order)), dtype=other_order.dtype)
    for shuffled_order in shuffled_orders:
        permutation = np.empty_like(genes_by_detection)
        permutation[genes_by_detection] = genes_by_detection[np.lexsort((rng.random(n_genes), -bins))]
        shuffled_order[:] = permutation[other_order]
    repeated_orders = np.tile(order, (thresholds.n_null_shuffles, 1))
    return compute_conservation(repeated_orders, shuffled_orders, homolog_indices, window)


def call_conserved_genes(
    overlaps: np.ndarray, null_overlaps: np.ndarray, thresholds: ConservationThresholds
) -> np.ndarray:
    """Return the mask of genes whose `overlaps` significantly exceed the shuffles x genes `null_overlaps`."""
    observed = np.sqrt(overlaps + _ANSCOMBE_OFFSET)
    null = np.sqrt(null_overlaps + _ANSCOMBE_OFFSET)
    # By the delta method, sd(sqrt(c)) = sd(c) / (2 sqrt(c)).
    min_sd = thresholds.min_overlap_sd / 2 / np.maximum(observed, 1)
    t_statistics = (observed - null.mean(axis=0)) / np.maximum(null.std(axis=0, ddof=1), min_sd)
    pvalues = special.stdtr(len(null) - 1, -np.nan_to_num(t_statistics))
    return is_significant(adjust_pvalues(pvalues))


def average_over_species(overlaps_by_species: list[np.ndarray]) -> np.ndarray:
    """Average each entry over the species in which it is not NaN. It is NaN if there are none."""
    n_species = np.sum([~np.isnan(overlaps) for overlaps in overlaps_by_species], axis=0)
    return np.where(n_species > 0, np.nansum(overlaps_by_species, axis=0) / np.maximum(n_species, 1), np.nan)
