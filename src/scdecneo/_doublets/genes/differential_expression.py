"""Test for genes whose counts in real doublets differ from those in artificial doublets.

The artificial side is the average over all pairings of the singlets, at each real doublet's depth and mixing fraction.
For one gene in one sample, let doublet i have weight w_i, count y_i, and m_ik molecules from partner k, whose singlets
express the gene at rate r_k and whose size factor is s_k. Then

    observed = sum_i w_i y_i        expected = sum_k s_k r_k sum_i w_i m_ik

Both vary by counting noise and by the variance of the rate between cells. The expected side also has the error of r_k,
in which each singlet counts once. The sums are added over samples and compared as two quasi-Poisson counts (Wedderburn
1974, Biometrika), by the binomial test conditional on their total (Przyborowski and Wilenski 1940, Biometrika).

The null allows for two more differences between real doublets and singlets. Third cells and ambient RNA add other
types' genes, which is estimated from those types' markers. An unrecorded batch shifts every gene slightly, which is
estimated from the best measured genes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.sparse import csr_array

from ..._stats.counts import compute_depths, compute_gene_squares, compute_gene_totals, compute_residual_squares
from ..._stats.shrinkage import estimate_batch_sd
from ..._stats.sums import scale_rows
from .observed_expected import ObservedExpected
from .parameters import DoubletGeneThresholds

_EPSILON = 1e-30
_MIN_PVALUE = 1e-300
_SIZE_FACTOR_ITERATIONS = 20


class WeightedDoublets(NamedTuple):
    """One sample's doublets, multiplied by `weights` that limit the influence of deep doublets."""

    # Doublets x genes: w_i y_i.
    counts: csr_array
    # Doublets x partners: w_i m_ik.
    exposure: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class SampleCounts:
    """One sample's doublets, their mixing fractions (doublets x partners), and each partner's singlets."""

    doublets: csr_array
    fractions: np.ndarray
    singlets: list[csr_array]
    # For each partner, the weights under which its singlets have the states of the cells in the doublets.
    singlet_weights: list[np.ndarray] | None = None

    def weight_doublets(self) -> WeightedDoublets:
        """Weight each doublet by ``1 / (depth + median depth)``."""
        depth = compute_depths(self.doublets)
        weights = 1 / (depth + np.median(depth))
        return WeightedDoublets(
            counts=scale_rows(self.doublets, weights),
            exposure=self.fractions * (depth * weights)[:, None],
            weights=weights,
        )


class DoubletComparison(NamedTuple):
    """The test of real against artificial doublets, for the genes with enough molecules."""

    counts: ObservedExpected
    # Samples x partners x genes: the expected weighted counts, and the rates. Both include the size factors.
    partner_expected: np.ndarray
    partner_rates: np.ndarray
    pvalue: np.ndarray
    # The expectation from state-matched singlets, and the test for a change beyond `attenuation_margin` times that.
    matched_expected: np.ndarray
    matched_pvalue: np.ndarray
    # The standard deviation of the log fold changes between doublets and singlets that all genes have.
    batch_sd: float


class _GeneSums(NamedTuple):
    """One sample's weighted sums per gene, or those of all samples stacked along a first axis."""

    observed: np.ndarray
    # The variance of `observed`: as estimated from the doublets, and if they were sums of random singlets.
    observed_variance: np.ndarray
    null_variance: np.ndarray
    # Partners x genes.
    rates: np.ndarray
    expected: np.ndarray
    matched_expected: np.ndarray
    # The variance of the sum of `expected` over the partners.
    expected_variance: np.ndarray
    # The mean of the observed and the expected molecules, unweighted.
    molecules: np.ndarray


class _RateEstimate(NamedTuple):
    """Each gene's fraction of one partner's molecules."""

    mean: np.ndarray
    # The variance of `mean` from counting noise alone.
    counting_variance: np.ndarray
    # The variance between cells beyond counting noise, and the fraction of it that remains in `mean`.
    biological_variance: np.ndarray
    inverse_effective_cell_count: np.ndarray


class _GeneTest(NamedTuple):
    """Each gene's absolute z-score, and the standard error of its log fold change."""

    z: np.ndarray
    standard_error: np.ndarray


