"""Genes on a slide, in the cells that touch a type and in the others."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from .._io.exclusions import Exclusions
from .._io.input import Input
from .._io.slides import SlideLayout
from .._spatial.contrasts import CELLS_PER_TILE
from .._stats.counts import compute_depths, select_evenly_spaced
from .._stats.geometry import assign_tiles
from ._components import add_colorbar
from ._style import (
    BLUE,
    GRAY,
    LARGE_FONT,
    LIGHT_GRAY,
    MEDIUM_FONT,
    NEAR_BLACK,
    RED,
    SMALL_FONT,
    escape_mathtext,
    scale_figure_size,
    scale_font_size,
    style_axes,
)

_CELLS_IN_VIEW = 600
# The number of cells in contact that are tried as the center of the view.
_MAX_VIEW_CENTERS = 200
# The size of the subsample from which the bars are computed.
_MAX_CELLS = 50_000
_PANELS_PER_ROW = 3
# Cells with this many contacts or more form the last bar.
_MAX_CONTACT_BIN = 3


class _View(NamedTuple):
    """The x and y coordinates of the cells that are drawn, by type."""

    partner_points: np.ndarray
    neighbor_points: np.ndarray
    other_points: np.ndarray
    # For each of `partner_points`.
    is_in_contact: np.ndarray


def draw_on_tissue(
    inputs: Input,
    params: Mapping[str, Any],
    cell_types: Sequence[str],
    gene_indices: np.ndarray,
    gene_labels: Sequence[str],
) -> Figure:
    """Draw each gene in the cells of the first of `cell_types`, among the cells of the second."""
    partner, neighbor = cell_types
    # Results of format 3 may have taken the graph in `.obsp` although `spatial_key` named the coordinates.
    graph_match = re.match(r"\.obsp\['(.+)'\]", params["contacts"])
    spatial_key = graph_match[1] if graph_match else params["spatial_key"]
    layout = SlideLayout.from_input(inputs, spatial_key, params.get("radius"), None, Exclusions())
    labels = inputs.get_labels(cell_types)
    is_partner = np.asarray(labels == partner) & (layout.slides.codes >= 0)
    is_neighbor = np.asarray(labels == neighbor) & (layout.slides.codes >= 0)
    contact_counts = (layout.graph @ is_neighbor).astype(int)
    if not contact_counts[is_partner].any():
        raise ValueError(f"No {partner!r} cell touches a {neighbor!r} cell in this object. Use the one with all cells.")

    view_rows = _select_view_rows(layout, is_partner & (contact_counts > 0))
    partner_view_rows = view_rows[is_partner[view_rows]]
    view = _View(
        partner_points=layout.points[partner_view_rows, :2],
        neighbor_points=layout.points[view_rows[is_neighbor[view_rows]], :2],
        other_points=layout.points[view_rows[~is_partner[view_rows] & ~is_neighbor[view_rows]], :2],
        is_in_contact=contact_counts[partner_view_rows] > 0,
    )
    rows = np.union1d(np.flatnonzero(is_partner)[select_evenly_spaced(is_partner.sum(), _MAX_CELLS)], partner_view_rows)
    counts = inputs.matrix.take(rows)
    percentages = 100 * counts[:, gene_indices].toarray() / np.maximum(compute_depths(counts), 1)[:, None]
    tile_codes = assign_tiles(layout.points[rows], layout.slides.codes[rows], CELLS_PER_TILE)

    figure, panels = _create_panels(len(gene_labels))
    for (tissue_ax, bar_ax), gene_label, values in zip(panels, gene_labels, percentages.T, strict=True):
        color_limit = max(np.quantile(values, 0.98), values.max() / 10, 1e-9)
        _draw_view(tissue_ax, view, values[rows.searchsorted(partner_view_rows)], color_limit)
        tissue_ax.set_title(escape_mathtext(gene_label), style="italic", fontsize=scale_font_size(LARGE_FONT))
        # As in the test, cells are compared within their tiles.
        tile_means = pd.Series(values).groupby(tile_codes).transform("mean").to_numpy()
        _draw_contact_bars(style_axes(bar_ax), values - tile_means + values.mean(), contact_counts[rows], neighbor)
    figure.suptitle(
        escape_mathtext(f"{partner} (circles, ringed if touching) beside {neighbor} (triangles)"),
        fontsize=scale_font_size(MEDIUM_FONT + 0.5),
    )
    return figure


def _select_view_rows(layout: SlideLayout, is_in_contact: np.ndarray) -> np.ndarray:
    """Return the row indices of a square of one slide that has approximately the most cells in contact."""
    slide_rows = np.flatnonzero(layout.slides.codes == np.bincount(layout.slides.codes[is_in_contact]).argmax())
    points = layout.points[slide_rows]
    centers = np.flatnonzero(is_in_contact[slide_rows])
    centers = centers[select_evenly_spaced(len(centers), _MAX_VIEW_CENTERS)]
    neighbor_ranks = np.arange(min(_CELLS_IN_VIEW, len(slide_rows))) + 1
    _, squares = KDTree(points).query(points[centers], neighbor_ranks, p=np.inf)
    return slide_rows[squares[is_in_contact[slide_rows][squares].sum(axis=1).argmax()]]


def _create_panels(gene_count: int) -> tuple[Figure, list[tuple[Axes, Axes]]]:
    """Return a figure, and for each gene the axes of the tissue and of the bars below it."""
    row_count = math.ceil(gene_count / _PANELS_PER_ROW)
    column_count = min(gene_count, _PANELS_PER_ROW)
    figure, axes = plt.subplots(
        2 * row_count,
        column_count,
        figsize=scale_figure_size(max(3.7 * column_count, 5), 4.9 * row_count),
        height_ratios=[3, 1] * row_count,
        squeeze=False,
        layout="constrained",
    )
    panels = list(zip(axes[::2].ravel(), axes[1::2].ravel(), strict=True))
    for tissue_ax, bar_ax in panels[gene_count:]:
        tissue_ax.remove()
        bar_ax.remove()
    return figure, panels[:gene_count]


def _draw_view(ax: Axes, view: _View, partner_values: np.ndarray, color_limit: float) -> None:
    ax.scatter(view.other_points[:, 0], view.other_points[:, 1], s=7, color=LIGHT_GRAY, linewidths=0)
    ax.scatter(view.neighbor_points[:, 0], view.neighbor_points[:, 1], s=14, color=BLUE, marker="^", linewidths=0)
    markers = ax.scatter(
        view.partner_points[:, 0],
        view.partner_points[:, 1],
        s=24,
        c=partner_values,
        cmap="OrRd",
        vmin=0,
        vmax=color_limit,
        edgecolors=np.where(view.is_in_contact, NEAR_BLACK, LIGHT_GRAY).tolist(),
        linewidths=0.6,
    )
    add_colorbar(ax, markers, "% of the cell's counts")
    ax.set(aspect="equal")
    ax.set_axis_off()


def _draw_contact_bars(ax: Axes, values: np.ndarray, contact_counts: np.ndarray, neighbor: str) -> None:
    """Draw the mean of `values`, and its standard error, by the number of contacts with `neighbor`."""
    bins = np.minimum(contact_counts, _MAX_CONTACT_BIN)
    table = pd.Series(values).groupby(bins).agg(["mean", "sem", "size"]).fillna(0)
    ax.bar(table.index, table["mean"], yerr=table["sem"], color=np.where(table.index > 0, RED, GRAY), linewidth=0)
    tick_labels = []
    for contact_count, cell_count in table["size"].items():
        suffix = "+" if contact_count == _MAX_CONTACT_BIN else ""
        tick_labels.append(f"{contact_count}{suffix}\n({cell_count:,})")
    ax.set_xticks(table.index, tick_labels, fontsize=scale_font_size(SMALL_FONT))
    ax.set(xlabel=escape_mathtext(f"{neighbor} cells touched (cells)"), ylabel="Mean %, region\nevened out")
