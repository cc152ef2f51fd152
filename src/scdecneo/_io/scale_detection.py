"""Detect whether a matrix holds counts, or values that were normalized, log-transformed or scaled.

The model of a stored value is ``x = log_b(1 + s * k)``, or ``x = s * k`` without a logarithm, where ``k`` is an integer
count and ``s`` is the cell's scale factor. Two tests identify the transform:

1. Within a cell, ``s * k`` is an integer multiple of the smallest nonzero value. For each base in `_LOG_BASES`, invert
   `log1p` and measure the deviation from integer multiples. The base with the smallest deviation below
   `_MAX_INTEGER_DEVIATION` is the detected base.
2. Values that are no such multiples, as after a correction for ambient RNA, are classified by the cells' totals.
   Inverting `log1p` lowers the dispersion of the log totals of log-normalized cells, and raises that of counts.

A base is represented by its natural logarithm throughout, and 0 means no logarithm.
"""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats

from .._text import format_names

type ValueKind = Literal[
    "counts", "fractional counts", "logged counts", "normalised", "log-normalised", "scaled", "denoised"
]

_BASE_E = 1.0
_BASE_2 = float(np.log(2))
_BASE_10 = float(np.log(10))
_LOG_BASES = (_BASE_E, _BASE_2, _BASE_10)
# log2 of counts per million stays below 20.
_MAX_LOG_VALUE = 25
# A cell's smallest distinct values suffice for the test of integer multiples, and pass it when rounded to 3 decimals.
_SMALLEST_VALUE_COUNT = 8
_MAX_MULTIPLE = 20
_MAX_INTEGER_DEVIATION = 0.02
# A restored count is rounded if its relative distance from an integer is below this.
_ROUNDING_TOLERANCE = 1e-4
# SCTransform's corrected counts are integers too, but the SD of their log totals is lower than that of any raw counts.
_MAX_CORRECTED_SD = 0.15
# Bounds of `_compute_dispersion_ratio`, which is below 1 for log-normalized values, about 1 for logged counts, and 3 or
# more for counts. A single sample has few cells, so it is classified only outside the wider `_SAMPLE_` bounds.
_MIN_UNNORMALIZED_RATIO = 0.7
_MAX_LOGGED_RATIO = 1.6
_SAMPLE_MAX_LOGGED_RATIO = 0.3
_SAMPLE_MIN_LINEAR_RATIO = 5
# The floor of that ratio's denominator, so that nearly constant totals do not inflate it.
_MIN_DISPERSION = 0.25

# The following thresholds are empirical.
_MIN_CELLS_PER_SAMPLE = 5
# The SD of log totals below which all cells were scaled to one total.
_MAX_NORMALIZED_SD = 1e-3
# The fractions of a sample's cells that must invert to integers, or agree on the base of their integer multiples.
_MIN_INTEGER_CELL_FRACTION = 0.9
_MIN_BASE_AGREEMENT = 0.8
# The correlation of log totals before and after inverting `log1p`, above which the values were not normalized.
_MIN_DEPTH_CORRELATION = 0.7
# The fraction of nonzero values above which a matrix is denoised.
_MAX_DENSITY = 0.9
# In `_has_scaled_genes`, the slope and the correlation are near -1 for scaled genes, and 0 or more for others.
_MAX_SCALED_SLOPE = -0.5
_MAX_SCALED_CORRELATION = -0.7
_MIN_GENES_FOR_SCALING = 20


class MixedValuesError(ValueError):
    """Some samples are log-transformed and others are not."""


class ExpressionScale(NamedTuple):
    """The kind of values in a matrix, and the transform that restores counts where that is possible."""

    kind: ValueKind
    # The natural logarithm of the base of the `log1p` to invert, or 0.
    log_base: float = 0
    # Whether each cell's values are divided by their minimum.
    divide_by_minimum: bool = False
    # The same as `log_base`, for the `log1p` that the values have after they are read and normalized.
    output_log_base: float = 1

    def restore_counts(self, block: sparse.csr_array) -> None:
        """Convert logged or rescaled counts back to counts, in place."""
        if self.log_base:
            block.data = np.expm1(block.data * np.float32(self.log_base))
        if self.divide_by_minimum and block.nnz:
            row_lengths = np.diff(block.indptr)
            is_nonempty = row_lengths > 0
            minima = np.minimum.reduceat(block.data, block.indptr[:-1][is_nonempty])
            block.data /= np.repeat(minima, row_lengths[is_nonempty])
        if self.log_base or self.divide_by_minimum:
            rounded = np.rint(block.data)
            block.data = np.where(np.abs(block.data - rounded) < _ROUNDING_TOLERANCE * rounded, rounded, block.data)


