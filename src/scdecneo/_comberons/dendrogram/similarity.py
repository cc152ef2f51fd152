"""Similarities of genes across the cells of each sample, computed from sparse columns.

For the values x and y of two genes in a sample of n cells::

    pearson      (x'y - n * mean(x) * mean(y)) / (||x - mean(x)|| * ||y - mean(y)||)
    spearman     the same, on ranks within the sample
    cosine       x'y / (||x|| * ||y||)
    euclidean    sqrt(x'x + y'y - 2 * x'y)

A gene is *expressed* in a sample if it is detected in `Method.min_fraction` of its cells. A similarity is missing
unless both genes are expressed and have a nonzero norm.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._parallel.threads import kernel
from ..._stats.columns import SampleLayout, find_run_end, rank_within_samples
from .medians import MISSING_KEY, KeyPacking, pack_key

_CORRELATION = 0
_COSINE = 1
_EUCLIDEAN = 2
_METRIC_CODES = {"pearson": _CORRELATION, "spearman": _CORRELATION, "cosine": _COSINE, "euclidean": _EUCLIDEAN}
# A centered sum of squares below this fraction of the uncentered one is rounding error: the gene is constant.
_VARIANCE_TOLERANCE = 1e-10


class QueryGeneMatrix(NamedTuple):
    """The values of the query genes as a CSR matrix (cells x genes), and their summaries (samples x genes)."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    # 0 unless the metric is a correlation.
    mean: np.ndarray
    # 1 / norm for correlations and cosines, the squared norm for distances; NaN where similarities are missing.
    scale: np.ndarray
    metric_code: int


@kernel
def _compute_mean_and_scale(
    nonzero_values: np.ndarray, n_cells: int, min_detected: int, metric_code: int
) -> tuple[float, float]:
    """Return `QueryGeneMatrix.mean` and `QueryGeneMatrix.scale` for one gene in one sample."""
    total = 0.0
    sum_of_squares = 0.0
    for value in nonzero_values:
        total += value
        sum_of_squares += np.float64(value) * value
    mean = total / n_cells if metric_code == _CORRELATION else 0.0
    centered_sum_of_squares = sum_of_squares - total * mean
    if len(nonzero_values) < min_detected or centered_sum_of_squares <= _VARIANCE_TOLERANCE * sum_of_squares:
        return 0.0, np.nan
    return mean, sum_of_squares if metric_code == _EUCLIDEAN else 1 / np.sqrt(centered_sum_of_squares)


@kernel
def _summarize_columns(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, samples: SampleLayout, metric_code: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and the scales (samples x columns) of a CSC matrix."""
    n_columns = len(indptr) - 1
    means = np.zeros((len(samples.cell_counts), n_columns))
    scales = np.full((len(samples.cell_counts), n_columns), np.nan)
    for column in range(n_columns):
        start = indptr[column]
        while start < indptr[column + 1]:
            sample = samples.codes[indices[start]]
            stop = find_run_end(indices, start, indptr[column + 1], samples.codes)
            n_cells = samples.cell_counts[sample]
            mean, scale = _compute_mean_and_scale(
                data[start:stop], n_cells, samples.min_detected_cells[sample], metric_code
            )
            means[sample, column] = mean
            scales[sample, column] = scale
            start = stop
    return means, scales


def build_query_matrix(values: sparse.csc_array, samples: SampleLayout, metric: str) -> QueryGeneMatrix:
    """Prepare the `values` (cells x genes) of the query genes, with which every other gene is compared."""
    if metric == "spearman":
        values = rank_within_samples(values, samples)
    metric_code = _METRIC_CODES[metric]
    means, scales = _summarize_columns(values.indptr, values.indices, values.data, samples, metric_code)
    by_cell = values.tocsr()
    return QueryGeneMatrix(
        indptr=by_cell.indptr.astype(np.int64),
        indices=by_cell.indices.astype(np.uint16),
        data=by_cell.data,
        mean=means,
        scale=scales,
        metric_code=metric_code,
    )


@kernel
def _add_dot_products(cells: np.ndarray, values: np.ndarray, query: QueryGeneMatrix, products: np.ndarray) -> None:
    """Add the dot product of one gene's `values` in `cells` with each query gene to `products`."""
    for index in range(len(cells)):
        cell = cells[index]
        value = np.float64(values[index])
        row = slice(query.indptr[cell], query.indptr[cell + 1])
        query_genes = query.indices[row]
        query_values = query.data[row]
        for entry in range(len(query_genes)):
            products[query_genes[entry]] += value * query_values[entry]


@kernel
def _pack_similarities(
    products: np.ndarray,
    scale: float,
    query_scales: np.ndarray,
    metric_code: int,
    sample: int,
    packing: KeyPacking,
    out: np.ndarray,
) -> None:
    """Convert `products` to similarities in place, and write their keys to `out`."""
    if metric_code == _EUCLIDEAN:
        for query_gene in range(len(out)):
            products[query_gene] = np.sqrt(np.abs(scale + query_scales[query_gene] - 2 * products[query_gene]))
    else:
        for query_gene in range(len(out)):
            products[query_gene] = products[query_gene] * scale * query_scales[query_gene]
    for query_gene in range(len(out)):
        out[query_gene] = pack_key(products[query_gene], sample, packing)


@kernel
def write_similarity_keys(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    query_indices: np.ndarray,
    samples: SampleLayout,
    query: QueryGeneMatrix,
    packing: KeyPacking,
    keys: np.ndarray,
) -> None:
    """Fill `keys` (genes x query genes x slots) with one slot per sample in which the gene is expressed.

    The genes are the columns of the CSC matrix `indptr`, `indices`, `data`. `query_indices` is each gene's index among
    the query genes, or -1. The similarity of a gene with itself is missing.
    """
    n_query_genes = keys.shape[1]
    products = np.zeros(n_query_genes)
    keys_by_slot = np.empty((keys.shape[2], n_query_genes), dtype=np.uint32)
    for gene in range(len(keys)):
        n_filled_slots = 0
        start = indptr[gene]
        while start < indptr[gene + 1]:
            sample = samples.codes[indices[start]]
            stop = find_run_end(indices, start, indptr[gene + 1], samples.codes)
            n_cells = samples.cell_counts[sample]
            mean, scale = _compute_mean_and_scale(
                data[start:stop], n_cells, samples.min_detected_cells[sample], query.metric_code
            )
            if not np.isnan(scale):
                query_means = query.mean[sample]
                for query_gene in range(n_query_genes):
                    products[query_gene] = -mean * n_cells * query_means[query_gene]
                _add_dot_products(indices[start:stop], data[start:stop], query, products)
                slot_keys = keys_by_slot[n_filled_slots]
                _pack_similarities(products, scale, query.scale[sample], query.metric_code, sample, packing, slot_keys)
                if query_indices[gene] >= 0:
                    slot_keys[query_indices[gene]] = MISSING_KEY
                n_filled_slots += 1
            start = stop
        for query_gene in range(n_query_genes):
            entry_keys = keys[gene, query_gene]
            for slot in range(n_filled_slots):
                entry_keys[slot] = keys_by_slot[slot, query_gene]
