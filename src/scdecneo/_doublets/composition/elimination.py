"""Backward elimination of cell types from a multinomial mixture (see `mixture`).

With f the fitted fractions and I their observed Fisher information, each step drops the type k with the lowest::

    f_k^2 / (2 (I^-1)_kk) + log_prior_k

The first term is half the Wald statistic, which approximates the log-likelihood that is lost without the type. Of two
similar types that explain the same cell, each has a low statistic; after one is dropped, the other gets its molecules.
The prior decides where the counts do not.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..._parallel.threads import kernel
from ..._stats.counts import compute_depths
from ..mixture import fit_fractions


class EliminationPath(NamedTuple):
    """The nested models of each row."""

    # Rows x ranks: type indices, in the reverse order of their elimination.
    types: np.ndarray
    # Rows x models x ranks: the fractions in the models of the first 1, 2, ... types.
    fractions: np.ndarray
    # Rows x (ranks - 1): the log-likelihood that the second, third and later types add to the preceding model.
    log_likelihood_gains: np.ndarray
    depths: np.ndarray


def eliminate_types(counts: csr_array, rates: np.ndarray, log_prior: np.ndarray, max_types: int) -> EliminationPath:
    """Fit all types, keep each row's `max_types` largest, and drop one at a time. `rates` is types x stored entries."""
    row_count = counts.shape[0]
    rows = np.arange(row_count)
    rates = np.ascontiguousarray(rates, np.float32)
    rank_count = min(max_types, len(rates))
    types = np.argsort(-fit_fractions(counts, rates).fractions, axis=1, kind="stable")[:, :rank_count]
    fractions = np.zeros((row_count, rank_count, rank_count))
    log_likelihoods = np.zeros((row_count, rank_count))
    for last_rank in reversed(range(rank_count)):
        active_types = types[:, : last_rank + 1].copy()
        active_rates = _gather_rates(counts.indptr, rates, active_types)
        fit = fit_fractions(counts, active_rates)
        fractions[:, last_rank, : last_rank + 1] = fit.fractions
        log_likelihoods[:, last_rank] = fit.log_likelihood
        if last_rank == 0:
            break
        if last_rank == 1:
            # Of the last two types, drop the one with the lower likelihood as the only type.
            single_type_fits = [fit_fractions(counts, type_rates[None]).log_likelihood for type_rates in active_rates]
            dropped_rank = np.argmin(single_type_fits, axis=0)
        else:
            scores = _estimate_likelihood_losses(counts, active_rates, fit.fractions) + log_prior[active_types]
            dropped_rank = scores.argmin(axis=1)
        # Swap the dropped type with the last active one.
        dropped_types = types[rows, dropped_rank]
        types[rows, dropped_rank] = types[rows, last_rank]
        types[rows, last_rank] = dropped_types
        dropped_fractions = fractions[rows, :, dropped_rank]
        fractions[rows, :, dropped_rank] = fractions[rows, :, last_rank]
        fractions[rows, :, last_rank] = dropped_fractions
    return EliminationPath(types, fractions, np.maximum(np.diff(log_likelihoods, axis=1), 0), compute_depths(counts))


def _estimate_likelihood_losses(counts: csr_array, rates: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return half the Wald statistic of each fraction. It underestimates the loss for a type with exclusive genes."""
    information = _compute_fisher_information(counts.indptr, counts.data, rates, fractions)
    information += (1e-7 * information + 1e-9) * np.eye(len(rates))
    return fractions**2 / np.linalg.inv(information).diagonal(axis1=1, axis2=2) / 2


@kernel
def _gather_rates(indptr: np.ndarray, rates: np.ndarray, types: np.ndarray) -> np.ndarray:
    """Return ranks x stored entries: at the entries of each row, the `rates` of that row's `types`."""
    gathered_rates = np.empty((types.shape[1], rates.shape[1]), dtype=np.float32)
    for row in range(len(types)):
        start = indptr[row]
        stop = indptr[row + 1]
        for rank in range(types.shape[1]):
            gathered_rates[rank, start:stop] = rates[types[row, rank], start:stop]
    return gathered_rates


@partial(kernel, fastmath=True)
def _compute_fisher_information(
    indptr: np.ndarray, values: np.ndarray, rates: np.ndarray, fractions: np.ndarray
) -> np.ndarray:
    """Return each row's observed information ``I_jk = sum_g x_g p_jg p_kg / (sum_l f_l p_lg)^2``."""
    information = np.zeros((len(fractions), len(rates), len(rates)))
    for row in range(len(fractions)):
        start = indptr[row]
        stop = indptr[row + 1]
        mixture_rates = np.full(stop - start, 1e-30)
        for k in range(len(rates)):
            mixture_rates += fractions[row, k] * rates[k, start:stop]
        weights = values[start:stop] / mixture_rates**2
        for j in range(len(rates)):
            for k in range(j + 1):
                first_rates = rates[j, start:stop]
                second_rates = rates[k, start:stop]
                total = 0.0
                for entry in range(len(weights)):
                    total += weights[entry] * first_rates[entry] * second_rates[entry]
                information[row, j, k] = total
                information[row, k, j] = total
    return information
