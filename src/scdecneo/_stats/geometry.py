"""Contact graphs and spatial tiles.

Cells ``i`` and ``j`` of one slide are in contact if ``|x_i - x_j| <= r``. By default ``r`` is the slide's median
distance to the ``2 * d``-th nearest neighbor, in ``d`` dimensions. `slide` holds each cell's slide, or -1 for none.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from .._parallel.threads import count_threads, split_range

# A cell of a square or cubic grid has two neighbors per dimension.
_NEIGHBORS_PER_DIMENSION = 2
# The limit on the neighbors that are queried per cell, so that a dense cluster or a large radius can't exhaust memory.
_MAX_CONTACTS = 16
_CELLS_PER_QUERY = 200_000
# The radius is estimated from at most this many evenly spaced cells of a slide.
_MAX_RADIUS_CELLS = 20_000
_LANDMARK_COUNT = 3


def estimate_contact_radii(points: np.ndarray, slide: np.ndarray) -> np.ndarray:
    """Return each slide's default contact radius, or 0 if it has too few cells."""
    radii = np.zeros(slide.max() + 1)
    neighbor_count = _NEIGHBORS_PER_DIMENSION * points.shape[1]
    for slide_index, rows in pd.Series(slide).groupby(slide).indices.items():
        if slide_index >= 0 and len(rows) > neighbor_count:
            query_points = points[rows[:: 1 + len(rows) // _MAX_RADIUS_CELLS]]
            # The nearest point is the cell itself.
            distances, _ = KDTree(points[rows]).query(query_points, [neighbor_count + 1])
            radii[slide_index] = np.median(distances)
    return radii


def build_contact_graph(
    points: np.ndarray, slide: np.ndarray, radii: np.ndarray, n_jobs: int | None
) -> sparse.csr_array:
    """Return the adjacency matrix of the cells that are on one slide and within its radius."""
    edges = [np.zeros((2, 0), dtype=np.int32)]
    for slide_index, rows in pd.Series(slide).groupby(slide).indices.items():
        if slide_index < 0:
            continue
        tree = KDTree(points[rows])
        rows = rows.astype(np.int32)
        # On a regular grid some distances equal the radius, and must not be lost to rounding.
        max_distance = radii[slide_index] * (1 + 1e-6)
        for block in split_range(len(rows), _CELLS_PER_QUERY):
            neighbors = tree.query(
                tree.data[block], _MAX_CONTACTS + 1, distance_upper_bound=max_distance, workers=count_threads(n_jobs)
            )[1]
            # `query` pads with the index `len(rows)`.
            cells, ranks = np.nonzero(neighbors < len(rows))
            edges.append(np.array([rows[block][cells], rows[neighbors[cells, ranks]]]))
    return build_graph_from_edges(np.hstack(edges), slide)


def build_graph_from_edges(edges: Iterable[np.ndarray], slide: np.ndarray) -> sparse.csr_array:
    """Return the symmetric adjacency matrix of those `edges` that join two different cells of one slide."""
    first, second = edges
    is_valid = (first != second) & (slide[first] == slide[second]) & (slide[first] >= 0)
    ones = np.ones(is_valid.sum(), dtype=bool)
    graph = sparse.csr_array((ones, (first[is_valid], second[is_valid])), shape=(len(slide), len(slide)))
    return (graph + graph.T).astype(np.float32)


def count_contacts_by_type(graph: sparse.csr_array, types: np.ndarray, type_count: int) -> sparse.csr_array:
    """Return cells x types: each cell's number of contacts with each type. `types` is -1 for cells that have none."""
    return graph @ sparse.eye_array(type_count + 1, dtype=np.float32, format="csr")[types][:, :-1]


def embed_graph(graph: sparse.csr_array) -> np.ndarray:
    """Embed a graph by each cell's shortest-path distances to three landmarks, which keeps adjacent cells close.

    The landmarks of each component are selected by farthest-point sampling. A last coordinate separates components.
    """
    component = csgraph.connected_components(graph, directed=False)[1]

    def compute_distances_from_maximum(scores: np.ndarray) -> np.ndarray:
        sources = pd.Series(scores).groupby(component).idxmax().to_numpy()
        return csgraph.dijkstra(graph, indices=sources, unweighted=True, min_only=True)

    # The search starts from the first cell of each component, which is not a landmark itself.
    start_distances = compute_distances_from_maximum(np.zeros(len(component)))
    distances = [compute_distances_from_maximum(start_distances)]
    while len(distances) < _LANDMARK_COUNT:
        distances.append(compute_distances_from_maximum(np.min(distances, axis=0)))
    component_offset = np.max([start_distances, *distances]) + 1.0
    return np.column_stack([*distances, component * component_offset])


def assign_tiles(points: np.ndarray, slide: np.ndarray, max_size: int) -> np.ndarray:
    """Return each cell's tile, by bisecting each slide along its longest axis until no tile exceeds `max_size` cells.

    Each tile lies on one slide, and tiles with close indices are close in space.
    """
    tile = np.unique(slide, return_inverse=True)[1]
    while (sizes := np.bincount(tile)).max() > max_size:
        by_tile = pd.DataFrame(points).groupby(tile)
        longest_axis = (by_tile.max() - by_tile.min()).to_numpy().argmax(axis=1)
        order = np.lexsort((points[np.arange(len(tile)), longest_axis[tile]], tile))
        rank = np.empty(len(tile), dtype=np.int64)
        rank[order] = np.arange(len(tile)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        is_upper_half = (sizes[tile] > max_size) & (2 * rank >= sizes[tile])
        tile = np.unique(2 * tile + is_upper_half, return_inverse=True)[1]
    return tile
