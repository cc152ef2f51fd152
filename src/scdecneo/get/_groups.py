"""Tables that compare tissues, studies and conditions."""

from typing import Literal

import pandas as pd
from anndata import AnnData

from .._comberons.stored_analyses import AnalysisSelector
from .._conditions.result import ComparedGroups
from .._docs import document_shared_parameters

_TableName = Literal[
    "genes",
    "frequencies",
    "averages",
    "specificity",
    "correlation",
    "similarity",
    "groups",
    "skipped",
    "tests",
    "samples",
]


@document_shared_parameters
def compare_groups(
    adata: AnnData, *, table: _TableName = "frequencies", group: AnalysisSelector = None, key: str = "compare_groups"
) -> pd.DataFrame:
    """Return a table of :func:`scdecneo.tl.compare_groups`.

    A *parent* is a label of the first column of `by`, such as a tissue; with one column, each group is its own.

    Parameters
    ----------
    adata
        Data whose groups were compared.
    table
        ``"genes"``
            For each cell type (``group``), two conditions and gene: its molecules ``per_million`` in either, the
            ``log2fc`` of the ``second`` over the ``first``, ``pvalue``, ``qvalue`` and ``significant``. A test that
            can't be made has no p-value, and a ``reason``.
        ``"tests"``, ``"samples"``
            The same for each ``comberon`` of the pooled cells, with its ``genes``: ``level_log2fc`` with its test, and
            the ``difference`` in co-expression with its own. Or both values in each sample.
        ``"frequencies"``, ``"averages"``
            Bootstrap frequencies as genes x groups, or averaged within each parent; 0 where a gene is not expressed.
        ``"specificity"``
            For each gene that is in a trusted comberon somewhere: the parents it is a ``member_in``, and its
            ``pattern``. That is ``shared`` by all, ``partial``, or, for a member of one, ``specific`` if a test finds
            it higher or more closely co-expressed there, and ``undetermined`` if not.
        ``"correlation"``, ``"similarity"``
            The groups' correlation of frequencies, clustered, or each parent's mean ``within`` and ``between``.
        ``"groups"``, ``"skipped"``
            Each group's size and main peak's test, or the groups that were too small and the contrasts that were not
            tested, with the reason.
    group
        Only this cell type.
    {key}
    """
    return ComparedGroups.load(adata, key).select_cell_type(group).get_table(table)