def compare_with_artificial(
    samples: Sequence[SampleCounts], other_profiles: np.ndarray, thresholds: DoubletGeneThresholds
) -> DoubletComparison:
    """Test each gene with `min_molecules`. `other_profiles` are the mean profiles of the non-partner types."""
    sample_sums = [_sum_sample(sample, thresholds.rate_pseudocount / len(samples)) for sample in samples]
    size_factors = np.array([_estimate_partner_size_factors(sums, thresholds) for sums in sample_sums])[:, :, None]
    gene_indices = np.flatnonzero(sum(sums.molecules for sums in sample_sums) >= thresholds.min_molecules)
    stacked = _GeneSums(*(np.array(field)[..., gene_indices] for field in zip(*sample_sums, strict=True)))

    partner_expected = stacked.expected * size_factors
    sample_expected = partner_expected.sum(axis=1)
    expected = partner_expected.sum(axis=(0, 1))
    matched_expected = (stacked.matched_expected * size_factors).sum(axis=(0, 1))
    observed = stacked.observed.sum(axis=0)

    log_fold = np.log(np.maximum(observed, _EPSILON) / expected)
    batch_sd = estimate_batch_sd(log_fold, _test_counts(stacked, sample_expected).standard_error)
    contamination = _estimate_contamination(observed, expected, other_profiles[:, gene_indices], thresholds)
    max_contamination = thresholds.contamination_margin * contamination

    def compute_pvalues(bound: np.ndarray) -> np.ndarray:
        """Test for a count outside the interval from `expected` to `bound`, extended upward by the contamination."""
        nearest_null = np.clip(observed, np.minimum(expected, bound), np.maximum(expected, bound) + max_contamination)
        test = _test_counts(stacked, sample_expected * nearest_null / expected)
        return 2 * special.ndtr(-test.z * test.standard_error / np.hypot(test.standard_error, batch_sd))

    # Matching error attenuates `matched_expected` toward `expected`. The bound of the null interval is therefore at
    # `margin` times their difference, in log space for decreases.
    margin = thresholds.attenuation_margin
    matched_bound = np.where(
        matched_expected > expected,
        margin * matched_expected - (margin - 1) * expected,
        matched_expected**margin / expected ** (margin - 1),
    )
    sample_totals = np.array([sums.observed.sum() for sums in sample_sums])
    counts = ObservedExpected(
        gene_indices=gene_indices,
        sample_observed=stacked.observed,
        sample_expected=sample_expected,
        observed=observed,
        expected=expected,
        total_count=sample_totals.sum(),
        molecule_weights=sample_totals / [compute_depths(sample.doublets).sum() for sample in samples],
    )
    return DoubletComparison(
        counts=counts,
        partner_expected=partner_expected,
        partner_rates=stacked.rates * size_factors,
        pvalue=compute_pvalues(expected),
        matched_expected=matched_expected,
        matched_pvalue=compute_pvalues(matched_bound),
        batch_sd=batch_sd,
    )


def _estimate_rates(singlets: csr_array, depth_offset: float, pseudocount: float) -> _RateEstimate:
    """Estimate one partner's rates, with each singlet weighted by ``1 / (depth + depth_offset)``."""
    depth = compute_depths(singlets)
    weights = 1 / (depth + depth_offset)
    weighted_counts = scale_rows(singlets, weights)
    exposure = depth * weights
    rate = compute_gene_totals(weighted_counts) / exposure.sum()
    residual_sum_of_squares = (
        compute_residual_squares(weighted_counts, exposure, rate) * len(exposure) / (len(exposure) - 1)
    )
    mean = rate + pseudocount / depth.sum()
    excess_sum_of_squares = np.maximum(residual_sum_of_squares - rate * (weights @ exposure), 0)
    return _RateEstimate(
        mean=mean,
        counting_variance=mean * (weights @ exposure) / exposure.sum() ** 2,
        biological_variance=excess_sum_of_squares / (exposure @ exposure),
        inverse_effective_cell_count=np.full(len(rate), (exposure @ exposure) / exposure.sum() ** 2),
    )


