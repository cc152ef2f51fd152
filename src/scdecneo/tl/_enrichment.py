"""Gene set enrichment of a comberon, or of a region of a ligand-receptor map."""

from anndata import AnnData

from .._comberons.stored_analyses import AnalysisSelector, load_comberons
from .._comberons.validation.enrichment import (
    EnrichmentQuery,
    GeneSets,
    run_enrichment_test,
    select_comberon_genes,
    select_listed_genes,
    select_program_genes,
)
from .._comberons.validation.result import Enrichment
from .._communication.result import Communication
from .._docs import document_shared_parameters
from .._io import store
from .._io.cells import Label
from .._io.genes import Genes
from .._io.modalities import select_adata
from .._io.writer import Output, ResultWriter
from .._report.text import format_headline


@document_shared_parameters
def enrichment(
    adata: AnnData,
    gene_sets: GeneSets = "go",
    *,
    comberon: int | None = None,
    peak: int | None = None,
    program: bool = False,
    region: int | None = None,
    sender: Label | None = None,
    receiver: Label | None = None,
    genes: Genes | None = None,
    group: AnalysisSelector = None,
    key: str | None = None,
    key_added: str = "enrichment",
    copy: bool = False,
) -> AnnData | None:
    """Test a comberon, or a region of a ligand-receptor map, for gene sets.

    The test is hypergeometric. Its null is that the comberon is a random draw from the analysed genes, which are the
    background. Every set with an analysed gene is tested, and the false discovery rate is controlled over those.

    Parameters
    ----------
    {analysed}
    gene_sets
        ``"go"`` for the bundled GO Biological Process terms, ``"angiogenesis"`` for the 22 known receptors, a list
        of genes, a mapping from names to genes, or a GMT file.
    {comberon_or_peak}
    program
        Test the comberon together with its program: up to 40 genes outside the list that follow it. The background
        then also has the other genes that discovery modelled.
    region
        Test this region of :func:`communication` instead; 0 is the top one. The background is then the map's ligands
        and receptors.
    sender
        The map's sender, if there are several.
    receiver
        The map's receiver, if there are several.
    genes
        Test these genes instead, such as a recurrent group, against the same background.
    {group}
    key
        The result to test: ``"comberons"`` by default, or ``"communication"`` for a region or if there is no other.
    {storing}

    Returns
    -------
    None, or the copy. It sets ``.uns[key_added]``, for :func:`scdecneo.get.enrichment` and
    :func:`scdecneo.pl.enrichment`.

    Examples
    --------
    >>> sd.tl.comberons(adata)
    >>> sd.tl.enrichment(adata)
    >>> sd.get.enrichment(adata).query("significant")
    """
    if key is None:
        key = _get_default_key(adata, region)
    writer = ResultWriter(adata, key_added, Enrichment, copy, source=key)
    if program:
        if any(argument is not None for argument in (peak, region, genes)):
            raise ValueError("`program=True` tests the program of a comberon. Pass no `peak`, `region` or `genes`.")
        query = select_program_genes(load_comberons(adata, key, group), comberon)
    elif region is not None or (group is None and store.get_kind(select_adata(adata, key), key) == Communication.kind):
        query = _select_region_genes(Communication.load(adata, key), region or 0, sender, receiver, genes)
    else:
        query = select_comberon_genes(load_comberons(adata, key, group), comberon, peak, genes)
    query_params = {"group": group, "comberon": comberon, "peak": peak, "program": program, "region": region}
    result = run_enrichment_test(query, gene_sets, query_params)
    return writer.write_result(Output(result), format_headline)


def _get_default_key(adata: AnnData, region: int | None) -> str:
    """Return "communication" for a `region`, or if only that result is stored, and otherwise "comberons"."""
    uns = select_adata(adata, "comberons").uns
    has_only_communication = "communication" in uns and "comberons" not in uns
    return "communication" if region is not None or has_only_communication else "comberons"


def _select_region_genes(
    communication: Communication, region: int, sender: Label | None, receiver: Label | None, genes: Genes | None
) -> EnrichmentQuery:
    """Return the query for a `region` of a map. `genes` replace its genes, but not its background or its support."""
    background, tested_mask, supported = communication.get_region_genes(region, sender, receiver)
    if genes is not None:
        tested_mask = select_listed_genes(genes, background)
    return EnrichmentQuery(background, tested_mask, supported)
