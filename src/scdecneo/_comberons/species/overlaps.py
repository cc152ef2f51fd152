"""Match the comberons of two analyses by the overlap of their genes.

Under the null, two comberons of sizes ``n_first`` and ``n_second`` are independent random draws from the ``N`` genes
that were analyzed in both, so that ``n_shared ~ Hypergeometric(N, n_first, n_second)``. The upper-tail p-values of all
pairs are adjusted by the Benjamini-Hochberg procedure.

References
----------
Benjamini and Hochberg (1995), Journal of the Royal Statistical Society, Series B.
"""

import numpy as np
import pandas as pd

from ..._stats.multiple_testing import adjust_pvalues, is_significant
from ..._stats.overlap import compute_overlap_pvalue
from .parameters import MIN_SHARED_GENES

_INTEGER_COLUMNS = ("comberon_first", "comberon_second", "n_first", "n_second", "n_shared")


def match_comberons(first: pd.Series, second: pd.Series) -> pd.DataFrame:
    """Test each pair of comberons, and return the pairs that share a gene, smallest p-value first.

    `first` and `second` are indexed by gene, and hold the list of each gene's comberons.
    """
    common_genes = first.index.intersection(second.index, sort=False)
    first_gene_sets = _group_genes_by_comberon(first.loc[common_genes])
    second_gene_sets = _group_genes_by_comberon(second.loc[common_genes])
    rows = []
    for first_comberon, first_genes in first_gene_sets.items():
        for second_comberon, second_genes in second_gene_sets.items():
            shared_genes = sorted(first_genes & second_genes)
            rows.append(
                {
                    "comberon_first": first_comberon,
                    "comberon_second": second_comberon,
                    "n_first": len(first_genes),
                    "n_second": len(second_genes),
                    "n_shared": len(shared_genes),
                    "genes": shared_genes,
                }
            )

    table = pd.DataFrame(rows, columns=[*_INTEGER_COLUMNS, "genes"]).astype(dict.fromkeys(_INTEGER_COLUMNS, np.int64))
    table["pvalue"] = compute_overlap_pvalue(table["n_shared"], table["n_first"], table["n_second"], len(common_genes))
    table["qvalue"] = adjust_pvalues(table["pvalue"])
    table["significant"] = is_significant(table["qvalue"], table["n_shared"] >= MIN_SHARED_GENES)
    table = table[[*_INTEGER_COLUMNS, "pvalue", "qvalue", "significant", "genes"]]
    return table[table["n_shared"] > 0].sort_values("pvalue", kind="stable", ignore_index=True)


def _group_genes_by_comberon(comberons_by_gene: pd.Series) -> dict[int, set[str]]:
    memberships = comberons_by_gene.explode().dropna()
    return {comberon: set(genes) for comberon, genes in memberships.index.groupby(memberships).items()}
