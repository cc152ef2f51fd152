"""The Wilson-Hilferty transform, against the exact gamma distribution in scipy."""

import numpy as np
import pytest
from scipy import stats

from scdecneo._stats.transforms import apply_wilson_hilferty


@pytest.mark.parametrize(("dof", "tolerance"), [(2, 0.08), (10, 0.04), (100, 0.006), (10_000, 1e-4)])
def test_chi_squared_quantiles_map_to_normal_quantiles(dof, tolerance):
    expected = np.linspace(-1.5, 3.5, 21)
    standardized_quantiles = (stats.chi2.isf(stats.norm.sf(expected), dof) - dof) / np.sqrt(2 * dof)
    deviates = [apply_wilson_hilferty(z, np.sqrt(8 / dof)) for z in standardized_quantiles]
    np.testing.assert_allclose(deviates, expected, atol=tolerance)


@pytest.mark.parametrize("dof", [0.5, 3, 50])
def test_transform_equals_the_cube_root_formula_for_chi_squared(dof):
    quantiles = stats.chi2.ppf(np.linspace(0.05, 0.999, 20), dof)
    variance = 2 / (9 * dof)
    expected = (np.cbrt(quantiles / dof) - (1 - variance)) / np.sqrt(variance)
    deviates = [apply_wilson_hilferty((quantile - dof) / np.sqrt(2 * dof), np.sqrt(8 / dof)) for quantile in quantiles]
    np.testing.assert_allclose(deviates, expected, atol=1e-8)


def test_transform_tends_to_the_identity_as_the_skewness_vanishes():
    z_scores = np.linspace(-6, 6, 13)
    np.testing.assert_allclose([apply_wilson_hilferty(z, 1e-6) for z in z_scores], z_scores, atol=1e-5)


def test_transform_is_finite_and_increasing_below_the_support():
    # A standardized gamma variable with skewness 2 is at least -1.
    deviates = np.array([apply_wilson_hilferty(z, 2.0) for z in np.linspace(-5, 5, 41)])
    assert np.isfinite(deviates).all()
    assert (np.diff(deviates) > 0).all()
