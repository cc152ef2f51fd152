"""Results as plain values in `.uns`, in types that h5ad and zarr hold."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _log
from .._text import format_names
from .migrations import FORMAT_VERSION, compute_format_1_id, migrate_result
from .modalities import select_adata
from .names import to_string_array

# A column of lists is stored as JSON text, under its name with this suffix.
_LIST_SUFFIX = "[]"


def to_storable(value: Any) -> Any:
    """Return `value` in the form in which it is stored. Entries that are None are dropped."""
    if isinstance(value, Mapping):
        return {validate_key(key): to_storable(item) for key, item in value.items() if item is not None}
    if isinstance(value, pd.DataFrame):
        index = pd.Index(to_string_array(value.index), dtype=object)
        columns = {}
        for name, column in value.items():
            if len(column) and isinstance(column.iloc[0], list):
                name += _LIST_SUFFIX
                column = column.map(json.dumps)
            values = to_storable(np.asarray(column))
            columns[validate_key(name)] = pd.Series(values, index=index, dtype=values.dtype)
        return pd.DataFrame(columns, index=index)
    if isinstance(value, list | tuple | pd.Index | pd.Series | pd.api.extensions.ExtensionArray | np.ndarray):
        return to_string_array(value) if np.asarray(value).dtype.kind in "OUT" else np.asarray(value)
    return value.item() if isinstance(value, np.generic) else value


def _from_storable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _from_storable(item) for key, item in value.items()}
    if isinstance(value, pd.DataFrame):
        new_names = {name: name.removesuffix(_LIST_SUFFIX) for name in value.columns if name.endswith(_LIST_SUFFIX)}
        list_columns = {name: value[name].astype(object).map(json.loads) for name in new_names}
        return value.assign(**list_columns).rename(columns=new_names)
    return value.item() if isinstance(value, np.generic) else value


def validate_key(key: object) -> str:
    """Return `key` if a file can hold it."""
    if not isinstance(key, str) or key in ("", ".", "..") or "/" in key:
        raise ValueError(f"{key!r} can't name a stored result or column; use text without '/'.")
    return key


def compute_digest(value: Any) -> str:
    """Return a hash of a stored value: equal values share it, and any change gives another."""
    if isinstance(value, Mapping | pd.DataFrame):
        index_digest = compute_digest(value.index.to_numpy()) if isinstance(value, pd.DataFrame) else ""
        content = repr([index_digest, *((key, compute_digest(item)) for key, item in value.items())]).encode()
    else:
        array = np.asarray(value)
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def add_checksums(entries: dict[str, Any]) -> dict[str, Any]:
    """Return storable `entries` with an ``id`` of their content, and a ``key_checksum`` of that id and all keys."""
    entries = entries | {"id": compute_digest(entries)}
    return entries | {"key_checksum": _compute_key_checksum(entries)}


def _iter_key_paths(entries: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in entries.items():
        if isinstance(value, Mapping):
            yield from _iter_key_paths(value, f"{prefix}{key}/")
        else:
            yield prefix + key


def _compute_key_checksum(entries: Mapping[str, Any]) -> str:
    paths = sorted(set(_iter_key_paths(entries)) - {"key_checksum"})
    return compute_digest(np.array([str(entries["id"]), *paths], dtype=object))


def _is_intact(entries: Mapping[str, Any]) -> bool:
    """Tell whether `entries` are one whole result.

    ``anndata.concat(uns_merge=)`` merges nested mappings key by key and takes each array whole. What it makes of two
    different results therefore lacks the id, or has other keys than the result that the id is from.
    """
    if "id" not in entries:
        return bool(entries["format_version"] == 1)
    return "key_checksum" not in entries or entries["key_checksum"] == _compute_key_checksum(entries)


def get_kind(adata: AnnData, key: str) -> str | None:
    """Return the name of the function whose result is ``.uns[key]``, if it is one."""
    value = adata.uns.get(key)
    return str(value["kind"]) if isinstance(value, Mapping) and {"kind", "format_version"} <= set(value) else None


def list_keys(adata: AnnData, kind: str) -> list[str]:
    """Return the keys in `.uns` that hold results of one `kind`."""
    return [key for key in adata.uns if get_kind(adata, key) == kind]


def get_id(adata: AnnData, key: str) -> str:
    """Return the id of a stored result."""
    return str(adata.uns[key]["id"]) if "id" in adata.uns[key] else compute_format_1_id(adata.uns[key])


def require_intact(adata: AnnData, key: str) -> None:
    """Raise if ``.uns[key]`` is a part of a result, or a mixture of several."""
    if not _is_intact(adata.uns[key]):
        raise ValueError(
            f"`.uns[{key!r}]` is not one whole result: entries were removed or added, as `anndata.concat` does with "
            f"`uns_merge=`. Run `sd.tl.{get_kind(adata, key)}` again on this object."
        )


def is_stale(adata: AnnData, key: str) -> bool:
    """Tell whether the result that ``.uns[key]`` was derived from has been replaced since."""
    source = adata.uns[key].get("source")
    if source is None or get_kind(adata, source["key"]) is None:
        return False
    return get_id(adata, source["key"]) != str(source.get("id", source.get("fingerprint")))


def read_result(adata: AnnData, key: str, kind: str) -> dict[str, Any]:
    """Return, in today's format, what the function `kind` stored under `key`. Its arrays must not be changed."""
    adata = select_adata(adata, key)
    keys = list_keys(adata, kind)
    if key not in keys:
        fix = f"Pass one of these as `key=`: {format_names(keys)}." if keys else f"Run `sd.tl.{kind}` first."
        raise KeyError(f"There is no result of `{kind}` in `.uns[{key!r}]`. {fix}")
    if (version := adata.uns[key]["format_version"]) > FORMAT_VERSION:
        raise ValueError(
            f"`.uns[{key!r}]` has format version {version}, and this scdecneo reads up to {FORMAT_VERSION}. "
            "Upgrade scdecneo."
        )
    require_intact(adata, key)
    stored = _from_storable(adata.uns[key])
    if is_stale(adata, key):
        _log.warning(f"`.uns[{key!r}]` describes an earlier {stored['source']['key']!r}; run `sd.tl.{kind}` again")
    return migrate_result(stored)
