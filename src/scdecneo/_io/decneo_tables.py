"""Read the genes x cells tables and the batch table of the original `decneo`."""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from itertools import chain, islice

import numpy as np
import pandas as pd
from anndata import AnnData, concat
from scipy import sparse

from .._checks import normalize_column_name
from .._text import format_argument, format_names
from .files import MAX_HEADER_ROWS, FilePath, read_text_rows
from .sparse_output import to_anndata_sparse
from .tables import MISSING_VALUES, read_table

type Table = pd.DataFrame | FilePath

# The cell type of the cells that are not the target.
OTHER_LABEL = "other"

_BATCH_TABLE_LAYOUTS = (("cell", "batch"), ("cell", "sample"))
_HEADER_LEVELS = ("batch", "cell")
_GENE_INDEX_NAMES = ("gene", "genes", "symbol")


def read_decneo_tables(tables_by_label: Mapping[str, Table | None], batches: Table | pd.Series | None) -> AnnData:
    """Concatenate the cells of all tables that are not None, with each table's key as their cell type."""
    batch_table = None if batches is None else _read_batch_table(batches)
    adatas = [
        _convert_expression_table(table, label, batch_table)
        for label, table in tables_by_label.items()
        if table is not None
    ]
    adata = concat(adatas, join="outer", index_unique="-")
    cell_names = adata.obs["cell"]
    if not cell_names.is_unique:
        cell_names = adata.obs["sample"] + ":" + cell_names
    adata.obs_names = cell_names.tolist()
    adata.obs_names_make_unique()
    adata.obs = adata.obs.astype({"cell_type": "category", "sample": "category"})
    return adata


def _read_batch_table(batches: Table | pd.Series) -> pd.DataFrame:
    """Return the columns "cell" and "batch", without duplicate rows."""
    if isinstance(batches, pd.Series):
        batches = pd.DataFrame({"cell": batches.index, "batch": batches.to_numpy()})
    table = read_table(batches, _BATCH_TABLE_LAYOUTS, "batch table", _score_column_order)
    return table.drop_duplicates().set_axis(["cell", "batch"], axis=1)


def _score_column_order(cell_column: pd.Series, batch_column: pd.Series) -> int:
    """Score the order of two unnamed columns: that of the cells has more distinct values."""
    return cell_column.nunique() - batch_column.nunique()


def _look_up_batches(cells: pd.Index, batch_table: pd.DataFrame) -> pd.Series:
    batch_by_cell = batch_table.set_index("cell")["batch"]
    if batch_by_cell.index.has_duplicates:
        ambiguous_cells = batch_by_cell.index[batch_by_cell.index.duplicated()]
        raise ValueError(
            f"The batch table gives {format_names(ambiguous_cells, 3)} several batches. Make the cells' names unique."
        )
    missing_cells = cells[~cells.isin(batch_by_cell.index)]
    if len(missing_cells):
        raise ValueError(f"The batch table has no row for {format_names(missing_cells, 3)}. Add them.")
    return batch_by_cell.loc[cells]


def _convert_expression_table(source: Table, label: str, batch_table: pd.DataFrame | None) -> AnnData:
    """Return one genes x cells table as an AnnData. `batch_table` takes priority over a header row of batches."""
    table = source if isinstance(source, pd.DataFrame) else _read_expression_file(source)
    level_names = [normalize_column_name(name) for name in table.columns.names]
    cell_level = level_names.index("cell") if "cell" in level_names else -1
    cells = table.columns.get_level_values(cell_level).astype(str)
    if batch_table is not None:
        batches = _look_up_batches(cells, batch_table)
    elif len(level_names) > 1:
        batch_level = level_names.index("batch") if "batch" in level_names else 0
        batches = table.columns.get_level_values(batch_level).astype(str)
    else:
        raise ValueError(
            f"The {label} table names no batches. Give it a `batch` header row, or pass {format_argument('batches')}."
        )

    genes = table.index.astype(str)
    if genes.has_duplicates:
        raise ValueError(
            f"The {label} table has {format_names(genes[genes.duplicated()], 5)} twice. Keep one row per gene."
        )
    try:
        matrix = sparse.csr_array(table.to_numpy(dtype=np.float32, na_value=0).T)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The {label} table must hold numbers, with the genes as its index ({error}).") from error
    obs = pd.DataFrame(
        {"cell_type": label, "sample": list(batches), "cell": list(cells)}, index=np.arange(len(cells)).astype(str)
    )
    return AnnData(to_anndata_sparse(matrix), obs=obs, var=pd.DataFrame(index=list(genes)))


