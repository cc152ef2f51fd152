"""Control of the false discovery rate."""

import numpy as np
import pandas as pd
from scipy import stats

from scdecneo._stats.multiple_testing import adjust_pvalues, adjust_pvalues_by_contrast, adjust_pvalues_by_family


def test_the_error_rate_holds_within_a_family_and_over_all():
    rng = np.random.default_rng(0)
    family = np.repeat(np.arange(20), 50)
    assert np.mean([adjust_pvalues_by_family([rng.random(1000)], [family])[0].min() < 0.05 for _ in range(200)]) < 0.09
    pvalues = np.r_[np.geomspace(1e-9, 0.01, 50), rng.random(950)]
    [qvalues] = adjust_pvalues_by_family([pvalues], [family])
    np.testing.assert_allclose(qvalues[20:50], adjust_pvalues(pvalues[:50])[20:])
    assert qvalues[50:].min() > 0.05


def test_a_missing_pvalue_stays_missing_and_counts_as_no_test():
    pvalues = np.array([0.01, np.nan, 0.04, np.nan])
    expected = np.insert(stats.false_discovery_control([0.01, 0.04]), [1, 2], np.nan)
    np.testing.assert_array_equal(adjust_pvalues(pvalues), expected)
    np.testing.assert_array_equal(adjust_pvalues_by_family([pvalues], [[0, 0, 0, 1]])[0], expected)


def test_a_contrast_is_adjusted_as_if_it_were_alone():
    table = pd.DataFrame({"first": "a", "second": ["b", "c", "b", "c"], "pvalue": [0.04, 1e-9, 0.5, 1e-9]})
    np.testing.assert_allclose(adjust_pvalues_by_contrast(table), [0.08, 1e-9, 0.5, 1e-9])
