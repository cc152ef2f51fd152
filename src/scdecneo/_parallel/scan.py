"""The single pass over the matrix, which keeps selected cells in sparse chunks and accumulates sums over all cells."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import getitem
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from .._io.input import Input
from .._io.rows import RowBlocks
from .._stats.columns import SampleLayout
from .._stats.molecules import compute_depth_statistics, restore_molecules
from .._stats.sums import DETECTED, TOTAL, add_rows, log_normalize
from .._text import format_argument
from .memory import require_memory
from .runner import Runner
from .threads import prefetch_items, split_range

# Small chunks would make every later slice of columns slow.
_VALUES_PER_CHUNK = 8_000_000

type Scale = Literal["log", "molecules", "shares"]


@dataclass(frozen=True)
class ScanResult:
    """The kept cells and the sums that the pass produced."""

    # One handle per partition of the rows, each to a list of CSC chunks of the kept cells.
    partitions: list[Any]
    # The kept cells' row indices in the matrix, and their `compute_depth_statistics`.
    cells: np.ndarray
    depth: np.ndarray
    # Per design: strata x genes x (detected, total, squares).
    sums: list[np.ndarray]
    # Cell types x genes: the mean of cells that were each divided by their size.
    profiles: np.ndarray
    # The natural logarithm of the base of the kept values' `log1p`.
    log_base: float

    def locate_cells(self, cells: np.ndarray) -> np.ndarray:
        """Convert row indices of the matrix to indices among the kept cells."""
        return np.searchsorted(self.cells, cells)


@dataclass(frozen=True)
class TargetCells:
    """The target cells of one analysis: their `rows` among the kept cells, sorted by unit, and each unit's `sums`."""

    scan: ScanResult
    rows: np.ndarray
    samples: SampleLayout
    sums: np.ndarray

    @cached_property
    def detection_mask(self) -> np.ndarray:
        """Units x genes: whether the gene is detected in the minimum number of cells of the unit."""
        return self.sums[:, :, DETECTED] >= self.samples.min_detected_cells[:, None]


class ScanRequest(NamedTuple):
    """Which rows the pass keeps, and how it normalizes and sums them."""

    # The mask of the rows to keep.
    keep_mask: np.ndarray
    # Per design, each row's stratum, or -1.
    strata: Sequence[np.ndarray]
    # Each row's cell type if it contributes to that type's profile, or -1.
    cell_type: np.ndarray
    # The total that rows are scaled to before `log1p`, or None if they are log-normalized already.
    target_sum: float | None
    # The natural logarithm of the base of that `log1p`.
    log_base: float
    # What is summed: the log-normalized values, the molecules, or each cell's molecules over its size.
    scale: Scale = "log"

    def select_rows(self, rows: slice) -> ScanRequest:
        """Return the request for a range of rows."""
        strata = [stratum[rows] for stratum in self.strata]
        return self._replace(keep_mask=self.keep_mask[rows], strata=strata, cell_type=self.cell_type[rows])


class _PartitionSummary(NamedTuple):
    """The part of a partition's result that is sent to the client."""

    depth: np.ndarray
    # One array per design, and then one for the cell types.
    sums: list[np.ndarray]


def _convert_scale(block: sparse.csr_array, scale: Scale, log_base: float) -> sparse.csr_array:
    return block if scale == "log" else restore_molecules(block, log_base, divide_by_size=scale == "shares")


def _scan_partition(
    blocks: Iterable[sparse.csr_array],
    request: ScanRequest,
    shapes: Sequence[tuple[int, ...]],
    update_progress: Callable[[int], object] | None,
) -> tuple[list[sparse.csc_array], _PartitionSummary]:
    sums = [np.zeros(shape) for shape in shapes]
    chunks = []
    pending_blocks = []
    depths = []
    rows_read = 0
    for block in prefetch_items(blocks):
        block_request = request.select_rows(slice(rows_read, rows_read + block.shape[0]))
        rows_read += block.shape[0]
        log_normalize(block, request.target_sum)

        values = _convert_scale(block, request.scale, request.log_base)
        for stratum, design_sums in zip(block_request.strata, sums, strict=False):
            add_rows(values, stratum, design_sums)
        cell_type = block_request.cell_type
        has_type = cell_type >= 0
        add_rows(_convert_scale(block[has_type], "shares", request.log_base), cell_type[has_type], sums[-1])

        pending_blocks.append(block[block_request.keep_mask])
        depths.append(compute_depth_statistics(pending_blocks[-1], request.log_base))
        if rows_read == len(request.keep_mask) or sum(kept.nnz for kept in pending_blocks) >= _VALUES_PER_CHUNK:
            chunks.append(sparse.vstack(pending_blocks, format="csr").tocsc())
            pending_blocks = []
        if update_progress:
            update_progress(block.shape[0])
    return chunks, _PartitionSummary(np.vstack(depths), sums)


