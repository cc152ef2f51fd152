"""The second pass over the cells: cross-products of residuals, per fold of donors.

The columns are the modeled genes and then one indicator per level of each annotation and, on a slide, the number of
contacts with each other cell type. With residuals Z and nuisance terms B of one stratum (a sample within a fold), the
products of the projected residuals are Z'Z - Z'B (B'B)^+ B'Z. Each of the three factors is a sum over cells, so memory
does not grow with the number of cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from ..._parallel.threads import call_with_serial_blas, split_range
from ..._stats.gram import add_gram, symmetrize_triangle
from ..._stats.molecules import invert_log1p
from ..._stats.sums import replace_values, scale_rows
from .gene_selection import GeneSelection
from .inputs import CellTable
from .parameters import DiscoveryParameters
from .residuals import compute_cell_weights, compute_residuals

DEPTH_TERM_COUNT = 7
# The cells whose residuals are dense at one time.
CELLS_PER_BLOCK = 1024


class ProductRequest(NamedTuple):
    """What the second pass needs besides the cells."""

    selection: GeneSelection
    # The number of levels of each annotation.
    level_counts: Sequence[int]
    # Modeled genes x foreign cell types or lineages: 1 for a marker.
    markers: np.ndarray
    log_base: float
    parameters: DiscoveryParameters


class StratumSums(NamedTuple):
    """B'B and B'Z of one stratum, and its number of cells."""

    term_products: np.ndarray
    mixed_products: np.ndarray
    cell_count: int


@dataclass
class CrossProducts:
    """Sums over cells, which add up over partitions with `+=`."""

    # By fold: the upper triangle of Z'Z.
    grams: dict[int, np.ndarray]
    # By fold and sample.
    strata: dict[tuple[int, int], StratumSums]
    # 3 x modeled genes: the sums of the residuals, of their squares and of their cubes.
    gene_moments: np.ndarray
    # The sums of the cell weights to the powers 0, 2 and 4.
    weight_moments: np.ndarray
    # 2 x marker sets: the sum of the squared excess of the markers' share, and of that times the log relative size.
    carrier_moments: np.ndarray

    def __iadd__(self, other: Self) -> Self:
        for fold, gram in other.grams.items():
            self.grams[fold] = self.grams[fold] + gram if fold in self.grams else gram
        for key, sums in other.strata.items():
            self.add_stratum(key, sums)
        self.gene_moments = self.gene_moments + other.gene_moments
        self.weight_moments = self.weight_moments + other.weight_moments
        self.carrier_moments = self.carrier_moments + other.carrier_moments
        return self

    def add_stratum(self, key: tuple[int, int], sums: StratumSums) -> None:
        """Add `sums` to those of the stratum `key`."""
        if key in self.strata:
            previous = self.strata[key]
            sums = StratumSums(
                previous.term_products + sums.term_products,
                previous.mixed_products + sums.mixed_products,
                previous.cell_count + sums.cell_count,
            )
        self.strata[key] = sums

    def compute_carrier_sizes(self) -> np.ndarray:
        """Return, for each marker set, the size of the cells that carry it as a multiple of their sample's."""
        return np.exp(self.carrier_moments[1] / np.maximum(self.carrier_moments[0], 1e-30))


class FoldProducts(NamedTuple):
    """The sufficient statistics of the model."""

    # Folds x columns x columns.
    grams: np.ndarray
    # Per fold: the degrees of freedom, reduced for unequal weights.
    effective_cells: np.ndarray
    # Per modeled gene; not negative.
    skewness: np.ndarray


def sum_products(chunks: Sequence[sparse.csc_array], cells: CellTable, request: ProductRequest) -> CrossProducts:
    """Return the sums over `cells`, whose log-normalized values are rows of `chunks`."""
    gene_count, marker_set_count = request.markers.shape
    products = CrossProducts({}, {}, np.zeros((3, gene_count)), np.zeros(3), np.zeros((2, marker_set_count)))

    def add_chunks() -> None:
        for chunk, chunk_cells in zip(chunks, cells.split_by_rows([chunk.shape[0] for chunk in chunks]), strict=True):
            if not len(chunk_cells.row):
                continue
            values = chunk[:, request.selection.columns][chunk_cells.row].tocsr()
            linear = replace_values(values, invert_log1p(values.data, request.log_base))
            counts = scale_rows(linear, 1 / chunk_cells.step)
            for fold in np.unique(chunk_cells.fold).tolist():
                indices = np.flatnonzero(chunk_cells.fold == fold)
                indices = indices[np.argsort(chunk_cells.sample[indices], kind="stable")]
                for block in split_range(len(indices), CELLS_PER_BLOCK):
                    _add_block(products, counts[indices[block]], chunk_cells.select_cells(indices[block]), request)

    call_with_serial_blas(add_chunks)
    return products


