"""Tables that compare species."""

from typing import Literal

import pandas as pd
from anndata import AnnData
from mudata import MuData

from .._comberons.species.homologs import Homologs
from .._comberons.species.result import SpeciesComparison
from .._comberons.stored_analyses import AnalysisSelector
from .._docs import document_shared_parameters
from .._io.names import HOMOLOGS_KEY


@document_shared_parameters
def homologs(adata: AnnData, *, key: str = HOMOLOGS_KEY) -> pd.DataFrame:
    """Return the coverage summary of :func:`scdecneo.pp.map_homologs`, as one row named after the species.

    Parameters
    ----------
    adata
        Data whose homologs were mapped.
    {key}

    Returns
    -------
    The numbers of genes with a human symbol (``mapped``, or found by an ``old_name``) and without (a ``duplicate`` of
    another column, a ``paralog`` whose homolog went to another gene, or ``unmapped``), and of ``receptors`` and
    ``ligands`` among the former.
    """
    return Homologs.load(adata, key).get_table("summary")


@document_shared_parameters
def conserved(
    data: AnnData | MuData,
    *,
    table: Literal["genes", "combinations", "tests"] = "genes",
    group: AnalysisSelector = None,
    key: str = "comberons",
) -> pd.DataFrame:
    """Return the comberons of all species in one table, or the tests of their overlap.

    Parameters
    ----------
    data
        An analysed MuData, or an AnnData that was analysed with `reference=`.
    table
        ``"genes"``
            By human symbol: ``frequency_<modality>`` (missing where the gene was not analysed), ``member_<modality>``
            (in any trusted comberon), and ``conserved``: between each two species, its comberons share another gene
            too. ``.attrs["pvalue"]`` has the largest p-value of the tests.
        ``"combinations"``
            Each two comberons of two species that have ``genes`` in common, with a hypergeometric test.
        ``"tests"``
            For each two species, the hypergeometric test of their members' overlap among the genes analysed in both.
            It uses the members found without conservation, which biases both peaks toward the same genes. Its null
            is that one species' members are a random draw from those genes.
    {group}
    {key}
    """
    return SpeciesComparison.load(data, key, group).get_table(table)
