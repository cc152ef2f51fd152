"""Recover molecule counts and cell sizes from log-normalized values.

A value is modeled as ``x = log_b(1 + step * k)``, where ``k`` is the molecule count and ``step`` is the cell's value of
one molecule. ``step`` is estimated as a low quantile of the cell's nonzero linear values, and the cell's size as
``sum(min(k, _MAX_MEAN_MULTIPLE * mean(k)))`` over its detected genes.
"""

import numpy as np
from scipy import sparse

from .._parallel.threads import kernel
from .sums import replace_values, scale_rows

# A gene adds at most this multiple of the mean to a cell's size, so that insulin does not dominate that of a beta cell.
_MAX_MEAN_MULTIPLE = 10
# The quantile of a cell's values that estimates one molecule. Ambient RNA corrections shrink the minimum.
_STEP_QUANTILE = 0.1
# The columns of `compute_depth_statistics`.
DETECTED_GENES, MEAN_VALUE, STEP, SIZE = range(4)


def compute_depth_statistics(block: sparse.csr_array, log_base: float) -> np.ndarray:
    """Return cells x 4: the detected genes, their mean value, the step and the size. Any normalization has these."""
    detected = np.diff(block.indptr)
    mean = block @ np.ones(block.shape[1], dtype=np.float32) / np.maximum(detected, 1)
    return np.column_stack(
        [detected, mean, _estimate_steps_and_sizes(block.indptr, invert_log1p(block.data, log_base))]
    )


def restore_molecules(block: sparse.csr_array, log_base: float, divide_by_size: bool) -> sparse.csr_array:
    """Convert log-normalized rows to molecule counts, optionally divided by each cell's size."""
    linear = replace_values(block, invert_log1p(block.data, log_base))
    step, size = _estimate_steps_and_sizes(linear.indptr, linear.data).T
    return scale_rows(linear, 1 / (step * size if divide_by_size else step))


def invert_log1p(values: np.ndarray, log_base: float) -> np.ndarray:
    """Invert a `log1p` whose base has the natural logarithm `log_base`. The exponent is capped to avoid overflow."""
    return np.expm1(np.minimum(values * np.float32(log_base), 60))


@kernel
def _estimate_steps_and_sizes(indptr: np.ndarray, linear: np.ndarray) -> np.ndarray:
    estimates = np.ones((len(indptr) - 1, 2))
    for cell in range(len(estimates)):
        values = linear[indptr[cell] : indptr[cell + 1]]
        if len(values):
            rank = int(_STEP_QUANTILE * len(values))
            step = values.min()
            total = 0.0
            tie_count = 0
            for value in values:
                total += value
                tie_count += value == step
            # The sort is needed only if the quantile is not the minimum.
            if tie_count <= rank:
                step = np.sort(values)[rank]
            cap = _MAX_MEAN_MULTIPLE * total / len(values)
            capped_total = 0.0
            for value in values:
                capped_total += min(value, cap)
            estimates[cell, 0] = step
            estimates[cell, 1] = capped_total / step
    return estimates
