"""Bootstrap frequencies: ranked, and one analysis against another."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._checks import require_choice, require_count
from .._comberons.species.parameters import MIN_SHARED_GENES
from .._comberons.species.result import SpeciesComparison
from .._comberons.stored_analyses import AnalysisSelector, load_comberons_for_plot
from .._comberons.validation.comparison_result import ComparedResults, SplitValidation
from .._docs import document_shared_parameters
from .._report.text.comberons import ComberonsText
from .._text import format_pvalue
from ._components import draw_label_column, draw_ranked_bars, format_support_suffix
from ._style import (
    BLUE,
    GRAY,
    LARGE_FONT,
    NEAR_BLACK,
    RED,
    SMALL_FONT,
    escape_labels,
    escape_mathtext,
    resolve_axes,
    scale_font_size,
    show_figure,
)

_MAX_GENE_LABELS = 35
_MAX_MODULES = 20


@document_shared_parameters
def frequencies(
    adata: AnnData,
    *,
    n_genes: int = 40,
    peak: int = 0,
    group: AnalysisSelector = None,
    key: str = "comberons",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Rank the genes by bootstrap frequency, with members in red.

    Parameters
    ----------
    {analysed}
    n_genes
        The maximum number of genes to show.
    {peak}
    {group}
    {key}
    {ax}
    """
    require_count("n_genes", n_genes, 1, 1000)
    result = load_comberons_for_plot(adata, key, group)
    member_mask = result.get_member_mask(peak)
    gene_frequencies = result.calls.frequencies[peak]
    gene_indices = result.rank_genes(gene_frequencies > 0, peak)[:n_genes]
    n_bars = len(gene_indices)

    ax = resolve_axes(ax, max(4, 1 + 0.16 * n_bars), 3)
    colors = np.where(member_mask[gene_indices], RED, GRAY)
    ax.bar(range(n_bars), gene_frequencies[gene_indices], color=colors, width=0.8)
    ax.axhline(result.method.min_frequency, color=NEAR_BLACK, linewidth=0.6, linestyle=":")
    ax.set_xticks(range(n_bars), escape_labels(result.genes.labels[gene_indices]), rotation=90, style="italic")
    ax.set(ylabel="Bootstrap frequency", ylim=(0, 1.02), xlim=(-0.7, n_bars - 0.3))
    title = f"{member_mask.sum()} members in {ComberonsText(result).target_name} cells"
    title += format_support_suffix(result.is_supported(peak))
    ax.set_title(escape_mathtext(title), fontsize=scale_font_size(LARGE_FONT))
    return show_figure(ax, show)


