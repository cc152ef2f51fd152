"""The heatmap of one sender's ligands against one receiver's receptors."""

from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from .._communication.parameters import DEFAULT_THRESHOLDS
from .._communication.result import Communication, Margin
from .._text import format_pvalue
from ._components import LINE_HEIGHT, add_colorbar, draw_label_column, draw_leaf_bars, draw_tree
from ._style import (
    BLUE,
    GRAY,
    LARGE_FONT,
    NEAR_BLACK,
    RED,
    SKY_BLUE,
    SMALL_FONT,
    escape_labels,
    escape_mathtext,
    scale_figure_size,
    scale_font_size,
    style_axes,
)

_POINTS_PER_INCH = 72
# Font sizes of gene labels, in points. A zoomed figure grows until every gene has a label of `_ZOOM_FONT_SIZE`.
_MIN_FONT_SIZE = 5.5
_ZOOM_FONT_SIZE = 6
# Width and height, in inches.
_FIGURE_SIZE = np.array([9, 7.4])
_MIN_ZOOM_SIZE = np.array([7, 5.5])
_MAX_ZOOM_SIZE = np.array([14, 14])
_ZOOM_MARGINS = np.array([2.6, 2.0])
# The height that is available for the labels of pairs beside a whole map, in points.
_LABEL_COLUMN_HEIGHT = 330
# Gray below `DEFAULT_THRESHOLDS.min_pixel_value`, so that only the regions are colored.
_COLORMAP = LinearSegmentedColormap.from_list(
    "map",
    [
        (0, "white"),
        (DEFAULT_THRESHOLDS.min_pixel_value - 1e-3, "#D5D9DE"),
        (DEFAULT_THRESHOLDS.min_pixel_value, "#FDB863"),
        (0.75, "#E3421B"),
        (1, "#67000D"),
    ],
)


class _Region(NamedTuple):
    """A `record` of the table of regions, its ligand `rows` and receptor `columns`, and its known `pairs` by score."""

    record: pd.Series
    rows: range
    columns: range
    pairs: pd.DataFrame


def draw_map(
    result: Communication, sender: object, receiver: object, region_index: int | None, max_labels: int
) -> Figure:
    """Draw the whole map with its top region outlined, or only the region at `region_index`."""
    ligands = result.get_margin("sender", sender)
    receptors = result.get_margin("receiver", receiver)
    values = result.compute_map(ligands.name, receptors.name)
    region = None
    if region_index is not None or len(result.select_rows("regions", ligands.name, receptors.name)):
        region = _read_region(result, ligands.name, receptors.name, region_index or 0)

    if region is not None and region_index is not None:
        figure = _draw_zoomed_map(values, ligands, receptors, region, max_labels)
    else:
        figure = _draw_whole_map(values, ligands, receptors, region, max_labels)
    figure.suptitle(
        escape_mathtext(_format_title(result, ligands.name, receptors.name, region)),
        fontsize=scale_font_size(LARGE_FONT),
    )
    return figure


def _read_region(result: Communication, sender: str, receiver: str, index: int) -> _Region:
    record = result.get_region(index, sender, receiver)[0]
    rows = range(record["ligand_start"], record["ligand_stop"])
    columns = range(record["receptor_start"], record["receptor_stop"])
    pairs = result.select_rows("pairs", sender, receiver).sort_values("score", ascending=False, kind="stable")
    is_in_region = pairs["ligand_place"].isin(rows) & pairs["receptor_place"].isin(columns)
    return _Region(record, rows, columns, pairs[is_in_region])


def _draw_whole_map(
    values: np.ndarray, ligands: Margin, receptors: Margin, region: _Region | None, max_labels: int
) -> Figure:
    figure = plt.figure(figsize=scale_figure_size(*_FIGURE_SIZE), layout="constrained")
    ax = _add_axes_with_dendrograms(figure, ligands, receptors)
    _draw_values(ax, values, receptors.name)
    if region is not None:
        is_supported = region.record["supported"]
        outline = Rectangle(
            (region.columns.start - 0.5, region.rows.start - 0.5),
            len(region.columns),
            len(region.rows),
            fill=False,
            linewidth=1.2,
            edgecolor=NEAR_BLACK if is_supported else GRAY,
            linestyle="-" if is_supported else "--",
        )
        ax.add_patch(outline)
        _draw_known_pairs(ax, region.pairs, max_labels, marker_area=5, column_height=_LABEL_COLUMN_HEIGHT)
    return figure


def _draw_zoomed_map(
    values: np.ndarray, ligands: Margin, receptors: Margin, region: _Region, max_labels: int
) -> Figure:
    label_extent = np.array([len(region.columns), len(region.rows)]) * LINE_HEIGHT * _ZOOM_FONT_SIZE / _POINTS_PER_INCH
    size = np.clip(_ZOOM_MARGINS + label_extent, _MIN_ZOOM_SIZE, _MAX_ZOOM_SIZE)
    width_points, height_points = _POINTS_PER_INCH * (size - _ZOOM_MARGINS)
    figure = plt.figure(figsize=scale_figure_size(*size), layout="constrained")
    ax = style_axes(figure.add_subplot())
    _draw_values(ax, values, receptors.name)
    ax.set_xlim(region.columns.start - 0.5, region.columns.stop - 0.5)
    ax.set_ylim(region.rows.stop - 0.5, region.rows.start - 0.5)
    ax.set_ylabel(escape_mathtext(f"Ligands of {ligands.name}"))
    _set_gene_ticks(ax.xaxis, receptors, region.columns, region.pairs["receptor_place"], width_points, rotation=90)
    _set_gene_ticks(ax.yaxis, ligands, region.rows, region.pairs["ligand_place"], height_points, rotation=0)
    _draw_known_pairs(ax, region.pairs, max_labels, marker_area=16, column_height=height_points)
    return figure


