"""Hierarchical clustering with the exact optimal leaf order (Bar-Joseph, Gifford and Jaakkola 2001, Bioinformatics).

Of the orders that a tree allows, the optimal one minimizes the sum of the distances d between adjacent leaves. For a
node with the leaf u in one child and the leaf w in the other, the cost of its best order from u to w is::

    cost[u, w] = min(cost[u, a] + d[a, b] + cost[b, w])

over the leaves a and b on which the orders of the two children can end. scipy's `optimal_ordering` often misses the
optimum, and is far slower.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy

from ..._parallel.threads import kernel

# Pads the leaf order of a resample that lacks some genes.
ABSENT_LEAF = -1
# The columns of `spans`: the leaves of a node are ``range(start, stop)``, and its second child's start at `middle`.
_START = 0
_MIDDLE = 1
_STOP = 2


class OrderedTree(NamedTuple):
    """A scipy linkage matrix, and its leaves from left to right."""

    linkage: np.ndarray
    order: np.ndarray


def build_ordered_tree(condensed: np.ndarray, linkage_method: str, exact: bool = True) -> OrderedTree:
    """Cluster the `condensed` distance matrix, and find the optimal leaf order.

    With ``exact=False``, costs are summed in single precision, which is twice as fast.
    """
    linkage = hierarchy.linkage(condensed, linkage_method)
    order = _find_optimal_order(linkage[:, :2].astype(np.int64), condensed if exact else condensed.astype(np.float32))
    # An order and its reverse have the same cost.
    return OrderedTree(linkage, order if order[0] < order[-1] else order[::-1])


def renumber_leaves(linkage: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return `linkage` with each leaf numbered by its index in `order` and left children first, as scipy draws it."""
    n_leaves = len(order)
    leftmost_leaf = np.concatenate([np.argsort(order), np.zeros(n_leaves - 1, dtype=np.int64)])
    new_linkage = linkage.copy()
    for merge, children in enumerate(linkage[:, :2].astype(np.int64)):
        children = children[np.argsort(leftmost_leaf[children])]
        leftmost_leaf[n_leaves + merge] = leftmost_leaf[children[0]]
        new_linkage[merge, :2] = np.where(children < n_leaves, leftmost_leaf[children], children)
    return new_linkage


@kernel
def _write_min_plus_product(
    out: np.ndarray, costs: np.ndarray, matrix: np.ndarray, rows: tuple[int, int], columns: tuple[int, int]
) -> None:
    """Set ``out[c] = min(costs[r] + matrix[r, c] for r in range(*rows))`` for each c in ``range(*columns)``."""
    start, stop = columns
    minima = out[start:stop]
    for column in range(len(minima)):
        minima[column] = np.inf
    last_row = rows[1] - 1
    # Unrolling by four rows saves three loads and stores of `minima`. Past the end, the last row is repeated.
    for row0 in range(rows[0], rows[1], 4):
        row1 = min(row0 + 1, last_row)
        row2 = min(row0 + 2, last_row)
        row3 = min(row0 + 3, last_row)
        cost0 = costs[row0]
        cost1 = costs[row1]
        cost2 = costs[row2]
        cost3 = costs[row3]
        values0 = matrix[row0, start:stop]
        values1 = matrix[row1, start:stop]
        values2 = matrix[row2, start:stop]
        values3 = matrix[row3, start:stop]
        for column in range(len(minima)):
            minimum01 = min(cost0 + values0[column], cost1 + values1[column])
            minimum23 = min(cost2 + values2[column], cost3 + values3[column])
            minima[column] = min(minima[column], min(minimum01, minimum23))


@kernel
def _get_opposite_leaves(spans: np.ndarray, node: int, leaf: int) -> tuple[int, int]:
    """Return the range of leaves on which an order of `node` can end if it starts on `leaf`."""
    start = spans[node, _START]
    middle = spans[node, _MIDDLE]
    stop = spans[node, _STOP]
    if stop - start == 1:
        return start, stop
    return (middle, stop) if leaf < middle else (start, middle)


@kernel
def _assign_leaf_spans(children: np.ndarray) -> np.ndarray:
    """Renumber the leaves so that those of each node are consecutive, and return the `spans` of all nodes.

    `children` (merges x 2) is modified so that the smaller child is first, which makes the inner loops long.
    """
    n_leaves = len(children) + 1
    n_nodes = 2 * n_leaves - 1
    sizes = np.ones(n_nodes, dtype=np.int64)
    for merge in range(n_leaves - 1):
        left = children[merge, 0]
        right = children[merge, 1]
        if sizes[left] > sizes[right]:
            children[merge, 0] = right
            children[merge, 1] = left
        sizes[n_leaves + merge] = sizes[left] + sizes[right]
    spans = np.zeros((n_nodes, 3), dtype=np.int64)
    for node in range(n_nodes - 1, -1, -1):
        start = spans[node, _START]
        spans[node, _STOP] = start + sizes[node]
        if node >= n_leaves:
            left = children[node - n_leaves, 0]
            right = children[node - n_leaves, 1]
            spans[node, _MIDDLE] = start + sizes[left]
            spans[left, _START] = start
            spans[right, _START] = start + sizes[left]
    return spans


