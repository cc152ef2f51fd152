"""Validate the gene names that users pass, and resolve them to columns of the matrix."""

import re
from collections.abc import Collection, Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import _log
from .._checks import ensure_list
from .._text import format_names
from ..resources import _files
from .files import FilePath
from .names import GeneNames
from .tables import read_genes

type Genes = str | FilePath | Iterable[str]

BUNDLED_LISTS = ("receptors", "decneo_receptors", "ligands", "angiogenesis")
# The protein ids of STRING and UniProt.
_PROTEIN_ID = re.compile(r"(\d+\.)?ENS[A-Z]*P\d+|([OPQ]\d[A-Z\d]{3}\d|[A-NR-Z]\d([A-Z][A-Z\d]{2}\d){1,2})(-\d+)?")
# Real tables have a few percent of withdrawn symbols, aliases and metabolites.
_MAX_UNKNOWN_FRACTION = 0.1
# A table is keyed by protein if more than this fraction of its names are protein ids.
_MAX_PROTEIN_ID_FRACTION = 0.25


def validate_gene_names(requested_names: Collection[str], names: GeneNames, description: str) -> None:
    """Raise if `requested_names` are protein ids or match no gene, and warn if many of them match none."""
    unknown = names.find_unknown(requested_names)
    proteins = [name for name in unknown if _PROTEIN_ID.fullmatch(name)]
    if len(proteins) > _MAX_PROTEIN_ID_FRACTION * len(requested_names):
        raise ValueError(
            f"The {description} holds protein ids (such as {format_names(proteins[:2])}), not gene names. From STRING, "
            "export the network as a TSV file or use the API, which both name genes. From CellPhoneDB, use version "
            "5's `interaction_input.csv` or LIANA's `select_resource('cellphonedb')`."
        )
    problem = (
        f"{len(unknown):,} of the {len(requested_names):,} names in the {description} match no gene: "
        f"{format_names(unknown, 5)}"
    )
    if len(unknown) == len(requested_names):
        raise ValueError(f"{problem}. Name genes by symbol or Ensembl gene id.")
    if len(unknown) > _MAX_UNKNOWN_FRACTION * len(requested_names):
        _log.warning(problem)


def require_file(source: Any, argument: str, bundled: Iterable[str]) -> None:
    """Raise if `source` is text that names neither bundled data nor a file."""
    if isinstance(source, str | PathLike) and not Path(source).expanduser().is_file():
        raise FileNotFoundError(
            f"`{argument}` is {str(source)!r}, which is neither a file nor one of {format_names(bundled)}."
        )


def get_source_name(source: Any, bundled: Iterable[str]) -> str:
    """Return the name under which `source` is stored in `params`: that of bundled data, or "custom"."""
    return source.lower() if isinstance(source, str) and source.lower() in bundled else "custom"


def locate_genes(genes: Genes, names: GeneNames, argument: str) -> tuple[np.ndarray, list[str]]:
    """Return the indices (-1 where absent) and the names of `genes`: a bundled list, a file, or names."""
    bundled = get_source_name(genes, BUNDLED_LISTS)
    if bundled != "custom":
        requested_names = list(_files.load_gene_list(bundled))
        return names.locate_human(requested_names), requested_names
    if isinstance(genes, str) and names.locate([genes])[0] >= 0:
        genes = [genes]
    require_file(genes, argument, BUNDLED_LISTS)
    entries = read_genes(genes) if isinstance(genes, str | PathLike) else ensure_list(genes)
    if isinstance(genes, pd.DataFrame) or any(isinstance(gene, bool | np.bool_) for gene in entries):
        raise TypeError(f"`{argument}` must be gene names, such as `table['gene']` or `adata.var_names[mask]`.")
    requested_names = list(dict.fromkeys(str(gene) for gene in entries))
    return names.locate(requested_names), requested_names


def resolve_gene_mask(genes: Genes, names: GeneNames, argument: str) -> np.ndarray:
    """Return the mask of `genes` among `names`. `argument` is the parameter to name in messages."""
    indices, requested_names = locate_genes(genes, names, argument)
    if (indices >= 0).any():
        validate_gene_names(requested_names, names, f"list `{argument}`")
    return np.isin(np.arange(len(names.names)), indices)
