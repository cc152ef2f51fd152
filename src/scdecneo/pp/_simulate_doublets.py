"""Simulated doublets with their ground truth."""

from collections.abc import Sequence
from typing import Literal

from anndata import AnnData

from .._checks import require_choice, require_count
from .._docs import document_shared_parameters
from .._doublets.inputs import MAX_DOUBLETS, Doublets
from .._doublets.simulation import MIXINGS
from .._doublets.simulation_pipeline import run_simulation
from .._doublets.simulation_result import SimulatedDoublets
from .._io.cells import Label
from .._io.design import ColumnKey
from .._io.input import InputArguments, Rng, resolve_input, resolve_seed
from .._io.writer import ResultWriter
from .._report.text import format_headline


@document_shared_parameters
def simulate_doublets(
    adata: AnnData,
    groupby: str | None = None,
    partners: Sequence[Label] | None = None,
    *,
    n_doublets: int = 1000,
    mixing: Literal["sum", "paper"] = "sum",
    capture: float = 0.8,
    doublets: Doublets | None = None,
    sample_key: ColumnKey = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    rng: Rng = 0,
) -> AnnData:
    """Make doublets from random singlets of each partner.

    Within a sample, no singlet is used twice before all have been used once. Doublets that share a singlet are
    not independent, so to try :func:`~scdecneo.tl.neighbor_genes` on them make no more than there are singlets.

    Parameters
    ----------
    {partners}
    n_doublets
        Number of doublets.
    mixing
        ``"sum"`` adds whole cells, with count noise. ``"paper"`` is a noise-free weighted average, with the first
        partner's weight drawn from 0.1, 0.2, ... 0.9; its values are not whole numbers.
    capture
        For ``"sum"``, the probability that a singlet's molecule is kept in the doublet. With 1 there is no noise.
    {doublets}
    sample_key
        Column or columns of `.obs` with samples, within which cells are paired. By default a usual name such as
        ``sample`` is detected, and ignored if no sample holds every partner. False pairs any cells.
    {counts}
    {rng}

    Returns
    -------
    A new AnnData of the doublets, with sparse counts in `X` and:

    ``.obs[groupby]``
        ``"doublet"``. The sample columns are there too when cells were paired within samples.
    ``.obs["cell_1"]``, ``["cell_2"]``
        The names of the singlets.
    ``.obs["fraction"]``
        The fraction of the molecules that come from partner 1 (``fraction_2`` and so on for the others).
    ``.obs["weight_1"]``, ``["weight_2"]``
        For ``"paper"``, the singlets' weights.
    ``.uns["simulate_doublets"]``
        The parameters.

    Examples
    --------
    >>> adata = sd.datasets.pancreas()
    >>> doublets = sd.pp.simulate_doublets(adata, "cell_type", ["beta", "endothelial"], n_doublets=100)
    """
    require_choice("mixing", mixing, MIXINGS)
    require_count("n_doublets", n_doublets, 1, MAX_DOUBLETS)
    if not 0 < capture <= 1:
        raise ValueError(f"`capture` is {capture!r}; pass a probability above 0 and at most 1.")
    arguments = InputArguments(
        groupby=groupby,
        sample_key=sample_key,
        layer=layer,
        use_raw=use_raw,
        gene_symbols=gene_symbols,
        requires_counts=True,
    )
    inputs = resolve_input(adata, arguments)
    simulated = run_simulation(
        inputs, partners, doublets, doublet_count=n_doublets, mixing=mixing, capture=capture, seed=resolve_seed(rng)
    )
    writer = ResultWriter(simulated.adata, SimulatedDoublets.kind, SimulatedDoublets)
    writer.write_result(simulated.output, format_headline)
    return simulated.adata
