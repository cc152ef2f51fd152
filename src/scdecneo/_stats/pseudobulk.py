"""The test of a gene's level between two conditions, on the summed counts of each donor in each condition.

In each stratum of `contrasts.py`, a row with the size factors s1 and s2 in the two conditions has

    mean = baseline[block] * (s1 + s2 * exp(effect)) * exp(covariates @ coefficients),
    variance = scale * (mean + dispersion * mean^2).

The dispersion follows the genes' abundance. Each gene's scale is shrunk towards that of all genes, and a stratum's
statistic is that of the quasi-likelihood F-test (Lund et al. 2012, Stat Appl Genet Mol Biol 11:8).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from .contrasts import Contrast, Estimate, Stratum, combine_estimates
from .shrinkage import shrink_variances

# With fewer molecules in all donors together, no test can succeed.
MIN_MOLECULES = 10
_ITERATION_COUNT = 12
_GENES_PER_BIN = 200
# Keeps the natural-log effect finite for a gene that one condition lacks.
_MAX_EFFECT = 8.0
# Bounds on one step of Fisher scoring, on the natural-log scale.
_MAX_STEP = 1.5
_MAX_BASELINE_STEP = 2.0
# A typical dispersion between donors, for the fit from which the trend is estimated.
_INITIAL_DISPERSION = 0.05
_DISPERSION_GRID = np.geomspace(1e-3, 10, 25)
# A row with a smaller fitted mean is fitted exactly, and says nothing about the scale.
_MIN_INFORMATIVE_MEAN = 1e-2


class LevelTest(NamedTuple):
    """For each gene: the second condition over the first, and the two-sided p-value, or NaN if there is no test."""

    log2fc: np.ndarray
    pvalue: np.ndarray


class _ModelFit(NamedTuple):
    """The fitted rows x genes means, and each gene's effect with its score and its Fisher information."""

    mean: np.ndarray
    effect: np.ndarray
    score: np.ndarray
    information: np.ndarray


class _StratumTest(NamedTuple):
    """One stratum's data and fit, and its test as an estimate whose t is the signed root of F."""

    stratum: Stratum
    counts: np.ndarray
    sizes: np.ndarray
    dispersion: np.ndarray
    scale: np.ndarray
    fit: _ModelFit
    estimate: Estimate


def compare_levels(counts: np.ndarray, size_factors: np.ndarray, contrast: Contrast) -> LevelTest:
    """Test units x genes `counts`, in which each gene has some molecules."""
    sides = np.column_stack([~contrast.is_second, contrast.is_second])
    sizes = np.where(sides, size_factors[:, None], 0)
    tests = [
        _test_stratum(stratum.membership @ counts, stratum.membership @ sizes, stratum) for stratum in contrast.strata
    ]
    # One molecule, shared by the conditions in proportion to their sizes, keeps the fold change within what the counts
    # can show, and favors neither.
    effect = _estimate_joint_effect(tests)
    size_fractions = sizes.sum(axis=0) / sizes.sum()
    rate = counts.sum(axis=0) / (size_fractions[0] + size_fractions[1] * np.exp(effect))
    log2fc = np.log2((rate * np.exp(effect) + 1) / (rate + 1))
    return LevelTest(log2fc, combine_estimates([test.estimate for test in tests]).pvalue)


def _estimate_joint_effect(tests: Sequence[_StratumTest]) -> np.ndarray:
    """Take one step of Fisher scoring on all strata, from the estimate of the most informative one.

    A stratum's information depends on the effect, so weights from each stratum's own estimate would be biased.
    """
    if len(tests) == 1:
        return tests[0].fit.effect
    best_strata = np.nan_to_num([test.estimate.variance for test in tests], nan=np.inf).argmin(axis=0)
    effect = np.choose(best_strata, [test.fit.effect for test in tests])
    score = np.zeros_like(effect)
    information = np.full_like(effect, 1e-12)
    for test in tests:
        fit = fit_model(test.counts, test.sizes, test.stratum, test.dispersion, fixed_effect=effect)
        score += fit.score / test.scale
        information += np.maximum(fit.information, 0) / test.scale
    return effect + np.clip(score / information, -_MAX_STEP, _MAX_STEP)


def _test_stratum(counts: np.ndarray, sizes: np.ndarray, stratum: Stratum) -> _StratumTest:
    is_present = counts.any(axis=0)
    initial_fit = fit_model(counts, sizes, stratum, np.full(1, _INITIAL_DISPERSION))
    dispersion = _estimate_dispersion_trend(counts, initial_fit.mean, stratum.dof)
    fit = fit_model(counts, sizes, stratum, dispersion)
    null_fit = fit_model(counts, sizes, stratum, dispersion, fixed_effect=np.zeros(1))
    deviance = _compute_deviance(counts, fit.mean, dispersion)
    deviance_gain = np.maximum(_compute_deviance(counts, null_fit.mean, dispersion) - deviance, 0)

    is_informative = fit.mean > _MIN_INFORMATIVE_MEAN
    parameter_counts = (stratum.blocks @ is_informative > 0).sum(axis=0) + stratum.covariates.shape[1] + 1
    residual_dof = np.maximum(is_informative.sum(axis=0) - parameter_counts, 0)
    scale, dof = shrink_variances(deviance / np.maximum(residual_dof, 1), residual_dof)
    # Counts vary at least as much as Poisson's.
    scale = np.maximum(scale, 1 / (1 + dispersion * fit.mean.mean(axis=0)))

    # The information under the null is finite also for a gene that one condition lacks.
    information = np.maximum(null_fit.information, 1e-12)
    variance = np.where(is_present, scale / information, np.nan)
    estimate = Estimate(np.sign(fit.effect) * np.sqrt(deviance_gain / information), variance, dof)
    return _StratumTest(stratum, counts, sizes, dispersion, scale, fit, estimate)


