"""Select the singlets and doublets of an input, and read their counts."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_array

from .._checks import ensure_list, suggest_names
from .._io.cells import Label, is_cell_type, read_labels, require_labels
from .._io.column_roles import Role, find_columns
from .._io.exclusions import Exclusions
from .._io.input import Input
from .._io.matrix import Matrix
from .._parallel.memory import require_memory
from .._stats.counts import compute_depths, select_evenly_spaced
from .._text import format_argument, format_names
from .parameters import DEFAULT_SELECTION_PARAMETERS, SelectionParameters

type Doublets = Label | Sequence[Label]

MAX_SINGLETS = 100_000
MAX_DOUBLETS = 1_000_000
MAX_PARTNERS = 5
MAX_TYPES = 100
# Matches the calls of scDblFinder, Solo and hashtag callers, DoubletFinder's "Doublet_hi", and demuxlet's "DBL" and
# "DBL-a-b-0.5".
_DOUBLET_CALL_PATTERN = re.compile(r"(?i)(doublet|multiplet|dbl)s?([ _.-].*)?")
_TRUE_VALUES = ("true", "1", "yes")
_FALSE_VALUES = ("false", "0", "no")
# A value and an index, of which up to three copies exist while blocks are stacked and sliced.
_BYTES_PER_COUNT = 24


@dataclass(frozen=True)
class CellSelection:
    """Row indices of each partner's `singlets`, of the `doublets`, and of a subsample of each other type."""

    partners: list[str]
    singlet_rows: list[np.ndarray]
    doublet_rows: np.ndarray
    other_type_rows: dict[str, np.ndarray]


@dataclass(frozen=True)
class PartnerSinglets:
    """The row indices, names and counts of each partner's singlets, without those whose total count is 0."""

    rows: list[np.ndarray]
    names: list[pd.Index]
    counts: list[csr_array]


class CellPartition(NamedTuple):
    """Each cell's type, which is missing for doublets and unlabeled cells, and the row indices of the doublets."""

    singlet_labels: pd.Categorical
    doublet_rows: np.ndarray


class SelectedCounts(NamedTuple):
    """The counts of the cells in a `CellSelection`."""

    singlets: PartnerSinglets
    doublets: csr_array
    other_types: list[csr_array]


def require_type_count(inputs: Input, type_count: int, qualifier: str = "") -> None:
    """Raise unless `type_count` is from 2 to `MAX_TYPES`. `qualifier` tells the user which types were counted."""
    if not 2 <= type_count <= MAX_TYPES:
        raise ValueError(
            f"`.obs[{inputs.label_column!r}]` has {type_count:,} cell types{qualifier}, and this needs 2 to "
            f"{MAX_TYPES}. Pass a column of cell types or clusters as {format_argument('groupby')}."
        )


def require_doublets(doublet_rows: np.ndarray) -> None:
    """Raise if `doublet_rows` is empty."""
    if not len(doublet_rows):
        raise ValueError(
            "There are no doublets to analyse. Pass their label, or a column of calls, as "
            f"{format_argument('doublets')}."
        )


def partition_cells(
    inputs: Input, doublets: Doublets | None, exclusions: Exclusions, partners: Any = ()
) -> CellPartition:
    """Separate the labeled singlets from the `doublets`. A label in `partners` always counts as a cell type."""
    labels = inputs.get_labels([*ensure_list(doublets), *ensure_list(partners)])
    if doublets is None:
        is_doublet = np.zeros(inputs.cells.n_obs, bool)
    else:
        is_doublet = _get_doublet_mask(inputs.cells, labels, inputs.label_column, doublets)
    if is_doublet.sum() > MAX_DOUBLETS:
        raise ValueError(
            f"There are {is_doublet.sum():,} doublets, and the limit is {MAX_DOUBLETS:,}. Run them in parts."
        )

    partner_names = {str(label) for label in ensure_list(partners)}
    cell_types = [label for label in labels.categories if is_cell_type(label) or label in partner_names]
    has_cell_type = np.asarray(labels.isin(cell_types))
    if doublets is not None:
        exclusions.record((~has_cell_type & ~is_doublet).sum(), "cells with no label")
    singlet_codes = np.where(is_doublet | ~has_cell_type, -1, labels.codes)
    return CellPartition(pd.Categorical.from_codes(singlet_codes, labels.categories), np.flatnonzero(is_doublet))


