"""Ligand-receptor signals between cell types."""

from collections.abc import Mapping, Sequence
from typing import Any

from anndata import AnnData
from mudata import MuData

from .._checks import ensure_list, require_count
from .._comberons.inputs import ExtraMeasures, NetworkSource
from .._comberons.parameters import Method
from .._comberons.plan import AnalysisOptions
from .._communication.known_pairs import PairSource
from .._communication.pipeline import CellTypes, CommunicationOptions, find_communication
from .._communication.result import Communication
from .._docs import document_shared_parameters
from .._io.design import ColumnKey
from .._io.genes import Genes
from .._io.input import Rng, resolve_modalities, resolve_seed
from .._io.modalities import get_modalities, select_modality_arguments
from .._io.writer import ResultWriter
from .._parallel.runner import Runner
from .._report.text import format_headline

_MAX_PERMUTATIONS = 1_000_000


@document_shared_parameters
def communication(
    data: AnnData | MuData,
    groupby: str | Mapping[str, str] | None = None,
    *,
    sender: CellTypes | Mapping[str, CellTypes] | None = None,
    receiver: CellTypes | Mapping[str, CellTypes] | None = None,
    pairs: PairSource = "ramilowski2015",
    ligands: Genes | None = None,
    receptors: Genes | None = None,
    spatial_key: str | None = None,
    radius: float | None = None,
    maps: bool = True,
    n_permutations: int = 999,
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
    modality: str | Sequence[str] | None = None,
    rng: Rng = 0,
    n_jobs: int | None = None,
    client: Any = None,
    key_added: str = "communication",
    copy: bool = False,
) -> AnnData | MuData | None:
    """Find which cell types signal to which: by single ligand-receptor pairs, and by combinations.

    Every known pair gets its expression, its specificity and a test of whether both of its sides stand out in these
    two cell types. Every ligand comberon of a sender is tested against every receptor comberon of a receiver. The
    paper's map shows both dendrograms against each other, with the regions where known pairs are dense. With
    `spatial_key`, cell types that hardly ever touch are not linked.

    Parameters
    ----------
    data
        Counts or (log-)normalised values, in memory, backed or lazy. In a MuData each RNA modality is a species and
        conservation joins the score; columns and labels may then be mappings by modality, with cell types in the same
        order.
    groupby
        The column of `.obs` with cell types; a usual name such as ``cell_type`` by default.
    sender
        A label, or a list for several senders; by default every cell type. An inner list, as in
        ``[["vein", "artery"]]``, is one cell type. Of several, one that is too small is skipped.
    receiver
        The same for receivers.
    pairs
        ``"ramilowski2015"``, ``"connectomedb2020"``, or your own DataFrame or file: columns ``ligand`` and
        ``receptor``, or a table of LIANA, CellChatDB, CellPhoneDB 5, OmniPath or Ramilowski et al. Subunits
        are joined by ``_``, ``+`` or ``,``, and a complex counts when all of them are expressed.
    ligands
        The ligands to analyse; by default the bundled ones and those of `pairs`.
    receptors
        The same for receptors.
    {spatial}
    maps
        With False, only the single pairs are tested, which takes about a second and 10 cells per type.
    n_permutations
        The number of shuffled pair tables that a map is tested against.
    {source}
    {modality}
    {running}
    {storing}

    Returns
    -------
    None, or the copy. It sets ``.uns[key_added]``, in each modality of a MuData, for
    :func:`scdecneo.get.communication` and :func:`scdecneo.pl.communication`.

    Examples
    --------
    >>> sd.tl.communication(adata)
    >>> sd.get.communication(adata).query("significant and rank <= 3")
    >>> sd.get.communication(adata, table="combinations")
    """
    writer = ResultWriter(data, key_added, Communication, copy)
    runner = Runner(n_jobs, client)
    require_count("n_permutations", n_permutations, 1, _MAX_PERMUTATIONS)
    analysis_options = AnalysisOptions(
        network=network,
        extra_measures=extra_measures,
        n_bootstrap=n_bootstrap,
        method=method,
        seed=resolve_seed(rng),
        covariates=ensure_list(covariates or ()),
    )
    options = CommunicationOptions(
        pairs=pairs,
        ligands=ligands,
        receptors=receptors,
        spatial_key=spatial_key,
        radius=radius,
        maps=maps,
        n_permutations=n_permutations,
        analysis=analysis_options,
    )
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
    )
    selections = {
        name: select_modality_arguments({"sender": sender, "receiver": receiver}, name, list(get_modalities(data)))
        for name in inputs_by_modality
    }
    return writer.write_results(find_communication(inputs_by_modality, selections, options, runner), format_headline)
