"""The pipeline of `tl.compare_groups`: the comberons of each tissue, study or condition, and the tests between them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._comberons.engine import CompletedAnalyses, run_plans
from .._comberons.inputs import QueryGenes, resolve_query_genes
from .._comberons.memory_estimates import check_memory
from .._comberons.plan import AnalysisOptions, AnalysisRequest, Planner
from .._comberons.result import Comberons
from .._comberons.stored_analyses import format_analysis_name
from .._comberons.target_cells import Group, Target, select_targets
from .._io.conditions import Conditions, ContrastPlan
from .._io.exclusions import Exclusions
from .._io.genes import Genes
from .._io.input import Input
from .._io.names import GeneNames
from .._io.writer import Output
from .._parallel.runner import Runner
from .._parallel.scan import sum_cells
from .._stats.multiple_testing import adjust_pvalues_by_family, is_significant
from .._stats.sums import TOTAL
from .._text import format_argument
from .differential_tests import Pseudobulk
from .parameters import ConditionThresholds
from .result import GENE_COLUMNS, SAMPLE_COLUMNS, TEST_COLUMNS, ComparedGroups

_MEMBER_COLUMNS = ("row", "gene", "symbol", "label", "frequency", "member", "pvalue")


class _AnalysisKey(NamedTuple):
    cell_type: str
    # A group of `by=`, or None for all groups pooled.
    group: str | None


class _GroupRow(NamedTuple):
    """A row of `ComparedGroups.groups`. The field names are its columns, and the last three describe the main peak."""

    cell_type: str
    group: str | None
    parent: str
    n_cells: int
    n_samples: int
    pseudo_samples: bool
    n_members: int
    n_comberons: int
    coexpression: float
    pvalue: float
    supported: bool


class _TestTables(NamedTuple):
    """The tables of one call whose p-values are adjusted together."""

    genes: pd.DataFrame
    comberons: pd.DataFrame
    members: pd.DataFrame


def compare_group_comberons(
    inputs: Input, conditions: Conditions, group: Group, genes: Genes, options: AnalysisOptions, runner: Runner
) -> Output:
    """Analyze each group of `conditions` in each cell type of `group`, and test the conditions against each other.

    A cell type with enough donors for a test is also analyzed with all groups pooled. The tests use those comberons.
    """
    exclusions = Exclusions()
    targets = select_targets(inputs, group, exclusions)
    planner = Planner(inputs, options, exclusions)
    query_genes = resolve_query_genes(genes, inputs.genes)

    thresholds = ConditionThresholds()
    plans = {target.name: conditions.plan_contrasts(target.cell_mask, options.method.min_cells) for target in targets}
    testable_targets = {target.name: target for target in targets if plans[target.name].contrasts}
    untested_reason = None if testable_targets else plans[targets[0].name].first_reason
    # These arguments ask for a test, whereas `by` alone may only ask for each group's comberons.
    if conditions.paired_by or any(plan.is_blocked_by_covariates for plan in plans.values()):
        conditions.require_contrasts(list(plans.values()))

    requests: dict[_AnalysisKey, AnalysisRequest] = {}
    for target in targets:
        requests |= _build_requests(conditions, target, query_genes, include_pooled=target.name in testable_targets)
    results, skipped = _run_requests(inputs, planner, requests, runner)
    group_results = {key: result for key, result in results.items() if key.group is not None}
    pooled_results = {key.cell_type: result for key, result in results.items() if key.group is None}
    skipped_rows = [
        {"cell_type": key.cell_type, "group": key.group, "reason": entry.reason}
        for key, entry in skipped.items()
        if key.group is not None
    ]
    if not group_results and not testable_targets:
        raise ValueError(
            f"None of the {len(skipped_rows)} groups can be analysed; use a coarser {format_argument('by')}. "
            f"In {skipped_rows[0]['group']!r}: {skipped_rows[0]['reason']}"
        )
    exclusions.record(len(skipped_rows), "group(s) that are too small (see `table='skipped'`)")

    for cell_type, plan in plans.items():
        skipped_rows += [
            {"cell_type": cell_type, "group": contrast.name, "reason": contrast.reason} for contrast in plan.untested
        ]
    lacking_comberons = {key.cell_type: entry.reason for key, entry in skipped.items() if key.group is None}
    skipped_rows += [
        {"cell_type": cell_type, "group": "all groups pooled", "reason": reason}
        for cell_type, reason in lacking_comberons.items()
    ]
    exclusions.record(len(lacking_comberons), "cell type(s) too small for tests of comberons")

    pseudobulks = _build_pseudobulks(inputs, conditions, testable_targets, plans, thresholds, options, runner)
    member_tests = _test_members(group_results, pooled_results, pseudobulks)
    gene_tests = _test_genes(pseudobulks, query_genes, inputs.genes)
    comberon_tests, sample_values = _test_comberons(pseudobulks, pooled_results)
    tests = _call_significant(
        _TestTables(gene_tests, comberon_tests, member_tests),
        [_get_condition(result) for result in group_results.values()],
    )

    params = planner.params | {
        "by": conditions.columns,
        "paired_by": conditions.paired_by,
        "group": targets[0].group if len(targets) == 1 else ["each"],
        "cell_types": list(plans),
        **conditions.record_model(plans, exclusions),
        "thresholds": planner.params["thresholds"] | asdict(thresholds),
    }
    result = ComparedGroups(
        params=params,
        analyses={format_analysis_name(*filter(None, key)): analysis for key, analysis in results.items()},
        groups=_build_group_table(group_results),
        skipped=pd.DataFrame(skipped_rows, columns=["cell_type", "group", "reason"]),
        members=tests.members,
        genes=tests.genes.sort_values("pvalue", kind="stable"),
        tests=tests.comberons.reset_index(drop=True),
        samples=sample_values.reset_index(drop=True),
        untested_reason=untested_reason,
    )
    return Output(result, inputs, exclusions)


def _build_requests(
    conditions: Conditions, target: Target, genes: QueryGenes, include_pooled: bool
) -> dict[_AnalysisKey, AnalysisRequest]:
    """Return a request for `target` in each group and, with `include_pooled`, one for all its groups together."""
    requests = {}
    if include_pooled:
        requests[_AnalysisKey(target.name, None)] = AnalysisRequest(
            target, genes, samples=conditions.samples, extra_params={"sample_key": conditions.sample_key}
        )
    for group_code, group_name in enumerate(conditions.groups.categories):
        cell_mask = conditions.groups.codes == group_code
        group_labels = [labels[cell_mask][0] for labels in conditions.labels]
        requests[_AnalysisKey(target.name, group_name)] = AnalysisRequest(
            target.subset_cells(cell_mask), genes, extra_params={"by": conditions.columns, "within": group_labels}
        )
    return requests


def _run_requests(
    inputs: Input, planner: Planner, requests: Mapping[_AnalysisKey, AnalysisRequest], runner: Runner
) -> CompletedAnalyses[_AnalysisKey]:
    """Plan and run `requests`. Those that are skipped in either step are listed in the order of `requests`."""
    planned = planner.build_plans(requests)
    check_memory(inputs, planned.plans.values(), runner)
    completed = run_plans(inputs, planned.plans, runner, "compare_groups")
    skipped = planned.skipped | completed.skipped
    return CompletedAnalyses(completed.results, {key: skipped[key] for key in requests if key in skipped})


def _build_pseudobulks(
    inputs: Input,
    conditions: Conditions,
    targets: Mapping[str, Target],
    plans: Mapping[str, ContrastPlan],
    thresholds: ConditionThresholds,
    options: AnalysisOptions,
    runner: Runner,
) -> dict[str, Pseudobulk]:
    """Sum the molecules of each of `targets` in each of its samples, in one pass over the matrix."""
    if not targets:
        return {}
    strata = np.full(len(conditions.samples), -1)
    stratum_slices = {}
    offset = 0
    for cell_type, target in targets.items():
        sample_table = plans[cell_type].samples
        sample_indices = sample_table.index.get_indexer(conditions.samples.codes)
        strata = np.where(target.cell_mask & (sample_indices >= 0), offset + sample_indices, strata)
        stratum_slices[cell_type] = slice(offset, offset + len(sample_table))
        offset += len(sample_table)
    counts = sum_cells(inputs, strata, "molecules", options.method.target_sum, runner)[:, :, TOTAL]

    return {
        cell_type: Pseudobulk(cell_type, plans[cell_type], counts[rows], thresholds)
        for cell_type, rows in stratum_slices.items()
    }


def _build_group_table(group_results: Mapping[_AnalysisKey, Comberons]) -> pd.DataFrame:
    """Return one row per analyzed group."""
    rows = []
    for key, result in group_results.items():
        main_peak = result.calls.peaks.iloc[0]
        row = _GroupRow(
            cell_type=key.cell_type,
            group=key.group,
            parent=_get_condition(result),
            n_cells=result.samples["n_target"].sum(),
            n_samples=result.samples["sample"].nunique(),
            pseudo_samples=result.params["pseudo_samples"],
            n_members=result.combinations.member.sum(),
            n_comberons=len(result.combinations.trusted),
            coexpression=main_peak["coexpression"],
            pvalue=main_peak["pvalue"],
            supported=main_peak["supported"],
        )
        rows.append(row)
    return pd.DataFrame(rows, columns=list(_GroupRow._fields))


def _get_condition(group_result: Comberons) -> str:
    """Return the label of a group in the first column of `by=`."""
    return group_result.params["within"][0]


def _test_members(
    group_results: Mapping[_AnalysisKey, Comberons],
    pooled_results: Mapping[str, Comberons],
    pseudobulks: Mapping[str, Pseudobulk],
) -> pd.DataFrame:
    """Return one row per group and analyzed gene. ``row`` is the group's index in `group_results`.

    ``pvalue`` tests whether the gene correlates with its comberon more in the group's condition than in every other
    condition. It is 1 for a gene without that test.
    """
    tables = []
    for row_index, (key, result) in enumerate(group_results.items()):
        table = result.build_gene_table()[["symbol", "frequency"]].assign(
            label=result.genes.labels, row=row_index, pvalue=1.0
        )
        if key.cell_type in pooled_results:
            pseudobulk = pseudobulks[key.cell_type]
            pvalues = pseudobulk.test_specificity(pooled_results[key.cell_type], result, _get_condition(result))
            table.update(pvalues.rename("pvalue"))
        table = table.assign(member=result.combinations.member)
        tables.append(table.rename_axis("gene").reset_index())
    return _concatenate_nonempty(tables, _MEMBER_COLUMNS).reset_index(drop=True)


def _test_genes(pseudobulks: Mapping[str, Pseudobulk], genes: QueryGenes, gene_names: GeneNames) -> pd.DataFrame:
    """Test the expression level of `genes` in each cell type and contrast."""
    tables = []
    for pseudobulk in pseudobulks.values():
        tables += pseudobulk.test_genes(genes.columns, gene_names)
    return _concatenate_nonempty(tables, GENE_COLUMNS)


def _test_comberons(
    pseudobulks: Mapping[str, Pseudobulk], pooled_results: Mapping[str, Comberons]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the tests of the level and co-expression of each pooled comberon, and the per-sample values of both."""
    test_tables = []
    sample_tables = []
    for cell_type, pseudobulk in pseudobulks.items():
        if cell_type in pooled_results:
            tests, samples = pseudobulk.test_comberons(pooled_results[cell_type])
            test_tables += tests
            sample_tables += samples
    return _concatenate_nonempty(test_tables, TEST_COLUMNS), _concatenate_nonempty(sample_tables, SAMPLE_COLUMNS)


