"""Build the dendrogram of the observed data and of every resample.

The rows of the profile matrix M, one per expressed gene, are split into *shards*, one per submitted job. The resamples
are processed in *passes* of as many as the memory budget allows. A resample's tree is built from the sum of its shards.
"""

from dataclasses import replace
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import squareform

from ..._parallel.runner import ExecutionContext
from ..._parallel.scan import TargetCells, collect_column_chunks
from ..._parallel.threads import split_range
from ..._stats.columns import gather_columns
from ..._stats.gram import compute_distances_from_gram
from ..._stats.sums import SQUARES
from ..parameters import Method
from ..task import Task
from .count_sketch import choose_rows_per_bucket
from .distances import GENES_PER_BLOCK, ProfileJob, compute_direct_medians, compute_gram_triangles, compute_max_medians
from .medians import choose_key_packing
from .similarity import build_query_matrix
from .tree import ABSENT_LEAF, build_ordered_tree

# The fraction of the progress bar that clustering takes. The distances take the remainder.
_CLUSTERING_PROGRESS_FRACTION = 0.15
# The fraction of the memory budget that the resamples of one pass may take.
_PASS_MEMORY_FRACTION = 0.85


class Dendrogram(NamedTuple):
    """A leaf order, padded with `ABSENT_LEAF`. Only the observed data's dendrogram has `distances` and `linkage`."""

    order: np.ndarray
    distances: Any = None
    linkage: Any = None


class _Shard(NamedTuple):
    """A job, and the runner's handle to the columns of the expression matrix that it reads."""

    job: ProfileJob
    expression: Any


