"""The partition of cells into samples or pseudo-samples, and the bootstrap over those units.

A resample draws n of the n units with replacement (Efron 1979, Annals of Statistics), so the number of times that each
unit is drawn is ``Multinomial(n, 1 / n)``. With too few samples, each is split at random into pseudo-samples.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .parameters import DEFAULT_THRESHOLDS, ComberonThresholds, Method


@dataclass(frozen=True)
class Design:
    """A partition of the target cells into *units* (samples or pseudo-samples), and of the other cells into *pools*.

    A cell's `stratum` is its unit if it is a target cell, `n_units` plus its pool if it is another cell, and -1 if it
    is excluded. Each unit is compared with one pool.
    """

    stratum: np.ndarray
    sample_of_unit: np.ndarray
    pool_of_unit: np.ndarray

    @property
    def n_units(self) -> int:
        """The number of samples or pseudo-samples."""
        return len(self.sample_of_unit)

    @property
    def n_strata(self) -> int:
        """The number of units and pools."""
        return self.n_units + int(self.pool_of_unit.max()) + 1

    @property
    def pool_strata(self) -> np.ndarray:
        """The stratum of each unit's pool."""
        return self.n_units + self.pool_of_unit

    @property
    def stratum_sizes(self) -> np.ndarray:
        """The number of cells in each stratum."""
        return np.bincount(self.stratum[self.stratum >= 0], minlength=self.n_strata)

    @property
    def has_pseudo_samples(self) -> bool:
        """Whether any sample is split into pseudo-samples."""
        return len(set(self.sample_of_unit.tolist())) < self.n_units

    @property
    def target_cells(self) -> np.ndarray:
        """The indices of the target cells, sorted by unit."""
        cells = np.flatnonzero((self.stratum >= 0) & (self.stratum < self.n_units))
        return cells[np.argsort(self.stratum[cells], kind="stable")]


def make_design(
    sample_of_cell: np.ndarray,
    target_mask: np.ndarray,
    method: Method,
    rng: np.random.Generator,
    sort_by_name: Callable[[np.ndarray], np.ndarray],
) -> Design:
    """Partition the cells. At least one sample must have `Method.min_cells` target cells.

    `sample_of_cell` is -1 for excluded cells. `sort_by_name` sorts cell indices by the cells' names, so that the
    partition does not depend on the order of the cells.
    """
    n_target = np.bincount(sample_of_cell[target_mask & (sample_of_cell >= 0)], minlength=sample_of_cell.max() + 1)
    usable_samples = np.flatnonzero(n_target >= method.min_cells)
    units_per_sample = _count_units_per_sample(n_target[usable_samples], method)
    first_unit = np.cumsum(units_per_sample) - units_per_sample
    n_units = int(units_per_sample.sum())
    if method.pseudo_samples == "all":
        first_pool = first_unit
        pool_of_unit = np.arange(n_units)
        # Target cells are split first, so that their partition does not depend on which other cells are present.
        masks_to_split = [target_mask, ~target_mask]
    else:
        first_pool = np.arange(len(usable_samples))
        pool_of_unit = np.repeat(first_pool, units_per_sample)
        masks_to_split = [target_mask]

    # The additional last entry maps the sample -1 to -1.
    usable_index_of_sample = np.full(len(n_target) + 1, -1)
    usable_index_of_sample[usable_samples] = np.arange(len(usable_samples))
    usable_index = usable_index_of_sample[sample_of_cell]
    stratum = np.where(target_mask, first_unit[usable_index], n_units + first_pool[usable_index])
    stratum[usable_index < 0] = -1
    for cell_mask in masks_to_split:
        for index in np.flatnonzero(units_per_sample > 1):
            cells = sort_by_name(np.flatnonzero(cell_mask & (usable_index == index)))
            stratum[cells] += rng.permutation(len(cells)) % units_per_sample[index]
    return Design(stratum.astype(np.int32), np.repeat(usable_samples, units_per_sample), pool_of_unit)


def _count_units_per_sample(n_target: np.ndarray, method: Method) -> np.ndarray:
    """Return the units of each sample with `n_target` cells. Each further unit goes where it is the largest."""
    n_units = np.ones(len(n_target), dtype=np.int64)
    while len(n_target) < method.min_samples and n_units.sum() < method.n_pseudo_samples:
        size_after_split = n_target / (n_units + 1)
        if size_after_split.max() < method.min_cells:
            break
        n_units[size_after_split.argmax()] += 1
    return n_units


def draw_resamples(n_units: int, n_bootstrap: int, rng: np.random.Generator) -> np.ndarray:
    """Return how often each unit is drawn, as (1 + `n_bootstrap`) x `n_units`. Row 0 is the observed data."""
    draws = rng.multinomial(n_units, np.full(n_units, 1 / n_units), size=n_bootstrap)
    return np.vstack([np.ones(n_units), draws]).astype(np.int16)


def get_resample_rows(rows: np.ndarray) -> np.ndarray:
    """Return the `rows` that frequencies are computed over: all after the observed data, or that if it is alone."""
    return rows[1:] if len(rows) > 1 else rows


def count_partitions(design: Design, n_bootstrap: int, thresholds: ComberonThresholds = DEFAULT_THRESHOLDS) -> int:
    """Return the number of random partitions into pseudo-samples, among which the resamples are divided."""
    if not design.has_pseudo_samples:
        return 1
    n_required = thresholds.cells_over_partitions * design.n_units // len(design.target_cells)
    n_possible = n_bootstrap // thresholds.min_resamples_per_partition
    return int(np.clip(min(n_required, n_possible), 1, thresholds.max_partitions))
