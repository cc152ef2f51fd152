"""A comberon's score in each cell."""

from anndata import AnnData

from .._checks import require_count
from .._comberons.stored_analyses import AnalysisSelector, load_comberons
from .._comberons.validation.cell_scores import compute_cell_scores, select_scored_genes
from .._comberons.validation.score_result import CellScores
from .._docs import document_shared_parameters
from .._io.input import InputArguments, resolve_stored_input
from .._io.writer import Output, ResultWriter
from .._report.text import format_headline


@document_shared_parameters
def score_cells(
    adata: AnnData,
    *,
    comberon: int | None = None,
    peak: int | None = None,
    n_controls: int = 50,
    layer: str | None = None,
    use_raw: bool | None = None,
    group: AnalysisSelector = None,
    key: str = "comberons",
    key_added: str = "comberon_score",
    copy: bool = False,
) -> AnnData | None:
    """Score every cell by the mean log-normalised expression of a comberon's genes, less that of control genes.

    Parameters
    ----------
    {analysed}
    {comberon_or_peak}
    n_controls
        The number of control genes for each gene, matched by mean expression, so that sequencing depth does not raise
        the score. With 0, the score is the plain mean.
    {same_matrix}
    {group}
    {key}
    {storing}

    Returns
    -------
    None, or the copy. It sets ``.obs[key_added]``, and ``.uns[key_added]`` with the genes that were used.

    Examples
    --------
    >>> sd.tl.score_cells(adata)
    >>> sc.pl.umap(adata, color="comberon_score")
    """
    writer = ResultWriter(adata, key_added, CellScores, copy, source=key)
    require_count("n_controls", n_controls, 0, 1000)
    comberons = load_comberons(adata, key, group)
    genes = select_scored_genes(comberons, comberon, peak)
    arguments = InputArguments(layer=layer, use_raw=use_raw, uses_labels=False, uses_samples=False)
    inputs = resolve_stored_input(adata, key, comberons.params, arguments)
    result, scores = compute_cell_scores(comberons, genes, inputs.matrix, n_controls)
    return writer.write_result(Output(result, slots={"obs": {key_added: scores}}), format_headline)
