"""Variance-stabilized residuals, which depend on one cell and its sample's mean alone."""

import numpy as np
from scipy import sparse

from .gene_selection import GeneSelection
from .parameters import DiscoveryParameters


def compute_cell_weights(sizes: np.ndarray, median_size: float) -> np.ndarray:
    """Return sqrt(s / (s + median s)): a cell's signal grows with its size s until biological noise dominates."""
    return np.sqrt(sizes / (sizes + median_size)).astype(np.float32)


def compute_residuals(
    counts: sparse.csr_array,
    sizes: np.ndarray,
    sample: np.ndarray,
    selection: GeneSelection,
    parameters: DiscoveryParameters,
) -> np.ndarray:
    """Return the residuals of cells x modeled genes `counts`, scaled in each cell to a root mean square of 1.

    With count x, expected count m and gamma shape a, the residual is

        (log(1 + x / a) - log(1 + m / a)) sqrt(a (a + m) / (m + floor)),

    the Pearson residual of a negative binomial (Lause, Berens and Kobak 2021, Genome Biol 22:258) to first order, with
    a shorter tail. Scaling each cell is the spatial sign (Visuri, Koivunen and Oja 2000, J Stat Plan Inference 91:557):
    no noisy cell or plate of amplified reads dominates a correlation.
    """
    shape = np.float32(parameters.gamma_shape)
    expected = selection.sample_rates[sample] * sizes[:, None].astype(np.float32)
    logs = counts.astype(np.float32)
    logs.data = np.log1p(logs.data / shape)
    residuals = logs.toarray()
    residuals -= np.log1p(expected / shape)
    residuals *= np.sqrt((shape + expected) / (expected + np.float32(parameters.variance_floor)))
    mean_squares = np.einsum("cg,cg->c", residuals, residuals) / max(residuals.shape[1], 1)
    residuals /= np.sqrt(np.maximum(mean_squares, 1e-12))[:, None]
    return residuals
