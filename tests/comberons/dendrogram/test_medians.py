"""Weighted medians, against the medians of repeated samples."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scdecneo._comberons.dendrogram.medians import compute_resampled_medians
from scdecneo._comberons.resampling import draw_resamples

rngs = st.integers(0, 10_000).map(np.random.default_rng)


@given(rng=rngs, n_samples=st.sampled_from([1, 2, 3, 7, 16, 33, 300]), n_bootstrap=st.sampled_from([0, 5, 140]))
def test_medians_equal_those_of_the_repeated_samples(rng, n_samples, n_bootstrap):
    missing_mask = rng.random((n_samples, 9)) < rng.random(9)
    values = np.where(missing_mask, np.nan, rng.uniform(-1, 1, (n_samples, 9)).round(2))
    sample_counts = draw_resamples(n_samples, n_bootstrap, rng)
    resampled_values = np.array([np.repeat(values, counts, axis=0) for counts in sample_counts])
    expected = np.ma.median(np.ma.masked_invalid(resampled_values), axis=1).filled(0)
    np.testing.assert_allclose(compute_resampled_medians(values, sample_counts), expected, atol=1e-6)
