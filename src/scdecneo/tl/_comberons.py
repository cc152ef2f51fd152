"""Find comberons."""

from collections.abc import Mapping, Sequence
from typing import Any

from anndata import AnnData
from mudata import MuData

from .._checks import ensure_list
from .._comberons.inputs import ExtraMeasures, NetworkSource
from .._comberons.parameters import Method
from .._comberons.pipeline import ModalitySelection, find_comberons
from .._comberons.plan import AnalysisOptions
from .._comberons.result import Comberons
from .._comberons.stored_analyses import load_external_analyses
from .._comberons.target_cells import Group, requires_labels
from .._docs import document_shared_parameters
from .._io.design import ColumnKey
from .._io.genes import Genes
from .._io.input import Rng, resolve_modalities, resolve_seed
from .._io.modalities import get_modalities, select_modality_arguments
from .._io.writer import ResultWriter
from .._parallel.runner import Runner
from .._report.text import format_headline


@document_shared_parameters
def comberons(
    data: AnnData | MuData,
    groupby: str | Mapping[str, str] | None = None,
    group: Group | Mapping[str, Group] = None,
    *,
    genes: Genes | Mapping[str, Genes] = "receptors",
    sample_key: ColumnKey | Mapping[str, ColumnKey] = None,
    donor_key: ColumnKey | Mapping[str, ColumnKey] = None,
    section_key: ColumnKey | Mapping[str, ColumnKey] = None,
    layer: str | Mapping[str, str] | None = None,
    use_raw: bool | Mapping[str, bool] | None = None,
    gene_symbols: str | Mapping[str, str] | None = None,
    species: str | Mapping[str, str] | None = None,
    covariates: str | Sequence[str] | None = None,
    network: NetworkSource = "biogrid_string",
    extra_measures: ExtraMeasures = None,
    n_bootstrap: int = 100,
    method: Method = Method(),
    reference: AnnData | None = None,
    modality: str | Sequence[str] | None = None,
    rng: Rng = 0,
    n_jobs: int | None = None,
    client: Any = None,
    key_added: str = "comberons",
    copy: bool = False,
) -> AnnData | MuData | None:
    """Find comberons: combinations of receptors that a cell type co-expresses (DECNEO).

    Genes are ordered in a co-expression dendrogram and scored along it by expression fraction, network enrichment
    and, with a second species, conservation. The score's main peak is comberon 0 if it passes a test of
    co-expression. Every other comberon is found from co-expression within samples, in all cells and with the help of
    other genes. A comberon is trusted if both halves of the donors recover it; with fewer than four donors, cells are
    split instead. Artefacts such as doublets are named and never trusted. So is spillover from neighbouring cells, if
    ``.obsm["spatial"]`` has coordinates.

    Parameters
    ----------
    data
        Counts or (log-)normalised values, in memory, backed or lazy. In a MuData each RNA modality is a species, and
        the arguments from `groupby` to `species` may be mappings by modality.
    {target}
    {genes}
    {source}
    reference
        Another species or an atlas that was analysed before, to measure conservation against. Only its `.uns` is read.
    {modality}
    {running}
    {storing}

    Returns
    -------
    None, or the copy. It sets, in each modality of a MuData:

    ``.uns[key_added]``
        The whole result, for :func:`scdecneo.get.combinations`, :func:`scdecneo.get.comberons`, plots and tests.
    ``.varm[key_added]``
        For one cell type: the per-gene table, aligned to `var_names`.

    Examples
    --------
    >>> adata = sd.datasets.pancreas()
    >>> sd.tl.comberons(adata)
    >>> sd.get.comberons(adata).query("member")
    >>> sd.tl.comberons(adata, group="each")
    >>> sd.pl.combinations(adata)
    >>> sd.pl.dendrogram(adata, group="beta")
    """
    writer = ResultWriter(data, key_added, Comberons, copy)
    runner = Runner(n_jobs, client)
    options = AnalysisOptions(
        network=network,
        extra_measures=extra_measures,
        n_bootstrap=n_bootstrap,
        method=method,
        seed=resolve_seed(rng),
        covariates=ensure_list(covariates or ()),
    )
    reference_analyses = {} if reference is None else load_external_analyses(reference, key_added, "reference")

    modality_names = list(get_modalities(data))
    selections = {}
    uses_labels = {}
    for name in modality_names:
        arguments = select_modality_arguments(
            {"groupby": groupby, "group": group, "genes": genes}, name, modality_names
        )
        selections[name] = ModalitySelection(arguments["group"], arguments["genes"])
        uses_labels[name] = requires_labels(arguments["groupby"], arguments["group"])
    inputs_by_modality = resolve_modalities(
        data,
        modality,
        groupby=groupby,
        sample_key=sample_key,
        donor_key=donor_key,
        section_key=section_key,
        layer=layer,
        use_raw=use_raw,
        gene_symbols=gene_symbols,
        species=species,
        # An AnnData, whose only modality is "", takes one value and not a mapping.
        uses_labels=uses_labels.get("", uses_labels),
    )
    outputs = find_comberons(inputs_by_modality, selections, options, reference_analyses, runner, varm_key=key_added)
    return writer.write_results(outputs, format_headline)
