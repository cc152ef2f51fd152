"""The dot plot of all comberons, and the detailed page of one."""

import textwrap
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._comberons.discovery.combinations import SHOWN_PROGRAM_SIZE
from .._comberons.result import Comberons
from .._comberons.stored_analyses import AnalysisSelector, load_analyses, load_comberons
from .._comberons.tissue_result import build_combination_table
from .._docs import document_shared_parameters
from .._report.text.comberons import ComberonsText
from ._components import add_colorbar, add_size_legend, draw_dot_grid, draw_heatmap, draw_placeholder
from ._style import (
    BLUE,
    GRAY,
    LARGE_FONT,
    LIGHT_GRAY,
    MEDIUM_FONT,
    NEAR_BLACK,
    RED,
    escape_labels,
    escape_mathtext,
    get_figure,
    resolve_axes,
    scale_figure_size,
    scale_font_size,
    show_figure,
    style_axes,
)

# The approximate number of columns of the dot plot.
_DOT_PLOT_GENES = 70
_MAX_EVIDENCE_GENES = 25
# The dot plot of several cell types has more rows than this only to show the first comberon of each.
_MAX_TISSUE_ROWS = 36
_MAX_LABELED_SAMPLES = 30
# In square points, for a gene that all cells express.
_MAX_DOT_AREA = 110


class _DotRow(NamedTuple):
    """A row of the dot plot: the number of a `comberon` in a `result`."""

    result: Comberons
    comberon: int


@document_shared_parameters
def combinations(
    adata: AnnData,
    *,
    comberon: int | None = None,
    group: AnalysisSelector = None,
    key: str = "comberons",
    show: bool | None = None,
) -> Figure:
    """Draw all comberons as a dot plot, or the evidence for one.

    In the dot plot, colour is a gene's correlation with the comberon and size the fraction of cells that express it. A
    ring marks the comberon's own genes, and untrusted ones are in grey. Of long comberons the first genes are shown.
    Of several cell types it shows each one's first trusted comberons, with the genes that types share on the left.

    Parameters
    ----------
    {analysed}
    comberon
        A number from :func:`scdecneo.get.combinations`. One page then shows its genes' correlations, each sample,
        its program, and the cells in the order of their score.
    {group}
    {key}
    {show}
    """
    if comberon is not None:
        return show_figure(_draw_evidence(load_comberons(adata, key, group), comberon), show)
    analyses = load_analyses(adata, key, group)
    figure = _draw_cell_type(*analyses.values()) if len(analyses) == 1 else _draw_tissue(analyses)
    return show_figure(figure, show)


def _draw_cell_type(result: Comberons) -> Figure:
    table = result.combinations.table
    if table.empty:
        return draw_placeholder(resolve_axes(None, 6, 1), f"No comberon in {ComberonsText(result).cell_description}")
    rows = [_DotRow(result, comberon) for comberon in table["comberon"]]
    ax = _draw_dots(rows, _select_top_genes(rows), row_height=0.32)
    ax.set_yticks(range(len(table)), escape_labels(_format_row_label(row) for _, row in table.iterrows()))
    for label, is_trusted in zip(ax.get_yticklabels(), table["trusted"], strict=True):
        label.set_color(NEAR_BLACK if is_trusted else GRAY)
    ax.set_title(
        escape_mathtext(f"Comberons of {ComberonsText(result).cell_description}"),
        fontsize=scale_font_size(LARGE_FONT),
        loc="left",
    )
    return get_figure(ax)


def _draw_tissue(analyses: dict[str, Comberons]) -> Figure:
    trusted = build_combination_table(analyses).query("trusted")
    if trusted.empty:
        return draw_placeholder(resolve_axes(None, 6, 1), f"No trusted comberon in {len(analyses)} cell types")
    rank_in_group = trusted.groupby("group", sort=False).cumcount()
    table = trusted[(rank_in_group.rank(method="max") <= _MAX_TISSUE_ROWS) | (rank_in_group == 0)]
    rows = [_DotRow(analyses[row.group], row.comberon) for row in table.itertuples()]
    shared_comberons = trusted[trusted["shared_with"].map(bool)]
    n_groups_by_gene = shared_comberons.explode("genes").groupby("genes")["group"].nunique()
    genes = pd.Index(_select_top_genes(rows))
    is_shared = genes.isin(n_groups_by_gene.index[n_groups_by_gene > 1])
    ax = _draw_dots(rows, np.r_[genes[is_shared], genes[~is_shared]], row_height=0.19)
    labels = (f"{row['group'][:28]} {_format_row_label(row, max_lines=1)}" for _, row in table.iterrows())
    ax.set_yticks(range(len(table)), escape_labels(labels))
    for group_start in np.flatnonzero(rank_in_group[table.index] == 0)[1:]:
        ax.axhline(group_start - 0.5, color=LIGHT_GRAY, linewidth=0.6, zorder=0)
    if is_shared.any():
        ax.axvline(is_shared.sum() - 0.5, color=NEAR_BLACK, linewidth=0.8)
        ax.set_title("In comberons that cell types share", loc="left", fontsize=scale_font_size(MEDIUM_FONT))
        ax.set_title("" if is_shared.all() else "In a type's own", loc="right", fontsize=scale_font_size(MEDIUM_FONT))
    title = "Trusted comberons, each named by its program"
    if len(table) < len(trusted):
        title += f" ({len(table)} of {len(trusted)})"
    get_figure(ax).suptitle(title, fontsize=scale_font_size(LARGE_FONT))
    return get_figure(ax)


