"""The colors, font sizes and Axes style of all plots."""

from collections.abc import Iterable
from typing import cast

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

# The palette of Okabe and Ito, which color-blind readers can distinguish.
BLUE = "#0072B2"
SKY_BLUE = "#56B4E9"
ORANGE = "#E69F00"
RED = "#D55E00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
GRAY = "#8C8C8C"
LIGHT_GRAY = "#DDDDDD"
NEAR_BLACK = "#222222"

PARTNER_COLORS = (BLUE, RED, GREEN, PURPLE, ORANGE)
CELL_TYPE_COLORS = (*PARTNER_COLORS, SKY_BLUE, "#8C510A", "#6A3D9A", "#B8B000", "#01665E")

# Font sizes in points, at matplotlib's default `font.size` of 10.
SMALL_FONT = 7.5
MEDIUM_FONT = 9.0
LARGE_FONT = 10.5


def scale_font_size(points: float) -> float:
    """Scale `points` with the base font size, which `scanpy.set_figure_params(fontsize=)` sets."""
    return points * plt.rcParams["font.size"] / 10


def scale_figure_size(width: float, height: float) -> tuple[float, float]:
    """Scale a figure size with the base font size, so that labels fit at any font size."""
    return scale_font_size(width), scale_font_size(height)


def lighten_color(color: str) -> tuple[float, ...]:
    """Blend `color` with white, as for a partner's unselected singlets."""
    return tuple(0.65 + 0.35 * np.array(to_rgb(color)))


def show_figure[PlotType: (Axes, Figure)](plot: PlotType, show: bool | None) -> PlotType:
    """Show the open figures if `show` is true, and return `plot`."""
    if show:
        plt.show()
    return plot


def escape_mathtext(text: object) -> str:
    """Escape dollar signs in `text`, so that matplotlib does not parse it as mathtext."""
    return str(text).replace("$", r"\$")


def escape_labels(texts: Iterable[object]) -> list[str]:
    """Escape dollar signs in each of `texts`."""
    return [escape_mathtext(text) for text in texts]


def style_axes(ax: Axes) -> Axes:
    """Apply the package's style to `ax`, with scanpy's font but without its grid."""
    ax.grid(False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=scale_font_size(SMALL_FONT + 0.5), length=2.5)
    for label in (ax.xaxis.label, ax.yaxis.label):
        label.set_fontsize(scale_font_size(MEDIUM_FONT))
    return ax


def resolve_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Style and return `ax` or, if it is None, the Axes of a new figure of `width` by `height` inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=scale_figure_size(width, height), layout="constrained")
    return style_axes(ax)


def get_figure(ax: Axes) -> Figure:
    """Return the root figure of `ax`."""
    return cast(Figure, ax.get_figure(root=True))
