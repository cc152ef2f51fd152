"""Control of the false discovery rate. A missing p-value is a test that was not made, and stays missing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

# The conventional false discovery rate.
MAX_QVALUE = 0.05


def adjust_pvalues(pvalues: Any) -> np.ndarray:
    """Return q-values by the procedure of Benjamini and Hochberg (1995, J R Stat Soc B 57:289)."""
    qvalues = np.clip(np.array(pvalues, dtype=float), 0, 1)
    is_tested = ~np.isnan(qvalues)
    qvalues[is_tested] = stats.false_discovery_control(qvalues[is_tested])
    return qvalues


def adjust_pvalues_by_family(pvalues: Sequence[Any], families: Sequence[Any]) -> list[np.ndarray]:
    """Adjust several arrays of p-values, each within its `families`, and then over all families.

    A family's smallest q-value is Simes's (1986, Biometrika 73:751) p-value for having no effect at all. Those are
    adjusted over the families, and are a floor for their families' q-values. So a call on data with no effect finds
    nothing, and a family with many findings does not raise the others' power.
    """
    qvalue_arrays = [np.array(array, dtype=float) for array in pvalues]
    members = []
    for qvalues, family in zip(qvalue_arrays, families, strict=True):
        for rows in pd.Series(qvalues).groupby(np.asarray(family)).indices.values():
            qvalues[rows] = adjust_pvalues(qvalues[rows])
            members.append((qvalues, rows))
    floors = adjust_pvalues([np.fmin.reduce(qvalues[rows]) for qvalues, rows in members])
    for (qvalues, rows), floor in zip(members, floors, strict=True):
        qvalues[rows] = np.maximum(qvalues[rows], floor)
    return qvalue_arrays


def adjust_pvalues_by_contrast(table: pd.DataFrame) -> np.ndarray:
    """Adjust the ``pvalue`` of each ``first`` and ``second`` condition as if the other contrasts were not there."""
    return table.groupby(["first", "second"], observed=True)["pvalue"].transform(adjust_pvalues).to_numpy(dtype=float)


def is_significant(qvalue: Any, supported: Any = True) -> Any:
    """Decide a test. One on genes that are not co-expressed, so not `supported`, is no finding at any q-value."""
    return (qvalue < MAX_QVALUE) & supported
