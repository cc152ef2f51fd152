"""Select the expression matrix of an AnnData and detect its scale. All expression data is read through this module."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._checks import suggest_names
from .._settings import settings
from .._text import format_argument, format_names
from .features import get_gene_mask, load_frame
from .rows import BlockTransform, RowBlocks, compute_block_edges, ensure_row_major
from .scale_detection import ExpressionScale, MixedValuesError, detect_expression_scale

# The scale is detected from this many cells: the first of each sample, so that few blocks are read.
_PROBE_CELL_COUNT = 1000
_MIN_PROBE_CELLS_PER_PART = 30
# With fewer than two samples, the rows are split into this many consecutive ranges instead.
_ROW_RANGE_COUNT = 8
# A block of rows has one stored value per this many bytes of the memory budget.
_BUDGET_BYTES_PER_VALUE = 400


class _Slot(NamedTuple):
    """The location of a matrix in an AnnData."""

    layer: str | None
    use_raw: bool

    @property
    def name(self) -> str:
        """The slot's name in messages."""
        if self.use_raw:
            return "`.raw`"
        return "`X`" if self.layer is None else f"layer {self.layer!r}"


_RAW_SLOT = _Slot(layer=None, use_raw=True)


@dataclass(frozen=True)
class Matrix:
    """An expression matrix, in memory or not. Reading it gives one column for each row of `var`.

    `layer` and `use_raw` are the arguments that select it.
    """

    stored: Any
    var: pd.DataFrame
    layer: str | None
    use_raw: bool
    scale: ExpressionScale
    # Stored features x genes: 1 where a feature adds to a gene. None if they are the same.
    projection: sparse.csr_array | None
    detected_per_cell: float

    @property
    def source(self) -> str:
        """The slot that holds the matrix."""
        return _Slot(self.layer, self.use_raw).name

    @property
    def is_log_transformed(self) -> bool:
        """Whether the values are used as they are, with no scaling or log-transform."""
        return self.scale.kind in ("log-normalised", "denoised")

    def merge_columns(self, target_columns: np.ndarray) -> Matrix:
        """Return the matrix in which column ``i`` is added to column ``target_columns[i]``."""
        kept_columns, new_indices = np.unique(target_columns, return_inverse=True)
        if len(kept_columns) == len(target_columns):
            return self
        summation = sparse.eye_array(len(kept_columns), dtype=np.float32, format="csr")[new_indices]
        projection = summation if self.projection is None else self.projection @ summation
        return replace(self, var=self.var.iloc[kept_columns], projection=projection)

    def get_row_blocks(self) -> RowBlocks:
        """Return all rows, in blocks whose size follows the memory budget."""
        is_sparse = hasattr(getattr(self.stored, "_meta", self.stored), "format")
        values_per_row = self.detected_per_cell if is_sparse else self.stored.shape[1]
        rows_per_block = int(settings.budget_bytes // _BUDGET_BYTES_PER_VALUE / max(values_per_row, 1))
        edges = compute_block_edges(self.stored, rows_per_block)
        return RowBlocks(self.stored, edges, BlockTransform(self.source, self.projection, self.scale))

    def take(self, rows: np.ndarray) -> sparse.csr_array:
        """Read `rows` (indices in any order, or a mask) as float32 CSR, in one pass."""
        return self.get_row_blocks().take(np.arange(self.stored.shape[0])[rows])


def resolve_matrix(
    adata: AnnData, samples: pd.Categorical, *, layer: str | None, use_raw: bool | None, counts: bool
) -> Matrix:
    """Select the matrix that holds counts or (log-)normalized values of all genes.

    `layer` or `use_raw` selects it explicitly. Otherwise it is the first acceptable of `X`, the ``counts`` layer and
    `.raw`. With `counts`, only counts are acceptable, and integer counts are preferred.
    """
    layers = [name for name in adata.layers if name is not None]
    raw_argument = format_argument("use_raw", True)
    if layer is not None and use_raw:
        raise ValueError(
            f"{format_argument('layer')} and {raw_argument} name two different matrices; pass one of them."
        )
    if layer is not None and layer not in layers:
        raise KeyError(f"There is no layer {layer!r}. {suggest_names(layer, layers)}")
    if use_raw and adata.raw is None:
        raise ValueError(f"{raw_argument}, but there is no `.raw`. Layers: {format_names(layers)}.")

    is_explicit = layer is not None or use_raw is not None
    slots = [_Slot(layer, bool(use_raw))]
    if layer is None and not use_raw and (counts or not is_explicit):
        slots += [_Slot(name, use_raw=False) for name in layers if name.lower() == "counts"]
    if not is_explicit and adata.raw is not None:
        slots.insert(0 if _is_gene_subset(adata) else len(slots), _RAW_SLOT)

    probe_rows = select_probe_rows(samples)
    rejections = []
    fallback = None
    for slot in slots:
        try:
            matrix = _inspect_slot(adata, slot, probe_rows)
        except MixedValuesError as error:
            rejections.append(f"{slot.name} {error}")
            continue
        if matrix is None:
            rejections.append(f"{slot.name} is empty")
        elif reason := _get_rejection_reason(matrix, requires_counts=counts, is_explicit=is_explicit):
            rejections.append(f"{slot.name} {reason}")
        elif not counts or matrix.scale.kind == "counts":
            return matrix
        elif fallback is None:
            fallback = matrix
    if fallback is not None:
        return fallback

    requirement = "raw counts" if counts else "counts or (log-)normalised values of all genes"
    raw_hint = f" or {raw_argument}" if adata.raw is not None and _RAW_SLOT not in slots else ""
    raise ValueError(
        f"This needs {requirement}, but {'; '.join(rejections)}. Put such a matrix in `.layers`, and choose it with "
        f"{format_argument('layer')} (layers present: {format_names(layers)}){raw_hint}."
    )


def _read_flags(var: pd.DataFrame, column: str) -> np.ndarray:
    """Return a boolean column of `var`, or a single False if it is absent."""
    return np.asarray(var[column], dtype=bool) if column in var.columns else np.zeros(1, dtype=bool)


def _is_gene_subset(adata: AnnData) -> bool:
    """Return whether `X` lacks genes that `.raw` has. CELLxGENE keeps the columns, and sets them to zero."""
    max_gene_ratio = 1 if _read_flags(adata.var, "highly_variable").all() else 2
    return bool(_read_flags(adata.var, "feature_is_filtered").any() or adata.raw.n_vars > max_gene_ratio * adata.n_vars)


def _get_rejection_reason(matrix: Matrix, *, requires_counts: bool, is_explicit: bool) -> str | None:
    kind = matrix.scale.kind
    if kind == "scaled":
        return "is scaled (it has negative values, or genes of equal variance)"
    if requires_counts:
        return None if kind.endswith("counts") else f"is {kind}"
    if is_explicit:
        return None
    if kind == "denoised":
        return "looks denoised (it has almost no zeros)"
    if _read_flags(matrix.var, "highly_variable").all():
        return f"holds only highly variable genes ({format_argument('use_raw', False)} runs on them all the same)"
    return None


def select_probe_rows(samples: pd.Categorical, cell_count: int = _PROBE_CELL_COUNT) -> pd.DataFrame:
    """Select about `cell_count` rows: the first of each part, which is a sample or else a range of rows.

    The table is indexed by row, and has the ``sample`` code and the name of the ``part``.
    """
    part_codes = samples.codes
    part_names = [*samples.categories, "cells with no sample"]
    if len(samples.categories) < 2:
        range_size = max(_MIN_PROBE_CELLS_PER_PART, -(-len(samples) // _ROW_RANGE_COUNT))
        part_codes = np.arange(len(samples)) // range_size
        part_names = [f"cells from {start + 1:,}" for start in range(0, len(samples), range_size)]
    cells_per_part = max(_MIN_PROBE_CELLS_PER_PART, cell_count // max(len(part_names), 1))
    selected = pd.Series(part_codes).groupby(part_codes).head(cells_per_part)
    columns = {"sample": samples.codes[selected.index], "part": np.array(part_names, dtype=object)[selected]}
    return pd.DataFrame(columns, selected.index)


def _inspect_slot(adata: AnnData, slot: _Slot, probe_rows: pd.DataFrame) -> Matrix | None:
    """Return the matrix in `slot` with its detected scale, or None if it is empty."""
    container = adata.raw if slot.use_raw else adata
    stored = container.X if slot.layer is None else adata.layers[slot.layer]
    if stored is None or 0 in stored.shape:
        return None
    var = load_frame(container.var)
    if slot.use_raw and "_index" in var.columns:
        # SeuratDisk numbers the genes of `.raw`, and puts their names in this column.
        var = var.set_index("_index").rename_axis(None)
    is_gene = get_gene_mask(var)
    projection = None
    # An assay with no genes is analyzed as it is, since the user selected it.
    if is_gene.any() and not is_gene.all():
        projection = sparse.eye_array(len(var), dtype=np.float32, format="csr")[:, is_gene]
        var = var[is_gene]
    # The probe is read as "scaled", which allows negative values and applies no transform.
    matrix = Matrix(
        ensure_row_major(stored), var, slot.layer, slot.use_raw, ExpressionScale("scaled"), projection, stored.shape[1]
    )
    probe = matrix.get_row_blocks().take(probe_rows.index.to_numpy())
    is_nonempty = probe.count_nonzero(axis=1) > 0
    if not is_nonempty.any():
        return None
    scale = detect_expression_scale(probe[is_nonempty], probe_rows[is_nonempty])
    return replace(matrix, scale=scale, detected_per_cell=probe.nnz / is_nonempty.sum())
