"""Results of the doublet tools as tables."""

from typing import Literal

import pandas as pd
from anndata import AnnData

from .._docs import document_shared_parameters
from .._doublets.composition.result import DoubletPairs
from .._doublets.decomposition.evaluation_result import Evaluation
from .._doublets.decomposition.result import Decomposition
from .._doublets.decomposition.splitting import split_doublet_counts
from .._doublets.genes.result import NeighborGenes
from .._io.input import InputArguments, resolve_stored_input


@document_shared_parameters
def deep_doublet(adata: AnnData, *, key: str = "deep_doublet") -> pd.DataFrame:
    """Return the decomposition of each doublet.

    Parameters
    ----------
    {stored}
    {key}

    Returns
    -------
    One row per doublet: ``cell_1``, ``score_1``, ``cell_2`` and ``score_2`` (missing unless it is assigned),
    ``fraction`` (partner 1's fraction of the molecules), ``fraction_2``, ``fit`` and ``status``.
    """
    return Decomposition.load(adata, key).get_table("doublets")


@document_shared_parameters
def split_doublets(
    adata: AnnData, *, key: str = "deep_doublet", layer: str | None = None, use_raw: bool | None = None
) -> AnnData:
    """Split each doublet's counts between its partners.

    A count is split in proportion to each partner's expected count under the fitted profiles. So a change that contact
    causes in a gene which both partners express is split too, whichever of them changed.

    Parameters
    ----------
    {stored}
    {key}
    {same_matrix}

    Returns
    -------
    A new AnnData of the doublets, with the counts in `X` and layers ``partner_1``, ``partner_2`` and so on that add
    up to them. Unassigned doublets are included, and ``.obs[f"{key}_status"]`` marks them.
    """
    result = Decomposition.load(adata, key)
    inputs = resolve_stored_input(
        adata,
        key,
        result.params,
        InputArguments(layer=layer, use_raw=use_raw, requires_counts=True, uses_labels=False, uses_samples=False),
    )
    return split_doublet_counts(inputs, result)


@document_shared_parameters
def neighbor_genes(
    adata: AnnData, *, table: Literal["genes", "pairs", "conditions"] = "genes", key: str = "neighbor_genes"
) -> pd.DataFrame:
    """Return a table of :func:`scdecneo.tl.neighbor_genes`.

    Parameters
    ----------
    {stored}
    table
        ``"genes"``
            Each gene's test in each ``pair`` of types, smallest p-value first; see below.
        ``"pairs"``
            Each pair's cells and significant genes. For doublets, ``batch_spread`` is how much all genes differ from
            the singlets (natural log). On slides, ``leak`` is the fraction of a neighbour's molecules in a cell.
        ``"conditions"``
            After ``by=``: each gene's ``log2fc`` in two conditions, and the test of their ``difference``.
    {key}

    Returns
    -------
    The table of genes has these columns:

    ``gene``, ``partner``, ``neighbor``
        The gene, the type in which it changes, and the type beside it; ``either`` if the doublets can't tell.
    ``effect``, ``significant``
        ``induced`` (up or down); ``subtype`` if the kind of cell that pairs explains it; or empty, and not significant.
    ``log2fc``, ``pvalue``, ``qvalue``, ``samples_agreeing``
        The change, its test, and the number of samples that change in that direction.
    ``observed``, ``expected``
        Counts per 10,000 in the doublets or touching cells, and without an effect.
    ``share_1``, ``share_2``, ``explained``
        For doublets: each partner's fraction of the expected counts, and the fraction of the change that the
        states explain.
    ``leak``
        On slides: the part of ``expected`` that the touching cells have from their neighbours, beyond the others.
    ``ligand``, ``receptor``
        Whether the gene is in the bundled lists.

    For ``method="selection"`` there is a row per gene and partner, and ``observed`` and ``expected`` are the mean
    log-normalised values of the selected and other singlets. ``.attrs["batch_confounded"]`` is true after
    ``sample_key=False`` on doublets.
    """
    return NeighborGenes.load(adata, key).get_table(table)


@document_shared_parameters
def doublet_pairs(
    adata: AnnData, *, table: Literal["pairs", "types", "conditions"] = "pairs", key: str = "doublet_pairs"
) -> pd.DataFrame:
    """Return a table of :func:`scdecneo.tl.doublet_pairs`.

    Parameters
    ----------
    {stored}
    table
        ``"pairs"``
            ``type_1``, ``type_2``, the ``observed`` and ``expected`` numbers of multiplets with both,
            ``log2_enrichment`` (with 1 added to both), the one-sided ``pvalue``, ``qvalue`` and ``significant``. A type
            is paired with itself if the depth tells such pairs from single cells.
        ``"types"``
            Each type's ``n_singlets``, ``n_multiplets`` and ``status``: ``tested``, ``too rare``, ``responds`` (it has
            ``markers`` in multiplets that its singlets lack), or ``unexplained`` (no singlets have its ``markers``).
        ``"conditions"``
            After ``by=``: each pair's mean enrichment in two conditions, and the test of their ``difference``.
    {key}
    """
    return DoubletPairs.load(adata, key).get_table(table)


@document_shared_parameters
def evaluate_doublets(adata: AnnData, *, key: str = "evaluate_doublets", per_fold: bool = False) -> pd.DataFrame:
    """Return how well each method identifies each partner.

    Parameters
    ----------
    {stored}
    {key}
    per_fold
        Whether to give each fold's row instead of their mean.

    Returns
    -------
    ``method``, ``partner``, ``accuracy``, ``fpr`` and ``fnr`` on exact mixes, and ``state_recovery`` on unseen cells.
    """
    return Evaluation.load(adata, key).get_table("folds" if per_fold else "methods")
