"""Plots of neighbor-dependent genes."""

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.sparse import csr_array

from .._checks import ensure_list, require_count, suggest_names
from .._docs import document_shared_parameters
from .._doublets.decomposition.result import Decomposition, select_present_cells
from .._doublets.genes.observed_expected import TARGET_SUM
from .._doublets.genes.result import NeighborGenes
from .._doublets.inputs import read_row_groups
from .._doublets.mixture import fit_molecules
from .._io.cells import Label
from .._io.input import Input, InputArguments, get_stored_design_keys, resolve_stored_input
from .._io.names import GeneNames
from .._stats.counts import compute_depths, estimate_mean_profile, select_evenly_spaced
from .._stats.sums import scale_rows
from ._components import draw_label_column
from ._style import (
    CELL_TYPE_COLORS,
    GRAY,
    LIGHT_GRAY,
    MEDIUM_FONT,
    NEAR_BLACK,
    PARTNER_COLORS,
    SMALL_FONT,
    escape_labels,
    escape_mathtext,
    lighten_color,
    resolve_axes,
    scale_figure_size,
    scale_font_size,
    show_figure,
    style_axes,
)
from ._tissue import draw_on_tissue

type _Color = str | tuple[float, ...]

_MAX_GENES = 50
_DEFAULT_DOUBLET_GENES = 12
_DEFAULT_SLIDE_GENES = 3
_MAX_CELLS_PER_GROUP = 500
# The quantile of a gene's values, in its highest group, that is the top of its color scale.
_SCALE_QUANTILE = 0.99
# In units of one gene's row: how far below the row's center a violin starts, and its full height.
_VIOLIN_BASELINE = 0.42
_VIOLIN_HEIGHT = 0.8
_COMPARISON_BY_METHOD = {
    "artificial": "real / artificial doublets",
    "selection": "selected / other singlets",
    "spatial": "touching / other cells, beyond leak",
}
_CONFOUNDING_NOTE = "Samples were ignored: their differences and neighbour effects cannot be told apart"


class _CellGroup(NamedTuple):
    """Cells that are drawn together, as row indices."""

    label: str
    color: _Color
    rows: np.ndarray


class _GroupExpression(NamedTuple):
    """The counts per 10,000 (cells x genes) of cells that are drawn together."""

    label: str
    color: _Color
    values: np.ndarray


@document_shared_parameters
def neighbor_genes(
    adata: AnnData,
    genes: str | Sequence[str] | None = None,
    *,
    partners: Sequence[Label] | None = None,
    n_genes: int | None = None,
    key: str = "neighbor_genes",
    show: bool | None = None,
) -> Figure:
    """Show the top genes of one pair of types: in singlets and doublets, or on the tissue.

    Real doublets stand beside artificial ones with the same mixing fractions, or after ``method="selection"`` selected
    singlets beside the others; up to 500 cells of each group are drawn. Of a slide, the part with most contacts is
    shown, above the gene's level in all cells by the number of such neighbours.

    Parameters
    ----------
    {stored}
    genes
        Genes to show. By default the significant ones with the smallest p-values, or, if none is significant,
        the nearest to it, marked "n.s.".
    partners
        The pair of types, if several were tested; by default that of the top gene. On slides the first is the one
        whose genes are shown.
    n_genes
        The maximum number of genes to show by default: 12, or 3 on slides.
    {key}
    {show}
    """
    result = NeighborGenes.load(adata, key)
    is_spatial = result.params["method"] == "spatial"
    if n_genes is None:
        n_genes = _DEFAULT_SLIDE_GENES if is_spatial else _DEFAULT_DOUBLET_GENES
    require_count("n_genes", n_genes, 1, _MAX_GENES)
    cell_types, table = result.select_pair(partners)
    arguments = InputArguments(
        **(get_stored_design_keys(result.params) if is_spatial else {}),
        requires_counts=True,
        uses_labels=is_spatial or result.doublets is not None,
        uses_samples=is_spatial,
    )
    inputs = resolve_stored_input(adata, key, result.params, arguments)
    genes = _select_top_genes(table, inputs.genes, n_genes) if genes is None else _resolve_genes(genes, inputs.genes)
    significant_genes = set(table.loc[table["significant"], "gene"])
    gene_labels = [gene if gene in significant_genes else f"{gene} (n.s.)" for gene in genes]
    gene_indices = inputs.genes.unique_labels.get_indexer(genes)
    if is_spatial:
        return show_figure(draw_on_tissue(inputs, result.params, cell_types, gene_indices, gene_labels), show)
    figure = _draw_groups(_read_expression(inputs, result, cell_types, gene_indices), gene_labels)
    if result.batch_confounded:
        figure.suptitle(_CONFOUNDING_NOTE, fontsize=scale_font_size(SMALL_FONT))
    return show_figure(figure, show)


def _select_top_genes(table: pd.DataFrame, gene_names: GeneNames, n_genes: int) -> list[str]:
    """Return the first `n_genes` significant genes of `table`, or else its first genes, by decreasing fold change."""
    candidates = table[table["significant"]] if table["significant"].any() else table
    top_genes = candidates[candidates["gene"].isin(gene_names.unique_labels)].drop_duplicates("gene").head(n_genes)
    if top_genes.empty:
        raise ValueError("None of the top genes is in this object. Use the object with all genes, or `sd.pl.volcano`.")
    return list(top_genes.sort_values("log2fc", ascending=False)["gene"])


