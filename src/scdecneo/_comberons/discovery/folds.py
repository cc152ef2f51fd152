"""Partition of the cells into folds of donors, and of the folds into halves."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from .parameters import DiscoveryParameters


class Folds(NamedTuple):
    """Each cell's fold, the number of folds, and whether folds hold whole `"donors"` or random `"cells"`."""

    cell_fold: np.ndarray
    fold_count: int
    unit: str


def assign_folds(donor: np.ndarray, cell_hash: np.ndarray, parameters: DiscoveryParameters) -> Folds:
    """Assign donors to an even number of folds of similar size, the largest donor first.

    With fewer than `min_donor_count` donors, cells are assigned by `cell_hash`, an unsigned hash of their names.
    Neither assignment depends on the order of the cells.
    """
    _, donor_index, cell_counts = np.unique(donor, return_inverse=True, return_counts=True)
    if len(cell_counts) < parameters.min_donor_count:
        fold_count = parameters.fold_count // 2 * 2
        return Folds((cell_hash % fold_count).astype(np.intp), fold_count, "cells")
    fold_count = min(parameters.fold_count, len(cell_counts)) // 2 * 2
    fold_sizes = np.zeros(fold_count, dtype=np.intp)
    donor_fold = np.zeros(len(cell_counts), dtype=np.intp)
    for index in np.argsort(-cell_counts, kind="stable"):
        donor_fold[index] = fold_sizes.argmin()
        fold_sizes[donor_fold[index]] += cell_counts[index]
    return Folds(donor_fold[donor_index], fold_count, "donors")


def list_splits(fold_count: int) -> np.ndarray:
    """Return splits x 2 x folds per half: every partition of an even number of folds into equal halves."""
    folds = range(fold_count)
    halves = [half for half in combinations(folds, fold_count // 2) if 0 in half]
    return np.array([(half, [fold for fold in folds if fold not in half]) for half in halves])
