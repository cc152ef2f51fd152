"""The gene names and human homologs of each species, and detection of the species from gene names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import pandas as pd

from ..resources import _files

_ENSEMBL_VERSION = re.compile(r"^(ENS[A-Z]*G\d+)\.\d+$")
_RODENTS = ("mouse", "rat")
# Names that match more than this many times as many human as mouse genes are not restricted to rodents.
_MAX_HUMAN_TO_MOUSE_RATIO = 1.1
# Human is selected with this fraction of the best species' matches, since other tables keep some withdrawn symbols.
_HUMAN_TIE_FRACTION = 0.98


def make_lookup_key(name: str) -> str:
    """Return the form in which names are looked up: upper case, with no Ensembl version."""
    key = name.strip().upper()
    return _ENSEMBL_VERSION.sub(r"\1", key) if key.startswith("ENS") else key


@dataclass(frozen=True)
class GeneCatalog:
    """The genes of one species."""

    # Lookup keys of current and of withdrawn names, each to the gene's current name.
    current: dict[str, str]
    previous: dict[str, str]
    # Each gene's human homologs among the pairs that both genes support best; None for human itself.
    homologs: dict[str, list[str]] | None

    def find_gene(self, key: str) -> str | None:
        """Return the current name of the gene with this lookup key."""
        name = self.current.get(key) or self.previous.get(key)
        if name is None and "/" in key:
            # CosMx names a probe for several paralogs "CCL3/L1/L3", and it stands for the first.
            return self.find_gene(key.partition("/")[0])
        # R turns HLA-A into HLA.A.
        return name or (self.find_gene(key.replace(".", "-")) if "." in key else None)


def build_catalog(table: pd.DataFrame) -> GeneCatalog:
    """Build a catalog from the columns ``symbol`` and ``human_symbol``, and ``ensembl`` and ``support`` if present."""
    ensembl_ids = table.get("ensembl", table["symbol"])
    genes = table["symbol"].where(table["symbol"] != "", ensembl_ids)
    human_symbols = table["human_symbol"].map(_files.get_current_symbol)
    support = pd.to_numeric(table.get("support", pd.Series(1, table.index)), errors="coerce").fillna(0)
    # An identical symbol was assigned by the nomenclature committees, which outranks any number of databases.
    support = support.where(genes.str.upper() != human_symbols.str.upper(), support.max() + 1)
    is_reciprocal_best = support == support.groupby(genes).transform("max")
    is_reciprocal_best &= support == support.groupby(human_symbols).transform("max")
    homologs: dict[str, list[str]] = {}
    gene_by_identical_symbol: dict[str, str] = {}
    best_pairs = zip(genes[is_reciprocal_best].tolist(), human_symbols[is_reciprocal_best].tolist(), strict=True)
    for gene, symbol in best_pairs:
        homologs.setdefault(gene, []).append(symbol)
    for gene, symbols in homologs.items():
        gene_by_identical_symbol |= {symbol: gene for symbol in symbols if symbol.upper() == gene.upper()}

    # An id that is listed under two symbols maps to the better supported one, which is assigned last.
    order = support.argsort(kind="stable")
    sorted_genes = genes.iloc[order].tolist()
    current: dict[str, str] = {}
    for names in (ensembl_ids.iloc[order].tolist(), sorted_genes):
        current |= {make_lookup_key(name): gene for name, gene in zip(names, sorted_genes, strict=True) if name}

    # The table has no withdrawn names. A gene with the symbol of its human homolog was renamed together with it.
    previous = {}
    for withdrawn, successor in _files.load_previous_symbols().items():
        if successor in gene_by_identical_symbol:
            previous[withdrawn] = gene_by_identical_symbol[successor]
    return GeneCatalog(current, previous, homologs)


@cache
def load_catalog(species: str) -> GeneCatalog:
    """Return the catalog of a bundled species."""
    if species == "human":
        return GeneCatalog(_files.load_human_genes(), _files.load_previous_symbols(), None)
    return build_catalog(_files.load_table(f"homologs_{species}.tsv.gz"))


class _NameSets(NamedTuple):
    """The symbols and Ensembl ids of a species. Detection needs only these, and not a whole `GeneCatalog`."""

    exact: frozenset[str]
    upper_case: frozenset[str]


@cache
def _load_name_sets(species: str) -> _NameSets:
    table = _files.load_table("hgnc.tsv.gz" if species == "human" else f"homologs_{species}.tsv.gz")
    names = frozenset(table["symbol"].tolist() + table["ensembl"].tolist()) - {""}
    return _NameSets(names, frozenset(name.upper() for name in names))


def count_matches_by_species(names: Sequence[str]) -> dict[str, int]:
    """Count the `names` that each species has, in any letter case. Species that the case rules out get 0."""
    keys = {make_lookup_key(name) for name in names}

    def count_matches(species: str) -> int:
        return len(keys & _load_name_sets(species).upper_case)

    # Only rodent symbols are capitalized like "Kdr", which is decisive where a few hundred shared names are not.
    capitalized_count = sum(name != name.upper() for name in _load_name_sets("mouse").exact.intersection(names))
    human_count = count_matches("human")
    is_rodent = capitalized_count > human_count / 2 and human_count < _MAX_HUMAN_TO_MOUSE_RATIO * count_matches("mouse")
    candidates = _RODENTS if is_rodent else _files.SPECIES
    return {species: count_matches(species) if species in candidates else 0 for species in _files.SPECIES}


def select_species(match_counts: dict[str, int]) -> str:
    """Return the species with the most matching names, or human in a near tie."""
    best = max(match_counts, key=match_counts.__getitem__)
    return "human" if match_counts["human"] >= _HUMAN_TIE_FRACTION * match_counts[best] else best
