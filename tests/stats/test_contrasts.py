"""The linear model of a contrast, against scipy and statsmodels and on data with no effect."""

import numpy as np
import pytest
import statsmodels.api as sm
from designs import DONOR_COUNTS, make_contrast
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from scdecneo._stats.contrasts import compare_conditions


@given(st.integers(0, 1000))
def test_paired_donors_give_the_paired_t_test(seed):
    values = np.random.default_rng(seed).normal(size=(12, 1))
    actual = compare_conditions(values, make_contrast(6, 0, 0))
    assert actual.pvalue == pytest.approx(stats.ttest_rel(*np.split(values, 2)).pvalue)
    assert actual.effect == pytest.approx(values[6:].mean() - values[:6].mean())


@given(st.integers(0, 1000))
def test_unpaired_donors_give_welchs_test_without_the_missing_values(seed):
    values = np.random.default_rng(seed).normal(size=(12, 2))
    values[seed % 12, 0] = np.nan
    expected = stats.ttest_ind(*np.split(values, 2), equal_var=False, nan_policy="omit")
    assert compare_conditions(values, make_contrast(0, 6, 6)).pvalue == pytest.approx(expected.pvalue)


@given(st.integers(0, 1000))
def test_paired_donors_with_covariates_give_least_squares_with_a_term_per_donor(seed):
    rng = np.random.default_rng(seed)
    contrast = make_contrast(7, 0, 0, rng.normal(size=(14, 2)))
    values = rng.normal(size=(14, 1))
    expected = sm.OLS(values, np.c_[contrast.is_second, contrast.covariates, np.eye(7)[contrast.donors]]).fit()
    actual = compare_conditions(values, contrast)
    assert actual.effect == pytest.approx(expected.params[:1])
    assert actual.pvalue == pytest.approx(expected.pvalues[:1])


@pytest.mark.parametrize("donor_sd", [0.2, 3])
@pytest.mark.parametrize("donor_counts", DONOR_COUNTS)
def test_pvalues_with_no_effect(donor_counts, donor_sd):
    rng = np.random.default_rng(0)
    contrast = make_contrast(*donor_counts)
    shape = len(contrast.donors), 20_000
    values = rng.normal(0, donor_sd, shape)[contrast.donors] + rng.normal(size=shape)
    pvalues = compare_conditions(values, contrast).pvalue
    assert 0.025 < (pvalues < 0.05).mean() < 0.065
    assert (pvalues < 0.001).mean() < 0.002


def test_unpaired_donors_add_power():
    rng = np.random.default_rng(0)
    contrast = make_contrast(4, 6, 6)
    values = rng.normal(0, 0.5, (20, 5000))[contrast.donors] + rng.normal(size=(20, 5000))
    values[contrast.is_second] += 1.5
    power = (compare_conditions(values, contrast).pvalue < 0.05).mean()
    assert power > 1.5 * (compare_conditions(values[:8], make_contrast(4, 0, 0)).pvalue < 0.05).mean()


def test_a_batch_that_is_mostly_in_one_condition_is_no_effect():
    batch = np.repeat([0.0, 1, 0, 1], [6, 2, 2, 6])[:, None]
    values = np.random.default_rng(0).normal(size=(16, 5000)) + 10 * batch
    assert (compare_conditions(values, make_contrast(0, 8, 8, batch)).pvalue < 0.05).mean() < 0.06


def test_a_test_that_cannot_be_made_has_a_reason_and_no_pvalue():
    values = np.random.default_rng(0).normal(size=(8, 3))
    values[:2, 1] = np.nan
    values[:, 2] = 0.1
    difference = compare_conditions(values, make_contrast(0, 4, 4))
    assert np.isnan(difference.pvalue).tolist() == [False, True, True]
    assert difference.reason[0] == ""
    assert "fewer than 3 donors" in difference.reason[1]
    assert "does not vary" in difference.reason[2]
