"""Evaluate the decomposition on artificial doublets of the user's singlets."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from anndata import AnnData

from .._checks import ensure_list, require_choice, require_count
from .._docs import document_shared_parameters
from .._doublets.decomposition.evaluation_pipeline import METHODS, evaluate_methods
from .._doublets.decomposition.evaluation_result import Evaluation
from .._doublets.decomposition.network_interface import NetworkTrainer
from .._doublets.inputs import MAX_DOUBLETS, MAX_SINGLETS, Doublets
from .._doublets.parameters import DEFAULT_SELECTION_PARAMETERS
from .._io.cells import Label
from .._io.input import InputArguments, Rng, resolve_input, resolve_seed
from .._io.writer import ResultWriter
from .._parallel.threads import count_threads
from .._report.text import format_headline

# The lower limit of `n_doublets`.
_MIN_EXACT_MIXES = 200


@document_shared_parameters
def evaluate_doublets(
    adata: AnnData,
    groupby: str | None = None,
    partners: Sequence[Label] | None = None,
    *,
    doublets: Doublets | None = None,
    methods: str | Sequence[str] = METHODS,
    n_folds: int = 5,
    max_cells: int = 300,
    n_doublets: int | None = None,
    preset: str = "default",
    train_kwargs: Mapping[str, Any] | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    rng: Rng = 0,
    n_jobs: int | None = None,
    key_added: str = "evaluate_doublets",
    copy: bool = False,
) -> AnnData | None:
    """Measure how well each partner can be identified, on artificial doublets of these singlets.

    Accuracy, FPR and FNR are the paper's cross-validation, on exact mixes of the reference cells; they reward
    memorising. State recovery uses sums of singlets kept out of the reference, as the cells of a real doublet
    are. It is the metric to rely on.

    Parameters
    ----------
    {partners}
    {doublets}
    methods
        Any of ``"network"`` (which needs torch), ``"likelihood"``, ``"logistic"`` and ``"naive_bayes"``.
    n_folds
        Folds of the cross-validation. No pair of singlets that a fold tests is mixed for its training.
    max_cells
        The maximum number of reference singlets per partner. A quarter of each partner's singlets is always kept
        unseen.
    n_doublets
        Exact mixes in all folds together; by default 20 per cell of the largest reference. The network makes its
        own training doublets.
    {training}
    {counts}
    {rng}
    {n_jobs}
    {storing}

    Returns
    -------
    None, or the copy. It writes:

    ``.uns[key_added]``
        Each fold's metrics, which :func:`scdecneo.get.evaluate_doublets` averages, and the parameters.

    Examples
    --------
    >>> adata = sd.datasets.paired_cells()
    >>> sd.tl.evaluate_doublets(adata, "cell_type", ["beta", "endothelial"], methods=["likelihood", "naive_bayes"])
    >>> sd.get.evaluate_doublets(adata)
    """
    writer = ResultWriter(adata, key_added, Evaluation, copy)
    seed = resolve_seed(rng)
    count_threads(n_jobs)
    methods = list(dict.fromkeys(ensure_list(methods)))
    # An empty list is rejected with the same list of choices.
    for method in methods or [""]:
        require_choice("methods", method, METHODS)
    require_count("n_folds", n_folds, 2, DEFAULT_SELECTION_PARAMETERS.min_singlets)
    require_count("max_cells", max_cells, DEFAULT_SELECTION_PARAMETERS.min_singlets, MAX_SINGLETS)
    if n_doublets is not None:
        require_count("n_doublets", n_doublets, _MIN_EXACT_MIXES, MAX_DOUBLETS)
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
    output = evaluate_methods(
        inputs,
        partners=partners,
        doublets=doublets,
        methods=methods,
        fold_count=n_folds,
        max_reference_size=max_cells,
        doublet_count=n_doublets,
        preset=preset,
        create_trainer=partial(_create_trainer, preset, train_kwargs),
        seed=seed,
        n_jobs=n_jobs,
    )
    return writer.write_result(output, format_headline)


def _create_trainer(
    preset: str, train_kwargs: Mapping[str, Any] | None, gene_count: int, singlet_counts: Sequence[int]
) -> NetworkTrainer:
    # This imports torch, which the other methods do not need.
    from ..model._training import create_training_plan

    return create_training_plan(preset, gene_count, singlet_counts, train_kwargs or {})
