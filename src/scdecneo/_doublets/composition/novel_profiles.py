"""Find expression in multiplets that no singlets explain: a response of a known type, or a type without singlets.

Both appear as marker genes that exceed their highest rate in any known type, in the same multiplets (the carriers).
With m_g that rate and n_i the depth, the excess marker fraction of multiplet i is::

    e_i = sum_{g in markers} (x_ig / n_i - m_g)

The profile of the cell that expresses the markers is the sum of the carriers, weighted by e_i, minus the fitted
molecules of their other cells. It is a response of the nearest known type if it retains that type's lineage markers.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, stats
from scipy.sparse import csr_array

from ..._stats.counts import compute_depth_cap_factors, compute_depths, compute_gene_totals
from ..._stats.overlap import correlate_rows
from ..._stats.sums import repeat_per_entry, replace_values, scale_rows
from ..mixture import fit_molecules
from .parameters import NovelProfileParameters

# The `cell_type` of a profile that belongs to no known type.
UNEXPLAINED = -1

_POWER_ITERATIONS = 15
_MARKER_REFINEMENTS = 3
_SUBTRACTED_LINEAGES = 2


class NovelProfile(NamedTuple):
    """A `profile`, the index of its `cell_type` or `UNEXPLAINED`, and its `markers` by decreasing abundance."""

    profile: np.ndarray
    cell_type: int
    markers: np.ndarray
    # A multiplet contains it if the markers exceed this fraction of the molecules.
    detection_threshold: float

    @property
    def is_response(self) -> bool:
        """Whether the profile belongs to a known type."""
        return self.cell_type != UNEXPLAINED


class _Candidate(NamedTuple):
    """A set of `markers`, the mask of its carriers, and every multiplet's excess marker fraction."""

    markers: np.ndarray
    is_carrier: np.ndarray
    excess_fractions: np.ndarray

    @property
    def median_excess(self) -> float:
        """The median excess marker fraction of the carriers, or 0 if there are none."""
        return np.median(self.excess_fractions[self.is_carrier]) if self.is_carrier.any() else 0


def find_novel_profiles(
    multiplets: csr_array,
    singlets: csr_array,
    type_profiles: np.ndarray,
    gene_weights: np.ndarray,
    max_cells_per_multiplet: int,
    parameters: NovelProfileParameters,
) -> list[NovelProfile]:
    """Return the profiles in `multiplets` that the `type_profiles` (types x genes) do not explain."""
    multiplets = multiplets[compute_depths(multiplets) > 0]
    multiplets = scale_rows(multiplets, compute_depth_cap_factors(multiplets))
    gene_weights = gene_weights.copy()
    max_rates = type_profiles.max(axis=0)
    novel_profiles = []
    for _ in range(parameters.max_candidates):
        candidate = _find_candidate(multiplets, max_rates, gene_weights, parameters)
        if not len(candidate.markers):
            break
        # A weight of 0 excludes the markers from later candidates, and from the fit of the known types.
        gene_weights[candidate.markers] = 0
        if not _is_supported(candidate, singlets, max_cells_per_multiplet, parameters):
            continue

        lineage_markers = _select_lineage_markers(type_profiles, parameters)
        profile = _estimate_residual_profile(
            multiplets, candidate, type_profiles, lineage_markers, gene_weights, parameters
        )
        profile, cell_type = _assign_cell_type(profile, type_profiles, lineage_markers, parameters)
        if cell_type == UNEXPLAINED or candidate.median_excess >= parameters.min_response_fraction:
            threshold = candidate.median_excess / parameters.detection_divisor + max_rates[candidate.markers].sum()
            novel_profiles.append(NovelProfile(profile, cell_type, candidate.markers, threshold))
            max_rates = np.maximum(max_rates, profile)
    return novel_profiles


def _score_multiplets(
    multiplets: csr_array, max_rates: np.ndarray, gene_weights: np.ndarray, min_count_fold: float
) -> np.ndarray:
    """Score each multiplet for the strongest set of genes that jointly exceed `min_count_fold` times `max_rates`."""
    values = multiplets.data
    bounds = min_count_fold * repeat_per_entry(multiplets, compute_depths(multiplets)) * max_rates[multiplets.indices]
    # Half the Poisson deviance of each count that is above its bound.
    deviances = np.where(values > bounds, values * np.log(values / bounds) - values + bounds, 0)
    entry_scores = replace_values(
        multiplets, np.log1p(np.maximum(deviances * gene_weights[multiplets.indices] ** 2 - 1, 0))
    )
    # A power iteration. Squaring the gene scores makes it converge to a single set of genes.
    scores = compute_depths(entry_scores) ** 2
    for _ in range(_POWER_ITERATIONS):
        scores = entry_scores @ (entry_scores.T @ scores) ** 2
        scores /= max(scores.max(), 1e-30)
    return scores


