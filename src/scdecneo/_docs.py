"""Descriptions of parameters that several public functions share."""

from collections.abc import Callable
from textwrap import dedent, indent
from typing import Any

_DESCRIPTIONS = {
    "target": """
        groupby
            The column of `.obs` with cell types. By default the first of ``cell_type``, ``celltype`` and
            ``cell_ontology_class``, in any letter case.
        group
            The label or labels of the target cells, or ``"each"`` for every cell type in turn. By default the labels
            that contain "endothel", and ``"each"`` if there is none.
            ``"all"`` takes every cell, which leaves none to compare with, so network enrichment is left out.
    """,
    "genes": """
        genes
            The genes of interest: ``"receptors"``, ``"decneo_receptors"`` (the paper's list), ``"ligands"``, a list of
            names, or a file of them. Names may be the data's own or human symbols.
    """,
    "matrix": """
        layer
            The layer with counts or (log-)normalised values of all genes. By default `X`, or the ``counts`` layer or
            `.raw` when `X` is scaled, denoised or cut to variable genes.
        use_raw
            Whether to read `.raw`. With False, `X` is used even if it holds only variable genes.
    """,
    "same_matrix": """
        layer
            The layer to read. By default the matrix that was analysed.
        use_raw
            Whether to read `.raw`.
    """,
    "sample_key": """
        sample_key
            The column or columns of `.obs` that identify samples, or False for one sample. By default a usual one
            such as ``sample`` or ``donor``, split by any condition, plate or the like that varies within it.
    """,
    "donor_key": """
        donor_key
            The column or columns of `.obs` that identify donors, which are the units of every test, or False for one
            donor. By default a usual one such as ``donor`` or ``hash.ID``, or else the samples. Where `.obs` allows two
            readings, an error shows the argument for each.
    """,
    "section_key": """
        section_key
            On slides, the column or columns of `.obs` that identify sections with coordinates of their own, or False
            for one section per sample. By default a usual one, and any that separates cells which overlap.
    """,
    "gene_symbols": """
        gene_symbols
            The column of `.var` with gene names. By default `var_names` or a usual column such as ``feature_name``.
    """,
    "source": """
        {sample_key}
        {donor_key}
        {section_key}
        {matrix}
        {gene_symbols}
        species
            ``"human"``, ``"mouse"``, ``"rat"``, ``"macaque"``, ``"pig"`` or ``"zebrafish"``; detected by default.
        covariates
            Columns of `.obs`, numbers or labels, whose effect is taken out before co-expression is tested, and
            for which every test between conditions is adjusted.
        network
            ``"biogrid_string"``, the paper's ``"pcnet"``, or your own edges as a DataFrame or file
            with columns ``gene_a`` and ``gene_b``. None leaves network enrichment out.
        extra_measures
            More measures for the score. Names: ``"mean_expression"``, ``"leaf_distance"``, ``"angiogenesis"`` (the
            known receptors as an indicator) or a column of `.var`. Or a mapping from your own names to values by
            gene (a Series or dict, not negative) or to a gene set (a list).
        n_bootstrap
            The number of resamples of the samples.
        method
            The rarely changed settings.
    """,
    "modality": """
        modality
            The modality of a MuData to analyse, or several that are species. By default those that hold RNA.
    """,
    "rng": """
        rng
            A seed or generator. The same seed gives the same result.
    """,
    "n_jobs": """
        n_jobs
            The number of threads; every core by default. It does not change the result.
    """,
    "running": """
        {rng}
        {n_jobs}
        client
            A :class:`distributed.Client` whose workers read the matrix and do the work.
    """,
    "storing": """
        key_added
            Where the result is stored.
        copy
            Return a changed copy and leave `adata` unchanged.
    """,
    "analysed": """
        adata
            Data that :func:`scdecneo.tl.comberons` has analysed, or one modality of a MuData.
    """,
    "paired_by": """
        paired_by
            A column of donors, to use only those that have both conditions, or False to ignore which have both. By
            default all donors are used, and those with both conditions are paired.
    """,
    "spatial": """
        spatial_key
            The entry of `.obsm` with each cell's x, y and perhaps z, or the entry of `.obsp` with a graph of contacts.
            Cells of different samples or sections never touch.
        radius
            Cells touch within this distance. By default it is that at which the median cell has 4 others (6 in 3D).
    """,
    "group": """
        group
            Which analysis, if the result has several: a cell type or, inside :func:`scdecneo.tl.compare_groups` and
            :func:`scdecneo.tl.communication`, a pair such as ``("B", "treated")`` or ``("B", "ligands")``.
    """,
    "comberon_or_peak": """
        comberon
            A number from :func:`scdecneo.get.combinations`; by default the first trusted one.
        peak
            A row of :func:`scdecneo.get.peaks`, to take its members instead.
    """,
    "key": """
        key
            Where the result to read is stored.
    """,
    "peak": """
        peak
            The row of :func:`scdecneo.get.peaks`; 0 is the main comberon.
    """,
    "pairs_of_cells": """
        adata
            Raw counts of singlets and, where they are needed, doublets.
        groupby
            The column of `.obs` with cell types; a usual name such as ``cell_type`` by default.
    """,
    "partners": """
        {pairs_of_cells}
        partners
            The labels of the two (or more) cell types that make up a doublet.
    """,
    "doublets": """
        doublets
            The doublets' label or labels in `groupby`, or a column of calls such as Scrublet's ``predicted_doublet``
            or ``scDblFinder.class``. They are never taken for singlets. The default takes every label such as
            ``Doublet`` or ``multiplet``.
    """,
    "counts": """
        layer
            The layer with the counts. By default `X`, the ``counts`` layer or `.raw`, whichever holds counts.
        use_raw
            Whether to read the counts from `.raw`.
        {gene_symbols}
    """,
    "training": """
        preset
            The network to train: ``"default"`` or ``"paper"``.
        train_kwargs
            Arguments of :meth:`scdecneo.model.DeepDoublet.train`, Lightning's ``Trainer`` arguments included.
    """,
    "stored": """
        adata
            Data that holds the result.
    """,
    "show": """
        show
            Whether to call ``plt.show()``. By default that is left to the notebook or to you.
    """,
    "ax": """
        ax
            The Axes to draw on; by default that of a new figure.
        {show}
    """,
}


def _expand_placeholders(text: str) -> str:
    lines = []
    for line in text.split("\n"):
        name = line.strip().removeprefix("{").removesuffix("}")
        if line.strip().startswith("{") and name in _DESCRIPTIONS:
            line = indent(_expand_placeholders(dedent(_DESCRIPTIONS[name]).strip()), line[: line.index("{")])
        lines.append(line)
    return "\n".join(lines)


def document_shared_parameters[Function: Callable[..., Any]](function: Function) -> Function:
    """Replace each docstring line like ``{rng}`` by the description of those parameters."""
    function.__doc__ = _expand_placeholders(function.__doc__ or "")
    return function
