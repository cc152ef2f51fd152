"""Which cell types pair up in doublets."""

from anndata import AnnData

from .._docs import document_shared_parameters
from .._doublets.composition.pipeline import run_doublet_pairs
from .._doublets.composition.result import DoubletPairs
from .._doublets.inputs import Doublets
from .._io.conditions import PairedBy, merge_donor_keys
from .._io.design import ColumnKey
from .._io.input import InputArguments, Rng, resolve_input, resolve_seed
from .._io.writer import ResultWriter
from .._parallel.threads import count_threads
from .._report.text import format_headline


@document_shared_parameters
def doublet_pairs(
    adata: AnnData,
    groupby: str | None = None,
    doublets: Doublets = "doublet",
    *,
    by: str | None = None,
    paired_by: PairedBy = None,
    sample_key: ColumnKey = None,
    donor_key: ColumnKey = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    rng: Rng = 0,
    n_jobs: int | None = None,
    key_added: str = "doublet_pairs",
    copy: bool = False,
) -> AnnData | None:
    """Name every cell type in each doublet or multiplet, and test which types are together more often than by chance.

    The null is that multiplets are random sets of their own sample's singlets, called by the same procedure. So it
    allows for each type's abundance, and for similar types being harder to tell apart. A profile that no singlets
    explain is reported with its markers. Multiplets that hold one, or a type with under 10 singlets, are not tested.

    Parameters
    ----------
    {pairs_of_cells}
    {doublets}
    by
        A column of conditions, to test whether the pairing differs between them, with donors as the units.
    {paired_by}
    {sample_key}
    {donor_key}
    {counts}
    {rng}
    {n_jobs}
    {storing}

    Returns
    -------
    None, or the copy. With the default `key_added` it writes:

    ``.obs["doublet_pairs_types"]``, ``.obsm["doublet_pairs"]``
        Every type in a multiplet, as ``"A+B+C"``, and each type's fraction of its molecules. One type alone is
        ``"A+A"`` if the depth shows two cells, and else ``"A"``.
    ``.obs["doublet_pairs"]``, ``_fraction``
        The likeliest pair of different types, as ``"A+B"`` in alphabetical order, and the first one's fraction of
        the two.
    ``.obs["doublet_pairs_clear"]``
        Whether exactly those two types were called. If not, one of them is uncertain, or there is a third.
    ``.uns["doublet_pairs"]``
        The tables that :func:`scdecneo.get.doublet_pairs` returns, and the parameters.

    Examples
    --------
    >>> adata = sd.datasets.paired_cells()
    >>> sd.tl.doublet_pairs(adata, "cell_type", doublets="doublet")
    >>> pairs = sd.get.doublet_pairs(adata)
    """
    writer = ResultWriter(adata, key_added, DoubletPairs, copy)
    seed = resolve_seed(rng)
    count_threads(n_jobs)
    arguments = InputArguments(
        groupby=groupby,
        sample_key=sample_key,
        donor_key=merge_donor_keys(donor_key, paired_by),
        condition_column=by,
        layer=layer,
        use_raw=use_raw,
        gene_symbols=gene_symbols,
        requires_counts=True,
    )
    inputs = resolve_input(adata, arguments)
    output = run_doublet_pairs(inputs, doublets, by=by, paired_by=paired_by, seed=seed, n_jobs=n_jobs, key=key_added)
    return writer.write_result(output, format_headline)
