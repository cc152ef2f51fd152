"""Sparse gene columns over cells that are sorted by sample, and their ranks within samples.

For Spearman correlations, a nonzero value is replaced by ``midrank(value) - midrank(0)``. The shift is constant within
a sample, so it keeps the columns sparse and does not change their correlations.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._parallel.threads import kernel


class SampleLayout(NamedTuple):
    """The samples of cells that are sorted by sample."""

    # Each cell's sample.
    codes: np.ndarray
    # Each sample's number of cells.
    cell_counts: np.ndarray
    # Per sample, the number of cells in which a gene must be detected to be used.
    min_detected_cells: np.ndarray


def build_sample_layout(sample_codes: np.ndarray, min_fraction: float) -> SampleLayout:
    """Describe sorted `sample_codes`, where a gene must be detected in `min_fraction` of a sample's cells."""
    sizes = np.bincount(sample_codes)
    min_detected = np.maximum(1, np.ceil(min_fraction * sizes - 1e-9)).astype(np.int64)
    return SampleLayout(sample_codes.astype(np.int32), sizes, min_detected)


def gather_columns(
    chunks: Sequence[sparse.csc_array], columns: np.ndarray | slice, rows: np.ndarray
) -> sparse.csc_array:
    """Return `columns` of the stacked `chunks`, for `rows` in that order, with sorted indices."""
    return sparse.vstack([chunk[:, columns].tocsr() for chunk in chunks], format="csr")[rows].tocsc()


@kernel
def _rank_runs(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, order: np.ndarray, samples: SampleLayout
) -> np.ndarray:
    ranks = np.empty_like(data)
    for column in range(len(indptr) - 1):
        start = indptr[column]
        while start < indptr[column + 1]:
            sample = samples.codes[indices[start]]
            stop = find_run_end(indices, start, indptr[column + 1], samples.codes)
            zero_count = samples.cell_counts[sample] - (stop - start)
            tie_start = start
            for end in range(start + 1, stop + 1):
                if end == stop or data[order[end]] != data[order[tie_start]]:
                    for index in range(tie_start, end):
                        ranks[order[index]] = (zero_count + tie_start + end) / 2 - start
                    tie_start = end
            start = stop
    return ranks


def rank_within_samples(columns: sparse.csc_array, samples: SampleLayout) -> sparse.csc_array:
    """Rank each gene within each sample, shifted so that zeros stay zero."""
    column = np.repeat(np.arange(columns.shape[1], dtype=np.int64), np.diff(columns.indptr))
    run = column * len(samples.cell_counts) + samples.codes[columns.indices]
    # Positive floats sort like their bit patterns, so that is the key.
    # The last 4 bits are rounded off, so that rounding errors do not break a tie.
    quantized_values = (columns.data.view(np.uint32) + 8) >> 4
    order = np.argsort(run << 28 | quantized_values)
    ranks = _rank_runs(columns.indptr, columns.indices, quantized_values.astype(np.float64), order, samples)
    return sparse.csc_array((ranks.astype(np.float32), columns.indices, columns.indptr), shape=columns.shape)


@kernel
def find_run_end(indices: np.ndarray, start: int, limit: int, sample_codes: np.ndarray) -> int:
    """Return the end, at most `limit`, of the run of entries that belong to the same sample as entry `start`."""
    stop = start + 1
    while stop < limit and sample_codes[indices[stop]] == sample_codes[indices[start]]:
        stop += 1
    return stop
