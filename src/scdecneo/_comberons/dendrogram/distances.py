"""The distances between query genes, for every resample.

The profile matrix M holds the median similarity of every expressed gene to each query gene. The Euclidean distances
between its columns follow from the Gram matrix ``G = M'M``::

    A[p, q] = sqrt(G[p, p] + G[q, q] - 2 * G[p, q])

G is a sum over blocks of rows, so neither M nor the similarity matrix of a sample is ever in memory as a whole.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import squareform

from ..._parallel.threads import count_threads, map_in_threads, split_range
from ..._stats.columns import SampleLayout, gather_columns, rank_within_samples
from ..._stats.gram import add_gram, add_to_triangle, allocate_triangle
from .count_sketch import CountSketch, allocate_bucket_sums, sketch_medians
from .medians import (
    MISSING_KEY,
    KeyPacking,
    build_resample_layout,
    ceil_divide,
    write_unweighted_medians,
    write_weighted_medians,
)
from .similarity import QueryGeneMatrix, write_similarity_keys

# This many keys stay in a core's cache between the kernels that write, sort and read them.
_KEYS_PER_BATCH = 400_000
# Products over more rows are no faster. The size is fixed, because it determines the rounding of the sums.
_GENES_PER_PRODUCT = 640
# The rows of a sketched block. Its buckets take at most half the memory of its rows.
GENES_PER_BLOCK = 2 * _GENES_PER_PRODUCT
# The most columns of the expression matrix that a thread copies at once. Every bucket size divides it.
_GENES_PER_CHUNK = 160


@dataclass(frozen=True, kw_only=True)
class ProfileJob:
    """One shard of the rows of M, for some resamples."""

    # Per row: its column in the expression matrix.
    columns: np.ndarray
    # Per row: the number of samples in which the gene is expressed.
    n_expressing_samples: np.ndarray
    # Per row: its index among the query genes, or -1.
    query_indices: np.ndarray
    # The rows of the target cells in the expression matrix, sorted by sample.
    cells: np.ndarray
    samples: SampleLayout
    # Resamples x samples: how often each was drawn.
    sample_counts: np.ndarray
    # Resamples x query genes. A gene that is expressed in none of a resample's samples is left out of that resample.
    query_mask: np.ndarray
    # Per resample: the value of a missing entry under the Euclidean metric. It is subtracted from all entries of M,
    # which leaves A unchanged. With None, missing entries are 0.
    fill_values: np.ndarray | None
    packing: KeyPacking
    uses_ranks: bool
    # As in `CountSketch`.
    rows_per_bucket: int
    row_ids: np.ndarray
    resample_ids: np.ndarray
    n_jobs: int | None
    # Receives the number of rows times resamples that were just completed.
    update_progress: Callable[[int], object] | None


class _KeyBatch(NamedTuple):
    """The similarity `keys` (rows x query genes x sorted slots) of the rows of a block from `first_row` on."""

    first_row: int
    keys: np.ndarray


class _ProfileBlock(NamedTuple):
    """A range of a job's `rows`. `get_profiles` returns their values in one resample, as rows x its query genes."""

    rows: slice
    get_profiles: Callable[[int], np.ndarray]


