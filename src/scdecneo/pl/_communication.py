"""Plots of ligand-receptor signals."""

from typing import Literal, get_args

from anndata import AnnData
from matplotlib.figure import Figure

from .._checks import require_choice, require_count
from .._communication.result import Communication
from .._docs import document_shared_parameters
from .._io.cells import Label
from ._communication_map import draw_map
from ._signals import draw_links, draw_overview, draw_pairs
from ._style import show_figure

_Kind = Literal["pairs", "combinations", "map"]

_MAX_LABELS = 200


@document_shared_parameters
def communication(
    adata: AnnData,
    *,
    kind: _Kind | None = None,
    sender: Label | None = None,
    receiver: Label | None = None,
    region: int | None = None,
    n_pairs: int = 30,
    key: str = "communication",
    show: bool | None = None,
) -> Figure:
    """Draw the top ligand-receptor pairs, the links between comberons, or the paper's maps.

    Parameters
    ----------
    adata
        Data with a result of :func:`scdecneo.tl.communication`, or one modality of a MuData.
    kind
        ``"pairs"`` is a dot plot of each sender and receiver's top pairs, and ``"combinations"`` ranks the links
        between comberons. ``"map"``, the default if there are maps, draws one with both dendrograms and its top region
        boxed (in dashed grey if it is not supported), or the overview of several.
    sender
        Only this sender. Of several maps, the overview is drawn unless `sender`, `receiver` or `region` is set.
    receiver
        Only this receiver.
    region
        Zoom in on this region of a map; 0 is the top one.
    n_pairs
        The maximum number of known pairs, or links, to label.
    {key}
    {show}
    """
    require_count("n_pairs", n_pairs, 0, _MAX_LABELS)
    result = Communication.load(adata, key)
    kind = kind or ("map" if result.counts or region is not None else "pairs")
    require_choice("kind", kind, get_args(_Kind))
    if kind == "pairs" and not result.is_ranked:
        raise ValueError("This result is from a version that did not test pairs. Run `sd.tl.communication` again.")

    if kind == "pairs":
        figure = draw_pairs(result.select_rows("pairs", sender, receiver), max(n_pairs, 1))
    elif kind == "combinations":
        figure = draw_links(result.select_rows("combinations", sender, receiver), max(n_pairs, 1))
    elif len(result.counts) > 1 and sender is None and receiver is None and region is None:
        figure = draw_overview(result)
    else:
        figure = draw_map(result, sender, receiver, region, n_pairs)
    return show_figure(figure, show)
