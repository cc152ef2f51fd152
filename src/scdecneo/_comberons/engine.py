"""Run planned analyses, for `tl.comberons`, `tl.compare_groups`, `tl.split_validation` and `tl.communication`."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from threading import Event
from typing import NamedTuple

import numpy as np

from .. import _log
from .._io.input import Input
from .._io.names import GeneNames
from .._parallel.runner import ExecutionContext, Runner
from .._parallel.scan import ScanRequest, ScanResult, scan_cells
from .._parallel.threads import map_in_threads
from .._settings import settings
from .calling import call_comberons
from .computation import compute_analysis
from .discovery.combinations import AxisLabels, list_combinations
from .memory_estimates import batch_plans, get_concurrency
from .plan import Plan, Skipped
from .result import Comberons
from .task import Analysis, InsufficientDataError, TargetValues

# The fraction of each plan's progress that is assigned to the scan of the matrix.
_SCAN_PROGRESS_FRACTION = 0.1
# The bar's total exceeds the number of plans by this factor, as tqdm warns if rounding takes it past its total.
_PROGRESS_MARGIN = 1.001
_PROGRESS_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"

type _ProgressCallback = Callable[[float], object]


class CompletedAnalyses[Key](NamedTuple):
    """Each plan has either a result or an entry in `skipped`, under the key of the plan."""

    results: dict[Key, Comberons]
    skipped: dict[Key, Skipped]


def run_plans[Key](inputs: Input, plans: Mapping[Key, Plan], runner: Runner, title: str) -> CompletedAnalyses[Key]:
    """Run `plans` under a progress bar named `title`, and skip those in which too few genes are expressed.

    The matrix is read once if the cells of all plans fit in the memory budget.
    """
    outcomes = []
    with _log.create_progress_bar(
        total=_PROGRESS_MARGIN * len(plans), desc=title, bar_format=_PROGRESS_FORMAT
    ) as progress_bar:
        for batch in batch_plans(inputs, plans.values(), runner):
            outcomes += _run_batch(inputs, batch, runner, progress_bar.update)

    results = {}
    skipped = {}
    for key, outcome in zip(plans, outcomes, strict=True):
        if isinstance(outcome, Skipped):
            skipped[key] = outcome
        else:
            results[key] = outcome
    return CompletedAnalyses(results, skipped)


def _run_batch(
    inputs: Input, plans: Sequence[Plan], runner: Runner, update_progress: _ProgressCallback
) -> list[Comberons | Skipped]:
    """Scan the matrix once for all `plans`, and analyze them on threads."""
    scan = _scan_matrix(inputs, plans, runner, update_progress)
    sums_by_plan = []
    for plan in plans:
        sums_by_plan.append([scan.sums.pop(0) for _ in plan.task.designs])

    concurrency = get_concurrency(inputs, plans, runner)
    cancelled = Event()

    def report_progress(fraction: float) -> None:
        # After an interrupt or an error in one thread, the other threads stop at their next progress update.
        if cancelled.is_set():
            raise CancelledError
        update_progress(fraction * (1 - _SCAN_PROGRESS_FRACTION))

    plan_runner = replace(runner, n_jobs=runner.thread_count // concurrency)
    context = ExecutionContext(plan_runner, settings.budget_bytes, report_progress)

    def run_plan(plan_index: int) -> Comberons | Skipped:
        plan = plans[plan_index]
        try:
            analysis, target_values = compute_analysis(plan.task, scan, sums_by_plan[plan_index], context)
        except InsufficientDataError as error:
            return Skipped(" + ".join(plan.params["group"]), str(error))
        return _build_result(plan, inputs.genes, analysis, target_values)

    return map_in_threads(run_plan, range(len(plans)), concurrency, cancelled.set)


def _scan_matrix(
    inputs: Input, plans: Sequence[Plan], runner: Runner, update_progress: _ProgressCallback
) -> ScanResult:
    """Read the cells that `plans` need. The sums are those of each design in order, then those of the cell types."""
    matrix = inputs.matrix
    tasks = [plan.task for plan in plans]
    designs = [design for task in tasks for design in task.designs]
    cell_type_codes = plans[0].cell_type_codes
    request = ScanRequest(
        keep_mask=np.any([task.required_cell_mask for task in tasks], axis=0),
        strata=[design.stratum for design in designs],
        cell_type=cell_type_codes,
        target_sum=None if matrix.is_log_transformed else tasks[0].method.target_sum,
        log_base=matrix.scale.output_log_base,
    )
    stratum_counts = [design.n_strata for design in designs]
    stratum_counts.append(cell_type_codes.max() + 1)
    sum_shapes = [(n_strata, len(matrix.var), 3) for n_strata in stratum_counts]
    progress_per_row = _SCAN_PROGRESS_FRACTION * len(plans) / len(cell_type_codes)
    return scan_cells(
        matrix.get_row_blocks(), request, sum_shapes, runner, lambda n_rows: update_progress(n_rows * progress_per_row)
    )


def _build_result(plan: Plan, genes: GeneNames, analysis: Analysis, target_values: TargetValues) -> Comberons:
    """Call the peaks and comberons of `analysis`. `genes` names all columns of the matrix."""
    calls = call_comberons(analysis, target_values, plan.task.method, thresholds=plan.task.thresholds)
    axis_labels = AxisLabels(genes, plan.task.confounders.sample_names)
    combinations = list_combinations(calls, analysis, target_values, axis_labels)
    unscored_measures = dict.fromkeys(analysis.excluded_measures, "it is only noise, so it is shown but not scored")
    return Comberons(
        params=plan.params | {"measures_left_out": plan.params["measures_left_out"] | unscored_measures},
        genes=genes.take(target_values.columns),
        samples=plan.samples,
        analysis=analysis,
        calls=calls,
        combinations=combinations,
        specificity=target_values.specificity,
        target_values=target_values,
        axis_labels=axis_labels,
    )
