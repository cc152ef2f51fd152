"""The count model of a contrast, against a general optimizer and on data with no effect."""

import numpy as np
import pytest
from designs import DONOR_COUNTS, make_contrast
from scipy import optimize, stats

from scdecneo._stats.pseudobulk import MIN_MOLECULES, compare_levels, fit_model
from scdecneo._stats.size_factors import estimate_size_factors

GENE_COUNT = 3000


def simulate_counts(contrast, fold_changes=1.0):
    """Return overdispersed units x genes counts, of which the second condition's are three times as deep."""
    rng = np.random.default_rng(0)
    shape = len(contrast.donors), GENE_COUNT
    means = rng.lognormal(2, 1.5, GENE_COUNT) * rng.lognormal(0, 0.3, shape)[contrast.donors]
    means *= np.exp(contrast.covariates @ rng.normal(0, 1, (contrast.covariates.shape[1], GENE_COUNT)))
    means[contrast.is_second] *= 3 * fold_changes
    gamma_shape = 1 / rng.lognormal(-3, 0.7, GENE_COUNT)
    noise = rng.lognormal(0, 0.4, (shape[0], 1)) * rng.gamma(gamma_shape, 1 / gamma_shape, shape)
    return rng.poisson(means * noise).astype(float)


def run_test(counts, contrast):
    return compare_levels(counts[:, counts.sum(axis=0) >= MIN_MOLECULES], estimate_size_factors(counts), contrast)


@pytest.mark.parametrize("donor_counts", DONOR_COUNTS)
def test_pvalues_with_no_effect(donor_counts):
    contrast = make_contrast(*donor_counts)
    result = run_test(simulate_counts(contrast), contrast)
    assert 0.03 < (result.pvalue < 0.05).mean() < 0.07
    assert (result.pvalue < 0.001).mean() < 0.003
    assert abs(np.median(result.log2fc)) < 0.05


def test_a_batch_that_is_mostly_in_one_condition_is_no_effect():
    contrast = make_contrast(0, 8, 8, np.repeat([0.0, 1, 0, 1], [7, 1, 1, 7])[:, None])
    counts = simulate_counts(contrast)
    assert (run_test(counts, make_contrast(0, 8, 8)).pvalue < 0.05).mean() > 0.3
    assert (run_test(counts, contrast).pvalue < 0.05).mean() < 0.07


@pytest.mark.parametrize("donor_counts", [(8, 0, 0), (3, 0, 5), (2, 4, 4), (0, 8, 8)])
def test_a_planted_fold_change_is_estimated(donor_counts):
    contrast = make_contrast(*donor_counts)
    counts = simulate_counts(contrast, np.where(np.arange(GENE_COUNT) < 60, 4.0, 1.0))
    result = run_test(counts, contrast)
    assert np.median(result.log2fc[:55]) == pytest.approx(2, abs=0.2)
    assert (result.pvalue[:55] < 0.01).mean() > 0.75


@pytest.mark.parametrize("stratum_index", [0, 1])
def test_the_fit_is_the_maximum_likelihood(stratum_index):
    rng = np.random.default_rng(0)
    contrast = make_contrast(5, 4, 4, rng.normal(size=(18, 1)))
    stratum = contrast.strata[stratum_index]
    counts = stratum.membership @ rng.poisson(20 * rng.lognormal(0, 0.5, (18, 1)) * (1 + contrast.is_second[:, None]))
    sizes = stratum.membership @ (rng.lognormal(0, 0.3, (18, 1)) * np.eye(2)[contrast.is_second.astype(int)])

    def compute_mean(parameters):
        effect, coefficient, *baselines = parameters
        return sizes @ [1, np.exp(effect)] * np.exp(baselines @ stratum.blocks + coefficient * stratum.covariates[:, 0])

    def compute_loss(parameters):
        return -stats.nbinom.logpmf(counts[:, 0], 5, 5 / (5 + compute_mean(parameters))).sum()

    expected = optimize.minimize(compute_loss, np.ones(len(stratum.blocks) + 2)).x
    actual = fit_model(counts, sizes, stratum, np.array([0.2]))
    np.testing.assert_allclose(actual.mean[:, 0], compute_mean(expected), rtol=5e-3)
    assert actual.effect[0] == pytest.approx(expected[0], abs=5e-3)
