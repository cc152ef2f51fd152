"""The result of `tl.evaluate_doublets`."""

from dataclasses import dataclass
from typing import Annotated

import pandas as pd

from ..._io.result import Result, Tables
from ..._io.schema import Stored


@dataclass(frozen=True, kw_only=True)
class Evaluation(Result):
    """Each method's metrics for each partner and fold."""

    kind = "evaluate_doublets"

    folds: Annotated[pd.DataFrame, Stored("folds", reset_index=True)]

    def get_tables(self) -> Tables:
        return {"methods": self._average_folds, "folds": self.folds}

    def _average_folds(self) -> pd.DataFrame:
        return self.folds.drop(columns="fold").groupby(["method", "partner"], sort=False, as_index=False).mean()
