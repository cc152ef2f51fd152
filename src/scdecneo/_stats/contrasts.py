"""The linear model of a contrast between two conditions, with donors as the units.

A *unit* is one donor in one condition. Its value is

    y = intercept + effect * condition + covariates @ coefficients + donor + error,

with independent random terms for the donor and the error. The data then splits into two independent *strata* (Yates
1940, Annals of Eugenics 10:317). Within donors, the donor term cancels from the differences of those that have both
conditions. Between donors, each donor's mean is regressed on its share of the second condition: 0, 1/2 or 1. Each
stratum estimates the effect with its own variance, and the estimates are weighted by their precision.

If all donors are paired, only the first stratum has information, and the test is the paired t-test. If none is, only
the second has, and the test is Welch's. `pseudobulk.py` fits counts in the same strata.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from .shrinkage import shrink_variances

# With two donors per condition, one outlier can't be told from an effect.
MIN_DONORS = 3
# Covariates have unit variance over cells, so a smaller singular value or residual is rounding.
_RANK_TOLERANCE = 1e-6
# Keeps the variance of a combined estimate finite where a stratum has one degree of freedom.
_MIN_DOF = 0.25


class Stratum(NamedTuple):
    """One regression, whose rows are units or whole donors."""

    # Rows x units: the units that each row is made of.
    membership: np.ndarray
    # Blocks x rows: the rows that share an intercept. A block is a paired donor, or all rows.
    blocks: np.ndarray
    # Each row's share of the second condition.
    condition: np.ndarray
    # Rows x terms: an orthonormal basis of the covariates' variation within blocks.
    covariates: np.ndarray

    def center(self, values: np.ndarray) -> np.ndarray:
        """Subtract its block's mean from each row of `values`."""
        return values - self.blocks.T @ (self.blocks / self.blocks.sum(axis=1, keepdims=True) @ values)

    @property
    def dof(self) -> int:
        """The residual degrees of freedom."""
        return len(self.condition) - len(self.blocks) - self.covariates.shape[1] - 1

    @property
    def adjusted_condition(self) -> np.ndarray:
        """The part of `condition` that neither the blocks nor the covariates explain."""
        centered = self.center(self.condition)
        return centered - self.covariates @ (self.covariates.T @ centered)

    @property
    def is_estimable(self) -> bool:
        """Whether the stratum has information on the effect."""
        return bool(np.linalg.norm(self.adjusted_condition) > _RANK_TOLERANCE)


@dataclass(frozen=True)
class Contrast:
    """The units of two conditions, whose `names` are the reference and the other."""

    names: tuple[str, str]
    # Units x samples: the samples that each unit is made of.
    membership: np.ndarray
    is_second: np.ndarray
    # An integer per unit. Two units with the same one are paired.
    donors: np.ndarray
    # Units x terms.
    covariates: np.ndarray

    @property
    def is_paired(self) -> bool:
        """Whether some donor has both conditions."""
        return len(np.unique(self.donors)) < len(self.donors)

    @cached_property
    def estimable_strata(self) -> list[Stratum]:
        """The strata in which the condition is not confounded with the covariates."""
        by_donor = (np.unique(self.donors)[:, None] == self.donors).astype(float)
        pairs = by_donor[by_donor.sum(axis=1) > 1]
        is_in_pair = pairs.any(axis=0)
        strata = [self._make_stratum(by_donor, np.ones((1, len(by_donor))))]
        if len(pairs):
            strata.append(self._make_stratum(np.eye(len(self.donors))[is_in_pair], pairs[:, is_in_pair]))
        return [stratum for stratum in strata if stratum.is_estimable]

    @property
    def strata(self) -> list[Stratum]:
        """The strata that estimate both the effect and its variance."""
        return [stratum for stratum in self.estimable_strata if stratum.dof > 0]

    def select_units(self, unit_mask: np.ndarray) -> Contrast:
        """Return the contrast of the units in `unit_mask`."""
        arrays = (self.membership, self.is_second, self.donors, self.covariates)
        return Contrast(self.names, *(array[unit_mask] for array in arrays))

    def _make_stratum(self, membership: np.ndarray, blocks: np.ndarray) -> Stratum:
        averaging = membership / membership.sum(axis=1, keepdims=True)
        stratum = Stratum(membership, blocks, averaging @ self.is_second, averaging @ self.covariates)
        basis, singular_values, _ = linalg.svd(stratum.center(stratum.covariates), full_matrices=False)
        return stratum._replace(covariates=basis[:, singular_values > _RANK_TOLERANCE])


class Estimate(NamedTuple):
    """For each column: an estimate of the effect, its variance, and the degrees of freedom of that variance."""

    effect: np.ndarray
    variance: np.ndarray
    dof: np.ndarray

    @property
    def pvalue(self) -> np.ndarray:
        """The two-sided p-value of the t-test, which is NaN where the variance is unknown."""
        with np.errstate(invalid="ignore", divide="ignore"):
            pvalue = 2 * special.stdtr(self.dof, -np.abs(self.effect) / np.sqrt(self.variance))
        return np.where(self.variance > 0, pvalue, np.nan)