@kernel
def _expand_distances(condensed: np.ndarray, spans: np.ndarray, n_leaves: int) -> np.ndarray:
    """Return the square form of `condensed`, with the leaves numbered as in `spans`."""
    original_leaf = np.zeros(n_leaves, dtype=np.int64)
    for leaf in range(n_leaves):
        original_leaf[spans[leaf, _START]] = leaf
    distances = np.zeros((n_leaves, n_leaves), dtype=condensed.dtype)
    for row in range(n_leaves):
        for column in range(n_leaves):
            low = min(original_leaf[row], original_leaf[column])
            high = max(original_leaf[row], original_leaf[column])
            if low != high:
                distances[row, column] = condensed[low * (2 * n_leaves - low - 3) // 2 + high - 1]
    return distances


@kernel
def _find_optimal_order(children: np.ndarray, condensed: np.ndarray) -> np.ndarray:
    n_leaves = len(children) + 1
    spans = _assign_leaf_spans(children)
    distances = _expand_distances(condensed, spans, n_leaves)
    # `cost[u, w]` belongs to the lowest common ancestor of the leaves u and w.
    cost = np.zeros_like(distances)
    # Per leaf b of the right child: the minimum of ``cost[u, a] + d[a, b]``, for the current u.
    entry_cost = np.zeros_like(distances[0])
    for merge in range(n_leaves - 1):
        left = children[merge, 0]
        right = children[merge, 1]
        start = spans[n_leaves + merge, _START]
        middle = spans[n_leaves + merge, _MIDDLE]
        stop = spans[n_leaves + merge, _STOP]
        # The leaves of the two children of `right`, or `right` itself if it is a leaf.
        right_first = _get_opposite_leaves(spans, right, stop - 1)
        right_second = _get_opposite_leaves(spans, right, middle)
        for u in range(start, middle):
            exit_leaves = _get_opposite_leaves(spans, left, u)
            _write_min_plus_product(entry_cost, cost[u], distances, exit_leaves, (middle, stop))
            _write_min_plus_product(cost[u], entry_cost, cost, right_first, right_second)
            _write_min_plus_product(cost[u], entry_cost, cost, right_second, right_first)
        for w in range(middle, stop):
            for u in range(start, middle):
                cost[w, u] = cost[u, w]
    return _backtrack_order(children, spans, cost, distances)


@kernel
def _backtrack_order(children: np.ndarray, spans: np.ndarray, cost: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return the order with the minimum `cost`, in the original numbering of the leaves."""
    n_leaves = len(cost)
    root = 2 * n_leaves - 2
    # Per node: the leaves at both ends of its order, and the index of the first in the whole order.
    first_leaf = np.zeros(root + 1, dtype=np.int64)
    last_leaf = np.zeros(root + 1, dtype=np.int64)
    offset = np.zeros(root + 1, dtype=np.int64)
    min_cost = np.inf
    for u in range(spans[root, _MIDDLE]):
        for w in range(spans[root, _MIDDLE], n_leaves):
            if cost[u, w] < min_cost:
                min_cost = cost[u, w]
                first_leaf[root] = u
                last_leaf[root] = w
    for node in range(root, n_leaves - 1, -1):
        u = first_leaf[node]
        w = last_leaf[node]
        first_side = 0 if u < spans[node, _MIDDLE] else 1
        first_child = children[node - n_leaves, first_side]
        second_child = children[node - n_leaves, 1 - first_side]
        exit_start, exit_stop = _get_opposite_leaves(spans, first_child, u)
        entry_start, entry_stop = _get_opposite_leaves(spans, second_child, w)
        min_cost = np.inf
        for a in range(exit_start, exit_stop):
            for b in range(entry_start, entry_stop):
                path_cost = cost[u, a] + distances[a, b] + cost[w, b]
                if path_cost < min_cost:
                    min_cost = path_cost
                    last_leaf[first_child] = a
                    first_leaf[second_child] = b
        first_leaf[first_child] = u
        last_leaf[second_child] = w
        offset[first_child] = offset[node]
        offset[second_child] = offset[node] + spans[first_child, _STOP] - spans[first_child, _START]
    order = np.zeros(n_leaves, dtype=np.int64)
    for leaf in range(n_leaves):
        order[offset[leaf]] = leaf
    return order
