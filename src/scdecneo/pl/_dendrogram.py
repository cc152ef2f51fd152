"""The dendrogram with its measures."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from mudata import MuData

from .._comberons.dendrogram.measures import MEASURES
from .._comberons.dendrogram.scoring import compute_moving_average
from .._comberons.result import Comberons
from .._comberons.stored_analyses import AnalysisSelector, load_comberons_for_plot, select_analyzed_modalities
from .._docs import document_shared_parameters
from .._io.cells import is_endothelial
from .._io.genes import Genes, resolve_gene_mask
from .._report.text.comberons import ComberonsText
from .._text import format_pvalue
from ._components import LINE_HEIGHT, draw_leaf_bars, draw_tree, get_peak_style, separate_positions
from ._style import (
    BLUE,
    GRAY,
    GREEN,
    LARGE_FONT,
    LIGHT_GRAY,
    NEAR_BLACK,
    ORANGE,
    PURPLE,
    RED,
    SKY_BLUE,
    SMALL_FONT,
    escape_mathtext,
    scale_figure_size,
    scale_font_size,
    show_figure,
    style_axes,
)

_WIDTH_INCHES = 8.5
_MARGINS_INCHES = 1.35
_POINTS_PER_INCH = 72
# The leaves that are shown on either side of a zoomed peak.
_ZOOM_MARGIN = 5
_MIN_FONT_SIZE = 5.0
_COMBERON_COLORS = (GREEN, PURPLE, ORANGE, SKY_BLUE, GRAY)


@document_shared_parameters
def dendrogram(
    data: AnnData | MuData,
    *,
    peak: int | None = None,
    highlight: Genes | None = "auto",
    heatmap: bool = False,
    figsize: tuple[float, float] | None = None,
    group: AnalysisSelector = None,
    key: str = "comberons",
    show: bool | None = None,
) -> Figure:
    """Draw the dendrogram, the measures along it, the combined score and the bootstrap frequency.

    The main peak is shaded red when it is supported, and hatched grey when it is not. Every trusted comberon has a
    line of marks, and its genes are named in its colour. Highlighted genes are blue, or have a dot if they are in one.

    Parameters
    ----------
    data
        Data that :func:`scdecneo.tl.comberons` has analysed. A MuData shows its species one above the other.
    peak
        Zoom in on this row of :func:`scdecneo.get.peaks`, with every gene named; 0 is the main comberon.
    highlight
        More genes to name: a list, a file, or ``"angiogenesis"`` for the known angiogenesis receptors, which
        is the default for endothelial cells.
    heatmap
        Also show the distance matrix A.
    figsize
        The size in inches.
    {group}
    {key}
    {show}
    """
    results = {
        name: load_comberons_for_plot(adata, key, group)
        for name, adata in select_analyzed_modalities(data, key).items()
    }
    leaf_ranges = [_get_visible_leaves(result, peak) for result in results.values()]
    panel_heights = [_get_panel_heights(result, heatmap) for result in results.values()]
    total_heights = [sum(heights.values()) + 0.9 for heights in panel_heights]
    width = _WIDTH_INCHES
    if peak is not None:
        width = max(width, _MARGINS_INCHES + max(map(len, leaf_ranges)) * _MIN_FONT_SIZE * 1.5 / _POINTS_PER_INCH)
    figure = plt.figure(figsize=figsize or scale_figure_size(width, sum(total_heights)), layout="constrained")
    figure.get_layout_engine().set(h_pad=0.02, hspace=0)  # type: ignore[union-attr, call-arg]
    grid = figure.add_gridspec(len(results), height_ratios=total_heights)
    for index, (modality, result) in enumerate(results.items()):
        heights = panel_heights[index]
        subgrid = grid[index].subgridspec(len(heights), 1, height_ratios=list(heights.values()))
        subplots: Any = subgrid.subplots(sharex=True)
        highlight_mask = _resolve_highlight(result, highlight)
        axes = dict(zip(heights, map(style_axes, np.ravel(subplots)), strict=True))
        _draw_panels(axes, result, modality, leaf_ranges[index], peak, highlight_mask)
    return show_figure(figure, show)


def _resolve_highlight(result: Comberons, highlight: Genes | None) -> np.ndarray:
    """Return the mask of the genes that `highlight` names."""
    if isinstance(highlight, str) and highlight == "auto":
        highlight = "angiogenesis" if all(map(is_endothelial, result.params["group"])) else None
    if highlight is None:
        return np.zeros(len(result.genes.names), bool)
    return resolve_gene_mask(highlight, result.genes, "highlight")


def _get_visible_leaves(result: Comberons, peak: int | None) -> range:
    n_genes = len(result.genes.names)
    if peak is None:
        return range(n_genes)
    result.validate_peak_index(peak)
    start, stop = result.calls.peaks[["start", "stop"]].iloc[peak]
    return range(max(0, start - _ZOOM_MARGIN), min(n_genes, stop + _ZOOM_MARGIN))


def _get_panel_heights(result: Comberons, has_heatmap: bool) -> dict[str, float]:
    """Return the height in inches of each panel, from the top down."""
    heights = {"tree": 1.0, "labels": 0.35 + 0.065 * min(20, max(map(len, result.genes.labels)))}
    if n_trusted := len(result.combinations.trusted):
        heights["comberons"] = 0.12 + 0.12 * n_trusted
    if has_heatmap:
        heights["heatmap"] = 3.2
    # The prefix keeps the name of a user's measure from colliding with that of another panel.
    for name in result.analysis.measures:
        heights[f"measure {name}"] = 0.62
    return heights | {"score": 0.85, "frequency": 0.62}


def _draw_panels(
    axes: dict[str, Axes], result: Comberons, modality: str, leaves: range, peak: int | None, highlight_mask: np.ndarray
) -> None:
    """Draw one `result`, zoomed in on `peak` unless that is None."""
    peak_index = peak or 0
    peak_row = result.calls.peaks.iloc[peak_index]
    is_supported = result.is_supported(peak_index)
    n_genes = len(highlight_mask)

    tree_ax = axes["tree"]
    peak_leaves = range(peak_row["start"], peak_row["stop"])
    draw_tree(tree_ax, result.analysis.linkage, highlighted_leaves=peak_leaves, color=RED if is_supported else GRAY)
    if peak is not None:
        distances = result.analysis.distances[leaves.start : leaves.stop, leaves.start : leaves.stop]
        tree_ax.set_ylim(0, min(tree_ax.get_ylim()[1], 2 * distances.max() + 1e-9))
    title = escape_mathtext(_format_title(result, modality, peak_index))
    tree_ax.set_title(
        title, fontsize=scale_font_size(LARGE_FONT - 1), loc="left", color=NEAR_BLACK if is_supported else GRAY
    )

    member_colors = np.full(n_genes, "", object)
    if "comberons" in axes:
        member_colors = _draw_comberon_markers(axes["comberons"], result)
    member_colors[result.get_member_mask(peak_index)] = RED
    label_mask = (member_colors != "") | highlight_mask if peak is None else np.isin(np.arange(n_genes), leaves)
    _draw_leaf_labels(axes["labels"], result, leaves, label_mask, member_colors, highlight_mask)

    if "heatmap" in axes:
        _draw_distances(axes["heatmap"], result.analysis.distances, leaves)
    for name in result.analysis.measures:
        _draw_measure(axes[f"measure {name}"], result, name)
    _draw_score(axes["score"], result, leaves)
    _draw_frequency(axes["frequency"], result, leaves, peak_index)
    for name, ax in axes.items():
        if name not in ("tree", "labels", "comberons", "heatmap"):
            ax.axvspan(peak_leaves.start - 0.5, peak_leaves.stop - 0.5, zorder=0, **get_peak_style(is_supported))


def _format_title(result: Comberons, modality: str, peak_index: int) -> str:
    peak_row = result.calls.peaks.iloc[peak_index]
    cells = f"{result.samples['n_target'].sum():,} {ComberonsText(result).target_name} cells"
    peak_name = f"Peak {peak_index}" if peak_index else "Main peak"
    if result.is_supported(peak_index):
        status = f"{result.get_member_mask(peak_index).sum()} members"
    else:
        status = peak_row["artifact"] or "not supported by the co-expression test"
    correlation = peak_row["coexpression"]
    if result.is_supported(peak_index):
        correlation = result.analysis.coexpression.test_gene_set(result.get_member_mask(peak_index)).mean_correlation
    test = f"mean correlation {correlation:.2f}, {format_pvalue(peak_row['pvalue'])}"
    title = f"{modality or result.genes.species}, {cells}\n{peak_name}: {status} ({test})"
    return title[0].upper() + title[1:]


def _set_panel_label(ax: Axes, text: str) -> None:
    ax.set_ylabel(escape_mathtext(text), rotation=0, ha="right", va="center", fontsize=scale_font_size(SMALL_FONT + 1))
    ax.yaxis.set_label_coords(-0.05, 0.5)


def _draw_comberon_markers(ax: Axes, result: Comberons) -> np.ndarray:
    """Draw a row of markers for each trusted comberon. Return each gene's color, or "" if it is in none."""
    trusted = result.combinations.trusted
    member_colors = np.full(len(result.genes.names), "", object)
    for row, comberon in reversed(list(enumerate(trusted))):
        genes = result.get_gene_indices(comberon)
        color = _COMBERON_COLORS[(comberon - 1) % len(_COMBERON_COLORS)] if comberon else RED
        member_colors[genes] = color
        ax.axhline(row, color=LIGHT_GRAY, linewidth=0.5, zorder=0)
        ax.scatter(genes, np.full(len(genes), row), s=28, marker="|", color=color, linewidths=1.4)
    ax.set_yticks(range(len(trusted)), map(str, trusted), fontsize=scale_font_size(SMALL_FONT - 1))
    ax.set_ylim(len(trusted) - 0.3, -0.7)
    _set_panel_label(ax, "Comberon")
    return member_colors


