"""Map the genes of an AnnData to human symbols, with the bundled homologs or the user's table."""

import numpy as np
import pandas as pd
from anndata import AnnData

from ... import resources
from ..._checks import normalize_column_name
from ..._io.features import get_gene_mask, load_frame
from ..._io.files import FilePath
from ..._io.genes import validate_gene_names
from ..._io.names import GeneNames, count_statuses, map_gene_names, to_string_array
from ..._io.tables import read_table
from ..._io.writer import Output
from ..._text import format_argument
from ...resources import _files
from .homologs import Homologs

type HomologTable = pd.DataFrame | FilePath

_STANDARD_COLUMNS = ("symbol", "human_symbol", "support")
# The accepted headers of a homolog table, in order of priority. Each names the species' column, then the human one.
_COLUMN_LAYOUTS = (
    _STANDARD_COLUMNS,
    *(
        (species_column, human_column)
        for human_column in ("human_symbol", "human", "human gene name")
        for species_column in ("symbol", "gene", "gene name")
    ),
    # biomaRt.
    ("MGI.symbol", "HGNC.symbol"),
    ("RGD.symbol", "HGNC.symbol"),
    ("ZFIN.symbol", "HGNC.symbol"),
    ("external_gene_name", "HGNC.symbol"),
    ("external_gene_name", "hsapiens_homolog_associated_gene_name"),
    ("*_homolog_associated_gene_name", "external_gene_name"),
    # BioMart. If one column is called "Gene name", the other is named after its species.
    ("?* gene name", "gene name"),
)

# With no genes of a data set, `validate_gene_names` accepts only the bundled human names.
_EMPTY_HUMAN_GENES = GeneNames(to_string_array([]), to_string_array([]), to_string_array([]), "human")


def map_genes_to_human(
    adata: AnnData, *, species: str | None, table: HomologTable | None, gene_symbols: str | None
) -> Output:
    """Return the coverage of the mapping, and the columns ``human_symbol`` and ``homolog_status`` for `.var`."""
    homolog_table = None if table is None else _read_homolog_table(table)
    var = load_frame(adata.var)
    is_gene = get_gene_mask(var)
    if not is_gene.any():
        is_gene = np.ones(len(var), dtype=bool)

    genes, statuses = map_gene_names(var[is_gene], species=species, gene_symbols=gene_symbols, table=homolog_table)
    if not genes.symbols.any():
        raise ValueError(
            f"None of the {adata.n_vars:,} genes (such as {genes.names[0]!r}) has a human homolog. Name the column of "
            f"`.var` with symbols or Ensembl ids in {format_argument('gene_symbols')}, or pass the homologs of your "
            f"species as {format_argument('table')}."
        )

    summary = count_statuses(statuses)
    summary["receptors"] = int((genes.locate_human(resources.receptors()) >= 0).sum())
    summary["ligands"] = int((genes.locate_human(resources.ligands()) >= 0).sum())
    result = Homologs(species=genes.species, gene_symbols=gene_symbols, table=homolog_table, summary=summary)

    annotations = pd.DataFrame(
        {"human_symbol": [symbol or None for symbol in genes.symbols], "homolog_status": statuses},
        index=np.flatnonzero(is_gene),
        dtype=object,
    )
    # Features that are not genes get missing values.
    annotations = annotations.reindex(range(len(var)))
    return Output(result, slots={"var": {name: pd.Categorical(column) for name, column in annotations.items()}})


def _read_homolog_table(source: HomologTable) -> pd.DataFrame:
    """Return the table with the first two or all three `_STANDARD_COLUMNS`, after checking its human names."""
    table = read_table(source, _COLUMN_LAYOUTS, "homolog table", _score_column_order)
    table.columns = list(_STANDARD_COLUMNS[: table.shape[1]])
    validate_gene_names(table["human_symbol"].unique(), _EMPTY_HUMAN_GENES, "homolog table's human column")
    return table


def _score_column_order(species_column: pd.Series, human_column: pd.Series) -> int:
    """Count the entries of `human_column` that are human gene names. A header with "human" adds one per row."""
    human_genes = _files.load_human_genes()
    score = human_column.isin({*human_genes.values(), *human_genes}).sum()
    if "human" in normalize_column_name(human_column.name):
        score += len(human_column)
    return score
