"""Multinomial mixtures of fixed expression profiles.

The counts x of one row follow ``x ~ Multinomial(n, sum_k f_k p_k)``, where p_k is the profile of component k and the
fractions f sum to 1. The fractions are fitted by expectation-maximization (EM), accelerated by SQUAREM (Varadhan and
Roland 2008, Scandinavian Journal of Statistics), because plain EM converges slowly for similar profiles.

The likelihood depends only on the detected genes. So `rates` is always components x stored entries of the count
matrix, and holds each component's probability of the entry's gene.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import xlogy
from scipy.stats import poisson

from .._parallel.threads import kernel, split_range
from .._stats.counts import DOUBLETS_PER_BLOCK, compute_depths
from .._stats.sums import repeat_per_entry, replace_values

_fastmath_kernel = partial(kernel, fastmath=True)

_MAX_SQUAREM_CYCLES = 25
# EM has converged when one step changes the fractions by less than this Euclidean distance.
_EM_TOLERANCE = 2e-5
_MAX_STEP_LENGTH = 50.0
# An extrapolated fraction is at least this multiple of its EM estimate, so that it stays positive.
_MIN_EXTRAPOLATION_RATIO = 0.1
_MIN_LOG_RATE = -40
# The divergence table is indexed by the square root of the rate, which resolves the steep increase near 0.
_TABLE_STEPS_PER_UNIT = 2048
_TABLE_MAX_SQRT_RATE = 6
_TABLE_MAX_COUNT = 89


class MixtureFit(NamedTuple):
    """The maximum likelihood `fractions` (rows x components), and each row's `log_likelihood`."""

    fractions: np.ndarray
    log_likelihood: np.ndarray


def compute_entry_rates(
    counts: csr_array, intercept: np.ndarray, loadings: np.ndarray, coordinates: np.ndarray
) -> np.ndarray:
    """Evaluate ``exp(intercept + loadings @ coordinates[row])`` at the stored entries of each row of `counts`."""
    products = _multiply_at_entries(
        counts.indptr.astype(np.int64),
        counts.indices,
        np.ascontiguousarray(loadings, np.float32),
        np.ascontiguousarray(coordinates, np.float32),
    )
    return np.exp(np.clip(products + intercept[counts.indices], _MIN_LOG_RATE, 0), dtype=np.float32)


def fit_fractions(counts: csr_array, rates: np.ndarray) -> MixtureFit:
    """Fit the mixing fractions of each row of `counts`."""
    rates = np.ascontiguousarray(rates, np.float32)
    values = np.ascontiguousarray(counts.data, np.float32)
    fractions, mixture_rates = _run_squarem(counts.indptr.astype(np.int64), values, rates)
    return MixtureFit(fractions, compute_log_likelihood(counts, mixture_rates))


def fit_molecules(counts: csr_array, profiles: np.ndarray, gene_weights: np.ndarray) -> np.ndarray:
    """Estimate each row's molecules from each of the `profiles`, with the likelihood weighted by `gene_weights`."""
    weighted_counts = replace_values(counts, counts.data * gene_weights[counts.indices].astype(np.float32))
    weight_per_molecule = profiles @ gene_weights
    weighted_profiles = (profiles * gene_weights / weight_per_molecule[:, None]).astype(np.float32)
    fractions = []
    for rows in split_range(counts.shape[0], DOUBLETS_PER_BLOCK):
        block = weighted_counts[rows]
        fractions.append(fit_fractions(block, weighted_profiles.take(block.indices, axis=1)).fractions)
    return np.vstack(fractions) * compute_depths(weighted_counts)[:, None] / weight_per_molecule


def compute_log_likelihood(counts: csr_array, entry_rates: np.ndarray) -> np.ndarray:
    """Return each row's multinomial log-likelihood, up to a constant, for one rate per stored entry."""
    return compute_depths(replace_values(counts, counts.data * np.log(entry_rates)))


def split_counts(counts: csr_array, rates: np.ndarray, fractions: np.ndarray) -> list[csr_array]:
    """Return each component's expected counts, conditional on the observed `counts`."""
    component_values = rates * repeat_per_entry(counts, np.maximum(fractions, 1e-12).astype(np.float32)).T
    component_values *= counts.data / component_values.sum(axis=0)
    return [replace_values(counts, values) for values in component_values]


def compute_poisson_divergence(row_depths: np.ndarray, fractions: np.ndarray, mean_profiles: np.ndarray) -> np.ndarray:
    """Return each row's ``sum_g E[x_g log(x_g / m_g)]`` for ``x_g ~ Poisson(m_g)``, with m the mixture's mean."""
    expected = (row_depths[:, None] * fractions).astype(np.float32) @ mean_profiles.astype(np.float32)
    return _sum_table_lookups(expected, _build_divergence_table())


