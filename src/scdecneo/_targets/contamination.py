"""Find the genes whose molecules in the target cells come from other cells.

Doublets, ambient RNA and spillover all add other types' whole profiles to the target's mean profile:

    x_g = e_g + sum_t a_t * p_tg,    e_g >= 0,

where ``e`` is the target's expression and ``a_t`` the fraction of its molecules from type ``t``. On many markers of the
other types ``e_g = 0``, so ``a >= 0`` is a quantile regression of ``x_g`` on ``p_tg`` over them, with weights
``1 / max_t p_tg``. For one type that is a low quantile of ``x_g / p_g``, and related types share what they explain. A
gene's foreign fraction is ``sum_t a_t * p_tg / x_g``.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from .parameters import TargetThresholds


class Contamination(NamedTuple):
    """Per gene: the fraction of its molecules that other types explain, and the index of the type that gives most."""

    foreign_fractions: np.ndarray
    sources: np.ndarray


def estimate_contamination(
    target_profile: np.ndarray, other_profiles: np.ndarray, thresholds: TargetThresholds
) -> Contamination:
    """Fit the model to the mean `target_profile` and the types x genes `other_profiles`."""
    exclusive_profiles = np.where(other_profiles > thresholds.min_marker_fold * target_profile, other_profiles, 0)
    ranked = np.argsort(-exclusive_profiles, axis=1, kind="stable")[:, : thresholds.marker_count]
    is_marker = np.take_along_axis(exclusive_profiles, ranked, axis=1) > 0
    # The quantile of fewer markers would be decided by the few that the target expresses.
    sources = np.flatnonzero(is_marker.sum(axis=1) > thresholds.marker_count / 2)
    if not len(sources):
        return Contamination(np.zeros(len(target_profile)), np.zeros(len(target_profile), dtype=np.int64))

    markers = np.unique(ranked[sources][is_marker[sources]])
    profiles = other_profiles[sources]
    scales = profiles[:, markers].max(axis=0)
    # The variables are ``a``, and the positive and the negative part of each residual.
    quantile = thresholds.marker_quantile
    identity = sparse.eye_array(len(markers))
    solution = linprog(
        np.repeat([0, quantile, 1 - quantile], [len(sources), len(markers), len(markers)]),
        A_eq=sparse.hstack([(profiles[:, markers] / scales).T, identity, -identity]),
        b_eq=target_profile[markers] / scales,
    )
    contributions = solution.x[: len(sources), None] * profiles
    fractions = contributions.sum(axis=0) / np.where(target_profile > 0, target_profile, np.inf)
    return Contamination(np.minimum(fractions, 1), sources[contributions.argmax(axis=0)])
