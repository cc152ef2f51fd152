"""The Wilcoxon-Mann-Whitney test, from sums of ranks."""

import numpy as np

from .sums import SQUARES, TOTAL


def compute_rank_sum_z(
    first_sums: np.ndarray,
    second_sums: np.ndarray,
    first_count: np.ndarray | int,
    second_count: np.ndarray | int,
    continuity_correction: float = 0.0,
) -> np.ndarray:
    """Return each gene's tie-corrected z, which is positive where the first group has the higher ranks.

    The sums are those of `add_rows` over midranks r, which may be shifted by a constant. With n = n1 + n2 cells,
    ``z = (sum_1(r) - n1 * mean(r)) / sqrt(n1 * n2 / (n * (n - 1)) * sum((r - mean(r))^2))`` (Mann and Whitney 1947,
    Annals of Mathematical Statistics 18:50). `continuity_correction` moves the numerator towards 0.
    """
    sums = first_sums + second_sums
    cell_count = first_count + second_count
    sum_of_squares = sums[..., SQUARES] - sums[..., TOTAL] ** 2 / cell_count
    variance = sum_of_squares * first_count * second_count / (cell_count * (cell_count - 1.0))
    excess = first_sums[..., TOTAL] - sums[..., TOTAL] * first_count / cell_count
    corrected_excess = np.sign(excess) * np.maximum(np.abs(excess) - continuity_correction, 0)
    return corrected_excess / np.sqrt(np.maximum(variance, 1e-12))
