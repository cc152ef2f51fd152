"""Ligand x receptor maps, their dense regions, and their permutation tests.

The rows of a map are the sender's ligands and its columns the receiver's receptors, both in dendrogram order. Let
count_ij be the number of known pairs between the dendrogram neighbors of ligand i and those of receptor j, and score_ij
the mean of the two genes' scores, each scaled to [0, 1]. Then

    map_ij = (score_ij + count_ij / max(count)) / 2

Regions are the DBSCAN clusters (Ester et al. 1996, Proceedings of KDD) of the pixels above a threshold. Pixels have
neighbors in common and are not independent, so every statistic is compared with its values under permutations of the
pair table's receptor column, with p = (1 + exceedances) / (1 + permutations) (Phipson and Smyth 2010, Statistical
Applications in Genetics and Molecular Biology).
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal, sparse, spatial, stats
from scipy.sparse.csgraph import connected_components

from .._comberons.resampling import get_resample_rows
from .._parallel.threads import kernel, map_in_threads, split_range
from .known_pairs import Subunits
from .parameters import CommunicationThresholds

TEST_NAMES = ("pearson", "spearman", "top_region")
_PERMUTATIONS_PER_TASK = 50
_EPSILON = 1e-30
# Tolerances for rounding errors: in a number of resamples, and relative to a statistic that ties with a permutation's.
_COUNT_TOLERANCE = 1e-9
_TIE_TOLERANCE = 1e-6


class MapAxis(NamedTuple):
    """The ligands or the receptors of one cell type. An entity is one gene or a complex of several."""

    # Each known pair's entity, or -1 if some subunit is not analyzed.
    entity_by_pair: np.ndarray
    # Entities x genes: whether the entity is a neighbor of the gene.
    neighbors: sparse.csr_array
    scores: np.ndarray


class Region(NamedTuple):
    """The bounding box of a dense cluster of pixels. The field names are columns of the stored table."""

    ligand_start: int
    ligand_stop: int
    receptor_start: int
    receptor_stop: int
    # Of the cluster's pixels: their number, their largest value, and their largest count x score.
    area: int
    height: float
    strength: float

    @property
    def ligands(self) -> range:
        """The rows of the box."""
        return range(self.ligand_start, self.ligand_stop)

    @property
    def receptors(self) -> range:
        """The columns of the box."""
        return range(self.receptor_start, self.receptor_stop)


def find_bootstrap_neighbors(orders: np.ndarray, window: int, min_frequency: float) -> sparse.csr_array:
    """Mark the pairs of genes that are within `window // 2` leaves in more than `min_frequency` of the resamples."""
    orders = get_resample_rows(orders)
    gene_count = orders.shape[1]
    cooccurrences = np.zeros((gene_count, gene_count), dtype=np.int16)
    for padded_order in orders:
        order = padded_order[padded_order >= 0]
        for distance in range(1, min(window // 2 + 1, len(order))):
            cooccurrences[order[:-distance], order[distance:]] += 1
    return sparse.csr_array(cooccurrences + cooccurrences.T > min_frequency * len(orders) + _COUNT_TOLERANCE)


def build_axis(
    pair_leaves: list[Subunits], orders: np.ndarray, scores: np.ndarray, window: int, min_frequency: float
) -> MapAxis:
    """Build one axis from each known pair's subunits, as leaf indices of the dendrogram or -1."""
    entities = dict.fromkeys(leaves for leaves in pair_leaves if min(leaves) >= 0)
    entity_indices = {leaves: index for index, leaves in enumerate(entities)}
    membership = sparse.lil_matrix((len(entities), len(scores)), dtype=np.int32)
    for leaves, index in entity_indices.items():
        membership[index, list(leaves)] = 1
    membership = membership.tocsr()
    # A complex is a neighbor of a gene if a subunit is, unless the gene is one of its subunits.
    neighbors = (membership @ find_bootstrap_neighbors(orders, window, min_frequency) > 0) > (membership > 0)
    return MapAxis(np.array([entity_indices.get(leaves, -1) for leaves in pair_leaves]), neighbors.tocsr(), scores)


