"""Read the bundled files, each at most once. The values are cached, so callers must not modify them."""

import gzip
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

DATA_DIRECTORY = Path(__file__).parent / "data"
SPECIES = ("human", "mouse", "rat", "macaque", "pig", "zebrafish")
NETWORKS = ("biogrid_string", "pcnet")
PAIR_TABLES = ("ramilowski2015", "connectomedb2020")


@cache
def load_table(name: str) -> pd.DataFrame:
    """Return a bundled table as text."""
    return pd.read_csv(DATA_DIRECTORY / name, sep="\t", dtype=object, na_filter=False)


@cache
def load_gene_list(name: str) -> tuple[str, ...]:
    """Return a bundled list of genes under their current symbols."""
    if name == "receptors":
        # The paper's list has genes such as BUD31 that are not membrane proteins, and lacks LAG3, TIGIT and ICOS.
        locations = load_table("go_locations.tsv.gz")
        candidates = set(map(get_current_symbol, locations["symbol"])).intersection(load_gene_list("decneo_receptors"))
        candidates.update(map(get_current_symbol, load_table("pairs_connectomedb2020.tsv")["receptor"]))
        # Both sources include cytosolic and secreted proteins, such as RPSA, ENO1 and CLU.
        surface = load_table("surface_proteins.tsv.gz")["symbol"]
        nuclear_receptors = locations.query("nuclear_receptor == '1'")["symbol"]
        genes = list(candidates.intersection(map(get_current_symbol, [*surface, *nuclear_receptors])))
    else:
        genes = (DATA_DIRECTORY / f"{name}.txt").read_text().split()
    return tuple(sorted({get_current_symbol(gene) for gene in genes}))


@cache
def load_surface_genes() -> frozenset[str]:
    """Return the genes that GO puts in the plasma membrane or on the cell surface."""
    located = load_table("go_locations.tsv.gz").query("plasma_membrane == '1' or cell_surface == '1'")
    return frozenset(map(get_current_symbol, located["symbol"]))


@cache
def load_network_edges(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a bundled network's genes, and a 2 x edges array of indices into them."""
    with np.load(DATA_DIRECTORY / f"network_{name}.npz") as stored:
        # The indices are delta-encoded.
        return stored["genes"].astype(object), np.cumsum(stored["steps"], axis=1, dtype=np.uint16)


@cache
def load_receptor_complexes() -> tuple[frozenset[str], ...]:
    """Return the subunits of each of CellPhoneDB's receptors that has several."""
    lines = (DATA_DIRECTORY / "receptor_complexes.txt").read_text().split()
    return tuple(frozenset(map(get_current_symbol, line.split("+"))) for line in lines)


@cache
def load_go_lines() -> tuple[str, ...]:
    """Return the lines of the bundled GMT file."""
    return tuple(gzip.decompress((DATA_DIRECTORY / "go_biological_process.gmt.gz").read_bytes()).decode().splitlines())


@cache
def load_human_genes() -> dict[str, str]:
    """Map current symbols, in upper case, and Ensembl ids to current symbols."""
    hgnc = load_table("hgnc.tsv.gz")
    symbols = hgnc["symbol"].tolist()
    symbol_by_key = dict(zip(hgnc["ensembl"].tolist(), symbols, strict=True))
    symbol_by_key |= {symbol.upper(): symbol for symbol in symbols}
    del symbol_by_key[""]
    return symbol_by_key


@cache
def load_previous_symbols() -> dict[str, str]:
    """Map withdrawn symbols, in upper case, to their successors, where there is only one."""
    hgnc = load_table("hgnc.tsv.gz")
    successors: dict[str, set[str]] = {}
    for symbol, previous in zip(hgnc["symbol"].tolist(), hgnc["previous"].tolist(), strict=True):
        for old in filter(None, previous.upper().split("|")):
            successors.setdefault(old, set()).add(symbol)
    # "NA" is a withdrawn symbol of XK, but in a table it denotes a missing value.
    del successors["NA"]
    return {old: new.pop() for old, new in successors.items() if len(new) == 1 and old not in load_human_genes()}


@lru_cache(maxsize=100_000)
def get_current_symbol(name: str) -> str:
    """Return the current symbol of a human gene, or `name` itself when it is unknown."""
    return load_human_genes().get(name.upper()) or load_previous_symbols().get(name.upper(), name)
