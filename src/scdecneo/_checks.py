"""Checks of plain arguments, with messages that name the fix."""

import re
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher, get_close_matches
from numbers import Integral
from typing import Any

from ._text import format_names


def suggest_names(name: object, candidates: Iterable[object]) -> str:
    """Return a sentence with the candidates maximum similar to `name`, or else the first few of them."""
    names = [str(candidate) for candidate in candidates]
    name_by_lower = {candidate.lower(): candidate for candidate in names}
    query = str(name).lower()
    substring_matches = [lower for lower in name_by_lower if query in lower]
    matches = list(dict.fromkeys([*get_close_matches(query, name_by_lower, n=3), *substring_matches[:6]]))
    matches.sort(key=lambda lower: (-SequenceMatcher(None, lower, query).ratio(), lower))
    if matches:
        return f"Did you mean {format_names(name_by_lower[lower] for lower in matches)}?"
    return f"Available: {format_names(names)}."


def require_choice(argument: str, value: object, choices: Collection[str]) -> None:
    """Raise unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{argument}` is {value!r}; choose from {format_names(choices, max_count=30)}.")


def require_count(argument: str, value: object, minimum: int, maximum: int) -> None:
    """Raise unless `value` is an integer from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise ValueError(f"`{argument}` is {value!r}; pass a whole number from {minimum:,} to {maximum:,}.")


def ensure_list(value: Any) -> list[Any]:
    """Return an iterable as a list, and a string or scalar as a list of one item."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def normalize_column_name(name: object) -> str:
    """Reduce a column's name to lower-case letters and digits, so that 'Gene A' matches 'gene_a'."""
    return re.sub(r"[^a-z0-9]", "", str(name).lower())