def detect_expression_scale(probe: sparse.csr_array, probe_rows: pd.DataFrame) -> ExpressionScale:
    """Classify the values of `probe`, which has no empty row.

    `probe_rows` has each row's ``sample`` and ``part``. Each part is classified separately, and `MixedValuesError` is
    raised if a log-transformed part differs from another part.
    """
    if probe.data.min() < 0:
        return ExpressionScale("scaled")
    if np.array_equal(probe.data, np.rint(probe.data)):
        return ExpressionScale("counts")
    if probe.nnz > _MAX_DENSITY * probe.shape[0] * probe.shape[1]:
        return ExpressionScale("denoised")
    if _has_scaled_genes(probe):
        return ExpressionScale("scaled")

    cells = pd.DataFrame(map(_compute_cell_statistics, np.split(probe.data, probe.indptr[1:-1])))
    cells = cells.join(probe_rows.reset_index(drop=True))
    scale_by_part = {part: _classify_sample(part_cells) for part, part_cells in cells.groupby("part", sort=False)}
    scales = {scale for scale in scale_by_part.values() if scale is not None}
    if not scales:
        return _classify_by_totals(cells)
    if not any(scale.kind.startswith("log") for scale in scales):
        if ExpressionScale("normalised") in scales:
            return ExpressionScale("normalised")
        are_multiples = all(
            scale is not None and (scale.divide_by_minimum or scale.kind == "counts")
            for scale in scale_by_part.values()
        )
        return ExpressionScale("fractional counts", divide_by_minimum=are_multiples)
    if len(scales) > 1:
        raise MixedValuesError(_format_mixed_scales(scale_by_part))

    scale = scales.pop()
    is_corrected = (
        scale.kind == "logged counts" and _compute_log_total_sd(probe, scale, cells["sample"]) < _MAX_CORRECTED_SD
    )
    if is_corrected or scale.kind == "log-normalised":
        return ExpressionScale("log-normalised", output_log_base=scale.log_base or _estimate_common_base(cells))
    return scale


def _has_scaled_genes(probe: sparse.csr_array) -> bool:
    """Tell whether each gene was divided by its standard deviation, without centering.

    A gene of unit variance that is detected in a fraction p of the cells has a mean square of about 1 / p in those
    cells. In counts and normalized values, that mean square rises with p.
    """
    detection_counts = probe.count_nonzero(axis=0)
    is_used = detection_counts >= _MIN_CELLS_PER_SAMPLE
    if is_used.sum() < _MIN_GENES_FOR_SCALING or not np.ptp(detection_counts[is_used]):
        return False
    mean_squares = probe.power(2).sum(axis=0)[is_used] / detection_counts[is_used]
    fit = stats.linregress(np.log(detection_counts[is_used]), np.log(mean_squares))
    return bool(fit.slope < _MAX_SCALED_SLOPE and fit.rvalue < _MAX_SCALED_CORRELATION)


def _classify_sample(cells: pd.DataFrame) -> ExpressionScale | None:
    """Classify one sample from its cells' statistics, or return None if they are inconclusive."""
    if cells["is_integer"].all():
        return ExpressionScale("counts")
    if len(cells) < _MIN_CELLS_PER_SAMPLE:
        return None
    if cells["log_total"].std() < _MAX_NORMALIZED_SD:
        return ExpressionScale("normalised")
    if (cells["integer_base"] > 0).mean() >= _MIN_INTEGER_CELL_FRACTION:
        return ExpressionScale("logged counts", float(cells["integer_base"].mode()[0]))
    base_fractions = cells["multiples_base"].value_counts(normalize=True)
    if len(base_fractions) and base_fractions.iloc[0] >= _MIN_BASE_AGREEMENT and base_fractions.index[0] >= 0:
        if base_fractions.index[0]:
            return ExpressionScale("log-normalised")
        return ExpressionScale("fractional counts", divide_by_minimum=True)
    if cells["maximum"].max() > _MAX_LOG_VALUE:
        return ExpressionScale("fractional counts")
    ratio = _compute_dispersion_ratio(cells)
    if ratio > _SAMPLE_MIN_LINEAR_RATIO:
        return ExpressionScale("fractional counts")
    return ExpressionScale("log-normalised") if ratio < _SAMPLE_MAX_LOGGED_RATIO else None


def _classify_by_totals(cells: pd.DataFrame) -> ExpressionScale:
    """Classify all cells together, when no single sample is conclusive."""
    ratio = _compute_dispersion_ratio(cells)
    if ratio > _MAX_LOGGED_RATIO:
        return ExpressionScale("fractional counts")
    # The totals of logged counts still follow the depth after `log1p` is inverted.
    if ratio > _MIN_UNNORMALIZED_RATIO and cells["log_total_base_e"].corr(cells["log_total"]) > _MIN_DEPTH_CORRELATION:
        return ExpressionScale("logged counts", _BASE_E)
    return ExpressionScale("log-normalised", output_log_base=_estimate_common_base(cells))


