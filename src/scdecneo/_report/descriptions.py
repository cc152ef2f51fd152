"""Look up the descriptions of tables, columns, figures and settings in `descriptions.toml`."""

import tomllib
from collections.abc import Mapping
from dataclasses import asdict
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .._comberons.parameters import Method

DEFAULT_DESCRIPTION = "A measure that the analyst added."


@cache
def _load_descriptions() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("descriptions.toml").read_text(encoding="utf-8"))


def get_description(category: str, kind: str, *names: str) -> str:
    """Return the description of the first of `names` that has one, in ``columns``, ``tables`` or ``figures``.

    Entries of the result's `kind` take precedence over general entries, and those over the kind's wildcard patterns.
    """
    general_entries = _load_descriptions()[category]
    kind_entries = general_entries[kind] if isinstance(general_entries.get(kind), dict) else {}
    for entries in (kind_entries, general_entries):
        for name in names:
            if isinstance(entries.get(name), str):
                return entries[name]
    for name in names:
        for pattern, description in kind_entries.items():
            if fnmatchcase(name, pattern):
                return description
    return DEFAULT_DESCRIPTION


def describe_settings(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `params` that the report shows, by label. Fields of `Method` appear only if they are not default."""
    descriptions = _load_descriptions()
    defaults = asdict(Method())
    settings: dict[str, Any] = {}
    for name, label in descriptions["settings"].items():
        value = params.get(name)
        if isinstance(value, Mapping):
            for field, field_value in value.items():
                if field_value != defaults[field]:
                    settings[descriptions["method"][field]] = field_value
        elif value is not None:
            value_labels = descriptions["values"].get(name, {})
            settings[label] = [value_labels.get(item, item) for item in np.atleast_1d(value).tolist()]
    return settings
