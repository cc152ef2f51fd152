"""Denoised expression profiles of one partner's singlets, from a ridge-penalized Poisson regression.

With n_i the depth of cell i and z_i its standardized state (see `states`), the count of gene g follows::

    x_ig ~ Poisson(n_i exp(a_g + b_g . z_i)),    b_g ~ Normal(0, I / ridge_penalty)

The log profile of cell i is then ``intercept + loadings @ coordinates[i]``. Because that has a low rank, scoring a
doublet against every singlet takes a few dozen products per singlet.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from .._parallel.threads import map_in_threads, split_range
from .._stats.counts import (
    DOUBLETS_PER_BLOCK,
    compute_depth_cap_factors,
    compute_depths,
    estimate_mean_profile,
    select_evenly_spaced,
)
from .._stats.sums import scale_rows
from .parameters import DEFAULT_PROFILE_PARAMETERS, ProfileParameters
from .states import StateSpace

_GENES_PER_BLOCK = 512
_NEWTON_STEPS = 8
_INTERCEPT_PENALTY = 1e-6
# Added to the Hessian's diagonal, relative to its first entry. Without it, float32 rounding can make the Hessian of a
# highly expressed gene singular.
_RELATIVE_DAMPING = 1e-5
# A Newton step overshoots if it increases a cell's log rate by much more than 1, so it is shortened to this increase.
_MAX_LOG_RATE_INCREASE = 2


@dataclass(frozen=True)
class Profiles:
    """The log-linear model of one partner's singlets, and their `mean` profile.

    The last column of `loadings` is 1 and the last of `coordinates` is minus the log of the normalizing constant, so
    every profile sums to 1.
    """

    mean: np.ndarray
    intercept: np.ndarray
    loadings: np.ndarray
    coordinates: np.ndarray

    @classmethod
    def fit(cls, counts: csr_array, parameters: ProfileParameters = DEFAULT_PROFILE_PARAMETERS) -> Self:
        """Regress each gene of the state space on the cells' states. Other genes keep their mean rate."""
        counts = scale_rows(counts, compute_depth_cap_factors(counts, parameters.max_depth_ratio))
        space = StateSpace.fit(counts, parameters.states)
        states = _compute_standardized_states(counts, space, parameters)

        mean = estimate_mean_profile(counts)
        intercept = np.log(mean).astype(np.float32)
        loadings = np.zeros((len(mean), states.shape[1] + 1), np.float32)
        loadings[:, -1] = 1
        training_rows = select_evenly_spaced(counts.shape[0], parameters.states.max_fit_cells)
        training_cells = counts[training_rows]
        training_counts = training_cells[:, space.genes].tocsc()
        training_depths = compute_depths(training_cells)
        for block in split_range(len(space.genes), _GENES_PER_BLOCK):
            coefficients = fit_poisson_regression(
                training_counts[:, block].toarray(), states[training_rows], training_depths, parameters.ridge_penalty
            )
            intercept[space.genes[block]] = coefficients[:, 0]
            loadings[space.genes[block], :-1] = coefficients[:, 1:]

        normalizers = _compute_normalizers(intercept, loadings, states, space.genes)
        coordinates = np.column_stack([states, -np.log(normalizers)]).astype(np.float32)
        return cls(mean, intercept, loadings, coordinates)


def fit_profiles(
    singlets: Sequence[csr_array],
    n_jobs: int | None = None,
    parameters: ProfileParameters = DEFAULT_PROFILE_PARAMETERS,
) -> list[Profiles]:
    """Fit the profiles of each partner's `singlets`."""
    return map_in_threads(partial(Profiles.fit, parameters=parameters), singlets, n_jobs)


def _compute_standardized_states(counts: csr_array, space: StateSpace, parameters: ProfileParameters) -> np.ndarray:
    """Return the cells' coordinates on the informative components, in standard deviations."""
    supported_rank = max(counts.shape[0] // parameters.min_cells_per_component, 1)
    rank = min(space.informative_component_count, parameters.max_rank, supported_rank)
    states = space.transform(counts)[:, :rank]
    return np.clip(states / np.maximum(states.std(axis=0), 1e-6), -parameters.max_state_z, parameters.max_state_z)


def _compute_normalizers(
    intercept: np.ndarray, loadings: np.ndarray, states: np.ndarray, modeled_genes: np.ndarray
) -> np.ndarray:
    """Return each cell's sum of rates over all genes. Only the `modeled_genes` depend on its state."""
    unmodeled_total = np.exp(np.delete(intercept, modeled_genes), dtype=np.float64).sum()
    modeled_intercept = intercept[modeled_genes]
    slopes = loadings[modeled_genes, :-1]
    modeled_totals = [
        np.exp(modeled_intercept + states[rows] @ slopes.T).sum(axis=1)
        for rows in split_range(len(states), DOUBLETS_PER_BLOCK)
    ]
    return np.concatenate(modeled_totals) + unmodeled_total


def fit_poisson_regression(
    counts: np.ndarray, states: np.ndarray, cell_depths: np.ndarray, ridge_penalty: float
) -> np.ndarray:
    """Fit every column of `counts` by damped Newton steps. Return genes x (intercept, slopes)."""
    design = np.column_stack([np.ones(len(states)), states]).astype(np.float32)
    gene_count = counts.shape[1]
    coefficient_count = design.shape[1]
    upper_rows, upper_columns = np.triu_indices(coefficient_count)
    design_products = design[:, upper_rows] * design[:, upper_columns]
    offset = np.log(np.maximum(cell_depths, 1)).astype(np.float32)
    penalty = np.r_[_INTERCEPT_PENALTY, np.full(coefficient_count - 1, ridge_penalty)]
    sufficient_statistics = counts.T.astype(np.float32) @ design

    coefficients = np.zeros((gene_count, coefficient_count))
    coefficients[:, 0] = np.log(np.maximum(sufficient_statistics[:, 0], 0.1) / np.exp(offset).sum())
    hessian = np.empty((gene_count, coefficient_count, coefficient_count))
    for _ in range(_NEWTON_STEPS):
        rates = np.exp(coefficients.astype(np.float32) @ design.T + offset)
        upper_triangle = rates @ design_products
        hessian[:, upper_rows, upper_columns] = upper_triangle
        hessian[:, upper_columns, upper_rows] = upper_triangle
        gradient = sufficient_statistics - rates @ design - penalty * coefficients
        damping = np.diag(penalty) + _RELATIVE_DAMPING * hessian[:, :1, :1] * np.eye(coefficient_count)
        step = np.linalg.solve(hessian + damping, gradient[..., None])[..., 0]
        log_rate_increase = (step.astype(np.float32) @ design.T).max(axis=1)
        coefficients += step / np.maximum(log_rate_increase / _MAX_LOG_RATE_INCREASE, 1)[:, None]
    return coefficients
