"""Scaling, log-normalization and running sums of sparse rows.

Log-normalization is ``log(1 + target_sum * x / sum(x))`` for each row ``x``.
"""

import numpy as np
from scipy import sparse

from .._parallel.threads import kernel

# The last axis of the running sums: the number of nonzero values, their sum, and the sum of their squares.
DETECTED, TOTAL, SQUARES = range(3)


@kernel
def _scale_to_total(indptr: np.ndarray, data: np.ndarray, target_sum: float) -> None:
    for row in range(len(indptr) - 1):
        values = data[indptr[row] : indptr[row + 1]]
        total = 0.0
        for value in values:
            total += value
        # This rounds as scanpy does, so counts and their normalized values break ties in the tree alike.
        size_factor = np.float32(total) / np.float32(target_sum)
        if abs(size_factor - 1) > 1e-6:
            for index in range(len(values)):
                values[index] /= size_factor


def log_normalize(block: sparse.csr_array, target_sum: float | None) -> sparse.csr_array:
    """Scale each row to `target_sum` and take log1p, in place. None leaves the values as they are."""
    if target_sum is not None:
        _scale_to_total(block.indptr, block.data, float(target_sum))
        np.log1p(block.data, out=block.data)
    return block


@kernel
def _add_rows(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, stratum: np.ndarray, rows: np.ndarray, sums: np.ndarray
) -> None:
    for row in rows:
        if stratum[row] >= 0:
            stratum_sums = sums[stratum[row]]
            for index in range(indptr[row], indptr[row + 1]):
                gene = np.uint32(indices[index])
                value = np.float64(data[index])
                stratum_sums[gene, DETECTED] += 1
                stratum_sums[gene, TOTAL] += value
                stratum_sums[gene, SQUARES] += value * value


def add_rows(block: sparse.csr_array, stratum: np.ndarray, sums: np.ndarray) -> None:
    """Add each row of `block` to `sums` (strata x genes x 3) in place. Rows whose `stratum` is -1 are skipped."""
    # Rows of one stratum are processed together, so that its sums stay in the cache.
    rows = np.argsort(stratum, kind="stable")
    _add_rows(block.indptr, block.indices, block.data, stratum.astype(np.int32, copy=False), rows, sums)


def replace_values(counts: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """Return a matrix with the sparsity pattern of `counts` that stores `values`."""
    return sparse.csr_array((values, counts.indices.copy(), counts.indptr.copy()), shape=counts.shape)


def repeat_per_entry(counts: sparse.csr_array, per_cell: np.ndarray) -> np.ndarray:
    """Repeat each cell's value for every stored entry of its row."""
    return np.repeat(per_cell, np.diff(counts.indptr), axis=0)


def scale_rows(counts: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    """Multiply each cell's counts by its factor."""
    return replace_values(counts, counts.data * repeat_per_entry(counts, factors.astype(np.float32)))
