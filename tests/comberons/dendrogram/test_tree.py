"""Optimal leaf ordering, against exhaustive search."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from scdecneo._comberons.dendrogram.tree import build_ordered_tree, renumber_leaves

rngs = st.integers(0, 10_000).map(np.random.default_rng)


def enumerate_leaf_orders(node):
    if node.is_leaf():
        return [[node.id]]
    child_orders = list(product(enumerate_leaf_orders(node.left), enumerate_leaf_orders(node.right)))
    return [left + right for left, right in child_orders] + [right + left for left, right in child_orders]


@pytest.mark.parametrize("linkage_method", ["ward", "average", "single", "centroid"])
@given(rng=rngs, n_leaves=st.integers(2, 10), exact=st.booleans())
def test_leaf_order_is_the_brute_force_optimum(linkage_method, rng, n_leaves, exact):
    condensed_distances = pdist(rng.normal(size=(n_leaves, 4)))
    distances = squareform(condensed_distances)
    linkage, order = build_ordered_tree(condensed_distances, linkage_method, exact)
    all_orders = np.array(enumerate_leaf_orders(hierarchy.to_tree(linkage)))
    path_lengths = distances[all_orders[:, :-1], all_orders[:, 1:]].sum(axis=1)
    assert order.tolist() in all_orders.tolist()
    assert distances[order[:-1], order[1:]].sum() == pytest.approx(path_lengths.min())
    assert hierarchy.leaves_list(renumber_leaves(linkage, order)).tolist() == list(range(n_leaves))
