"""The uncertainty of a combination's coverage and rank, from the held-out half."""

import numpy as np
import pandas as pd
from scipy import stats

from .detection import Tracks
from .parameters import TargetThresholds
from .populations import TARGET
from .search import compute_margins


def compute_donor_shares(tracks: Tracks, counts: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Return each donor's ``n_cells``, ``weight`` and ``held_out`` in the target, and donors x combinations shares."""
    rows = tracks.table[tracks.table["track"] == TARGET]
    by_donor = rows.assign(weight=rows["cell_weight"] * rows["n_cells"]).groupby("donor")
    donors = by_donor.agg(n_cells=("n_cells", "sum"), weight=("weight", "sum"), held_out=("is_held_out", "all"))
    sums = pd.DataFrame(counts[:, rows.index].T, index=rows.index).groupby(rows["donor"]).sum()
    return donors, sums.to_numpy() / donors[["n_cells"]].to_numpy()


def compute_interval(
    donor_shares: np.ndarray, weights: np.ndarray, cell_counts: np.ndarray, confidence: float
) -> np.ndarray:
    """Return 2 x combinations: the confidence limits of the mean of donors x combinations `donor_shares`.

    They span two of Wilson's score intervals: one at the binomial sample size of the cells, and one with a t quantile
    at the effective sample size ``p (1 - p) / v`` of the donors. There ``p`` is the mean for `weights` ``w`` that add
    up to 1, and ``v = sum(w ** 2 * (p_d - p) ** 2) / (1 - sum(w ** 2))`` is its variance.
    """
    mean = np.clip(weights @ donor_shares, 0, 1)
    probability = (1 + confidence) / 2
    # Wilson's interval depends only on the squared quantile over the sample size, and widens with it.
    prior = stats.norm.ppf(probability) ** 2 * (weights**2 / cell_counts).sum()
    if len(weights) > 1:
        concentration = weights @ weights
        variance = weights**2 @ (donor_shares - mean) ** 2 / (1 - concentration)
        quantile = stats.t.ppf(probability, max(1 / concentration - 1, 1))
        prior = np.maximum(prior, quantile**2 * variance / np.maximum(mean * (1 - mean), 1e-12))
    half_width = np.sqrt(prior * mean * (1 - mean) + prior**2 / 4)
    return np.clip((mean + prior / 2 + np.array([[-1], [1]]) * half_width) / (1 + prior), 0, 1)


def resample_ranks(
    tracks: Tracks,
    counts: np.ndarray,
    max_gains: np.ndarray,
    thresholds: TargetThresholds,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return resamples x combinations: the rank by margin, from 1, in a Bayesian bootstrap of the units.

    Its weights are exponential and never zero, so every population has cells in every resample.
    """
    unit_weights = rng.exponential(size=(thresholds.resample_count, tracks.table["unit"].max() + 1))
    margins = [compute_margins(tracks.compute_shares(counts, max_gains, weights)) for weights in unit_weights]
    return stats.rankdata(-np.round(margins, 12), method="ordinal", axis=1).astype(np.int64)
