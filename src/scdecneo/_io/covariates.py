"""Columns of `.obs` as terms of a linear model."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, special

from .cells import read_labels, read_obs_column
from .column_roles import Role, get_role
from .partitions import fill_missing

# A column with so few whole numbers is as likely to be plates or clusters as an amount, and indicators serve both.
_MAX_NUMERIC_LEVELS = 25
# A covariate that differs no more between units than random cells do can't confound them, and would cost degrees of
# freedom. A real difference between units of tens of cells or more is far beyond this p-value.
_MAX_IMBALANCE_PVALUE = 1e-6


class Covariate(NamedTuple):
    """One column as cells x terms: a standardized number with its mean where missing, or an indicator per label."""

    column: str
    terms: sparse.csr_array

    def average_by_unit(self, cell_indices: np.ndarray, cell_units: np.ndarray) -> np.ndarray:
        """Return units x terms means over the cells, or no term if an F-test finds that the units do not differ."""
        unit_sizes = np.bincount(cell_units)
        membership = sparse.csr_array((np.ones(len(cell_units)), (cell_units, np.arange(len(cell_units)))))
        terms = self.terms[cell_indices]
        means = (membership @ terms).toarray() / unit_sizes[:, None]
        between = unit_sizes @ (means - unit_sizes @ means / unit_sizes.sum()) ** 2
        within = np.maximum(terms.power(2).sum(axis=0) - unit_sizes @ means**2, 1e-12)
        between_dof = len(unit_sizes) - 1
        within_dof = max(len(cell_units) - len(unit_sizes), 1)
        pvalues = special.fdtrc(between_dof, within_dof, (between / between_dof) / (within / within_dof))
        return means if pvalues.min(initial=1) < _MAX_IMBALANCE_PVALUE else means[:, :0]


def read_covariate(cells: AnnData, column: str, is_categorical: bool = False) -> Covariate:
    """Read one column. Numbers are an amount, unless `is_categorical` or they are a few integers and no age."""
    values = read_obs_column(cells, column)
    if pd.api.types.is_numeric_dtype(values) and not is_categorical:
        numbers = values.astype(float).replace([np.inf, -np.inf], np.nan)
        if numbers.nunique() > _MAX_NUMERIC_LEVELS or get_role(column) is Role.ATTRIBUTE or (numbers % 1).any():
            standardized = ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy()
            return Covariate(column, sparse.csr_array(standardized[:, None]))
    labels = fill_missing(read_labels(cells, column))
    return Covariate(column, sparse.eye_array(len(labels.categories), format="csr")[labels.codes])
