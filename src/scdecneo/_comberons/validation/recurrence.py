"""Find groups of genes that form a peak in many bootstrap resamples.

Let ``M[g, p]`` be 1 if gene ``g`` is in peak ``p``, over all peaks of all resamples. The rows and the columns of ``M``
are each cut into `n_groups` clusters by Ward's method. A cluster of genes ``G`` recurs in a cluster of peaks ``P`` if::

    mean(M[G, P]) >= min_density

The frequency of ``G`` is the fraction of resamples that have a peak in any such ``P``.

References
----------
Ward (1963), Journal of the American Statistical Association.
"""

from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy

from ..._parallel.memory import require_memory
from ..._stats.gram import add_to_triangle, allocate_triangle, compute_distances_from_gram
from ..calling import run_coexpression_tests
from ..dendrogram.scoring import PeakSets, find_resample_peaks
from ..result import Comberons
from .parameters import DEFAULT_N_GROUPS, RecurrenceThresholds
from .result import RecurrentPeaks

# The memory that clustering needs for each entry of the peaks x peaks matrix.
_BYTES_PER_PEAK_PAIR = 16


class _Clustering(NamedTuple):
    """The leaf order of a Ward tree, and the cluster label of each row in the input's order."""

    order: np.ndarray
    labels: np.ndarray


def find_recurrent_peaks(comberons: Comberons, n_groups: int = DEFAULT_N_GROUPS) -> RecurrentPeaks:
    """Cluster the peaks of all resamples and their genes, and test the co-expression of each recurrent group."""
    thresholds = RecurrenceThresholds()
    peaks = find_resample_peaks(comberons.calls.scores.astype(np.float64), comberons.analysis.orders, comberons.method)
    n_peaks = len(peaks.heights)
    require_memory(
        _BYTES_PER_PEAK_PAIR * n_peaks**2,
        f"Clustering {n_peaks:,} peaks",
        "Run `sd.tl.comberons` with fewer resamples.",
    )

    # Genes that are in no peak are not clustered.
    gene_indices = np.flatnonzero(peaks.gene_masks.any(axis=0))
    membership = peaks.gene_masks[:, gene_indices].T
    gene_clustering = _cluster_rows(membership, n_groups)
    peak_clustering = _cluster_rows(membership.T, n_groups)
    groups = _build_group_table(
        comberons, peaks, membership, gene_indices, gene_clustering.labels, peak_clustering.labels, thresholds
    )

    recurrent_clusters = pd.Index(groups.pop("cluster"))
    group_indices = recurrent_clusters.get_indexer(gene_clustering.labels[gene_clustering.order])
    ordered_genes = comberons.genes.take(gene_indices[gene_clustering.order])
    heights = np.where(membership, peaks.heights.astype(np.float32), np.float32(0))
    return RecurrentPeaks(
        params={"n_groups": n_groups, "thresholds": asdict(thresholds)},
        table=groups,
        genes=pd.DataFrame({"label": ordered_genes.labels, "group": group_indices}, index=ordered_genes.names),
        heights=heights[np.ix_(gene_clustering.order, peak_clustering.order)],
    )


def _cluster_rows(binary_matrix: np.ndarray, n_clusters: int) -> _Clustering:
    """Cut the rows of `binary_matrix` into at most `n_clusters` clusters by Ward's method."""
    n_rows = len(binary_matrix)
    if n_rows < 2:
        return _Clustering(order=np.arange(n_rows), labels=np.ones(n_rows, dtype=int))
    values = binary_matrix.astype(np.float32)
    gram_triangle = allocate_triangle(n_rows)
    add_to_triangle(gram_triangle, values @ values.T)
    linkage = hierarchy.linkage(compute_distances_from_gram(gram_triangle, n_rows), "ward")
    return _Clustering(order=hierarchy.leaves_list(linkage), labels=hierarchy.fcluster(linkage, n_clusters, "maxclust"))


def _build_group_table(
    comberons: Comberons,
    peaks: PeakSets,
    membership: np.ndarray,
    gene_indices: np.ndarray,
    gene_clusters: np.ndarray,
    peak_clusters: np.ndarray,
    thresholds: RecurrenceThresholds,
) -> pd.DataFrame:
    """Return one row for each recurrent cluster of genes, most frequent first.

    `membership` is the genes x peaks mask, and `gene_indices` are the indices of its rows among the analyzed genes.
    `gene_clusters` and `peak_clusters` label its rows and columns.
    """
    analysis = comberons.analysis
    method = comberons.method
    n_resamples = max(1, len(analysis.orders) - 1)
    rows = []
    for cluster in np.unique(gene_clusters):
        in_cluster = gene_clusters == cluster
        density_by_peak = pd.Series(membership[in_cluster].mean(axis=0))
        block_densities = density_by_peak.groupby(peak_clusters).transform("mean").to_numpy()
        peak_mask = block_densities >= thresholds.min_density
        if not peak_mask.any():
            continue
        gene_mask = np.isin(np.arange(peaks.gene_masks.shape[1]), gene_indices[in_cluster])
        rows.append(
            {
                "cluster": cluster,
                "frequency": len(np.unique(peaks.resample_indices[peak_mask])) / n_resamples,
                "height": peaks.heights[peak_mask].mean(),
                **run_coexpression_tests(analysis, gene_mask, method),
            }
        )

    # A test of any peak gives the column names, which the table needs even without rows.
    test_columns = list(run_coexpression_tests(analysis, peaks.gene_masks[0], method))
    table = pd.DataFrame(rows, columns=["cluster", "frequency", "height", *test_columns])
    return table.sort_values(["frequency", "height"], ascending=False, ignore_index=True)
