"""Render the sections of a report as one HTML page."""

import re
from base64 import b64encode
from collections.abc import Mapping
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from platform import python_version
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from jinja2 import Environment, PackageLoader
from mudata import MuData

from .._io.atomic import write_file_atomically
from .._text import join_names
from .descriptions import describe_settings, get_description
from .section import Section, collect_sections, flatten_table

_MAX_ROWS = 100
_MAX_COLUMNS = 40
# A long table is sorted by the first of these columns that it has, so that truncation keeps its findings.
_DECISION_COLUMNS = ("significant", "trusted", "member", "conserved", "supported")
_HEADINGS = {
    "pvalue": "p-value",
    "qvalue": "q-value",
    "log2fc": "log2 change",
    "n": "number of",
    "artifact": "artefact",
}
_PACKAGES = ("scdecneo", "anndata", "mudata", "scanpy", "numpy", "scipy", "pandas", "numba")


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{name}: {_format_value(item)}" for name, item in value.items()) or "none"
    if isinstance(value, np.ndarray | list):
        return join_names(map(_format_value, value), 30)
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else format(value, ",.0f" if abs(float(value)) >= 1000 else ".3g")
    return "" if pd.isna(value) else str(value)


def _split_sentences(finding: str) -> list[str]:
    return re.split(r"(?<=\.) (?=[A-Z\d])", finding)


def _format_heading(column: object) -> str:
    return " ".join(_HEADINGS.get(word, word) for word in str(column).split("_"))


def _truncate_table(table: pd.DataFrame) -> pd.DataFrame:
    if len(table) > _MAX_ROWS:
        sort_columns = [name for name in _DECISION_COLUMNS if name in table][:1]
        table = table.sort_values(sort_columns, ascending=False, kind="stable")
    table = flatten_table(table.iloc[:_MAX_ROWS, :_MAX_COLUMNS], 8)
    return table.replace({name: {0: "< 1e-300"} for name in ("pvalue", "qvalue") if name in table})


def _group_columns_by_description(kind: str, table_name: str, table: pd.DataFrame) -> dict[str, list[str]]:
    columns_by_description: dict[str, list[str]] = {}
    for column in map(str, table.columns):
        description = get_description("columns", kind, f"{table_name}.{column}", column)
        columns_by_description.setdefault(description, []).append(column)
    return columns_by_description


def _build_overview(sections: list[Section]) -> pd.DataFrame:
    """Return one row per cell type with the findings of all results. Of two results of one kind, the first is used."""
    rows: dict[str, dict[str, Any]] = {}
    for section in sections:
        for cell_type, findings in section.text.summarize_cell_types().iterrows():
            label = f"{cell_type} ({section.modality})" if section.modality else str(cell_type)
            row = rows.setdefault(label, {})
            for column, value in findings.dropna().to_dict().items():
                row.setdefault(column, value)
    return pd.DataFrame.from_dict(rows, orient="index", dtype=object)


def render_page(sections: list[Section]) -> str:
    """Return the page. Everything from the data is escaped."""
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "format_value": _format_value,
        "base64": lambda image: b64encode(image).decode(),
        "truncate_table": _truncate_table,
        "split_sentences": _split_sentences,
        "format_heading": _format_heading,
    }
    return environment.get_template("page.html").render(
        sections=sections,
        overview=_build_overview(sections),
        get_description=get_description,
        group_columns_by_description=_group_columns_by_description,
        describe_settings=describe_settings,
        methods=" ".join(dict.fromkeys(section.text.methods for section in sections)),
        versions={"Python": python_version()} | {name: version(name) for name in _PACKAGES},
        papers={section.text.paper for section in sections},
    )


def report(data: AnnData | MuData, path: str | PathLike[str]) -> Path:
    """Write one self-contained HTML file for all the analyses that `data` holds.

    It is written for a collaborator: a summary, each finding in plain words, figures, tables with every column
    explained, the settings and versions, a methods paragraph, and what to cite.

    Parameters
    ----------
    data
        An AnnData or MuData with at least one result.
    path
        The file to write, ending in ``.html``. An existing one is replaced atomically.

    Returns
    -------
    The path.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is an HTML file, so its name must end in '.html'; {path.name!r} does not.")
    page = render_page(collect_sections(data))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file_atomically(path, page.encode())
    return path
