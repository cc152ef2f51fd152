"""Read the rows of a dense, sparse, backed or Dask matrix as validated CSR blocks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from anndata.io import sparse_dataset
from scipy import sparse

from .._parallel.memory import require_memory
from .._text import format_argument
from .scale_detection import ExpressionScale


def is_dask(values: Any) -> bool:
    """Return whether `values` is a Dask array, without importing Dask."""
    return hasattr(values, "__dask_graph__")


def is_on_disk(values: Any) -> bool:
    """Return whether `values` is backed by an open HDF5 file."""
    return isinstance(getattr(values, "group", values), h5py.HLObject)


def ensure_row_major(values: Any) -> Any:
    """Return `values` in a form whose rows are cheap to slice. Only column-major input is copied."""
    if getattr(values, "format", "csr") == "csr":
        return values
    if not sparse.issparse(values):
        require_memory(
            16 * values.group["data"].shape[0],
            "The matrix is stored by column (CSC), so it can't be streamed by cell, and loading it",
            "Save it once as CSR: `adata.X = adata.X.tocsr()`.",
        )
        values = values.to_memory()
    if values.format == "csc":
        values = sparse.csc_array((values.data.astype(np.float32), values.indices, values.indptr), shape=values.shape)
    return values.tocsr()


def read_rows(values: Any, start: int, stop: int) -> sparse.csr_array:
    """Copy rows into a float32 CSR matrix with sorted indices and no stored zeros."""
    if is_dask(values):
        # With the synchronous scheduler a worker reads its partition itself, and does not resubmit it to the cluster.
        values = ensure_row_major(values[start:stop].compute(scheduler="synchronous"))
        stop -= start
        start = 0
    if sparse.issparse(values):
        entries = slice(values.indptr[start], values.indptr[stop])
        data = values.data[entries]
        indices = values.indices[entries]
        indptr = values.indptr[start : stop + 1] - entries.start
    else:
        rows = values[start:stop]
        if not sparse.issparse(rows):
            rows = sparse.csr_array(np.asarray(rows, dtype=np.float32))
        data = rows.data
        indices = rows.indices
        indptr = rows.indptr
    # A sparse array keeps 64-bit indices if either index array has them.
    index_dtype = sparse.get_index_dtype(maxval=max(len(data), values.shape[1]))
    block = sparse.csr_array(
        (data.astype(np.float32), indices.astype(index_dtype), indptr.astype(index_dtype)),
        shape=(stop - start, values.shape[1]),
    )
    block.sum_duplicates()
    if not block.data.all():
        block.eliminate_zeros()
    return block


class BlockTransform(NamedTuple):
    """Converts stored rows to gene expression values. `source` names the matrix for messages."""

    source: str
    projection: sparse.csr_array | None
    scale: ExpressionScale

    def __call__(self, block: sparse.csr_array) -> sparse.csr_array:
        """Validate `block` and return it with one column per gene. The indices within a row may be unsorted."""
        block = block if self.projection is None else block @ self.projection
        minimum = block.data.min(initial=0)
        maximum = block.data.max(initial=0)
        if not np.isfinite([minimum, maximum]).all():
            raise ValueError(
                f"{self.source} has NaN or infinite values. Replace them (with 0 where nothing was measured), "
                f"or choose another matrix with {format_argument('layer')} or {format_argument('use_raw')}."
            )
        if minimum < 0 and self.scale.kind != "scaled":
            raise ValueError(
                f"{self.source} has negative values. "
                f"Choose counts or log-normalised values with {format_argument('layer')}."
            )
        self.scale.restore_counts(block)
        return block


@dataclass(frozen=True)
class _HDF5Element:
    """The location of a backed matrix. An open HDF5 file can't be sent to another process."""

    filename: str
    name: str
    # The process that holds the file open.
    owner_pid: int


@dataclass(frozen=True)
class RowBlocks:
    """A range of rows that is read block by block, in order."""

    values: Any
    # The first row of each block, followed by the end of the last block.
    edges: np.ndarray
    transform: BlockTransform

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __iter__(self) -> Iterator[sparse.csr_array]:
        with self._open() as values:
            for start, stop in zip(self.edges[:-1], self.edges[1:], strict=True):
                yield self.transform(read_rows(values, int(start), int(stop)))

    def take(self, row_indices: np.ndarray, columns: np.ndarray | None = None) -> sparse.csr_array:
        """Read `row_indices`, which may be in any order. Of each block, only the range that spans them is read."""
        sorted_rows, inverse = np.unique(row_indices, return_inverse=True)

        def convert_block(block: sparse.csr_array) -> sparse.csr_array:
            block = self.transform(block)
            return block if columns is None else block[:, columns]

        # The empty block defines the shape when no row is requested.
        blocks = [convert_block(sparse.csr_array((0, self.values.shape[1]), dtype=np.float32))]
        for rows in np.split(sorted_rows, sorted_rows.searchsorted(self.edges[1:-1])):
            if len(rows):
                blocks.append(convert_block(read_rows(self.values, int(rows[0]), int(rows[-1]) + 1)[rows - rows[0]]))
        stacked = sparse.vstack(blocks, "csr")
        # Reordering copies the rows, so the blocks are released first.
        del blocks
        stacked.sort_indices()
        return stacked if np.array_equal(sorted_rows, row_indices) else stacked[inverse]

    def select_blocks(self, blocks: slice) -> RowBlocks:
        """Return a range of `blocks` that can be sent to a worker without the rest of the matrix."""
        edges = self.edges[blocks.start : blocks.stop + 1]
        start = int(edges[0])
        stop = int(edges[-1])
        if is_dask(self.values):
            return RowBlocks(self.values[start:stop], edges - start, self.transform)
        if sparse.issparse(self.values) or isinstance(self.values, np.ndarray):
            return RowBlocks(read_rows(self.values, start, stop), edges - start, self.transform)
        if is_on_disk(self.values):
            stored = getattr(self.values, "group", self.values)
            stored.file.flush()
            element = _HDF5Element(str(Path(stored.file.filename).resolve()), stored.name, os.getpid())
            return RowBlocks(element, edges, self.transform)
        return RowBlocks(self.values, edges, self.transform)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        if not isinstance(self.values, _HDF5Element):
            yield self.values
            return
        # An owner with write access holds the file lock, but does not write while workers read. Within one process,
        # HDF5 requires the same `locking` for every handle.
        locking = None if os.getpid() == self.values.owner_pid else False
        with h5py.File(self.values.filename, "r", locking=locking) as file:
            stored = file[self.values.name]
            yield sparse_dataset(stored) if isinstance(stored, h5py.Group) else stored


def compute_block_edges(values: Any, rows_per_block: int) -> np.ndarray:
    """Return the first row of each block and the end. Dask chunks are not split, so that none is read twice."""
    row_count = values.shape[0]
    edges = np.arange(0, row_count, max(1, rows_per_block))
    if is_dask(values):
        chunk_starts = np.cumsum((0, *values.chunks[0]))
        edges = chunk_starts[np.searchsorted(chunk_starts, edges, side="right") - 1]
    return np.unique(np.append(edges, row_count))