def combine_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Weight independent estimates by their precision. One whose variance is not positive gets no weight.

    The weights w are estimated too, which multiplies the variance by ``1 + 4 * sum(w * (1 - w) / dof)`` and leaves
    ``1 / sum(w^2 / dof)`` degrees of freedom (Meier 1953, Biometrics 9:59). That is a first-order result, which
    gives up to 10% false positives at the 5% level where a dof is 1 or 2, so the factor takes ``dof - 1``.
    """
    effects, variances, dofs = map(np.array, zip(*estimates, strict=True))
    is_usable = variances > 0
    precisions = np.divide(1, variances, out=np.zeros_like(variances), where=is_usable)
    dofs = np.where(is_usable, dofs, 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        weights = precisions / precisions.sum(axis=0)
        inflation = 1 + 4 * (weights * (1 - weights) / np.maximum(dofs - 1, _MIN_DOF)).sum(axis=0)
        return Estimate(
            effect=(weights * np.where(is_usable, effects, 0)).sum(axis=0),
            variance=inflation / precisions.sum(axis=0),
            dof=1 / (weights**2 / dofs).sum(axis=0),
        )


class Difference(NamedTuple):
    """For each column: the donors with a value and their mean in either condition, the effect, and its test."""

    first_count: np.ndarray
    second_count: np.ndarray
    first_mean: np.ndarray
    second_mean: np.ndarray
    # Second minus first, adjusted for donors and covariates.
    effect: np.ndarray
    # NaN where the test can't be made, for the `reason` given; that is "" elsewhere.
    pvalue: np.ndarray
    reason: np.ndarray


def compare_conditions(values: np.ndarray, contrast: Contrast, shrink: bool = False) -> Difference:
    """Test each column of samples x columns `values`. A unit's value is the mean of its samples that are not NaN.

    With `shrink`, the columns are genes, whose variances are shrunk towards each other.
    """
    with np.errstate(invalid="ignore"):
        unit_values = contrast.membership @ np.nan_to_num(values) / (contrast.membership @ (1.0 - np.isnan(values)))
        has_value = ~np.isnan(unit_values)
        sides = ~contrast.is_second, contrast.is_second
        counts = [has_value[side].sum(axis=0) for side in sides]
        means = [np.nansum(unit_values[side], axis=0) / count for side, count in zip(sides, counts, strict=True)]

    has_enough_donors = np.minimum(*counts) >= MIN_DONORS
    effect = means[1] - means[0]
    pvalue = np.full(values.shape[1], np.nan)
    reason = np.where(has_enough_donors, "", f"fewer than {MIN_DONORS} donors of a condition have a value").astype(
        object
    )
    # Columns that lack the same units share one design.
    patterns, pattern_indices = np.unique(has_value, axis=1, return_inverse=True)
    for pattern_index, unit_mask in enumerate(patterns.T):
        columns = np.flatnonzero((pattern_indices.ravel() == pattern_index) & has_enough_donors)
        if not len(columns):
            continue
        estimates = [
            _fit_stratum(unit_values[np.ix_(unit_mask, columns)], stratum, shrink)
            for stratum in contrast.select_units(unit_mask).strata
        ]
        if not estimates:
            reason[columns] = "the covariates leave no comparison among the donors that have a value"
            continue
        estimate = combine_estimates(estimates)
        pvalue[columns] = estimate.pvalue
        effect[columns] = np.where(np.isnan(estimate.effect), effect[columns], estimate.effect)
        reason[columns[np.isnan(estimate.pvalue)]] = "the value does not vary between donors"
    return Difference(counts[0], counts[1], means[0], means[1], effect, pvalue, reason)


def _fit_stratum(unit_values: np.ndarray, stratum: Stratum, shrink: bool) -> Estimate:
    """Fit one stratum by least squares.

    Between donors, each share of the second condition has a variance of its own, and Satterthwaite's approximation
    gives the degrees of freedom. A class of rows with under one degree of freedom takes the pooled variance, at
    its upper bound: one unit varies at most twice as much as the mean of two.
    """
    values = stratum.center(stratum.membership / stratum.membership.sum(axis=1, keepdims=True) @ unit_values)
    condition = stratum.adjusted_condition
    row_weights = condition / (condition @ condition)
    basis = np.column_stack([stratum.covariates, condition / np.linalg.norm(condition)])
    squared_residuals = (values - basis @ (basis.T @ values)) ** 2
    # What is left of a constant column is rounding.
    squared_residuals[:, squared_residuals.sum(axis=0) <= 1e-24 * (unit_values**2).sum(axis=0)] = 0
    leverages = (basis**2).sum(axis=1) + 1 / (stratum.blocks.sum(axis=1) @ stratum.blocks)

    row_classes = stratum.condition if len(stratum.blocks) == 1 else np.zeros(len(condition))
    unit_counts = stratum.membership.sum(axis=1)
    terms = []
    term_dofs = []
    for row_class in np.unique(row_classes):
        rows = row_classes == row_class
        source_rows = rows if (1 - leverages[rows]).sum() > 1 - _RANK_TOLERANCE else np.ones_like(rows)
        term_dofs.append((1 - leverages[source_rows]).sum())
        unit_count_ratio = max(unit_counts[source_rows].mean() / unit_counts[rows].mean(), 1)
        row_variance = unit_count_ratio * squared_residuals[source_rows].sum(axis=0) / term_dofs[-1]
        terms.append((row_weights[rows] ** 2).sum() * row_variance)
    variance = np.sum(terms, axis=0)
    with np.errstate(invalid="ignore"):
        dof = np.nan_to_num(variance**2 / (np.square(terms) / np.array(term_dofs)[:, None]).sum(axis=0))
    dof = np.minimum(dof, stratum.dof)
    if shrink:
        variance, dof = shrink_variances(variance, dof)
    return Estimate(row_weights @ values, variance, dof)