def _format_mixed_scales[Part](scale_by_part: dict[Part, ExpressionScale | None]) -> str:
    parts_by_kind: dict[str, list[Part]] = {}
    for part, scale in scale_by_part.items():
        if scale is not None:
            parts_by_kind.setdefault(scale.kind, []).append(part)
    descriptions = [
        f"{kind} values in {format_names(parts_by_kind[kind], 4)}".replace("counts values", "counts")
        for kind in sorted(parts_by_kind)
    ]
    return f"mixes {' and '.join(descriptions)} (join the samples before any normalisation)"


def _compute_cell_statistics(values: np.ndarray) -> dict[str, float]:
    """Return the statistics of one cell's nonzero `values`. ``log_total_base_*`` is taken after inverting `log1p`."""
    return {
        "multiples_base": _detect_multiples_base(values),
        "is_integer": np.array_equal(values, np.rint(values)),
        "integer_base": _detect_integer_base(values),
        "maximum": values.max(),
        "log_total": np.log(values.sum(dtype=np.float64)),
        "log_total_base_e": np.log(_invert_log1p(values, _BASE_E).sum()),
        "log_total_base_2": np.log(_invert_log1p(values, _BASE_2).sum()),
    }


def _detect_multiples_base(values: np.ndarray) -> float:
    """Return the base whose inverse makes `values` integer multiples of their minimum.

    The result is 0 if they are multiples already, -1 if no base fits, and NaN if they have only one distinct value.
    """
    smallest = np.unique(values)[:_SMALLEST_VALUE_COUNT].astype(np.float64)
    bases = (0.0,) if values.max() > _MAX_LOG_VALUE else (0.0, *_LOG_BASES)
    best_base = -1.0 if len(smallest) > 1 else np.nan
    best_deviation = _MAX_INTEGER_DEVIATION
    for base in bases:
        linear = _invert_log1p(smallest, base)
        multiples = linear[1:][linear[1:] < _MAX_MULTIPLE * linear[0]] / linear[0]
        if len(multiples):
            deviation = float(np.abs(multiples - np.maximum(np.rint(multiples), 2)).mean())
            if (deviation, base) < (best_deviation, best_base):
                best_deviation = deviation
                best_base = base
    return best_base


def _detect_integer_base(values: np.ndarray) -> float:
    """Return the first base whose inverse makes the three smallest `values` positive integers, or 0."""
    smallest = np.unique(values)[:3]
    for base in _LOG_BASES:
        linear = _invert_log1p(smallest, base)
        are_integers = np.allclose(linear, np.maximum(np.rint(linear), 1), rtol=1e-5, atol=_MAX_INTEGER_DEVIATION)
        # Large numbers are within the relative tolerance of an integer by chance.
        if are_integers and linear[0] < 1000:
            return base
    return 0


def _invert_log1p(values: np.ndarray, base: float) -> np.ndarray:
    return np.expm1(np.minimum(values, 2 * _MAX_LOG_VALUE, dtype=np.float64) * base) if base else values


def _compute_dispersion_ratio(cells: pd.DataFrame) -> float:
    """Return the dispersion of log totals within samples after inverting `log1p`, divided by that before."""
    inverted_columns = ["log_total_base_e", "log_total_base_2"]
    totals = cells[["log_total", *inverted_columns]]
    dispersion = (totals - totals.groupby(cells["sample"]).transform("median")).abs().mean()
    return float(dispersion[inverted_columns].min() / max(dispersion["log_total"], _MIN_DISPERSION))


def _estimate_common_base(cells: pd.DataFrame) -> float:
    """Return the base of log-normalized cells: from their integer multiples, or else the one that equalizes totals."""
    bases = cells["multiples_base"][cells["multiples_base"] > 0]
    if len(bases) > len(cells) / 2:
        return float(bases.mode()[0])
    return _BASE_2 if cells["log_total_base_2"].std() < cells["log_total_base_e"].std() / 2 else 1


def _compute_log_total_sd(probe: sparse.csr_array, scale: ExpressionScale, sample_codes: pd.Series) -> float:
    """Return the SD within samples of the log totals of the restored counts."""
    counts = probe.copy()
    scale.restore_counts(counts)
    log_totals = pd.Series(np.log(counts.sum(axis=1)))
    return float((log_totals - log_totals.groupby(sample_codes).transform("mean")).std())