def _find_candidate(
    multiplets: csr_array, max_rates: np.ndarray, gene_weights: np.ndarray, parameters: NovelProfileParameters
) -> _Candidate:
    """Alternate between selecting the markers of the carriers and the carriers of the markers."""
    multiplet_depths = compute_depths(multiplets)
    scores = _score_multiplets(multiplets, max_rates, gene_weights, parameters.min_count_fold)
    is_carrier = scores > np.sort(scores)[-parameters.min_carriers :][0] * parameters.min_relative_score
    for _ in range(_MARKER_REFINEMENTS):
        carriers = multiplets[is_carrier]
        carrier_depths = multiplet_depths[is_carrier]
        totals = compute_gene_totals(carriers)
        bounds = (
            parameters.min_marker_fold / 2 * repeat_per_entry(carriers, carrier_depths) * max_rates[carriers.indices]
        )
        carriers_above_bound = np.bincount(carriers.indices, carriers.data > bounds, len(max_rates))
        required_carriers = max(parameters.min_carriers, is_carrier.sum() * parameters.min_marker_prevalence)
        is_elevated = totals > parameters.min_marker_fold * (carrier_depths.sum() * max_rates + 1)
        markers = np.flatnonzero(is_elevated & (carriers_above_bound >= required_carriers) & (gene_weights > 0))
        excess_fractions = compute_depths(multiplets[:, markers]) / multiplet_depths - max_rates[markers].sum()
        if not len(markers):
            break
        is_carrier = excess_fractions > max(np.median(excess_fractions[is_carrier]) / parameters.carrier_divisor, 0)
    return _Candidate(markers[np.argsort(-totals[markers], kind="stable")], is_carrier, excess_fractions)


def _is_supported(
    candidate: _Candidate, singlets: csr_array, max_cells_per_multiplet: int, parameters: NovelProfileParameters
) -> bool:
    """Return whether the candidate is large enough, and more frequent in multiplets than the singlets predict."""
    threshold = candidate.median_excess / 2
    is_positive_singlet = compute_depths(singlets[:, candidate.markers]) > threshold * compute_depths(singlets)
    singlet_frequency = (is_positive_singlet.sum() + 0.5) / singlets.shape[0]
    # A rare state of a known type occurs in the singlets too, and any cell of a multiplet may be in it.
    null_frequency = min(1, max_cells_per_multiplet * singlet_frequency)
    positive_count = (candidate.excess_fractions > threshold).sum()
    pvalue = stats.binom.sf(positive_count - 1, len(candidate.excess_fractions), null_frequency)
    return not (
        len(candidate.markers) < parameters.min_markers
        or candidate.is_carrier.sum() < parameters.min_carriers
        or candidate.median_excess < parameters.min_marker_fraction
        or pvalue > parameters.max_pvalue
    )


