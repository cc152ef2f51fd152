"""The result of `tl.score_cells`, which has no section in the report."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ..._io.result import Result
from ..._io.schema import Stored


@dataclass(frozen=True, kw_only=True)
class CellScores(Result):
    """The genes from which the score in `.obs` was computed."""

    kind = "score_cells"

    genes: Annotated[np.ndarray, Stored("genes")]

    @classmethod
    def list_slots(cls, key: str) -> dict[str, list[str]]:
        return {"obs": [key]}