def _resolve_genes(genes: str | Sequence[str], gene_names: GeneNames) -> list[str]:
    """Return the unique labels of the requested `genes`."""
    requested_genes = list(dict.fromkeys(ensure_list(genes)))
    require_count("len(genes)", len(requested_genes), 1, _MAX_GENES)
    indices = gene_names.locate_exact(requested_genes)
    for gene, index in zip(requested_genes, indices, strict=True):
        if index < 0:
            raise KeyError(f"There is no gene {gene!r}. {suggest_names(gene, gene_names.unique_labels)}")
    return list(gene_names.unique_labels[indices])


def _group_cells(inputs: Input, result: NeighborGenes, cell_types: list[str]) -> list[_CellGroup]:
    """Return each partner's singlets, and then the doublets."""
    groups = []
    if result.doublets is not None:
        doublet_table, doublet_rows = select_present_cells(inputs.adata, result.doublets, "doublets")
        labels = inputs.get_labels(cell_types).copy()
        labels[doublet_rows] = np.nan
        for partner, color in zip(cell_types, PARTNER_COLORS, strict=False):
            groups.append(_CellGroup(partner, color, np.flatnonzero(labels == partner)))
        doublet_rows = doublet_rows[doublet_table["pair"] == "+".join(cell_types)]
    else:
        decomposition = Decomposition.load(inputs.adata, result.params["key"])
        singlets = decomposition.locate_singlets(inputs.adata)
        for (partner, (rows, is_selected)), color in zip(singlets.items(), PARTNER_COLORS, strict=False):
            if result.params["method"] == "selection":
                groups.append(_CellGroup(f"{partner}, unselected", lighten_color(color), rows[~is_selected]))
                groups.append(_CellGroup(f"{partner}, selected", color, rows[is_selected]))
            else:
                groups.append(_CellGroup(partner, color, rows))
        _, doublet_rows = select_present_cells(inputs.adata, decomposition.assigned_doublets, "doublets")
    return [*groups, _CellGroup("real doublets", GRAY, doublet_rows)]


def _read_expression(
    inputs: Input, result: NeighborGenes, cell_types: list[str], gene_indices: np.ndarray
) -> list[_GroupExpression]:
    """Read a subsample of each group, and insert artificial doublets before the real ones if they were the control."""
    groups = [group for group in _group_cells(inputs, result, cell_types) if len(group.rows)]
    row_sets = [group.rows[select_evenly_spaced(len(group.rows), _MAX_CELLS_PER_GROUP)] for group in groups]
    group_counts = read_row_groups(inputs.matrix, row_sets)
    expression = []
    for group, counts in zip(groups, group_counts, strict=True):
        values = scale_rows(counts, TARGET_SUM / np.maximum(compute_depths(counts), 1))[:, gene_indices].toarray()
        expression.append(_GroupExpression(group.label, group.color, values))
    if result.params["method"] != "selection" and len(groups) == len(cell_types) + 1:
        values = _mix_singlets(group_counts[-1], group_counts[:-1], [group.values for group in expression[:-1]])
        expression.insert(-1, _GroupExpression("artificial doublets", LIGHT_GRAY, values))
    return expression


def _mix_singlets(
    doublet_counts: csr_array, singlet_counts: Sequence[csr_array], singlet_values: Sequence[np.ndarray]
) -> np.ndarray:
    """Return the values of one artificial doublet per real doublet, at the real one's mixing fractions."""
    profiles = np.array([estimate_mean_profile(counts) for counts in singlet_counts])
    fractions = fit_molecules(doublet_counts, profiles, profiles.max(axis=0) ** -0.25) + 1e-9
    fractions /= fractions.sum(axis=1, keepdims=True)
    contributions = [
        fraction[:, None] * np.resize(values, (len(fraction), values.shape[1]))
        for fraction, values in zip(fractions.T, singlet_values, strict=True)
    ]
    return np.asarray(sum(contributions))


