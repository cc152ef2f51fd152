"""The regressions on leaf distance, against direct likelihood maximization and on null data."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

from scdecneo._comberons.validation.proximity import fit_distance_regressions

CUMULANT_FUNCTIONS = {"logistic": special.softplus, "poisson": np.exp}


def maximize_likelihood(design, response, family):
    def compute_negative_log_likelihood(coefficients):
        linear_predictor = design @ coefficients
        return (CUMULANT_FUNCTIONS[family](linear_predictor) - response * linear_predictor).sum()

    return optimize.minimize(compute_negative_log_likelihood, np.zeros(design.shape[1]))


def test_slopes_and_pvalues_equal_direct_likelihood_maximization():
    rng = np.random.default_rng(0)
    distances = np.abs(np.arange(300) - 80.0)
    is_known = rng.random(300) < 0.3 * np.exp(-distances / 40)
    design = np.column_stack([np.ones(300), distances / 100])
    for slope_test, family in zip(fit_distance_regressions(is_known, distances), CUMULANT_FUNCTIONS, strict=True):
        full_fit = maximize_likelihood(design, is_known, family)
        null_fit = maximize_likelihood(design[:, :1], is_known, family)
        expected_z = np.sqrt(2 * (null_fit.fun - full_fit.fun))
        if family == "poisson":
            # The Wald test with the sandwich standard error must also reject.
            fitted_means = np.exp(design @ full_fit.x)
            influence = np.linalg.solve(design.T * fitted_means @ design, design.T * (is_known - fitted_means))
            expected_z = min(expected_z, -full_fit.x[1] / np.linalg.norm(influence[1]))
        assert slope_test.test == family
        assert slope_test.slope == pytest.approx(full_fit.x[1] / 100, rel=1e-3)
        assert slope_test.pvalue == pytest.approx(special.ndtr(-expected_z), rel=1e-2)


def test_pvalues_of_random_genes_are_uniform_or_conservative():
    rng = np.random.default_rng(0)
    distances = np.abs(np.arange(400) - 90.0)
    slope_tests = []
    for _ in range(500):
        slope_tests += fit_distance_regressions(rng.permutation(400) < 15, distances)
    table = pd.DataFrame(slope_tests)
    false_positive_rates = (table["pvalue"] < 0.05).groupby(table["test"]).mean()
    assert (false_positive_rates < 0.075).all()
    assert stats.kstest(table.query("test == 'logistic'")["pvalue"], "uniform").pvalue > 0.01
