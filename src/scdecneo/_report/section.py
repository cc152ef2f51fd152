"""What the report and the command line show of one result."""

import io
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import pandas as pd
from anndata import AnnData
from matplotlib.backends.backend_agg import FigureCanvasAgg
from mudata import MuData

from .. import _log, pl
from .._comberons.species.result import SpeciesComparison
from .._io.result import Result
from .._text import join_names
from ..pl._style import RED, SMALL_FONT, scale_font_size
from .text import TEXT_BY_RESULT_TYPE, describe_result
from .text.base import Plot, ResultText

_DPI = 150
ONE_DONOR = "One donor, or donors not told apart: this may not hold in others."


@dataclass(frozen=True)
class Section:
    """One stored result, with its tables and its figures as PNG. `name` is the start of its files' names."""

    result: Result
    text: ResultText[Any]
    modality: str
    name: str
    title: str
    tables: dict[str, pd.DataFrame]
    figures: dict[str, bytes]
    # Why each figure that the object no longer allows is left out, by name.
    omitted_figures: dict[str, str]


class _StoredResult(NamedTuple):
    """A result, and the modality, object and key that hold it."""

    result: Result
    modality: str
    data: Any
    key: str


def collect_sections(data: AnnData | MuData) -> list[Section]:
    """Return a section for each stored result that is up to date."""
    stored_results = [
        _StoredResult(result_type.load(holder, key), modality, holder, key)
        for result_type, text_type in TEXT_BY_RESULT_TYPE.items()
        if text_type.title
        for modality, holder, key in result_type.iter_stored_results(data)
    ]
    if not stored_results:
        raise ValueError("There is no result to report. Run an analysis such as `sd.tl.comberons` first.")
    # A result that reads no samples, such as a test on comberons, goes by the others of its modality.
    max_donors: dict[str, int] = {}
    for stored in stored_results:
        max_donors[stored.modality] = max(stored.result.n_donors or 0, max_donors.get(stored.modality, 0))
    return [
        _build_section(stored, has_one_donor=(stored.result.n_donors or max_donors[stored.modality]) == 1)
        for stored in stored_results
    ]


def _build_section(stored: _StoredResult, has_one_donor: bool) -> Section:
    result = stored.result
    text = describe_result(result)
    stem = stored.key
    if isinstance(result, SpeciesComparison):
        stem = "conserved" if stored.key == "comberons" else f"{stored.key}_conserved"
    qualifiers = ", ".join(filter(None, (stored.modality, None if stem == result.kind else stem)))

    figures = {}
    omitted_figures = {}
    for name, plot in text.select_figures(stored.data).items():
        if plot is None:
            continue
        try:
            figures[name] = _render_figure(plot, stored.data, stored.key, has_one_donor)
        except (ValueError, KeyError) as error:
            if not plot.reads_cells:
                raise
            omitted_figures[name] = str(error.args[0])
            _log.warning(f"the report leaves out `sd.pl.{plot.function}`. {omitted_figures[name]}")
    return Section(
        result,
        text,
        stored.modality,
        name="_".join(filter(None, (stored.modality, stem))),
        title=f"{text.title} ({qualifiers})" if qualifiers else text.title,
        tables={name: result.get_table(name) for name in result.get_tables() if name not in text.unreported},
        figures=figures,
        omitted_figures=omitted_figures,
    )


def _render_figure(plot: Plot, data: Any, key: str, has_one_donor: bool) -> bytes:
    """Return the figure as PNG."""
    with plt.ioff():
        figure = getattr(pl, plot.function)(data, key=key, **plot.options).figure
    if has_one_donor:
        figure.supxlabel(ONE_DONOR, x=0.01, ha="left", fontsize=scale_font_size(SMALL_FONT), color=RED)
    figure.set(dpi=_DPI / scale_font_size(1), facecolor="white")
    buffer = io.BytesIO()
    # `savefig` would draw everything twice.
    FigureCanvasAgg(figure).print_png(buffer, pil_kwargs={"compress_level": 3})
    plt.close(figure)
    return buffer.getvalue()


def flatten_table(table: pd.DataFrame, max_list_length: int = 1_000_000) -> pd.DataFrame:
    """Return the table with any index of names as a column, and lists of genes as text."""
    if not pd.api.types.is_integer_dtype(table.index) or table.index.name:
        table = table.reset_index(names=table.index.name or "gene", allow_duplicates=True)

    def format_list(value: Any) -> Any:
        if not isinstance(value, list):
            return value
        return join_names(value, max_list_length) if value else ""

    return table.map(format_list)
