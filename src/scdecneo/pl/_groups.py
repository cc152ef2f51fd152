"""Plots that compare tissues, studies and conditions."""

import textwrap
from typing import Any, Literal, get_args

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._checks import require_choice, require_count
from .._comberons.stored_analyses import AnalysisSelector
from .._conditions.result import ComparedGroups
from .._docs import document_shared_parameters
from ._components import add_colorbar, add_size_legend, draw_dot_grid, draw_heatmap, draw_placeholder, draw_tree
from ._style import (
    BLUE,
    LARGE_FONT,
    LIGHT_GRAY,
    MEDIUM_FONT,
    NEAR_BLACK,
    ORANGE,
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

_PlotKind = Literal["levels", "tests", "genes", "correlation"]

# The size limits of the figures: comberons in "tests", and columns and rows in "levels".
_MAX_COMBERONS = 6
_MAX_GENES = 70
_MAX_COMPARISONS = 40


@document_shared_parameters
def compare_groups(
    adata: AnnData,
    *,
    kind: _PlotKind | None = None,
    n_genes: int = 10,
    group: AnalysisSelector = None,
    key: str = "compare_groups",
    show: bool | None = None,
) -> Figure:
    """Plot what differs between groups or conditions.

    Parameters
    ----------
    adata
        Data whose groups were compared.
    kind
        ``"levels"`` shows the genes that change most in each cell type, and ``"tests"`` the comberons that do, sample
        by sample. ``"genes"`` shows the bootstrap frequencies of shared and of each group's top genes, and
        ``"correlation"`` their clustered correlation. By default ``"levels"`` if there are tests, else ``"genes"``.
    n_genes
        The maximum number of genes of each group or comparison.
    group
        Only this cell type.
    {key}
    {show}
    """
    require_count("n_genes", n_genes, 1, 1000)
    result = ComparedGroups.load(adata, key).select_cell_type(group)
    kind = kind or ("levels" if len(result.genes) else "genes")
    require_choice("kind", kind, get_args(_PlotKind))
    match kind:
        case "levels":
            figure = _plot_level_changes(result, n_genes)
        case "tests":
            figure = _plot_comberon_tests(result)
        case "genes":
            figure = _plot_gene_frequencies(result, n_genes)
        case "correlation":
            figure = _plot_group_correlation(result)
    return show_figure(figure, show)


def _plot_level_changes(result: ComparedGroups, n_genes: int) -> Figure:
    """Draw a dot plot of fold changes, with one row per cell type and contrast, and one column per gene."""
    tests = result.get_table("genes").reset_index(drop=True).astype(dict.fromkeys(["group", "first", "second"], str))
    if tests.empty:
        return draw_placeholder(resolve_axes(None, 6, 1), "No gene's level was tested")
    contrasts = tests["second"] + " against " + tests["first"]
    if contrasts.nunique() > 1:
        title = "Genes that change"
        tests["row"] = tests["group"] + ": " + contrasts
    else:
        title = contrasts.iloc[0]
        tests["row"] = tests["group"]
    tests = tests[tests["row"].isin(tests["row"].unique()[:_MAX_COMPARISONS])]
    tests = tests[tests["gene"].isin(_select_top_genes(tests, n_genes))]
    genes = tests.groupby("gene")["log2fc"].sum().sort_values(ascending=False).index
    rows = pd.Index(sorted(tests["row"].unique()))

    ax = resolve_axes(None, 4 + 0.16 * max(len(genes), 12), 1.7 + 0.25 * max(len(rows), 3))
    color_limit = max(tests["log2fc"].abs().quantile(0.95), 1)
    dots = tests.rename(columns={"gene": "column", "log2fc": "value", "significant": "ring"})
    dots["area"] = _compute_dot_area(tests["qvalue"])
    collection = draw_dot_grid(ax, rows, genes, dots, cmap="RdBu_r", vmin=-color_limit, vmax=color_limit)
    plt.setp(ax.get_xticklabels(), style="italic")
    add_colorbar(ax, collection, "log2 fold change")
    add_size_legend(ax, {f"{qvalue:g}": _compute_dot_area(qvalue) for qvalue in (0.05, 1e-3, 1e-6)}, "q")
    ax.set_title(escape_mathtext(f"{title} (ring: q < 0.05)"), fontsize=scale_font_size(LARGE_FONT), loc="left")
    return get_figure(ax)


def _select_top_genes(tests: pd.DataFrame, n_genes: int) -> np.ndarray:
    """Return the first `n_genes` genes of each "row" of `tests`, interleaved by rank, and at most `_MAX_GENES`.

    If any test is significant, only the genes of significant tests are returned.
    """
    # A single row shows three times as many genes, to fill the figure.
    genes_per_row = 3 * n_genes if tests["row"].nunique() == 1 else n_genes
    ranks = tests.groupby("row").cumcount()
    if tests["significant"].any():
        ranks = ranks[tests["significant"]]
    top_index = ranks[ranks < genes_per_row].sort_values(kind="stable").index
    return tests["gene"][top_index].unique()[:_MAX_GENES]


def _compute_dot_area(qvalue: Any) -> np.ndarray:
    """Return the marker area in square points, which is linear in -log10(`qvalue`) down to a q-value of 1e-6."""
    return 12 + 16 * np.minimum(-np.log10(np.maximum(qvalue, 1e-300)), 6)


def _plot_gene_frequencies(result: ComparedGroups, n_genes: int) -> Figure:
    """Draw a parents x genes heatmap of mean frequencies: the shared genes, and then each parent's top `n_genes`."""
    if result.groups.empty:
        return draw_placeholder(resolve_axes(None, 6, 1), "No group was large enough to analyse on its own")
    averages = result.get_table("averages")
    shared_genes = []
    if len(result.cell_types) == 1:
        specificity = result.get_table("specificity")
        shared_genes = specificity.index[specificity["pattern"] == "shared"].tolist()
    genes = list(shared_genes)
    for _, frequencies in averages.drop(index=shared_genes).items():
        genes.extend(frequencies[frequencies > 0].nlargest(n_genes).index)

    has_comberon = result.groups["n_comberons"].groupby(result.get_group_labels("parent")).any()
    parent_labels = {parent: f"{parent} (no comberon)" for parent in averages if not has_comberon[parent]}
    gene_labels = result.members.groupby("gene", observed=True)["label"].first()
    table = averages.loc[list(dict.fromkeys(genes))].T.rename(index=parent_labels, columns=gene_labels)

    n_rows, n_columns = table.shape
    figure, ax = plt.subplots(
        figsize=scale_figure_size(2.6 + 0.15 * n_columns, 1.5 + 0.28 * n_rows), layout="constrained"
    )
    draw_heatmap(style_axes(ax), table, "Frequency", cmap="OrRd", vmin=0, vmax=1)
    plt.setp(ax.get_xticklabels(), rotation=90, style="italic")
    if shared_genes:
        ax.axvline(len(shared_genes), color=NEAR_BLACK, linewidth=1.2)
        ax.set_title("Shared by all", loc="left", fontsize=scale_font_size(MEDIUM_FONT))
    ax.set_title("Top of each group", loc="right", fontsize=scale_font_size(MEDIUM_FONT))
    return figure


def _plot_group_correlation(result: ComparedGroups) -> Figure:
    """Draw the clustered heatmap of the groups' correlations, below its dendrogram."""
    matrix, linkage = result.cluster_groups()
    if linkage is None:
        raise ValueError("Only one group was large enough to analyse, so there is no correlation to show.")
    heatmap_size = min(12, 1.6 + 0.25 * len(matrix))
    figure, (tree_ax, heatmap_ax) = plt.subplots(
        2,
        figsize=scale_figure_size(heatmap_size + 2, heatmap_size + 1.6),
        height_ratios=[0.7, heatmap_size],
        layout="constrained",
    )
    draw_tree(tree_ax, linkage)
    tree_ax.set_xlim(-0.5, len(matrix) - 0.5)
    draw_heatmap(style_axes(heatmap_ax), matrix, "Correlation of frequencies", cmap="RdBu_r", vmin=-1, vmax=1)
    return figure


def _plot_comberon_tests(result: ComparedGroups) -> Figure:
    """Draw the level and the co-expression in each sample, for the comberons with the smallest p-values."""
    tests = result.get_table("tests")
    samples = result.get_table("samples")
    if tests.empty:
        return draw_placeholder(resolve_axes(None, 6, 1), "There is no trusted comberon to test")
    order = np.argsort(np.fmin(tests["level_pvalue"], tests["pvalue"]).to_numpy(), kind="stable")
    tests = tests.iloc[order[:_MAX_COMBERONS]]

    figsize = scale_figure_size(0.8 + 1.9 * len(tests), 5.4)
    figure, axes = plt.subplots(2, len(tests), figsize=figsize, squeeze=False, layout="constrained")
    for (level_ax, coexpression_ax), test in zip(axes.T, tests.itertuples(), strict=True):
        comberon_samples = samples[(samples["group"] == test.group) & (samples["comberon"] == test.comberon)]
        conditions = [test.first, test.second]
        heading = f"{test.group[:24]} {test.comberon}"
        if not test.supported:
            heading += " (not supported)"
        gene_list = textwrap.fill(", ".join(test.genes[:6]), 26, max_lines=2, placeholder=" …")
        _draw_samples(style_axes(level_ax), comberon_samples, "level", conditions)
        level_ax.set_title(
            escape_mathtext(f"{heading}\n{gene_list}\nq = {test.level_qvalue:.2g}"),
            fontsize=scale_font_size(SMALL_FONT + 0.5),
        )
        _draw_samples(style_axes(coexpression_ax), comberon_samples, "coexpression", conditions)
        coexpression_ax.set_title(escape_mathtext(f"q = {test.qvalue:.2g}"), fontsize=scale_font_size(SMALL_FONT + 0.5))
    axes[0, 0].set_ylabel("Level (log2 of the share of its mean)")
    axes[1, 0].set_ylabel("Mean correlation in the sample")
    return figure


def _draw_samples(ax: Axes, samples: pd.DataFrame, column: str, conditions: list[str]) -> None:
    """Draw a strip plot of `column` in two `conditions`, with their means, and lines between a donor's samples."""
    samples = samples[samples["condition"].isin(conditions)]
    is_second = samples["condition"] == conditions[1]
    x_positions = is_second.astype(float) + np.linspace(-0.12, 0.12, len(samples))
    for _, donor_samples in samples.groupby("donor", observed=True):
        ax.plot(x_positions[donor_samples.index], donor_samples[column], color=LIGHT_GRAY, linewidth=0.8, zorder=0)
    ax.scatter(x_positions, samples[column], s=16, color=np.where(is_second, ORANGE, BLUE))
    ax.hlines(samples[column].groupby(is_second).mean(), [-0.25, 0.75], [0.25, 1.25], color=NEAR_BLACK)
    ax.set_xticks([0, 1], escape_labels(conditions))
    ax.set_xlim(-0.5, 1.5)
