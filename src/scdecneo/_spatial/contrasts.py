"""Cells that touch a type against the cells of their own type nearby that do not.

In a tile where a share p of the type's molecules is in touching cells, a touching cell's counts are weighted by 1 - p
and another's by p. Without an effect both sums then have the same mean, whatever the tile's own level of the gene: this
is Mantel and Haenszel's comparison. The same sums are made of each cell's neighbours' counts, from which leak comes.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._parallel.threads import kernel, map_in_threads, split_range
from .._stats.counts import compute_gene_totals, select_evenly_spaced
from .._stats.geometry import assign_tiles

# Small enough to lie within one zone of a tissue, and large enough to hold cells of both kinds.
CELLS_PER_TILE = 24
PATCHES = 64
# A gene's share of a cell is capped at this quantile, so that a few bursting cells neither make nor hide an effect.
_CAP, _CELLS_FOR_CAPS, _LEAST_CAP = 0.995, 2000, 2
_TILES_PER_BLOCK = 40


class Contrasts(NamedTuple):
    """One cell type's weighted sums. The first three are neighbouring types x patches x genes.

    After the types comes one more "neighbour": a gap, in which there may be cells that the data lacks.
    """

    touching: np.ndarray
    apart: np.ndarray
    # The neighbours' counts of the touching cells, less those of the others.
    around: np.ndarray
    # Neighbouring types x genes: the variance of `touching - apart` if cells were shuffled within their tiles.
    variance: np.ndarray
    # Neighbouring types x (touching cells, other cells, the weighted counts of one molecule), in tiles with both.
    sizes: np.ndarray
    # Neighbouring types x the same: how much touching one goes with touching the other.
    overlap: np.ndarray
    # Each patch's slide.
    slide: np.ndarray
    # Per gene: the counts of all the cells, and those of their neighbours of other types.
    own: np.ndarray
    foreign: np.ndarray


class Slides(NamedTuple):
    """Cells x genes counts, the cells' contacts, and for each cell its position, slide and type, or -1."""

    counts: sparse.csr_array
    graph: sparse.csr_array
    points: np.ndarray
    slide: np.ndarray
    types: np.ndarray
    # Cells x types: how many cells of each type a cell touches.
    touches: sparse.csr_array
    depth: np.ndarray


@kernel
def _neighbour_sums(
    indptr: np.ndarray, neighbours: np.ndarray, counts: tuple[np.ndarray, ...], n_genes: int
) -> np.ndarray:
    starts, genes, values = counts
    sums = np.zeros((len(indptr) - 1, n_genes), dtype=np.float32)
    for cell in range(len(sums)):
        own = sums[cell]
        for other in neighbours[indptr[cell] : indptr[cell + 1]]:
            for entry in range(starts[other], starts[other + 1]):
                own[np.uint32(genes[entry])] += values[entry]
    return sums


def neighbour_sums(graph: sparse.csr_array, counts: sparse.csr_array) -> np.ndarray:
    """Return ``graph @ counts`` as a dense matrix, for a graph of ones."""
    return _neighbour_sums(graph.indptr, graph.indices, (counts.indptr, counts.indices, counts.data), counts.shape[1])


def contrasts_of(tissue: Slides, own_type: int, n_jobs: int | None) -> Contrasts:
    """Compare the cells of one type that touch each other type with those that do not."""
    cells = np.flatnonzero((tissue.types == own_type) & (tissue.slide >= 0) & (tissue.depth > 0))
    tile = assign_tiles(tissue.points[cells], tissue.slide[cells], CELLS_PER_TILE)
    cells, tile = cells[np.argsort(tile, kind="stable")], np.sort(tile)
    starts = np.flatnonzero(np.diff(tile, prepend=-1, append=tile[-1] + 1))
    slide, weight = tissue.slide[cells[starts[:-1]]], 1 / (tissue.depth + np.median(tissue.depth[cells]))
    some = cells[select_evenly_spaced(len(cells), _CELLS_FOR_CAPS)]
    most = np.quantile(tissue.counts[some].toarray() / tissue.depth[some, None], _CAP, axis=0).astype(np.float32)
    # A patch is a run of tiles on one slide.
    run = np.arange(len(slide)) * PATCHES // len(slide)
    ends = np.flatnonzero(np.diff(slide * PATCHES + run, prepend=-1, append=-1))

    def one_patch(number: int) -> list[np.ndarray]:
        own = starts[ends[number] : ends[number + 1] + 1]
        blocks = (own[part.start : part.stop + 1] for part in split_range(len(own) - 1, _TILES_PER_BLOCK))
        each = [_sum_tiles(tissue, cells[own[0] : own[-1]], own - own[0], weight, most) for own in blocks]
        return [np.sum(parts, axis=0) for parts in zip(*each, strict=True)]

    patches = list(zip(*map_in_threads(one_patch, range(len(ends) - 1), n_jobs), strict=True))
    touching, apart, around = (np.stack(own, axis=1) for own in patches[:3])
    variance, sizes, overlap, own, foreign = (np.asarray(np.sum(own, axis=0, dtype=np.float64)) for own in patches[3:])
    sizes[:, 2] /= np.maximum(touching.sum(axis=(1, 2)), 1e-30)
    return Contrasts(touching, apart, around, variance, sizes, overlap, slide[ends[:-1]], own, foreign)


def _sum_tiles(
    tissue: Slides, cells: np.ndarray, starts: np.ndarray, weight: np.ndarray, most: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the sums of `Contrasts` for some cells, whose tiles begin at `starts`."""
    graph, weight, lengths = tissue.graph[cells], weight[cells, None].astype(np.float32), np.diff(starts)
    counts, around = tissue.counts[cells].toarray(), neighbour_sums(graph, tissue.counts)
    others = graph.indices[tissue.types[graph.indices] != tissue.types[cells[0]]]
    totals = counts.sum(axis=0), compute_gene_totals(tissue.counts[others])
    counts = np.minimum(counts, np.maximum(tissue.depth[cells, None].astype(np.float32) * most, _LEAST_CAP)) * weight
    size = tissue.depth[cells, None].astype(np.float32) * weight

    def in_tile(values: np.ndarray) -> np.ndarray:
        return np.repeat(np.add.reduceat(values, starts[:-1]), lengths, axis=0)

    n_contacts = np.diff(graph.indptr)[:, None]
    gap = n_contacts * in_tile(np.ones_like(size)) < in_tile(n_contacts)
    touch = np.hstack([tissue.touches[cells].toarray() > 0, gap])
    share = in_tile(touch * size) / in_tile(size)
    ours, theirs = touch * (1 - share), ~touch * share
    residuals = counts - size * (in_tile(counts) / in_tile(size))
    spread = (
        in_tile((ours - theirs) ** 2 * size)
        / in_tile(size)
        * np.repeat(lengths / np.maximum(lengths - 1, 1), lengths)[:, None]
    )
    sizes = [(ours > 1e-6).sum(axis=0), (theirs > 1e-6).sum(axis=0), (ours**2 * size * weight).sum(axis=0)]
    sums = ours.T @ counts, theirs.T @ counts, ((ours - theirs) * weight).T @ around
    return (
        *sums,
        spread.T.astype(np.float32) @ residuals**2,
        np.column_stack(sizes),
        (ours - theirs).T @ (touch * size),
        *totals,
    )
