"""A simulated section of pancreas."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_array

from .._io.sparse_output import to_anndata_sparse
from .._stats.counts import compute_depths, estimate_mean_profile
from .._stats.geometry import build_contact_graph
from ._tissues import pancreas


class _TypeFrequency(NamedTuple):
    """A type's fraction of the cells inside and outside the islets."""

    islet: float
    exocrine: float


class _PlantedEffect(NamedTuple):
    """The `genes` that are upregulated in `cell_type` when it is in contact with `neighbor_type`."""

    cell_type: str
    neighbor_type: str
    genes: tuple[str, ...]


_CELLS_PER_SIDE = 90
_ISLET_COUNT = 14
# In micrometers.
_GRID_SPACING = 12.0
_CONTACT_RADIUS = 15.0
_ISLET_RADIUS = 105.0
# In units of `_GRID_SPACING`.
_POSITION_SD = 0.15
_MARKERS_PER_TYPE = 60
# A gene with this fraction of some type's molecules, such as a hormone, would saturate an image and is not measured.
_MAX_GENE_FRACTION = 0.01
# The log-normal distribution of the molecules per cell.
_MEDIAN_DEPTH = 300
_LOG_DEPTH_SD = 0.3
# The range of a gene's rate of spillover from each neighbor.
_SPILLOVER_BOUNDS = (0.02, 0.1)
_TYPE_FREQUENCIES = {
    "beta": _TypeFrequency(islet=0.62, exocrine=0.01),
    "alpha": _TypeFrequency(islet=0.14, exocrine=0.0),
    "endothelial": _TypeFrequency(islet=0.2, exocrine=0.16),
    "quiescent_stellate": _TypeFrequency(islet=0.03, exocrine=0.2),
    "ductal": _TypeFrequency(islet=0.0, exocrine=0.55),
    "macrophage": _TypeFrequency(islet=0.01, exocrine=0.08),
}
# The choice is arbitrary, and says nothing about real islets.
_PLANTED_EFFECTS = (
    _PlantedEffect("endothelial", "beta", ("Kdr", "Flt1", "Nrp1", "Egfl7", "Plvap")),
    _PlantedEffect("ductal", "macrophage", ("Spp1", "Lcn2", "Krt19")),
)
_PLANTED_FOLD_CHANGE = 2


def slide() -> AnnData:
    """Simulate a slide of pancreas, with leak between cells and with planted neighbour-dependent genes.

    It is not a measurement. Cells of :func:`pancreas` are placed in and around islets, and their counts are drawn again
    on a panel of marker genes. Each cell then gains 2 to 10% of each neighbour's molecules, depending on the gene.

    Returns
    -------
    Counts in `X`, micrometres in ``.obsm["spatial"]``, and ``cell_type`` in `.obs`. A gene that is doubled in one type
    when it touches another has the two in ``.var["planted"]`` and ``.var["planted_neighbor"]``; ``.var["leak"]`` has
    each gene's rate.
    """
    cells = pancreas()
    rng = np.random.default_rng(0)
    positions = _draw_positions(rng)
    cell_types = _draw_cell_types(positions, rng)
    cell_count = len(positions)
    graph = build_contact_graph(positions, np.zeros(cell_count, dtype=int), np.array([_CONTACT_RADIUS]), 1)

    rows_by_type = {name: np.flatnonzero(cells.obs["cell_type"] == name) for name in _TYPE_FREQUENCIES}
    genes = _select_gene_panel(cells, rows_by_type)
    source_counts = csr_array(cells.X[:, cells.var_names.get_indexer(genes)])
    rates = _draw_rates(source_counts, rows_by_type, cell_types, rng)
    for effect in _PLANTED_EFFECTS:
        is_in_contact = (cell_types == effect.cell_type) & (graph @ (cell_types == effect.neighbor_type) > 0)
        rates[np.ix_(is_in_contact, genes.get_indexer(effect.genes))] *= _PLANTED_FOLD_CHANGE

    spillover_rates = rng.uniform(*_SPILLOVER_BOUNDS, len(genes))
    counts = rng.poisson(rates * rng.lognormal(np.log(_MEDIAN_DEPTH), _LOG_DEPTH_SD, (cell_count, 1)))
    counts += rng.poisson(graph @ counts * spillover_rates)

    obs_names = [f"simulated_cell_{index}" for index in range(cell_count)]
    obs = pd.DataFrame({"cell_type": cell_types, "sample": "simulated"}, obs_names, dtype="category")
    var = pd.DataFrame({"leak": spillover_rates}, genes)
    type_by_gene = {gene: effect.cell_type for effect in _PLANTED_EFFECTS for gene in effect.genes}
    neighbor_by_gene = {gene: effect.neighbor_type for effect in _PLANTED_EFFECTS for gene in effect.genes}
    var["planted"] = pd.Categorical(genes.map(type_by_gene))
    var["planted_neighbor"] = pd.Categorical(genes.map(neighbor_by_gene))
    description = (
        "Simulated from cells of Baron et al. 2016: the positions, the leak and the planted genes are not real."
    )
    return AnnData(
        to_anndata_sparse(counts.astype(np.float32)),
        obs,
        var,
        {"description": description},
        obsm={"spatial": positions},
    )