def _get_doublet_mask(adata: AnnData, labels: pd.Categorical, groupby: str, doublets: Doublets) -> np.ndarray:
    """Interpret `doublets` as one or more of the `labels`, or else as a column of `.obs`."""
    obs_columns = list(adata.obs.columns)
    if isinstance(doublets, str) and doublets == "doublet":
        # The default value also matches the labels that doublet callers write.
        doublet_labels = [label for label in labels.categories if _DOUBLET_CALL_PATTERN.fullmatch(label)]
        if doublet_labels and (doublets in doublet_labels or doublets not in obs_columns):
            return np.asarray(labels.isin(doublet_labels))
    if not isinstance(doublets, str) or doublets in labels.categories:
        return np.asarray(labels.isin(require_labels(labels, doublets, groupby)))
    if doublets not in obs_columns:
        raise ValueError(
            f"{format_argument('doublets', doublets)} is neither a label in `.obs[{groupby!r}]` nor a column of "
            f"`.obs`. {suggest_names(doublets, [*labels.categories, *obs_columns])}"
        )
    return _read_doublet_calls(adata, doublets)


def _read_doublet_calls(adata: AnnData, column: str) -> np.ndarray:
    """Return the mask of the cells that ``.obs[column]`` marks as doublets."""
    calls = read_labels(adata, column)
    if all(call.lower() in _TRUE_VALUES + _FALSE_VALUES for call in calls.categories):
        positive_calls = [call for call in calls.categories if call.lower() in _TRUE_VALUES]
    else:
        positive_calls = [call for call in calls.categories if _DOUBLET_CALL_PATTERN.fullmatch(call)]
    if not positive_calls:
        raise ValueError(
            f"`.obs[{column!r}]` must mark doublets as True, 1 or 'doublet', but its values are "
            f"{format_names(calls.categories, max_count=6)}. Turn a score into calls first, as in `score > 0.25`."
        )
    return np.asarray(calls.isin(positive_calls))


def select_cells(
    inputs: Input,
    partners: Sequence[Label] | None,
    doublets: Doublets | None,
    exclusions: Exclusions,
    parameters: SelectionParameters = DEFAULT_SELECTION_PARAMETERS,
) -> CellSelection:
    """Validate `partners` and `doublets`, and return the row indices of their cells."""
    labels, doublet_rows = partition_cells(inputs, doublets, exclusions, partners)
    partner_names = [] if partners is None else require_labels(labels, partners, inputs.label_column)
    if not 2 <= len(partner_names) <= MAX_PARTNERS or len(partner_names) != len(ensure_list(partners)):
        raise ValueError(
            f"`partners` is {partners!r}; pass two (or up to {MAX_PARTNERS}) different labels, "
            f"as in {format_argument('partners', list(labels.categories[:2]))}."
        )
    if not inputs.adata.obs_names.is_unique:
        raise ValueError("Matches are reported by cell name, and names repeat. Call `adata.obs_names_make_unique()`.")

    singlet_rows = [np.flatnonzero(labels == name) for name in partner_names]
    for name, rows in zip(partner_names, singlet_rows, strict=True):
        _require_singlet_count(name, len(rows), parameters.min_singlets)
    rows_by_type = subsample_cell_types(labels, parameters)
    other_type_rows = {name: rows for name, rows in rows_by_type.items() if name not in partner_names}
    return CellSelection(partner_names, singlet_rows, doublet_rows, other_type_rows)


def subsample_cell_types(
    labels: pd.Categorical, parameters: SelectionParameters = DEFAULT_SELECTION_PARAMETERS
) -> dict[str, np.ndarray]:
    """Return the row indices of up to `max_cells_per_profile` cells of each type, the most abundant type first."""
    type_sizes = labels.value_counts().sort_values(ascending=False, kind="stable")[:MAX_TYPES]
    rows_by_type = {}
    for name in type_sizes.index[type_sizes >= parameters.min_singlets_to_identify]:
        rows = np.flatnonzero(labels == name)
        rows_by_type[name] = rows[select_evenly_spaced(len(rows), parameters.max_cells_per_profile)]
    return rows_by_type


