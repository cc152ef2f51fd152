"""Conservation of leaf neighborhoods, against set intersections."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scdecneo._comberons.species.conservation import compute_conservation

WINDOW = 10
rngs = st.integers(0, 10_000).map(np.random.default_rng)


def find_nearest_leaves(order, gene):
    leaf_distances = np.abs(np.arange(len(order)) - order.tolist().index(gene))
    return order[np.argsort(leaf_distances)[1 : WINDOW + 1]]


@given(rng=rngs)
def test_conservation_equals_the_overlap_of_nearest_leaves(rng):
    orders = np.array([rng.permutation(40) for _ in range(4)])
    other_orders = np.array([rng.permutation(30) for _ in range(3)])
    homolog_indices = np.where(rng.random(40) < 0.2, -1, rng.permutation(40))
    homolog_indices[homolog_indices >= 30] = -1
    conservation = compute_conservation(orders, other_orders, homolog_indices, WINDOW)
    # Row 0 is the observed data. The other species has fewer resamples, which are reused cyclically.
    for row, other_row in enumerate([0, 1, 2, 1]):
        expected = np.full(40, np.nan)
        for gene in np.flatnonzero(homolog_indices >= 0):
            neighbor_homologs = homolog_indices[find_nearest_leaves(orders[row], gene)]
            homolog_neighbors = find_nearest_leaves(other_orders[other_row], homolog_indices[gene])
            expected[gene] = len(set(neighbor_homologs) & set(homolog_neighbors))
        np.testing.assert_array_equal(conservation[row], expected)
