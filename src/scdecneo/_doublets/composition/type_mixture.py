"""Fit multiplets as weighted multinomial mixtures of the reference's cell types.

Counts and profiles are multiplied by the gene weights, and restricted to the informative genes. Each row is first
fitted with all states s, which gives fractions f_s. Its profile of type t is then::

    p_t = sum_{s in t} f_s p_s / sum_{s in t} f_s

These profiles are the components of the backward elimination (see `elimination`).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..._parallel.threads import map_in_threads, split_range
from ..._stats.counts import DOUBLETS_PER_BLOCK, compute_depth_cap_factors, compute_depths
from ..._stats.sums import repeat_per_entry, replace_values, scale_rows
from ..mixture import fit_fractions
from .elimination import EliminationPath, eliminate_types
from .parameters import DeconvolutionParameters
from .reference import Reference

# Guards for a state that loses nearly all of its molecules, or all of one gene's, when singlets are held out.
_MAX_RENORMALIZATION = 5
_MIN_HELD_OUT_COUNT = 1e-3
# Added to each row's state fractions in proportion to the states' sizes, so that absent types have a profile too.
_STATE_FRACTION_FLOOR = 1e-3


class TypeMixture:
    """Computes the elimination paths of real multiplets, and of sums of the `singlets` in the `reference`."""

    def __init__(
        self,
        reference: Reference,
        singlets: csr_array,
        singlet_types: np.ndarray,
        amplification: np.float32,
        n_jobs: int | None,
        parameters: DeconvolutionParameters,
    ) -> None:
        self.known_type_count = int(singlet_types.max()) + 1
        self.type_count = int(reference.state_types.max()) + 1
        self._reference = reference
        self._n_jobs = n_jobs
        self._max_types = parameters.max_types_per_multiplet

        self._genes = reference.select_informative_genes()
        self._gene_weights = (reference.gene_weights[self._genes] / amplification).astype(np.float32)
        weighted_totals = (reference.state_totals * reference.gene_weights)[:, self._genes]
        self._state_sizes = weighted_totals.sum(axis=1)
        self._state_profiles = (weighted_totals / self._state_sizes[:, None]).astype(np.float32)
        # For each type, the factor from molecules of all genes to weighted counts of the informative genes.
        type_molecules = np.bincount(reference.state_types, reference.state_totals.sum(axis=1))
        self.weight_per_molecule = np.bincount(reference.state_types, self._state_sizes) / type_molecules

        # An unexplained type has no singlets, and gets the prior of the median type.
        singlet_counts = np.bincount(singlet_types, minlength=self.type_count)
        type_sizes = np.where(singlet_counts > 0, singlet_counts, np.median(singlet_counts[singlet_counts > 0]))
        self._log_prior = np.log(type_sizes.clip(max=singlet_counts.max() * parameters.max_relative_type_size))

        self._singlet_depth_caps = compute_depth_cap_factors(singlets)
        self._weighted_singlets = self._apply_gene_weights(singlets)

    def fit_multiplets(self, multiplets: csr_array) -> EliminationPath:
        """Return the path of each row of `multiplets`."""
        return self._map_blocks(self._fit_multiplet_block, multiplets)

    def fit_sums(self, singlet_indices: np.ndarray) -> EliminationPath:
        """Return the path of the sum of the singlets in each row of `singlet_indices`, which is padded with -1.

        A row's singlets are held out of the reference. Otherwise the profile of a rare type would fit them better
        than it fits the cells in real multiplets.
        """
        return self._map_blocks(self._fit_sum_block, singlet_indices)

    def _fit_multiplet_block(self, multiplets: csr_array) -> EliminationPath:
        counts = self._apply_gene_weights(multiplets)
        return self._eliminate_types(counts, self._state_profiles.take(counts.indices, axis=1))

    def _fit_sum_block(self, singlet_indices: np.ndarray) -> EliminationPath:
        # A factor of 0 empties the rows that the padding selects.
        summands = [scale_rows(self._weighted_singlets[rows], rows >= 0) for rows in singlet_indices.T]
        counts = sum(summands[1:], summands[0])
        rates = self._compute_held_out_rates(counts, summands, singlet_indices)
        # Sums of singlets contain no unexplained type.
        rates[self._reference.state_types >= self.known_type_count] = 1e-12
        return self._eliminate_types(counts, rates)

    def _compute_held_out_rates(
        self, counts: csr_array, summands: list[csr_array], singlet_indices: np.ndarray
    ) -> np.ndarray:
        """Return states x stored entries of `counts`: the profiles without the `summands` of the entry's row."""
        rows = np.arange(len(singlet_indices))
        entry_rows = repeat_per_entry(counts, rows)
        summand_states = self._reference.singlet_states[singlet_indices].T
        summand_caps = self._singlet_depth_caps[singlet_indices].T
        rates = self._state_profiles.take(counts.indices, axis=1)
        for summand, states, caps in zip(summands, summand_states, summand_caps, strict=True):
            rate_per_count = (caps / self._state_sizes[states]).astype(np.float32)
            held_out_rates = summand.toarray()[entry_rows, counts.indices] * rate_per_count[entry_rows]
            rates[states[entry_rows], np.arange(counts.nnz)] -= held_out_rates

        held_out_sizes = np.array([compute_depths(summand) for summand in summands]) * summand_caps
        remaining_sizes = np.tile(self._state_sizes, (len(rows), 1))
        np.subtract.at(remaining_sizes, (rows, summand_states), held_out_sizes)
        renormalization = np.minimum(self._state_sizes / np.maximum(remaining_sizes, 1e-9), _MAX_RENORMALIZATION)
        min_rates = (_MIN_HELD_OUT_COUNT / self._state_sizes[:, None]).astype(np.float32)
        return np.maximum(rates, min_rates) * repeat_per_entry(counts, renormalization.astype(np.float32)).T

    def _eliminate_types(self, counts: csr_array, state_rates: np.ndarray) -> EliminationPath:
        """Average the `state_rates` of each type by the row's fitted fractions, and run the elimination."""
        state_types = self._reference.state_types
        if len(state_types) == self.type_count:
            return eliminate_types(counts, state_rates, self._log_prior, self._max_types)
        membership = np.eye(self.type_count, dtype=np.float32)[state_types]
        floor = _STATE_FRACTION_FLOOR * self._state_sizes / self._state_sizes.sum()
        fractions = fit_fractions(counts, state_rates).fractions + floor
        within_type_fractions = (fractions / (fractions @ membership)[:, state_types]).astype(np.float32)
        type_rates = membership.T @ (state_rates * repeat_per_entry(counts, within_type_fractions).T)
        return eliminate_types(counts, type_rates, self._log_prior, self._max_types)

    def _map_blocks(self, fit_block: Callable[[Any], EliminationPath], rows: Any) -> EliminationPath:
        """Apply `fit_block` to blocks of `rows` on threads, and concatenate each field of the paths."""
        paths = map_in_threads(
            lambda block: fit_block(rows[block]), split_range(rows.shape[0], DOUBLETS_PER_BLOCK), self._n_jobs
        )
        return EliminationPath(*map(np.concatenate, zip(*paths, strict=True)))

    def _apply_gene_weights(self, counts: csr_array) -> csr_array:
        counts = counts[:, self._genes]
        return replace_values(counts, counts.data * self._gene_weights[counts.indices])
