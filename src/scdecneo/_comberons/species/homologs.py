"""The result of `pp.map_homologs`."""

from dataclasses import dataclass
from typing import Annotated

import pandas as pd

from ..._io.names import HOMOLOG_STATUSES
from ..._io.result import Result, Tables
from ..._io.schema import Stored


@dataclass(frozen=True, kw_only=True)
class Homologs(Result):
    """The settings and coverage of a mapping to human symbols. Later analyses reuse its `species` and `table`."""

    kind = "map_homologs"

    species: Annotated[str, Stored("species")]
    # The number of genes with each of `HOMOLOG_STATUSES`, and of mapped "receptors" and "ligands".
    summary: Annotated[dict[str, int], Stored("summary")]
    gene_symbols: Annotated[str | None, Stored("gene_symbols")] = None
    # The user's homolog table, if one was passed.
    table: Annotated[pd.DataFrame | None, Stored("table")] = None

    @classmethod
    def list_slots(cls, key: str) -> dict[str, list[str]]:
        return {"var": ["human_symbol", "homolog_status"]}

    def get_tables(self) -> Tables:
        summary = pd.DataFrame([self.summary], index=[self.species])
        return {"summary": summary[[*HOMOLOG_STATUSES, "receptors", "ligands"]]}
