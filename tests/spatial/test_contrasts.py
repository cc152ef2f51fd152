"""Contact graphs, tiles and stratified sums, against dense reference implementations."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from slide_helpers import build_slide_graph, simulate_slide

from scdecneo._spatial import contrasts
from scdecneo._stats import geometry


@given(st.integers(0, 1000), st.integers(2, 3))
def test_contacts_are_all_pairs_within_the_radius_on_the_same_slide(seed, dimension_count):
    rng = np.random.default_rng(seed)
    points = rng.random((60, dimension_count))
    slides = rng.integers(-1, 2, 60)
    radii = np.array([0.2, 0.3])
    is_same_slide = (slides == slides[:, None]) & (slides >= 0)
    expected = (cdist(points, points) <= radii[slides]) & is_same_slide & ~np.eye(60, dtype=bool)
    graph = geometry.build_contact_graph(points, slides, radii, 1)
    np.testing.assert_array_equal(graph.toarray(), expected)
    counts = sparse.csr_array(rng.poisson(0.5, (60, 7)), dtype=np.float32)
    np.testing.assert_array_equal(contrasts.neighbour_sums(graph, counts), expected @ counts.toarray())


@given(st.integers(0, 1000), st.integers(1, 300))
def test_tiles_have_bounded_size_and_disjoint_bounding_boxes_on_one_slide(seed, cell_count):
    rng = np.random.default_rng(seed)
    points = rng.random((cell_count, 2))
    slides = rng.integers(2, size=cell_count)
    tiles = geometry.assign_tiles(points, slides, 10)
    assert np.bincount(tiles).max() <= 10
    for tile in np.unique(tiles):
        tile_mask = tiles == tile
        tile_points = points[tile_mask]
        box_mask = ((points >= tile_points.min(axis=0)) & (points <= tile_points.max(axis=0))).all(axis=1)
        np.testing.assert_array_equal(box_mask & (slides == slides[tile_mask][0]), tile_mask)


def test_sums_match_the_mantel_haenszel_numerator():
    adata = simulate_slide(grid_size=16)
    counts = adata.X
    # Counts of at most 2 are not winsorized.
    counts.data = np.minimum(counts.data, 2)
    points = adata.obsm["spatial"]
    types, _ = pd.factorize(adata.obs["cell_type"], sort=True)
    slides = np.zeros(adata.n_obs, int)
    depths = counts.sum(axis=1).astype(float)
    graph = build_slide_graph(points)
    contacts_by_type = geometry.count_contacts_by_type(graph, types, 3)
    sums = contrasts.contrasts_of(
        contrasts.Slides(counts, graph, points, slides, types, contacts_by_type, depths), 0, 1
    )

    target_rows = np.flatnonzero(types == 0)
    tiles = geometry.assign_tiles(points[target_rows], slides[target_rows], contrasts.CELLS_PER_TILE)
    weights = 1 / (depths + np.median(depths[target_rows]))
    has_contact = graph @ (types == 1) > 0
    neighbor_counts = graph @ counts
    expected = np.zeros((2, adata.n_vars))
    for tile in np.unique(tiles):
        rows = target_rows[tiles == tile]
        contact_fraction = np.average(has_contact[rows], weights=(depths * weights)[rows])
        contrast_weights = (has_contact[rows] - contact_fraction) * weights[rows]
        expected += [contrast_weights @ counts[rows], contrast_weights @ neighbor_counts[rows]]
    actual = [(sums.touching - sums.apart)[1].sum(axis=0), sums.around[1].sum(axis=0)]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
