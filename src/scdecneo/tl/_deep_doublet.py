"""Decompose doublets into singlets."""

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, cast

from anndata import AnnData

from .. import _log
from .._checks import require_choice
from .._docs import document_shared_parameters
from .._doublets.decomposition.network_interface import NetworkTrainer, PretrainedNetwork
from .._doublets.decomposition.pipeline import decompose_doublets
from .._doublets.decomposition.result import Decomposition
from .._doublets.decomposition.scores import MIN_STORED_SCORE
from .._doublets.inputs import CellSelection, Doublets
from .._io.cells import Label
from .._io.input import Input, InputArguments, Rng, resolve_input, resolve_seed
from .._io.writer import ResultWriter
from .._parallel.threads import count_threads
from .._report.text import format_headline
from .._report.text.doublets import format_unassigned_warning
from .._text import format_argument

if TYPE_CHECKING:
    from ..model import DeepDoublet


@document_shared_parameters
def deep_doublet(
    adata: AnnData,
    groupby: str | None = None,
    partners: Sequence[Label] | None = None,
    *,
    doublets: Doublets = "doublet",
    method: Literal["network", "likelihood"] = "network",
    # Quoted, as `inspect.signature` evaluates annotations, and importing the class would import torch.
    model: "DeepDoublet | str | PathLike[str] | None" = None,  # noqa: UP037
    preset: str = "default",
    train_kwargs: Mapping[str, Any] | None = None,
    cutoff: float = 0.01,
    min_fit: float | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    rng: Rng = 0,
    n_jobs: int | None = None,
    key_added: str = "deep_doublet",
    copy: bool = False,
) -> AnnData | None:
    """Match each doublet to the singlets that its two cells most resemble.

    Parameters
    ----------
    {partners}
    {doublets}
    method
        ``"network"`` scores singlets with a neural network; ``"likelihood"`` needs no training and no torch.
    model
        A trained :class:`~scdecneo.model.DeepDoublet`, or the path of a saved one. Its singlets must be in
        `adata`. By default a network is trained.
    {training}
    cutoff
        A singlet is selected when some doublet gives it a score above this.
    min_fit
        Doublets that fit worse stay unassigned. By default it is set from artificial doublets.
    {counts}
    {rng}
    {n_jobs}
    {storing}

    Returns
    -------
    None, or the copy. With the default `key_added` it writes:

    ``.obs["deep_doublet_cell_1"]``, ``_cell_2``, ``_score_1``, ``_score_2``
        Each assigned doublet's best singlet of each partner, and its score.
    ``.obs["deep_doublet_fraction"]``
        The fraction of a doublet's molecules that come from partner 1. With more than two partners,
        ``_fraction_2`` and so on as well.
    ``.obs["deep_doublet_fit"]``
        From 0 to 1; 1 means that only counting noise separates the doublet from the best pair.
    ``.obs["deep_doublet_status"]``
        ``assigned``, or why not: ``other type`` (instead of a partner, or as a third cell),
        ``partner missing`` or ``poor fit``.
    ``.obs["deep_doublet_selected"]``, ``_usage``
        Whether a singlet passes `cutoff`, and the sum of its scores over the assigned doublets.
    ``.obsp["deep_doublet_scores"]``
        Sparse scores of at least 0.001, with doublets as rows and singlets as columns.
    ``.uns["deep_doublet"]``
        The parameters, the tables above, the fitted profiles and the training history.

    Examples
    --------
    >>> adata = sd.datasets.paired_cells()
    >>> sd.tl.deep_doublet(adata, "cell_type", ["beta", "endothelial"], method="likelihood")
    >>> sd.get.deep_doublet(adata).query("status == 'assigned'")
    """
    writer = ResultWriter(adata, key_added, Decomposition, copy)
    seed = resolve_seed(rng)
    count_threads(n_jobs)
    _validate_options(method, model, preset, train_kwargs, cutoff, min_fit)
    inputs = resolve_input(
        adata,
        InputArguments(
            groupby=groupby,
            layer=layer,
            use_raw=use_raw,
            gene_symbols=gene_symbols,
            requires_counts=True,
            uses_samples=False,
        ),
    )
    output = decompose_doublets(
        inputs,
        partners=partners,
        doublets=doublets,
        prepare_network=partial(_prepare_network, model, preset, train_kwargs) if method == "network" else None,
        cutoff=cutoff,
        min_fit=min_fit,
        seed=seed,
        n_jobs=n_jobs,
        key=key_added,
    )
    if warning := format_unassigned_warning(cast(Decomposition, output.result)):
        _log.warning(warning)
    return writer.write_result(output, format_headline)


def _prepare_network(
    model: DeepDoublet | str | PathLike[str] | None,
    preset: str,
    train_kwargs: Mapping[str, Any] | None,
    inputs: Input,
    selection: CellSelection,
) -> NetworkTrainer | PretrainedNetwork:
    # These import torch, which the likelihood method does not need.
    from ..model._pretrained import prepare_pretrained_network
    from ..model._training import create_training_plan

    if model is not None:
        return prepare_pretrained_network(model, inputs, selection)
    singlet_counts = [len(rows) for rows in selection.singlet_rows]
    return create_training_plan(preset, len(inputs.genes.names), singlet_counts, train_kwargs or {})


def _validate_options(
    method: str,
    model: object,
    preset: str,
    train_kwargs: Mapping[str, Any] | None,
    cutoff: float,
    min_fit: float | None,
) -> None:
    require_choice("method", method, ("network", "likelihood"))
    has_training_options = preset != "default" or bool(train_kwargs)
    if method == "likelihood" and (has_training_options or model is not None):
        raise ValueError(
            f"{format_argument('method', 'likelihood')} uses no network; "
            "leave out `model`, `preset` and `train_kwargs`."
        )
    if has_training_options and model is not None:
        raise ValueError("`model` is already trained; leave out `preset` and `train_kwargs`.")
    if not MIN_STORED_SCORE <= cutoff < 1:
        raise ValueError(f"`cutoff` is {cutoff!r}; pass a score of at least {MIN_STORED_SCORE} and below 1.")
    if min_fit is not None and not 0 <= min_fit <= 1:
        raise ValueError(f"`min_fit` is {min_fit!r}; pass a number from 0 to 1, or None.")
