"""Estimate the memory of planned analyses, and derive from it the passes over the matrix and the concurrency."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from .._io.input import Input
from .._parallel.memory import require_memory
from .._parallel.runner import Runner
from .._settings import settings
from .._text import format_argument
from .dendrogram.pipeline import count_resamples_per_pass, estimate_resample_bytes
from .discovery.products import CELLS_PER_BLOCK
from .plan import Plan
from .task import Task

# A scan keeps the nonzero values of some cells, and three float64 sums per stratum and column.
_BYTES_PER_NONZERO = 9
_BYTES_PER_STRATUM_AND_COLUMN = 24
# A running task.
_DISCOVERY_BYTES_PER_CELL_AND_GENE = 24
_DISCOVERY_BYTES_PER_FOLD_AND_GENE_PAIR = 10
_TREE_BYTES_PER_GENE_PAIR = 24
_BYTES_PER_RESAMPLE_AND_COLUMN = 24
# A finished result.
_RESULT_BYTES_PER_GENE_PAIR = 40
_RESULT_BYTES_PER_RESAMPLE_AND_GENE = 40


class _ScanMemory(NamedTuple):
    """The bytes that one pass over the matrix keeps."""

    cell_bytes: float
    sum_bytes: int

    @property
    def total_bytes(self) -> float:
        return self.cell_bytes + self.sum_bytes


def check_memory(inputs: Input, plans: Collection[Plan], runner: Runner) -> None:
    """Raise if `plans` need more memory than is available. On a cluster, only what returns to this process counts."""
    if not plans:
        return
    scan_bytes = 0.0
    for batch in batch_plans(inputs, plans, runner):
        scan = _estimate_scan_memory(inputs, [plan.task for plan in batch])
        scan_bytes = max(scan_bytes, scan.total_bytes if runner.is_local else 2 * scan.sum_bytes)

    tasks = [plan.task for plan in plans]
    max_task_bytes = max(_estimate_task_bytes(inputs, task, runner) for task in tasks)
    working_bytes = max_task_bytes * get_concurrency(inputs, plans, runner)
    result_bytes = sum(_estimate_result_bytes(task) for task in tasks)

    n_cells = max(int(task.required_cell_mask.sum()) for task in tasks)
    n_genes = max(len(task.genes) for task in tasks)
    n_bootstrap = next(iter(plans)).params["n_bootstrap"]
    require_memory(
        scan_bytes + working_bytes + result_bytes,
        f"Analysing {n_genes:,} genes of interest in {n_cells:,} cells with {n_bootstrap:,} resamples",
        "Pass fewer genes, cells or `n_jobs`, lower `sd.settings.memory_budget`, or pass a Dask "
        f"{format_argument('client')}.",
    )


def batch_plans(inputs: Input, plans: Collection[Plan], runner: Runner) -> list[list[Plan]]:
    """Split `plans` into consecutive batches, each of which is read in one pass over the matrix.

    A batch keeps no more than the memory budget or, if that is larger, than its largest plan needs alone.
    """
    batches: list[list[Plan]] = []
    cell_mask = np.zeros(inputs.adata.n_obs, dtype=bool)
    sum_bytes = 0
    max_plan_bytes = 0.0
    for plan in plans:
        scan = _estimate_scan_memory(inputs, [plan.task])
        cell_mask = cell_mask | plan.task.required_cell_mask
        sum_bytes += scan.sum_bytes
        max_plan_bytes = max(max_plan_bytes, scan.total_bytes)
        cell_bytes = _estimate_cell_bytes(inputs, cell_mask) if runner.is_local else 0
        if not batches or cell_bytes + sum_bytes > max(max_plan_bytes, settings.budget_bytes):
            batches.append([])
            cell_mask = plan.task.required_cell_mask
            sum_bytes = scan.sum_bytes
            max_plan_bytes = scan.total_bytes
        batches[-1].append(plan)
    return batches


def get_concurrency(inputs: Input, plans: Collection[Plan], runner: Runner) -> int:
    """Return how many of `plans` run concurrently. Much of one analysis is serial, so several use the cores better."""
    if not runner.is_local:
        return 1
    max_task_bytes = max(_estimate_task_bytes(inputs, plan.task, runner) for plan in plans)
    return int(np.clip(settings.budget_bytes // max_task_bytes, 1, min(len(plans), runner.thread_count)))


def _estimate_cell_bytes(inputs: Input, cell_mask: np.ndarray) -> float:
    return _BYTES_PER_NONZERO * cell_mask.sum() * inputs.matrix.detected_per_cell


def _estimate_scan_memory(inputs: Input, tasks: Sequence[Task]) -> _ScanMemory:
    cell_mask = np.any([task.required_cell_mask for task in tasks], axis=0)
    n_strata = sum(design.n_strata for task in tasks for design in task.designs)
    return _ScanMemory(
        cell_bytes=_estimate_cell_bytes(inputs, cell_mask),
        sum_bytes=_BYTES_PER_STRATUM_AND_COLUMN * len(inputs.matrix.var) * n_strata,
    )


def _estimate_task_bytes(inputs: Input, task: Task, runner: Runner) -> int:
    """Return the memory of `task` while it runs. On a cluster, the workers build the dendrograms."""
    n_columns = len(inputs.matrix.var)
    n_genes = len(task.genes)
    n_resamples = len(task.sample_counts)
    discovery = task.thresholds.discovery
    n_block_cells = min(int(task.required_cell_mask.sum()), CELLS_PER_BLOCK)
    n_modeled_genes = min(n_columns, n_genes + discovery.background_gene_count)

    task_bytes = _BYTES_PER_RESAMPLE_AND_COLUMN * n_resamples * n_columns
    task_bytes += _DISCOVERY_BYTES_PER_CELL_AND_GENE * n_block_cells * n_modeled_genes
    task_bytes += _DISCOVERY_BYTES_PER_FOLD_AND_GENE_PAIR * discovery.fold_count * n_modeled_genes**2
    if runner.is_local:
        task_bytes += estimate_resample_bytes(n_genes) * min(
            n_resamples, count_resamples_per_pass(n_genes, settings.budget_bytes)
        )
        task_bytes += _TREE_BYTES_PER_GENE_PAIR * n_genes**2 * min(n_resamples, runner.thread_count)
    return task_bytes


def _estimate_result_bytes(task: Task) -> int:
    n_genes = len(task.genes)
    return (
        _RESULT_BYTES_PER_GENE_PAIR * n_genes**2
        + _RESULT_BYTES_PER_RESAMPLE_AND_GENE * len(task.sample_counts) * n_genes
    )
