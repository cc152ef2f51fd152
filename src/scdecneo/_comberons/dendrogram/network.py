"""Network enrichment: whether a gene's network neighbors are up-regulated in the target cells.

In each sample, target cells are compared with other cells by Student's t-test or the Mann-Whitney test. The *top genes*
of a resample have the best median rank over its samples. For a gene with n neighbors, of which k are top genes::

    enrichment = -log10 P(X >= k),    X ~ Binomial(n, p)

where p is the fraction of all edges that have a top gene at either end (Domanskyi et al. 2022, Scientific Reports).
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special, stats

from ..._parallel.threads import map_in_threads, split_range
from ..._stats.columns import build_sample_layout, gather_columns, rank_within_samples
from ..._stats.multiple_testing import adjust_pvalues, is_significant
from ..._stats.rank_sums import compute_rank_sum_z
from ..._stats.sums import SQUARES, TOTAL, add_rows
from ..parameters import ComberonThresholds, Method
from ..resampling import Design
from .medians import compute_resampled_medians

_GENES_PER_BATCH = 500
# Below this tail probability, which is near underflow, the logarithm is computed from the probability mass function.
_MIN_DIRECT_TAIL = 1e-290


@dataclass(frozen=True)
class GeneNetwork:
    """An undirected network whose first nodes are the columns of the matrix. `edges` is upper triangular."""

    edges: sparse.csr_array

    @classmethod
    def from_edge_list(cls, first_nodes: np.ndarray, second_nodes: np.ndarray, n_nodes: int) -> GeneNetwork:
        """Build the network from the two nodes of each edge, dropping self-loops and duplicates."""
        edge_mask = first_nodes != second_nodes
        rows = np.minimum(first_nodes, second_nodes)[edge_mask]
        columns = np.maximum(first_nodes, second_nodes)[edge_mask]
        edges = sparse.csr_array((np.ones(len(rows), dtype=np.float32), (rows, columns)), shape=(n_nodes, n_nodes))
        edges.data[:] = 1
        return cls(edges)

    @property
    def degrees(self) -> np.ndarray:
        """Each node's number of neighbors."""
        return self.edges.count_nonzero(axis=0) + self.edges.count_nonzero(axis=1)


def compute_t_statistics(sums: np.ndarray, design: Design) -> np.ndarray:
    """Return Student's t (units x genes) of target against other cells, or NaN for a unit whose pool is empty.

    `sums` is strata x genes x (detected, total, squares).
    """
    stratum_sizes = design.stratum_sizes
    statistics = np.full((design.n_units, sums.shape[1]), np.nan)
    for unit, pool in enumerate(design.pool_strata):
        if stratum_sizes[pool]:
            group_sums = sums[[unit, pool]]
            n_cells = stratum_sizes[[unit, pool]]
            means = group_sums[:, :, TOTAL] / n_cells[:, None]
            residual_sum_of_squares = (group_sums[:, :, SQUARES] - group_sums[:, :, TOTAL] * means).sum(axis=0)
            pooled_variance = np.maximum(residual_sum_of_squares, 1e-12) / (n_cells.sum() - 2)
            standard_error = np.sqrt(pooled_variance * (1 / n_cells).sum())
            statistics[unit] = (means[0] - means[1]) / standard_error
    return statistics


def compute_rank_sum_statistics(
    chunks: list[sparse.csc_array], columns: np.ndarray, stratum: np.ndarray, design: Design, n_jobs: int | None
) -> np.ndarray:
    """Return the tie-corrected Mann-Whitney z (units x `columns`), given the `stratum` of each row of `chunks`."""
    stratum_sizes = design.stratum_sizes
    n_target = stratum_sizes[: design.n_units, None]
    n_other = stratum_sizes[design.pool_strata, None]
    sorted_rows = np.argsort(stratum, kind="stable")[(stratum < 0).sum() :]
    rows_by_stratum = np.split(sorted_rows, np.cumsum(stratum_sizes)[:-1])
    # Each unit is ranked together with its pool. The rows of a pool are repeated if several units have it.
    row_groups = []
    for unit, pool in enumerate(design.pool_strata):
        row_groups += [rows_by_stratum[unit], rows_by_stratum[pool]]
    rows = np.concatenate(row_groups)
    unit_of_row = np.repeat(np.arange(design.n_units), (n_target + n_other).ravel())
    # Even groups are target cells, and odd groups their pools.
    group_of_row = 2 * unit_of_row + (stratum[rows] >= design.n_units)
    samples = build_sample_layout(unit_of_row, 0)

    def compute_batch(batch: slice) -> np.ndarray:
        rank_sums = np.zeros((2 * design.n_units, batch.stop - batch.start, 3))
        add_rows(
            rank_within_samples(gather_columns(chunks, columns[batch], rows), samples).tocsr(), group_of_row, rank_sums
        )
        return compute_rank_sum_z(rank_sums[::2], rank_sums[1::2], n_target, n_other)

    statistics = np.hstack(map_in_threads(compute_batch, split_range(len(columns), _GENES_PER_BATCH), n_jobs))
    return np.where(n_other > 0, statistics, np.nan)


