"""Results of `sd.get` as JSON values. `scripts/export_stored_tables.py` imports this beside each release."""

import numpy as np
import pandas as pd
from anndata import AnnData


def encode_value(value):
    """Return a bool, int, float, str or list of them; None for a missing value."""
    if isinstance(value, list | tuple | np.ndarray):
        return [encode_value(item) for item in value]
    if pd.isna(value):
        return None
    value = value.item() if isinstance(value, np.generic) else value
    # 8 significant digits are well within the relative tolerance of 1e-6, and halve the file size.
    return float(f"{value:.8g}") if isinstance(value, float) else value


def encode_result(result):
    """Return the index and the columns of a DataFrame. An AnnData gives its `.obs`, and sums of each layer."""
    if isinstance(result, AnnData):
        # Sums weighted by the gene's index also change when counts move between genes.
        weights = np.arange(1.0, result.n_vars + 1)
        matrices = {"X": result.X} | {name: layer for name, layer in result.layers.items() if name is not None}
        result = result.obs.assign(**{f"{name}_weighted_sum": matrix @ weights for name, matrix in matrices.items()})
    return {
        "index_names": list(result.index.names),
        "index": encode_value(result.index.tolist()),
        "columns": {str(name): encode_value(column.tolist()) for name, column in result.items()},
    }
