"""Plots of target combinations."""

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mudata import MuData

from .._checks import require_count
from .._docs import document_shared_parameters
from .._targets.result import TargetCombinations
from ._components import draw_label_column
from ._style import (
    BLUE,
    GRAY,
    LIGHT_GRAY,
    MEDIUM_FONT,
    NEAR_BLACK,
    RED,
    SMALL_FONT,
    escape_labels,
    escape_mathtext,
    get_figure,
    resolve_axes,
    scale_figure_size,
    scale_font_size,
    show_figure,
    style_axes,
)

_NAMED_COUNT = 10
# Of more donors or cell types, the worst so many are drawn.
_MAX_BARS = 40


@document_shared_parameters
def target_combinations(
    data: AnnData | MuData, *, rank: int | None = None, key: str = "target_combinations", show: bool | None = None
) -> Figure:
    """Show coverage against off-target share with the best combinations named, or one combination in detail.

    Parameters
    ----------
    data
        Data that holds the result.
    rank
        The combination, from 1, to show in each donor and each cell type.
    {key}
    {show}
    """
    result = TargetCombinations.load(data, key)
    if rank is None:
        return show_figure(_draw_overview(result), show)
    require_count("rank", rank, 1, len(result.combinations))
    return show_figure(_draw_combination(result, rank), show)


def _draw_overview(result: TargetCombinations) -> Figure:
    table = result.combinations
    named = table.iloc[:_NAMED_COUNT]
    others = table.iloc[_NAMED_COUNT:]
    single = result.genes.iloc[0]
    texts = [f"{rank}. {result.format_combination(rank)}" for rank in named["rank"]] + [f"{single['gene']} alone"]
    points = np.vstack([named[["off_target", "coverage"]], single[["off_target", "coverage"]].to_numpy(float)])

    ax = resolve_axes(None, 4.6 + 0.06 * max(map(len, texts)), 4.2)
    limit = min(1.02, 1.15 * max(table["off_target"].max(), single["off_target"], 0.05))
    coverages = np.concatenate([table["coverage"], named["coverage_low"], named["coverage_high"], points[:, 1]])
    ax.set(xlim=(-0.02 * limit, limit), ylim=(max(coverages.min() - 0.03, 0), coverages.max() + 0.03))
    ax.axline((0, single["margin"]), slope=1, color=BLUE, linewidth=0.7, linestyle=":", label="best single's margin")
    ax.vlines(named["off_target"], named["coverage_low"], named["coverage_high"], color=LIGHT_GRAY, linewidth=1.5)
    ax.scatter(points[:-1, 0], points[:-1, 1], s=24, color=RED, zorder=3, label=f"top {len(named)}, with interval")
    ax.scatter(points[-1, 0], points[-1, 1], s=34, color=BLUE, marker="D", zorder=3, label="best single receptor")
    if len(others):
        ax.scatter(others["off_target"], others["coverage"], s=12, color=GRAY, zorder=2, label="lower ranks")
    draw_label_column(ax, points, texts, [NEAR_BLACK] * len(named) + [BLUE], height_points=210)
    ax.set_xlabel("Share of the worst off-target type, at equal depth")
    ax.set_ylabel("Coverage of the target cells")
    title = f"{result.params['target']}, in held-out {result.params['held_out']}"
    ax.set_title(escape_mathtext(title), fontsize=scale_font_size(MEDIUM_FONT), wrap=True)
    figure = get_figure(ax)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=scale_font_size(SMALL_FONT))
    return figure


def _draw_combination(result: TargetCombinations, rank: int) -> Figure:
    combination = result.combinations.iloc[rank - 1]
    donors = result.donors[result.donors["rank"] == rank].nsmallest(_MAX_BARS, "coverage")
    cell_types = result.cell_types[result.cell_types["rank"] == rank].nlargest(_MAX_BARS, "off_target")
    donor_names = [f"{row.donor} ({row.n_cells:,})" for row in donors.itertuples()]
    type_names = [f"{row.cell_type} ({row.n_cells:,})" for row in cell_types.itertuples()]
    width = 5.6 + 0.06 * (max(map(len, donor_names)) + max(map(len, type_names)))
    height = 1.7 + 0.16 * max(len(donors), len(cell_types), 6)
    figure, (donor_ax, type_ax) = plt.subplots(1, 2, figsize=scale_figure_size(width, height), layout="constrained")

    is_held_out = donors["held_out"].to_numpy(bool)
    positions = np.arange(len(donors))
    if result.holds_out_donors:
        bar_groups = [(is_held_out, BLUE, "held-out donor"), (~is_held_out, GRAY, "donor that ranked")]
    else:
        bar_groups = [(positions >= 0, GRAY, "all cells of a donor")]
    for mask, color, label in bar_groups:
        donor_ax.barh(positions[mask], donors["coverage"][mask], color=color, label=label)
    donor_ax.axvspan(combination["coverage_low"], combination["coverage_high"], color=LIGHT_GRAY, zorder=0)
    bars = type_ax.barh(range(len(cell_types)), cell_types["off_target"], color=RED)
    type_ax.bar_label(bars, fmt="%.2f", padding=2, fontsize=scale_font_size(SMALL_FONT))
    _finish_bars(donor_ax, donor_names, "Coverage in each donor (cells)")
    _finish_bars(type_ax, type_names, "Off-target share at equal depth (cells)")
    line_style = {"color": NEAR_BLACK, "linewidth": 0.8, "linestyle": "--"}
    donor_ax.axvline(combination["coverage"], label="held-out coverage, with interval", **line_style)
    type_ax.axvline(combination["coverage"], **line_style)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=scale_font_size(SMALL_FONT))
    title = f"{rank}. {result.format_combination(rank)} in {result.params['target']}"
    figure.suptitle(escape_mathtext(title), fontsize=scale_font_size(MEDIUM_FONT), wrap=True)
    return figure


def _finish_bars(ax: Axes, names: list[str], label: str) -> None:
    ax.set_yticks(range(len(names)), escape_labels(names))
    ax.set(xlim=(0, 1), ylim=(max(len(names), 6) - 0.4, -0.6), xlabel=label)
    style_axes(ax)
