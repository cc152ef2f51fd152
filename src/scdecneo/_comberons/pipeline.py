"""The pipeline of `tl.comberons`: one cell type or all, in one species or several."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from .._io.exclusions import Exclusions
from .._io.genes import BUNDLED_LISTS, Genes, get_source_name
from .._io.input import Input
from .._io.modalities import prefix_errors_with_modality
from .._io.writer import Output
from .._parallel.runner import Runner
from .._text import format_argument
from .inputs import resolve_query_genes
from .modalities import ModalityAnalyses, ModalityJob, analyze_modalities
from .plan import AnalysisOptions, AnalysisRequest, Skipped
from .result import Comberons
from .species.pipeline import add_conservation_by_cell_type
from .stored_analyses import resolve_analysis_name
from .target_cells import Group, select_target, select_targets, selects_all_cell_types
from .task import InsufficientDataError
from .tissue_result import SKIPPED_COLUMNS, TissueComberons


class ModalitySelection(NamedTuple):
    """The values of `group=` and `genes=` for one modality. Each is None if its mapping omits the modality."""

    group: Group
    genes: Genes | None


def find_comberons(
    inputs_by_modality: Mapping[str, Input],
    selections: Mapping[str, ModalitySelection],
    options: AnalysisOptions,
    reference_analyses: Mapping[str, Comberons],
    runner: Runner,
    varm_key: str,
) -> dict[str, Output]:
    """Analyze each modality, and score its conservation in the other modalities and in `reference_analyses`.

    The result is a `TissueComberons` if all cell types are analyzed. Otherwise it is a `Comberons`, and the output also
    holds its per-gene table for ``.varm[varm_key]``.
    """
    all_cell_types = _analyzes_all_cell_types(inputs_by_modality, selections, len(reference_analyses))
    jobs = {}
    for modality, inputs in inputs_by_modality.items():
        with prefix_errors_with_modality(modality):
            jobs[modality] = _build_job(inputs, selections[modality], reference_analyses, all_cell_types)
    if not all_cell_types and len(reference_analyses) > 1:
        *_, last_job = jobs.values()
        [target_name] = last_job.requests
        reference_name = resolve_analysis_name(reference_analyses, target_name)
        reference_analyses = {reference_name: reference_analyses[reference_name]}

    def require_any_analysis(modality: str, skipped: Mapping[str, Skipped]) -> None:
        requests = jobs[modality].requests
        if len(skipped) < len(requests):
            return
        # The requests are ordered by decreasing cell count.
        reason = skipped[next(iter(requests))].reason
        with prefix_errors_with_modality(modality):
            if all_cell_types:
                raise ValueError(f"No cell type can be analysed, not even the largest. {reason}")
            raise InsufficientDataError(reason)

    analyses = analyze_modalities(jobs, options, runner, title="comberons", check_skipped=require_any_analysis)
    results = {modality: analyses[modality].results for modality in jobs}
    results = add_conservation_by_cell_type(results, reference_analyses, by_label=all_cell_types)

    outputs = {}
    for modality, job in jobs.items():
        if all_cell_types:
            tissue = _build_tissue_result(job, analyses[modality]._replace(results=results[modality]))
            outputs[modality] = Output(tissue, job.inputs, job.exclusions)
        else:
            [result] = results[modality].values()
            gene_table = result.align_gene_table(job.inputs.adata.var_names)
            outputs[modality] = Output(result, job.inputs, job.exclusions, {"varm": {varm_key: gene_table}})
    return outputs


def _analyzes_all_cell_types(
    inputs_by_modality: Mapping[str, Input], selections: Mapping[str, ModalitySelection], n_reference_analyses: int
) -> bool:
    """Return whether every cell type is analyzed.

    `group=None` falls back to all cell types only if no modality has a single target and the reference, if any, has
    more than one analysis.
    """
    selects_all = {}
    for modality, inputs in inputs_by_modality.items():
        with prefix_errors_with_modality(modality):
            selects_all[modality] = selects_all_cell_types(inputs, selections[modality].group)
    is_explicit = any(selects_all[modality] and selections[modality].group is not None for modality in selects_all)
    if is_explicit and not all(selects_all.values()):
        raise ValueError(
            f"{format_argument('group', 'each')} pairs the cell types of species by their labels; pass it for all "
            "modalities."
        )
    return is_explicit or (all(selects_all.values()) and n_reference_analyses != 1)


def _build_job(
    inputs: Input, selection: ModalitySelection, reference_analyses: Mapping[str, Comberons], all_cell_types: bool
) -> ModalityJob[str]:
    """Return one request per target of a modality, by the name of the target."""
    exclusions = Exclusions()
    targets = select_targets(inputs, "each", exclusions) if all_cell_types else [select_target(inputs, selection.group)]
    genes = "receptors" if selection.genes is None else selection.genes
    _validate_reference_genes(get_source_name(genes, BUNDLED_LISTS), reference_analyses)
    query_genes = resolve_query_genes(genes, inputs.genes)
    return ModalityJob(inputs, exclusions, {target.name: AnalysisRequest(target, query_genes) for target in targets})


def _validate_reference_genes(list_name: str, reference_analyses: Mapping[str, Comberons]) -> None:
    """Raise if one of the data and the reference is analyzed for ligands, and the other for another bundled list."""
    for reference in reference_analyses.values():
        list_names = {list_name, reference.params["genes"]}
        if "ligands" in list_names and list_names - {"ligands", "custom"}:
            raise ValueError(
                f"`reference` was analysed for {reference.params['genes']}. Pass the same as "
                f"{format_argument('genes')}."
            )


def _build_tissue_result(job: ModalityJob[str], analyses: ModalityAnalyses[str]) -> TissueComberons:
    cell_counts = job.inputs.get_labels().value_counts()
    skipped = [analyses.skipped[cell_type] for cell_type in job.requests if cell_type in analyses.skipped]
    skipped_rows = [{"group": group, "n_cells": cell_counts[group], "reason": reason} for group, reason in skipped]
    first_result = next(iter(analyses.results.values()))
    return TissueComberons(
        params=analyses.planner.params | {"group": ["each"], "genes": first_result.params["genes"]},
        analyses=analyses.results,
        skipped=pd.DataFrame(skipped_rows, columns=list(SKIPPED_COLUMNS)).astype({"n_cells": int}),
    )