@document_shared_parameters
def conserved(
    data: AnnData | MuData,
    *,
    between: tuple[str, str] | None = None,
    group: AnalysisSelector = None,
    key: str = "comberons",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot two species' frequencies against each other, and label the conserved genes.

    Parameters
    ----------
    data
        An analysed MuData, or an AnnData that was analysed with `reference=`.
    between
        The two modalities; by default the first two.
    {group}
    {key}
    {ax}
    """
    result = SpeciesComparison.load(data, key, group)
    tests = result.get_table("tests")
    first, second = between or tuple(tests.iloc[0][["first", "second"]])
    species = {*tests["first"], *tests["second"]}
    require_choice("between", first, sorted(species))
    require_choice("between", second, sorted(species - {first}))

    test = _select_species_pair(tests, first, second).iloc[0].copy()
    # The axes follow the order of `between`, which may be the reverse of the table's.
    test["first"] = first
    test["second"] = second
    genes = result.get_table("genes")
    table = pd.DataFrame(
        {"label": genes.index, "first": genes[f"frequency_{first}"], "second": genes[f"frequency_{second}"]}
    ).dropna()
    matches = _select_species_pair(result.get_table("combinations"), first, second)
    matches = matches[matches["n_shared"] >= MIN_SHARED_GENES]
    shared_mask = table.index.isin(matches["genes"].explode())

    ax = _plot_frequency_scatter(ax, table, test, result.min_frequency, shared_mask)
    title = f"{shared_mask.sum()} conserved genes (overlap of members: {format_pvalue(test['pvalue'])})"
    ax.set_title(title + format_support_suffix(test["supported"]), fontsize=scale_font_size(LARGE_FONT - 1))
    return show_figure(ax, show)


@document_shared_parameters
def split_validation(
    adata: AnnData, *, key: str = "split_validation", ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Plot the two halves' frequencies against each other.

    Parameters
    ----------
    {analysed}
    {key}
    {ax}
    """
    return show_figure(_plot_comparison(SplitValidation.load(adata, key), ax), show)


@document_shared_parameters
def compare_results(
    adata: AnnData, *, key: str = "compare_results", ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Plot two results' frequencies against each other, or the overlap with each module.

    Parameters
    ----------
    {analysed}
    {key}
    {ax}
    """
    return show_figure(_plot_comparison(ComparedResults.load(adata, key), ax), show)


def _select_species_pair(table: pd.DataFrame, first: str, second: str) -> pd.DataFrame:
    """Return the rows of `table` that compare the two species, in either order."""
    return table[table["first"].isin([first, second]) & table["second"].isin([first, second])]


def _plot_comparison(result: ComparedResults, ax: Axes | None) -> Axes:
    """Plot the frequencies of two results, or the overlaps with modules."""
    if result.frequencies is None or result.min_frequency is None:
        return _plot_module_overlaps(result.table.head(_MAX_MODULES), ax)
    test = result.table.iloc[0]
    shared_mask = result.frequencies["label"].isin(test["genes"]).to_numpy()
    ax = _plot_frequency_scatter(ax, result.frequencies, test, result.min_frequency, shared_mask)
    title = f"r = {test['correlation']:.2f}; {test['n_shared']} genes in both, {format_pvalue(test['pvalue'])}"
    ax.set_title(title + format_support_suffix(test["supported"]), fontsize=scale_font_size(LARGE_FONT - 1))
    return ax


def _plot_module_overlaps(tests: pd.DataFrame, ax: Axes | None) -> Axes:
    ax = resolve_axes(ax, 5, 1.2 + 0.25 * len(tests))
    annotations = [f" of {test.n_second}, {format_pvalue(test.pvalue)}" for test in tests.itertuples()]
    draw_ranked_bars(ax, tests["n_shared"], tests["second"], annotations, tests["significant"])
    ax.set_xlabel("Genes shared with the comberon")
    ax.set_title(f"Modules{format_support_suffix(tests['supported'].all())}", fontsize=scale_font_size(LARGE_FONT))
    return ax


def _plot_frequency_scatter(
    ax: Axes | None, table: pd.DataFrame, test: pd.Series, min_frequency: float, shared_mask: np.ndarray
) -> Axes:
    """Scatter the columns "first" and "second" of `table`, and label the most frequent genes of `shared_mask`.

    `test` has the names of the two analyses under "first" and "second", and whether both are "supported".
    """
    ax = resolve_axes(ax, 5.2, 4.5)
    points = table[["first", "second"]].to_numpy()
    shared_color = RED if test["supported"] else NEAR_BLACK
    frequent_mask = points.max(axis=1) >= min_frequency

    def draw_genes(mask: np.ndarray, color: str, label: str | None) -> None:
        ax.scatter(points[mask, 0], points[mask, 1], s=16, color=color, alpha=0.8, linewidth=0, label=label)

    draw_genes(~frequent_mask, GRAY, None)
    draw_genes(frequent_mask & ~shared_mask, BLUE, "in one")
    draw_genes(shared_mask, shared_color, "in both")
    ax.legend(
        loc="upper left",
        bbox_to_anchor=(0.8, -0.06),
        frameon=False,
        fontsize=scale_font_size(SMALL_FONT),
        handletextpad=0,
        labelspacing=0.2,
    )
    ax.axhline(min_frequency, color=NEAR_BLACK, linewidth=0.6, linestyle=":")
    ax.axvline(min_frequency, color=NEAR_BLACK, linewidth=0.6, linestyle=":")
    ax.set(
        xlim=(-0.03, 1.03),
        ylim=(-0.03, 1.03),
        xlabel=escape_mathtext(f"Frequency in {test['first']}"),
        ylabel=escape_mathtext(f"Frequency in {test['second']}"),
    )

    most_frequent_first = np.argsort(-points[shared_mask].sum(axis=1))
    labeled_indices = np.flatnonzero(shared_mask)[most_frequent_first[:_MAX_GENE_LABELS]]
    labels = table["label"].iloc[labeled_indices].tolist()
    draw_label_column(ax, points[labeled_indices], labels, [shared_color] * len(labels), height_points=250)
    return ax