def _iter_key_batches(
    job: ProfileJob, query: QueryGeneMatrix, expression: Sequence[sparse.csc_array], block: slice, chunk: slice
) -> Iterator[_KeyBatch]:
    """Yield the sorted similarity keys of a `chunk`, which is a range of rows relative to `block`."""
    rows = slice(block.start + chunk.start, block.start + chunk.stop)
    n_query_genes = job.query_mask.shape[1]
    values = gather_columns(expression, job.columns[rows], job.cells)
    if job.uses_ranks:
        values = rank_within_samples(values, job.samples)
    n_slots = job.n_expressing_samples[rows]
    query_indices = job.query_indices[rows]
    for batch in split_range(len(n_slots), _KEYS_PER_BATCH // (n_query_genes * n_slots.max())):
        keys = np.full((batch.stop - batch.start, n_query_genes, n_slots[batch].max()), MISSING_KEY)
        indptr = values.indptr[batch.start : batch.stop + 1]
        write_similarity_keys(
            indptr, values.indices, values.data, query_indices[batch], job.samples, query, job.packing, keys
        )
        keys.sort()
        yield _KeyBatch(chunk.start + batch.start, keys)


def _iter_profile_blocks(
    job: ProfileJob, query: QueryGeneMatrix, expression: Sequence[sparse.csc_array], rows_per_bucket: int = 1
) -> Iterator[_ProfileBlock]:
    """Yield the blocks of M. Each overwrites the buffer of the previous one.

    With `rows_per_bucket` above 1, the blocks are sketched, except in resamples that draw every sample once.
    """
    is_sketched = rows_per_bucket > 1
    n_resamples, n_query_genes = job.query_mask.shape
    block_size = min(GENES_PER_BLOCK if is_sketched else _GENES_PER_PRODUCT, len(job.columns))
    layout = build_resample_layout(job.sample_counts, job.query_mask)
    buffer = np.empty((n_resamples, ceil_divide(block_size, rows_per_bucket) * n_query_genes), dtype=np.float32)
    unweighted_medians = np.empty((block_size, n_query_genes), dtype=np.float32)
    is_exact = (job.sample_counts == 1).all(axis=1) | (not is_sketched)
    missing_value = 0.0 if job.fill_values is None else np.nan
    offsets = np.zeros(n_resamples, dtype=np.float32) if job.fill_values is None else job.fill_values

    def write_exact_rows(block: slice, chunk: slice) -> None:
        for batch in _iter_key_batches(job, query, expression, block, chunk):
            write_weighted_medians(batch.keys, layout, job.packing, missing_value, buffer, batch.first_row)

    def write_sketched_rows(block: slice, chunk: slice) -> None:
        sketch = CountSketch(rows_per_bucket, job.row_ids[block], job.resample_ids, offsets)
        bucket_sums = allocate_bucket_sums(layout)
        for batch in _iter_key_batches(job, query, expression, block, chunk):
            sketch_medians(batch.keys, layout, job.packing, sketch, bucket_sums, buffer, batch.first_row)
            if is_exact.any():
                write_unweighted_medians(batch.keys, job.packing, missing_value, unweighted_medians[batch.first_row :])

    def get_profiles(resample: int, n_rows: int) -> np.ndarray:
        n_buckets = ceil_divide(n_rows, rows_per_bucket)
        n_columns = layout.n_columns[resample]
        profiles = buffer[resample, : n_buckets * n_columns].reshape(n_buckets, n_columns)
        if not is_exact[resample]:
            return profiles
        if is_sketched:
            profiles = unweighted_medians[:n_rows]
        if job.fill_values is None:
            return profiles
        return np.where(np.isnan(profiles), 0, profiles - job.fill_values[resample])

    write_rows = write_sketched_rows if is_sketched else write_exact_rows
    for block in split_range(len(job.columns), block_size):
        n_rows = block.stop - block.start
        buckets_per_thread = ceil_divide(n_rows, rows_per_bucket * count_threads(job.n_jobs))
        chunks = split_range(n_rows, min(_GENES_PER_CHUNK, rows_per_bucket * buckets_per_thread))
        map_in_threads(partial(write_rows, block), chunks, job.n_jobs)
        yield _ProfileBlock(block, partial(get_profiles, n_rows=n_rows))
        if job.update_progress:
            job.update_progress(n_rows * n_resamples)


def compute_max_medians(job: ProfileJob, query: QueryGeneMatrix, expression: Sequence[sparse.csc_array]) -> np.ndarray:
    """Return, per resample, the largest entry in the job's rows of M."""
    block_maxima = []
    for block in _iter_profile_blocks(job, query, expression):
        block_maxima.append([block.get_profiles(resample).max(initial=0) for resample in range(len(job.sample_counts))])
    return np.max(block_maxima, axis=0)


def compute_gram_triangles(
    job: ProfileJob, query: QueryGeneMatrix, expression: Sequence[sparse.csc_array]
) -> list[np.ndarray]:
    """Return, per resample, the upper triangle of the term of G that the job's rows contribute."""
    triangles = [allocate_triangle(n_genes) for n_genes in job.query_mask.sum(axis=1)]

    def add_block(block: _ProfileBlock, resample: int) -> None:
        profiles = block.get_profiles(resample)
        n_genes = profiles.shape[1]
        for rows in split_range(len(profiles), _GENES_PER_PRODUCT):
            gram = np.zeros((n_genes, n_genes), dtype=np.float32)
            add_gram(gram, profiles[rows])
            add_to_triangle(triangles[resample], gram)

    for block in _iter_profile_blocks(job, query, expression, job.rows_per_bucket):
        map_in_threads(partial(add_block, block), range(len(triangles)), job.n_jobs)
    return triangles


def compute_direct_medians(
    job: ProfileJob, query: QueryGeneMatrix, expression: Sequence[sparse.csc_array]
) -> list[np.ndarray]:
    """Return, per resample, M among the query genes as a condensed matrix, with zeros in the rows of other shards."""
    condensed = [np.zeros(n_genes * (n_genes - 1) // 2) for n_genes in job.query_mask.sum(axis=1)]
    for block in _iter_profile_blocks(job, query, expression):
        block_genes = job.query_indices[block.rows]
        for resample, gene_mask in enumerate(job.query_mask):
            profiles = block.get_profiles(resample)
            n_genes = profiles.shape[1]
            row_mask = gene_mask[block_genes]
            index_in_resample = np.cumsum(gene_mask) - 1
            square = np.zeros((n_genes, n_genes), dtype=np.float32)
            square[index_in_resample[block_genes[row_mask]]] = profiles[row_mask]
            condensed[resample] += squareform(square, checks=False)
    return condensed
