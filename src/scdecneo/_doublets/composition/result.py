"""The result of `tl.doublet_pairs`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, cast

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._io.result import Result, Tables
from ..._io.schema import Stored


@dataclass(frozen=True, kw_only=True)
class DoubletPairs(Result):
    """The types in each multiplet, and the enrichment of each pair of the tested `types`."""

    kind = "doublet_pairs"

    types: Annotated[Sequence[str], Stored("types")]
    table: Annotated[pd.DataFrame, Stored("table", reset_index=True)]
    # Each type's number of singlets and of multiplets.
    type_counts: Annotated[pd.DataFrame | None, Stored("counts", reset_index=True)] = None
    # The type and markers of each profile that the singlets do not explain.
    novel_profiles: Annotated[pd.DataFrame | None, Stored("novelties", reset_index=True)] = None
    # Each multiplet's types, and whether it is usable in tests.
    multiplets: Annotated[pd.DataFrame | None, Stored("multiplets")] = None
    # The tests of differences between conditions, if `by` was passed.
    conditions: Annotated[pd.DataFrame | None, Stored("conditions", reset_index=True)] = None

    @classmethod
    def list_slots(cls, key: str) -> dict[str, list[str]]:
        return {"obs": [key, f"{key}_types", f"{key}_clear", f"{key}_fraction"], "obsm": [key]}

    @classmethod
    def owns_slots(cls, adata: AnnData, key: str) -> bool:
        return {key, f"{key}_clear", f"{key}_fraction"} <= set(adata.obs.columns)

    def get_tables(self) -> Tables:
        tables: dict[str, pd.DataFrame | Callable[[], pd.DataFrame]] = {"pairs": self.table}
        if self.type_counts is not None:
            tables["types"] = self.build_type_table
        if self.conditions is not None:
            tables["conditions"] = self.conditions
        return tables

    def build_type_table(self) -> pd.DataFrame:
        """Return each type's counts, its ``status``, and the ``markers`` of its novel profiles."""
        type_counts = cast(pd.DataFrame, self.type_counts)
        novel_profiles = cast(pd.DataFrame, self.novel_profiles)
        type_names = type_counts["type"]
        markers = [list(chain(*novel_profiles["markers"][novel_profiles["type"] == name])) for name in type_names]
        # The first status that applies is used.
        status_masks = {
            "unexplained": type_counts["n_singlets"] == 0,
            "too rare": ~type_names.isin(self.types),
            "responds": type_names.isin(novel_profiles["type"]),
        }
        status = np.select(list(status_masks.values()), list(status_masks), "tested")
        return type_counts.assign(status=status, markers=pd.Series(markers, dtype=object))
