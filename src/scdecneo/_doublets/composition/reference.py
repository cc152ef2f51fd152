"""The mixture components that multiplets are fitted with, and the weight of each gene in the likelihood.

Each cell type is divided into states by Ward clustering (Ward 1963, Journal of the American Statistical Association)
of its principal components. The weight of gene g is::

    w_g = max(observed variance / Poisson variance, 1)^(-1/2) * (1 + (d_g / robust_scale)^2)^(-2)

The first factor corrects for overdispersion among the singlets. The second is the Geman-McClure weight of d_g, the
largest absolute log fold change, beyond noise, between the multiplets of a state and their fitted mixtures.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array

from ..._parallel.threads import map_in_threads
from ..._stats.counts import (
    compute_depth_cap_factors,
    compute_depths,
    compute_gene_totals,
    compute_residual_squares,
    compute_smoothed_totals,
    select_evenly_spaced,
)
from ..._stats.sums import repeat_per_entry, replace_values, scale_rows
from ..mixture import fit_molecules
from ..states import StateSpace
from .novel_profiles import NovelProfile, find_novel_profiles
from .parameters import DeconvolutionParameters, ReferenceParameters

_REWEIGHTING_ITERATIONS = 2


@dataclass(frozen=True)
class Reference:
    """The states of each known cell type, followed by one state per novel profile.

    A response is a state of its type. Each unexplained profile is a further type, after the known ones.
    """

    # Molecules, as states x genes.
    state_totals: np.ndarray
    # The type index of each state, and the state index of each singlet.
    state_types: np.ndarray
    singlet_states: np.ndarray
    gene_weights: np.ndarray
    novel_profiles: list[NovelProfile]
    parameters: ReferenceParameters

    @classmethod
    def fit(
        cls,
        singlets: csr_array,
        singlet_types: np.ndarray,
        multiplets: csr_array,
        n_jobs: int | None,
        deconvolution_parameters: DeconvolutionParameters,
    ) -> Self:
        """Fit the reference to `singlets`, whose `singlet_types` are 0, 1, ..., and to a sample of `multiplets`."""
        parameters = deconvolution_parameters.reference
        type_rows = [np.flatnonzero(singlet_types == cell_type) for cell_type in range(singlet_types.max() + 1)]
        capped_singlets = scale_rows(singlets, compute_depth_cap_factors(singlets))
        moments = [_compute_gene_moments(capped_singlets[rows]) for rows in type_rows]
        type_totals = np.array([type_moments.totals for type_moments in moments])
        type_profiles = type_totals / type_totals.sum(axis=1, keepdims=True)
        gene_weights = _compute_dispersion_weights(moments)
        novel_profiles = find_novel_profiles(
            multiplets,
            singlets,
            type_profiles,
            gene_weights,
            deconvolution_parameters.max_cells_per_multiplet,
            parameters.novel_profiles,
        )

        def cluster_type(cell_type: int) -> np.ndarray:
            counts = capped_singlets[type_rows[cell_type]]
            return _cluster_states(counts, cell_type, type_profiles, gene_weights, parameters)

        type_clusters = map_in_threads(cluster_type, range(len(type_rows)), n_jobs)
        singlet_states = np.zeros(len(singlet_types), dtype=int)
        state_types: list[int] = []
        state_totals = []
        for cell_type, (rows, clusters) in enumerate(zip(type_rows, type_clusters, strict=True)):
            prior_totals = type_totals[cell_type] * parameters.prior_cell_count / len(rows)
            for cluster in np.unique(clusters):
                state_rows = rows[clusters == cluster]
                singlet_states[state_rows] = len(state_types)
                state_types.append(cell_type)
                if len(state_rows) == len(rows):
                    state_totals.append(type_totals[cell_type])
                else:
                    state_totals.append(compute_gene_totals(capped_singlets[state_rows]) + prior_totals)
        for novel in novel_profiles:
            state_types.append(novel.cell_type if novel.is_response else max(state_types) + 1)
            state_totals.append(novel.profile * type_totals.sum(axis=1).mean())

        totals = np.array(state_totals)
        gene_weights *= _compute_robust_weights(multiplets, totals, gene_weights, parameters)
        return cls(totals, np.array(state_types), singlet_states, gene_weights, novel_profiles, parameters)

    def select_informative_genes(self) -> np.ndarray:
        """Return the sorted indices of the `max_genes` genes that add most to the divergence between the states."""
        profiles = self.state_totals * self.gene_weights / (self.state_totals @ self.gene_weights)[:, None]
        divergences = (profiles * np.log(profiles / profiles.mean(axis=0))).sum(axis=0)
        return np.sort(np.argsort(-divergences, kind="stable")[: self.parameters.max_genes])

    def remove_responses(self, multiplets: csr_array) -> csr_array:
        """Scale each count to its expectation if every response were replaced by the mean profile of its type."""
        if not any(novel.is_response for novel in self.novel_profiles):
            return multiplets
        profiles = self.state_totals / self.state_totals.sum(axis=1, keepdims=True)
        singlet_state_count = len(self.state_types) - len(self.novel_profiles)
        baseline_profiles = profiles.copy()
        for state, novel in enumerate(self.novel_profiles, start=singlet_state_count):
            if novel.is_response:
                type_states = np.flatnonzero(self.state_types[:singlet_state_count] == novel.cell_type)
                type_totals = self.state_totals[type_states].sum(axis=0)
                baseline_profiles[state] = type_totals / type_totals.sum()

        molecules = fit_molecules(multiplets, profiles, self.gene_weights) + 1e-9
        baseline = _compute_expected_entries(multiplets, molecules, baseline_profiles)
        fitted = _compute_expected_entries(multiplets, molecules, profiles)
        values = multiplets.data * np.minimum(baseline / fitted, self.parameters.max_response_correction)
        return replace_values(multiplets, values.astype(np.float32))


class _GeneMoments(NamedTuple):
    """One type's molecules per gene, and each gene's variance per cell."""

    totals: np.ndarray
    observed_variance: np.ndarray
    poisson_variance: np.ndarray


def _compute_gene_moments(counts: csr_array) -> _GeneMoments:
    cell_depths = compute_depths(counts)
    totals = compute_gene_totals(counts)
    residual_sum_of_squares = compute_residual_squares(counts, cell_depths, totals / max(cell_depths.sum(), 1))
    return _GeneMoments(
        compute_smoothed_totals(counts), residual_sum_of_squares / len(cell_depths), totals / len(cell_depths)
    )


def _compute_dispersion_weights(moments: list[_GeneMoments]) -> np.ndarray:
    """Downweight overdispersed genes, a few of which would otherwise decide every call."""
    observed_variance = np.sum([type_moments.observed_variance for type_moments in moments], axis=0)
    poisson_variance = np.sum([type_moments.poisson_variance for type_moments in moments], axis=0)
    return np.maximum(observed_variance / np.maximum(poisson_variance, 1e-12), 1) ** -0.5


def _compute_expected_entries(counts: csr_array, molecules: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """Return ``molecules @ profiles`` at the stored entries of `counts`."""
    expected = np.zeros(counts.nnz)
    for state_molecules, profile in zip(molecules.T, profiles, strict=True):
        expected += repeat_per_entry(counts, state_molecules) * profile[counts.indices]
    return expected


def _cluster_states(
    counts: csr_array,
    cell_type: int,
    type_profiles: np.ndarray,
    gene_weights: np.ndarray,
    parameters: ReferenceParameters,
) -> np.ndarray:
    """Return a cluster index for each row of `counts`, the singlets of `cell_type`."""
    cell_count = counts.shape[0]
    max_states = np.clip(parameters.max_total_states // len(type_profiles), 1, parameters.max_states_per_type)
    state_count = min(max_states, cell_count // parameters.cells_per_state)
    if state_count < 2:
        return np.zeros(cell_count, dtype=int)

    sampled_rows = select_evenly_spaced(cell_count, parameters.max_clustered_cells)
    space = StateSpace.fit(counts[sampled_rows], parameters.states)
    points = space.transform(counts)[:, : space.informative_component_count]
    sampled_points = points[sampled_rows]
    sampled_clusters = fcluster(linkage(sampled_points, "ward"), state_count, "maxclust")
    centroids = np.array(
        [sampled_points[sampled_clusters == cluster].mean(axis=0) for cluster in np.unique(sampled_clusters)]
    )
    clusters = ((centroids**2).sum(axis=1) / 2 - points @ centroids.T).argmin(axis=1)

    cluster_totals = [compute_gene_totals(counts[clusters == cluster]) for cluster in range(len(centroids))]
    molecules = fit_molecules(csr_array(np.array(cluster_totals, np.float32)), type_profiles, gene_weights)
    cluster_sizes = np.bincount(clusters, minlength=len(centroids))
    is_pure = molecules[:, cell_type] > (1 - parameters.max_foreign_fraction) * molecules.sum(axis=1)
    is_state = is_pure & (cluster_sizes >= parameters.min_state_size)
    return np.where(is_state[clusters], clusters, cluster_sizes.argmax())


def _compute_robust_weights(
    multiplets: csr_array, state_totals: np.ndarray, gene_weights: np.ndarray, parameters: ReferenceParameters
) -> np.ndarray:
    """Downweight the genes whose counts in the multiplets of some state deviate from the fitted mixtures."""
    robust_weights = np.ones(len(gene_weights))
    profiles = state_totals / state_totals.sum(axis=1, keepdims=True)
    multiplets = scale_rows(multiplets, compute_depth_cap_factors(multiplets))
    for _ in range(_REWEIGHTING_ITERATIONS):
        molecules = fit_molecules(multiplets, profiles, gene_weights * robust_weights)
        fractions = molecules / np.maximum(molecules.sum(axis=1, keepdims=True), 1e-9)
        # States x genes, with each multiplet weighted by its fraction of the state.
        expected = (fractions.T @ molecules) @ profiles
        observed = (multiplets.T @ fractions).T
        relative_variance = (multiplets.power(2).T @ fractions**2).T / np.maximum(observed, 1e-9) ** 2
        standard_errors = np.sqrt(
            np.where(observed > expected, relative_variance, 0) + 1 / (expected + 1) / gene_weights
        )
        log_folds = np.abs(np.log((observed + 1) / (expected + 1)))
        deviations = np.maximum(log_folds - parameters.noise_z * standard_errors, 0).max(axis=0)
        robust_weights = (1 + (deviations / parameters.robust_scale) ** 2) ** -2
    return robust_weights