def _select_lineage_markers(type_profiles: np.ndarray, parameters: NovelProfileParameters) -> np.ndarray:
    """Return types x markers: abundant genes that the median other type lacks, although a related type may not."""
    type_count, gene_count = type_profiles.shape
    background = np.array([np.median(np.delete(type_profiles, index, axis=0), axis=0) for index in range(type_count)])
    log_folds = np.log(type_profiles / background).clip(0, parameters.max_lineage_log_fold)
    scores = np.sqrt(type_profiles) * log_folds**2
    marker_count = min(parameters.max_lineage_markers, 1 + gene_count // parameters.genes_per_lineage_marker)
    return np.argsort(-scores, axis=1, kind="stable")[:, :marker_count]


def _estimate_residual_profile(
    multiplets: csr_array,
    candidate: _Candidate,
    type_profiles: np.ndarray,
    lineage_markers: np.ndarray,
    gene_weights: np.ndarray,
    parameters: NovelProfileParameters,
) -> np.ndarray:
    """Sum the carriers, weighted by their excess, and subtract the types that the excess does not increase with."""
    carriers = multiplets[candidate.is_carrier]
    excess_fractions = candidate.excess_fractions[candidate.is_carrier]
    molecules = fit_molecules(carriers, type_profiles, gene_weights)
    carrier_depths = compute_depths(carriers)

    # The intercept absorbs the excess that no type explains, which would otherwise go to a type in every carrier.
    design = np.column_stack([molecules, np.ones(len(carrier_depths))])
    coefficients, _ = optimize.nnls(design / carrier_depths[:, None], excess_fractions)
    contributions = (coefficients * design.sum(axis=0))[:-1]
    contributes_little = contributions <= parameters.min_relative_contribution * contributions.max()

    # Read counts all scale with the depth of a well. There, another cell is recognized by lineage markers whose
    # fraction decreases as the excess increases.
    lineage_fractions = [
        compute_depths(carriers[:, markers[gene_weights[markers] > 0]]) / carrier_depths for markers in lineage_markers
    ]
    rank_correlations = correlate_rows(stats.rankdata([excess_fractions, *lineage_fractions], axis=1))[0, 1:]
    is_anticorrelated = rank_correlations < min(0, rank_correlations.max() - parameters.max_correlation_gap)

    carrier_weights = excess_fractions / excess_fractions.mean()
    other_cell_molecules = np.where(contributes_little | is_anticorrelated, carrier_weights @ molecules, 0)
    residual = np.maximum(carriers.T @ carrier_weights - other_cell_molecules @ type_profiles, 0)
    residual += parameters.pseudocount
    return residual / residual.sum()


def _subtract_other_lineages(
    profile: np.ndarray,
    type_profiles: np.ndarray,
    lineage_markers: np.ndarray,
    cell_type: int,
    min_related_ratio: float,
) -> np.ndarray:
    """Subtract what remains of types unrelated to `cell_type`, so that `profile` does not fit their cells too."""
    baseline_ratios = np.take_along_axis(type_profiles[cell_type] / type_profiles, lineage_markers, axis=1)
    is_unrelated = np.median(baseline_ratios, axis=1) < min_related_ratio
    for _ in range(_SUBTRACTED_LINEAGES):
        ratios = np.take_along_axis(profile / type_profiles, lineage_markers, axis=1)
        fractions = np.where(is_unrelated, np.maximum(np.median(ratios - baseline_ratios, axis=1), 0), 0)
        contaminant = int(fractions.argmax())
        lower_bound = np.minimum(profile, type_profiles[cell_type]) / 3
        profile = np.maximum(profile - fractions[contaminant] * type_profiles[contaminant], lower_bound)
    return profile / profile.sum()


def _find_nearest_type(profile: np.ndarray, type_profiles: np.ndarray, gene_count: int) -> int:
    """Return the type from which the fewest genes differ, by a Cauchy loss on median-centered log fold changes."""
    genes = np.argsort(-type_profiles.max(axis=0), kind="stable")[:gene_count]
    pseudocount = np.median(type_profiles[:, genes]) / 3
    log_folds = np.log((profile[genes] + pseudocount) / (type_profiles[:, genes] + pseudocount))
    centered_log_folds = log_folds - np.median(log_folds, axis=1, keepdims=True)
    return int(np.log1p((2 * centered_log_folds) ** 2).mean(axis=1).argmin())


def _assign_cell_type(
    profile: np.ndarray, type_profiles: np.ndarray, lineage_markers: np.ndarray, parameters: NovelProfileParameters
) -> tuple[np.ndarray, int]:
    """Return the purified profile and its nearest type if it retains that type's markers, or else `UNEXPLAINED`."""
    nearest_type = _find_nearest_type(profile, type_profiles, parameters.comparison_gene_count)
    purified_profile = _subtract_other_lineages(
        profile, type_profiles, lineage_markers, nearest_type, parameters.min_related_ratio
    )
    observed = purified_profile[lineage_markers[nearest_type]]
    expected = type_profiles[nearest_type, lineage_markers[nearest_type]]
    # Related types share most markers, but not the few with most of the molecules, such as their hormones. So the
    # retained fraction is measured both per gene and per molecule.
    retained_fraction = min(np.median(observed / expected), np.minimum(observed, expected).sum() / expected.sum())
    if retained_fraction >= parameters.min_retained_fraction:
        return purified_profile, nearest_type
    return profile, UNEXPLAINED