def merge_doublet_samples(
    inputs: Input,
    doublet_rows: np.ndarray,
    singlet_rows: np.ndarray,
    parameters: SelectionParameters = DEFAULT_SELECTION_PARAMETERS,
) -> Input:
    """Drop inferred sample columns that put the doublets in other samples than the singlets.

    Demultiplexing gives a doublet no donor, and multiplets are often sorted into plates of their own.
    """
    if inputs.arguments.sample_key is not None:
        return inputs

    def drop_columns(inputs: Input, columns: Collection[str]) -> Input:
        return inputs.replace_design(
            sample_key=[name for name in inputs.sample_columns if name not in columns],
            donor_key=[name for name in inputs.design.donor_columns if name not in columns],
        )

    lacks_donor = inputs.donors.isna()[doublet_rows]
    if inputs.arguments.donor_key is None and lacks_donor.mean() > parameters.max_unmatched_doublet_fraction:
        inputs = drop_columns(inputs.replace_design(sample_key=None, donor_key=False), inputs.design.donor_columns)
    # Codes are shifted by 1, so that index 0 counts the cells with no sample.
    singlet_counts = np.bincount(inputs.samples.codes[singlet_rows] + 1, minlength=len(inputs.samples.categories) + 1)
    is_unmatched = singlet_counts[inputs.samples.codes[doublet_rows] + 1] < parameters.min_singlets
    if is_unmatched.mean() > parameters.max_unmatched_doublet_fraction:
        inputs = drop_columns(inputs, find_columns(inputs.sample_columns, Role.BATCH))
    return inputs


def _require_singlet_count(partner: str, singlet_count: int, min_singlets: int) -> None:
    if singlet_count < min_singlets:
        raise ValueError(
            f"{partner!r} has {singlet_count} singlets with counts, and a partner needs at least {min_singlets}. "
            "Add singlets, or merge it with a related label."
        )
    if singlet_count > MAX_SINGLETS:
        raise ValueError(
            f"{partner!r} has {singlet_count:,} singlets, and the limit is {MAX_SINGLETS:,} per partner. "
            "Keep a random part of them; a few thousand cover a type's states."
        )


def read_row_groups(matrix: Matrix, row_groups: Sequence[np.ndarray]) -> list[csr_array]:
    """Read the counts of each array of row indices in `row_groups`, in one pass over `matrix`."""
    offsets = np.cumsum([0, *map(len, row_groups)])
    require_memory(
        _BYTES_PER_COUNT * offsets[-1] * matrix.detected_per_cell,
        f"Holding the counts of {offsets[-1]:,} cells",
        "Keep fewer singlets, or run the doublets in parts.",
    )
    counts = matrix.take(np.concatenate(row_groups))
    return [counts[start:stop] for start, stop in pairwise(offsets)]


def read_singlets(
    inputs: Input, selection: CellSelection, parameters: SelectionParameters = DEFAULT_SELECTION_PARAMETERS
) -> PartnerSinglets:
    """Read the partners' singlets."""
    partner_counts = read_row_groups(inputs.matrix, selection.singlet_rows)
    return _drop_empty_singlets(inputs.adata, selection, partner_counts, parameters.min_singlets)


def read_selected_counts(
    inputs: Input, selection: CellSelection, parameters: SelectionParameters = DEFAULT_SELECTION_PARAMETERS
) -> SelectedCounts:
    """Read the partners' singlets, the doublets, and the cells of each other type."""
    row_groups = [selection.doublet_rows, *selection.singlet_rows, *selection.other_type_rows.values()]
    doublet_counts, *type_counts = read_row_groups(inputs.matrix, row_groups)
    partner_count = len(selection.singlet_rows)
    singlets = _drop_empty_singlets(inputs.adata, selection, type_counts[:partner_count], parameters.min_singlets)
    return SelectedCounts(singlets, doublet_counts, type_counts[partner_count:])


def _drop_empty_singlets(
    adata: AnnData, selection: CellSelection, partner_counts: Sequence[csr_array], min_singlets: int
) -> PartnerSinglets:
    """Drop the singlets whose total count is 0, and raise if a partner then has fewer than `min_singlets`."""
    singlets = PartnerSinglets(rows=[], names=[], counts=[])
    for partner, rows, counts in zip(selection.partners, selection.singlet_rows, partner_counts, strict=True):
        has_counts = compute_depths(counts) > 0
        nonempty_rows = rows[has_counts]
        _require_singlet_count(partner, len(nonempty_rows), min_singlets)
        singlets.rows.append(nonempty_rows)
        singlets.names.append(pd.Index(adata.obs_names[nonempty_rows], dtype=object))
        singlets.counts.append(counts if has_counts.all() else counts[has_counts])
    return singlets
