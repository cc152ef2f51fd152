"""The comberons of every cell type."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Annotated, Any

import pandas as pd

from .._io.result import Tables
from .._io.schema import Stored
from .result import Comberons
from .species.overlaps import match_comberons
from .stored_analyses import MultiAnalysisResult, concatenate_tables

SKIPPED_COLUMNS = ("group", "n_cells", "reason")


def build_combination_table(analyses: Mapping[str, Comberons]) -> pd.DataFrame:
    """Return one row per comberon of all `analyses`.

    With several analyses, ``shared_with`` lists for each trusted comberon the other analyses with a comberon that
    overlaps it significantly.
    """
    table = concatenate_tables(analyses, "combinations").reset_index(drop=True)
    if len(analyses) == 1:
        return table
    comberons_by_gene = {name: analysis.get_comberons_by_gene() for name, analysis in analyses.items()}
    # By the name of the analysis and the number of the comberon.
    matching_analyses: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for first_name, second_name in combinations(analyses, 2):
        matches = match_comberons(comberons_by_gene[first_name], comberons_by_gene[second_name])
        for match in matches.query("significant").itertuples():
            matching_analyses[first_name, match.comberon_first].append(second_name)
            matching_analyses[second_name, match.comberon_second].append(first_name)
    shared_with = []
    for name, comberon in zip(table["group"], table["comberon"], strict=True):
        # A comberon may match several comberons of one analysis.
        shared_with.append(list(dict.fromkeys(matching_analyses[name, comberon])))
    return table.assign(shared_with=pd.Series(shared_with, dtype=object))


@dataclass(frozen=True, kw_only=True)
class TissueComberons(MultiAnalysisResult):
    """One analysis per cell type, by decreasing cell count, and the cell types that were skipped."""

    kind = "comberons"

    # Its columns are `SKIPPED_COLUMNS`.
    skipped: Annotated[pd.DataFrame, Stored("skipped", reset_index=True)]

    @classmethod
    def matches_schema(cls, stored: Mapping[str, Any]) -> bool:
        return "analyses" in stored

    def get_tables(self) -> Tables:
        return {
            "combinations": partial(build_combination_table, self.analyses),
            "genes": partial(concatenate_tables, self.analyses, "genes"),
            "peaks": partial(concatenate_tables, self.analyses, "peaks"),
            "skipped": self.skipped,
        }