@cache
def _build_divergence_table() -> np.ndarray:
    """Tabulate ``E[x log(x / rate)]`` for ``x ~ Poisson(rate)``, at the midpoint of each step."""
    rates = ((np.arange(_TABLE_MAX_SQRT_RATE * _TABLE_STEPS_PER_UNIT) + 0.5) / _TABLE_STEPS_PER_UNIT) ** 2
    counts = np.arange(1, _TABLE_MAX_COUNT + 1)[:, None]
    return (poisson.pmf(counts, rates) * xlogy(counts, counts / rates)).sum(axis=0)


@_fastmath_kernel
def _sum_table_lookups(expected: np.ndarray, table: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(expected))
    for row in range(len(expected)):
        total = 0.0
        for rate in expected[row]:
            total += table[min(int(np.sqrt(rate) * _TABLE_STEPS_PER_UNIT), len(table) - 1)]
        sums[row] = total
    return sums


@_fastmath_kernel
def _multiply_at_entries(
    indptr: np.ndarray, indices: np.ndarray, loadings: np.ndarray, coordinates: np.ndarray
) -> np.ndarray:
    """Return ``coordinates @ loadings.T`` at the stored entries of a CSR matrix."""
    products = np.empty(len(indices), np.float32)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            gene = indices[entry]
            total = np.float32(0)
            for axis in range(loadings.shape[1]):
                total += loadings[gene, axis] * coordinates[row, axis]
            products[entry] = total
    return products


@_fastmath_kernel
def _mix_rates(rates: np.ndarray, start: int, fractions: np.ndarray, out: np.ndarray) -> None:
    """Write to `out` the mixture's rates at the entries from `start` on."""
    for entry in range(len(out)):
        out[entry] = 1e-30
    for component in range(len(fractions)):
        fraction = np.float32(fractions[component])
        component_rates = rates[component, start : start + len(out)]
        for entry in range(len(out)):
            out[entry] += fraction * component_rates[entry]


@_fastmath_kernel
def _run_em_step(
    values: np.ndarray, rates: np.ndarray, start: int, fractions: np.ndarray, buffer: np.ndarray
) -> np.ndarray:
    """Return the updated `fractions` of the row whose entries begin at `start`. Overwrites `buffer`."""
    _mix_rates(rates, start, fractions, buffer)
    for entry in range(len(buffer)):
        buffer[entry] = values[entry] / buffer[entry]
    updated_fractions = np.empty(len(fractions))
    normalizer = 0.0
    for component in range(len(fractions)):
        total = np.float32(0)
        component_rates = rates[component, start : start + len(buffer)]
        for entry in range(len(buffer)):
            total += buffer[entry] * component_rates[entry]
        updated_fractions[component] = fractions[component] * total + 1e-12
        normalizer += updated_fractions[component]
    for component in range(len(fractions)):
        updated_fractions[component] /= normalizer
    return updated_fractions


@_fastmath_kernel
def _run_squarem(indptr: np.ndarray, values: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fitted fractions (rows x components), and the fitted mixture's rate at each stored entry."""
    component_count = len(rates)
    fitted_fractions = np.empty((len(indptr) - 1, component_count))
    mixture_rates = np.empty(len(values), np.float32)
    for row in range(len(fitted_fractions)):
        start = indptr[row]
        stop = indptr[row + 1]
        row_values = values[start:stop]
        buffer = mixture_rates[start:stop]
        fractions = np.full(component_count, 1 / component_count)
        for _ in range(_MAX_SQUAREM_CYCLES):
            first_update = _run_em_step(row_values, rates, start, fractions, buffer)
            second_update = _run_em_step(row_values, rates, start, first_update, buffer)
            # The squared norms of the first and second differences of the three iterates.
            squared_change = 0.0
            squared_curvature = 1e-30
            for k in range(component_count):
                squared_change += (first_update[k] - fractions[k]) ** 2
                squared_curvature += (second_update[k] - 2 * first_update[k] + fractions[k]) ** 2
            if squared_change < _EM_TOLERANCE**2:
                fractions = second_update
                break
            step_length = min(max(np.sqrt(squared_change / squared_curvature), 1.0), _MAX_STEP_LENGTH)
            for k in range(component_count):
                direction = 2 * (first_update[k] - fractions[k]) + step_length * (
                    second_update[k] - 2 * first_update[k] + fractions[k]
                )
                fractions[k] = max(fractions[k] + step_length * direction, _MIN_EXTRAPOLATION_RATIO * second_update[k])
            fractions = _run_em_step(row_values, rates, start, fractions, buffer)
        for k in range(component_count):
            fitted_fractions[row, k] = fractions[k]
        _mix_rates(rates, start, fractions, buffer)
    return fitted_fractions, mixture_rates
