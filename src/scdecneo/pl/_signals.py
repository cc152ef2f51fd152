"""Summary plots of ligand-receptor signals over all senders and receivers."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from .._communication.result import Communication
from ._components import add_colorbar, add_size_legend, draw_dot_grid, draw_heatmap, draw_placeholder, draw_ranked_bars
from ._style import (
    LARGE_FONT,
    LIGHT_GRAY,
    NEAR_BLACK,
    SMALL_FONT,
    escape_mathtext,
    get_figure,
    resolve_axes,
    scale_font_size,
)

_MAX_COLUMNS = 50
_MAX_ANNOTATION_LENGTH = 70


def draw_pairs(pairs: pd.DataFrame, max_pairs: int) -> Figure:
    """Draw a dot plot of the top `max_pairs` known pairs, with one column per sender and receiver."""
    if pairs.empty:
        return draw_placeholder(resolve_axes(None, 6, 1), "No known pair is expressed by both cell types")
    dots = pairs.assign(column=pairs["sender"].astype(str) + " → " + pairs["receiver"].astype(str))
    dots = dots.rename(columns={"label": "row", "specificity": "value", "significant": "ring"}).astype({"row": str})
    ranked_dots = dots.sort_values(["ring", "rank", "value"], ascending=[False, True, False])
    top_dots = ranked_dots.drop_duplicates("row")[:max_pairs]
    dots = dots[dots["row"].isin(top_dots["row"])]
    # The columns with the best dot of some row have priority.
    dots_by_priority = pd.concat([top_dots, dots.sort_values(["ring", "value"], ascending=False)])
    dots = dots[dots["column"].isin(dots_by_priority["column"].unique()[:_MAX_COLUMNS])]
    columns = pd.Index(dots["column"].unique())
    rows = pd.Index(top_dots["row"].iloc[np.argsort(columns.get_indexer(top_dots["column"]), kind="stable")])

    max_label_length = max(map(len, columns))
    ax = resolve_axes(None, 4 + 0.2 * max(len(columns), 6), 0.9 + 0.06 * max_label_length + 0.19 * max(len(rows), 6))
    dots = dots.assign(area=_compute_dot_area(dots["expression"]))
    collection = draw_dot_grid(ax, rows, columns, dots, cmap="OrRd", vmin=0, vmax=1)
    senders = dots.drop_duplicates("column")["sender"].to_numpy()
    for boundary in np.flatnonzero(senders[1:] != senders[:-1]):
        ax.axvline(boundary + 0.5, color=LIGHT_GRAY, linewidth=0.6, zorder=0)
    add_colorbar(ax, collection, "Specificity")
    add_size_legend(ax, {str(expression): _compute_dot_area(expression) for expression in (1, 10, 100)}, "Per 10,000")
    ax.set_title("Ligand → receptor (ring: q < 0.05)", fontsize=scale_font_size(LARGE_FONT), loc="left")
    return get_figure(ax)


def _compute_dot_area(expression: pd.Series | float) -> np.ndarray:
    """Convert molecules per 10,000 to a marker area in square points."""
    return 8 + 22 * np.minimum(np.log1p(expression), 5)


def draw_links(links: pd.DataFrame, max_links: int) -> Figure:
    """Draw the p-values of the top `max_links` links between comberons, annotated with their known pairs."""
    links = links[links["n_pairs"] > 0].head(max_links)
    if links.empty:
        return draw_placeholder(resolve_axes(None, 6, 1), "No known pair joins two trusted comberons")
    ax = resolve_axes(None, 10, 1.2 + 0.21 * len(links))
    labels = []
    annotations = []
    for link in links.itertuples():
        labels.append(f"{link.sender} {link.ligand_comberon} → {link.receiver} {link.receptor_comberon}")
        pair_names = textwrap.shorten(", ".join(link.pairs), _MAX_ANNOTATION_LENGTH, placeholder=" …")
        annotations.append(" " + escape_mathtext(pair_names))
    draw_ranked_bars(ax, -np.log10(links["pvalue"].clip(lower=1e-300)), labels, annotations, links["significant"])
    ax.set(xlabel="-log10 p", xlim=(0, 1.8 * ax.get_xlim()[1]))
    ax.set_title(
        "Ligand comberon → receptor comberon (red: q < 0.05)", fontsize=scale_font_size(LARGE_FONT), loc="left"
    )
    return get_figure(ax)


def draw_overview(result: Communication) -> Figure:
    """Draw senders x receivers: the p-value of each map's top region, and its number of significant pairs."""
    senders = result.get_cell_types("sender")
    receivers = result.get_cell_types("receiver")
    region_tests = result.select_rows("tests").query("test == 'top_region'")
    region_tests = region_tests.pivot(index="sender", columns="receiver").loc[senders]
    title = "boxed: a supported top region at q < 0.05"
    annotations = None
    if result.is_ranked:
        pair_counts = result.pairs.groupby(["sender", "receiver"], observed=True)["significant"].sum().unstack()
        annotations = pair_counts.reindex(senders, columns=receivers).fillna(0).astype(int).astype(str).to_numpy()
        title += "\nnumbers: single pairs at q < 0.05"

    ax = resolve_axes(None, 3.4 + 0.55 * len(receivers), 2.2 + 0.42 * len(senders))
    neg_log_pvalues = -np.log10(region_tests["pvalue"][receivers].astype(float))
    max_neg_log_pvalue = np.log10(result.params["n_permutations"] + 1)
    draw_heatmap(
        ax, neg_log_pvalues, "Top region (-log10 p)", annotations, cmap="OrRd", vmin=0, vmax=max_neg_log_pvalue
    )
    for row, column in np.argwhere(region_tests["significant"][receivers]):
        ax.add_patch(
            Rectangle((column + 0.08, row + 0.08), 0.84, 0.84, fill=False, edgecolor=NEAR_BLACK, linewidth=1.2)
        )
    ax.set(xlabel="Receiver", ylabel="Sender")
    ax.set_title(title, fontsize=scale_font_size(SMALL_FONT + 1))
    return get_figure(ax)
