"""The input tables of the original `decneo` as an AnnData."""

import pandas as pd
from anndata import AnnData

from .._io.decneo_tables import OTHER_LABEL, Table, read_decneo_tables


def from_decneo(
    target: Table, other: Table | None = None, *, batches: Table | pd.Series | None = None, label: str = "target"
) -> AnnData:
    """Turn the genes x cells tables that the original `decneo` takes into an AnnData.

    Parameters
    ----------
    target
        The target cells: a DataFrame with ``(batch, cell)`` columns, or a CSV file with ``batch`` and ``cell`` header
        rows. With `batches`, one row of cell names is enough. An empty entry is zero.
    other
        The other cells, in the same form. A gene that only one table has is zero in the other.
    batches
        Each cell's batch: a Series by cell, or a table or file with the columns ``cell`` and ``batch``.
    label
        The cell type of the target cells. The other cells are ``"other"``.

    Returns
    -------
    Cells x genes, with ``cell_type``, ``sample`` (the batch) and ``cell`` in `.obs`.

    Examples
    --------
    >>> adata = sd.pp.from_decneo("endothelial.csv", "other.csv")
    >>> sd.tl.comberons(adata)
    """
    if label == OTHER_LABEL:
        raise ValueError(f"`label` can't be {OTHER_LABEL!r}, which is the label of the other cells.")
    return read_decneo_tables({label: target, OTHER_LABEL: other}, batches)
