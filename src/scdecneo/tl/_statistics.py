"""Tests of the dendrogram and its resamples, on a finished result."""

from anndata import AnnData

from .._checks import ensure_list, require_count
from .._comberons.stored_analyses import AnalysisSelector, load_comberons
from .._comberons.validation.parameters import DEFAULT_N_GROUPS
from .._comberons.validation.permutation import run_permutation_test
from .._comberons.validation.proximity import run_proximity_test
from .._comberons.validation.recurrence import find_recurrent_peaks
from .._comberons.validation.result import PermutationTest, ProximityTest, RecurrentPeaks
from .._docs import document_shared_parameters
from .._io.genes import Genes
from .._io.input import Rng, resolve_seed
from .._io.writer import Output, ResultWriter
from .._report.text import format_headline


@document_shared_parameters
def permutation_test(
    adata: AnnData,
    *,
    n_permutations: int = 200_000,
    rng: Rng = 0,
    n_jobs: int | None = None,
    group: AnalysisSelector = None,
    key: str = "comberons",
    key_added: str = "permutation_test",
    copy: bool = False,
) -> AnnData | None:
    """Ask how often a random leaf order would give each gene its bootstrap frequency.

    The null is that the dendrogram's order is unrelated to the measures. It does **not** show co-expression: widely
    detected genes cluster even when they do not co-vary, so shuffled data rejects this null too. The table therefore
    repeats whether the comberon is ``supported``.

    A shuffled peak reaches at most 25 leaves to each side, and the observed frequencies are counted by the same rule,
    so they can be lower than in :func:`scdecneo.get.comberons`.

    Parameters
    ----------
    {analysed}
    n_permutations
        The number of random orders from which each gene's probability of being in the peak is estimated. P-values
        follow from the binomial distribution, so they can be far below ``1 / n_permutations``.
    {rng}
    {n_jobs}
    {group}
    {key}
    {storing}

    Returns
    -------
    None, or the copy. It sets ``.uns[key_added]``, for :func:`scdecneo.get.permutation_test` and
    :func:`scdecneo.pl.permutation_test`.

    Examples
    --------
    >>> sd.tl.comberons(adata)
    >>> sd.tl.permutation_test(adata)
    >>> sd.get.permutation_test(adata).query("significant")
    """
    writer = ResultWriter(adata, key_added, PermutationTest, copy, source=key)
    require_count("n_permutations", n_permutations, 1000, 100_000_000)
    comberons = load_comberons(adata, key, group)
    result = run_permutation_test(comberons, n_permutations, resolve_seed(rng), n_jobs)
    return writer.write_result(Output(result), format_headline)


@document_shared_parameters
def proximity_test(
    adata: AnnData,
    genes: Genes = "angiogenesis",
    *,
    anchors: str | tuple[str, ...] | list[str] = ("KDR", "FLT1"),
    group: AnalysisSelector = None,
    key: str = "comberons",
    key_added: str = "proximity_test",
    copy: bool = False,
) -> AnnData | None:
    """Test whether known genes lie close to anchor genes in the dendrogram.

    Being known is regressed on the number of leaves to each anchor, with a logistic likelihood-ratio test and by
    Poisson pseudo-maximum likelihood with robust errors. Both are one-sided. The null is that the known genes are
    uniformly distributed over the leaves. The anchors themselves are excluded, as they are close by definition.

    Parameters
    ----------
    {analysed}
    genes
        The known genes: ``"angiogenesis"``, a list, or a file.
    anchors
        The genes to measure from, each in turn.
    {group}
    {key}
    {storing}

    Returns
    -------
    None, or the copy. It sets ``.uns[key_added]``, for :func:`scdecneo.get.proximity_test` and
    :func:`scdecneo.pl.proximity_test`.

    Examples
    --------
    >>> sd.tl.comberons(adata)
    >>> sd.tl.proximity_test(adata, "angiogenesis", anchors="KDR")
    >>> sd.get.proximity_test(adata)
    """
    writer = ResultWriter(adata, key_added, ProximityTest, copy, source=key)
    result = run_proximity_test(load_comberons(adata, key, group), genes, ensure_list(anchors))
    return writer.write_result(Output(result), format_headline)


@document_shared_parameters
def recurrent_peaks(
    adata: AnnData,
    *,
    n_groups: int = DEFAULT_N_GROUPS,
    group: AnalysisSelector = None,
    key: str = "comberons",
    key_added: str = "recurrent_peaks",
    copy: bool = False,
) -> AnnData | None:
    """Find groups of genes that form a peak, main or secondary, in many resamples.

    The peaks of all resamples and their genes are each clustered by Ward's method. A group of genes is kept when it
    fills at least half of some group of peaks, and gets the same co-expression test as the main comberon.

    Parameters
    ----------
    {analysed}
    n_groups
        The number of clusters of genes, and of peaks.
    {group}
    {key}
    {storing}

    Returns
    -------
    None, or the copy. It sets ``.uns[key_added]``, for :func:`scdecneo.get.recurrent_peaks` and
    :func:`scdecneo.pl.peaks`.

    Examples
    --------
    >>> sd.tl.comberons(adata)
    >>> sd.tl.recurrent_peaks(adata)
    >>> sd.get.recurrent_peaks(adata).query("supported")
    """
    writer = ResultWriter(adata, key_added, RecurrentPeaks, copy, source=key)
    require_count("n_groups", n_groups, 2, 1000)
    result = find_recurrent_peaks(load_comberons(adata, key, group), n_groups)
    return writer.write_result(Output(result), format_headline)
