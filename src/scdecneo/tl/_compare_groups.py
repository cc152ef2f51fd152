"""Comberons per tissue, study or condition."""

from collections.abc import Sequence
from typing import Any

from anndata import AnnData

from .._checks import ensure_list
from .._comberons.inputs import ExtraMeasures, NetworkSource
from .._comberons.parameters import Method
from .._comberons.plan import AnalysisOptions
from .._comberons.target_cells import Group, requires_labels
from .._conditions.pipeline import compare_group_comberons
from .._conditions.result import ComparedGroups
from .._docs import document_shared_parameters
from .._io.conditions import Conditions, PairedBy, merge_donor_keys
from .._io.design import ColumnKey
from .._io.genes import Genes
from .._io.input import InputArguments, Rng, resolve_input, resolve_seed
from .._io.writer import ResultWriter
from .._parallel.runner import Runner
from .._report.text import format_headline


@document_shared_parameters
def compare_groups(
    adata: AnnData,
    by: str | Sequence[str],
    *,
    paired_by: PairedBy = None,
    groupby: str | None = None,
    group: Group = None,
    genes: Genes = "receptors",
    sample_key: ColumnKey = None,
    donor_key: ColumnKey = None,
    section_key: ColumnKey = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    species: str | None = None,
    covariates: str | Sequence[str] | None = None,
    network: NetworkSource = "biogrid_string",
    extra_measures: ExtraMeasures = None,
    n_bootstrap: int = 100,
    method: Method = Method(),
    rng: Rng = 0,
    n_jobs: int | None = None,
    client: Any = None,
    key_added: str = "compare_groups",
    copy: bool = False,
) -> AnnData | None:
    """Find what a treatment, tissue or study changes, in one cell type or in all.

    Each group gets its own comberon analysis. Each two conditions with three or more donors are also tested, with the
    donor as the unit: for the level of every gene of interest, and for the level and the co-expression of every
    comberon. Those comberons come from all cells together, blind to the condition.

    Parameters
    ----------
    adata
        Counts or (log-)normalised values, in memory, backed or lazy.
    by
        The column of `.obs` with the groups; its first category is the reference. With two, as in
        ``["tissue", "study"]``, each combination is analysed, and those that share the first are averaged.
    {paired_by}
    {target}
    {genes}
    {source}
    {running}
    {storing}

    Returns
    -------
    None, or the copy. It sets ``.uns[key_added]``, for :func:`scdecneo.get.compare_groups` and
    :func:`scdecneo.pl.compare_groups`. Groups that are too small are listed there with the reason.
    Functions that read comberons take ``key=key_added`` with a `group`.

    Examples
    --------
    >>> sd.tl.compare_groups(adata, "condition", group="each")
    >>> sd.get.compare_groups(adata, table="genes").query("significant")
    >>> sd.pl.dendrogram(adata, key="compare_groups", group=("B", "treated"))
    """
    writer = ResultWriter(adata, key_added, ComparedGroups, copy)
    runner = Runner(n_jobs, client)
    arguments = InputArguments(
        groupby=groupby,
        sample_key=sample_key,
        donor_key=merge_donor_keys(donor_key, paired_by),
        section_key=section_key,
        condition_column=next(iter(ensure_list(by)), None),
        layer=layer,
        use_raw=use_raw,
        gene_symbols=gene_symbols,
        species=species,
        uses_labels=requires_labels(groupby, group),
    )
    inputs = resolve_input(adata, arguments)
    conditions = Conditions.from_input(inputs, ensure_list(by), paired_by, ensure_list(covariates or ()))
    options = AnalysisOptions(
        network=network,
        extra_measures=extra_measures,
        n_bootstrap=n_bootstrap,
        method=method,
        seed=resolve_seed(rng),
        covariates=ensure_list(covariates or ()),
    )
    output = compare_group_comberons(inputs, conditions, group, genes, options, runner)
    return writer.write_result(output, format_headline)
