"""Cell states: coordinates on the principal components of one cell type.

For cell i with depth n_i, and gene g with the fraction p_g of all molecules, the components are those of::

    r_ig = clip((x_ig - n_i p_g) / sqrt(n_i p_g), -max_residual, max_residual) / sqrt(n_i)

These are Poisson Pearson residuals (Lause, Berens and Kobak 2021, Genome Biology). The division by sqrt(n_i) makes
their expectation independent of the depth.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from .._parallel.threads import split_range
from .._stats.counts import compute_depths, compute_gene_totals, select_detected_genes, select_evenly_spaced
from .parameters import DEFAULT_STATE_PARAMETERS, StateParameters

_CELLS_PER_BLOCK = 1024
_POWER_ITERATIONS = 7
# Part of the definition of the reported `compute_state_recovery`.
_RECOVERY_COMPONENTS = 5


@dataclass(frozen=True)
class StateSpace:
    """The principal components of one cell type, over the gene indices `genes`."""

    genes: np.ndarray
    gene_fractions: np.ndarray
    residual_means: np.ndarray
    components: np.ndarray
    singular_values: np.ndarray
    parameters: StateParameters

    @classmethod
    def fit(cls, counts: csr_array, parameters: StateParameters = DEFAULT_STATE_PARAMETERS) -> Self:
        """Compute the components from up to `max_fit_cells` rows of `counts`."""
        # scikit-learn is slow to import, and reading a result does not need it.
        from sklearn.utils.extmath import randomized_svd

        counts = counts[select_evenly_spaced(counts.shape[0], parameters.max_fit_cells)]
        genes = select_detected_genes([counts], parameters.max_genes)
        totals = compute_gene_totals(counts)
        gene_fractions = (totals[genes] / totals.sum()).astype(np.float32)
        residuals = _compute_residuals(counts, genes, gene_fractions, parameters.max_residual)
        residual_means = residuals.mean(axis=0)
        residuals -= residual_means
        rank = max(1, min(parameters.max_components, min(residuals.shape) - 1))
        # The seed only initializes the power iteration, so it is fixed.
        _, singular_values, components = randomized_svd(residuals, rank, n_iter=_POWER_ITERATIONS, random_state=0)
        return cls(genes, gene_fractions, residual_means, components, singular_values, parameters)

    @property
    def informative_component_count(self) -> int:
        """The number of singular values above the noise level, which the last one estimates. At least 1."""
        threshold = self.parameters.min_singular_value_ratio * self.singular_values[-1]
        return max(int(np.sum(self.singular_values > threshold)), 1)

    def transform(self, counts: csr_array) -> np.ndarray:
        """Return the states of the rows of `counts`, as cells x components."""
        return np.vstack([self._project_block(counts[rows]) for rows in split_range(counts.shape[0], _CELLS_PER_BLOCK)])

    def _project_block(self, counts: csr_array) -> np.ndarray:
        residuals = _compute_residuals(counts, self.genes, self.gene_fractions, self.parameters.max_residual)
        return (residuals - self.residual_means) @ self.components.T


def _compute_residuals(
    counts: csr_array, genes: np.ndarray, gene_fractions: np.ndarray, max_residual: float
) -> np.ndarray:
    cell_depths = np.maximum(compute_depths(counts), 1).astype(np.float32)[:, None]
    expected = cell_depths * gene_fractions
    residuals = counts[:, genes].toarray().astype(np.float32, copy=False)
    residuals -= expected
    residuals /= np.sqrt(expected, out=expected)
    np.clip(residuals, -max_residual, max_residual, out=residuals)
    residuals /= np.sqrt(cell_depths)
    return residuals


def compute_state_recovery(true_states: np.ndarray, matched_states: np.ndarray) -> float:
    """Return the Pearson correlation of true and matched states, averaged over the first `_RECOVERY_COMPONENTS`."""
    true_centered = _center_leading_components(true_states)
    matched_centered = _center_leading_components(matched_states)
    norm_products = np.sqrt((true_centered**2).sum(axis=0) * (matched_centered**2).sum(axis=0))
    return float(np.mean((true_centered * matched_centered).sum(axis=0) / np.maximum(norm_products, 1e-30)))


def _center_leading_components(states: np.ndarray) -> np.ndarray:
    leading = states.astype(np.float64)[:, :_RECOVERY_COMPONENTS]
    return leading - leading.mean(axis=0)
