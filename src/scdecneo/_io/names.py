"""The genes of a data set: their species, their human symbols, and how to find one by any of its names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from .._checks import require_choice, suggest_names
from .._text import format_argument
from ..resources import _files
from .gene_id_normalization import is_gene_id, list_name_variants, remove_duplicate_suffixes
from .species import GeneCatalog, build_catalog, count_matches_by_species, load_catalog, make_lookup_key, select_species

HOMOLOGS_KEY = "homologs"
_SYMBOL_COLUMNS = ("feature_name", "gene_symbols", "gene_symbol", "symbol", "gene_name", "gene_names", "_index")
_ID_COLUMNS = ("gene_ids", "gene_id", "ensembl_id", "feature_id")
HOMOLOG_STATUSES = ("mapped", "old_name", "duplicate", "paralog", "unmapped")
# A variant of the names can label tables and plots if it matches this fraction of the best variant's genes.
_MIN_LABEL_MATCH_FRACTION = 0.9
# The number of names that are inspected to distinguish symbols from ids.
_LABEL_PROBE_COUNT = 200
# A requested species must match this fraction of the genes that the detected species matches.
_MIN_SPECIES_MATCH_FRACTION = 0.75
# Macaque and pig genes have human symbols, so a lower fraction applies among these three.
_SPECIES_WITH_HUMAN_SYMBOLS = frozenset({"human", "macaque", "pig"})
_MIN_SIMILAR_SPECIES_MATCH_FRACTION = 0.25


def to_string_array(values: Any) -> np.ndarray:
    """Return an object array of `str`, with "" for missing values."""
    return np.array(["" if pd.isna(item) else str(item) for item in np.asarray(values, dtype=object)], dtype=object)


@dataclass(frozen=True)
class GeneNames:
    """The names of a list of genes, with lookups by any of them."""

    # The `var_names` of the data.
    names: np.ndarray
    # The names that tables and plots show.
    labels: np.ndarray
    # Current human symbols, or "" for a gene with none.
    symbols: np.ndarray
    species: str

    @classmethod
    def from_table(cls, table: pd.DataFrame, labels: np.ndarray, species: str) -> GeneNames:
        """Rebuild the names from a stored per-gene table."""
        return cls(
            to_string_array(table.index), to_string_array(labels), to_string_array(table["symbol"]), str(species)
        )

    @property
    def keys(self) -> np.ndarray:
        """The key that matches a gene across data sets: its human symbol, or else its label."""
        return np.where(self.symbols == "", self.labels, self.symbols)

    @cached_property
    def unique_labels(self) -> pd.Index:
        """The readable names; a repeated one is numbered as `var_names_make_unique` would."""
        return make_index_unique(pd.Index(self.labels, dtype=object))

    def locate_exact(self, requested_names: Iterable[str]) -> np.ndarray:
        """Return the indices of genes that are spelled exactly as in the data or the result tables, or -1."""
        index_by_name = self._index_by_name | {label: index for index, label in enumerate(self.unique_labels)}
        return np.array([index_by_name.get(name, -1) for name in requested_names], dtype=np.int64)

    @cached_property
    def _index_by_symbol(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols) if symbol}

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        return _map_to_first_index(self.labels) | _map_to_first_index(self.names)

    @cached_property
    def _index_by_canonical_name(self) -> dict[str, int]:
        # Genes with a symbol are assigned last, so that they override their duplicates.
        order = sorted(range(len(self.names)), key=lambda index: (bool(self.symbols[index]), -index))
        variants = [self.names] if (self.labels == self.names).all() else [self.labels, self.names]
        return {self._canonicalize_name(names[index]): index for names in variants for index in order}

    def _canonicalize_name(self, name: str) -> str:
        """Return the current name of a gene in `species`, or its lookup key if it is unknown."""
        key = make_lookup_key(name)
        if self.species not in _files.SPECIES:
            return key
        return load_catalog(self.species).find_gene(key) or key

    def locate_human(self, symbols: Iterable[str]) -> np.ndarray:
        """Return the indices of the genes with these human `symbols`, or -1."""
        indices = [self._index_by_symbol.get(_files.get_current_symbol(symbol), -1) for symbol in symbols]
        return np.array(indices, dtype=np.int64)

    def locate(self, requested_names: Iterable[object]) -> np.ndarray:
        """Return the indices of genes by their name in the data, an id, a previous name or a human symbol, or -1."""
        return np.array([self._locate_gene(str(name).strip()) for name in requested_names], dtype=np.int64)

    def _locate_gene(self, name: str) -> int:
        index = self._index_by_name.get(name)
        if index is not None:
            return index if self.symbols[index] else self._index_by_canonical_name[self._canonicalize_name(name)]
        human_symbol = load_catalog("human").find_gene(make_lookup_key(name))
        # A name in human letter case is mapped through the homolog table, never by a case-insensitive match.
        if human_symbol is not None and name in (human_symbol, name.upper()):
            return self._index_by_symbol.get(human_symbol, -1)
        return self._index_by_canonical_name.get(self._canonicalize_name(name), -1)

    def locate_var_names(self, var_names: pd.Index) -> np.ndarray:
        """Return the index of each of `var_names` among these genes, or -1. No index is returned twice."""
        index_by_name = _map_to_first_index(self.names)
        indices = np.array([index_by_name.get(name, -1) for name in var_names], dtype=np.int64)
        if (indices < 0).all():
            # The genes were renamed, or `.raw` has ids where `X` has symbols.
            indices = self.locate(var_names)
        return np.where(pd.Index(indices).duplicated(), -1, indices)

    def get_primary_columns(self, indices: np.ndarray) -> np.ndarray:
        """Return the primary column of each gene in `indices`, which differs from its index only for a duplicate."""
        columns = [self._index_by_canonical_name[self._canonicalize_name(label)] for label in self.labels[indices]]
        return np.array(columns, dtype=np.int64)

    def find_unknown(self, requested_names: Iterable[str]) -> list[str]:
        """Return the names that match no gene of the data, of its species, or of humans."""
        names = list(requested_names)
        catalogs = [load_catalog(species) for species in {self.species, "human"} if species in _files.SPECIES]
        unknown = []
        for name, index in zip(names, self.locate(names), strict=True):
            if index < 0 and not any(catalog.find_gene(make_lookup_key(name)) for catalog in catalogs):
                unknown.append(name)
        return unknown

    def take(self, indices: np.ndarray) -> GeneNames:
        """Return the genes at `indices`."""
        return GeneNames(self.names[indices], self.labels[indices], self.symbols[indices], self.species)


def _map_to_first_index(names: np.ndarray) -> dict[str, int]:
    return {names[index]: index for index in reversed(range(len(names)))}


def map_gene_names(
    var: pd.DataFrame, *, species: str | None, gene_symbols: str | None, table: pd.DataFrame | None = None
) -> tuple[GeneNames, np.ndarray]:
    """Map the genes of `var` to human symbols. Also return each gene's status, one of `HOMOLOG_STATUSES`."""
    if gene_symbols is not None and gene_symbols not in var.columns:
        raise KeyError(f"There is no column {gene_symbols!r} in `.var`. {suggest_names(gene_symbols, var.columns)}")
    names = to_string_array(var.index)
    variants = _collect_name_variants(var, names, gene_symbols)
    if table is not None:
        species = species or "custom"
        catalog = build_catalog(table)
    else:
        species = _resolve_species(variants, species)
        catalog = load_catalog(species)

    known_masks = []
    for variant in variants:
        known_masks.append(np.array([catalog.find_gene(make_lookup_key(name)) is not None for name in variant], bool))
    match_counts = [is_known.sum() for is_known in known_masks]
    best = int(np.argmax(match_counts))
    normalized_names = remove_duplicate_suffixes(variants[best], known_masks[best])
    current_names, symbols, status = _map_to_human(normalized_names, catalog)

    labels = _select_labels(variants, match_counts, normalized_names, current_names)
    # A duplicate is labeled without its numeric suffix, so that a lookup of its gene also finds it.
    labels = np.where(normalized_names != variants[best], normalized_names, labels)
    return GeneNames(names, labels, symbols, species), status


