"""The combined score along a leaf order, and its peaks (Domanskyi et al. 2022, Scientific Reports).

With MA the centered moving average over `Method.window` leaves, and values ``x_m`` and weight ``w_m`` of measure m::

    score = MA(sum_m MA(w_m * x_m / sum(x_m)))

The inner average is omitted without `Method.smooth_measures`. A peak is the range of leaves around a local maximum, its
*summit*, in which the score is at least `Method.peak_cutoff` times that maximum.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks

from ..._parallel.threads import kernel
from ..parameters import Method
from ..resampling import get_resample_rows


class Peak(NamedTuple):
    """A range of leaves, and the score at its summit as a fraction of the highest score."""

    start: int
    stop: int
    height: float


class PeakSets(NamedTuple):
    """The peaks of all resamples."""

    # Peaks x genes: the membership mask.
    gene_masks: np.ndarray
    # Per peak: the index of its resample, and `Peak.height`.
    resample_indices: np.ndarray
    heights: np.ndarray


def compute_moving_average(values: np.ndarray, window: int) -> np.ndarray:
    """Return the centered mean over `window` values, ignoring NaN, or 0 if all are NaN. It is cut at the ends."""
    averages = np.empty(len(values))
    _write_moving_average(np.array(values, dtype=np.float64), window // 2, averages)
    return averages


@kernel
def _write_moving_average(values: np.ndarray, radius: int, out: np.ndarray) -> None:
    total = 0.0
    count = 0
    for entering in range(len(values) + radius):
        leaving = entering - 2 * radius - 1
        change = 0.0
        if entering < len(values) and not np.isnan(values[entering]):
            change += values[entering]
            count += 1
        if leaving >= 0 and not np.isnan(values[leaving]):
            change -= values[leaving]
            count -= 1
        total += change
        if entering >= radius:
            out[entering - radius] = max(total, 0.0) / count if count else 0.0


def normalize_measures(measures: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Scale `measures` (resamples x measures x genes) so that each sums to its weight over the genes."""
    totals = np.nansum(measures, axis=-1, keepdims=True, dtype=np.float64)
    return measures * (weights[:, None] / np.where(totals > 0, totals, 1))


def compute_scores(measures: np.ndarray, orders: np.ndarray, method: Method) -> np.ndarray:
    """Return the score along each row of `orders`, with NaN at its padding.

    `measures` is normalized, and is resamples x measures x genes. If it has one resample, that is used for every order.
    """
    score_radius = method.window // 2
    measure_radius = score_radius if method.smooth_measures else 0
    scores = _sum_smoothed_measures(
        np.ascontiguousarray(measures), np.ascontiguousarray(orders), measure_radius, score_radius
    )
    if method.rescale_score:
        scores -= np.fmin.reduce(scores, axis=1, keepdims=True)
        scores /= np.maximum(np.fmax.reduce(scores, axis=1, keepdims=True), 1e-300)
    return scores


@kernel
def _sum_smoothed_measures(
    measures: np.ndarray, orders: np.ndarray, measure_radius: int, score_radius: int
) -> np.ndarray:
    n_genes = orders.shape[1]
    scores = np.full(orders.shape, np.nan)
    ordered_values = np.zeros(n_genes)
    smoothed_values = np.zeros(n_genes)
    total = np.zeros(n_genes)
    for row in range(len(orders)):
        n_leaves = 0
        while n_leaves < n_genes and orders[row, n_leaves] >= 0:
            total[n_leaves] = 0
            n_leaves += 1
        for measure in measures[row % len(measures)]:
            for leaf in range(n_leaves):
                ordered_values[leaf] = measure[orders[row, leaf]]
            _write_moving_average(ordered_values[:n_leaves], measure_radius, smoothed_values)
            for leaf in range(n_leaves):
                total[leaf] += smoothed_values[leaf]
        _write_moving_average(total[:n_leaves], score_radius, scores[row])
    return scores


