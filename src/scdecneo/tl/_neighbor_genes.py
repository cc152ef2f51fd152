"""Genes whose expression depends on the neighboring cell."""

from collections.abc import Mapping, Sequence
from typing import Literal

from anndata import AnnData

from .._checks import require_choice
from .._docs import document_shared_parameters
from .._doublets.composition.result import DoubletPairs
from .._doublets.decomposition.result import Decomposition
from .._doublets.genes.parameters import DEFAULT_MIN_LOG2FC, NeighborGeneOptions
from .._doublets.genes.pipeline import run_on_decomposition, run_on_doublet_pairs, run_on_labels, run_selection
from .._doublets.genes.result import NeighborGenes
from .._doublets.inputs import Doublets
from .._io import store
from .._io.cells import Label
from .._io.conditions import PairedBy, merge_donor_keys
from .._io.design import ColumnKey
from .._io.input import InputArguments, Rng, resolve_seed
from .._io.modalities import select_adata
from .._io.writer import ResultWriter
from .._parallel.threads import count_threads
from .._report.text import format_headline
from .._spatial.pipeline import run_on_slides
from .._text import format_argument


@document_shared_parameters
def neighbor_genes(
    adata: AnnData,
    groupby: str | None = None,
    partners: Sequence[Label] | Sequence[Sequence[Label]] | None = None,
    *,
    spatial_key: str | None = None,
    radius: float | None = None,
    doublets: Doublets = "doublet",
    by: str | None = None,
    paired_by: PairedBy = None,
    method: Literal["artificial", "selection"] = "artificial",
    sample_key: ColumnKey = None,
    donor_key: ColumnKey = None,
    section_key: ColumnKey = None,
    max_qvalue: float = 0.05,
    min_log2fc: float | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    rng: Rng = 0,
    n_jobs: int | None = None,
    key: str | None = None,
    key_added: str = "neighbor_genes",
    copy: bool = False,
) -> AnnData | None:
    """Find the genes that a cell type expresses differently when it touches another.

    Real doublets are compared with artificial ones of the same samples' singlets. The test allows for third cells,
    ambient RNA and a batch that no column records, and tells a response from the kind of cell that pairs.

    With `spatial_key`, the cells that touch a type are compared with nearby cells of their own type that do not. A gene
    is called only beyond what leaks in from each cell's actual neighbours.

    An argument that the test would ignore, such as `radius` without `spatial_key`, raises a `ValueError`. One that
    repeats what the stored result used is accepted, and so are `rng` and `n_jobs`.

    Parameters
    ----------
    adata
        Raw counts of singlets and doublets, or of the cells on slides.
    groupby
        The column of `.obs` with cell types, to test every pair of types. Without it, the doublets are those of
        :func:`deep_doublet`, or else of :func:`doublet_pairs`.
    partners
        Only this pair of types, or a list of pairs. Either of a pair may be the one that changes.
    {spatial}
    {doublets}
    by
        A column of conditions, to test whether each change differs between them, with donors as the units.
    {paired_by}
    method
        ``"selection"`` is the paper's Wilcoxon test of the singlets that :func:`deep_doublet` selected against the
        others. It ignores samples, and calls genes when contact has no effect.
    {sample_key}
    {donor_key}
    {section_key}
    max_qvalue
        A significant gene has a q-value below this, and so does a significant difference between conditions.
    min_log2fc
        A significant gene changes by more than this: by default 0.25, or the paper's 0.5 for ``"selection"``.
    {same_matrix}
    {gene_symbols}
    {rng}
    {n_jobs}
    key
        The result of :func:`deep_doublet` or :func:`doublet_pairs` to read, if it has another name.
    {storing}

    Returns
    -------
    None, or the copy. It writes:

    ``.uns[key_added]``
        The tables that :func:`scdecneo.get.neighbor_genes` returns, the parameters, and ``batch_confounded``, which is
        true after ``sample_key=False``.

    Examples
    --------
    >>> adata = sd.datasets.paired_cells()
    >>> sd.tl.neighbor_genes(adata, "cell_type")
    >>> sd.get.neighbor_genes(adata).query("significant")
    >>> sd.tl.neighbor_genes(sd.datasets.slide(), "cell_type", spatial_key="spatial")
    """
    require_choice("method", method, DEFAULT_MIN_LOG2FC)
    options = NeighborGeneOptions(
        partners=partners,
        by=by,
        paired_by=paired_by,
        max_qvalue=max_qvalue,
        min_log2fc=DEFAULT_MIN_LOG2FC[method] if min_log2fc is None else min_log2fc,
    )
    arguments = InputArguments(
        groupby=groupby,
        sample_key=sample_key,
        donor_key=merge_donor_keys(donor_key, paired_by),
        section_key=section_key,
        condition_column=by,
        layer=layer,
        use_raw=use_raw,
        gene_symbols=gene_symbols,
        requires_counts=True,
    )
    explicit_doublets = None if isinstance(doublets, str) and doublets == "doublet" else doublets
    _check_options(options)
    _check_spatial_arguments(
        spatial_key, {"radius": radius, "section_key": section_key}, explicit_doublets, method, key
    )
    if method == "selection":
        _check_selection_arguments({"by": by, "sample_key": sample_key, "donor_key": donor_key})
    count_threads(n_jobs)

    # The doublets are those of a stored result, unless their types are to be inferred from `groupby`.
    if spatial_key is None and key is None and (groupby is None or method == "selection"):
        key = _get_default_key(adata)
    writer = ResultWriter(adata, key_added, NeighborGenes, copy, source=key)

    if spatial_key is not None:
        output = run_on_slides(adata, arguments, options, spatial_key, radius, n_jobs)
    elif key is None:
        output = run_on_labels(adata, arguments, options, doublets, resolve_seed(rng), n_jobs)
    elif method == "selection":
        output = run_selection(adata, key, arguments, options, explicit_doublets)
    elif store.get_kind(select_adata(adata, key), key) == DoubletPairs.kind:
        output = run_on_doublet_pairs(adata, key, arguments, options, explicit_doublets)
    else:
        output = run_on_decomposition(adata, key, arguments, options, explicit_doublets)
    return writer.write_result(output, format_headline)