def _draw_leaf_labels(
    ax: Axes,
    result: Comberons,
    leaves: range,
    label_mask: np.ndarray,
    member_colors: np.ndarray,
    highlight_mask: np.ndarray,
) -> None:
    """Label the genes in `label_mask` without overlap, and connect each label to its leaf."""
    width_points = _POINTS_PER_INCH * (ax.figure.get_figwidth() / scale_font_size(1) - _MARGINS_INCHES)  # type: ignore[union-attr]
    # If not all labels fit at `_MIN_FONT_SIZE`, those of members and then of the most frequent genes are kept.
    max_labels = int(width_points / (LINE_HEIGHT * _MIN_FONT_SIZE))
    genes = result.rank_genes(label_mask)
    genes = np.sort(genes[np.argsort(member_colors[genes] == "", kind="stable")][:max_labels])
    font_size = min(SMALL_FONT, width_points / (LINE_HEIGHT * max(1, len(genes))))
    min_gap = LINE_HEIGHT * font_size * len(leaves) / width_points
    positions = separate_positions(genes.astype(float), min_gap, leaves.start - 0.5, leaves.stop - 0.5)
    colors = [member_colors[gene] or (BLUE if highlight_mask[gene] else NEAR_BLACK) for gene in genes]
    connectors: Any = [
        [(gene, 1), (gene, 0.93), (x, 0.72), (x, 0.68)] for gene, x in zip(genes, positions, strict=True)
    ]
    ax.add_collection(LineCollection(connectors, colors=colors, linewidths=0.4), autolim=False)
    for gene, x, color in zip(genes, positions, colors, strict=True):
        text = escape_mathtext(result.genes.labels[gene])
        if member_colors[gene] and highlight_mask[gene]:
            text += " •"
        label = ax.text(
            x,
            0.66,
            text,
            rotation=90,
            ha="center",
            va="top",
            fontsize=scale_font_size(font_size),
            color=color,
            style="italic",
        )
        label.set_in_layout(False)
    if (highlight_mask & label_mask).any():
        ax.text(
            -0.05,
            0.45,
            "known (•)",
            transform=ax.transAxes,
            ha="right",
            va="center",
            fontsize=scale_font_size(SMALL_FONT),
            color=BLUE,
        )
    ax.set_ylim(0, 1)
    ax.set_axis_off()


