"""Prepare a trained `DeepDoublet` for the decomposition pipeline."""

from dataclasses import replace
from os import PathLike

import numpy as np
from anndata import AnnData

from .._doublets.decomposition.network_interface import PretrainedNetwork
from .._doublets.inputs import CellSelection
from .._io.input import Input
from .._text import format_argument, format_names
from ._deep_doublet import DeepDoublet


def prepare_pretrained_network(
    model: DeepDoublet | str | PathLike[str], inputs: Input, selection: CellSelection
) -> PretrainedNetwork:
    """Load `model` if it is a path, and align its singlets and genes to `inputs`."""
    if not isinstance(model, DeepDoublet):
        model = DeepDoublet.load(model)
    return PretrainedNetwork(
        selection=_select_model_singlets(model, inputs.adata, selection),
        scorer=model._align_network(inputs.genes),
        preset=model.preset,
    )


def _select_model_singlets(model: DeepDoublet, adata: AnnData, selection: CellSelection) -> CellSelection:
    """Return `selection` with the singlets of `model`, each of which must be a selected singlet of its partner."""
    if selection.partners != model.partners:
        raise ValueError(
            f"The model was trained with {format_argument('partners', model.partners)}; pass these, in this order."
        )
    singlet_rows = []
    for label, names, selected_rows in zip(selection.partners, model.singlets, selection.singlet_rows, strict=True):
        rows = adata.obs_names.get_indexer(names)
        is_missing = ~np.isin(rows, selected_rows)
        if is_missing.any():
            raise ValueError(
                f"{is_missing.sum():,} of the model's {label!r} singlets "
                f"({format_names(names[is_missing], max_count=3)}) are not such singlets in this object. "
                f"Add them, make the model with the same {format_argument('doublets')}, or use "
                "`model.predict(adata)`, which needs only the doublets."
            )
        singlet_rows.append(rows)
    return replace(selection, singlet_rows=singlet_rows)
