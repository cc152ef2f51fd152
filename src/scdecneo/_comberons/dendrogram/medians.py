"""Medians over samples, for all bootstrap resamples at once.

A resample that draws sample s ``w_s`` times has the weighted median ``(x_low + x_high) / 2``. Of the sorted values,
``x_low`` is the first whose cumulative weight reaches ``sum(w) / 2``, and ``x_high`` the first that exceeds it.

A quantized value and the index of its sample are packed into one 32-bit key, so one integer sort orders the samples of
an entry for every resample. Resamples are processed in parallel in SIMD lanes.
"""

from typing import NamedTuple

import numpy as np

from ..._parallel.threads import kernel

# The key of a NaN. It sorts after all other keys.
MISSING_KEY = np.uint32(0xFFFFFFFF)
# Extra lanes in a table with one row per entry, so that the values of one lane do not map to a single cache set.
LANE_PADDING = 16
_MAX_LANES = 128
# The lane count is a multiple of this, which fills whole pairs of vector registers.
_LANE_MULTIPLE = 32


class KeyPacking(NamedTuple):
    """The encoding ``key = level << sample_bits | sample`` of the value ``(level - zero_level) * step``."""

    sample_bits: int
    step: float
    zero_level: int


def choose_key_packing(n_samples: int, max_magnitude: float) -> KeyPacking:
    """Return the packing with the smallest step for values up to `max_magnitude`. Integers below 2**16 stay exact."""
    sample_bits = max(1, (n_samples - 1).bit_length())
    zero_level = 1 << (31 - sample_bits)
    value_limit = float(2.0 ** np.floor(np.log2(max(max_magnitude, 1e-30) * 1.001) + 1))
    return KeyPacking(sample_bits=sample_bits, step=value_limit / zero_level, zero_level=zero_level)


@kernel
def pack_key(value: float, sample: int, packing: KeyPacking) -> np.uint32:
    """Return the key of the `value` of one `sample`, or `MISSING_KEY` for NaN."""
    is_valid = not np.isnan(value)
    level = np.int64((value if is_valid else 0.0) * (1 / packing.step) + (packing.zero_level + 0.5))
    return np.uint32(level << packing.sample_bits | sample) if is_valid else MISSING_KEY


@kernel
def _unpack_half_value(key: np.uint32, packing: KeyPacking) -> np.float32:
    return np.float32(((key >> packing.sample_bits) - packing.zero_level) * (packing.step / 2))


class ResampleLayout(NamedTuple):
    """Resamples in groups of SIMD lanes, as the median kernels read them."""

    # Groups x samples x lanes: how often each sample was drawn. The last sample is padding, with weight 0.
    weights: np.ndarray
    # Resamples x columns: column indices, of which the first `n_columns` are the resample's output columns.
    columns: np.ndarray
    n_columns: np.ndarray


def build_resample_layout(sample_counts: np.ndarray, column_mask: np.ndarray) -> ResampleLayout:
    """Lay out `sample_counts` (resamples x samples). `column_mask` (resamples x columns) selects the output columns."""
    n_resamples, n_samples = sample_counts.shape
    n_lanes = min(_MAX_LANES, ceil_divide(n_resamples, _LANE_MULTIPLE) * _LANE_MULTIPLE)
    n_groups = ceil_divide(n_resamples, n_lanes)
    padded_counts = np.zeros((n_groups * n_lanes, n_samples + 1), dtype=np.int16)
    padded_counts[:n_resamples, :-1] = sample_counts
    return ResampleLayout(
        weights=np.ascontiguousarray(padded_counts.reshape(n_groups, n_lanes, n_samples + 1).transpose(0, 2, 1)),
        columns=np.argsort(~column_mask, axis=1, kind="stable").astype(np.uint32),
        n_columns=column_mask.sum(axis=1),
    )


