"""Plots of decomposed doublets."""

from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from .._docs import document_shared_parameters
from .._doublets.decomposition.evaluation_result import Evaluation
from .._doublets.decomposition.result import DEFAULT_EMBEDDINGS, Decomposition
from .._doublets.decomposition.status import STATUSES
from .._io.modalities import select_adata
from .._text import format_argument, format_names
from ._components import add_side_legend
from ._style import (
    BLUE,
    GRAY,
    LIGHT_GRAY,
    MEDIUM_FONT,
    NEAR_BLACK,
    ORANGE,
    PARTNER_COLORS,
    PURPLE,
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

_METHOD_NAMES = {"logistic": "logistic regression", "naive_bayes": "naive Bayes"}
_STATUS_COLORS = dict(zip(STATUSES, (BLUE, ORANGE, GRAY, PURPLE), strict=True))


class _CellGroup(NamedTuple):
    """Cells that share one entry of an embedding's legend."""

    label: str
    cell_mask: np.ndarray
    color: str | tuple[float, ...]
    marker: str = "o"


@document_shared_parameters
def deep_doublet(
    adata: AnnData,
    basis: str | None = None,
    *,
    key: str = "deep_doublet",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Show the singlets, the selected singlets and the doublets on an embedding.

    Parameters
    ----------
    {stored}
    basis
        An embedding in `.obsm`, with or without its ``X_``. By default UMAP, t-SNE or PCA, whichever is there first.
    {key}
    {ax}
    """
    result = Decomposition.load(adata, key)
    adata = select_adata(adata, key)
    embedding_key = _resolve_embedding(adata, basis)
    points = np.asarray(adata.obsm[embedding_key])[:, :2]

    ax = resolve_axes(ax, 6.2, 3.8)
    marker_size = float(np.clip(15_000 / adata.n_obs, 1, 18))
    for group in _group_cells(result, adata.obs_names):
        if group.cell_mask.any():
            label = f"{escape_mathtext(group.label)} ({group.cell_mask.sum():,})"
            x, y = points[group.cell_mask].T
            ax.scatter(
                x, y, s=marker_size, color=group.color, marker=group.marker, linewidths=0, label=label, rasterized=True
            )
    axis_name = escape_mathtext(embedding_key.removeprefix("X_").upper())
    ax.set(xlabel=f"{axis_name} 1", ylabel=f"{axis_name} 2", xticks=[], yticks=[])
    add_side_legend(ax, markerscale=np.sqrt(30 / marker_size))
    return show_figure(ax, show)


def _resolve_embedding(adata: AnnData, basis: str | None) -> str:
    """Return the key of `basis` in `.obsm`, or that of the first default embedding."""
    candidates = DEFAULT_EMBEDDINGS if basis is None else (f"X_{basis}", basis)
    for candidate in candidates:
        if candidate in adata.obsm:
            return candidate
    raise KeyError(
        f"There is no embedding {basis or 'umap'!r} in `.obsm` (present: {format_names(adata.obsm)}). "
        f"Run `sc.tl.umap` first, or pass another as {format_argument('basis')}."
    )


def _group_cells(result: Decomposition, cell_names: pd.Index) -> list[_CellGroup]:
    """Return the groups of `cell_names` in drawing order: other cells, each partner's singlets, and the doublets."""
    groups = []
    for (partner, model), color in zip(result.partners.items(), PARTNER_COLORS, strict=False):
        singlet_names = model.singlets.index
        is_selected = model.singlets["selected"].to_numpy(bool)
        groups.append(
            _CellGroup(f"{partner}, unselected", cell_names.isin(singlet_names[~is_selected]), lighten_color(color))
        )
        groups.append(_CellGroup(f"{partner}, selected", cell_names.isin(singlet_names[is_selected]), color))
    doublet_names = result.doublets.index
    is_assigned = result.doublets["status"] == "assigned"
    groups.append(_CellGroup("doublets", cell_names.isin(doublet_names[is_assigned]), NEAR_BLACK))
    groups.append(_CellGroup("doublets, unassigned", cell_names.isin(doublet_names[~is_assigned]), GRAY, marker="X"))
    is_other = ~np.any([group.cell_mask for group in groups], axis=0)
    return [_CellGroup("other cells", is_other, LIGHT_GRAY), *groups]


@document_shared_parameters
def mixing_fractions(
    adata: AnnData, *, key: str = "deep_doublet", ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Show each partner's fraction of the doublets' molecules.

    With two partners it is a histogram of the first one's fraction, by status, since the second has the rest. With
    more it has a line for each partner, over the assigned doublets.

    Parameters
    ----------
    {stored}
    {key}
    {ax}
    """
    result = Decomposition.load(adata, key)
    bin_count = 40 if len(result.doublets) > 300 else 20
    bin_edges = np.linspace(0, 1, bin_count + 1)
    ax = resolve_axes(ax, 5.6, 2.8)
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    if len(result.partners) > 2:
        _draw_fractions_by_partner(ax, result, bin_edges)
    else:
        _draw_fractions_by_status(ax, result, bin_edges)
    return show_figure(ax, show)


def _draw_fractions_by_partner(ax: Axes, result: Decomposition, bin_edges: np.ndarray) -> None:
    fractions = result.get_fractions(result.assigned_doublets)
    for index, partner in enumerate(result.partners):
        doublet_counts, _ = np.histogram(fractions[:, index], bin_edges)
        ax.stairs(doublet_counts, bin_edges, color=PARTNER_COLORS[index], linewidth=1.5, label=escape_mathtext(partner))
    ax.set(xlabel="Share of molecules", ylabel="Assigned doublets", xlim=(0, 1))
    add_side_legend(ax)


def _draw_fractions_by_status(ax: Axes, result: Decomposition, bin_edges: np.ndarray) -> None:
    import seaborn

    first_partner, second_partner = result.partners
    statuses = result.doublets["status"]
    status_counts = statuses.value_counts()
    labels = {status: f"{status} ({status_counts[status]:,})" for status in STATUSES if status in status_counts}
    palette = {label: _STATUS_COLORS[status] for status, label in labels.items()}
    seaborn.histplot(
        x=result.doublets["fraction"],
        hue=statuses.astype(object).map(labels),
        palette=palette,
        bins=bin_edges,
        multiple="stack",
        alpha=1,
        linewidth=0,
        ax=ax,
    )
    ax.set(xlabel=escape_mathtext(f"Share of molecules from {first_partner}"), ylabel="Doublets", xlim=(0, 1))
    top_axis = ax.secondary_xaxis("top", functions=(_complement_fraction, _complement_fraction))
    top_axis.set_xlabel(escape_mathtext(f"Share from {second_partner}"), fontsize=scale_font_size(MEDIUM_FONT))
    top_axis.tick_params(labelsize=scale_font_size(SMALL_FONT + 0.5), length=2.5)
    add_side_legend(ax, [Patch(color=color) for color in palette.values()], list(palette))


def _complement_fraction(fraction: ArrayLike) -> np.ndarray:
    return np.subtract(1, fraction)


@document_shared_parameters
def training_curves(adata: AnnData, *, key: str = "deep_doublet", show: bool | None = None) -> Figure:
    """Show the network's loss, and its accuracy on new artificial doublets, by epoch.

    Half of the default network's doublets have count noise, under which cells in the same state cannot be told
    apart, so its accuracy here levels off below 1.

    Parameters
    ----------
    {stored}
    {key}
    {show}
    """
    result = Decomposition.load(adata, key)
    history = result.history
    if history is None or history.empty:
        raise ValueError(
            f"No network was trained for `.uns[{key!r}]`. "
            f"Run `sd.tl.deep_doublet` with {format_argument('method', 'network')}."
        )
    figure, (loss_ax, accuracy_ax) = plt.subplots(1, 2, figsize=scale_figure_size(7, 2.8), layout="constrained")

    def draw_curve(ax: Axes, column: str, label: str, color: str) -> None:
        if column in history:
            ax.plot(history["epoch"].to_numpy(), history[column].to_numpy(), ".-", color=color, label=label)

    draw_curve(loss_ax, "train_loss", "training", GRAY)
    draw_curve(loss_ax, "validation_loss", "validation", NEAR_BLACK)
    for index, partner in enumerate(result.partners):
        draw_curve(accuracy_ax, f"accuracy_{index + 1}", escape_mathtext(partner), PARTNER_COLORS[index])
    loss_ax.set(ylabel="Cross-entropy")
    accuracy_ax.set(ylabel="Validation accuracy", ylim=(0, 1.02))
    for ax in (loss_ax, accuracy_ax):
        ax.set(xlabel="Epoch")
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        style_axes(ax)
        if ax.lines:
            ax.legend(frameon=False, fontsize=scale_font_size(SMALL_FONT + 0.5))
    return show_figure(figure, show)


@document_shared_parameters
def evaluate_doublets(adata: AnnData, *, key: str = "evaluate_doublets", show: bool | None = None) -> Figure:
    """Show each method's accuracy on exact mixes and its state recovery on unseen cells.

    Parameters
    ----------
    {stored}
    {key}
    {show}

    Returns
    -------
    The Figure. Bars are means and dots are folds.
    """
    import seaborn

    folds = Evaluation.load(adata, key).get_table("folds").replace({"method": _METHOD_NAMES})
    partners = folds["partner"].unique()
    height = 1.1 + 0.25 * folds["method"].nunique() * len(partners)
    figure, axes = plt.subplots(1, 2, figsize=scale_figure_size(7.4, height), layout="constrained", sharey=True)
    labels = {"accuracy": "Accuracy on exact mixes", "state_recovery": "State recovery on unseen cells"}
    for ax, (metric, label) in zip(axes, labels.items(), strict=True):
        shared_options = {"data": folds, "x": metric, "y": "method", "hue": "partner", "legend": False, "ax": ax}
        seaborn.barplot(**shared_options, palette=PARTNER_COLORS[: len(partners)], saturation=1, errorbar=None)
        seaborn.stripplot(**shared_options, palette=[NEAR_BLACK] * len(partners), dodge=True, jitter=False, size=2)
        style_axes(ax).set(xlabel=label, ylabel="", xlim=(min(0, folds[metric].min()), 1.02))
    add_side_legend(axes[1], axes[1].containers, escape_labels(partners))
    return show_figure(figure, show)
