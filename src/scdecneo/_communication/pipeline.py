"""The pipeline of `tl.communication`: ligand-receptor tests, and maps from the comberons of senders and receivers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._checks import ensure_list
from .._comberons.inputs import QueryGenes, resolve_query_genes, select_matched_columns
from .._comberons.modalities import ModalityAnalyses, ModalityJob, analyze_modalities
from .._comberons.plan import AnalysisOptions, AnalysisRequest, Skipped
from .._comberons.species.pipeline import add_conservation
from .._comberons.target_cells import Target, list_cell_types, select_target
from .._comberons.task import InsufficientDataError
from .._io.cells import Label
from .._io.exclusions import Exclusions
from .._io.genes import Genes, locate_genes
from .._io.input import Input
from .._io.modalities import prefix_errors_with_modality
from .._io.names import GeneNames
from .._io.slides import SlideLayout
from .._io.writer import Output
from .._parallel.runner import Runner
from .._text import join_names
from .known_pairs import KnownPairs, PairSource, resolve_pairs
from .ligand_receptor_maps import GENE_KIND_BY_ROLE, build_maps
from .ligand_receptor_tests import CellTypePseudobulk, count_contacts, get_contact_mask, link_comberons
from .parameters import DEFAULT_THRESHOLDS, CommunicationThresholds
from .result import Communication

type CellTypes = Label | Sequence[Label | Sequence[Label]]
# The values of `sender=` and `receiver=` for one modality, by role. None selects all cell types.
type RoleSelection = Mapping[str, CellTypes | None]


@dataclass(frozen=True, kw_only=True)
class CommunicationOptions:
    """The arguments of `tl.communication` that all modalities share."""

    pairs: PairSource
    ligands: Genes | None
    receptors: Genes | None
    spatial_key: str | None
    radius: float | None
    maps: bool
    n_permutations: int
    analysis: AnalysisOptions
    thresholds: CommunicationThresholds = DEFAULT_THRESHOLDS


class _RoleKey(NamedTuple):
    """Identifies a sender or a receiver across modalities, in which its labels may differ."""

    role: str
    # Its index among the cell types of that role.
    cell_type_index: int


@dataclass(frozen=True, kw_only=True)
class _ModalityData:
    """The senders, receivers and known pairs of one modality."""

    inputs: Input
    exclusions: Exclusions
    targets: dict[_RoleKey, Target]
    known_pairs: KnownPairs
    # With `spatial_key`: the contact counts of each sender and receiver, and the `params` of the neighbor graph.
    contacts: pd.DataFrame | None
    spatial_params: Mapping[str, Any]


def find_communication(
    inputs_by_modality: Mapping[str, Input],
    selections: Mapping[str, RoleSelection],
    options: CommunicationOptions,
    runner: Runner,
) -> dict[str, Output]:
    """Test the known pairs between all senders and receivers of each modality and, with `options.maps`, map them.

    A sender or receiver that is skipped in one modality is skipped in all.
    """
    exclusions = {modality: Exclusions() for modality in inputs_by_modality}
    default_labels = []
    if any(selection[role] is None for selection in selections.values() for role in GENE_KIND_BY_ROLE):
        default_labels = _find_common_cell_types(inputs_by_modality, exclusions)

    modalities = {}
    for modality, inputs in inputs_by_modality.items():
        with prefix_errors_with_modality(modality):
            targets = _select_role_targets(inputs, selections[modality], default_labels)
            modalities[modality] = _prepare_modality(inputs, exclusions[modality], targets, options, runner)
    if len({tuple(data.targets) for data in modalities.values()}) > 1:
        raise ValueError("Every modality needs equally many senders, and receivers, in the same order.")

    if not options.maps:
        skipped = _find_small_targets(modalities.values(), options.analysis.method.min_cells)
        for data in modalities.values():
            _require_both_roles(data.targets, skipped)
        return {modality: _build_output(data, None, skipped, options, runner) for modality, data in modalities.items()}
    outputs = {}
    for modality, analyses in _analyze_roles(modalities, options, runner).items():
        outputs[modality] = _build_output(modalities[modality], analyses, analyses.skipped, options, runner)
    return outputs


def _find_common_cell_types(inputs_by_modality: Mapping[str, Input], exclusions: Mapping[str, Exclusions]) -> list[str]:
    """Return the cell types that all modalities have, by decreasing cell count in the first."""
    label_lists = [list_cell_types(inputs, exclusions[modality]) for modality, inputs in inputs_by_modality.items()]
    common_labels = [label for label in label_lists[0] if all(label in labels for labels in label_lists[1:])]
    if not common_labels:
        raise ValueError("The species have no label in common. Name the cell types, as in `sender={'mouse': ...}`.")
    return common_labels


def _select_role_targets(inputs: Input, selection: RoleSelection, default_labels: list[str]) -> dict[_RoleKey, Target]:
    """Return the cells of each distinct sender and receiver. None in `selection` means `default_labels`."""
    targets = {}
    for role in GENE_KIND_BY_ROLE:
        cell_types = default_labels if selection[role] is None else ensure_list(selection[role])
        if not cell_types:
            raise ValueError(f"`{role}` names no cell type.")
        distinct_cell_types = dict.fromkeys(tuple(ensure_list(cell_type)) for cell_type in cell_types)
        for index, labels in enumerate(distinct_cell_types):
            targets[_RoleKey(role, index)] = select_target(inputs, labels)
    return targets


def _prepare_modality(
    inputs: Input,
    exclusions: Exclusions,
    targets: dict[_RoleKey, Target],
    options: CommunicationOptions,
    runner: Runner,
) -> _ModalityData:
    """Locate the known pairs and, with `options.spatial_key`, count the contacts between senders and receivers."""
    known_pairs = resolve_pairs(options.pairs, inputs.genes)
    contacts = None
    spatial_params: Mapping[str, Any] = {}
    if options.spatial_key is not None:
        layout = SlideLayout.from_input(inputs, options.spatial_key, options.radius, runner.n_jobs, exclusions)
        spatial_params = layout.params
        targets_by_role = _group_by_role(targets, skipped={})
        contacts = count_contacts(
            layout, targets_by_role["sender"], targets_by_role["receiver"], thresholds=options.thresholds
        )
    return _ModalityData(
        inputs=inputs,
        exclusions=exclusions,
        targets=targets,
        known_pairs=known_pairs,
        contacts=contacts,
        spatial_params=spatial_params,
    )


def _group_by_role[Value](
    values: Mapping[_RoleKey, Value], skipped: Mapping[_RoleKey, Skipped]
) -> dict[str, list[Value]]:
    """Return the `values` of each role in order, without those whose key is in `skipped`."""
    values_by_role: dict[str, list[Value]] = {role: [] for role in GENE_KIND_BY_ROLE}
    for key, value in values.items():
        if key not in skipped:
            values_by_role[key.role].append(value)
    return values_by_role


def _require_both_roles(keys: Iterable[_RoleKey], skipped: Mapping[_RoleKey, Skipped]) -> None:
    """Raise `InsufficientDataError` if all senders, or all receivers, among `keys` are in `skipped`."""
    remaining_roles = {key.role for key in keys if key not in skipped}
    for key, entry in skipped.items():
        if key.role not in remaining_roles:
            raise InsufficientDataError(entry.reason)


def _find_small_targets(modalities: Iterable[_ModalityData], min_cells: int) -> dict[_RoleKey, Skipped]:
    """Return the senders and receivers that have fewer than `min_cells` cells in any modality."""
    skipped = {}
    for data in modalities:
        for key, target in data.targets.items():
            n_cells = target.cell_mask.sum()
            if n_cells < min_cells:
                reason = f"There are {n_cells} cells labelled {target.name!r}, and at least {min_cells} are needed."
                skipped[key] = Skipped(target.name, reason)
    return skipped


def _analyze_roles(
    modalities: Mapping[str, _ModalityData], options: CommunicationOptions, runner: Runner
) -> dict[str, ModalityAnalyses[_RoleKey]]:
    """Find the ligand comberons of each sender and the receptor comberons of each receiver, with their conservation."""
    jobs = {}
    for modality, data in modalities.items():
        with prefix_errors_with_modality(modality):
            jobs[modality] = _build_job(data, options)
    analyses = analyze_modalities(
        jobs,
        options.analysis,
        runner,
        title="communication",
        check_skipped=lambda modality, skipped: _require_both_roles(jobs[modality].requests, skipped),
        skip_in_all_modalities=True,
    )
    # The last modality has a result only for the keys that have one in every modality.
    *_, last_analyses = analyses.values()
    conserved_results = {}
    for key in last_analyses.results:
        conserved_results[key] = add_conservation({modality: analyses[modality].results[key] for modality in analyses})
    for modality in analyses:
        results = {key: by_modality[modality] for key, by_modality in conserved_results.items()}
        analyses[modality] = analyses[modality]._replace(results=results)
    return analyses


def _build_job(data: _ModalityData, options: CommunicationOptions) -> ModalityJob[_RoleKey]:
    gene_names = data.inputs.genes
    genes_by_role = {
        "sender": _resolve_role_genes("ligands", options.ligands, data.known_pairs.ligands, gene_names),
        "receiver": _resolve_role_genes("receptors", options.receptors, data.known_pairs.receptors, gene_names),
    }
    requests = {key: AnalysisRequest(target, genes_by_role[key.role]) for key, target in data.targets.items()}
    return ModalityJob(data.inputs, data.exclusions, requests)


def _resolve_role_genes(
    list_name: str, genes: Genes | None, pair_subunits: Sequence[tuple[int, ...]], gene_names: GeneNames
) -> QueryGenes:
    """Return `genes` or, if that is None, the bundled list `list_name` and the columns in `pair_subunits`."""
    if genes is not None:
        return QueryGenes(resolve_query_genes(genes, gene_names, list_name).columns, list_name)
    bundled_columns, _ = locate_genes(list_name, gene_names, list_name)
    columns = np.concatenate([bundled_columns, *pair_subunits])
    return QueryGenes(select_matched_columns(columns, gene_names, list_name), list_name)


def _build_output(
    data: _ModalityData,
    analyses: ModalityAnalyses[_RoleKey] | None,
    skipped: Mapping[_RoleKey, Skipped],
    options: CommunicationOptions,
    runner: Runner,
) -> Output:
    """Test the known pairs of one modality and, unless `analyses` is None, compute its maps and comberon links."""
    method = options.analysis.method
    params: dict[str, Any] = {"method": asdict(method)}
    mapped_pairs = None
    map_fields: dict[str, Any] = {}
    if analyses is not None:
        results_by_role = _group_by_role(analyses.results, skipped)
        mapped_pairs, map_fields = build_maps(
            analyses.planner,
            data.known_pairs,
            results_by_role,
            options.n_permutations,
            runner.n_jobs,
            thresholds=options.thresholds,
        )
        map_fields["tests"]["significant"] &= get_contact_mask(map_fields["tests"], data.contacts)
        map_fields["combinations"] = link_comberons(
            results_by_role["sender"],
            results_by_role["receiver"],
            data.known_pairs.drop_incomplete_pairs(),
            data.inputs,
            data.contacts,
            thresholds=options.thresholds,
        )
        params = analyses.planner.params | {"n_permutations": options.n_permutations}

    targets_by_role = _group_by_role(data.targets, skipped)
    requested_labels = [label for target in data.targets.values() for label in target.group]
    pseudobulk = CellTypePseudobulk(data.inputs, data.known_pairs, requested_labels, method, runner)
    pairs = pseudobulk.build_pair_table(
        targets_by_role["sender"], targets_by_role["receiver"], mapped_pairs, data.contacts
    )

    params |= data.inputs.params
    params |= data.spatial_params
    params["thresholds"] = params.get("thresholds", {}) | asdict(options.thresholds)
    params["pairs"] = data.known_pairs.name
    for role, targets in targets_by_role.items():
        params[role] = [target.name for target in targets]
    result = Communication(
        params=params, pairs=pairs, skipped=_record_skipped(data, skipped), contacts=data.contacts, **map_fields
    )
    return Output(result, data.inputs, data.exclusions)


def _record_skipped(data: _ModalityData, skipped: Mapping[_RoleKey, Skipped]) -> pd.DataFrame:
    """Add `skipped` to the exclusions of a modality, and return it as a table with that modality's labels."""
    rows = [
        {"role": key.role, "group": data.targets[key].name, "reason": entry.reason} for key, entry in skipped.items()
    ]
    names = dict.fromkeys(row["group"] for row in rows)
    data.exclusions.record(len(names), f"too small sender(s) or receiver(s) ({join_names(names)})")
    return pd.DataFrame(rows, columns=["role", "group", "reason"])