def _add_block(products: CrossProducts, counts: sparse.csr_array, cells: CellTable, request: ProductRequest) -> None:
    """Add `cells`, which are of one fold and sorted by sample, to `products`."""
    selection = request.selection
    fold = int(cells.fold[0])
    weights = compute_cell_weights(cells.size, selection.median_size)
    residuals = compute_residuals(counts, cells.size, cells.sample, selection, request.parameters)
    indicators = [cells.labels[:, index, None] == np.arange(count) for index, count in enumerate(request.level_counts)]
    values = np.hstack([residuals, *indicators, cells.contacts.toarray()], dtype=np.float32)
    values *= weights[:, None]
    if fold not in products.grams:
        products.grams[fold] = np.zeros((values.shape[1],) * 2, dtype=np.float32)
    add_gram(products.grams[fold], values)
    products.gene_moments += _sum_powers(values[:, : len(selection.columns)])
    products.weight_moments += [(weights.astype(np.float64) ** power).sum() for power in (0, 2, 4)]

    sample_sizes = selection.sample_sizes[cells.sample]
    shares = counts @ request.markers / cells.size[:, None]
    excess = np.maximum(shares - selection.sample_rates[cells.sample] @ request.markers, 0) ** 2
    products.carrier_moments += [excess.sum(axis=0), np.log(cells.size / sample_sizes) @ excess]

    depth_terms = build_depth_terms(cells.size, cells.detected_genes, sample_sizes)
    terms = np.hstack([cells.covariates, depth_terms]) * weights[:, None]
    samples, starts = np.unique(cells.sample, return_index=True)
    for sample, basis, rows in zip(samples, np.split(terms, starts[1:]), np.split(values, starts[1:]), strict=True):
        products.add_stratum((fold, int(sample)), StratumSums(basis.T @ basis, basis.T @ rows, len(basis)))


def _sum_powers(values: np.ndarray) -> np.ndarray:
    squares = values * values
    return np.array([power.sum(axis=0, dtype=np.float64) for power in (values, squares, squares * values)])


def build_depth_terms(sizes: np.ndarray, detected: np.ndarray, sample_sizes: np.ndarray) -> np.ndarray:
    """Return cells x `DEPTH_TERM_COUNT` polynomial terms of size and complexity, the most important first."""
    size = np.log(sizes / sample_sizes)
    complexity = np.log(detected / sample_sizes)
    return np.column_stack([np.ones_like(size), size, complexity, size**2, size * complexity, complexity**2, size**3])


def project_nuisance(products: CrossProducts, fold_count: int, parameters: DiscoveryParameters) -> FoldProducts:
    """Regress covariates and depth out within each stratum. This empties `products.grams`, to free its memory."""
    column_count = len(next(iter(products.grams.values())))
    grams = np.zeros((fold_count, column_count, column_count), dtype=np.float32)
    freedom = np.zeros(fold_count)
    for fold in sorted(products.grams):
        projections = [np.zeros((0, column_count))]
        for key in sorted(key for key in products.strata if key[0] == fold):
            projections.append(_project_stratum(products.strata[key], parameters))
            freedom[fold] += products.strata[key].cell_count - len(projections[-1])
        stacked = np.vstack(projections).astype(np.float32)
        np.subtract(symmetrize_triangle(products.grams.pop(fold)), stacked.T @ stacked, out=grams[fold])
    cell_count, second, fourth = np.maximum(products.weight_moments, 1e-12)
    mean, square, cube = products.gene_moments / cell_count
    skewness = (cube - 3 * mean * square + 2 * mean**3) / np.maximum(square - mean**2, 1e-12) ** 1.5
    # Kish's effective sample size (Survey Sampling, 1965).
    effective_cells = freedom * second**2 / (cell_count * fourth)
    return FoldProducts(grams, effective_cells, np.maximum(skewness, 0).astype(np.float32))


def _project_stratum(sums: StratumSums, parameters: DiscoveryParameters) -> np.ndarray:
    """Return rank x columns: the coordinates of the residuals in an orthonormal basis of the nuisance terms."""
    depth_term_count = min(1 + sums.cell_count // parameters.cells_per_depth_term, DEPTH_TERM_COUNT)
    term_count = len(sums.term_products) - DEPTH_TERM_COUNT + depth_term_count
    eigenvalues, eigenvectors = np.linalg.eigh(sums.term_products[:term_count, :term_count])
    is_positive = eigenvalues > 1e-10 * eigenvalues[-1]
    return (eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive])).T @ sums.mixed_products[:term_count]