def _estimate_matched_rates(sample: SampleCounts, depth_offsets: np.ndarray, pseudocount: float) -> np.ndarray:
    """Return partners x genes rates, with the singlets also weighted by `sample.singlet_weights`."""
    singlet_weights = sample.singlet_weights or [np.ones(1)] * len(depth_offsets)
    rates = []
    for singlets, depth_offset, state_weights in zip(sample.singlets, depth_offsets, singlet_weights, strict=True):
        depth = compute_depths(singlets)
        weights = state_weights / (depth + depth_offset)
        rates.append(singlets.T @ weights / (depth @ weights) + pseudocount / depth.sum())
    return np.array(rates)


def _estimate_observed_variance(counts: csr_array, exposure: np.ndarray) -> np.ndarray:
    """Return each gene's residual sum of squares from a regression on `exposure`, corrected for degrees of freedom."""
    doublet_count, partner_count = exposure.shape
    moments = counts.T @ exposure
    explained = ((moments @ np.linalg.pinv(exposure.T @ exposure)) * moments).sum(axis=1)
    return (
        np.maximum(compute_gene_squares(counts) - explained, 0) * doublet_count / max(doublet_count - partner_count, 1)
    )


def _sum_sample(sample: SampleCounts, pseudocount: float) -> _GeneSums:
    """Return one sample's observed and expected sums, and their variances."""
    counts, exposure, weights = sample.weight_doublets()
    observed = compute_gene_totals(counts)
    observed_variance = _estimate_observed_variance(counts, exposure)
    # The squared coefficient of variation between doublets, beyond counting noise.
    excess_variance = np.maximum(observed_variance - counts.T @ weights, 0)
    doublet_dispersion = len(weights) * excess_variance / np.maximum(observed, _EPSILON) ** 2

    # A singlet gets the weight that its doublet would have: the offset is the other partners' median depths plus the
    # median depth of a doublet.
    median_depths = np.array([np.median(compute_depths(singlets)) for singlets in sample.singlets])
    depth_offsets = 2 * median_depths.sum() - median_depths
    estimates = [
        _estimate_rates(singlets, depth_offset, pseudocount)
        for singlets, depth_offset in zip(sample.singlets, depth_offsets, strict=True)
    ]
    rates = _RateEstimate(*np.stack(estimates, axis=1))

    total_exposure = exposure.sum(axis=0)
    expected = total_exposure[:, None] * rates.mean
    # Rare cells with high counts may occur on one side only, so the larger of the two sides' estimates is used.
    biological_variance = np.maximum(
        total_exposure**2 @ (rates.biological_variance * rates.inverse_effective_cell_count),
        doublet_dispersion * expected.sum(axis=0) * (expected * rates.inverse_effective_cell_count).sum(axis=0),
    )
    return _GeneSums(
        observed=observed,
        observed_variance=observed_variance,
        null_variance=(weights @ exposure) @ rates.mean + (exposure**2).sum(axis=0) @ rates.biological_variance,
        rates=rates.mean,
        expected=expected,
        matched_expected=total_exposure[:, None] * _estimate_matched_rates(sample, depth_offsets, pseudocount),
        expected_variance=total_exposure**2 @ rates.counting_variance + biological_variance,
        molecules=(
            compute_gene_totals(sample.doublets) + (compute_depths(sample.doublets) @ sample.fractions) @ rates.mean
        )
        / 2,
    )


