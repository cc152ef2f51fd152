"""The comparison of one comberon result with another, or with gene modules."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from ..._io.result import Result, Tables
from ..._io.schema import Stored
from ..._stats.multiple_testing import is_significant
from ..._stats.overlap import compare_sets, correlate_rows
from ..._text import format_argument
from ..result import Comberons


@dataclass(frozen=True, kw_only=True)
class ComparedResults(Result):
    """The hypergeometric test of a result's overlap with another result, or with each of several modules."""

    kind = "compare_results"

    # One row for the other result, or one per module.
    table: Annotated[pd.DataFrame, Stored("table", reset_index=True)]
    # For two results: each common gene's "label" and its frequency in the "first" and the "second", and the frequency
    # that a member of the first needs. For modules both are None.
    frequencies: Annotated[pd.DataFrame | None, Stored("frequencies")] = None
    min_frequency: Annotated[float | None, Stored("min_frequency")] = None

    @classmethod
    def from_comberons(
        cls, first: Comberons, second: Comberons, names: tuple[str, str], params: dict[str, Any]
    ) -> Self:
        """Compare two results, as called without conservation, on the genes that were analyzed in both."""
        _, first_indices, second_indices = np.intersect1d(first.genes.keys, second.genes.keys, return_indices=True)
        # A correlation needs two genes.
        if len(first_indices) < 2:
            raise ValueError(
                "The two results have no analysed genes in common. "
                f"Analyse both for the same {format_argument('genes')}."
            )
        common_genes = first.genes.take(first_indices)
        first_calls = first.build_table_without_conservation()
        second_calls = second.build_table_without_conservation()
        supported = bool(first_calls["member"].any() and second_calls["member"].any())

        first_frequencies = first_calls["frequency"].to_numpy()[first_indices]
        second_frequencies = second_calls["frequency"].to_numpy()[second_indices]
        frequencies = np.array([first_frequencies, second_frequencies])
        first_mask = first_calls["tested"].to_numpy()[first_indices]
        second_mask = second_calls["tested"].to_numpy()[second_indices]
        overlap = compare_sets(first_mask, second_mask)
        row = {
            "first": names[0],
            "second": names[1],
            "correlation": correlate_rows(frequencies)[0, 1],
            **overlap,
            "supported": supported,
            "significant": is_significant(overlap["pvalue"], supported),
            "genes": common_genes.labels[first_mask & second_mask].tolist(),
        }
        frequency_table = pd.DataFrame(
            {"label": common_genes.labels, "first": frequencies[0], "second": frequencies[1]}, index=common_genes.names
        )
        return cls(
            params=params,
            table=pd.DataFrame([row]),
            frequencies=frequency_table,
            min_frequency=first.method.min_frequency,
        )

    def get_tables(self) -> Tables:
        return {"tests": self.table}


class SplitValidation(ComparedResults):
    """The comparison of two halves of the data."""

    kind = "split_validation"
