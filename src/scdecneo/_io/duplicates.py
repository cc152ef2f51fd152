"""Decide which columns that map to the same gene are summed."""

import numpy as np
import pandas as pd

from .matrix import Matrix, select_probe_rows
from .names import GeneNames

# Enough cells to observe a gene that is detected in one cell per thousand.
_PROBE_CELL_COUNT = 10_000
# Two columns are mutually exclusive if no cell has both, although independence predicts at least this many such cells.
_MIN_EXPECTED_CODETECTIONS = 4


def find_merge_targets(genes: GeneNames, status: np.ndarray, matrix: Matrix, samples: pd.Categorical) -> np.ndarray:
    """Return the index of the column that each column is added to. That is its own index, except for duplicates."""
    target_columns = np.arange(len(status))
    duplicate_columns = np.flatnonzero(status == "duplicate")
    primary_columns = genes.get_primary_columns(duplicate_columns)
    pairs = np.column_stack([primary_columns, duplicate_columns])[status[primary_columns] != "unmapped"]
    if not len(pairs):
        return target_columns

    probe_rows = select_probe_rows(samples, _PROBE_CELL_COUNT)
    values = matrix.get_row_blocks().take(probe_rows.index.to_numpy(), pairs.ravel()).tocsc()
    cells_by_column = np.split(values.indices, values.indptr[1:-1])
    sample_codes = probe_rows["sample"].to_numpy()
    for pair_index, (primary, duplicate) in enumerate(pairs):
        primary_cells, duplicate_cells = cells_by_column[2 * pair_index : 2 * pair_index + 2]
        are_separate = _are_separate_loci(primary_cells, duplicate_cells, sample_codes)
        if not are_separate or genes.names[primary] == genes.names[duplicate]:
            target_columns[duplicate] = primary
    return target_columns


def _are_separate_loci(first_cells: np.ndarray, second_cells: np.ndarray, sample_codes: np.ndarray) -> bool:
    """Return whether two columns were two loci of one annotation, given the sorted cells that detect each.

    Columns that come from an outer join are detected in different samples or row ranges, or never in the same cell.
    """
    if not len(np.intersect1d(sample_codes[first_cells], sample_codes[second_cells])):
        return False
    if first_cells[-1] < second_cells[0] or second_cells[-1] < first_cells[0]:
        return False
    if len(np.intersect1d(first_cells, second_cells)):
        return True
    return len(first_cells) * len(second_cells) < _MIN_EXPECTED_CODETECTIONS * len(sample_codes)
