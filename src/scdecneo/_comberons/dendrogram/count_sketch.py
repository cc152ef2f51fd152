"""A count sketch of the rows of each resample's profile matrix M, accumulated while the medians are computed.

Consecutive rows are summed in buckets with independent random signs ``e_g`` (Charikar, Chen and Farach-Colton 2002,
ICALP)::

    S[b, q] = sum(e_g * M[g, q] for g in bucket b),    E ||S[:, p] - S[:, q]||^2 = ||M[:, p] - M[:, q]||^2

The error of a distance is far below its variation between resamples. Rounding each value to 15 bits adds a negligible
error to that, and lets one vector instruction process 16 resamples.
"""

from typing import NamedTuple

import numpy as np

from ..._parallel.threads import kernel
from .medians import LANE_PADDING, MISSING_KEY, KeyPacking, ResampleLayout

# With this many buckets, the relative error of a distance is about 2%.
_MIN_BUCKETS = 1000
# Each divides the number of rows in a block and in a chunk of `distances`.
_BUCKET_SIZES = (16, 10, 8, 5, 4, 2)
# The low bits of a 32-bit key that rounding to 15 bits discards.
_DROPPED_BITS = 17


class CountSketch(NamedTuple):
    """The parameters of the sketch of one block of rows."""

    rows_per_bucket: int
    # The indices of the rows among all rows of M, and of the resamples among all resamples. They determine the signs.
    row_ids: np.ndarray
    resample_ids: np.ndarray
    # Per resample: the value that is subtracted from its medians. A missing median contributes 0.
    offsets: np.ndarray


def choose_rows_per_bucket(n_rows: int) -> int:
    """Return the largest bucket size that leaves `_MIN_BUCKETS` buckets of `n_rows` rows, or 1 for no sketch."""
    return next((size for size in _BUCKET_SIZES if n_rows >= size * _MIN_BUCKETS), 1)


def allocate_bucket_sums(layout: ResampleLayout) -> np.ndarray:
    """Return the zeroed accumulator (groups x columns x padded lanes) of one bucket."""
    n_groups, _, n_lanes = layout.weights.shape
    return np.zeros((n_groups, layout.columns.shape[1], n_lanes + LANE_PADDING), dtype=np.float32)


@kernel
def hash_to_sign(row_id: int, resample_id: int) -> float:
    """Return 1 or -1, by the mixing function of SplitMix64 (Steele, Lea and Flood 2014, OOPSLA)."""
    bits = np.uint64(row_id << 20 | resample_id) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return 1.0 if bits >> np.uint64(63) else -1.0


@kernel
def _count_middles_above(balance: np.int16) -> np.int16:
    return min(max(balance, np.int16(0)), np.int16(2))


