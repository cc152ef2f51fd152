"""Scores and peaks along the leaf order, against rolling means in pandas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scdecneo import Method
from scdecneo._comberons.dendrogram import scoring

rngs = st.integers(0, 10_000).map(np.random.default_rng)


@given(rng=rngs, n_genes=st.integers(3, 90), smooth_measures=st.booleans())
def test_score_and_main_peak_equal_rolling_means(rng, n_genes, smooth_measures):
    measures = rng.random((1, 2, n_genes)) ** 4
    order = rng.permutation(n_genes).astype(np.int16)
    measures[0, 1, rng.random(n_genes) < 0.3] = np.nan
    weights = np.array([2.0, 1.0])

    leaf_measures = pd.DataFrame(measures[0].T[order])
    leaf_measures = leaf_measures / leaf_measures.sum() * weights
    if smooth_measures:
        leaf_measures = leaf_measures.rolling(7, center=True, min_periods=1).mean()
    expected_scores = leaf_measures.sum(axis=1).rolling(7, center=True, min_periods=1).mean().to_numpy()
    method = Method(window=7, smooth_measures=smooth_measures)
    scores = scoring.compute_scores(scoring.normalize_measures(measures, weights), order[None], method)
    np.testing.assert_allclose(scores[0], expected_scores, atol=1e-12)

    is_below_cutoff = expected_scores < expected_scores.max() / 2
    run_ids = np.cumsum(is_below_cutoff)
    expected_mask = (run_ids == run_ids[expected_scores.argmax()]) & ~is_below_cutoff
    peak_masks = scoring.compute_main_peak_masks(scores, order[None], 0.5, n_genes)
    np.testing.assert_array_equal(peak_masks[0, order], expected_mask)


def test_peaks_may_start_at_the_first_leaf_and_do_not_overlap():
    leaf_indices = np.arange(400)
    scores = np.exp(-((leaf_indices / 20) ** 2)) + 0.6 * np.exp(-(((leaf_indices - 200) / 60) ** 2))
    main_peak, secondary_peak = scoring.find_score_peaks(scores, Method())
    assert (main_peak.start, main_peak.height) == (0, 1)
    assert (secondary_peak.start, secondary_peak.stop) == (175, 225)
    assert secondary_peak.height == pytest.approx(0.6, abs=1e-3)
