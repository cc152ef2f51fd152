"""The ligand-receptor map and its statistics, against loops, scipy and scikit-learn."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.cluster import DBSCAN

from scdecneo._communication import map_statistics

rngs = st.integers(0, 10_000).map(np.random.default_rng)


def find_neighbor_sets(orders):
    """Return, for each gene, those within 2 leaves of it in more than 3 of the 10 resamples."""
    leaf_indices = np.argsort(orders[1:], axis=1)
    return [
        set(np.flatnonzero((np.abs(leaf_indices - leaf_indices[:, [gene]]) <= 2).sum(axis=0) > 3))
        for gene in range(orders.shape[1])
    ]


def scale_to_unit_range(scores):
    return (scores - scores.min()) / np.ptp(scores)


@given(rng=rngs)
def test_map_and_its_statistics_equal_a_direct_loop(rng):
    ligand_orders = np.array([rng.permutation(14) for _ in range(11)])
    receptor_orders = np.array([rng.permutation(12) for _ in range(11)])
    pairs = {(int(rng.integers(-1, 14)), int(rng.integers(-1, 12))) for _ in range(25)}
    ligand_subunits = [(ligand,) for ligand, _ in pairs] + [(0, 1)]
    receptor_subunits = [(receptor,) for _, receptor in pairs] + [(2, 3)]
    ligand_scores = rng.random(14)
    receptor_scores = rng.random(12)

    ligand_neighbors = find_neighbor_sets(ligand_orders)
    receptor_neighbors = find_neighbor_sets(receptor_orders)
    expected_counts = np.zeros((14, 12))
    for ligand, receptor in np.ndindex(14, 12):
        for ligand_complex, receptor_complex in zip(ligand_subunits, receptor_subunits, strict=True):
            if ligand in ligand_complex or receptor in receptor_complex:
                continue
            if ligand_neighbors[ligand] & set(ligand_complex) and receptor_neighbors[receptor] & set(receptor_complex):
                expected_counts[ligand, receptor] += 1
    ligand_axis = map_statistics.build_axis(ligand_subunits, ligand_orders, ligand_scores, window=4, min_frequency=0.3)
    receptor_axis = map_statistics.build_axis(
        receptor_subunits, receptor_orders, receptor_scores, window=4, min_frequency=0.3
    )
    np.testing.assert_array_equal(map_statistics.count_pairs(ligand_axis, receptor_axis), expected_counts)

    expected_scores = np.add.outer(scale_to_unit_range(ligand_scores), scale_to_unit_range(receptor_scores)) / 2
    mean_scores = map_statistics.compute_mean_scores(ligand_scores, receptor_scores)
    map_values = map_statistics.compute_map_values(expected_counts, mean_scores)
    np.testing.assert_allclose(map_values, (expected_scores + expected_counts / expected_counts.max()) / 2, atol=1e-6)

    expected_statistics = [
        stats.pearsonr(expected_counts.ravel(), expected_scores.ravel()).statistic,
        stats.spearmanr(expected_counts.ravel(), expected_scores.ravel()).statistic,
        (expected_counts * expected_scores).max(),
    ]
    statistics = map_statistics.compute_permutation_statistics(
        ligand_axis, receptor_axis, n_permutations=1, seed=0, n_jobs=1
    )
    np.testing.assert_allclose(statistics[0], expected_statistics, atol=1e-3)


@given(rng=rngs, density=st.floats(0.08, 0.2))
def test_dense_clusters_equal_dbscan(rng, density):
    pixel_mask = rng.random((90, 120)) < density
    dbscan = DBSCAN(eps=10, min_samples=50).fit(np.argwhere(pixel_mask))
    labels = map_statistics.label_dense_clusters(pixel_mask, radius=10, min_pixels=50)[pixel_mask]
    np.testing.assert_array_equal(labels > 0, dbscan.labels_ >= 0)
    # A border pixel can belong to either of two clusters, so only the labels of core pixels must correspond.
    core_indices = dbscan.core_sample_indices_
    label_pairs = set(zip(labels[core_indices], dbscan.labels_[core_indices], strict=True))
    assert len(label_pairs) == len(set(labels[core_indices])) == dbscan.labels_.max() + 1
