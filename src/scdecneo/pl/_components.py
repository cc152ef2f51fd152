"""Components of several plots: trees, bars, heatmaps, dot grids, legends and non-overlapping labels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.optimize import isotonic_regression

from ._style import (
    GRAY,
    MEDIUM_FONT,
    NEAR_BLACK,
    RED,
    SMALL_FONT,
    escape_labels,
    escape_mathtext,
    get_figure,
    scale_font_size,
)

# The height of a line of text, as a multiple of its font size.
LINE_HEIGHT = 1.25
# The weights of red, green and blue in relative luminance.
_LUMINANCE = np.array([0.21, 0.72, 0.07])


def draw_tree(
    ax: Axes, linkage: np.ndarray, *, horizontal: bool = False, highlighted_leaves: range = range(0), color: str = RED
) -> None:
    """Draw a `linkage` whose leaves are numbered in order, with the subtrees of `highlighted_leaves` in `color`."""
    n_leaves = len(linkage) + 1
    positions = np.concatenate([np.arange(n_leaves), np.zeros(n_leaves - 1)])
    heights = np.concatenate([np.zeros(n_leaves), linkage[:, 2]])
    is_highlighted = np.isin(np.arange(2 * n_leaves - 1), highlighted_leaves)
    lines = []
    colors = []
    for node, (left, right) in enumerate(linkage[:, :2].astype(int), start=n_leaves):
        positions[node] = (positions[left] + positions[right]) / 2
        is_highlighted[node] = is_highlighted[left] and is_highlighted[right]
        corners = np.column_stack([positions[[left, left, right, right]], heights[[left, node, node, right]]])
        lines.append(corners[:, ::-1] if horizontal else corners)
        colors.append(color if is_highlighted[node] else NEAR_BLACK)
    ax.add_collection(LineCollection(lines, colors=colors, linewidths=0.4 if n_leaves > 100 else 0.8), autolim=False)
    height_limit = 1.02 * max(heights.max(), 1e-9)
    if horizontal:
        ax.set_xlim(height_limit, 0)
    else:
        ax.set_ylim(0, height_limit)
    ax.set_axis_off()


def separate_positions(positions: np.ndarray, min_gap: float, lower: float, upper: float) -> np.ndarray:
    """Shift sorted `positions` by the least squared distance so that they are `min_gap` apart and within the bounds."""
    if not len(positions):
        return positions
    offsets = min_gap * np.arange(len(positions))
    monotonic = isotonic_regression(positions - offsets).x
    return np.clip(monotonic, lower + min_gap / 2, upper - min_gap / 2 - offsets[-1]) + offsets


def draw_label_column(
    ax: Axes,
    points: np.ndarray,
    texts: Sequence[str],
    colors: Sequence[str],
    *,
    height_points: float,
    font_size: float = SMALL_FONT,
) -> None:
    """Label the (x, y) `points` in a column to the right of `ax`, whose height is about `height_points` points."""
    y_min, y_max = ax.get_ylim()
    y_fractions = (points[:, 1] - y_min) / (y_max - y_min)
    order = np.argsort(y_fractions, kind="stable")
    font_size = min(font_size, height_points / (LINE_HEIGHT * max(1, len(points))))
    label_positions = separate_positions(y_fractions[order], LINE_HEIGHT * font_size / height_points, 0, 1)
    for index, label_position in zip(order, label_positions, strict=True):
        ax.annotate(
            escape_mathtext(texts[index]),
            tuple(points[index]),
            (1.04, label_position),
            textcoords="axes fraction",
            fontsize=scale_font_size(font_size),
            color=colors[index],
            va="center",
            arrowprops={
                "arrowstyle": "-",
                "color": GRAY,
                "linewidth": 0.35,
                "relpos": (0, 0.5),
                "shrinkA": 1,
                "shrinkB": 1.5,
            },
        )


def get_peak_style(is_supported: bool, alpha: float = 0.16) -> dict[str, Any]:
    """Return the patch properties of a peak: red if it is supported, and otherwise gray and hatched."""
    if is_supported:
        return {"facecolor": RED, "alpha": alpha, "linewidth": 0}
    return {"facecolor": "none", "edgecolor": GRAY, "hatch": "////", "alpha": 0.5, "linewidth": 0}


def draw_leaf_bars(ax: Axes, values: np.ndarray, color: str, *, horizontal: bool = False) -> None:
    """Draw one bar per leaf, as a single patch."""
    edges = np.arange(len(values) + 1) - 0.5
    orientation: Any = "horizontal" if horizontal else "vertical"
    ax.stairs(np.nan_to_num(values), edges, fill=True, color=color, linewidth=0, orientation=orientation)


def format_support_suffix(is_supported: bool) -> str:
    """Return the suffix of a title, which is empty unless the comberon failed the co-expression test."""
    return "" if is_supported else "\nnot supported: the co-expression test failed"


def add_colorbar(ax: Axes, image: Any, label: str, location: str = "right") -> None:
    """Add a narrow color bar beside `ax`."""
    colorbar = ax.figure.colorbar(image, ax=ax, fraction=0.03, pad=0.02, aspect=25, location=location)
    colorbar.set_label(label, fontsize=scale_font_size(SMALL_FONT + 1))
    colorbar.ax.tick_params(labelsize=scale_font_size(SMALL_FONT))


def draw_heatmap(
    ax: Axes, table: pd.DataFrame, label: str, annotations: np.ndarray | None = None, **options: Any
) -> None:
    """Draw `table` with tick labels, a color bar and any `annotations`. Missing values stay blank."""
    values = np.ma.masked_invalid(table.to_numpy(float))
    mesh = ax.pcolormesh(values, **options)
    if annotations is not None:
        is_dark = mesh.to_rgba(values)[..., :3] @ _LUMINANCE < 0.6
        for row, column in np.argwhere((annotations != "") & ~np.ma.getmaskarray(values)):
            color = "white" if is_dark[row, column] else NEAR_BLACK
            ax.text(
                column + 0.5,
                row + 0.5,
                annotations[row, column],
                color=color,
                ha="center",
                va="center",
                fontsize=scale_font_size(SMALL_FONT),
            )
    rotated_text: dict[str, Any] = {"rotation": 45, "ha": "right", "va": "center", "rotation_mode": "anchor"}
    ax.set_xticks(np.arange(table.shape[1]) + 0.5, escape_labels(table.columns), **rotated_text)
    ax.set_yticks(np.arange(len(table)) + 0.5, escape_labels(table.index))
    ax.set(xlim=(0, table.shape[1]), ylim=(len(table), 0), frame_on=False)
    add_colorbar(ax, mesh, label)


def draw_ranked_bars(
    ax: Axes, lengths: pd.Series, names: Iterable[str], annotations: list[str], is_significant: pd.Series
) -> None:
    """Draw horizontal bars from the top down, each with a name and an annotation, and in red if it is significant."""
    container = ax.barh(range(len(lengths)), lengths, color=np.where(is_significant, RED, GRAY))
    ax.bar_label(container, annotations, fontsize=scale_font_size(SMALL_FONT))
    ax.set_yticks(range(len(lengths)), escape_labels(names))
    ax.set(ylim=(len(lengths) - 0.4, -0.6), xlim=(0, 1.4 * max(lengths.max(), 1)))


def add_side_legend(ax: Axes, *handles_and_labels: Any, **options: Any) -> None:
    """Add a legend to the right of `ax`, where it covers no data."""
    ax.legend(
        *handles_and_labels,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize=scale_font_size(SMALL_FONT + 0.5),
        **options,
    )


def draw_placeholder(ax: Axes, text: str) -> Figure:
    """Replace the plot in `ax` by a `text` that says why there is nothing to draw."""
    ax.text(
        0.5,
        0.5,
        escape_mathtext(text),
        ha="center",
        va="center",
        color=GRAY,
        fontsize=scale_font_size(MEDIUM_FONT),
        transform=ax.transAxes,
    )
    ax.set_axis_off()
    return get_figure(ax)


def draw_dot_grid(ax: Axes, rows: pd.Index, columns: pd.Index, dots: pd.DataFrame, **color_options: Any) -> Any:
    """Draw `dots`, each with a ``row``, ``column``, ``area``, ``value`` and ``ring``, on a labeled grid."""
    collection = ax.scatter(
        columns.get_indexer(dots["column"]),
        rows.get_indexer(dots["row"]),
        s=dots["area"],
        c=dots["value"],
        edgecolors=np.where(dots["ring"], NEAR_BLACK, "none").tolist(),
        linewidths=0.8,
        **color_options,
    )
    ax.set_xticks(range(len(columns)), escape_labels(columns), rotation=90)
    ax.set_yticks(range(len(rows)), escape_labels(rows))
    ax.set(xlim=(-0.7, len(columns) - 0.3), ylim=(len(rows) - 0.4, -0.6))
    return collection


def add_size_legend(ax: Axes, areas: Mapping[str, Any], title: str) -> None:
    """Add a legend of dot sizes, given their `areas` by label."""
    for label, area in areas.items():
        ax.scatter([], [], s=area, color=GRAY, linewidths=0, label=label)
    add_side_legend(ax, title=title, title_fontsize=scale_font_size(SMALL_FONT + 0.5))