def _draw_values(ax: Axes, values: np.ndarray, receiver: str) -> None:
    image = ax.imshow(values, cmap=_COLORMAP, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    ax.spines[:].set_visible(True)
    add_colorbar(ax, image, "Mean of score and known pairs among neighbours", location="bottom")
    ax.set(xlabel=escape_mathtext(f"Receptors of {receiver}"), xticks=[], yticks=[])


def _draw_known_pairs(ax: Axes, pairs: pd.DataFrame, max_labels: int, marker_area: float, column_height: float) -> None:
    """Mark all `pairs`, and label the first `max_labels` in a column of `column_height` points."""
    positions = pairs[["receptor_place", "ligand_place"]].to_numpy()
    ax.scatter(positions[:, 0], positions[:, 1], s=marker_area, color=BLUE, linewidth=0)
    labels = pairs["label"].head(max_labels).tolist()
    draw_label_column(ax, positions[:max_labels], labels, [NEAR_BLACK] * len(labels), height_points=column_height)


def _format_title(result: Communication, sender: str, receiver: str, region: _Region | None) -> str:
    test = result.select_rows("tests", sender, receiver).iloc[0]
    correlation = f"r = {test['statistic']:.2f}, {format_pvalue(test['pvalue'])}"
    if region is None:
        region_text = "No dense region"
    else:
        region_text = f"Region {region.record['region']}: {format_pvalue(region.record['pvalue'])}"
        if not region.record["supported"]:
            region_text += ", not supported"
    return f"{sender} → {receiver}\nScore against known pairs: {correlation}. {region_text}"


def _add_axes_with_dendrograms(figure: Figure, ligands: Margin, receptors: Margin) -> Axes:
    """Draw the dendrogram and the scores of both sides, and return the empty Axes of the map."""
    grid = figure.add_gridspec(3, 3, width_ratios=[0.7, 0.5, 6], height_ratios=[0.7, 0.5, 6], wspace=0, hspace=0)
    ax = style_axes(figure.add_subplot(grid[2, 2]))
    draw_tree(figure.add_subplot(grid[0, 2], sharex=ax), receptors.linkage)
    ligand_tree_ax = figure.add_subplot(grid[2, 0], sharey=ax)
    draw_tree(ligand_tree_ax, ligands.linkage, horizontal=True)
    ligand_tree_ax.text(
        -0.1,
        0.5,
        escape_mathtext(f"Ligands of {ligands.name}"),
        transform=ligand_tree_ax.transAxes,
        rotation=90,
        ha="right",
        va="center",
        fontsize=scale_font_size(SMALL_FONT + 1.5),
    )
    receptor_score_ax = figure.add_subplot(grid[1, 2], sharex=ax)
    _draw_scores(receptor_score_ax, receptors, is_horizontal=False)
    receptor_score_ax.text(
        1.04,
        0.5,
        "score (red: members)",
        transform=receptor_score_ax.transAxes,
        va="center",
        fontsize=scale_font_size(SMALL_FONT),
    )
    _draw_scores(figure.add_subplot(grid[2, 1], sharey=ax), ligands, is_horizontal=True)
    return ax


def _draw_scores(ax: Axes, margin: Margin, *, is_horizontal: bool) -> None:
    """Draw each gene's score as a bar, which is red for members of the comberon."""
    scores = margin.table["score"].to_numpy()
    draw_leaf_bars(ax, scores, SKY_BLUE, horizontal=is_horizontal)
    draw_leaf_bars(ax, np.where(margin.table["member"].to_numpy(), scores, 0), RED, horizontal=is_horizontal)
    ax.xaxis.set_inverted(is_horizontal)
    ax.set_axis_off()


def _set_gene_ticks(
    axis: Axis, margin: Margin, visible_indices: range, paired_indices: pd.Series, length_points: float, rotation: int
) -> None:
    """Label as many of the `visible_indices` as fit without overlap, with priority for the `paired_indices`."""
    font_size = float(np.clip(length_points / (LINE_HEIGHT * len(visible_indices)), _MIN_FONT_SIZE, SMALL_FONT))
    min_distance = np.ceil(LINE_HEIGHT * font_size * len(visible_indices) / length_points - 1e-6)
    ticks: list[int] = []
    for index in [*paired_indices, *visible_indices]:
        if all(abs(index - tick) >= min_distance for tick in ticks):
            ticks.append(index)
    labels = escape_labels(margin.genes.labels[ticks])
    axis.set_ticks(ticks, labels, fontsize=scale_font_size(font_size), rotation=rotation, style="italic")
