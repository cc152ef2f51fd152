"""Read the command line's input files. Matrices stay on disk."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import pandas as pd
import zarr
from anndata import AnnData, settings
from anndata.io import read_elem, sparse_dataset, write_elem
from mudata import MuData

from .._io.modalities import get_modalities

# The mappings of an AnnData to which an analysis can add entries.
_RESULT_SLOTS = ("uns", "obsm", "varm", "obsp")


class _Snapshot(NamedTuple):
    """A modality before the analysis: a copy of `.obs`, and a shallow copy of each of `_RESULT_SLOTS`."""

    obs: pd.DataFrame
    slots: dict[str, dict[str, Any]]


class StoredData:
    """An AnnData or MuData whose matrices are still in the file at `path`. `root` is that file's open root group."""

    def __init__(self, path: Path, root: Any) -> None:
        self.path = path
        is_mudata = "mod" in root
        self.data = _read_mudata(root) if is_mudata else _read_anndata(root)
        if path.is_dir():
            self.output_name = "annotated.zarr"
        else:
            self.output_name = "annotated.h5mu" if is_mudata else "annotated.h5ad"
        self._snapshots = {}
        for modality, adata in get_modalities(self.data).items():
            slots = {slot: dict(getattr(adata, slot)) for slot in _RESULT_SLOTS}
            self._snapshots[modality] = _Snapshot(adata.obs.copy(), slots)

    def add_results(self, root: Any) -> None:
        """Write what the analysis added to `data` into `root`, the root group of a copy of the file."""
        with settings.override(allow_write_nullable_strings=True):
            for modality, adata in get_modalities(self.data).items():
                group = root["mod"][modality] if modality else root
                _write_changes(adata, self._snapshots[modality], group)


@contextmanager
def open_data(path: Path) -> Iterator[StoredData]:
    """Open an h5ad or h5mu file or a zarr store for reading."""
    with _open_root_group(path) as root:
        yield StoredData(path, root)


def read_results(path: Path) -> AnnData:
    """Read only `.uns`, which holds the results, of the AnnData at `path`."""
    with _open_root_group(path) as root:
        return AnnData(uns=read_elem(root["uns"]) if "uns" in root else {})


@contextmanager
def _open_root_group(path: Path) -> Iterator[Any]:
    file: AbstractContextManager[Any]
    if path.is_dir():
        if not any((path / name).exists() for name in ("zarr.json", ".zgroup")):
            raise ValueError(f"{path} is a directory but not a zarr store. Pass an h5ad or h5mu file, or a zarr store.")
        file = nullcontext(zarr.open_group(path, mode="r", use_consolidated=False))
    else:
        if not h5py.is_hdf5(path):
            raise ValueError(f"{path} is not an h5ad or h5mu file. Save the data with `adata.write_h5ad` first.")
        file = h5py.File(path, "r")
    with file as root:
        if "obs" not in root or "var" not in root:
            raise ValueError(f"{path} holds no AnnData or MuData. Read it with scanpy and save it with `write_h5ad`.")
        yield root


def _open_matrix(element: Any) -> Any:
    """Return a dense or sparse matrix that reads from `element` on demand. A sparse one is stored as a group."""
    is_dense = hasattr(element, "dtype")
    return element if is_dense else sparse_dataset(element)


def _read_anndata(group: Any) -> AnnData:
    slots = {name: read_elem(group[name]) for name in ("obs", "var", *_RESULT_SLOTS) if name in group}
    layers = {name: _open_matrix(group["layers"][name]) for name in group["layers"]} if "layers" in group else {}
    has_raw = "raw" in group and hasattr(group["raw"], "keys") and "X" in group["raw"]
    raw = {"X": _open_matrix(group["raw/X"]), "var": read_elem(group["raw/var"])} if has_raw else None
    return AnnData(_open_matrix(group["X"]) if "X" in group else None, layers=layers, raw=raw, **slots)


def _read_mudata(root: Any) -> MuData:
    modalities = root["mod"].attrs.get("mod-order", list(root["mod"]))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="mudata")
        mdata = MuData({str(modality): _read_anndata(root["mod"][modality]) for modality in modalities})
        shared_obs = read_elem(root["obs"])
        if shared_obs.index.is_unique and mdata.obs_names.is_unique:
            mdata.obs = shared_obs.reindex(mdata.obs_names)
    return mdata


def _write_changes(adata: AnnData, snapshot: _Snapshot, group: Any) -> None:
    """Write to `group` the parts of `adata` that were added or replaced since `snapshot`."""
    if not adata.obs.equals(snapshot.obs):
        write_elem(group, "obs", adata.obs)
    for slot, original_entries in snapshot.slots.items():
        if slot not in group:
            write_elem(group, slot, {})
        for key, value in getattr(adata, slot).items():
            if value is not original_entries.get(key):
                write_elem(group[slot], key, value)
