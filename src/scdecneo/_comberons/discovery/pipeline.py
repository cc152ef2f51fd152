"""Fit the model to all target cells, in two passes over the chunks that the scan kept."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._parallel.runner import Runner
from ..._parallel.scan import TargetCells, count_partition_rows
from ..._parallel.threads import call_with_serial_blas
from ..._stats.molecules import DETECTED_GENES, SIZE, STEP
from ..task import Task
from .folds import Folds, assign_folds
from .gene_selection import select_genes, sum_genes
from .inputs import CellTable, Genes, Reference
from .interpretation import build_catalog, list_foreign_sources
from .model import Discovery, fit_model
from .products import ProductRequest, project_nuisance, sum_products


class DiscoveryOutput(NamedTuple):
    """The fitted model, and what else its first pass gives."""

    model: Discovery
    replication_unit: str
    # Per column of the matrix: ``mean / (mean + highest mean of another cell type)``.
    specificity: np.ndarray


def run_discovery(task: Task, target: TargetCells, runner: Runner) -> DiscoveryOutput:
    """Find the programs of `task.genes`. On a cluster the cells stay on the workers, which return sums."""
    # BLAS is limited to one thread, so that rounding does not depend on `n_jobs`.
    return call_with_serial_blas(partial(_discover_programs, task, target, runner))


def _discover_programs(task: Task, target: TargetCells, runner: Runner) -> DiscoveryOutput:
    scan = target.scan
    confounders = task.confounders
    parameters = task.thresholds.discovery
    cells, folds = _build_cell_table(task, target)
    genes = Genes(confounders.gene_labels, confounders.signatures, task.genes, task.background)
    reference = Reference(confounders.other_types, scan.profiles[confounders.other_type_indices])
    neighbors = Reference([], reference.profiles[:0]) if confounders.contacts is None else reference
    cells_by_partition = cells.split_by_rows(count_partition_rows(scan, runner))
    partitions = [pair for pair in zip(scan.partitions, cells_by_partition, strict=True) if len(pair[1].row)]

    sample_count = len(confounders.sample_names)
    sums = _sum_partitions(partial(sum_genes, sample_count=sample_count, log_base=scan.log_base), partitions, runner)
    selection = select_genes(sums, cells, genes, parameters)
    sources = list_foreign_sources(genes, selection, reference, parameters)
    markers = np.array([source.marker_mask for source in sources], dtype=np.float32)
    request = ProductRequest(
        selection=selection,
        level_counts=[len(annotation.levels) for annotation in confounders.annotations],
        markers=markers.reshape(len(sources), len(selection.columns)).T,
        log_base=scan.log_base,
        parameters=parameters,
    )
    products = _sum_partitions(partial(sum_products, request=request), partitions, runner)
    catalog = build_catalog(
        genes,
        selection,
        sources=sources,
        carrier_sizes=products.compute_carrier_sizes(),
        annotations=confounders.annotations,
        neighbors=neighbors,
        parameters=parameters,
    )
    model = fit_model(project_nuisance(products, folds.fold_count, parameters), selection, catalog, parameters)
    highest_rates = reference.profiles.max(axis=0) if len(reference.names) else np.nan
    specificity = selection.mean_rates / np.maximum(selection.mean_rates + highest_rates, 1e-12)
    return DiscoveryOutput(model, folds.unit, specificity.astype(np.float32))


def _build_cell_table(task: Task, target: TargetCells) -> tuple[CellTable, Folds]:
    """Return the target cells with at least one count, in the order of the scan."""
    scan = target.scan
    confounders = task.confounders
    order = np.argsort(target.rows)
    order = order[scan.depth[target.rows[order], DETECTED_GENES] > 0]
    rows = target.rows[order]
    indices = scan.cells[rows]
    folds = assign_folds(confounders.donor[indices], confounders.name_hash[indices], task.thresholds.discovery)
    labels = np.array([codes[indices] for codes in confounders.annotation_codes], dtype=np.int8)
    contacts = sparse.csr_array((len(rows), 0))
    if confounders.contacts is not None:
        contacts = confounders.contacts[indices][:, confounders.other_type_indices]
    cells = CellTable(
        row=rows,
        sample=task.design.sample_of_unit[target.samples.codes[order]].astype(np.intp),
        fold=folds.cell_fold,
        step=scan.depth[rows, STEP],
        size=scan.depth[rows, SIZE],
        detected_genes=scan.depth[rows, DETECTED_GENES],
        covariates=confounders.covariates[indices],
        labels=labels.reshape(-1, len(rows)).T,
        contacts=contacts,
    )
    return cells, folds


def _sum_partitions(function: Callable[..., Any], partitions: Sequence[tuple[Any, CellTable]], runner: Runner) -> Any:
    """Add up `function(chunks, cells)` in the order of `partitions`, with one term in this process at a time."""
    # Dask would traverse a named tuple that is passed as an argument.
    handles = [runner.submit(partial(function, cells=cells), chunks) for chunks, cells in partitions]
    total = runner.gather(handles.pop(0))
    while handles:
        total += runner.gather(handles.pop(0))
    return total