def _draw_groups(groups: Sequence[_GroupExpression], gene_labels: Sequence[str]) -> Figure:
    """Draw a heatmap and violins of genes x groups, with each gene scaled to its own maximum."""
    gene_count = len(gene_labels)
    figure, (heatmap_ax, violin_ax) = plt.subplots(
        1, 2, figsize=scale_figure_size(8, 1.7 + 0.33 * gene_count), layout="constrained", width_ratios=(3, 2)
    )
    log_values = [np.log1p(group.values) for group in groups]
    maxima = np.max([np.quantile(values, _SCALE_QUANTILE, axis=0) for values in log_values], axis=0)
    maxima = np.where(maxima > 0, maxima, np.maximum(np.vstack(log_values).max(axis=0), 1e-9))
    for column, (group, values) in enumerate(zip(groups, log_values, strict=True)):
        scaled = (values / maxima).T
        extent = (column - 0.48, column + 0.48, gene_count - 0.5, -0.5)
        image = heatmap_ax.imshow(scaled, aspect="auto", extent=extent, vmin=0, vmax=1, interpolation="nearest")
        for row, gene_values in enumerate(scaled):
            heights = row + _VIOLIN_BASELINE - _VIOLIN_HEIGHT * np.minimum(gene_values, 1)
            _draw_violin(violin_ax, column, heights, group.color)

    group_labels = escape_labels(group.label for group in groups)
    for ax in (heatmap_ax, violin_ax):
        style_axes(ax).set(xlim=(-0.5, len(groups) - 0.5), ylim=(gene_count - 0.5, -0.5))
        ax.set_xticks(range(len(groups)), group_labels, rotation=35, ha="right", rotation_mode="anchor")
    heatmap_ax.set_yticks(range(gene_count), escape_labels(gene_labels))
    baselines = np.arange(gene_count) + _VIOLIN_BASELINE
    violin_ax.set_yticks(baselines - _VIOLIN_HEIGHT, [f"{maximum:.1f}" for maximum in maxima])
    violin_ax.yaxis.tick_right()
    violin_ax.yaxis.set_label_position("right")
    violin_ax.set_ylabel(
        "log(1 + counts per 10,000), from 0; bars are means", fontsize=scale_font_size(SMALL_FONT), wrap=True
    )
    violin_ax.hlines(baselines, -0.5, len(groups) - 0.5, color=LIGHT_GRAY, linewidth=0.5, zorder=0)
    colorbar = figure.colorbar(image, ax=heatmap_ax, shrink=0.6, ticks=[0, 1], pad=0.02)
    colorbar.ax.set_yticklabels(["0", "high"], fontsize=scale_font_size(SMALL_FONT))
    return figure


def _draw_violin(ax: Axes, position: int, heights: np.ndarray, color: _Color) -> None:
    """Draw a bar at the mean of `heights`, and their density unless they are constant."""
    if np.ptp(heights) > 1e-6:
        for body in ensure_list(
            ax.violinplot(heights, [position], widths=0.85, showextrema=False, points=40)["bodies"]
        ):
            body.set(facecolor=color, alpha=1, linewidth=0)
    ax.plot([position - 0.25, position + 0.25], [heights.mean()] * 2, color=NEAR_BLACK, linewidth=0.9)


@document_shared_parameters
def volcano(
    adata: AnnData, *, n_labels: int = 10, key: str = "neighbor_genes", ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Show each gene's fold change against its p-value, with the significant genes coloured by partner.

    Parameters
    ----------
    {stored}
    n_labels
        The maximum number of significant genes to label.
    {key}
    {ax}
    """
    require_count("n_labels", n_labels, 0, _MAX_GENES)
    result = NeighborGenes.load(adata, key)
    table = result.get_table("genes")
    min_pvalue = table.loc[table["pvalue"] > 0, "pvalue"].min()
    table["neg_log_pvalue"] = -np.log10(table["pvalue"].clip(lower=min_pvalue))
    significant = table[table["significant"]]
    partners = [partner for partner in map(str, result.params["partners"]) if partner in set(significant["partner"])]
    colors = {**dict(zip(partners, cycle(CELL_TYPE_COLORS), strict=False)), "either": NEAR_BLACK}

    ax = resolve_axes(ax, 6.2, 3.8)
    _scatter_genes(ax, table[~table["significant"]], "not significant", LIGHT_GRAY, size=6)
    for partner, color in colors.items():
        _scatter_genes(ax, significant[significant["partner"] == partner], partner, color, size=14)
    ax.set_xlabel(
        f"log2 fold change, {_COMPARISON_BY_METHOD[result.params['method']]}", fontsize=scale_font_size(MEDIUM_FONT)
    )
    ax.set_ylabel("-log10 p", fontsize=scale_font_size(MEDIUM_FONT))
    ax.margins(y=0.08)

    top_genes = significant.head(n_labels)
    points = top_genes[["log2fc", "neg_log_pvalue"]].to_numpy()
    labels = top_genes["gene"].astype(str) + np.where(top_genes["effect"] == "subtype", " (subtype)", "")
    if result.pairs is not None and len(result.pairs) > 1:
        labels += " (" + top_genes["pair"].astype(str) + ")"
    draw_label_column(
        ax, points, labels.tolist(), [colors[partner] for partner in top_genes["partner"]], height_points=200
    )
    if result.batch_confounded:
        ax.set_title(_CONFOUNDING_NOTE, fontsize=scale_font_size(SMALL_FONT))
    if len(table):
        ax.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, -0.15),
            ncols=4,
            frameon=False,
            fontsize=scale_font_size(SMALL_FONT),
        )
    return show_figure(ax, show)


def _scatter_genes(ax: Axes, genes: pd.DataFrame, name: str, color: _Color, size: float) -> None:
    """Draw `genes` as one entry of the legend, unless there are none."""
    if len(genes):
        label = f"{escape_mathtext(name)} ({len(genes):,})"
        ax.scatter(
            genes["log2fc"], genes["neg_log_pvalue"], s=size, color=color, linewidths=0, label=label, rasterized=True
        )