@kernel
def _find_peak_bounds(score: np.ndarray, summit: int, cutoff: float, max_radius: int) -> tuple[int, int]:
    """Return the start and the stop of the peak at `summit`, which extends at most `max_radius` leaves either way."""
    min_score = cutoff * score[summit]
    start = summit
    stop = summit + 1
    while start > max(0, summit - max_radius) and score[start - 1] >= min_score:
        start -= 1
    while stop < min(len(score), summit + max_radius + 1) and score[stop] >= min_score:
        stop += 1
    return start, stop


@kernel
def compute_main_peak_masks(scores: np.ndarray, orders: np.ndarray, cutoff: float, max_radius: int) -> np.ndarray:
    """Return the mask (rows x genes) of each row's highest peak, up to `max_radius` leaves from its summit."""
    gene_mask = np.zeros(orders.shape, dtype=np.bool_)
    for row in range(len(scores)):
        summit = 0
        for leaf in range(scores.shape[1]):
            if scores[row, leaf] > scores[row, summit]:
                summit = leaf
        if orders[row, summit] >= 0:
            start, stop = _find_peak_bounds(scores[row], summit, cutoff, max_radius)
            for leaf in range(start, stop):
                gene_mask[row, orders[row, leaf]] = True
    return gene_mask


def find_score_peaks(score: np.ndarray, method: Method) -> list[Peak]:
    """Return the main peak and then the secondary peaks, by decreasing height. Peaks do not overlap."""
    score = score[~np.isnan(score)]
    if not len(score):
        return []
    start, stop = _find_peak_bounds(score, int(score.argmax()), method.peak_cutoff, len(score))
    peaks = [Peak(start, stop, 1.0)]
    relative_score = score / max(score.max(), 1e-300)
    # The padding lets the first and the last leaf be summits.
    padded_summits, _ = find_peaks(
        np.pad(relative_score, 1),
        height=method.peak_prominence,
        prominence=method.peak_prominence,
        distance=method.peak_distance,
    )
    summits = padded_summits - 1
    # Leaves that belong to a peak are set to -1, so that no later peak extends over them.
    unassigned_score = relative_score.copy()
    unassigned_score[start:stop] = -1
    for summit in summits[np.argsort(-relative_score[summits], kind="stable")].tolist():
        if unassigned_score[summit] > 0:
            start, stop = _find_peak_bounds(unassigned_score, summit, method.peak_cutoff, method.peak_distance)
            start = max(start, min(summit - method.peak_distance // 2, stop - method.peak_distance))
            stop = min(stop, start + method.peak_distance)
            peaks.append(Peak(start, stop, float(relative_score[summit])))
            unassigned_score[start:stop] = -1
    return peaks


def find_resample_peaks(scores: np.ndarray, orders: np.ndarray, method: Method) -> PeakSets:
    """Return every peak of every resample, given `scores` and `orders` with the observed data in row 0."""
    scores = get_resample_rows(scores)
    orders = get_resample_rows(orders)
    resample_indices = []
    peaks = []
    for resample, score in enumerate(scores):
        for peak in find_score_peaks(score, method):
            resample_indices.append(resample)
            peaks.append(peak)
    membership = np.zeros((len(peaks), orders.shape[1]), dtype=bool)
    for gene_mask, resample, peak in zip(membership, resample_indices, peaks, strict=True):
        gene_mask[orders[resample, peak.start : peak.stop]] = True
    return PeakSets(membership, np.array(resample_indices, dtype=np.int64), np.array([peak.height for peak in peaks]))


def invert_leaf_orders(orders: np.ndarray) -> np.ndarray:
    """Return each gene's leaf index in each row of the padded `orders`, or -1 if it is absent."""
    n_rows, n_genes = orders.shape
    # The additional last column receives the padding, whose gene index is -1.
    leaf_indices = np.full((n_rows, n_genes + 1), -1, dtype=np.int32)
    np.put_along_axis(leaf_indices, orders.astype(np.int64), np.arange(n_genes, dtype=np.int32), axis=1)
    return leaf_indices[:, :-1]
