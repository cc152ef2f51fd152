"""Plots of the tests on a finished result."""

from textwrap import shorten

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from scipy import stats

from .._checks import require_count
from .._comberons.stored_analyses import KINDS_WITH_ANALYSES, AnalysisSelector, load_comberons_for_plot
from .._comberons.validation.recurrence import find_recurrent_peaks
from .._comberons.validation.result import Enrichment, PermutationTest, ProximityTest, RecurrentPeaks
from .._docs import document_shared_parameters
from .._io import store
from .._io.modalities import select_adata
from .._text import format_pvalue
from ._components import add_colorbar, draw_label_column, draw_ranked_bars, format_support_suffix
from ._style import (
    BLUE,
    GRAY,
    LARGE_FONT,
    LIGHT_GRAY,
    RED,
    SMALL_FONT,
    escape_mathtext,
    resolve_axes,
    scale_font_size,
    show_figure,
)

# The generalized extreme value distribution has three parameters, so its fit needs more distinct values than that.
_MIN_DISTINCT_MAXIMA = 4
# Matches a gene set's name unless it is a URL or "NA", as the description in a GMT file often is.
_READABLE_SET_NAME = r"(?!https?:|na$|NA$).+"


@document_shared_parameters
def permutation_test(
    adata: AnnData, *, key: str = "permutation_test", ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Plot the largest frequency under random leaf orders, its extreme-value fit, and the observed frequencies.

    Parameters
    ----------
    {analysed}
    {key}
    {ax}
    """
    result = PermutationTest.load(adata, key)
    ax = resolve_axes(ax, 5.5, 3.4)
    _draw_null_maxima(ax, result.null)

    observed_genes = result.table[result.table["frequency"] > 0]
    significant = observed_genes["significant"]
    _draw_rug(ax, observed_genes["frequency"][~significant], GRAY, "observed genes")
    _draw_rug(ax, observed_genes["frequency"][significant], RED, "corrected p < 0.05")

    supported = result.table["supported"].all()
    ax.set(xlabel="Bootstrap frequency", ylabel="Share of realisations", xlim=(0, 1.02))
    ax.set_title(
        f"{significant.sum()} genes beyond a random leaf order{format_support_suffix(supported)}",
        fontsize=scale_font_size(LARGE_FONT),
    )
    ax.legend(frameon=False, fontsize=scale_font_size(SMALL_FONT))
    return show_figure(ax, show)


def _draw_null_maxima(ax: Axes, null: pd.DataFrame) -> None:
    """Draw the histogram of the simulated maximum frequencies, and a generalized extreme value fit."""
    frequencies = null["frequency"].to_numpy()
    bin_width = frequencies[1]
    fractions = null["n_simulated"] / null["n_simulated"].sum()
    ax.bar(frequencies, fractions, bin_width, color=LIGHT_GRAY, label="largest in a random order")

    maxima = np.repeat(frequencies, null["n_simulated"])
    if len(np.unique(maxima)) < _MIN_DISTINCT_MAXIMA:
        return
    # The maxima are discrete, so they are jittered within their bins before a continuous distribution is fitted.
    jittered = maxima + bin_width * np.random.default_rng(0).uniform(-0.5, 0.5, len(maxima))
    distribution = stats.genextreme(*stats.genextreme.fit(jittered, 0.1, loc=jittered.mean(), scale=jittered.std()))
    grid = np.linspace(0, 1, 400)
    ax.plot(grid, distribution.pdf(grid) * bin_width, color=BLUE, linewidth=1.3, label="extreme-value fit")


def _draw_rug(ax: Axes, values: pd.Series, color: str, label: str) -> None:
    """Mark `values` by ticks just above the x axis."""
    y_positions = np.full(len(values), 0.035)
    ax.plot(values, y_positions, "|", color=color, markersize=11, label=label, transform=ax.get_xaxis_transform())


@document_shared_parameters
def enrichment(
    adata: AnnData, *, n_terms: int = 15, key: str = "enrichment", ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Plot the gene sets with the smallest p-values; the significant ones are red.

    Parameters
    ----------
    {analysed}
    n_terms
        The maximum number of sets to show.
    {key}
    {ax}
    """
    require_count("n_terms", n_terms, 1, 500)
    terms = Enrichment.load(adata, key).table.head(n_terms)
    supported = bool(terms["supported"].iloc[0])
    ax = resolve_axes(ax, 7, 1.1 + 0.22 * len(terms))
    has_readable_name = terms["name"].astype(str).str.fullmatch(_READABLE_SET_NAME)
    names = terms["name"].where(has_readable_name, terms["term"])
    labels = [shorten(name.replace("_", " "), 55, placeholder=" …") for name in names]
    annotations = [f" {term.n_overlap} of {term.n_genes}" for term in terms.itertuples()]
    draw_ranked_bars(ax, -np.log10(terms["pvalue"].clip(lower=1e-300)), labels, annotations, terms["significant"])
    ax.set_xlabel("−log10 p")
    ax.set_title(f"Enriched gene sets{format_support_suffix(supported)}", fontsize=scale_font_size(LARGE_FONT))
    return show_figure(ax, show)


@document_shared_parameters
def proximity_test(
    adata: AnnData, *, key: str = "proximity_test", ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Plot the fraction of known genes, and of the others, within each distance of the anchors.

    Parameters
    ----------
    {analysed}
    {key}
    {ax}
    """
    result = ProximityTest.load(adata, key)
    tests = result.table.query("test == 'logistic'")
    known_mask = result.known_mask
    ax = resolve_axes(ax, 5, 3.4)
    for anchor, distances, pvalue in zip(result.anchors, result.distances, tests["pvalue"], strict=True):
        known_label = escape_mathtext(f"known, from {anchor} ({format_pvalue(pvalue)})")
        other_label = escape_mathtext(f"others, from {anchor}")
        line = ax.ecdf(distances[known_mask], linewidth=1.5, label=known_label)
        ax.ecdf(distances[~known_mask], color=line.get_color(), linewidth=0.8, linestyle=":", label=other_label)
    ax.set(xlabel="Leaves from the anchor", ylabel="Share of genes", xlim=(0, None))
    ax.set_title(
        f"{known_mask.sum()} known genes{format_support_suffix(tests['supported'].all())}",
        fontsize=scale_font_size(LARGE_FONT),
    )
    ax.legend(frameon=False, fontsize=scale_font_size(SMALL_FONT), loc="lower right")
    return show_figure(ax, show)


@document_shared_parameters
def peaks(
    adata: AnnData,
    *,
    group: AnalysisSelector = None,
    key: str = "recurrent_peaks",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the clustered peaks of all resamples against their genes, and name the recurrent groups.

    Parameters
    ----------
    {analysed}
    {group}
    key
        A result of :func:`scdecneo.tl.recurrent_peaks`. Without one, it draws what that function would find
        with its defaults, and stores nothing.
    {ax}
    """
    result = _load_or_find_recurrent_peaks(adata, key, group)
    n_genes, n_peaks = result.heights.shape
    ax = resolve_axes(ax, 8.5, 5.5)
    image = ax.imshow(result.heights, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    add_colorbar(ax, image, "Peak height", location="left")
    _annotate_recurrent_groups(ax, result)
    ax.set(xlabel=f"{n_peaks:,} peaks of all resamples", ylabel=f"{n_genes:,} genes", xticks=[], yticks=[])
    ax.set_title("Recurrent groups (red: supported; grey: not)", fontsize=scale_font_size(LARGE_FONT))
    return show_figure(ax, show)


def _load_or_find_recurrent_peaks(adata: AnnData, key: str, group: AnalysisSelector) -> RecurrentPeaks:
    """Load the recurrent peaks under `key`, or compute them if `key` holds comberons.

    The default `key` falls back to "comberons" if it is absent, or if `group` is passed.
    """
    if key == "recurrent_peaks" and (group is not None or key not in select_adata(adata, "comberons").uns):
        key = "comberons"
    if store.get_kind(select_adata(adata, key), key) in KINDS_WITH_ANALYSES:
        return find_recurrent_peaks(load_comberons_for_plot(adata, key, group))
    return RecurrentPeaks.load(adata, key)


def _annotate_recurrent_groups(ax: Axes, result: RecurrentPeaks) -> None:
    """Outline the rows of each group, and label it with the three genes that have the largest total peak height."""
    right_edge = result.heights.shape[1] - 0.5
    points = []
    labels = []
    colors = []
    for group_index, group in enumerate(result.table.itertuples()):
        rows = np.flatnonzero(result.genes["group"] == group_index)
        color = RED if group.supported else GRAY
        linewidth = 0.8 if group.supported else 0.4
        ax.axhspan(rows[0] - 0.5, rows[-1] + 0.5, fill=False, edgecolor=color, linewidth=linewidth)
        top_rows = rows[np.argsort(-result.heights[rows].sum(axis=1))[:3]]
        top_genes = ", ".join(result.genes["label"].iloc[top_rows])
        points.append((right_edge, rows.mean()))
        labels.append(f"{group_index}: {top_genes} ({len(rows)} genes, {group.frequency:.0%})")
        colors.append(color)
    draw_label_column(ax, np.array(points).reshape(-1, 2), labels, colors, height_points=320)