def _collect_name_variants(var: pd.DataFrame, var_names: np.ndarray, gene_symbols: str | None) -> list[np.ndarray]:
    """Return the candidate names of all genes: from `gene_symbols`, or else `var_names` and the usual columns."""
    if gene_symbols is not None:
        sources = [to_string_array(var[gene_symbols])]
    else:
        column_by_lower = {str(column).lower(): column for column in var.columns}
        columns = [column_by_lower[name] for name in (*_SYMBOL_COLUMNS, *_ID_COLUMNS) if name in column_by_lower]
        sources = [var_names, *(to_string_array(var[column]) for column in columns)]
    variants = []
    for names in sources:
        variants += list_name_variants(np.where(names == "", var_names, names))
    return variants


def _select_labels(
    variants: list[np.ndarray], match_counts: list[int], default: np.ndarray, current_names: list[str]
) -> np.ndarray:
    """Return the names for tables and plots: the first well-matched variant that has symbols, or else `default`."""
    selected = default
    for variant, match_count in zip(variants, match_counts, strict=True):
        id_fraction = np.mean([is_gene_id(name) for name in variant[:_LABEL_PROBE_COUNT]] or 0)
        if match_count >= _MIN_LABEL_MATCH_FRACTION * max(match_counts) and id_fraction < 0.5:
            selected = variant
            break
    labels = []
    for label, current_name in zip(selected, current_names, strict=True):
        is_id_with_symbol = is_gene_id(label) and not is_gene_id(current_name)
        labels.append(current_name if is_id_with_symbol or label.replace(".", "-") == current_name else label)
    return np.array(labels, dtype=object)