def scan_cells(
    rows: RowBlocks,
    request: ScanRequest,
    shapes: Sequence[tuple[int, ...]],
    runner: Runner,
    update_progress: Callable[[int], object],
) -> ScanResult:
    """Read `rows` once, in order. `shapes` are those of the sums of each design, and then of the cell types."""
    partitions = []
    summaries = []
    for blocks in split_range(len(rows), -(-len(rows) // runner.partition_count)):
        partition_request = request.select_rows(slice(rows.edges[blocks.start], rows.edges[blocks.stop]))
        partition_rows = rows if runner.is_local else rows.select_blocks(blocks)
        callback = update_progress if runner.is_local else None
        handle = runner.submit(_scan_partition, partition_rows, partition_request, shapes, callback)
        partitions.append(runner.submit(getitem, handle, 0))
        summaries.append(runner.submit(getitem, handle, 1))

    # Each handle is dropped once it is gathered, which frees its memory on the worker.
    depth, sums = runner.gather(summaries.pop(0))
    sums = [np.require(total, requirements="W") for total in sums]
    while summaries:
        partition_depth, partition_sums = runner.gather(summaries.pop(0))
        depth = np.vstack([depth, partition_depth])
        for total, increment in zip(sums, partition_sums, strict=True):
            total += increment
    type_sums = sums.pop()
    type_sizes = np.bincount(request.cell_type + 1, minlength=len(type_sums) + 1)[1:]
    profiles = (type_sums[:, :, TOTAL] / np.maximum(type_sizes, 1)[:, None]).astype(np.float32)
    return ScanResult(partitions, np.flatnonzero(request.keep_mask), depth, sums, profiles, request.log_base)


def sum_cells(inputs: Input, stratum: np.ndarray, scale: Scale, target_sum: float, runner: Runner) -> np.ndarray:
    """Return strata x genes x (detected, total, squares), from a pass that keeps no cell."""
    matrix = inputs.matrix
    request = ScanRequest(
        keep_mask=np.zeros(len(stratum), dtype=bool),
        strata=[stratum],
        cell_type=np.full(len(stratum), -1),
        target_sum=None if matrix.is_log_transformed else target_sum,
        log_base=matrix.scale.output_log_base,
        scale=scale,
    )
    stratum_count = stratum.max() + 1
    shape = (stratum_count, len(matrix.var), 3)
    require_memory(
        48 * np.prod(shape),
        f"Adding up {stratum_count:,} groups of cells",
        f"Pass fewer cell types, or a coarser {format_argument('sample_key')}.",
    )
    return scan_cells(matrix.get_row_blocks(), request, [shape, (0, *shape[1:])], runner, lambda _: None).sums[0]


def _select_columns(chunks: list[sparse.csc_array], columns: np.ndarray) -> list[sparse.csc_array]:
    return [chunk[:, columns] for chunk in chunks]


def _count_rows(chunks: list[sparse.csc_array]) -> int:
    return sum(chunk.shape[0] for chunk in chunks)


def count_partition_rows(scan: ScanResult, runner: Runner) -> list[int]:
    """Return the number of kept cells in each partition of `scan`."""
    return runner.gather([runner.submit(_count_rows, partition) for partition in scan.partitions])


def _concatenate_partitions(partitions: list[list[sparse.csc_array]]) -> list[sparse.csc_array]:
    return [chunk for partition in partitions for chunk in partition]


def collect_column_chunks(scan: ScanResult, columns: np.ndarray, runner: Runner) -> tuple[Any, np.ndarray]:
    """Return a handle to chunks of all kept cells that include `columns`, and the indices of `columns` in the chunks.

    On a cluster only these columns are transferred; in one process nothing is copied.
    """
    if runner.is_local:
        return _concatenate_partitions(scan.partitions), columns
    partitions = [runner.submit(_select_columns, partition, columns) for partition in scan.partitions]
    return runner.submit(_concatenate_partitions, partitions), np.arange(len(columns))
