"""The results of the tests on finished comberons."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd

from ..._io.result import Result, Tables
from ..._io.schema import Stored


@dataclass(frozen=True, kw_only=True)
class PermutationTest(Result):
    """The test of each gene's frequency against random leaf orders."""

    kind = "permutation_test"

    # One row per gene.
    table: Annotated[pd.DataFrame, Stored("table")]
    # The null distribution of the maximum frequency over genes, with one row per possible frequency.
    null: Annotated[pd.DataFrame, Stored("null", reset_index=True)]

    def get_tables(self) -> Tables:
        return {"genes": self.table, "null": self.null}


@dataclass(frozen=True, kw_only=True)
class Enrichment(Result):
    """The over-representation test of each gene set."""

    kind = "enrichment"

    # One row per gene set.
    table: Annotated[pd.DataFrame, Stored("table", reset_index=True)]
    # One row per analyzed gene, with its human "symbol" and whether it was "tested".
    background: Annotated[pd.DataFrame, Stored("background")]

    def get_tables(self) -> Tables:
        return {"terms": self.table, "genes": self.background}


@dataclass(frozen=True, kw_only=True)
class ProximityTest(Result):
    """The tests of the known genes' distance from each anchor."""

    kind = "proximity_test"

    # One row per anchor and regression.
    table: Annotated[pd.DataFrame, Stored("table", reset_index=True)]
    anchors: Annotated[np.ndarray, Stored("anchors")]
    # Anchors x genes distances in leaves, and the mask of known genes. Neither includes the anchors among the genes.
    distances: Annotated[np.ndarray, Stored("distances")]
    known_mask: Annotated[np.ndarray, Stored("known")]

    def get_tables(self) -> Tables:
        return {"tests": self.table}


@dataclass(frozen=True, kw_only=True)
class RecurrentPeaks(Result):
    """The groups of genes that form a peak in many resamples."""

    kind = "recurrent_peaks"

    # One row per recurrent group, most frequent first.
    table: Annotated[pd.DataFrame, Stored("table", reset_index=True)]
    # For each row of `heights`: the gene's "label", and its "group" as a row of `table`, or -1.
    genes: Annotated[pd.DataFrame, Stored("rows")]
    # Genes x peaks, both in cluster order: the peak's height if the gene is in it, and otherwise 0.
    heights: Annotated[np.ndarray, Stored("heights")]

    def get_tables(self) -> Tables:
        labels = self.genes["label"]
        gene_lists = [labels[self.genes["group"] == group].tolist() for group in self.table.index]
        groups = pd.Series(gene_lists, dtype=object, name="genes").to_frame().join(self.table)
        return {"groups": groups.rename_axis("group")}