def select_top_genes(statistics: np.ndarray, design: Design, sample_counts: np.ndarray, method: Method) -> np.ndarray:
    """Return the mask (resamples x genes) of at most `Method.n_top_genes` up-regulated genes per resample."""
    n_genes = statistics.shape[1]
    stratum_sizes = design.stratum_sizes
    n_cells = stratum_sizes[: design.n_units] + stratum_sizes[design.pool_strata]
    dof = n_cells - 2 if method.de_test == "t-test" else np.full(design.n_units, np.inf)
    is_upregulated = statistics > stats.t.isf(method.de_pvalue / 2, dof[:, None])
    # A gene that is not up-regulated in a unit has the score 0, which ranks it last there.
    rank_scores = np.where(np.isnan(statistics), np.nan, 0.0)
    for unit, gene_mask in enumerate(is_upregulated):
        unit_statistics = statistics[unit, gene_mask]
        if method.de_ranking == "rank":
            rank_scores[unit, gene_mask] = n_genes + 1 - stats.rankdata(-unit_statistics)
        else:
            rank_scores[unit, gene_mask] = -np.log(np.maximum(special.stdtr(dof[unit], -unit_statistics), 1e-300))
    candidates = np.flatnonzero(is_upregulated.any(axis=0))
    # Ties in the median are broken by the sum of the statistic over all units.
    candidates = candidates[np.argsort(-np.nansum(statistics[:, candidates], axis=0), kind="stable")]
    medians = compute_resampled_medians(rank_scores[:, candidates], sample_counts)
    top_indices = np.argsort(-medians, axis=1, kind="stable")[:, : method.n_top_genes]
    top_mask = np.zeros((len(sample_counts), n_genes), dtype=bool)
    np.put_along_axis(top_mask, candidates[top_indices], np.take_along_axis(medians, top_indices, axis=1) > 0, axis=1)
    return top_mask


def compute_network_enrichment(network: GeneNetwork, top_mask: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """Return the enrichment (resamples x `genes`), given the top genes as `top_mask` (resamples x all genes)."""
    edges = network.edges
    degrees = network.degrees
    is_top = np.zeros((edges.shape[0], len(top_mask)), dtype=np.float32)
    is_top[: top_mask.shape[1]] = top_mask.T
    # Nodes x resamples: the top genes among the neighbors with a higher index.
    n_upper_neighbors = edges @ is_top
    # The sum of the degrees counts an edge between two top genes twice.
    n_edges_within_top = (is_top * n_upper_neighbors).sum(axis=0, dtype=np.float64)
    n_incident_edges = degrees @ is_top.astype(np.float64) - n_edges_within_top
    n_top_neighbors = (n_upper_neighbors[genes] + edges[:, genes].T @ is_top).T
    probability = n_incident_edges[:, None] / edges.nnz
    return compute_neg_log10_binomial_tail(n_top_neighbors.astype(np.int64), degrees[genes], probability)


def compute_neg_log10_binomial_tail(successes: np.ndarray, trials: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """Return ``-log10 P(X >= successes)`` for ``X ~ Binomial(trials, probability)``, also where P underflows."""
    successes, trials, probability = np.broadcast_arrays(successes, trials, probability)
    tail = stats.binom.sf(successes - 1, trials, probability)
    log_tail = np.log(np.maximum(tail, 1e-300))
    is_extreme = tail < _MIN_DIRECT_TAIL
    k = successes[is_extreme]
    n = trials[is_extreme]
    p = probability[is_extreme]
    # An extreme tail is nearly a geometric series, with the ratio P(X = k + 1) / P(X = k).
    term_ratio = (n - k) / (k + 1) * p / (1 - p)
    log_tail[is_extreme] = stats.binom.logpmf(k, n, p) - np.log1p(-term_ratio)
    return np.abs(log_tail) / np.log(10)


def is_noise(enrichment: np.ndarray, thresholds: ComberonThresholds) -> bool:
    """Return whether fewer than `thresholds.min_enriched_genes` are enriched at a 5% false discovery rate."""
    return bool(is_significant(adjust_pvalues(10.0**-enrichment)).sum() < thresholds.min_enriched_genes)