def compute_mean_scores(ligand_scores: np.ndarray, receptor_scores: np.ndarray) -> np.ndarray:
    """Return ligands x receptors means of the two scores, each scaled to [0, 1]."""
    return np.add.outer(_scale_scores(ligand_scores), _scale_scores(receptor_scores)).astype(np.float32) / 2


def _scale_scores(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.min()) / max(np.ptp(scores), _EPSILON)


def compute_map_values(counts: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the map: the mean of `scores` and of the `counts` of known pairs, divided by their maximum."""
    return (scores + counts / np.float32(max(counts.max(), 1))) / 2


@kernel
def _add_pairs(
    entity_pairs: np.ndarray,
    ligand_neighbors: tuple[np.ndarray, np.ndarray],
    receptor_neighbors: tuple[np.ndarray, np.ndarray],
    counts: np.ndarray,
) -> None:
    """For each pair, add 1 to `counts` at the neighbors of both entities, which are given as CSR (indptr, indices)."""
    ligand_indptr, ligand_indices = ligand_neighbors
    receptor_indptr, receptor_indices = receptor_neighbors
    for ligand, receptor in entity_pairs:
        columns = receptor_indices[receptor_indptr[receptor] : receptor_indptr[receptor + 1]]
        for row in ligand_indices[ligand_indptr[ligand] : ligand_indptr[ligand + 1]]:
            for column in columns:
                counts[np.uint32(row), np.uint32(column)] += 1


def count_pairs(ligands: MapAxis, receptors: MapAxis, permutation: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Count the distinct known pairs between the neighbors of each ligand and receptor.

    `permutation` reorders the receptor column of the pair table.
    """
    ligand_entities = ligands.entity_by_pair
    receptor_entities = receptors.entity_by_pair[permutation]
    is_analyzed = (ligand_entities >= 0) & (receptor_entities >= 0)
    entity_count = max(1, receptors.neighbors.shape[0])
    pair_codes = np.unique((ligand_entities * entity_count + receptor_entities)[is_analyzed])
    counts = np.zeros((len(ligands.scores), len(receptors.scores)), dtype=np.uint16)
    _add_pairs(
        np.column_stack(np.divmod(pair_codes, entity_count)),
        (ligands.neighbors.indptr, ligands.neighbors.indices),
        (receptors.neighbors.indptr, receptors.neighbors.indices),
        counts,
    )
    return counts


@kernel
def _sum_by_count(
    counts: np.ndarray, scores: np.ndarray, ranks: np.ndarray, max_count: int
) -> tuple[np.ndarray, float]:
    """Return each positive count's (pixels, sum of scores, sum of ranks), and the largest count x score."""
    sums = np.zeros((max_count + 1, 3))
    max_strength = 0.0
    for pixel in range(len(counts)):
        count = counts[pixel]
        if count:
            sums[count, 0] += 1
            sums[count, 1] += scores[pixel]
            sums[count, 2] += ranks[pixel]
            max_strength = max(max_strength, count * scores[pixel])
    return sums, max_strength


def _correlate_histogram(values: np.ndarray, pixel_counts: np.ndarray, y_sums: np.ndarray, y_sd: float) -> float:
    """Return the correlation of x and y over the pixels, from x's distinct `values` and the sum of y at each."""
    pixel_count = pixel_counts.sum()
    centered = values - values @ pixel_counts / pixel_count
    scale = np.sqrt(centered**2 @ pixel_counts * pixel_count) * y_sd
    return float(centered @ y_sums / scale) if scale else 0.0


def compute_permutation_statistics(
    ligands: MapAxis, receptors: MapAxis, n_permutations: int, seed: int, n_jobs: int | None
) -> np.ndarray:
    """Return the statistics of `TEST_NAMES`: in row 0 for the pair table, then for each permutation of it."""
    scores = compute_mean_scores(ligands.scores, receptors.scores).ravel()
    ranks = stats.rankdata(scores).astype(np.float32)
    totals = np.array([len(scores), scores.sum(dtype=np.float64), ranks.sum(dtype=np.float64)])
    score_sd = scores.std(dtype=np.float64)
    rank_sd = ranks.std(dtype=np.float64)

    def compute_statistics(permutation: np.ndarray | slice) -> list[float]:
        counts = count_pairs(ligands, receptors, permutation).ravel()
        sums, max_strength = _sum_by_count(counts, scores, ranks, int(counts.max()))
        sums[0] = totals - sums.sum(axis=0)
        # Counts take few values, so their ranks and both correlations follow from one histogram.
        pixel_counts, score_sums, rank_sums = sums.T
        count_ranks = np.cumsum(pixel_counts) - pixel_counts / 2
        pearson = _correlate_histogram(np.arange(len(pixel_counts)), pixel_counts, score_sums, score_sd)
        spearman = _correlate_histogram(count_ranks, pixel_counts, rank_sums, rank_sd)
        return [pearson, spearman, max_strength]

    def run_permutations(block: slice) -> list[list[float]]:
        rng = np.random.default_rng([seed, block.start])
        pair_count = len(receptors.entity_by_pair)
        return [compute_statistics(rng.permutation(pair_count)) for _ in range(block.start, block.stop)]

    null_blocks = map_in_threads(run_permutations, split_range(n_permutations, _PERMUTATIONS_PER_TASK), n_jobs)
    return np.vstack([compute_statistics(slice(None)), *null_blocks])


def compute_permutation_pvalue(observed: float, null_values: np.ndarray) -> float:
    """Return the one-sided p-value, counting the observed table as one of the permutations."""
    return float(1 + (null_values >= observed - _TIE_TOLERANCE * abs(observed)).sum()) / (1 + len(null_values))


def label_dense_clusters(mask: np.ndarray, radius: int, min_pixels: int) -> np.ndarray:
    """Label the clusters of ``DBSCAN(eps=radius, min_samples=min_pixels)`` in the pixels of `mask`, from 1; 0 is none.

    On a grid the neighbors are counted by a convolution, so memory does not grow with their number, as it does
    in scikit-learn. `benchmarks/run.py libraries` compares the two.
    """
    offsets = np.arange(-radius, radius + 1)
    disk = np.hypot.outer(offsets, offsets) <= radius
    is_core = mask & (signal.fftconvolve(mask.astype(np.float32), disk, mode="same") > min_pixels - 0.5)
    components, component_count = ndimage.label(is_core)
    if not component_count:
        return components
    # Connected components of core pixels belong to one cluster if their boundaries are within `radius`.
    is_boundary = is_core & ~ndimage.binary_erosion(is_core)
    boundary_pairs = spatial.KDTree(np.argwhere(is_boundary)).query_pairs(radius, output_type="ndarray")
    edges = components[is_boundary][boundary_pairs]
    graph = sparse.coo_array((np.ones(len(edges)), edges.T), shape=(component_count + 1, component_count + 1))
    _, cluster_by_component = connected_components(graph, directed=False)
    core_distance, nearest_core = ndimage.distance_transform_edt(~is_core, return_indices=True)
    return np.where(mask & (core_distance <= radius), cluster_by_component[components[tuple(nearest_core)]], 0)


def find_regions(counts: np.ndarray, scores: np.ndarray, thresholds: CommunicationThresholds) -> list[Region]:
    """Return the dense regions of the map, by decreasing height."""
    values = compute_map_values(counts, scores)
    mask = values > thresholds.min_pixel_value
    clusters = label_dense_clusters(mask, thresholds.dbscan_radius, thresholds.dbscan_min_pixels)
    regions = []
    for label, box in enumerate(ndimage.find_objects(clusters), start=1):
        rows, columns = box
        is_member = clusters[box] == label
        region = Region(
            ligand_start=rows.start,
            ligand_stop=rows.stop,
            receptor_start=columns.start,
            receptor_stop=columns.stop,
            area=int(is_member.sum()),
            height=float(values[box][is_member].max()),
            strength=float((counts[box] * scores[box])[is_member].max()),
        )
        regions.append(region)
    return sorted(regions, key=lambda region: -region.height)
