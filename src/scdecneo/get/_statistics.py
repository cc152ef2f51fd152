"""Tables of the tests on a finished result. ``significant`` requires p or q < 0.05 and a ``supported`` comberon."""

from typing import Literal

import pandas as pd
from anndata import AnnData

from .._comberons.validation.comparison_result import ComparedResults, SplitValidation
from .._comberons.validation.result import Enrichment, PermutationTest, ProximityTest, RecurrentPeaks
from .._docs import document_shared_parameters


@document_shared_parameters
def permutation_test(
    adata: AnnData, *, table: Literal["genes", "null"] = "genes", key: str = "permutation_test"
) -> pd.DataFrame:
    """Return the result of :func:`scdecneo.tl.permutation_test`.

    Parameters
    ----------
    {analysed}
    table
        ``"genes"``
            Each gene's ``frequency``, its probability of being in a random order's peak (``chance``), its ``pvalue``,
            ``pvalue_corrected`` (the probability that any gene reaches that frequency), and whether the comberon is
            ``supported``.
        ``"null"``
            For each ``frequency``: how many simulated maxima had it, and the ``pvalue`` of reaching it.
    {key}
    """
    return PermutationTest.load(adata, key).get_table(table)


@document_shared_parameters
def enrichment(adata: AnnData, *, table: Literal["terms", "genes"] = "terms", key: str = "enrichment") -> pd.DataFrame:
    """Return the result of :func:`scdecneo.tl.enrichment`.

    Parameters
    ----------
    {analysed}
    table
        ``"terms"``
            ``term``, ``name``, its ``n_genes`` in the background, ``n_overlap``, ``fold``, ``pvalue``, ``qvalue``,
            whether the comberon is ``supported``, and the overlapping ``genes``; smallest p-value first.
        ``"genes"``
            The background, with each gene's human ``symbol`` and whether it was ``tested``. These are the two lists
            that DAVID and Metascape ask for.
    {key}
    """
    return Enrichment.load(adata, key).get_table(table)


@document_shared_parameters
def proximity_test(adata: AnnData, *, key: str = "proximity_test") -> pd.DataFrame:
    """Return the result of :func:`scdecneo.tl.proximity_test`.

    Parameters
    ----------
    {analysed}
    {key}

    Returns
    -------
    For each ``anchor`` and ``test``: the ``slope`` per leaf (negative when known genes are close), ``z``, ``pvalue``,
    ``n_known``, and whether the comberon is ``supported``.
    """
    return ProximityTest.load(adata, key).get_table("tests")


@document_shared_parameters
def split_validation(adata: AnnData, *, key: str = "split_validation") -> pd.DataFrame:
    """Return the result of :func:`scdecneo.tl.split_validation`.

    Parameters
    ----------
    {analysed}
    {key}

    Returns
    -------
    One row: the ``correlation`` of the halves' frequencies over their ``n_genes`` common genes; the numbers of
    members, ``n_first``, ``n_second`` and ``n_shared``; the overlap's ``pvalue``; whether both are ``supported``; and
    the shared ``genes``.
    """
    return SplitValidation.load(adata, key).get_table("tests")


@document_shared_parameters
def compare_results(adata: AnnData, *, key: str = "compare_results") -> pd.DataFrame:
    """Return the result of :func:`scdecneo.tl.compare_results`.

    Parameters
    ----------
    {analysed}
    {key}

    Returns
    -------
    The columns of :func:`split_validation`. With modules there is one row for each, with a ``qvalue`` and no
    ``correlation``.
    """
    return ComparedResults.load(adata, key).get_table("tests")


@document_shared_parameters
def recurrent_peaks(adata: AnnData, *, key: str = "recurrent_peaks") -> pd.DataFrame:
    """Return the groups of :func:`scdecneo.tl.recurrent_peaks`, most frequent first.

    Parameters
    ----------
    {analysed}
    {key}

    Returns
    -------
    Each group's ``genes``, the fraction of resamples in which it forms a peak (``frequency``), those peaks' mean
    ``height``, and the co-expression test as in :func:`peaks`.
    """
    return RecurrentPeaks.load(adata, key).get_table("groups")
