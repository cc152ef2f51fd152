"""Tables of comberons."""

from typing import Literal

import pandas as pd
from anndata import AnnData

from .._checks import require_choice
from .._comberons.stored_analyses import AnalysisSelector, concatenate_tables, load_analyses, load_comberons
from .._comberons.tissue_result import SKIPPED_COLUMNS, TissueComberons, build_combination_table
from .._docs import document_shared_parameters
from .._io import store


@document_shared_parameters
def comberons(adata: AnnData, *, group: AnalysisSelector = None, key: str = "comberons") -> pd.DataFrame:
    """Return one row per analysed gene, in dendrogram order, under the data's own gene names.

    Parameters
    ----------
    {analysed}
    {group}
    {key}

    Returns
    -------
    A table with these columns, one for each extra measure, and ``group`` if there are several analyses:

    ``symbol``
        The current human symbol; empty if there is none.
    ``fraction``, ``network_enrichment``
        The fraction of target cells that express the gene, in the median sample, and -log10 of the p-value of its links
        to up-regulated genes.
    ``score``, ``in_peak``
        The combined score, and whether the gene is in its main peak.
    ``frequency``
        The fraction of resamples with the gene in their main peak.
    ``coexpression``
        The gene's mean correlation with the other genes of its comberon, within samples and with depth removed. For a
        gene in none, with those of the first trusted comberon.
    ``member``
        Whether it is in any trusted comberon.
    ``comberon``, ``qvalue``
        Its first comberon in :func:`combinations`, a trusted one if it has one, or -1; and the q-value of its
        correlation with that comberon, adjusted over all genes of interest.
    ``specificity``
        Its mean as a fraction of that plus the highest mean of another cell type: 1 if no other type has it, 0.5 if one
        has as much. Missing if there are no other types.
    ``surface``
        Whether the Gene Ontology puts its protein in the plasma membrane or on the cell surface.
    ``conservation``, ``conservation_baseline``
        With a second species: how many of the gene's 50 neighbours it keeps there (missing if it is absent there),
        and how many detection alone would give.
    ``frequency_without_conservation``, ``member_without_conservation``
        With a second species: the gene's frequency and membership in its species alone.
    """
    return concatenate_tables(load_analyses(adata, key, group), "genes")


@document_shared_parameters
def combinations(
    adata: AnnData,
    *,
    table: Literal["combinations", "members", "skipped"] = "combinations",
    group: AnalysisSelector = None,
    key: str = "comberons",
) -> pd.DataFrame:
    """Return one row per comberon: the main peak, the trusted ones, and then the others.

    Parameters
    ----------
    {analysed}
    table
        ``"members"`` gives instead one row per comberon and gene: ``group``, ``comberon``, ``name``, ``gene``, its
        human ``symbol``, its ``correlation`` with the comberon, and ``trusted``. A gene can be in several.
        ``"skipped"`` gives the cell types that ``group="each"`` found too small, with the reason.
    {group}
    {key}

    Returns
    -------
    A table with these columns:

    ``group``, ``comberon``
        The cells, and the comberon's number. 0 is the paper's main one, which is listed only if it is supported.
    ``name``
        What its program is, such as ``venous``; or else its subtype, or its two top genes. It is a hint from a short
        model-labelled table of signatures.
    ``genes``
        Its genes of interest, those that follow it most closely first.
    ``replication``, ``replication_unit``
        The share of its genes that the weaker of two halves recovers, averaged over splits; and whether the halves
        are of ``"donors"`` or, with fewer than four, of ``"cells"``. Missing for an artefact that was regressed out.
    ``parent``
        The larger trusted comberon that holds most of its genes, or -1.
    ``coexpression``
        How much the genes' rates vary together within samples, from -1 to 1. It does not change with depth.
    ``qvalue``
        A bound on the probability that noise gives any comberon with so much evidence, allowing for the whole search.
    ``samples_agreeing``, ``n_samples``
        In how many samples ``coexpression`` is positive, and in how many it could be measured.
    ``program``
        The genes outside the list that follow it most closely. They tell what the cells are doing.
    ``cells_with_all``
        The fraction of the cells in which all of its genes are detected.
    ``artifact``
        Why it is no program of these cells, such as ``doublets with pericyte``; or empty.
    ``trusted``
        Whether it is no artefact and has a ``replication`` of 0.45 or more.
    ``subtype``
        The label that it marks, if a column of cell types or clusters accounts for it. That is real biology.
    ``peak``
        The row of :func:`peaks` with much the same members, or -1.
    ``shared_with``
        With several cell types: the others that have a comberon with two or more of its genes, beyond chance.
    """
    require_choice("table", table, ("combinations", "members", "skipped"))
    if table == "skipped":
        stored = store.read_result(adata, key, TissueComberons.kind)
        return stored.get("skipped", pd.DataFrame(columns=list(SKIPPED_COLUMNS))).reset_index(drop=True)
    analyses = load_analyses(adata, key, group)
    if table == "members":
        tables = [analysis.build_member_table().assign(group=name) for name, analysis in analyses.items()]
        return pd.concat(tables, ignore_index=True)
    return build_combination_table(analyses)


@document_shared_parameters
def distances(adata: AnnData, *, group: AnalysisSelector = None, key: str = "comberons") -> pd.DataFrame:
    """Return the matrix A that the dendrogram is built from, in dendrogram order.

    Parameters
    ----------
    {analysed}
    {group}
    {key}
    """
    return load_comberons(adata, key, group).get_table("distances")


@document_shared_parameters
def peaks(adata: AnnData, *, group: AnalysisSelector = None, key: str = "comberons") -> pd.DataFrame:
    """Return the main comberon, in row 0, and the secondary ones.

    Parameters
    ----------
    {analysed}
    {group}
    {key}

    Returns
    -------
    One row per peak of the score:

    ``genes``, ``start``, ``stop``
        The leaves under the peak, and where they are in the dendrogram.
    ``members``
        The genes that stay in the peak across resamples and pass a test of their own; empty unless it is supported.
    ``height``, ``frequency``
        Its maximum relative to the highest, and the fraction of resamples that recover at least half of its genes.
    ``coexpression``, ``z``, ``pvalue``, ``supported``
        The mean correlation of the genes that stay, its distance from within-sample shuffles in standard errors,
        and the test, which allows for the genes having been selected from the same data.
    ``artifact``
        Why a peak that passes that test is not supported all the same.
    ``coexpression_within_labels``, ``pvalue_within_labels``
        When the target has several labels: the same within each. A mixture of subtypes co-varies too. Missing when
        one label has nearly all the cells.
    """
    return concatenate_tables(load_analyses(adata, key, group), "peaks")
