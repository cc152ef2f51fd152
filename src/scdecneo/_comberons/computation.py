"""The expensive stage of DECNEO for one set of cells: dendrograms, measures and correlations, in dendrogram order."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from .._parallel.runner import ExecutionContext, Runner
from .._parallel.scan import ScanResult, TargetCells, collect_column_chunks
from .._parallel.threads import run_in_background
from .._stats.columns import build_sample_layout, gather_columns
from .._stats.molecules import DETECTED_GENES, MEAN_VALUE, SIZE, STEP
from .._text import format_argument
from .coexpression import Coexpression, Strata
from .dendrogram.measures import MeasureInputs
from .dendrogram.network import (
    GeneNetwork,
    compute_network_enrichment,
    compute_rank_sum_statistics,
    compute_t_statistics,
    is_noise,
    select_top_genes,
)
from .dendrogram.pipeline import build_dendrograms
from .dendrogram.tree import ABSENT_LEAF, renumber_leaves
from .discovery.pipeline import DiscoveryOutput, run_discovery
from .discovery.shared_variation import MoleculeCounts
from .resampling import get_resample_rows
from .task import MIN_GENES, Analysis, InsufficientDataError, TargetValues, Task


class _PartitionData(NamedTuple):
    """One partition of the cells: the task with its design and resamples, and what the scan gave for it."""

    task: Task
    target: TargetCells
    # Strata x genes x (detected, total, squares).
    stratum_sums: np.ndarray


def compute_analysis(
    task: Task, scan: ScanResult, stratum_sums: list[np.ndarray], context: ExecutionContext
) -> tuple[Analysis, TargetValues]:
    """Run `task` on the cells in `scan`, given the `stratum_sums` of each of its designs."""
    runner = context.runner
    partitions = _collect_partitions(task, scan, stratum_sums)
    target = partitions[0].target
    genes = _select_expressed_genes(task, target)
    partition_context = context._replace(
        update_progress=lambda fraction: context.update_progress(fraction / len(partitions))
    )
    # Discovery is mostly serial, so it runs concurrently with the dendrograms.
    discover_comberons = partial(run_discovery, replace(task, genes=genes), target, runner)
    with run_in_background(discover_comberons, runner.n_jobs) as wait_for_discovery:
        dendrograms_by_partition = [
            build_dendrograms(replace(partition.task, genes=genes), partition.target, partition_context)
            for partition in partitions
        ]
        discovery = wait_for_discovery()

    # From here on, genes are in the leaf order of the observed data.
    observed = dendrograms_by_partition[0][0]
    task = replace(task, genes=genes[observed.order])
    distances = observed.distances[np.ix_(observed.order, observed.order)]
    # The additional last entry maps `ABSENT_LEAF` to itself.
    leaf_of_gene = np.append(np.argsort(observed.order), ABSENT_LEAF).astype(np.int16)
    orders_by_partition = []
    measures_by_partition = []
    for partition, dendrograms in zip(partitions, dendrograms_by_partition, strict=True):
        orders = leaf_of_gene[np.array([dendrogram.order for dendrogram in dendrograms])]
        orders_by_partition.append(orders)
        measures_by_partition.append(_compute_measures(partition, task.genes, distances, orders, runner))
    measures = {
        name: np.vstack([values[name] for values in measures_by_partition]).astype(np.float32) for name in task.measures
    }

    target_values = _build_target_values(task, partitions, discovery, runner)
    analysis = Analysis(
        distances=distances,
        linkage=renumber_leaves(observed.linkage, observed.order),
        sample_counts=np.vstack([partition.task.sample_counts for partition in partitions]),
        orders=np.vstack(orders_by_partition),
        measures=measures,
        coexpression=Coexpression.from_strata(target_values.by_sample),
        coexpression_within_labels=None
        if target_values.by_label is None
        else Coexpression.from_strata(target_values.by_label),
        excluded_measures=_select_excluded_measures(task, measures),
    )
    return analysis, target_values


def _collect_partitions(task: Task, scan: ScanResult, stratum_sums: list[np.ndarray]) -> list[_PartitionData]:
    partitions = []
    for partition, sums in zip(task.partitions, stratum_sums, strict=True):
        design = partition.design
        cells = design.target_cells
        samples = build_sample_layout(design.stratum[cells], task.method.min_fraction)
        target = TargetCells(scan, scan.locate_cells(cells), samples, sums[: design.n_units])
        partitions.append(
            _PartitionData(replace(task, design=design, sample_counts=partition.sample_counts), target, sums)
        )
    return partitions


def _select_expressed_genes(task: Task, target: TargetCells) -> np.ndarray:
    """Return the query genes that are expressed in any unit. Raise if there are fewer than `MIN_GENES`."""
    genes = task.genes[target.detection_mask[:, task.genes].any(axis=0)]
    if len(genes) < MIN_GENES:
        raise InsufficientDataError(
            f"Only {len(genes)} of the {len(task.genes)} genes of interest are expressed in "
            f"{task.method.min_fraction:.0%} of the target cells of any sample, and {MIN_GENES} are needed. "
            f"Pass more {format_argument('genes')}, or lower `Method(min_fraction=)`."
        )
    return genes


def _compute_measures(
    partition: _PartitionData, genes: np.ndarray, distances: np.ndarray, orders: np.ndarray, runner: Runner
) -> dict[str, np.ndarray]:
    """Return the values (resamples x `genes`) of each measure in one `partition`."""
    target = partition.target
    inputs = MeasureInputs(
        means=target.sums[:, genes] / target.samples.cell_counts[:, None, None],
        sample_counts=partition.task.sample_counts,
        distances=distances,
        orders=orders,
        method=partition.task.method,
        compute_network_enrichment=partial(_compute_enrichment_measure, partition, genes, runner),
    )
    values = {}
    for name, measure in partition.task.measures.items():
        values[name] = np.tile(measure[genes], (len(orders), 1)) if isinstance(measure, np.ndarray) else measure(inputs)
    return values


def _compute_enrichment_measure(partition: _PartitionData, genes: np.ndarray, runner: Runner) -> np.ndarray:
    """Test the background genes for up-regulation, and return the network enrichment (resamples x `genes`)."""
    task = partition.task
    scan = partition.target.scan
    if task.method.de_test == "t-test":
        statistics = compute_t_statistics(partition.stratum_sums, task.design)[:, task.background]
    else:
        stratum = task.design.stratum[scan.cells]
        test_shard = partial(
            compute_rank_sum_statistics, stratum=stratum, design=task.design, n_jobs=runner.jobs_per_task
        )
        shards = np.array_split(task.background, min(runner.partition_count, len(task.background)))
        statistics = np.hstack(
            runner.gather([runner.submit(test_shard, *collect_column_chunks(scan, shard, runner)) for shard in shards])
        )
    top_mask = np.zeros((len(task.sample_counts), partition.stratum_sums.shape[1]), dtype=bool)
    top_mask[:, task.background] = select_top_genes(statistics, task.design, task.sample_counts, task.method)
    return compute_network_enrichment(cast(GeneNetwork, task.network), top_mask, genes)


def _select_excluded_measures(task: Task, measures: dict[str, np.ndarray]) -> tuple[str, ...]:
    """Return the names of the `measures` that are noise in the observed data, and are excluded from the score."""
    weights = task.method.weights
    # Network enrichment is kept if the user has set its weight, or has set that of the expression fraction to 0.
    if task.network is None or "network_enrichment" in weights or weights.get("fraction", 1) == 0:
        return ()
    return ("network_enrichment",) if is_noise(measures["network_enrichment"][0], task.thresholds) else ()


def _build_target_values(
    task: Task, partitions: list[_PartitionData], discovery: DiscoveryOutput, runner: Runner
) -> TargetValues:
    target = partitions[0].target
    cells = task.design.target_cells
    values = runner.gather(
        runner.submit(gather_columns, *collect_column_chunks(target.scan, task.genes, runner), target.rows)
    )
    sample_of_cell = task.design.sample_of_unit[target.samples.codes]
    by_sample = Strata(
        values=values.tocsr(),
        depth=target.scan.depth[target.rows][:, [DETECTED_GENES, MEAN_VALUE]],
        stratum=sample_of_cell,
        min_fraction=task.method.min_fraction,
        covariates=task.confounders.covariates[cells],
        min_detected_cells=task.thresholds.min_detected_cells,
    )

    label_of_cell = task.label_of_cell[cells]
    label_sizes = np.bincount(label_of_cell)
    n_minor_label_cells = len(cells) - label_sizes.max()
    by_label = None
    if n_minor_label_cells >= max(task.method.min_cells, task.thresholds.min_minor_label_fraction * len(cells)):
        by_label = by_sample._replace(stratum=sample_of_cell * len(label_sizes) + label_of_cell)

    cell_units = [partition.task.design.stratum[cells] for partition in partitions]
    # Partitions x joint units: the unit that contains the joint unit.
    joint_units, joint_unit_of_cell = np.unique(cell_units, axis=1, return_inverse=True)
    is_out_of_bag = np.vstack(
        [partition.task.sample_counts[:, units] == 0 for partition, units in zip(partitions, joint_units, strict=True)]
    )
    return TargetValues(
        columns=task.genes,
        joint_unit_of_cell=joint_unit_of_cell.ravel(),
        out_of_bag_mask=get_resample_rows(is_out_of_bag).T,
        by_sample=by_sample,
        by_label=by_label,
        n_labels=int(np.count_nonzero(label_sizes)),
        molecules=MoleculeCounts(
            values=by_sample.values,
            step=target.scan.depth[target.rows, STEP],
            size=np.where(by_sample.depth[:, 0] > 0, target.scan.depth[target.rows, SIZE], 0),
            sample=sample_of_cell,
            covariates=by_sample.covariates,
            log_base=target.scan.log_base,
        ),
        discovery=discovery.model,
        replication_unit=discovery.replication_unit,
        specificity=discovery.specificity[task.genes],
    )