def _get_default_key(adata: AnnData) -> str:
    """Return the default key of `tl.deep_doublet`, or that of `tl.doublet_pairs` if only it is in `.uns`."""
    uns = select_adata(adata, Decomposition.kind).uns
    if DoubletPairs.kind in uns and Decomposition.kind not in uns:
        return DoubletPairs.kind
    return Decomposition.kind


def _check_options(options: NeighborGeneOptions) -> None:
    """Raise if a threshold is out of range, or if `paired_by` is set without `by`."""
    if not (0 < options.max_qvalue <= 1 and options.min_log2fc >= 0):
        raise ValueError(
            f"`max_qvalue` is {options.max_qvalue!r} and `min_log2fc` is {options.min_log2fc!r}; "
            "pass 0 to 1, and at least 0."
        )
    if options.paired_by is not None and options.by is None:
        raise ValueError(
            f"{format_argument('paired_by', options.paired_by)} would be ignored: no conditions are compared. "
            f"Pass a column of conditions as {format_argument('by')}, or leave it out."
        )


def _check_spatial_arguments(
    spatial_key: str | None,
    slide_arguments: Mapping[str, object],
    doublets: Doublets | None,
    method: str,
    key: str | None,
) -> None:
    """Raise if an argument for slides is set without `spatial_key`, or one for doublets is set with it."""
    if spatial_key is None:
        for name, value in slide_arguments.items():
            if value is not None:
                raise ValueError(
                    f"{format_argument(name, value)} would be ignored: it applies to slides only. "
                    f"Pass the coordinates' key as {format_argument('spatial_key')}, or leave it out."
                )
    elif method != "artificial" or key is not None:
        raise ValueError("`method` and `key` are for doublets; leave them out with `spatial_key`.")
    elif doublets is not None:
        raise ValueError(
            f"{format_argument('doublets', doublets)} would be ignored: the test on slides uses no doublets. "
            f"Leave out either it or {format_argument('spatial_key')}."
        )


def _check_selection_arguments(design_arguments: Mapping[str, object]) -> None:
    """Raise if an argument needs samples. The selection test pools them, as ``sample_key=False`` requests."""
    for name, value in design_arguments.items():
        if value is not None and value is not False:
            raise ValueError(
                f"{format_argument(name, value)} would be ignored: {format_argument('method', 'selection')} pools all "
                f"samples. Leave it out, or pass {format_argument('method', 'artificial')}."
            )