def _draw_distances(ax: Axes, distances: np.ndarray, leaves: range) -> None:
    visible = distances[leaves.start : leaves.stop, leaves.start : leaves.stop]
    vmin, vmax = np.percentile(visible[np.triu_indices(len(visible), 1)], [1, 99])
    left = leaves.start - 0.5
    right = leaves.stop - 0.5
    image = ax.imshow(visible, cmap="magma_r", vmin=vmin, vmax=vmax, aspect="auto", extent=(left, right, right, left))
    colorbar = ax.figure.colorbar(image, cax=ax.inset_axes((-0.04, 0.25, 0.015, 0.5)), ticklocation="left")
    colorbar.set_label("Distance", fontsize=scale_font_size(SMALL_FONT + 1))
    colorbar.ax.tick_params(labelsize=scale_font_size(SMALL_FONT))
    ax.set_yticks([])


def _draw_measure(ax: Axes, result: Comberons, name: str) -> None:
    values = result.analysis.measures[name][0]
    y_max = 1.05 * max(np.nan_to_num(values).max(), 1e-9)
    draw_leaf_bars(ax, np.where(np.isnan(values), y_max, 0), LIGHT_GRAY)
    draw_leaf_bars(ax, values, SKY_BLUE)
    ax.plot(compute_moving_average(values, result.method.window), color=ORANGE, linewidth=1.3)
    if name == "conservation":
        baseline = compute_moving_average(result.conservation_columns["conservation_baseline"], result.method.window)
        ax.plot(baseline, color=NEAR_BLACK, linewidth=0.8, linestyle="--")
        legend = "dashed: from detection alone; grey: no homolog analysed"
        ax.text(1, 1, legend, transform=ax.transAxes, ha="right", va="top", fontsize=scale_font_size(SMALL_FONT - 1))
        y_max *= 1.3
    ax.set_ylim(0, y_max)
    label = MEASURES[name].title.replace(" ", "\n") if name in MEASURES else name
    if name in result.analysis.excluded_measures:
        label += "\n(noise, not used)"
    _set_panel_label(ax, label)


