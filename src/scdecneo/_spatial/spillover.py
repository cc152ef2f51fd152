"""How much of its neighbours' molecules a segmented cell holds.

A cell has a share of each gene's counts in its neighbours: the gene's *rate*. For a gene that is mostly the
neighbours', the whole change beside them is leak, so those genes give a pair of types its median rate. Genes differ,
as some transcripts lie nearer the cell's edge. The same genes show by how much, and other pairs show where a gene
stands.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from .._stats.size_factors import estimate_size_factor
from .contrasts import Contrasts

# A gene's rate is within so many standard deviations of the median, and differs between pairs by this factor.
_REACH, _MARGIN = 3, 1.3
_MOST_MARKERS = 40
# The rate of all pairs counts in each pair's as so many clear markers.
_PRIOR_MARKERS = 2
# The spread of the genes' log rates is kept within these, and is the middle one if too few markers are clear.
_SPREADS = 0.4, 0.6, 0.8
# A gene that has up to so many times the share in a type as around it may be there by leak alone.
_MOST_ENRICHED = 1.5
# A gene with so many times the share in the neighbour is the neighbour's own, and may have any rate.
_FOREIGN_FOLD = 8


class Excess(NamedTuple):
    """For each gene in one pair of types: what the touching cells have more of, and what their neighbours do."""

    change: np.ndarray
    around: np.ndarray
    error: np.ndarray
    # The gene's counts in the cells over those in their neighbours of other types.
    ratio: np.ndarray
    may_be_leak: np.ndarray
    foreign: np.ndarray

    @classmethod
    def of(cls, found: Contrasts, neighbour: int, profile: np.ndarray) -> Self:
        """Add up the patches, given the neighbouring type's `profile`."""
        touching, apart, around = (own[neighbour].sum(axis=0, dtype=np.float64) for own in found[:3])
        error = np.sqrt(found.variance[neighbour] + found.sizes[neighbour, 2] * (touching + apart) / 2 + 1e-30)
        change = touching - apart * estimate_size_factor(touching, apart, error**2)
        # A gene that a type lacks altogether was filtered out, and tells nothing.
        ratio = np.where(found.own > 0, found.own / np.maximum(found.foreign, 1), np.inf)
        may_be_leak = ratio < _MOST_ENRICHED * found.own.sum() / max(found.foreign.sum(), 1)
        foreign = profile > _FOREIGN_FOLD * found.own / found.own.sum()
        return cls(change, around * (touching + apart > 0), error, ratio, may_be_leak, foreign)

    def marker_rates(self) -> np.ndarray:
        """Return 2 x markers: the rates of the clearest of the genes that may be leak, and their errors."""
        markers = np.flatnonzero(self.may_be_leak & (self.around != 0))
        markers = markers[np.argsort(-np.abs(self.around / self.error)[markers], kind="stable")[:_MOST_MARKERS]]
        return np.array(
            [
                self.change[markers] / self.around[markers],
                np.abs(self.error / np.where(self.around, self.around, 1))[markers],
            ]
        )


class Rates(NamedTuple):
    """The median rate of one pair of types, and the highest that each gene may have."""

    median: float
    highest: np.ndarray
    # The share of each gene's counts in the type that is leak, from all of its neighbours.
    leaked: np.ndarray


def pooled_rates(pairs: Sequence[Excess], receivers: np.ndarray) -> list[Rates]:
    """Return each pair's rates, given the type that takes the leak in each."""
    markers = [own.marker_rates() for own in pairs]
    overall = _typical_rate(np.hstack(markers), 0.0, 0)
    medians = np.array([_typical_rate(own, overall, _PRIOR_MARKERS) for own in markers])
    relative = np.hstack([own / median for own, median in zip(markers, medians, strict=True)])
    clear, spread = relative[0, relative[1] < 0.25], _SPREADS[1]
    if len(clear) >= 10 and np.median(clear) > 0:
        spread = np.clip(np.log(np.quantile(clear, 0.9) / np.median(clear)) / special.ndtri(0.9), *_SPREADS[::2])
    reach = np.exp(_REACH * spread)

    # Each gene's rate over the median, from all other pairs. In no pair is it taken to be known better than to 30%.
    usual = np.array([own.around for own in pairs]) * medians[:, None]
    change = np.array([own.change for own in pairs])
    weight = 1 / (np.array([own.error for own in pairs]) ** 2 + (0.3 * usual) ** 2)
    information, moment = ((terms := weight * usual * own).sum(axis=0) - terms for own in (usual, change))
    misfit = weight * (change - usual * moment / (information + 1e-12)) ** 2
    known = np.abs(usual) * np.sqrt(weight) > 0.5
    scatter = np.maximum((misfit * known).sum(axis=0) - misfit * known, 0) / np.maximum(
        known.sum(axis=0) - known - 1, 1
    )
    most = _MARGIN * (moment + _REACH * np.sqrt(information * np.maximum(scatter, 1)) + 1e-6) / (information + 1e-12)
    # A small cell takes far more from a large one than from its like, and that shows beside every third type too.
    weights = np.array([(own[1] ** -2.0).sum() + 1e-12 for own in markers])
    least = np.array([own[0] @ own[1] ** -2.0 for own in markers]) / weights - 3 / np.sqrt(weights)
    strongest = np.maximum(pd.Series(least).groupby(receivers).transform("max"), overall / 2)
    found = []
    for own, median, bound, rate in zip(pairs, medians, most, strongest, strict=True):
        leaked = np.minimum(rate / own.ratio, 1)
        highest = np.where(own.foreign, reach * max(median, rate), median * np.clip(bound, _MARGIN, reach))
        found.append(Rates(median, highest, leaked))
    return found


def _typical_rate(markers: np.ndarray, prior: float, n_prior: float) -> float:
    """Average noisy rates, of which none counts for more than a clear one, nor pulls further than three errors."""
    rates, errors = markers
    if not len(rates):
        return max(prior, 1e-4)
    mean = max(np.quantile(rates, 0.5, weights=1 / errors, method="inverted_cdf"), prior / 2, 1e-4)
    for _ in range(8):
        spread = np.hypot(errors, mean / 2)
        weights, pulled = (mean / 2 / spread) ** 2, np.clip(rates, mean - 3 * spread, mean + 3 * spread)
        mean = max((weights @ pulled + n_prior * prior) / (weights.sum() + n_prior), 1e-4)
    return float(mean)
