"""Rescore finished analyses with their conservation in other species as an additional measure."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple, cast

import numpy as np

from ..._text import format_argument
from ..calling import call_comberons
from ..discovery.combinations import AxisLabels, list_combinations
from ..result import Comberons
from ..task import TargetValues
from .conservation import average_over_species, call_conserved_genes, compute_conservation, simulate_null_conservation
from .parameters import ConservationThresholds


class _Conservation(NamedTuple):
    """The conservation of one analysis' genes in all other species."""

    # The mean over species, for the full data (row 0) and each resample.
    overlaps: np.ndarray
    # Each gene's mean under the detection-matched null.
    baseline: np.ndarray
    # Whether the gene is significantly above its null in at least one species.
    is_significant: np.ndarray


def add_conservation_by_cell_type(
    results_by_species: Mapping[str, Mapping[str, Comberons]], reference: Mapping[str, Comberons], by_label: bool
) -> dict[str, dict[str, Comberons]]:
    """Add conservation to each species' results, which like those of `reference` are keyed by cell type label.

    With `by_label`, results are compared only if their labels are equal. Otherwise each species has one result, and
    the labels are ignored.
    """

    def get_match_key(label: str) -> str:
        return label if by_label else ""

    matched_results: dict[str, dict[str, Comberons]] = {}
    for species, results in results_by_species.items():
        for label, result in results.items():
            matched_results.setdefault(get_match_key(label), {})[species] = result
    matched_references = {get_match_key(label): result for label, result in reference.items()}

    expects_match = bool(reference) or len(results_by_species) > 1
    has_match = any(len(results) > 1 or key in matched_references for key, results in matched_results.items())
    if expects_match and not has_match:
        raise ValueError("The species have no analysed label in common. Give matching cell types the same label.")

    rescored = {key: add_conservation(results, matched_references.get(key)) for key, results in matched_results.items()}
    return {
        species: {label: rescored[get_match_key(label)][species] for label in results}
        for species, results in results_by_species.items()
    }


def add_conservation(results: Mapping[str, Comberons], reference: Comberons | None = None) -> dict[str, Comberons]:
    """Rescore each result with its conservation in the other `results` and `reference`. The trees are reused."""
    thresholds = ConservationThresholds()
    rescored = {}
    for name, result in results.items():
        other_results = [other for other_name, other in results.items() if other_name != name]
        if reference is not None:
            other_results.append(reference)
        rescored[name] = _rescore_result(result, other_results, reference, thresholds) if other_results else result
    return rescored


def _measure_conservation(
    result: Comberons, other_results: Sequence[Comberons], thresholds: ConservationThresholds
) -> _Conservation:
    orders = result.analysis.orders
    window = result.method.neighbor_window
    rng = np.random.default_rng(result.params["rng"])
    overlaps_by_species = []
    baselines_by_species = []
    significant_mask = np.zeros(len(result.genes.names), dtype=bool)
    for other in other_results:
        homolog_indices = other.genes.locate_human(result.genes.symbols)
        if (homolog_indices < 0).all():
            raise ValueError(
                f"The {result.genes.species} and {other.genes.species} data share no analysed gene by human symbol. "
                f"Check the species, and that both were analysed for the same {format_argument('genes')}."
            )
        other_orders = other.analysis.orders
        other_detection_fractions = other.analysis.measures["fraction"][0]
        overlaps = compute_conservation(orders, other_orders, homolog_indices, window)
        null_overlaps = simulate_null_conservation(
            orders[0], other_orders[0], homolog_indices, other_detection_fractions, window, thresholds, rng
        )
        overlaps_by_species.append(overlaps)
        baselines_by_species.append(null_overlaps.mean(axis=0))
        significant_mask |= call_conserved_genes(overlaps[0], null_overlaps, thresholds)
    return _Conservation(
        overlaps=average_over_species(overlaps_by_species).astype(np.float32),
        baseline=average_over_species(baselines_by_species),
        is_significant=significant_mask,
    )


def _rescore_result(
    result: Comberons,
    other_results: Sequence[Comberons],
    reference: Comberons | None,
    thresholds: ConservationThresholds,
) -> Comberons:
    """Call the peaks and comberons of `result` again, with its conservation in `other_results` in the score."""
    conservation = _measure_conservation(result, other_results, thresholds)
    analysis = replace(result.analysis, measures={**result.analysis.measures, "conservation": conservation.overlaps})
    target = cast(TargetValues, result.target_values)
    # Baseline conservation raises the score of every leaf, which widens the peak. So a gene can become a member only
    # if its conservation is significantly above the baseline.
    eligible_mask = result.calls.member_masks | conservation.is_significant
    calls = call_comberons(analysis, target, result.method, eligible_masks=eligible_mask)

    omitted_measures = dict(result.params["measures_left_out"])
    omitted_measures.pop("conservation", None)
    params = result.params | {
        "conserved_with": [other.genes.species for other in other_results],
        "measures_left_out": omitted_measures,
        "conservation_thresholds": asdict(thresholds),
    }
    return replace(
        result,
        params=params,
        analysis=analysis,
        calls=calls,
        combinations=list_combinations(calls, analysis, target, cast(AxisLabels, result.axis_labels)),
        conservation_columns={
            "conservation_baseline": conservation.baseline,
            "frequency_without_conservation": result.calls.frequencies[0],
            "member_without_conservation": result.combinations.member,
        },
        reference=None if reference is None else reference.build_symbol_table(),
    )
