"""Bundled reference data, under current human symbols. Each file is read on first use."""

import pandas as pd

from .._checks import require_choice
from . import _files

__all__ = [
    "angiogenesis_receptors",
    "drugs",
    "gene_names",
    "go_terms",
    "homologs",
    "ligands",
    "network",
    "pairs",
    "receptors",
]


def receptors(*, paper: bool = False) -> list[str]:
    """Return the default receptors.

    The candidates are those of the DECNEO paper that GO puts in the plasma membrane or on the cell surface, or calls
    nuclear receptors, and those of connectomeDB2020. Of these, surface proteins and nuclear receptors are kept.

    Parameters
    ----------
    paper
        Return the paper's own list, which is ``genes="decneo_receptors"``, from Ramilowski et al. 2015 and HGNC.
    """
    return list(_files.load_gene_list("decneo_receptors" if paper else "receptors"))


def ligands() -> list[str]:
    """Return the ligands of the DECNEO paper."""
    return list(_files.load_gene_list("ligands"))


def angiogenesis_receptors() -> list[str]:
    """Return the 22 receptors that the DECNEO paper takes as known regulators of angiogenesis."""
    return list(_files.load_gene_list("angiogenesis"))


def gene_names() -> pd.DataFrame:
    """Return human genes: ``symbol``, ``previous`` and ``aliases`` (joined by ``|``), ``ensembl`` and ``entrez``."""
    return _files.load_table("hgnc.tsv.gz").copy()


def homologs(species: str = "mouse") -> pd.DataFrame:
    """Return the homologs between a species and human, many to many.

    Parameters
    ----------
    species
        ``"mouse"``, ``"rat"``, ``"macaque"``, ``"pig"`` or ``"zebrafish"``.

    Returns
    -------
    The gene's ``symbol`` and ``ensembl`` id, the ``human_symbol``, and ``support``: how many databases agree.
    """
    require_choice("species", species, _files.SPECIES[1:])
    return _files.load_table(f"homologs_{species}.tsv.gz").astype({"support": int})


def network(name: str = "biogrid_string") -> pd.DataFrame:
    """Return an undirected gene network as a table of edges.

    Parameters
    ----------
    name
        ``"biogrid_string"``, or ``"pcnet"``, the DECNEO paper's network (Huang et al. 2018).

    Returns
    -------
    Columns ``gene_a`` and ``gene_b``.
    """
    require_choice("name", name, _files.NETWORKS)
    genes, endpoints = _files.load_network_edges(name)
    return pd.DataFrame({"gene_a": genes[endpoints[0]], "gene_b": genes[endpoints[1]]})


def pairs(name: str = "ramilowski2015") -> pd.DataFrame:
    """Return known ligand-receptor pairs.

    Parameters
    ----------
    name
        ``"ramilowski2015"`` (its literature-supported pairs) or ``"connectomedb2020"``.

    Returns
    -------
    Columns ``ligand`` and ``receptor``.
    """
    require_choice("name", name, _files.PAIR_TABLES)
    return _files.load_table(f"pairs_{name}.tsv").map(_files.get_current_symbol).drop_duplicates(ignore_index=True)


def drugs() -> pd.DataFrame:
    """Return the drugs and tool compounds of human genes, from the IUPHAR/BPS Guide to PHARMACOLOGY 2020.5.

    The table is under the Open Database License, and its contents are under CC BY-SA 4.0.

    Returns
    -------
    The ``gene``, the ``drug``, its ``modality``, ``type`` and ``action``, whether it was ``approved`` in 2020, and
    whether the gene is its ``primary_target``.
    """
    table = _files.load_table("drugs_gtopdb.tsv.gz")
    flags = {name: table[name] == "1" for name in ("approved", "primary_target")}
    return table.assign(gene=table["gene"].map(_files.get_current_symbol), **flags)


def go_terms() -> pd.DataFrame:
    """Return the GO Biological Process terms of 5 to 1,000 genes: ``term``, ``name`` and a list of ``genes``."""
    rows = (line.split("\t") for line in _files.load_go_lines())
    return pd.DataFrame([(term, name, genes) for term, name, *genes in rows], columns=["term", "name", "genes"])