def ceil_divide(numerator: int, denominator: int) -> int:
    """Return the integer quotient, rounded up."""
    return -(-numerator // denominator)


@kernel
def _find_middle_ranks(keys: np.ndarray, weights: np.ndarray, sample_bits: int, out: np.ndarray) -> None:
    """Write ``low_rank << 16 | high_rank`` of the two middle values to `out` (entries x lanes).

    Both ranks are ``keys.shape[1]`` where a lane has drawn no sample with a value.
    """
    n_slots = keys.shape[1]
    n_lanes = weights.shape[1]
    samples = np.empty(n_slots + 3, dtype=np.uint64)
    # The weight up to a rank minus the weight above it. The median is where this changes sign.
    balance = np.empty(n_lanes, dtype=np.int16)
    low_rank = np.empty(n_lanes, dtype=np.uint16)
    high_rank = np.empty(n_lanes, dtype=np.uint16)
    for entry in range(len(keys)):
        n_values = 0
        while n_values < n_slots and keys[entry, n_values] != MISSING_KEY:
            samples[n_values] = keys[entry, n_values] & ((1 << sample_bits) - 1)
            n_values += 1
        for padding in range(3):
            samples[n_values + padding] = len(weights) - 1
        for lane in range(n_lanes):
            balance[lane] = 0
            low_rank[lane] = 0
            high_rank[lane] = 0
        # Both loops are unrolled by four ranks, which keeps the accumulators in registers.
        for rank in range(0, n_values, 4):
            sample0 = samples[rank]
            sample1 = samples[rank + 1]
            sample2 = samples[rank + 2]
            sample3 = samples[rank + 3]
            for lane in range(n_lanes):
                balance[lane] -= (
                    weights[sample0, lane] + weights[sample1, lane] + weights[sample2, lane] + weights[sample3, lane]
                )
        for rank in range(0, n_values, 4):
            sample0 = samples[rank]
            sample1 = samples[rank + 1]
            sample2 = samples[rank + 2]
            sample3 = samples[rank + 3]
            for lane in range(n_lanes):
                balance0 = np.int16(balance[lane] + 2 * weights[sample0, lane])
                balance1 = np.int16(balance0 + 2 * weights[sample1, lane])
                balance2 = np.int16(balance1 + 2 * weights[sample2, lane])
                balance3 = np.int16(balance2 + 2 * weights[sample3, lane])
                balance[lane] = balance3
                low_rank[lane] += (
                    np.int16(balance0 < 0) + np.int16(balance1 < 0) + np.int16(balance2 < 0) + np.int16(balance3 < 0)
                )
                high_rank[lane] += (
                    np.int16(balance0 < 1) + np.int16(balance1 < 1) + np.int16(balance2 < 1) + np.int16(balance3 < 1)
                )
        for lane in range(n_lanes):
            packed_ranks = np.uint32(low_rank[lane] << 16 | high_rank[lane])
            out[entry, lane] = packed_ranks if balance[lane] else np.uint32(n_slots << 16 | n_slots)


@kernel
def write_weighted_medians(
    keys: np.ndarray, layout: ResampleLayout, packing: KeyPacking, missing_value: float, out: np.ndarray, first_row: int
) -> None:
    """Write each resample's medians of `keys` (rows x columns x sorted slots), or `missing_value` if it has no value.

    ``out[resample]`` is a flattened matrix of that resample's output columns, and is filled from `first_row` on.
    """
    n_rows, n_columns, n_slots = keys.shape
    n_lanes = layout.weights.shape[2]
    half_values = np.empty((n_columns, n_slots + 1), dtype=np.float32)
    middle_ranks = np.empty((n_columns, n_lanes + LANE_PADDING), dtype=np.uint32)
    for row in range(n_rows):
        for entry in range(n_columns):
            for rank in range(n_slots):
                half_values[entry, rank] = _unpack_half_value(keys[row, entry, rank], packing)
            half_values[entry, n_slots] = missing_value / 2
        for group in range(len(layout.weights)):
            _find_middle_ranks(keys[row], layout.weights[group], packing.sample_bits, middle_ranks)
            for lane in range(min(n_lanes, len(out) - group * n_lanes)):
                resample = group * n_lanes + lane
                output_columns = layout.columns[resample, : layout.n_columns[resample]]
                output_row = out[resample, (first_row + row) * len(output_columns) :]
                for index in range(len(output_columns)):
                    column = output_columns[index]
                    packed_ranks = middle_ranks[column, lane]
                    low_half = half_values[column, np.uint16(packed_ranks >> 16)]
                    high_half = half_values[column, np.uint16(packed_ranks)]
                    output_row[index] = low_half + high_half


@kernel
def write_unweighted_medians(keys: np.ndarray, packing: KeyPacking, missing_value: float, out: np.ndarray) -> None:
    """Write to `out` (rows x columns) what `write_weighted_medians` gives when every sample has weight 1."""
    for row in range(keys.shape[0]):
        for entry in range(keys.shape[1]):
            entry_keys = keys[row, entry]
            n_values = 0
            for rank in range(len(entry_keys)):
                n_values += entry_keys[rank] != MISSING_KEY
            low_half = _unpack_half_value(entry_keys[max(n_values - 1, 0) // 2], packing)
            high_half = _unpack_half_value(entry_keys[n_values // 2], packing)
            out[row, entry] = low_half + high_half if n_values else missing_value


@kernel
def _pack_columns(values: np.ndarray, packing: KeyPacking) -> np.ndarray:
    keys = np.empty((1, values.shape[1], values.shape[0]), dtype=np.uint32)
    for sample in range(values.shape[0]):
        for column in range(values.shape[1]):
            keys[0, column, sample] = pack_key(values[sample, column], sample, packing)
    return keys


def compute_resampled_medians(values: np.ndarray, sample_counts: np.ndarray) -> np.ndarray:
    """Return the medians (resamples x columns) of `values` (samples x columns), ignoring NaN; 0 if all are NaN."""
    values = np.ascontiguousarray(values, dtype=np.float64)
    packing = choose_key_packing(len(values), np.abs(np.nan_to_num(values)).max(initial=0))
    keys = np.sort(_pack_columns(values, packing))
    medians = np.empty((len(sample_counts), values.shape[1]), dtype=np.float32)
    layout = build_resample_layout(sample_counts, np.ones(medians.shape, dtype=bool))
    write_weighted_medians(keys, layout, packing, 0.0, medians, 0)
    return medians
