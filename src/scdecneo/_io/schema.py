"""Declarations of stored keys, so that the file format does not depend on the names of fields.

A field of a dataclass or a named tuple is stored if its annotation names its key::

    table: Annotated[pd.DataFrame, Stored("table", reset_index=True)]

A key never changes within a format version; `tests/io/test_stored_formats.py` holds that.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, get_type_hints


@dataclass(frozen=True)
class Stored:
    """The `key` of a field on disk. `reset_index` restores a table's row numbers, which files turn into text."""

    key: str
    reset_index: bool = False


@cache
def get_schema(record_type: type) -> dict[str, Stored]:
    """Return the declaration of each stored field of `record_type`, by field name."""
    return {
        name: metadata
        for name, annotation in get_type_hints(record_type, include_extras=True).items()
        for metadata in getattr(annotation, "__metadata__", ())
        if isinstance(metadata, Stored)
    }


def dump_record(record: Any) -> dict[str, Any]:
    """Return the stored fields of `record` by key."""
    record_type: type = type(record)
    return {entry.key: getattr(record, name) for name, entry in get_schema(record_type).items()}


def load_record[Record](record_type: type[Record], entries: Mapping[str, Any], **other_fields: Any) -> Record:
    """Build a record from its `entries` by key, and `other_fields` by name. An absent key keeps its default."""
    fields = {}
    for name, entry in get_schema(record_type).items():  # type: ignore[arg-type]
        if (value := entries.get(entry.key)) is not None:
            fields[name] = value.reset_index(drop=True) if entry.reset_index else value
    return record_type(**fields, **other_fields)