def _call_significant(tests: _TestTables, group_conditions: Sequence[str]) -> _TestTables:
    """Adjust all p-values of each contrast together, apart from those of the other contrasts, and add the calls.

    `group_conditions` has the condition of each ``row`` of `tests.members`. A member's test is part of every contrast
    with its condition, and gets the largest q-value. A gene that is not a member counts as a test there, as it could
    have been selected as one.
    """
    gene_qvalues = np.full(len(tests.genes), np.nan)
    level_qvalues = np.full(len(tests.comberons), np.nan)
    coexpression_qvalues = level_qvalues.copy()
    member_qvalues = np.full(len(tests.members), np.nan)
    member_conditions = np.array(group_conditions, dtype=object)[tests.members["row"].to_numpy(dtype=int)]
    gene_rows = tests.genes.groupby(["first", "second"]).indices
    comberon_rows = tests.comberons.groupby(["first", "second"]).indices
    for contrast in gene_rows | comberon_rows:
        genes = tests.genes.iloc[gene_indices := gene_rows.get(contrast, [])]
        comberons = tests.comberons.iloc[comberon_indices := comberon_rows.get(contrast, [])]
        members = tests.members[member_mask := np.isin(member_conditions, contrast)]
        qvalues = adjust_pvalues_by_family(
            [genes["pvalue"], comberons["level_pvalue"], comberons["pvalue"], members["pvalue"]],
            [genes["group"], comberons["group"], comberons["group"], members["row"]],
        )
        gene_qvalues[gene_indices] = qvalues[0]
        level_qvalues[comberon_indices] = qvalues[1]
        coexpression_qvalues[comberon_indices] = qvalues[2]
        member_qvalues[member_mask] = np.fmax(member_qvalues[member_mask], qvalues[3])
    return _TestTables(
        genes=tests.genes.assign(qvalue=gene_qvalues, significant=is_significant(gene_qvalues)),
        comberons=tests.comberons.assign(
            level_qvalue=level_qvalues,
            level_significant=is_significant(level_qvalues),
            qvalue=coexpression_qvalues,
            supported=True,
            significant=is_significant(coexpression_qvalues),
        ),
        members=tests.members.drop(columns="pvalue").assign(closer=is_significant(member_qvalues)),
    )


def _concatenate_nonempty(tables: Sequence[pd.DataFrame], columns: Sequence[str]) -> pd.DataFrame:
    """Concatenate the `tables` that have rows. The result has exactly `columns`, even if it is empty."""
    nonempty_tables = [table for table in tables if len(table)]
    table = pd.concat(nonempty_tables) if nonempty_tables else pd.DataFrame()
    return table.reindex(columns=list(columns))
