"""Plots of the enrichment of pairs of cell types in multiplets."""

from typing import Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Circle

from .._checks import require_choice
from .._docs import document_shared_parameters
from .._doublets.composition.result import DoubletPairs
from ._components import add_side_legend, draw_heatmap
from ._style import (
    BLUE,
    GRAY,
    LIGHT_GRAY,
    MEDIUM_FONT,
    RED,
    SMALL_FONT,
    escape_mathtext,
    resolve_axes,
    scale_font_size,
    show_figure,
)

_Kind = Literal["grid", "network"]

# In a larger grid, the counts do not fit in the cells.
_MAX_ANNOTATED_GRID_SIZE = 35


@document_shared_parameters
def doublet_pairs(
    adata: AnnData,
    *,
    kind: _Kind = "grid",
    key: str = "doublet_pairs",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Show which pairs of cell types are more common than chance.

    Parameters
    ----------
    {stored}
    kind
        ``"grid"`` gives each pair's enrichment and number of multiplets, with a star if it is significant.
        ``"network"`` joins the types by lines whose width increases with that number, in red if it is significant.
    {key}
    {ax}
    """
    require_choice("kind", kind, get_args(_Kind))
    result = DoubletPairs.load(adata, key)
    draw = _draw_grid if kind == "grid" else _draw_network
    return show_figure(draw(result, ax), show)


def _draw_grid(result: DoubletPairs, ax: Axes | None) -> Axes:
    """Draw the lower triangle of types x types, with the diagonal if homotypic pairs were tested."""
    table = result.table
    types = list(result.types)
    has_diagonal = (table["type_1"].astype(str) == table["type_2"].astype(str)).any()
    row_types = types if has_diagonal else types[1:]
    column_types = types if has_diagonal else types[:-1]
    grid_size = len(row_types)

    def pivot_column(column: str) -> pd.DataFrame:
        grid = table.pivot(index="type_2", columns="type_1", values=column)
        return grid.reindex(index=row_types, columns=column_types)

    shows_count = (table["observed"] > 0) & (grid_size <= _MAX_ANNOTATED_GRID_SIZE)
    count_labels = table["observed"].astype(str).where(shows_count, "")
    table = table.assign(annotation=count_labels + np.where(table["significant"], "*", ""))

    grid_inches = float(np.clip(0.34 * grid_size, 1.8, 12))
    label_inches = 0.055 * max(map(len, types))
    color_limit = max(2.0, table["log2_enrichment"].abs().max())
    ax = resolve_axes(ax, grid_inches + label_inches + 1.6, grid_inches + 0.75 * label_inches + 0.9)
    draw_heatmap(
        ax,
        pivot_column("log2_enrichment"),
        "log2 observed / chance",
        pivot_column("annotation").to_numpy(),
        cmap="RdBu_r",
        vmin=-color_limit,
        vmax=color_limit,
    )
    ax.set_aspect("equal")
    ax.set_title("Multiplets per pair (* q < 0.05)", fontsize=scale_font_size(MEDIUM_FONT))
    return ax


def _draw_network(result: DoubletPairs, ax: Axes | None) -> Axes:
    """Draw the types on a circle, with an edge for each observed pair and a loop for each homotypic one."""
    types = list(result.types)
    pairs = result.table.query("observed > 0").sort_values("significant", kind="stable")
    max_count = max(pairs["observed"], default=1)
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(types)) / len(types)
    positions = dict(zip(types, np.column_stack([np.cos(angles), np.sin(angles)]), strict=True))

    ax = resolve_axes(ax, 6.8 + 0.04 * len(types), 4.2 + 0.04 * len(types))
    for pair in pairs.itertuples():
        endpoints = np.array([positions[pair.type_1], positions[pair.type_2]])
        width = 0.4 + 5.6 * np.sqrt(pair.observed / max_count)
        color = RED if pair.significant else LIGHT_GRAY
        if pair.type_1 == pair.type_2:
            ax.add_patch(Circle(0.88 * endpoints[0], 0.12, fill=False, linewidth=width, edgecolor=color))
        else:
            zorder = 2 if pair.significant else 1
            ax.plot(*endpoints.T, linewidth=width, color=color, solid_capstyle="round", zorder=zorder)
    for name, (x, y) in positions.items():
        ax.scatter(x, y, s=70, color=BLUE, zorder=3)
        ax.text(
            1.1 * x,
            1.12 * y,
            escape_mathtext(name),
            ha=_get_label_alignment(x),
            va="center",
            fontsize=scale_font_size(SMALL_FONT + 1),
        )

    legend_handles = {
        "enriched (q < 0.05)": Line2D([], [], color=RED, linewidth=3),
        "not enriched": Line2D([], [], color=LIGHT_GRAY, linewidth=3),
        f"{max_count:,} multiplets": Line2D([], [], color=GRAY, linewidth=6),
    }
    add_side_legend(ax, list(legend_handles.values()), list(legend_handles))
    ax.set(xlim=(-1.7, 1.7), ylim=(-1.25, 1.25), aspect="equal")
    ax.set_axis_off()
    return ax


def _get_label_alignment(x: float) -> str:
    """Return the horizontal alignment that keeps the label of a node at `x` outside the unit circle."""
    if abs(x) < 0.2:
        return "center"
    return "left" if x > 0 else "right"