def _read_expression_file(path: FilePath) -> pd.DataFrame:
    """Read a genes x cells text file with a header row of cells, and optionally one of batches."""
    rows, separator = read_text_rows(path)
    # A wide row that starts with "#" may be a header such as "#cell", so only narrow comments are dropped here.
    leading_rows = [row for row in islice(rows, MAX_HEADER_ROWS) if len(row) > 2 or not _is_comment(row)]
    header_start = _find_header_start(leading_rows, path)
    first_fields = [normalize_column_name(row[0]) for row in leading_rows[header_start : header_start + 2]]
    level_names = first_fields if set(first_fields) == set(_HEADER_LEVELS) else ["cell"]
    body_start = header_start + len(level_names)
    header_rows = leading_rows[header_start:body_start]
    body_rows = leading_rows[body_start:]

    # R's `write.table` writes no field above the gene names, so its header is shorter than its rows.
    has_corner_field = max(map(len, body_rows), default=0) <= len(header_rows[0])
    if has_corner_field:
        header_rows = [row[1:] for row in header_rows]
    columns = pd.MultiIndex.from_arrays(header_rows, names=level_names)
    # pandas writes the name of the index on a separate line.
    if body_rows and len(body_rows[0]) == 1 and normalize_column_name(body_rows[0][0]) in _GENE_INDEX_NAMES:
        body_rows = body_rows[1:]
    return _parse_gene_rows(chain(body_rows, rows), columns, path, separator)


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#")


def _find_header_start(rows: list[list[str]], path: FilePath) -> int:
    """Return the index of the first row with more than two fields that names a header level or is not a comment."""
    for index, row in enumerate(rows):
        if len(row) > 2 and (normalize_column_name(row[0]) in _HEADER_LEVELS or not _is_comment(row)):
            return index
    raise ValueError(f"{path} has no header row of cells. Separate its columns with commas, semicolons or tabs.")


def _parse_gene_rows(rows: Iterable[list[str]], columns: pd.MultiIndex, path: FilePath, separator: str) -> pd.DataFrame:
    """Parse rows of a gene name and its values. A row with fewer values than `columns` is padded with zeros."""
    # Expression values repeat, so each distinct text is parsed once.
    parse_value = cache(partial(_parse_value, path=path, separator=separator))
    n_cells = len(columns)
    genes = []
    values_by_gene = []
    for row in rows:
        if _is_comment(row):
            continue
        gene, *fields = row
        if len(fields) > n_cells:
            raise ValueError(f"{path} has more values for {gene!r} than it has cells. Check its separators.")
        values = np.fromiter(map(parse_value, fields), np.float32)
        genes.append(gene)
        values_by_gene.append(np.pad(values, (0, n_cells - len(fields))))
    return pd.DataFrame(np.reshape(values_by_gene, (-1, n_cells)), index=genes, columns=columns)


def _parse_value(text: str, path: FilePath, separator: str) -> float:
    if text in MISSING_VALUES:
        return 0
    try:
        # If semicolons separate the columns, a comma is the decimal mark.
        return float(text.replace(",", ".") if separator == ";" else text)
    except ValueError as error:
        raise ValueError(f"{path} has {text!r} among its values. Write plain numbers, with a decimal point.") from error
