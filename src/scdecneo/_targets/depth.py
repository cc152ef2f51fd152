"""Express each population's share of positive cells at the depth of the target cells.

Depth is the mean number of detected genes, which a few abundant genes do not distort. Binomial thinning to a fraction
``f`` keeps a gene with ``k`` molecules with probability ``1 - (1 - f) ** k``, so the depth at any ``f`` follows from
the histogram of ``k``. A deeper population is thinned to the target's depth. A shallower one is compared with the
target cells thinned to its own depth: if those have coverage ``c_f`` there and ``c`` at full depth, its share ``p`` is

    p' = 1 - (1 - p) ** g,    g = log(1 - c) / log(1 - c_f).

For Poisson counts ``g = 1 / f`` and this is exact. For any counts, ``p = c_f`` gives ``p' = c``: a shallow copy of the
target cells is hit as often as they are.
"""

from typing import Any, NamedTuple

import numpy as np

from .parameters import TargetThresholds

# Keeps the logarithms of ``g`` finite, and their ratio defined.
_EPSILON = 1e-6
_INTERPOLATION_POINTS = 200


class DepthPlan(NamedTuple):
    """The fractions of molecules to keep so that each population and the target cells have equal depth."""

    # Per population: the fraction of its own molecules, and that of the target's molecules to compare it with.
    fractions: np.ndarray
    target_fractions: np.ndarray


def plan_thinning(histograms: np.ndarray, thresholds: TargetThresholds) -> DepthPlan:
    """Match each population to the deepest level of the target cells that it reaches.

    ``histograms[population, k]`` is the mean number of genes per cell with ``k`` molecules. The target is row 0.
    """

    def compute_depths(histogram: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        return (1 - (1 - fractions[:, None]) ** np.arange(len(histogram))) @ histogram

    level_fractions = 2.0 ** (-np.arange(thresholds.max_level + 1) / thresholds.levels_per_halving)
    level_depths = compute_depths(histograms[0], level_fractions)
    grid = np.geomspace(level_fractions[-1] ** 2, 1, _INTERPOLATION_POINTS)
    plan = DepthPlan(np.ones(len(histograms)), np.ones(len(histograms)))
    for population in range(1, len(histograms)):
        depths = compute_depths(histograms[population], grid)
        level = min(int((level_depths > depths[-1]).sum()), thresholds.max_level)
        plan.fractions[population] = np.interp(level_depths[level], depths, grid)
        plan.target_fractions[population] = level_fractions[level]
    return plan


def extrapolate_share(share: Any, coverage: Any, thinned_coverage: Any, max_gain: Any) -> Any:
    """Return ``p'`` for scalars or arrays.

    ``g`` is at most `max_gain`, its limit for rare genes: ``f ** -n`` if ``n`` genes must all be detected.
    """
    full_hazard = _EPSILON - np.log1p(-np.minimum(coverage, 1 - _EPSILON))
    thinned_hazard = _EPSILON - np.log1p(-np.minimum(thinned_coverage, 1 - _EPSILON))
    gain = np.minimum(np.maximum(full_hazard / thinned_hazard, 1.0), max_gain)
    return 1 - np.maximum(1 - share, 0.0) ** gain
