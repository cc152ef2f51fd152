"""Copies of AnnData and MuData objects, also of those whose matrix is on disk."""

from copy import deepcopy
from typing import Any

from anndata import AnnData
from mudata import MuData

from .modalities import get_modalities
from .rows import is_on_disk

_ALIGNED_SLOTS = ("obsm", "varm", "obsp", "varp")


def copy_data(data: Any) -> Any:
    """Copy an AnnData or MuData. The copy of a backed object reads its matrix from the same file."""
    if not any(adata.isbacked or is_on_disk(adata.X) for adata in get_modalities(data).values()):
        return data.copy()
    slots = {slot: {name: value.copy() for name, value in getattr(data, slot).items()} for slot in _ALIGNED_SLOTS}
    slots |= {"obs": data.obs.copy(), "var": data.var.copy(), "uns": deepcopy(dict(data.uns))}
    if isinstance(data, MuData):
        maps = {slot: dict(getattr(data, slot)) for slot in ("obsmap", "varmap")}
        return MuData({name: copy_data(adata) for name, adata in data.mod.items()}, axis=data.axis, **slots, **maps)
    layers = {name: data.layers[name].copy() for name in data.layers if name is not None}
    raw = None if data.raw is None else {"X": data.raw.X, "var": data.raw.var.copy()}
    return AnnData(data.X, layers=layers, raw=raw, **slots)


def detach_view(data: Any) -> Any:
    """Turn a view, in place, into an object that holds its data, so that a write leaves its parent unchanged."""
    if not data.is_view:
        return data
    # The setters of anndata and mudata detach a view with `.copy()`, which raises for a backed parent.
    copied = copy_data(data)
    if isinstance(data, MuData):
        slots = {slot: dict(getattr(copied, slot)) for slot in (*_ALIGNED_SLOTS, "uns", "obsmap", "varmap")}
        MuData.__init__(data, copied.mod, axis=copied.axis, obs=copied.obs, var=copied.var, **slots)
    else:
        AnnData.__init__(data, copied)
    return data