def _select_top_genes(rows: list[_DotRow]) -> np.ndarray:
    """Return the labels of the first genes of each comberon, without duplicates."""
    genes_per_row = max(2, round(_DOT_PLOT_GENES / len(rows) + 0.5))
    labels = [row.result.genes.labels[row.result.get_gene_indices(row.comberon)[:genes_per_row]] for row in rows]
    return pd.unique(np.concatenate(labels))


def _draw_dots(rows: list[_DotRow], genes: np.ndarray, row_height: float) -> Axes:
    """Draw a row of dots for each comberon, with none for a gene that its cells do not express."""
    row_tables = []
    for row_index, row in enumerate(rows):
        comberons = row.result.combinations
        comberon_index = comberons.row(row.comberon)
        gene_indices = row.result.genes.locate_exact(genes)
        columns = {
            "column": genes,
            "row": row_index,
            "value": comberons.correlation[comberon_index, gene_indices],
            "ring": comberons.inside[comberon_index, gene_indices],
            "area": _compute_dot_area(row.result.analysis.measures["fraction"][0][gene_indices]),
        }
        row_tables.append(pd.DataFrame(columns)[gene_indices >= 0])
    table = pd.concat(row_tables)
    ax = resolve_axes(None, 4.4 + 0.16 * max(len(genes), 12), 1.7 + row_height * max(len(rows), 3))
    limit = max(table["value"].abs().max(), 0.1)
    dots = draw_dot_grid(ax, pd.RangeIndex(len(rows)), pd.Index(genes), table, cmap="RdBu_r", vmin=-limit, vmax=limit)
    plt.setp(ax.get_xticklabels(), style="italic")
    add_colorbar(ax, dots, "Correlation")
    add_size_legend(ax, {f"{fraction:.0%}": _compute_dot_area(fraction) for fraction in (0.1, 0.5, 1)}, "Cells")
    return ax


def _compute_dot_area(expressing_fraction: np.ndarray | float) -> np.ndarray:
    return _MAX_DOT_AREA * np.maximum(expressing_fraction, 0.1)


def _format_row_label(row: pd.Series, max_lines: int = 2) -> str:
    description = row["artifact"] or row["name"] or ", ".join(row["program"][:3]) or row["subtype"] or "no program"
    return textwrap.fill(f"{row['comberon']}: {description}", 34, max_lines=max_lines, placeholder=" …")


def _draw_evidence(result: Comberons, comberon: int) -> Figure:
    genes = result.get_gene_indices(comberon)[:_MAX_EVIDENCE_GENES]
    comberons = result.combinations
    if not comberons.is_examined:
        raise ValueError("This result is from a version that kept no such evidence. Run `sd.tl.comberons` again.")
    figure, axes = plt.subplots(2, 2, figsize=scale_figure_size(10, 8.5), layout="constrained", width_ratios=(3, 2))
    pairs_ax, samples_ax, cells_ax, program_ax = map(style_axes, axes.ravel())
    summary = textwrap.fill(ComberonsText(result).describe_comberon(comberon), 135)
    figure.suptitle(escape_mathtext(summary), x=0.01, ha="left", fontsize=scale_font_size(MEDIUM_FONT + 0.5))

    labels = result.genes.labels[genes]
    correlations = result.analysis.coexpression.get_pair_correlations(genes)
    limit = np.abs(np.nan_to_num(correlations)).max() + 1e-9
    draw_heatmap(
        pairs_ax, pd.DataFrame(correlations, labels, labels), "Correlation", cmap="RdBu_r", vmin=-limit, vmax=limit
    )
    _draw_samples(samples_ax, comberons.samples[comberons.samples["comberon"] == comberon])
    _draw_detection(cells_ax, comberons.get_detection(comberon, genes), labels)
    _draw_program(program_ax, comberons.programs[comberons.programs["comberon"] == comberon][:SHOWN_PROGRAM_SIZE])
    titles = ("The genes, within samples and without depth", "Each sample", "The cells", "The program")
    for ax, title in zip(axes.ravel(), titles, strict=True):
        ax.set_title(title, fontsize=scale_font_size(LARGE_FONT - 1), loc="left")
    return figure


def _draw_samples(ax: Axes, table: pd.DataFrame) -> None:
    if table.empty:
        draw_placeholder(ax, "No sample has enough cells")
        return
    table = table.sort_values("coexpression")
    ax.barh(range(len(table)), table["coexpression"], color=np.where(table["coexpression"] > 0, RED, BLUE))
    labels = []
    if len(table) <= _MAX_LABELED_SAMPLES:
        labels = [f"{row.sample[:30]} ({row.n_cells:,} cells)" for row in table.itertuples()]
    ax.set_yticks(range(len(labels)), escape_labels(labels))
    ax.axvline(0, color=NEAR_BLACK, linewidth=0.6)
    ax.set(xlabel="Co-expression of the genes", ylim=(-1, len(table)))


def _draw_detection(ax: Axes, detection_by_score_bin: np.ndarray, labels: np.ndarray) -> None:
    extent = (0, 100, len(labels) - 0.5, -0.5)
    image = ax.imshow(detection_by_score_bin, aspect="auto", cmap="Greys", vmin=0, extent=extent)
    ax.set_yticks(range(len(labels)), escape_labels(labels))
    ax.set_xlabel("Cells by their score (percentile)")
    add_colorbar(ax, image, "Share of cells with the gene")


def _draw_program(ax: Axes, table: pd.DataFrame) -> None:
    if table.empty:
        draw_placeholder(ax, "No other gene follows it")
        return
    ax.barh(range(len(table)), table["correlation"], color=GRAY)
    ax.set_yticks(range(len(table)), escape_labels(table["gene"]), style="italic")
    ax.set(xlabel="Correlation with the comberon", ylim=(len(table), -1))
