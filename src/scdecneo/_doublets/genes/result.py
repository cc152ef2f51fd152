"""The result of `tl.neighbor_genes`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, cast

import pandas as pd

from ..._checks import ensure_list
from ..._io.result import Result, Tables
from ..._io.schema import Stored
from ..._text import format_names


@dataclass(frozen=True, kw_only=True)
class NeighborGenes(Result):
    """Each gene's test for each pair of cell types, and the numbers of cells in the `samples` that it used."""

    kind = "neighbor_genes"

    table: Annotated[pd.DataFrame, Stored("table", reset_index=True)]
    samples: Annotated[pd.DataFrame | None, Stored("samples")] = None
    sample_key: Annotated[Sequence[str] | None, Stored("sample_key")] = None
    batch_confounded: Annotated[bool, Stored("batch_confounded")] = False
    conditions: Annotated[pd.DataFrame | None, Stored("conditions", reset_index=True)] = None
    # Each ``pair`` with its ``types``, and the pair of each doublet that was tested.
    pairs: Annotated[pd.DataFrame | None, Stored("pairs", reset_index=True)] = None
    doublets: Annotated[pd.DataFrame | None, Stored("doublets")] = None

    def get_tables(self) -> Tables:
        self.table.attrs["batch_confounded"] = self.batch_confounded
        tables: dict[str, pd.DataFrame | Callable[[], pd.DataFrame]] = {"genes": self.table}
        if self.pairs is not None:
            tables["pairs"] = self._build_pair_table
        if self.conditions is not None:
            tables["conditions"] = self.conditions
        return tables

    def _build_pair_table(self) -> pd.DataFrame:
        """Return `pairs` with the number of genes that have each effect."""
        pairs = cast(pd.DataFrame, self.pairs).drop(columns="types")
        effects = ["induced"] if self.params["method"] == "spatial" else ["induced", "subtype"]
        pair_names = self.table["pair"].astype(str)
        for effect in effects:
            gene_counts = pair_names[self.table["effect"] == effect].value_counts()
            pairs[f"n_{effect}"] = gene_counts.reindex(pairs["pair"], fill_value=0).to_numpy()
        return pairs

    def select_pair(self, partners: Sequence[object] | None) -> tuple[list[str], pd.DataFrame]:
        """Return the cell types and the gene table of one pair: that of `partners`, or else that of the top gene."""
        if self.pairs is None:
            return [str(partner) for partner in self.params["partners"]], self.table
        pairs = self.pairs
        if partners is not None:
            labels = [str(partner) for partner in ensure_list(partners)]
            # On slides a pair is ordered, so a match in the same order takes precedence.
            is_match = pairs["types"].map(lambda cell_types: cell_types == labels)
            if not is_match.any():
                is_match = pairs["types"].map(lambda cell_types: set(cell_types) == set(labels))
            pairs = pairs[is_match]
        elif len(self.table):
            top_gene = self.table.sort_values("significant", ascending=False, kind="stable").iloc[0]
            pairs = pairs[pairs["pair"] == top_gene["pair"]]
        if pairs.empty:
            raise ValueError(f"{partners!r} were not tested together. These were: {format_names(self.pairs['pair'])}.")
        return pairs["types"].iloc[0], self.table[self.table["pair"] == pairs["pair"].iloc[0]]