def _estimate_partner_size_factors(sums: _GeneSums, thresholds: DoubletGeneThresholds) -> np.ndarray:
    """Return the factor s_k per partner under which most genes of one sample are unchanged.

    Counts are compositional, so without it a rise in a few abundant genes would lower all others. The factors are the
    coefficients of ``observed ~ sum_k s_k expected_k``, fitted jointly by iteratively reweighted least squares with
    Cauchy weights (Holland and Welsch 1977, Communications in Statistics). A median of ratios would give one factor
    for the sum of the partners.
    """
    gene_mask = sums.molecules >= thresholds.min_molecules
    size_factors = np.ones(len(sums.expected))
    if gene_mask.sum() < thresholds.min_size_factor_genes:
        return size_factors
    partner_expected = sums.expected[:, gene_mask].T
    error_floor = thresholds.min_relative_error * partner_expected.sum(axis=1)
    standard_error = np.sqrt((sums.null_variance + sums.expected_variance)[gene_mask] + error_floor**2)
    design = partner_expected / standard_error[:, None]
    response = sums.observed[gene_mask] / standard_error
    # A unit ridge penalty toward 1 determines the factors of partners whose profiles are collinear.
    ridge = np.eye(len(size_factors))
    for _ in range(_SIZE_FACTOR_ITERATIONS):
        residuals = response - design @ size_factors
        weighted_design = design.T / (1 + (residuals / thresholds.cauchy_scale) ** 2)
        size_factors = np.linalg.solve(weighted_design @ design + ridge, weighted_design @ response + 1)
    return np.clip(size_factors, thresholds.min_size_factor, thresholds.max_size_factor)


def _estimate_contamination(
    observed: np.ndarray, expected: np.ndarray, other_profiles: np.ndarray, thresholds: DoubletGeneThresholds
) -> np.ndarray:
    """Return the weighted counts that other cell types add, each by the median excess of its markers."""
    contamination = np.zeros(len(observed))
    for profile in other_profiles:
        markers = np.flatnonzero(profile > thresholds.min_marker_fold * expected / expected.sum())
        markers = markers[np.argsort(-profile[markers], kind="stable")[: thresholds.max_markers]]
        if len(markers) >= thresholds.min_markers:
            contamination += max(np.median((observed - expected)[markers] / profile[markers]), 0) * profile
    return contamination


def _test_counts(sums: _GeneSums, sample_expected: np.ndarray) -> _GeneTest:
    """Test the stacked `sums` against `sample_expected`, the samples x genes counts under the null."""
    rescaling = sample_expected / sums.expected.sum(axis=1)
    null_variance = sums.null_variance * rescaling
    expected_variance = sums.expected_variance * rescaling**2
    observed = sums.observed.sum(axis=0)
    expected = sample_expected.sum(axis=0)

    # The overdispersion between samples is Pearson's statistic over its degrees of freedom, and at least 1.
    fold = observed / expected
    # A sample whose singlets lack a gene's rare high cells underestimates its variance, so that has a pooled floor.
    sample_fractions = sample_expected.sum(axis=1, keepdims=True) / sample_expected.sum()
    floored_variance = np.maximum(expected_variance, sample_fractions * expected_variance.sum(axis=0))
    residual_variance = np.maximum(sums.observed_variance, fold * null_variance) + fold**2 * floored_variance
    chi_square = ((sums.observed - fold * sample_expected) ** 2 / np.maximum(residual_variance, _EPSILON)).sum(axis=0)
    overdispersion = np.maximum(chi_square / max(len(sample_expected) - 1, 1), 1)

    # A sum with mean m and variance v has the information of a Poisson count of m^2 / v, in units of v / m.
    count_unit = overdispersion * np.maximum(
        sums.observed_variance.sum(axis=0) / np.maximum(observed, _EPSILON), null_variance.sum(axis=0) / expected
    )
    real_count = observed / count_unit
    artificial_count = expected**2 / (overdispersion * expected_variance.sum(axis=0))
    # Conditional on their total, one of two Poisson counts is binomial, whose tails are incomplete beta functions.
    null_probability = expected / (expected + count_unit * artificial_count)
    upper_tail = special.betainc(np.maximum(real_count, _EPSILON), artificial_count + 1, null_probability)
    lower_tail = special.betainc(artificial_count, real_count + 1, 1 - null_probability)
    z = -special.ndtri(np.clip(np.minimum(upper_tail, lower_tail), _MIN_PVALUE, 0.5))

    # Where z > 1, the standard error implied by z replaces the delta method's, as it allows for the skew of counts.
    delta_method_error = np.sqrt(count_unit / expected + 1 / artificial_count)
    absolute_log_fold = np.abs(np.log((observed + count_unit / 2) / expected))
    standard_error = np.where(z > 1, absolute_log_fold / np.maximum(z, 1), delta_method_error) + _EPSILON
    return _GeneTest(z, standard_error)
