"""Columns of `.obs` as labels of cells."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted, ns

from .._checks import ensure_list, normalize_column_name, suggest_names
from .._text import format_argument, format_names

type Label = str | int

_LABEL_COLUMNS = ("cell_type", "celltype", "cell_ontology_class")
# What `astype(str)` and spreadsheets make of a missing value.
_MISSING_TEXTS = ("", "nan", "<NA>", "NaN")
# R's and CELLxGENE's missing values, in lower case. As a cell type they can be requested, like "unknown".
NOT_AVAILABLE = ("na", "n/a")
UNKNOWN_LABELS = ("unknown", "none", *NOT_AVAILABLE)
_NOT_A_CELL_TYPE = re.compile(
    r"(unknown|unassigned|unlabell?ed|undetermined|doublet|multiplet|lowquality|ambiguous)(s|cells?)?"
)
_NEGATED = re.compile(r"(?i)(?<![a-z])no[nt][ _.-]?(endo|EC)")
_NEAR_ENDOTHELIAL = re.compile(r"(?i:endocard|\bendo\b)|(?<![A-Za-z])(?:[a-z]{0,4}|[LBVA]|LS)ECs?(?![A-Za-z])")


def _format_label(label: object) -> str:
    # An integer column with gaps is stored as floats.
    return str(int(label)) if isinstance(label, float | np.floating) and label.is_integer() else str(label)


def read_obs_column(adata: AnnData, name: str) -> pd.Series:
    """Return a column of `.obs`, also when that was read lazily."""
    if name not in list(adata.obs.columns):
        raise KeyError(f"There is no column {name!r} in `.obs`. {suggest_names(name, adata.obs.columns)}")
    if isinstance(adata.obs, pd.DataFrame):
        return adata.obs[name]
    return adata.obs[[name]].to_memory()[name]


def read_labels(adata: AnnData, name: str) -> pd.Categorical:
    """Return a column of `.obs` as text categories, sorted, all in use, with missing values kept missing."""
    codes, values = pd.factorize(read_obs_column(adata, name))
    texts = [_format_label(value) for value in values]
    categories = pd.Index(sorted(set(texts).difference(_MISSING_TEXTS)), dtype=object)
    return pd.Categorical.from_codes(np.append(categories.get_indexer(texts), -1)[codes], categories)


def get_label_order(adata: AnnData, name: str) -> list[str]:
    """Return a column's labels in the order that the user gave its categories, or else in natural order.

    pandas sorts categories as text, and anndata sorts them by `natsort` when it saves text. Neither is an order of
    the user's, so a column has the same order before and after saving: 3 before 14, and "D0.25" before "D0.5".
    """
    column = read_obs_column(adata, name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = [_format_label(label) for label in column.cat.categories]
        if column.cat.ordered or categories not in (sorted(categories), natsorted(categories)):
            return categories
    labels = list(read_labels(adata, name).categories)
    are_numbers = pd.to_numeric(pd.Series(labels), errors="coerce").notna().all()
    return natsorted(labels, alg=ns.REAL if are_numbers else ns.FLOAT | ns.NOEXP)


def drop_labels(labels: pd.Categorical, words: Collection[str], unless: Iterable[object] = ()) -> pd.Categorical:
    """Make missing the labels that are one of the lower-case `words`, except those in `unless`, or if all are."""
    requested = set(map(_format_label, unless))
    dropped = [label for label in labels.categories if label.lower() in words and label not in requested]
    return labels if len(dropped) == len(labels.categories) else labels.remove_categories(dropped)


def resolve_groupby(adata: AnnData, groupby: str | None) -> str:
    """Return `groupby`, or the usual cell type column when it is None."""
    if groupby is not None:
        return groupby
    columns = [str(name) for name in adata.obs.columns]
    for usual_name in _LABEL_COLUMNS:
        matches = [name for name in columns if normalize_column_name(name) == normalize_column_name(usual_name)]
        if matches:
            return usual_name if usual_name in matches else matches[0]
    raise ValueError(
        f"No column of `.obs` is called {format_names(_LABEL_COLUMNS)}. Name the one with cell types, as in "
        f"{format_argument('groupby', 'leiden')}. For comberons of all cells as one, pass "
        f"{format_argument('group', 'all')}. Columns: {format_names(columns, max_count=30)}."
    )


def require_labels(labels: pd.Categorical, requested: Label | Iterable[Label], column: str) -> list[str]:
    """Return the `requested` labels as text, or raise with the nearest labels of `column`."""
    texts = list(dict.fromkeys(_format_label(label) for label in ensure_list(requested)))
    if not texts:
        raise ValueError(f"No label was given; choose from {format_names(labels.categories)}.")
    for text in texts:
        if text not in labels.categories:
            raise ValueError(
                f"No cell has the label {text!r} in `.obs[{column!r}]`. {suggest_names(text, labels.categories)}"
            )
    return texts


def resolve_label_pairs(partners: Iterable[Any], labels: pd.Categorical, column: str) -> list[list[str]]:
    """Return one pair of labels, or a list of pairs, as a list of pairs."""
    entries = ensure_list(partners)
    is_list_of_pairs = any(len(ensure_list(entry)) > 1 for entry in entries)
    pairs = [ensure_list(entry) for entry in entries] if is_list_of_pairs else [entries]
    if any(len(pair) != 2 or pair[0] == pair[1] for pair in pairs):
        raise ValueError(f"`partners` is {partners!r}; pass two different labels, or a list of such pairs.")
    return [require_labels(labels, pair, column) for pair in pairs]


def is_cell_type(label: str) -> bool:
    """Tell a cell type from a label for cells that have none."""
    return not _NOT_A_CELL_TYPE.fullmatch(normalize_column_name(label))


def is_endothelial(label: str) -> bool:
    """Tell whether a label names endothelial cells, in full or abbreviated."""
    return not _NEGATED.search(label) and bool("endothel" in label.lower() or _NEAR_ENDOTHELIAL.search(label))


def select_default_group(labels: pd.Categorical) -> tuple[list[str], list[str]]:
    """Return the endothelial labels (or the only one, or `from_decneo`'s target), if any, and the near misses."""
    categories = list(labels.categories)
    candidates = [label for label in categories if not _NEGATED.search(label)]
    if len(categories) == 1:
        selected = categories
    elif categories == ["other", "target"]:
        selected = ["target"]
    else:
        selected = [label for label in candidates if "endothel" in label.lower()]
    return selected, [label for label in candidates if label not in selected and _NEAR_ENDOTHELIAL.search(label)]