def estimate_resample_bytes(n_genes: int) -> int:
    """Return the memory of one Gram matrix and one block of M, for `n_genes` query genes."""
    return 4 * n_genes * (n_genes + GENES_PER_BLOCK // 2)


def count_resamples_per_pass(n_genes: int, budget_bytes: int) -> int:
    """Return how many resamples of `n_genes` query genes are processed at once within `budget_bytes`."""
    return max(1, int(_PASS_MEMORY_FRACTION * budget_bytes) // estimate_resample_bytes(n_genes))


def build_dendrograms(task: Task, target: TargetCells, context: ExecutionContext) -> list[Dendrogram]:
    """Return the dendrogram of `task.genes` for every resample."""
    runner = context.runner
    method = task.method
    n_resamples = len(task.sample_counts)
    is_euclidean = method.metric == "euclidean"
    query_values = runner.submit(gather_columns, *collect_column_chunks(target.scan, task.genes, runner), target.rows)
    query = runner.submit(build_query_matrix, query_values, target.samples, method.metric)
    query_mask = (task.sample_counts.astype(np.float32) @ target.detection_mask[:, task.genes]) > 0
    shards = _build_shards(task, target, query_mask, context)
    compute_shard_sums = compute_direct_medians if method.distance == "direct" else compute_gram_triangles

    fill_values = np.zeros(n_resamples, dtype=np.float32)
    if is_euclidean:
        # A missing distance is replaced by the largest one, which takes an additional pass over M to find.
        maxima = [runner.submit(compute_max_medians, shard.job, query, shard.expression) for shard in shards]
        fill_values = np.max(runner.gather(maxima), axis=0)

    def run_pass(resample_range: slice) -> list[Dendrogram]:
        shard_sums = []
        for shard in shards:
            job = replace(
                shard.job,
                sample_counts=task.sample_counts[resample_range],
                query_mask=query_mask[resample_range],
                resample_ids=np.arange(n_resamples)[resample_range],
                fill_values=fill_values[resample_range] if is_euclidean else None,
            )
            shard_sums.append(runner.submit(compute_shard_sums, job, query, shard.expression))
        arguments = []
        for index, resample in enumerate(range(n_resamples)[resample_range]):
            terms = [runner.submit(getitem, sums, index) for sums in shard_sums]
            arguments.append((terms, query_mask[resample], fill_values[resample], method, resample == 0))
        pass_dendrograms = runner.gather(runner.map(_build_dendrogram, arguments))
        # Jobs on a cluster report no progress, so the whole pass is reported here.
        progress_fraction = _CLUSTERING_PROGRESS_FRACTION if runner.is_local else 1
        context.update_progress(progress_fraction * len(pass_dendrograms) / n_resamples)
        return pass_dendrograms

    pass_size = min(n_resamples, count_resamples_per_pass(len(task.genes), context.budget_bytes))
    dendrograms = []
    for resample_range in split_range(n_resamples, pass_size):
        dendrograms += run_pass(resample_range)
    return dendrograms


def _build_shards(task: Task, target: TargetCells, query_mask: np.ndarray, context: ExecutionContext) -> list[_Shard]:
    """Split the rows of M into at most one shard per worker thread of a cluster, or into one shard without one."""
    runner = context.runner
    method = task.method
    is_euclidean = method.metric == "euclidean"
    n_expressing_samples = target.detection_mask.sum(axis=0)
    genes = task.genes if method.distance == "direct" else task.background[n_expressing_samples[task.background] > 0]
    # Genes that are expressed in equally many samples are adjacent, which minimizes the padding of the sorted keys.
    genes = genes[np.argsort(n_expressing_samples[genes], kind="stable")]
    query_indices = np.full(len(n_expressing_samples), -1)
    query_indices[task.genes] = np.arange(len(task.genes))
    max_similarity = np.sqrt(2 * target.sums[:, :, SQUARES].max()) if is_euclidean else 1
    n_reads = 2 if is_euclidean else 1
    progress_per_row = (1 - _CLUSTERING_PROGRESS_FRACTION) / (len(genes) * len(task.sample_counts) * n_reads)
    # Shards consist of whole blocks, so that the rounding on a cluster equals that in one process.
    shard_of_gene = np.arange(len(genes)) // GENES_PER_BLOCK % runner.partition_count
    shards = []
    for shard_index in np.unique(shard_of_gene):
        row_ids = np.flatnonzero(shard_of_gene == shard_index)
        shard_genes = genes[row_ids]
        expression, columns = collect_column_chunks(target.scan, shard_genes, runner)
        job = ProfileJob(
            columns=columns,
            n_expressing_samples=n_expressing_samples[shard_genes],
            query_indices=query_indices[shard_genes],
            cells=target.rows,
            samples=target.samples,
            sample_counts=task.sample_counts,
            query_mask=query_mask,
            fill_values=None,
            packing=choose_key_packing(len(target.samples.cell_counts), max_similarity),
            uses_ranks=method.metric == "spearman",
            rows_per_bucket=1 if method.exact_resamples else choose_rows_per_bucket(len(genes)),
            row_ids=row_ids,
            resample_ids=np.arange(len(task.sample_counts)),
            n_jobs=runner.jobs_per_task,
            update_progress=(lambda n_rows: context.update_progress(n_rows * progress_per_row))
            if runner.is_local
            else None,
        )
        shards.append(_Shard(job, expression))
    return shards


def _build_dendrogram(
    shard_terms: list[np.ndarray], gene_mask: np.ndarray, fill_value: float, method: Method, is_observed_data: bool
) -> Dendrogram:
    """Cluster the query genes in `gene_mask`, given each shard's term of G or, for direct distances, of M."""
    total = sum(shard_terms[1:], shard_terms[0])
    genes = np.flatnonzero(gene_mask)
    order = np.full(len(gene_mask), ABSENT_LEAF, dtype=np.int16)
    if len(genes) < 2:
        order[: len(genes)] = genes
        return Dendrogram(order)
    if method.distance == "profile":
        condensed = compute_distances_from_gram(total, len(genes))
    elif method.metric == "euclidean":
        condensed = np.maximum(0, total + fill_value)
    else:
        condensed = np.maximum(0, 1 - total)
    tree = build_ordered_tree(condensed, method.linkage, exact=is_observed_data or method.exact_resamples)
    order[: len(genes)] = genes[tree.order]
    if not is_observed_data:
        return Dendrogram(order)
    return Dendrogram(order, squareform(condensed.astype(np.float32)), tree.linkage)
