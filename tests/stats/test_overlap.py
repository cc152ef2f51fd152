import numpy as np

from scdecneo._stats.overlap import compare_sets


def test_overlap_pvalue_of_random_sets_is_conservative():
    rng = np.random.default_rng(0)
    pvalues = np.array([compare_sets(*(rng.random((2, 300)) < 0.15))["pvalue"] for _ in range(600)])
    assert 0.01 < np.mean(pvalues < 0.05) < 0.06
