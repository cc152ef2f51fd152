"""The arrays that discovery reads."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .signatures import Signatures


class CellTable(NamedTuple):
    """Target cells with at least one count. Every field has one entry per cell."""

    # The cell's index among the rows of the chunks of log-normalized values, in ascending order.
    row: np.ndarray
    sample: np.ndarray
    fold: np.ndarray
    # The value of one molecule, the size and the number of detected genes, as `compute_depth_statistics` gives them.
    step: np.ndarray
    size: np.ndarray
    detected_genes: np.ndarray
    # Cells x terms that are regressed out within each sample.
    covariates: np.ndarray
    # Cells x annotations: level codes, or -1 where missing.
    labels: np.ndarray
    # Cells x other cell types: the number of contacts on a slide. Without coordinates it has no column.
    contacts: sparse.csr_array

    def select_cells(self, indices: np.ndarray | slice) -> CellTable:
        """Return the cells at `indices`."""
        return CellTable(*(field[indices] for field in self))

    def split_by_rows(self, row_counts: Sequence[int]) -> Iterator[CellTable]:
        """Yield the cells in consecutive ranges of `row_counts` rows, with `row` relative to the start of the range."""
        start = 0
        for row_count in row_counts:
            cells = self.select_cells(slice(*self.row.searchsorted([start, start + row_count])))
            yield cells._replace(row=cells.row - start)
            start += row_count


class Genes(NamedTuple):
    """The columns of the matrix."""

    labels: np.ndarray
    signatures: Signatures
    # The columns of the genes of interest, and of those that may be in a program. Their order breaks ties.
    of_interest: np.ndarray
    background: np.ndarray


class Annotation(NamedTuple):
    """A categorical column of `.obs`, which records either a batch or a kind of cell."""

    name: str
    levels: Sequence[str]
    is_batch: bool


class Reference(NamedTuple):
    """The other labeled cell types, and their types x columns mean counts per unit of cell size."""

    names: Sequence[str]
    profiles: np.ndarray
