"""Convert the values of options to the arguments of the Python API."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any

import click

from .._checks import suggest_names
from .._comberons.parameters import Method
from .._text import format_argument

# The options that accept MODALITY=VALUE, by whether they take one value or several per modality.
_SINGLE_VALUE_OPTIONS = ("groupby", "layer", "gene_symbols", "species")
_DESIGN_OPTIONS = ("sample_key", "donor_key", "section_key")
_MULTIPLE_VALUE_OPTIONS = (*_DESIGN_OPTIONS, "group", "sender", "receiver", "modality")


def convert_options(option_values: Mapping[str, Any], modalities: Sequence[str]) -> dict[str, Any]:
    """Return the keyword arguments for the options that were passed. `modalities` is empty for an AnnData."""
    arguments = {name: value for name, value in option_values.items() if value not in (None, ())}
    for name in (*_SINGLE_VALUE_OPTIONS, *_MULTIPLE_VALUE_OPTIONS):
        if name in arguments:
            arguments[name] = _parse_modality_values(name, arguments[name], modalities)
    if arguments.get("network") in ("None", "none"):
        arguments["network"] = None
    if arguments.get("paired_by") == "False":
        arguments["paired_by"] = False
    if "method" in arguments:
        arguments["method"] = _parse_method(arguments["method"])
    return arguments


def _parse_modality_values(name: str, texts: Sequence[str], modalities: Sequence[str]) -> Any:
    """Return the value of option `name`, or a mapping by modality if some of its `texts` are MODALITY=VALUE."""
    default_values = []
    values_by_modality: dict[str, list[str]] = {}
    for text in texts:
        modality, _, value = text.partition("=")
        if value and modality in modalities:
            values_by_modality.setdefault(modality, []).append(value)
        else:
            default_values.append(text)
    if not values_by_modality:
        return _collapse_values(name, default_values)
    argument = {}
    for modality in modalities:
        if values := values_by_modality.get(modality, default_values):
            argument[modality] = _collapse_values(name, values)
    return argument


def _collapse_values(name: str, values: list[str]) -> list[str] | str | bool:
    """Return the only element of `values`, or the list if option `name` takes several."""
    if len(values) > 1:
        if name in _SINGLE_VALUE_OPTIONS:
            raise ValueError(f"{format_argument(name)} is given {len(values)} times; give it once.")
        return values
    if name in _DESIGN_OPTIONS and values[0] == "False":
        return False
    return values[0]


def _parse_method(texts: Sequence[str]) -> Method:
    """Build a `Method` from NAME=VALUE `texts`. A value is parsed as a Boolean or as JSON, or else stays a string."""
    field_types = {field.name: field.type for field in fields(Method)}
    settings: dict[str, Any] = {}
    for text in texts:
        name, _, value = text.partition("=")
        if name not in field_types:
            raise ValueError(f"There is no setting {name!r}. {suggest_names(name, field_types)}")
        settings[name] = value
        with suppress(ValueError, click.BadParameter):
            settings[name] = click.BOOL(value) if field_types[name] is bool else json.loads(value)
    return Method(**settings)
