"""Resolve `group=` to the target cells of each analysis."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .. import _log
from .._io.cells import Label, is_cell_type, require_labels, select_default_group
from .._io.exclusions import Exclusions
from .._io.input import Input
from .._io.limits import MAX_CELL_TYPES, MAX_GROUPS
from .._text import format_argument, format_names
from .parameters import DEFAULT_THRESHOLDS

type Group = Label | Iterable[Label] | None


@dataclass(frozen=True)
class Target:
    """The cells of one analysis. The arrays have one entry per cell of the input."""

    # True for the target cells.
    cell_mask: np.ndarray
    # The code of each cell's label, or -1 for a cell that is excluded from the analysis.
    label_codes: np.ndarray
    # The labels of the target cells, or ["all"].
    group: list[str]

    @property
    def name(self) -> str:
        """The labels of the target cells, joined by " + "."""
        return " + ".join(self.group)

    def subset_cells(self, cell_mask: np.ndarray) -> Target:
        """Return a copy that excludes every cell outside `cell_mask`, whether it is a target cell or not."""
        return Target(self.cell_mask & cell_mask, np.where(cell_mask, self.label_codes, -1), self.group)


def requires_labels(groupby: str | None, group: Group) -> bool:
    """Return whether an analysis reads cell types. It does unless `group` is "all" and `groupby` is None."""
    return groupby is not None or not _is_keyword(group, "all")


def selects_all_cell_types(inputs: Input, group: Group) -> bool:
    """Return whether `group` is "each", or is None and no label is endothelial."""
    if group is None:
        default_labels, _ = select_default_group(inputs.get_labels())
        return not default_labels
    return _is_keyword(group, "each")


def list_cell_types(inputs: Input, exclusions: Exclusions) -> list[str]:
    """Return the labels that are cell types, by decreasing cell count. Other labels are recorded in `exclusions`."""
    cell_counts = inputs.get_labels().value_counts().sort_values(ascending=False, kind="stable")
    cell_type_mask = np.array([is_cell_type(label) for label in cell_counts.index], dtype=bool)
    excluded_counts = cell_counts[~cell_type_mask]
    exclusions.record(excluded_counts.sum(), f"cells labelled {format_names(excluded_counts.index)}")

    cell_counts = cell_counts[cell_type_mask]
    n_analyzable = (cell_counts >= DEFAULT_THRESHOLDS.min_target_cells).sum()
    if n_analyzable > MAX_CELL_TYPES or len(cell_counts) > MAX_GROUPS:
        raise ValueError(
            f"`.obs[{inputs.label_column!r}]` has {len(cell_counts):,} labels, {n_analyzable:,} of them large enough "
            f"to analyse, and the limits are {MAX_GROUPS:,} and {MAX_CELL_TYPES}. Pass a coarser "
            f"{format_argument('groupby')}, or name the cell types."
        )
    if cell_counts.empty:
        raise ValueError(
            f"No cell has a type in `.obs[{inputs.label_column!r}]`. Pass another column as "
            f"{format_argument('groupby')}."
        )
    return cell_counts.index.tolist()


def select_targets(inputs: Input, group: Group, exclusions: Exclusions) -> list[Target]:
    """Return the one target that `group` names, or one target per cell type."""
    if selects_all_cell_types(inputs, group):
        return [select_target(inputs, [label]) for label in list_cell_types(inputs, exclusions)]
    return [select_target(inputs, group)]


def select_target(inputs: Input, group: Group) -> Target:
    """Return the cells with a label in `group`. "all" selects every labelled cell, and None the endothelial cells."""
    if _is_keyword(group, "all"):
        if inputs.arguments.groupby is None:
            label_codes = np.zeros(inputs.adata.n_obs, dtype=np.int8)
        else:
            label_codes = inputs.get_labels().codes
        return Target(label_codes >= 0, label_codes, ["all"])
    if group is None:
        group = _select_endothelial_labels(inputs)
    labels = inputs.get_labels(group)
    target_labels = require_labels(labels, group, inputs.label_column)
    return Target(np.asarray(labels.isin(target_labels)), labels.codes, target_labels)


def _select_endothelial_labels(inputs: Input) -> list[str]:
    """Return the labels that `group=None` selects, and warn about unselected labels that may be endothelial."""
    endothelial_labels, ambiguous_labels = select_default_group(inputs.get_labels())
    if not endothelial_labels:
        cell_types = list_cell_types(inputs, Exclusions())
        example_label = (ambiguous_labels or cell_types)[0]
        raise ValueError(
            f"No label in `.obs[{inputs.label_column!r}]` contains 'endothel'. Name the cells to analyse, as in "
            f"{format_argument('group', example_label)}. Labels: {format_names(cell_types, max_count=30)}."
        )
    if ambiguous_labels:
        _log.warning(
            f"{format_names(ambiguous_labels)} may be endothelial too and were not taken; list the labels in "
            f"{format_argument('group')} to choose"
        )
    return endothelial_labels


def _is_keyword(group: Group, keyword: str) -> bool:
    # `group` may be an array, for which `==` is elementwise.
    return isinstance(group, str) and group == keyword