def _resolve_species(variants: list[np.ndarray], requested: str | None) -> str:
    """Return the detected species, or `requested` after checking it against the names."""
    # In data with two genomes, the variant that best matches the requested species decides.
    counts_by_variant = [count_matches_by_species(list(variant)) for variant in variants]
    match_counts = max(counts_by_variant, key=lambda counts: counts.get(str(requested).lower(), max(counts.values())))
    detected = select_species(match_counts)
    if requested is None:
        return detected
    requested = str(requested).lower()
    require_choice("species", requested, _files.SPECIES)
    requested_count = match_counts[requested]
    detected_count = match_counts[detected]
    are_similar = {requested, detected} <= _SPECIES_WITH_HUMAN_SYMBOLS
    if are_similar and requested_count > _MIN_SIMILAR_SPECIES_MATCH_FRACTION * detected_count:
        return requested
    if requested_count < _MIN_SPECIES_MATCH_FRACTION * detected_count:
        raise ValueError(
            f"{format_argument('species', requested)}, but the gene names look {detected}: {detected_count:,} fit that "
            f"species and {requested_count:,} fit {requested}. Pass {format_argument('species', detected)}, "
            "or leave it out."
        )
    return requested


def _map_to_human(names: np.ndarray, catalog: GeneCatalog) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return each column's current name, human symbol and status. Columns and symbols are matched one to one."""
    keys = [make_lookup_key(name) for name in names]
    current_names = [catalog.find_gene(key) or name for key, name in zip(keys, names, strict=True)]
    is_outdated = [key not in catalog.current for key in keys]
    status = np.full(len(names), "duplicate", dtype=object)
    primary_columns: dict[str, int] = {}
    for index in sorted(range(len(names)), key=is_outdated.__getitem__):
        primary_columns.setdefault(current_names[index], index)

    candidate_pairs = []
    for gene, index in primary_columns.items():
        is_known = catalog.find_gene(keys[index]) is not None
        status[index] = "paralog" if is_known else "unmapped"
        if is_known:
            homologs = [gene] if catalog.homologs is None else catalog.homologs.get(gene, [])
            candidate_pairs += [(gene, symbol) for symbol in homologs]
    symbols = np.full(len(names), "", dtype=object)
    assigned_symbols = set()
    for gene, symbol in sorted(candidate_pairs):
        index = primary_columns[gene]
        if symbol not in assigned_symbols and not symbols[index]:
            assigned_symbols.add(symbol)
            symbols[index] = symbol
            status[index] = "old_name" if is_outdated[index] else "mapped"
    return current_names, symbols, status


def resolve_gene_names(
    adata: AnnData, var: pd.DataFrame, *, species: str | None, gene_symbols: str | None
) -> tuple[GeneNames, np.ndarray]:
    """Map the genes of `var` as a stored `map_homologs` result does, unless `species` or `gene_symbols` differ."""
    stored: Any = adata.uns.get(HOMOLOGS_KEY)
    is_homolog_result = isinstance(stored, Mapping) and stored.get("kind") == "map_homologs"
    if not is_homolog_result or species not in (None, stored["species"]):
        stored = {}
    if gene_symbols is None and stored.get("gene_symbols") in var.columns:
        gene_symbols = stored["gene_symbols"]
    return map_gene_names(
        var, species=species or stored.get("species"), gene_symbols=gene_symbols, table=stored.get("table")
    )


def count_statuses(status: np.ndarray) -> dict[str, int]:
    """Count the genes with each status."""
    return {name: int((status == name).sum()) for name in HOMOLOG_STATUSES}