def _draw_score(ax: Axes, result: Comberons, leaves: range) -> None:
    score = result.calls.scores[0]
    draw_leaf_bars(ax, score, LIGHT_GRAY)
    ax.plot(score, color=NEAR_BLACK, linewidth=1.2)
    for peak in result.calls.peaks.query("supported").itertuples():
        summit = peak.start + score[peak.start : peak.stop].argmax()
        if peak.Index and summit in leaves:
            ax.axvspan(peak.start - 0.5, peak.stop - 0.5, zorder=0, **get_peak_style(is_supported=True, alpha=0.07))
            y = score[summit] + 0.03 * score.max()
            ax.text(
                summit,
                y,
                f"peak {peak.Index}",
                ha="center",
                va="bottom",
                fontsize=scale_font_size(SMALL_FONT - 0.5),
                color=RED,
            )
    ax.set_ylim(0, 1.22 * max(score.max(), 1e-9))
    ax.set_yticks([])
    _set_panel_label(ax, "Combined\nscore")


def _draw_frequency(ax: Axes, result: Comberons, leaves: range, peak_index: int) -> None:
    frequency = result.calls.frequencies[peak_index]
    draw_leaf_bars(ax, frequency, GRAY)
    draw_leaf_bars(ax, np.where(result.get_member_mask(peak_index), frequency, 0), RED)
    ax.axhline(result.method.min_frequency, color=NEAR_BLACK, linewidth=0.5, linestyle=":")
    ax.set(ylim=(0, 1.05), yticks=[0, 0.5, 1], xlim=(leaves.start - 0.5, leaves.stop - 0.5))
    ax.set_xlabel(f"{ComberonsText(result).gene_noun.capitalize()} in dendrogram order")
    _set_panel_label(ax, "Bootstrap\nfrequency")
