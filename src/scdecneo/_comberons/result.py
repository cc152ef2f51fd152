"""The comberons of one set of cells."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from .._checks import require_count
from .._io import store
from .._io.names import GeneNames
from .._io.result import Result, Tables
from .._text import format_argument
from ..resources import _files
from .calling import PeakCalls
from .discovery.combinations import AxisLabels, Combinations
from .parameters import Method
from .serialization import deserialize_comberons, serialize_comberons
from .task import Analysis, TargetValues

# The value in `.varm` for a gene that was not analyzed, by the dtype kind of the column.
_FILL_VALUES: dict[str, Any] = {"b": False, "i": -1, "f": np.nan, "O": ""}


class GeneSelection(NamedTuple):
    """The genes of a comberon or a peak."""

    gene_mask: np.ndarray
    # Whether the comberon is trusted, or the peak supported.
    is_trusted: bool


@dataclass(frozen=True, kw_only=True)
class Comberons(Result):
    """The dendrogram, peaks and comberons of one set of cells. Genes are in dendrogram order."""

    kind = "comberons"

    genes: GeneNames
    # One row per sample or pseudo-sample.
    samples: pd.DataFrame
    analysis: Analysis
    calls: PeakCalls
    combinations: Combinations
    specificity: np.ndarray
    # With other species: the values of `CONSERVATION_COLUMNS`, and the per-gene table of a `reference=`.
    conservation_columns: dict[str, np.ndarray] = field(default_factory=dict)
    reference: pd.DataFrame | None = None
    # The per-cell values and the names of their axes. They are not stored, so a loaded result has None.
    target_values: TargetValues | None = None
    axis_labels: AxisLabels | None = None

    def to_stored(self) -> dict[str, Any]:
        return serialize_comberons(self)

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return deserialize_comberons(cls, stored)

    @classmethod
    def matches_schema(cls, stored: Mapping[str, Any]) -> bool:
        return "linkage" in stored

    @classmethod
    def list_slots(cls, key: str) -> dict[str, list[str]]:
        return {"varm": [key]}

    @classmethod
    def owns_slots(cls, adata: AnnData, key: str) -> bool:
        return {"in_peak", "frequency", "member"} <= set(getattr(adata.varm.get(key), "columns", ()))

    @cached_property
    def method(self) -> Method:
        """The settings of the analysis."""
        return Method(**self.params["method"])

    @property
    def name(self) -> str:
        """The labels of the target cells, joined by " + "."""
        return " + ".join(self.params["group"])

    @property
    def n_donors(self) -> int | None:
        return 1 if self.samples["sample"].nunique() == 1 else super().n_donors

    def validate_peak_index(self, peak: int) -> int:
        """Return `peak`, or raise if it is not the index of a peak."""
        require_count("peak", peak, 0, len(self.calls.peaks) - 1)
        return peak

    def is_supported(self, peak: int = 0) -> bool:
        """Return whether `peak` passed the co-expression test."""
        return bool(self.calls.peaks["supported"].iloc[self.validate_peak_index(peak)])

    def get_member_mask(self, peak: int = 0) -> np.ndarray:
        """Return the mask of the members of `peak`."""
        return self.calls.member_masks[self.validate_peak_index(peak)]

    def select_genes(self, comberon: int | None, peak: int | None) -> GeneSelection:
        """Return the genes of `comberon` or of `peak`; by default of the first trusted one, or else of the main peak.

        An unsupported peak has no members, so its genes are the candidates that failed the test.
        """
        combinations = self.combinations
        if comberon is not None and peak is not None:
            raise ValueError(f"Both {format_argument('comberon')} and {format_argument('peak')} are given; pass one.")
        if comberon is not None:
            return GeneSelection(combinations.inside[combinations.row(comberon)], comberon in combinations.trusted)
        if peak is None and combinations.trusted:
            return GeneSelection(combinations.in_trusted[0], is_trusted=True)
        peak = peak or 0
        if self.is_supported(peak):
            return GeneSelection(self.get_member_mask(peak), is_trusted=True)
        return GeneSelection(self.calls.candidate_masks[peak], is_trusted=False)

    def rank_genes(self, gene_mask: np.ndarray, peak: int = 0) -> np.ndarray:
        """Return the indices of the genes in `gene_mask`, by decreasing frequency in `peak` and then score."""
        order = np.lexsort((-self.calls.scores[0], -self.calls.frequencies[peak]))
        return order[gene_mask[order]]

    def get_gene_indices(self, comberon: int) -> np.ndarray:
        """Return the indices of the genes of `comberon`, by decreasing correlation with it."""
        row = self.combinations.row(comberon)
        order = np.argsort(-self.combinations.correlation[row], kind="stable")
        return order[self.combinations.inside[row, order]]

    def get_comberons_by_gene(self) -> pd.Series:
        """Return the numbers of each gene's trusted comberons, indexed by the key that matches it across data sets."""
        numbers = np.array(self.combinations.trusted, dtype=int)
        gene_keys = pd.Index(self.genes.keys)
        numbers_by_gene = [numbers[membership].tolist() for membership in self.combinations.in_trusted.T]
        return pd.Series(numbers_by_gene, gene_keys)[~gene_keys.duplicated()]

    def get_tables(self) -> Tables:
        return {
            "combinations": self._build_combination_table,
            "genes": self.build_gene_table,
            "peaks": self._build_peak_table,
            "samples": self._build_sample_table,
            "distances": self._build_distance_table,
        }

    def build_gene_table(self) -> pd.DataFrame:
        """Return one row per gene, with the columns that `get.comberons` documents."""
        main_peak = self.calls.peaks.iloc[0]
        leaf_indices = np.arange(len(self.genes.names))
        columns = {
            "symbol": self.genes.symbols,
            **{name: values[0] for name, values in self.analysis.measures.items()},
            "score": self.calls.scores[0],
            "in_peak": (main_peak["start"] <= leaf_indices) & (leaf_indices < main_peak["stop"]),
            "frequency": self.calls.frequencies[0],
            "coexpression": self.combinations.gene_coexpression,
            "member": self.combinations.member,
            "comberon": self.combinations.comberon,
            "qvalue": self.combinations.qvalue,
            "specificity": self.specificity,
            "surface": pd.Index(self.genes.symbols).isin(_files.load_surface_genes()),
            **self.conservation_columns,
        }
        return pd.DataFrame(columns, index=pd.Index(self.genes.names))

    def align_gene_table(self, var_names: pd.Index) -> pd.DataFrame:
        """Return the per-gene table with one row for each of `var_names`, for `.varm`."""
        row_indices = self.genes.locate_var_names(var_names)
        columns = {}
        for name, column in self.build_gene_table().items():
            values = np.asarray(column)
            columns[name] = np.where(row_indices < 0, _FILL_VALUES[values.dtype.kind], values[row_indices])
        return store.to_storable(pd.DataFrame(columns)).set_axis(var_names)

    def build_table_without_conservation(self) -> pd.DataFrame:
        """Return each gene's calls without the conservation measure, which shifts the main peak towards shared genes.

        ``frequency`` is that in the main peak. ``member`` marks the genes of all trusted comberons. ``tested`` equals
        ``member`` or, if there are no members, marks the frequent genes.
        """
        combinations = self.combinations
        frequency = self.conservation_columns.get("frequency_without_conservation", self.calls.frequencies[0])
        leading_mask = self.conservation_columns.get("member_without_conservation", combinations.member)
        # Comberon 0 is the main peak. The comberons with other numbers are taken as they are.
        secondary_mask = combinations.in_trusted[np.flatnonzero(combinations.trusted)].any(axis=0)
        member_mask = secondary_mask | leading_mask
        if member_mask.any():
            tested_mask = member_mask
        elif self.conservation_columns:
            tested_mask = frequency >= self.method.min_frequency
        else:
            tested_mask = self.calls.candidate_masks[0]
        return pd.DataFrame({"frequency": frequency, "member": member_mask, "tested": tested_mask})

    def build_symbol_table(self) -> pd.DataFrame:
        """Return the columns that a comparison of species reads, for the genes with a human symbol and by that."""
        table = self.build_gene_table().assign(
            member_without_conservation=self.build_table_without_conservation()["member"].to_numpy()
        )
        table = table[table["symbol"] != ""].set_index("symbol")
        return table[["frequency", "member_without_conservation"]].assign(comberons=self.get_comberons_by_gene())

    def _build_combination_table(self) -> pd.DataFrame:
        table = self.combinations.table.astype(dict.fromkeys(("name", "artifact", "subtype", "replication_unit"), str))
        gene_lists = [self.genes.labels[self.get_gene_indices(comberon)].tolist() for comberon in table["comberon"]]
        table.insert(0, "group", self.name)
        table.insert(3, "genes", pd.Series(gene_lists, dtype=object))
        return table

    def build_member_table(self) -> pd.DataFrame:
        """Return one row per comberon and gene, with the columns that `get.combinations` documents."""
        combinations = self.combinations
        gene_lists = [self.get_gene_indices(comberon) for comberon in combinations.table["comberon"]]
        rows = np.repeat(np.arange(len(gene_lists)), [len(genes) for genes in gene_lists])
        genes = np.concatenate([np.zeros(0, dtype=int), *gene_lists])
        table = self._build_combination_table().iloc[rows].reset_index(drop=True)
        return table[["group", "comberon", "name"]].assign(
            gene=self.genes.labels[genes].astype(str),
            symbol=self.genes.symbols[genes].astype(str),
            correlation=combinations.correlation[rows, genes],
            trusted=table["trusted"],
        )

    def _build_peak_table(self) -> pd.DataFrame:
        table = self.calls.peaks.rename_axis("peak").astype({"artifact": str})
        labels = self.genes.labels
        table.insert(0, "genes", [labels[row.start : row.stop].tolist() for row in table.itertuples()])
        table.insert(
            1, "members", [labels[self.rank_genes(self.get_member_mask(peak), peak)].tolist() for peak in table.index]
        )
        return table[[*table.columns.drop(["start", "stop"]), "start", "stop"]]

    def _build_sample_table(self) -> pd.DataFrame:
        """Return one row per real sample, whose pseudo-samples are separate rows of `samples`."""
        # If only the target cells are partitioned, the pseudo-samples of a sample share its other cells.
        other_aggregation = "max" if self.method.pseudo_samples == "target" else "sum"
        by_sample = self.samples.groupby("sample", sort=False, observed=True, as_index=False)
        return by_sample.agg(
            n_target=("n_target", "sum"), n_other=("n_other", other_aggregation), n_parts=("n_target", "size")
        )

    def _build_distance_table(self) -> pd.DataFrame:
        return pd.DataFrame(self.analysis.distances, index=self.genes.names, columns=self.genes.names, copy=True)
