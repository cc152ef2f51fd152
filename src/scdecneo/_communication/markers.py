"""Test whether a gene is higher in the target cells than in the other cells of the same donors.

The test is a t-test stratified by donor. Donor d has n_d target cells and m_d other cells, and a difference of means
delta_d with variance v_d. With the weights w_d = n_d m_d / (n_d + m_d),

    t = sum_d w_d delta_d / sqrt(sum_d w_d^2 v_d)

has sum_d n_d - 1 degrees of freedom. With `MIN_DONORS` donors or more, the donor with the largest standardized
difference gets weight 0, so that no single donor makes a gene significant.
"""

import numpy as np
from scipy import special

from .._stats.contrasts import MIN_DONORS
from .._stats.sums import SQUARES, TOTAL

_MIN_VARIANCE = 1e-300


def compute_marker_pvalues(
    target_sums: np.ndarray, other_sums: np.ndarray, target_sizes: np.ndarray, other_sizes: np.ndarray
) -> np.ndarray:
    """Return one-sided p-values from donors x genes x (detected, total, squares) sums and the donors' cell counts."""
    gene_count = target_sums.shape[1]
    if not other_sizes.sum():
        return np.full(gene_count, np.nan)
    # If cell types were sorted into separate samples, the donors without other cells divide all other cells equally.
    lacks_others = other_sizes == 0
    divisor = max(lacks_others.sum(), 1)
    other_sums = np.where(lacks_others[:, None, None], other_sums.sum(axis=0) / divisor, other_sums)
    other_sizes = np.where(lacks_others, other_sizes.sum() / divisor, other_sizes)

    has_target = target_sizes > 0
    target_sums = target_sums[has_target]
    other_sums = other_sums[has_target]
    target_sizes = target_sizes[has_target, None]
    other_sizes = other_sizes[has_target, None]

    differences = target_sums[:, :, TOTAL] / target_sizes - other_sums[:, :, TOTAL] / other_sizes
    welch_variance = (
        _compute_variance(target_sums, target_sizes) / target_sizes
        + _compute_variance(other_sums, other_sizes) / other_sizes
    )
    pooled_variance = _compute_variance(target_sums + other_sums, target_sizes + other_sizes)
    permutation_variance = pooled_variance * (1 / target_sizes + 1 / other_sizes)
    weights = np.repeat(target_sizes * other_sizes / (target_sizes + other_sizes), gene_count, axis=1)
    if len(target_sums) >= MIN_DONORS:
        top_donors = (differences / np.sqrt(np.maximum(permutation_variance, _MIN_VARIANCE))).argmax(axis=0)
        weights[top_donors, np.arange(gene_count)] = 0

    welch_total = (weights**2 * welch_variance).sum(axis=0)
    permutation_total = (weights**2 * permutation_variance).sum(axis=0)
    # For skewed counts the permutation variance gives too large a statistic, and Welch's too small a one. Their
    # geometric mean approximates a likelihood ratio test.
    variance = np.sqrt(permutation_total * np.maximum(welch_total, permutation_total))
    statistic = (weights * differences).sum(axis=0) / np.sqrt(np.maximum(variance, _MIN_VARIANCE))
    return special.stdtr(max(target_sizes.sum() - 1, 1), -statistic)


def _compute_variance(sums: np.ndarray, cell_counts: np.ndarray) -> np.ndarray:
    """Return donors x genes sample variances."""
    sum_of_squares = np.maximum(sums[:, :, SQUARES] - sums[:, :, TOTAL] ** 2 / cell_counts, 0)
    return sum_of_squares / np.maximum(cell_counts - 1, 1)
