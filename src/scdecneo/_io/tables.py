"""Read users' gene lists and tables, and identify their columns by header."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatch
from itertools import chain, islice
from typing import cast

import pandas as pd

from .._checks import normalize_column_name
from .._text import format_names
from .files import MAX_HEADER_ROWS, FilePath, read_text_rows

# What R, pandas and Excel write where there is no value.
MISSING_VALUES = ("", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None")
_GENE_HEADERS = (
    "gene",
    "genes",
    "symbol",
    "gene symbol",
    "gene name",
    "receptor",
    "receptors",
    "ligand",
    "ligands",
    "x",
)

# Alternative lists of column names, in order of preference. Names may have `fnmatch` wildcards.
type Layouts = Sequence[Sequence[str]]


def _match_columns(header: Sequence[object], layouts: Layouts) -> list[int] | None:
    """Return the indices in `header` of the columns of the first layout that matches, or None."""
    names = [normalize_column_name(name) for name in header]
    for layout in layouts:
        indices = []
        for column in layout:
            pattern = re.sub(r"[^a-z0-9*?]", "", column.lower())
            indices.append(next((index for index, name in enumerate(names) if fnmatch(name, pattern)), -1))
        if min(indices) >= 0 and len(set(indices)) == len(indices):
            return indices
    return None


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#")


def _read_file(path: FilePath, layouts: Layouts) -> pd.DataFrame:
    """Return the columns of a matching layout, or all columns if no row is the header of one."""
    rows, _ = read_text_rows(path)
    head = list(islice(rows, MAX_HEADER_ROWS))
    # A title such as "Receptors" may match a layout too, but has fewer fields than the header.
    header = max((row for row in head if _match_columns(row, layouts)), key=len, default=None)
    if header is not None:
        head = head[head.index(header) + 1 :]
    head = [row for row in head if not _match_columns(row, layouts) and not _is_comment(row)]
    body = chain(head, (row for row in rows if row != header and not _is_comment(row)))
    if header is None:
        return _build_unmatched_table(body, width=max(map(len, head), default=0))

    # R writes row names without a header field.
    has_row_names = all(len(row) == len(header) + 1 for row in head) and len({row[0] for row in head}) == len(head)
    columns = cast(list[int], _match_columns(header, layouts))
    field_indices = [column + 1 for column in columns] if has_row_names else columns
    fields = [[row[index] if index < len(row) else "" for index in field_indices] for row in body]
    return pd.DataFrame(fields, columns=[header[column] for column in columns], dtype=object)


def _build_unmatched_table(rows: Iterable[list[str]], width: int) -> pd.DataFrame:
    """Return all nonempty columns except R's row numbers. The first row names the columns, and is also kept as data."""
    table = pd.DataFrame([dict(enumerate(row)) for row in rows if len(row) > 1 or width < 2], dtype=object).fillna("")
    if width > 1 and len(table) > 1 and "" in table.iloc[0, [0, -1]].tolist() and table[0][1:].str.isdigit().all():
        # `write.table` writes no header field above the row numbers, so its header is shifted by one.
        table.iloc[0] = table.iloc[0].shift(int(table.iloc[0, -1] == ""), fill_value="")
        table = table.iloc[:, 1:]
    table = table.loc[:, (table != "").any()]
    return table.set_axis(table.iloc[0].tolist(), axis=1) if len(table) else table


def read_table(
    source: pd.DataFrame | FilePath,
    layouts: Layouts,
    description: str,
    score_order: Callable[[pd.Series, pd.Series], int] | None = None,
) -> pd.DataFrame:
    """Return the columns of the first matching layout, as text, without rows in which one of the first two is missing.

    A table with exactly two columns needs no matching header. They are returned in the order with the higher
    `score_order`. `description` names the table in messages.
    """
    table = source if isinstance(source, pd.DataFrame) else _read_file(source, layouts)
    columns = _match_columns(table.columns, layouts)
    if columns is None and table.shape[1] != 2:
        expected = "; or ".join(format_names(layout) for layout in layouts[:3])
        raise ValueError(f"The {description} needs the columns {expected}. It has {format_names(table.columns)}.")
    table = table.iloc[:, columns or [0, 1]].astype(object)
    table = table.map(lambda value: "" if pd.isna(value) else str(value).strip())
    table = table[~table.iloc[:, :2].isin(MISSING_VALUES).any(axis=1)].reset_index(drop=True)
    if table.empty:
        raise ValueError(f"The {description} has no complete rows.")
    if columns is None and score_order:
        first = table.iloc[:, 0]
        second = table.iloc[:, 1]
        if score_order(second, first) > score_order(first, second):
            return table.iloc[:, ::-1]
    return table


def read_genes(path: FilePath) -> list[str]:
    """Read gene names: one per line, all in one line, or a table's column with a name such as 'gene'."""
    table = _read_file(path, [[name] for name in _GENE_HEADERS])
    if min(table.shape) > 1:
        raise ValueError(f"{path} has several columns, and none is headed 'gene'. Add that header, or keep one column.")
    genes = []
    for entry in table.to_numpy().ravel():
        names = re.split(r"\s*[,;|]\s*", entry)
        is_title = any(" " in name for name in names)
        if not is_title:
            genes += [name for name in names if name not in MISSING_VALUES]
    return genes


def read_gmt(path: FilePath) -> pd.DataFrame:
    """Read gene sets from a GMT file: a name, a description and the genes on each line."""
    rows, _ = read_text_rows(path)
    gene_sets = []
    for row in rows:
        if len(row) > 2 and not _is_comment(row):
            term, name, *genes = row
            gene_sets.append((term, name, [gene for gene in genes if gene not in MISSING_VALUES]))
    if not gene_sets:
        raise ValueError(f"{path} has no gene set. Each line needs a name, a description and genes, separated by tabs.")
    return pd.DataFrame(gene_sets, columns=["term", "name", "genes"])
