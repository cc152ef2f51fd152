"""Gene distances and resampled dendrograms, against the paper's steps in scipy."""

import numpy as np
import pytest
from helpers import run_comberons, to_dense
from scipy import stats
from scipy.spatial.distance import cdist, pdist, squareform

import scdecneo as sd
from scdecneo._comberons.dendrogram.tree import build_ordered_tree

MIN_FRACTION = 0.2
SCIPY_METRICS = {"pearson": "correlation", "spearman": "correlation", "cosine": "cosine", "euclidean": "euclidean"}


def compute_sample_distances(adata, query_indices, metric):
    """Return samples x genes x query genes distances, with NaN for a gene itself and below `MIN_FRACTION`."""
    counts = to_dense(adata.X).astype(float)
    values = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)
    target_mask = adata.obs["cell_type"] == "endothelial"
    sample_distances = []
    for sample in adata.obs["sample"].cat.categories:
        sample_values = values[target_mask & (adata.obs["sample"] == sample)]
        expressed_mask = (sample_values > 0).mean(axis=0) >= MIN_FRACTION
        if metric == "spearman":
            sample_values = stats.rankdata(sample_values.round(9), axis=0)
        distances = cdist(sample_values.T, sample_values.T[query_indices], SCIPY_METRICS[metric])
        distances[~np.outer(expressed_mask, expressed_mask[query_indices])] = np.nan
        distances[query_indices, np.arange(len(query_indices))] = np.nan
        sample_distances.append(distances)
    return np.array(sample_distances)


def compute_resample_distances(sample_distances, sample_counts, query_indices, method):
    """Return the condensed distances between the query genes that a resample expresses, and their indices."""
    medians = np.ma.median(np.ma.masked_invalid(np.repeat(sample_distances, sample_counts, axis=0)), axis=0)
    expressed_indices = np.flatnonzero(~medians.mask.all(axis=0))
    if method.distance == "direct":
        medians = medians[query_indices]
    fill_value = medians.max() if method.metric == "euclidean" else 1
    medians = medians.filled(fill_value)[:, expressed_indices]
    if method.distance == "profile":
        return pdist(medians.T), expressed_indices
    return squareform(medians[expressed_indices], checks=False), expressed_indices


def compute_path_length(condensed_distances, order):
    return squareform(condensed_distances)[order[:-1], order[1:]].sum()


@pytest.mark.parametrize("distance", ["profile", "direct"])
@pytest.mark.parametrize("metric", SCIPY_METRICS)
def test_distances_and_resampled_leaf_orders_equal_scipy(adata, metric, distance):
    method = sd.Method(metric=metric, distance=distance, min_fraction=MIN_FRACTION)
    run_comberons(adata, n_bootstrap=3, network=None, method=method)
    resamples = adata.uns["comberons"]["resamples"]
    query_indices = adata.var_names.get_indexer(sd.get.comberons(adata).index)
    sample_distances = compute_sample_distances(adata, query_indices, metric)
    assert (resamples["order"] < 0).any()
    for resample, (sample_counts, order) in enumerate(zip(resamples["sample_counts"], resamples["order"], strict=True)):
        expected, expressed_indices = compute_resample_distances(sample_distances, sample_counts, query_indices, method)
        if resample == 0:
            np.testing.assert_allclose(sd.get.distances(adata), squareform(expected), rtol=2e-4, atol=1e-5)
        leaves = order[order >= 0]
        assert sorted(leaves) == expressed_indices.tolist()
        if distance == "profile":
            path_length = compute_path_length(expected, expressed_indices.searchsorted(leaves))
            optimal_length = compute_path_length(expected, build_ordered_tree(expected, "ward").order)
            assert path_length == pytest.approx(optimal_length, rel=1e-4)
