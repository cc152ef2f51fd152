"""Resolve the genes of interest, the network and the extra measures to columns of the matrix."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import _log
from .._checks import ensure_list, suggest_names
from .._io.files import FilePath
from .._io.genes import (
    BUNDLED_LISTS,
    Genes,
    get_source_name,
    locate_genes,
    require_file,
    resolve_gene_mask,
    validate_gene_names,
)
from .._io.limits import MAX_GENES
from .._io.names import GeneNames, to_string_array
from .._io.tables import read_table
from .._text import format_argument, format_names
from ..resources import _files
from .dendrogram.measures import MEASURES
from .dendrogram.network import GeneNetwork
from .task import MIN_GENES

type NetworkSource = str | FilePath | pd.DataFrame | None
type ExtraMeasures = str | Iterable[str] | Mapping[str, Any] | pd.DataFrame | None

# The names of the two gene columns in the edge tables of common network databases.
_EDGE_COLUMN_PAIRS = (
    ("gene_a", "gene_b"),
    ("source_genesymbol", "target_genesymbol"),
    ("preferredName_A", "preferredName_B"),
    ("genesymbol_intercell_source", "genesymbol_intercell_target"),
    ("Official Symbol Interactor A", "Official Symbol Interactor B"),
    ("source", "target"),
    ("gene1", "gene2"),
    ("node1", "node2"),
    ("protein1", "protein2"),
    ("from", "to"),
)
# The columns that a comparison with other species adds to the per-gene table, besides the measure "conservation".
CONSERVATION_COLUMNS = ("conservation_baseline", "frequency_without_conservation", "member_without_conservation")
# The columns of the per-gene table, which an extra measure of the same name would overwrite.
_RESERVED_COLUMNS = {
    *MEASURES,
    *CONSERVATION_COLUMNS,
    *("symbol", "score", "in_peak", "frequency", "coexpression", "member"),
    *("comberon", "qvalue", "specificity", "surface"),
}
# A gene list is rejected if less than this fraction of it is in the data. For a targeted panel, which has fewer genes
# than the list, the fraction is of the panel.
_MIN_MATCHED_FRACTION = 0.02
# If less than this fraction of the data's gene names is recognized, the error points to the species or the ids.
_MIN_RECOGNIZED_FRACTION = 0.25


class QueryGenes(NamedTuple):
    """The genes of interest."""

    # Their columns in the matrix, sorted by symbol.
    columns: np.ndarray
    # The value of ``params["genes"]``: the name of a bundled list, or "custom".
    list_name: str


def resolve_query_genes(genes: Genes, gene_names: GeneNames, argument: str = "genes") -> QueryGenes:
    """Locate `genes` among `gene_names`, and warn about absent genes of a custom list. Messages name `argument`."""
    columns, query_names = locate_genes(genes, gene_names, argument)
    matched_columns = select_matched_columns(columns, gene_names, argument)
    list_name = get_source_name(genes, BUNDLED_LISTS)
    missing_names = [name for name, column in zip(query_names, columns, strict=True) if column < 0]
    if missing_names and list_name == "custom":
        _log.warning(
            f"{len(missing_names):,} of the {len(query_names):,} `{argument}` are not in the data: "
            f"{format_names(missing_names, 5)}"
        )
    return QueryGenes(matched_columns, list_name)


def select_matched_columns(columns: np.ndarray, gene_names: GeneNames, argument: str) -> np.ndarray:
    """Return the distinct `columns` other than -1, sorted by symbol. Raise if they are too few or too many."""
    matched_columns = np.unique(columns[columns >= 0])
    n_matched = len(matched_columns)
    n_query_genes = len(columns)
    if n_matched > MAX_GENES:
        raise ValueError(
            f"There are {n_matched:,} genes of interest, and the limit is {MAX_GENES:,}: time grows with the square "
            f"of that number. Pass a shorter list as {format_argument(argument)}."
        )
    if n_query_genes < MIN_GENES:
        raise ValueError(
            f"`{argument}` has {n_query_genes} genes, and a dendrogram needs at least {MIN_GENES}. Pass more."
        )
    if n_matched < max(MIN_GENES, _MIN_MATCHED_FRACTION * min(n_query_genes, len(gene_names.names))):
        cause = _explain_unmatched_genes(gene_names, argument)
        raise ValueError(f"Only {n_matched} of the {n_query_genes:,} genes of interest are in the data. {cause}")
    return sort_by_symbol(matched_columns, gene_names)


def _explain_unmatched_genes(gene_names: GeneNames, argument: str) -> str:
    """Return the likely cause, and the fix, when few genes of `argument` are among `gene_names`."""
    n_genes = len(gene_names.names)
    n_recognized = sum(map(bool, gene_names.symbols))
    if n_recognized < _MIN_RECOGNIZED_FRACTION * n_genes:
        return (
            f"Only {n_recognized:,} of the {n_genes:,} gene names (such as {format_names(gene_names.names[:3])}) are "
            f"known {gene_names.species} genes, so the species or the kind of id is probably not what was assumed. "
            f"Pass {format_argument('gene_symbols')} or {format_argument('species')}, or your own homologs to "
            "`sd.pp.map_homologs`."
        )
    return (
        f"At least {MIN_GENES} are needed. Check that `{argument}` holds symbols or Ensembl ids of "
        f"{gene_names.species} or human genes, and that the data has not been cut to few genes."
    )


def sort_by_symbol(columns: np.ndarray, gene_names: GeneNames) -> np.ndarray:
    """Sort `columns` by human symbol, so that tie-breaking depends on neither the order nor the type of gene names."""
    return columns[np.argsort(gene_names.symbols[columns], kind="stable")]


def resolve_network(source: NetworkSource, gene_names: GeneNames) -> GeneNetwork | None:
    """Read the network. Its first nodes are the columns of the matrix; genes that are not in the data follow."""
    if source is None:
        return None
    network_name = get_source_name(source, _files.NETWORKS)
    if network_name == "custom":
        require_file(source, "network", _files.NETWORKS)
        edge_table = read_table(source, _EDGE_COLUMN_PAIRS, "network")
        endpoints, node_names = pd.factorize(edge_table.to_numpy(dtype=object).T.ravel())
        endpoints = endpoints.reshape(2, -1)
        columns = gene_names.locate(node_names)
        validate_gene_names(node_names, gene_names, "network")
        if (columns >= 0).sum() < 2:
            raise ValueError(
                f"The network's genes (such as {format_names(node_names[:3])}) are not in the data. Name them by "
                "symbol or Ensembl gene id."
            )
    else:
        node_names, endpoints = _files.load_network_edges(network_name)
        columns = gene_names.locate_human(node_names)
    n_columns = len(gene_names.names)
    node_indices = np.where(columns >= 0, columns, n_columns + np.arange(len(node_names))).astype(np.int32)
    return GeneNetwork.from_edge_list(
        node_indices[endpoints[0]], node_indices[endpoints[1]], n_columns + len(node_names)
    )


def resolve_extra_measures(measures: ExtraMeasures, gene_names: GeneNames, var: pd.DataFrame) -> dict[str, Any]:
    """Return each extra measure as one value per column or, for a built-in one, as the function that computes it."""
    if measures is None:
        return {}
    if not isinstance(measures, Mapping | pd.DataFrame):
        measures = {name: name for name in ensure_list(measures)}
    builtin_names = _list_builtin_extra_measures()
    resolved: dict[str, Any] = {}
    for name, measure in measures.items():
        if isinstance(measure, str) and measure in builtin_names:
            if name != measure:
                raise ValueError(f"The measures {format_names(builtin_names)} are built in and go by their own names.")
            resolved[name] = MEASURES[name].compute
        elif not isinstance(name, str) or not name or "/" in name or name in _RESERVED_COLUMNS:
            raise ValueError(
                f"{name!r} can't name an extra measure. Use text without '/' that the result has no column for."
            )
        else:
            resolved[name] = _read_measure_values(name, measure, gene_names, var)
    return resolved


def _list_builtin_extra_measures() -> list[str]:
    return [name for name, measure in MEASURES.items() if measure.is_extra]


def _read_measure_values(name: str, measure: Any, gene_names: GeneNames, var: pd.DataFrame) -> np.ndarray:
    """Return one value per gene. `measure` is a column of `var`, a mapping from genes to numbers, or a gene set."""
    if isinstance(measure, str) and measure not in BUNDLED_LISTS:
        if measure not in var.columns:
            valid_names = [*_list_builtin_extra_measures(), *BUNDLED_LISTS, *var.columns]
            raise KeyError(
                f"{measure!r} is neither a built-in measure nor a column of `.var`. "
                f"{suggest_names(measure, valid_names)}"
            )
        measure = var[measure]

    values = np.full(len(gene_names.names), np.nan)
    if isinstance(measure, Mapping | pd.Series):
        series = pd.Series(measure)
        if not pd.api.types.is_numeric_dtype(series):
            raise ValueError(f"The extra measure {name!r} must map genes to numbers. For a gene set, pass a list.")
        validate_gene_names(to_string_array(series.index).tolist(), gene_names, f"measure {name!r}")
        # Both are reversed so that, of several entries for one gene, the first is assigned last.
        columns = gene_names.locate(series.index)[::-1]
        entries = series.to_numpy(dtype=float, na_value=np.nan)[::-1]
        values[columns[columns >= 0]] = entries[columns >= 0]
    else:
        values[:] = resolve_gene_mask(measure, gene_names, "extra_measures")

    if np.isinf(values).any() or (values < 0).any():
        raise ValueError(f"The extra measure {name!r} has negative or infinite values. Shift or rank them first.")
    if not (values > 0).any():
        raise ValueError(
            f"The extra measure {name!r} is zero or missing for every gene of the data. Check its gene names."
        )
    return values
