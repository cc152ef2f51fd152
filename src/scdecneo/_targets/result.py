"""The result of `tl.target_combinations`."""

from dataclasses import dataclass
from typing import Annotated

import pandas as pd

from .._io.result import Result, Tables
from .._io.schema import Stored

EXCLUDED_COLUMNS = ("gene", "foreign_fraction", "source")


@dataclass(frozen=True, kw_only=True)
class TargetCombinations(Result):
    """The ranked combinations for one population of target cells. `get.target_combinations` documents the columns."""

    kind = "target_combinations"

    combinations: Annotated[pd.DataFrame, Stored("combinations", reset_index=True)]
    # One row per "rank" of `combinations` and donor, and per rank and off-target population.
    donors: Annotated[pd.DataFrame, Stored("donors", reset_index=True)]
    cell_types: Annotated[pd.DataFrame, Stored("cell_types", reset_index=True)]
    # The best single receptor, and then the other genes of `combinations`, each alone.
    genes: Annotated[pd.DataFrame, Stored("genes", reset_index=True)]
    # The genes that come from other cells. Its columns are `EXCLUDED_COLUMNS`.
    excluded: Annotated[pd.DataFrame, Stored("excluded", reset_index=True)]

    @property
    def holds_out_donors(self) -> bool:
        """Whether the figures are from other donors than the ranking, and not only from other cells."""
        return self.params["held_out"] == "donors"

    def format_combination(self, rank: int) -> str:
        """Return the genes of the combination with `rank`, joined by the gate."""
        return f" {self.params['gate']} ".join(self.combinations["genes"].iloc[rank - 1])

    def get_tables(self) -> Tables:
        return {
            "combinations": self.combinations,
            "genes": self.genes,
            "cell_types": self.cell_types,
            "donors": self.donors,
            "excluded": self.excluded,
        }
