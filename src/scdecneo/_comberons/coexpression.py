"""The co-expression test: partial correlations of genes within strata, such as samples, pooled over the strata.

In each stratum s, every gene is regressed on sequencing depth and any covariates. With the correlation ``r_s(g, h)`` of
the residuals and their degrees of freedom ``d_s``, and sums over the strata and the pairs of a set of genes::

    P = sum(d_s * r_s(g, h)),    W = sum(d_s),    mean correlation = P / W,    z = P / sqrt(W)

Under permutation of the cells within a stratum, ``r_s`` has mean 0 and variance ``1 / d_s``, and different pairs are
uncorrelated, so no permutations are drawn. The p-value tests a mean correlation of at most
`ComberonThresholds.negligible_correlation`, and corrects for the skewness of P by a cube-root transformation (Wilson
and Hilferty 1931, PNAS).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy import linalg, sparse, special, stats

from .._io.schema import Stored
from .._parallel.threads import split_range
from .._stats.gram import add_gram, symmetrize_triangle
from .._stats.transforms import apply_wilson_hilferty
from .parameters import DEFAULT_THRESHOLDS, ComberonThresholds

_CELLS_PER_BLOCK = 2000
# A residual sum of squares below this fraction of the total is rounding error: the regression fits the gene exactly.
_RESIDUAL_TOLERANCE = 1e-6
# The residual effect of depth correlates a gene with a sum of others by about this much, at any number of cells.
_NEGLIGIBLE_WITH_SUM = 0.015
_MIN_DOF = 3
_CELLS_PER_DEPTH_TERM = 25


class Strata(NamedTuple):
    """Expression values of cells that are grouped into strata."""

    # Cells x genes.
    values: sparse.csr_array
    # Cells x (number of detected genes, their mean value).
    depth: np.ndarray
    stratum: np.ndarray
    # A gene is used in a stratum if it is detected in this fraction of its cells, and in the minimum number below.
    min_fraction: float
    covariates: np.ndarray
    min_detected_cells: int


class CoexpressionTest(NamedTuple):
    """The result of the test of one set of genes."""

    mean_correlation: float
    z: float
    pvalue: float


class _PairSums(NamedTuple):
    """Per gene: P and W of the module docstring, over its pairs with the other genes of a set."""

    products: np.ndarray
    weights: np.ndarray


class _StratumRegression(NamedTuple):
    """The regression of all genes on depth and covariates in one stratum."""

    stratum: int
    cells: np.ndarray
    dof: int
    # The genes that are used in this stratum.
    gene_mask: np.ndarray
    values: sparse.csr_array
    # The orthonormal regressors (cells x terms), and their coefficients (terms x genes).
    basis: np.ndarray
    coefficients: np.ndarray
    # Per gene: 1 / the norm of its residuals, or 0 outside `gene_mask`.
    scale: np.ndarray

    def iter_residuals(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield blocks of cell indices with their residuals (cells x genes), which have norm 1 over the stratum."""
        for block in split_range(len(self.cells), _CELLS_PER_BLOCK):
            yield self.cells[block], (self.values[block].toarray() - self.basis[block] @ self.coefficients) * self.scale