def _draw_positions(rng: np.random.Generator) -> np.ndarray:
    """Return the points of a staggered grid with Gaussian noise, in micrometers."""
    rows, columns = np.divmod(np.arange(_CELLS_PER_SIDE**2), _CELLS_PER_SIDE)
    grid = np.column_stack([columns + rows % 2 / 2, rows])
    return _GRID_SPACING * (grid + rng.normal(0, _POSITION_SD, grid.shape))


def _draw_cell_types(positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw the centers of the islets, and then each cell's type by `_TYPE_FREQUENCIES`."""
    islet_centers = rng.uniform(0, _CELLS_PER_SIDE * _GRID_SPACING, (_ISLET_COUNT, 1, 2))
    is_exocrine = np.linalg.norm(positions - islet_centers, axis=2).min(axis=0) > _ISLET_RADIUS
    cumulative_frequencies = np.cumsum(list(_TYPE_FREQUENCIES.values()), axis=0)[:, is_exocrine.astype(int)]
    type_indices = (cumulative_frequencies < rng.random(len(positions))).sum(axis=0)
    return np.array(list(_TYPE_FREQUENCIES))[type_indices]


def _select_gene_panel(cells: AnnData, rows_by_type: dict[str, np.ndarray]) -> pd.Index:
    """Return the planted genes, and each type's markers that are below `_MAX_GENE_FRACTION`."""
    profiles = np.array([estimate_mean_profile(cells.X[rows]) for rows in rows_by_type.values()])
    scores = np.sqrt(profiles) * np.log(profiles / profiles.mean(axis=0))
    scores[:, profiles.max(axis=0) >= _MAX_GENE_FRACTION] = 0
    markers = cells.var_names[np.argsort(-scores, axis=1, kind="stable")[:, :_MARKERS_PER_TYPE].ravel()]
    planted_genes = [gene for effect in _PLANTED_EFFECTS for gene in effect.genes]
    return pd.Index(sorted({*markers, *planted_genes}))


def _draw_rates(
    source_counts: csr_array, rows_by_type: dict[str, np.ndarray], cell_types: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return cells x genes: the average of the profiles of a cell's type and of a random source cell of that type."""
    rates = np.zeros((len(cell_types), source_counts.shape[1]))
    for name, rows in rows_by_type.items():
        has_type = cell_types == name
        sampled_counts = source_counts[rng.choice(rows, has_type.sum())]
        cell_term = 0.5 * sampled_counts.toarray() / np.maximum(compute_depths(sampled_counts), 1)[:, None]
        rates[has_type] = cell_term + 0.5 * estimate_mean_profile(source_counts[rows])
    return rates
