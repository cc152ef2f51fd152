"""Divide the cells into the target and off-target populations, and into a selection half and a held-out half."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._comberons.target_cells import Group, list_cell_types, select_target
from .._io.cells import Label, require_labels
from .._io.exclusions import Exclusions
from .._io.input import Input
from .._text import format_argument, format_names
from .parameters import TargetThresholds

# The index of the target cells among the populations.
TARGET = 0


class TargetSelection(NamedTuple):
    """The values of `group=` and `condition=` for one modality."""

    group: Group
    condition: Label | None


@dataclass(frozen=True, kw_only=True)
class Populations:
    """The target cells, then the other cell types, then the target's type in each other condition."""

    names: list[str]
    is_other_condition: np.ndarray
    # The labels of the target's cell type, and its condition.
    group: list[str]
    condition: str | None
    # Each cell's population, or -1.
    codes: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Strata:
    """The groups of cells that agree in population, donor, resampling unit and half."""

    # The columns are "population", "donor", "unit", "is_held_out", "n_cells" and "cell_weight". The cell weights of one
    # population add up to 1 in each half.
    table: pd.DataFrame
    # Each cell's row of `table`, or -1.
    codes: np.ndarray
    # Whether the held-out half consists of other donors, and not only of other cells.
    holds_out_donors: bool

    def get_cell_values(self, column: str, default: float) -> np.ndarray:
        """Return `column` for each cell, with `default` for a cell in no stratum."""
        return np.append(self.table[column].to_numpy(), default)[self.codes]


def resolve_populations(
    inputs: Input, selection: TargetSelection, thresholds: TargetThresholds, exclusions: Exclusions
) -> Populations:
    """Assign each cell to a population. Off-target populations that are too small are recorded in `exclusions`."""
    if isinstance(selection.group, str) and selection.group in ("each", "all"):
        raise ValueError(
            f"{format_argument('group', selection.group)} leaves no cell type to spare. Name the target cells, one "
            f"type per call: {format_names(list_cell_types(inputs, exclusions), 30)}."
        )
    target = select_target(inputs, selection.group)
    has_donor = inputs.donors.codes >= 0
    other_types = [name for name in list_cell_types(inputs, exclusions) if name not in target.group]
    labels = inputs.get_labels(target.group)
    exclusions.record((labels.isna() & has_donor).sum(), "cells with no label")
    target_name = target.name if len(target.group) < 3 else f"{target.group[0]} + {len(target.group) - 1} more"
    names = [target_name, *other_types]
    codes = np.append(pd.Index(other_types, dtype=object).get_indexer(labels.categories), -1)[labels.codes]
    codes = np.where(codes >= 0, codes + 1, -1)

    condition = _resolve_condition(inputs, selection.condition)
    if (conditions := inputs.design.conditions) is None:
        codes[target.cell_mask] = TARGET
    else:
        names[TARGET] = f"{target_name} ({condition})"
        codes[target.cell_mask & np.asarray(conditions == condition)] = TARGET
        for other_condition in conditions[target.cell_mask].dropna().unique().sort_values():
            if other_condition != condition:
                codes[target.cell_mask & np.asarray(conditions == other_condition)] = len(names)
                names.append(f"{target_name} ({other_condition})")
    codes[~has_donor] = -1

    sizes = np.bincount(codes + 1, minlength=len(names) + 1)[1:]
    if sizes[TARGET] < thresholds.min_target_cells:
        raise ValueError(
            f"{names[TARGET]!r} has {sizes[TARGET]} cells, and {thresholds.min_target_cells} are needed. Pass several "
            f"labels as {format_argument('group')}, or a coarser {format_argument('groupby')}."
        )
    min_cells = 2 * thresholds.min_cells_per_half
    is_kept = sizes >= min_cells
    small_names = [names[index] for index in np.flatnonzero(~is_kept)]
    exclusions.record(len(small_names), f"off-target type(s) under {min_cells} cells ({format_names(small_names, 5)})")
    kept = np.flatnonzero(is_kept)
    return Populations(
        names=[names[index] for index in kept],
        is_other_condition=kept > len(other_types),
        group=target.group,
        condition=condition,
        codes=np.append(np.where(is_kept, np.cumsum(is_kept) - 1, -1), -1)[codes],
    )


def _resolve_condition(inputs: Input, condition: Label | None) -> str | None:
    conditions = inputs.design.conditions
    if conditions is None:
        if condition is not None:
            raise ValueError(f"{format_argument('condition', condition)} needs its column as {format_argument('by')}.")
        return None
    if condition is None or not np.isscalar(condition):
        raise ValueError(
            f"{format_argument('by')} needs one {format_argument('condition')} to aim at: "
            f"{format_names(conditions.categories)}."
        )
    return require_labels(conditions, condition, str(inputs.arguments.condition_column))[0]


def split_cells(
    populations: np.ndarray, donors: np.ndarray, thresholds: TargetThresholds, rng: np.random.Generator
) -> Strata:
    """Hold out half of the donors or, if too few have target cells, half of each donor's cells.

    `populations` and `donors` are codes per cell. Donors are paired by their number of target cells, and a random one
    of each pair is held out. An off-target population that this leaves too small in either half is split by cell, so
    that it still counts in both.
    """
    is_used = populations >= 0
    cells = pd.DataFrame({"population": populations[is_used], "donor": donors[is_used]})
    target_sizes = np.bincount(donors[populations == TARGET], minlength=donors.max() + 1)
    holds_out_donors = bool((target_sizes >= thresholds.min_donor_cells).sum() >= thresholds.min_donors)
    # Each cell's index in a random order within its population that keeps the cells of one donor together.
    shuffled = cells.iloc[np.lexsort((rng.random(len(cells)), cells["donor"]))]
    cell_ranks = shuffled.groupby("population").cumcount().sort_index()

    if holds_out_donors:
        donor_ranks = np.argsort(np.argsort(-target_sizes, kind="stable"))
        is_held_out_donor = (donor_ranks + rng.integers(2, size=len(donor_ranks))[donor_ranks // 2]) % 2 == 1
        cells = cells.assign(unit=cells["donor"], is_held_out=is_held_out_donor[cells["donor"]])
        by_population = cells.groupby("population")["is_held_out"]
        held_out_sizes = by_population.transform("sum")
        smaller_sizes = np.minimum(held_out_sizes, by_population.transform("size") - held_out_sizes)
        cells["is_held_out"] = cells["is_held_out"].where(
            smaller_sizes >= thresholds.min_cells_per_half, cell_ranks % 2 == 1
        )
    else:
        cells = cells.assign(unit=cell_ranks % thresholds.fallback_block_count, is_held_out=cell_ranks % 2 == 1)

    by_stratum = cells.groupby(["population", "is_held_out", "donor", "unit"])
    table = by_stratum.size().rename("n_cells").reset_index()
    donor_sizes = table.groupby(["population", "is_held_out", "donor"])["n_cells"].transform("sum")
    weights = np.minimum(donor_sizes, thresholds.min_donor_cells) / donor_sizes
    totals = (weights * table["n_cells"]).groupby([table["population"], table["is_held_out"]]).transform("sum")
    codes = np.full(len(populations), -1)
    codes[is_used] = by_stratum.ngroup()
    return Strata(table=table.assign(cell_weight=weights / totals), codes=codes, holds_out_donors=holds_out_donors)