def fit_model(
    counts: np.ndarray,
    sizes: np.ndarray,
    stratum: Stratum,
    dispersion: np.ndarray,
    fixed_effect: np.ndarray | None = None,
) -> _ModelFit:
    """Fit rows x genes `counts` by Fisher scoring, given rows x 2 `sizes`. `fixed_effect` is not fitted."""
    blocks = stratum.blocks
    # Scaled so that the step bound on a coefficient also bounds its change of any row.
    covariates = stratum.covariates / np.abs(stratum.covariates).max(axis=0, initial=0)
    # Genes x terms, with the effect first.
    coefficients = np.zeros((counts.shape[1], 1 + covariates.shape[1]))
    ridge = 1e-9 * np.eye(coefficients.shape[1])
    free_terms = slice(0, None)
    if fixed_effect is not None:
        coefficients[:, 0] = fixed_effect
        free_terms = slice(1, None)
    baseline = (blocks @ counts + 1e-8) / (blocks @ sizes @ np.exp(np.outer([-0.5, 0.5], coefficients[:, 0])))
    for iteration in range(_ITERATION_COUNT + 1):
        rate = (blocks.T @ baseline) * np.exp(covariates @ coefficients[:, 1:].T)
        first_mean = rate * sizes[:, :1] * np.exp(-coefficients[:, 0] / 2)
        second_mean = rate * sizes[:, 1:] * np.exp(coefficients[:, 0] / 2)
        mean = first_mean + second_mean
        weights = mean / (1 + dispersion * mean)
        scores = (counts - mean) / (1 + dispersion * mean)

        # Terms x rows x genes: the derivatives of the log mean. Centering them in blocks eliminates the baselines.
        gradients = np.stack(np.broadcast_arrays(second_mean / mean - 0.5, *covariates.T[:, :, None]))
        block_weights = blocks @ weights
        block_means = blocks @ (gradients * weights) / block_weights
        gradients = (gradients - blocks.T @ block_means).transpose(2, 0, 1)
        information = (gradients * weights.T[:, None]) @ gradients.transpose(0, 2, 1) + ridge
        if iteration == _ITERATION_COUNT:
            break
        step = np.zeros_like(coefficients)
        step[:, free_terms] = np.linalg.solve(
            information[:, free_terms, free_terms], gradients[:, free_terms] @ scores.T[:, :, None]
        )[:, :, 0]
        step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / _MAX_STEP, 1)
        step = np.clip(coefficients + step, -_MAX_EFFECT, _MAX_EFFECT) - coefficients
        baseline_step = blocks @ scores / block_weights - np.einsum("tbg,gt->bg", block_means, step)
        baseline *= np.exp(np.clip(baseline_step, -_MAX_BASELINE_STEP, _MAX_BASELINE_STEP))
        coefficients += step
    effect_score = (gradients[:, 0] * scores.T).sum(axis=1)
    return _ModelFit(mean, coefficients[:, 0], effect_score, 1 / np.linalg.inv(information)[:, 0, 0])


def _compute_deviance(counts: np.ndarray, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    """Return each gene's negative binomial deviance."""
    shape = 1 / dispersion
    terms = special.xlogy(counts, counts / mean) - (counts + shape) * np.log1p((counts - mean) / (mean + shape))
    return 2 * terms.sum(axis=0)


def _estimate_dispersion_trend(counts: np.ndarray, mean: np.ndarray, dof: float) -> np.ndarray:
    """Return, for each gene, the dispersion at which the median gene of its abundance has a scale of 1."""
    abundance = np.log(np.maximum(counts.mean(axis=0), 1e-8))
    bins = np.array_split(np.argsort(abundance), max(1, len(abundance) // _GENES_PER_BIN))
    squared_residuals = (counts - mean) ** 2 / mean
    pearson = np.array([(squared_residuals / (1 + dispersion * mean)).sum(axis=0) for dispersion in _DISPERSION_GRID])
    expected_median = special.chdtri(dof, 0.5)
    log_dispersions = [
        np.interp(-expected_median, -np.median(pearson[:, genes], axis=1), np.log(_DISPERSION_GRID)) for genes in bins
    ]
    return np.exp(np.interp(abundance, [np.median(abundance[genes]) for genes in bins], log_dispersions))
