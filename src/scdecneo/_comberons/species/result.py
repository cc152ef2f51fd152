"""The comparison of comberons between species. It is not stored, but derived from each species' result."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import comb
from typing import Any, Self

import pandas as pd
from anndata import AnnData
from mudata import MuData

from ..._io import store
from ..._io.modalities import get_modalities
from ..._io.result import Result, Tables
from ..._stats.overlap import compare_sets
from ..._text import format_argument
from ..stored_analyses import AnalysisSelector, load_comberons, select_analyzed_modalities
from .overlaps import match_comberons
from .parameters import MIN_SHARED_GENES


@dataclass(frozen=True, kw_only=True)
class SpeciesComparison(Result):
    """The per-gene results of two or more species, and the tables that compare them."""

    kind = "conserved"

    # Each species' table is indexed by human symbol, with the columns "frequency", "member_without_conservation"
    # and "comberons".
    genes_by_species: dict[str, pd.DataFrame]
    # The bootstrap frequency that a member needs.
    min_frequency: float

    @classmethod
    def load(cls, data: AnnData | MuData, key: str, group: AnalysisSelector = None) -> Self:
        results = {
            modality: load_comberons(adata, key, group)
            for modality, adata in select_analyzed_modalities(data, key).items()
        }
        has_conservation = ["conserved_with" in result.params for result in results.values()]
        if any(has_conservation) and not all(has_conservation):
            raise ValueError("A modality was analysed again on its own. Run `sd.tl.comberons` on the whole MuData.")

        genes_by_species = {
            modality or result.genes.species: result.build_symbol_table() for modality, result in results.items()
        }
        *_, last_result = results.values()
        if last_result.reference is not None:
            genes_by_species["reference"] = last_result.reference
        if len(genes_by_species) < 2:
            raise ValueError(
                "This needs two species. Pass the whole MuData, or run `sd.tl.comberons` with "
                f"{format_argument('reference')}."
            )
        return cls(genes_by_species=genes_by_species, min_frequency=last_result.method.min_frequency)

    @classmethod
    def iter_stored_results(cls, data: AnnData | MuData) -> Iterator[tuple[str, Any, str]]:
        stored_by_key: dict[str, list[Any]] = {}
        for adata in get_modalities(data).values():
            for key in store.list_keys(adata, "comberons"):
                stored_by_key.setdefault(key, []).append(adata.uns[key])
        for key, stored_results in stored_by_key.items():
            all_have_conservation = all("conserved_with" in stored["params"] for stored in stored_results)
            has_second_species = len(stored_results) > 1 or "reference" in stored_results[0]
            if all_have_conservation and has_second_species:
                yield "", data, key

    def get_tables(self) -> Tables:
        return {"genes": self._build_gene_table, "combinations": self._match_comberons, "tests": self._test_overlaps}

    def _match_comberons(self) -> pd.DataFrame:
        """Return the overlapping comberons of each pair of species."""
        matches = {}
        for first, second in combinations(self.genes_by_species, 2):
            matches[first, second] = match_comberons(
                self.genes_by_species[first]["comberons"], self.genes_by_species[second]["comberons"]
            )
        return pd.concat(matches, names=["first", "second"]).reset_index(["first", "second"]).reset_index(drop=True)

    def _test_overlaps(self) -> pd.DataFrame:
        """Test the overlap of the members, as called without conservation, for each pair of species."""
        rows = []
        for first, second in combinations(self.genes_by_species, 2):
            first_mask = self.genes_by_species[first]["member_without_conservation"]
            second_mask = self.genes_by_species[second]["member_without_conservation"]
            supported = bool(first_mask.any() and second_mask.any())
            first_aligned, second_aligned = first_mask.align(second_mask, join="inner")
            overlap = compare_sets(first_aligned.to_numpy(), second_aligned.to_numpy())
            rows.append({"first": first, "second": second, **overlap, "supported": supported})
        return pd.DataFrame(rows)

    def _build_gene_table(self) -> pd.DataFrame:
        """Return each gene's frequency and membership by species; conserved genes first, then by total frequency."""
        frequencies = pd.DataFrame(
            {f"frequency_{species}": genes["frequency"] for species, genes in self.genes_by_species.items()}
        )
        memberships = {}
        for species, genes in self.genes_by_species.items():
            is_member = genes["comberons"].map(len) > 0
            memberships[f"member_{species}"] = is_member.reindex(frequencies.index, fill_value=False)

        table = pd.concat([frequencies, pd.DataFrame(memberships)], axis=1)
        table = table.assign(conserved=self._call_conserved_genes(frequencies.index), total=frequencies.sum(axis=1))
        table = table.sort_values(["conserved", "total"], ascending=False).drop(columns="total").rename_axis("symbol")
        table.attrs["pvalue"] = float(self._test_overlaps()["pvalue"].max())
        return table

    def _call_conserved_genes(self, symbols: pd.Index) -> pd.Series:
        """Return the mask of `symbols` that, in every pair of species, share a comberon with the same other gene."""
        matches = self._match_comberons()
        matches = matches[matches["n_shared"] >= MIN_SHARED_GENES]
        shared_genes = matches.explode("genes").drop_duplicates(["first", "second", "genes"])["genes"]
        n_species_pairs = shared_genes.value_counts().reindex(symbols, fill_value=0)
        return n_species_pairs == comb(len(self.genes_by_species), 2)