@kernel
def _add_medians(
    keys: np.ndarray, weights: np.ndarray, sample_bits: int, factors: np.ndarray, offsets: np.ndarray, sums: np.ndarray
) -> None:
    """Add ``factor * (2 * median_level - offset)`` to `sums`, for each entry and lane that has a median.

    `balance` is 1 + the weight above a rank - the weight up to it. Clipped to [0, 2], it is how many of the two middle
    values lie above that rank, and therefore the multiple of the step to the next level that their sum contains.
    """
    n_slots = keys.shape[1]
    n_lanes = weights.shape[1]
    samples = np.empty(n_slots + 4, dtype=np.uint64)
    levels = np.empty(n_slots + 4, dtype=np.int16)
    balance = np.empty(n_lanes, dtype=np.int16)
    middle_sum = np.empty(n_lanes, dtype=np.int16)
    for entry in range(len(keys)):
        n_values = 0
        while n_values < n_slots and keys[entry, n_values] != MISSING_KEY:
            key = np.int64(keys[entry, n_values])
            samples[n_values] = key & ((1 << sample_bits) - 1)
            levels[n_values] = (key - (1 << 31) + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS
            n_values += 1
        if not n_values:
            continue
        for padding in range(4):
            samples[n_values + padding] = len(weights) - 1
            levels[n_values + padding] = levels[n_values - 1]
        for lane in range(n_lanes):
            balance[lane] = 1
            middle_sum[lane] = 2 * levels[0]
        # Both loops are unrolled by four ranks, which keeps the accumulators in registers.
        for rank in range(0, n_values, 4):
            sample0 = samples[rank]
            sample1 = samples[rank + 1]
            sample2 = samples[rank + 2]
            sample3 = samples[rank + 3]
            for lane in range(n_lanes):
                balance[lane] += (
                    weights[sample0, lane] + weights[sample1, lane] + weights[sample2, lane] + weights[sample3, lane]
                )
        for rank in range(0, n_values, 4):
            sample0 = samples[rank]
            sample1 = samples[rank + 1]
            sample2 = samples[rank + 2]
            sample3 = samples[rank + 3]
            step0 = np.int16(levels[rank + 1] - levels[rank])
            step1 = np.int16(levels[rank + 2] - levels[rank + 1])
            step2 = np.int16(levels[rank + 3] - levels[rank + 2])
            step3 = np.int16(levels[rank + 4] - levels[rank + 3])
            for lane in range(n_lanes):
                balance0 = np.int16(balance[lane] - 2 * weights[sample0, lane])
                balance1 = np.int16(balance0 - 2 * weights[sample1, lane])
                balance2 = np.int16(balance1 - 2 * weights[sample2, lane])
                balance3 = np.int16(balance2 - 2 * weights[sample3, lane])
                balance[lane] = balance3
                middle_sum[lane] += (
                    step0 * _count_middles_above(balance0)
                    + step1 * _count_middles_above(balance1)
                    + step2 * _count_middles_above(balance2)
                    + step3 * _count_middles_above(balance3)
                )
        entry_sums = sums[entry]
        for lane in range(n_lanes):
            value = factors[lane] * (np.float32(middle_sum[lane]) - offsets[lane])
            entry_sums[lane] += value if balance[lane] != np.int16(1) else np.float32(0)


@kernel
def sketch_medians(
    keys: np.ndarray,
    layout: ResampleLayout,
    packing: KeyPacking,
    sketch: CountSketch,
    bucket_sums: np.ndarray,
    out: np.ndarray,
    first_row: int,
) -> None:
    """Add the signed medians of `keys` (rows x columns x sorted slots) to `bucket_sums`.

    The rows of `keys` start at `first_row` of the block. Each complete bucket is moved from `bucket_sums` to
    ``out[resample]``, a flattened matrix of that resample's output columns.
    """
    half_step = packing.step * 2.0 ** (_DROPPED_BITS - packing.sample_bits) / 2
    n_lanes = layout.weights.shape[2]
    factors = np.zeros(n_lanes, dtype=np.float32)
    offsets = np.zeros(n_lanes, dtype=np.float32)
    for row in range(first_row, first_row + len(keys)):
        for group in range(len(bucket_sums)):
            first_resample = group * n_lanes
            group_sums = bucket_sums[group]
            n_active_lanes = min(n_lanes, len(out) - first_resample)
            for lane in range(n_active_lanes):
                resample = first_resample + lane
                factors[lane] = half_step * hash_to_sign(sketch.row_ids[row], sketch.resample_ids[resample])
                offsets[lane] = sketch.offsets[resample] / half_step
            _add_medians(
                keys[row - first_row], layout.weights[group], packing.sample_bits, factors, offsets, group_sums
            )
            if (row + 1) % sketch.rows_per_bucket and row + 1 < len(sketch.row_ids):
                continue
            for lane in range(n_active_lanes):
                resample = first_resample + lane
                output_columns = layout.columns[resample, : layout.n_columns[resample]]
                output_row = out[resample, row // sketch.rows_per_bucket * len(output_columns) :]
                for index in range(len(output_columns)):
                    output_row[index] = group_sums[output_columns[index], lane]
            group_sums[:] = 0
