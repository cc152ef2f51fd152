"""The CountSketch of the resampled median profiles."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import scdecneo as sd
from scdecneo._comberons.dendrogram import count_sketch, medians
from scdecneo._comberons.resampling import draw_resamples

ROWS_PER_BATCH = 3
rngs = st.integers(0, 10_000).map(np.random.default_rng)


def compute_sketches(values, sample_counts, column_mask, rows_per_bucket, offsets):
    """Return one buckets x columns sketch per resample, and the unweighted medians of the rows of `values`."""
    n_rows, n_samples, n_columns = values.shape
    n_resamples = len(sample_counts)
    n_buckets = medians.ceil_divide(n_rows, rows_per_bucket)
    packing = medians.choose_key_packing(n_samples, 1)
    layout = medians.build_resample_layout(sample_counts, column_mask)
    keys = np.sort(np.concatenate([medians._pack_columns(row, packing) for row in values]))

    sketch = count_sketch.CountSketch(
        rows_per_bucket, np.arange(n_rows), np.arange(n_resamples), offsets.astype(np.float32)
    )
    bucket_sums = count_sketch.allocate_bucket_sums(layout)
    flat_sketches = np.empty((n_resamples, n_buckets * n_columns), np.float32)
    for first_row in range(0, n_rows, ROWS_PER_BATCH):
        batch_keys = keys[first_row : first_row + ROWS_PER_BATCH]
        count_sketch.sketch_medians(batch_keys, layout, packing, sketch, bucket_sums, flat_sketches, first_row)
    sketches = [
        flat_sketch[: n_buckets * mask.sum()].reshape(n_buckets, -1)
        for flat_sketch, mask in zip(flat_sketches, column_mask, strict=True)
    ]

    unweighted_medians = np.empty((n_rows, n_columns), np.float32)
    medians.write_unweighted_medians(keys, packing, np.nan, unweighted_medians)
    return sketches, unweighted_medians


@given(rng=rngs, n_samples=st.sampled_from([1, 2, 5, 12, 70]), n_bootstrap=st.sampled_from([0, 40, 140]))
def test_buckets_are_signed_sums_of_the_medians(rng, n_samples, n_bootstrap):
    shape = (7, n_samples, 6)
    sample_counts = draw_resamples(n_samples, n_bootstrap, rng)
    n_resamples = len(sample_counts)
    values = np.where(rng.random(shape) < rng.random(6), np.nan, rng.uniform(-1, 1, shape))
    column_mask = (rng.random((n_resamples, 6)) < 0.8) | (np.arange(6) == 2)
    offsets = rng.random(n_resamples)
    sketches, unweighted_medians = compute_sketches(values, sample_counts, column_mask, 4, offsets)
    for resample in {0, n_resamples // 2, n_resamples - 1}:
        resampled_values = np.repeat(values, sample_counts[resample], axis=1)
        expected_medians = np.ma.median(np.ma.masked_invalid(resampled_values), axis=1)
        signs = np.array([count_sketch.hash_to_sign(row, resample) for row in range(7)])
        signed_medians = (expected_medians - offsets[resample]).filled(0) * signs[:, None]
        expected_buckets = np.add.reduceat(signed_medians, [0, 4])[:, column_mask[resample]]
        np.testing.assert_allclose(sketches[resample], expected_buckets, atol=6e-4)
        if resample == 0:
            np.testing.assert_allclose(unweighted_medians, expected_medians.filled(np.nan), atol=1e-6)


def test_sketch_preserves_distances():
    rng = np.random.default_rng(0)
    # A common component dominates the norm of each column, as it does in gene profiles.
    profiles = 0.15 * rng.normal(size=(8000, 1)) + 0.05 * rng.normal(size=(8000, 30))
    sketches, _ = compute_sketches(profiles[:, None], np.ones((20, 1), int), np.ones((20, 30), bool), 8, np.zeros(20))
    distance_ratios = np.array([pdist(sketch.T) for sketch in sketches]) / pdist(profiles.T)
    assert distance_ratios.mean() == pytest.approx(1, abs=0.005)
    assert 0.01 < distance_ratios.std(axis=0).mean() < 0.03


def test_sketch_affects_only_resamples_and_is_independent_of_threads_and_memory(monkeypatch):
    adata = sd.datasets.pancreas()

    def compute_stored_result(**options):
        return sd.tl.comberons(adata, n_bootstrap=6, network=None, copy=True, **options).uns["comberons"]

    sketched = compute_stored_result(n_jobs=2)
    exact = compute_stored_result(method=sd.Method(exact_resamples=True))
    monkeypatch.setattr(sd.settings, "memory_budget", 0.003)
    low_memory = compute_stored_result(n_jobs=1)
    for result in (low_memory, exact):
        np.testing.assert_array_equal(result["distances"], sketched["distances"])
        np.testing.assert_array_equal(result["genes"].index, sketched["genes"].index)
    np.testing.assert_array_equal(low_memory["resamples"]["order"], sketched["resamples"]["order"])
    assert (exact["resamples"]["order"] != sketched["resamples"]["order"]).any()
