"""Test whether a comberon replicates in other samples, with other settings, or by other methods."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._comberons.inputs import NetworkSource
from .._comberons.stored_analyses import AnalysisSelector, load_analyses, load_comberons, load_external_analyses
from .._comberons.validation.comparison import Modules, compare_with_analyses, compare_with_modules
from .._comberons.validation.comparison_result import ComparedResults, SplitValidation
from .._comberons.validation.split import restore_options, validate_by_split
from .._docs import document_shared_parameters
from .._io.input import InputArguments, Rng, get_stored_design_keys, resolve_seed, resolve_stored_input
from .._io.writer import Output, ResultWriter
from .._parallel.runner import Runner
from .._report.text import format_headline


@document_shared_parameters
def split_validation(
    adata: AnnData,
    by: str | None = None,
    *,
    layer: str | None = None,
    use_raw: bool | None = None,
    network: NetworkSource = None,
    rng: Rng = 0,
    n_jobs: int | None = None,
    client: Any = None,
    group: AnalysisSelector = None,
    key: str = "comberons",
    key_added: str = "split_validation",
    copy: bool = False,
) -> AnnData | None:
    """Analyse two halves of the samples or studies with the stored settings, and compare them.

    The halves have about equally many samples or studies and cells, and each is analysed without conservation. The
    overlap of their comberons' genes gets a hypergeometric test, whose null is that one half's are a random draw from
    the genes analysed in both. Shuffled data rejects that too, so the table says whether both are ``supported``.

    Parameters
    ----------
    {analysed}
    by
        A column of `.obs`, such as the study, whose groups are kept whole. By default the donors are, or
        the samples of a single donor.
    {same_matrix}
    network
        Your own network again, if the result was made with one: it is not stored.
    {running}
    {group}
    {key}
    {storing}

    Returns
    -------
    None, or the copy. It sets ``.uns[key_added]``, for :func:`scdecneo.get.split_validation` and
    :func:`scdecneo.pl.split_validation`.

    Examples
    --------
    >>> sd.tl.comberons(adata)
    >>> sd.tl.split_validation(adata, by="study")
    >>> sd.get.split_validation(adata)
    """
    writer = ResultWriter(adata, key_added, SplitValidation, copy, source=key)
    runner = Runner(n_jobs, client)
    seed = resolve_seed(rng)
    result = load_comberons(adata, key, group)
    options = restore_options(result, network, seed)
    arguments = InputArguments(
        layer=layer,
        use_raw=use_raw,
        **get_stored_design_keys(result.params),
        species=result.params["species"],
        uses_labels="groupby" in result.params,
    )
    inputs = resolve_stored_input(adata, key, result.params, arguments)
    return writer.write_result(validate_by_split(inputs, result, by, options, runner), format_headline)


@document_shared_parameters
def compare_results(
    adata: AnnData,
    other: AnnData | str | Modules,
    *,
    comberon: int | None = None,
    peak: int | None = None,
    group: AnalysisSelector = None,
    key: str = "comberons",
    key_added: str = "compare_results",
    copy: bool = False,
) -> AnnData | None:
    """Compare a result with another one, or with modules from another method such as WGCNA or Hotspot.

    Modules are compared with one comberon, and a result with all. The test is that of :func:`split_validation`. Two
    results are matched by human symbol, and compared as they are without conservation, which would draw both to the
    same genes.

    Parameters
    ----------
    {analysed}
    other
        Another analysed AnnData; the key of another result in `adata`; or modules, as a mapping from names to genes or
        a Series of module labels by gene. With a Series, only its genes are the background.
    {comberon_or_peak}
    {group}
    {key}
    {storing}

    Returns
    -------
    None, or the copy. It sets ``.uns[key_added]``, for :func:`scdecneo.get.compare_results` and
    :func:`scdecneo.pl.compare_results`.

    Examples
    --------
    >>> sd.tl.comberons(adata)
    >>> sd.tl.compare_results(adata, {"angiogenesis": ["Kdr", "Flt1", "Tek", "Eng"]})
    >>> sd.get.compare_results(adata)
    """
    writer = ResultWriter(adata, key_added, ComparedResults, copy, source=key)
    result = load_comberons(adata, key, group)
    if isinstance(other, list | tuple | set | pd.Index | np.ndarray):
        other = {"module": list(other)}
    if isinstance(other, Mapping | pd.Series):
        comparison = compare_with_modules(result, result.select_genes(comberon, peak), other, key)
    elif isinstance(other, str):
        comparison = compare_with_analyses(result, load_analyses(adata, other), group, names=(key, other))
    else:
        other_analyses = load_external_analyses(other, key, "other")
        comparison = compare_with_analyses(result, other_analyses, group, names=(key, "other data"))
    return writer.write_result(Output(comparison), format_headline)