def _build_nuisance_basis(depth: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of `covariates` and of polynomials of two measures of `depth`."""
    logs = np.log(depth)
    spread = logs.std(axis=0)
    a, b = np.where(spread > 1e-5, (logs - logs.mean(axis=0)) / np.maximum(spread, 1e-5), 0).T
    terms = [np.ones_like(a), a, b, a * a, b * b, a * b, a**3, b**3, a**4, b**4]
    return linalg.orth(np.column_stack([*terms[: max(3, len(a) // _CELLS_PER_DEPTH_TERM)], covariates]), rcond=1e-6)


def compute_z_with_sum(correlation: np.ndarray, cell_count: float) -> np.ndarray:
    """Return the z of each gene's `correlation` with a sum of other genes in `cell_count` cells."""
    return correlation / np.sqrt(1 / cell_count + _NEGLIGIBLE_WITH_SUM**2)


def _iter_regressions(strata: Strata) -> Iterator[_StratumRegression]:
    """Yield the regression of each stratum that has enough degrees of freedom. Cells without counts are ignored."""
    nonempty_cells = np.flatnonzero(strata.depth[:, 0] > 0)
    nonempty_cells = nonempty_cells[np.argsort(strata.stratum[nonempty_cells], kind="stable")]
    stratum_ids, starts = np.unique(strata.stratum[nonempty_cells], return_index=True)
    for stratum, cells in zip(stratum_ids.tolist(), np.split(nonempty_cells, starts[1:]), strict=False):
        basis = _build_nuisance_basis(strata.depth[cells], strata.covariates[cells])
        dof = len(cells) - basis.shape[1]
        if dof < _MIN_DOF:
            continue
        values = strata.values[cells].astype(np.float64)
        coefficients = (values.T @ basis).T
        sum_of_squares = np.bincount(values.indices, values.data**2, minlength=values.shape[1])
        residual_sum_of_squares = sum_of_squares - (coefficients**2).sum(axis=0)
        min_detected = max(strata.min_detected_cells, strata.min_fraction * len(cells) - 1e-9)
        is_detected = values.count_nonzero(axis=0) >= min_detected
        gene_mask = is_detected & (residual_sum_of_squares > _RESIDUAL_TOLERANCE * sum_of_squares)
        scale = np.where(gene_mask, 1 / np.sqrt(np.maximum(residual_sum_of_squares, 1e-300)), 0)
        yield _StratumRegression(stratum, cells, dof, gene_mask, values, basis, coefficients, scale)


def _compute_log_pvalue(product_sum: float, weight: float, dof: float, thresholds: ComberonThresholds) -> float:
    """Return the log upper tail probability of P = `product_sum`, given W = `weight`.

    P has the skewness of the variance of a sum of genes, which is chi-squared with `dof` degrees of freedom.
    """
    z = (product_sum - thresholds.negligible_correlation * weight) / np.sqrt(weight)
    return float(stats.norm.logsf(apply_wilson_hilferty(z, np.sqrt(8 / dof))))


@dataclass(frozen=True)
class Coexpression:
    """Correlations pooled over strata, from which any set of genes can be tested."""

    # Genes x genes: the sum over strata of the correlation times the degrees of freedom, with 0 on the diagonal.
    products: Annotated[np.ndarray, Stored("products")]
    # Strata x genes: whether the gene is used in the stratum.
    expressed_mask: Annotated[np.ndarray, Stored("present")]
    # Per stratum: the residual degrees of freedom.
    dof: Annotated[np.ndarray, Stored("freedom")]

    @classmethod
    def from_strata(cls, strata: Strata) -> Coexpression:
        """Compute the correlations within each stratum, and pool them."""
        n_genes = strata.values.shape[1]
        products = np.zeros((n_genes, n_genes), dtype=np.float32)
        gene_masks = []
        dofs = []
        for regression in _iter_regressions(strata):
            gene_masks.append(regression.gene_mask)
            dofs.append(regression.dof)
            for _, residuals in regression.iter_residuals():
                add_gram(products, residuals * np.sqrt(regression.dof))
        np.fill_diagonal(products, 0)
        return cls(
            products=symmetrize_triangle(products),
            expressed_mask=np.array(gene_masks, dtype=bool).reshape(-1, n_genes),
            dof=np.array(dofs, dtype=float),
        )

    def _sum_over_pairs(self, gene_mask: np.ndarray) -> _PairSums:
        n_other_genes = self.expressed_mask[:, gene_mask].sum(axis=1, keepdims=True) - gene_mask
        return _PairSums(
            products=self.products[:, gene_mask].sum(axis=1, dtype=np.float64),
            weights=self.dof @ np.where(self.expressed_mask, n_other_genes, 0),
        )

    def compute_mean_correlations(self, gene_mask: np.ndarray) -> np.ndarray:
        """Return each gene's mean correlation with the other genes in `gene_mask`, or 0 without a common stratum."""
        sums = self._sum_over_pairs(gene_mask)
        return sums.products / np.maximum(sums.weights, 1)

    def correlate_with_sum(self, gene_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each gene's correlation with the sum of the other genes in `gene_mask`, and the z of that.

        For k other genes with the mean correlation c among them, it is the gene's mean correlation with them times
        ``sqrt(k / (1 + (k - 1) * c))``.
        """
        sums = self._sum_over_pairs(gene_mask)
        weights = np.maximum(sums.weights, 1)
        n_other_genes = np.maximum(gene_mask.sum() - gene_mask, 1)
        set_correlation = max(sums.products[gene_mask].sum() / max(sums.weights[gene_mask].sum(), 1), 0)
        correlation = sums.products / weights * np.sqrt(n_other_genes / (1 + (n_other_genes - 1) * set_correlation))
        return correlation, correlation / np.sqrt(n_other_genes / weights + _NEGLIGIBLE_WITH_SUM**2)

    def get_pair_correlations(self, genes: np.ndarray) -> np.ndarray:
        """Return the correlation matrix of `genes`, with NaN on the diagonal and for pairs without a common stratum."""
        weights = (self.expressed_mask[:, genes].T * self.dof) @ self.expressed_mask[:, genes]
        np.fill_diagonal(weights, 0)
        return self.products[np.ix_(genes, genes)] / np.where(weights > 0, weights, np.nan)

    def select_candidates(
        self, frequent_mask: np.ndarray, thresholds: ComberonThresholds = DEFAULT_THRESHOLDS
    ) -> np.ndarray:
        """Return the mask of the genes of a peak that are tested together, which is usually `frequent_mask`.

        If that has more than `thresholds.max_unpruned_fraction` of all genes, those with the lowest z are removed
        until each remaining gene is significantly correlated with the others.
        """
        gene_mask = frequent_mask.copy()
        if frequent_mask.mean() <= thresholds.max_unpruned_fraction:
            return gene_mask
        min_z = special.ndtri(thresholds.pruning_quantile)
        while True:
            sums = self._sum_over_pairs(gene_mask)
            z = sums.products / np.sqrt(np.maximum(sums.weights, 1))
            failing_genes = np.flatnonzero(gene_mask & (z < min_z))
            if not len(failing_genes):
                return gene_mask
            n_removed = 1 + len(failing_genes) // thresholds.pruning_batch_divisor
            gene_mask[failing_genes[np.argsort(z[failing_genes])[:n_removed]]] = False

    def test_gene_set(
        self, gene_mask: np.ndarray, thresholds: ComberonThresholds = DEFAULT_THRESHOLDS
    ) -> CoexpressionTest:
        """Test the mean correlation of the genes in `gene_mask`.

        The p-value has a Bonferroni correction for all gene sets of that size, so it holds however they were selected.
        """
        sums = self._sum_over_pairs(gene_mask)
        # Each pair is in the sums of both of its genes.
        product_sum = float(sums.products[gene_mask].sum()) / 2
        weight = float(sums.weights[gene_mask].sum()) / 2
        if not weight:
            return CoexpressionTest(mean_correlation=0.0, z=0.0, pvalue=1.0)
        set_size = int(gene_mask.sum())
        n_genes = len(gene_mask)
        # The logarithm of the binomial coefficient.
        log_n_sets = -np.log(n_genes + 1) - special.betaln(set_size + 1, n_genes - set_size + 1)
        log_pvalue = _compute_log_pvalue(product_sum, weight, weight / special.comb(set_size, 2), thresholds)
        return CoexpressionTest(
            mean_correlation=product_sum / weight,
            z=product_sum / np.sqrt(weight),
            pvalue=float(np.exp(min(0, log_n_sets + log_pvalue))),
        )


def compute_held_out_pvalue(
    strata: Strata, unit_of_cell: np.ndarray, gene_sets: np.ndarray, thresholds: ComberonThresholds
) -> float:
    """Test each cell on the genes that were selected without its unit: the mask `gene_sets` (units x genes)."""
    in_any_set = gene_sets.any(axis=0)
    product_sum = 0.0
    weight = 0.0
    dof = 0.0
    for regression in _iter_regressions(strata._replace(values=strata.values[:, in_any_set])):
        dof_per_cell = regression.dof / len(regression.cells)
        for cells, residuals in regression.iter_residuals():
            is_selected = gene_sets[:, in_any_set][unit_of_cell[cells]] & regression.gene_mask
            np.copyto(residuals, 0, where=~is_selected)
            product_sum += regression.dof * (residuals.sum(axis=1) ** 2 - (residuals**2).sum(axis=1)).sum() / 2
            n_pairs = special.comb(is_selected.sum(axis=1), 2)
            weight += dof_per_cell * n_pairs.sum()
            dof += dof_per_cell * (n_pairs > 0).sum()
    if not weight:
        return 1.0
    # Each unit affects the selection for the other units. That leaves the mean at 0, and at most doubles the variance.
    return float(np.exp(_compute_log_pvalue(product_sum / 2, weight / 2, dof / 2, thresholds)))
