"""The pipelines of `tl.compare_results`: the overlap of a result with gene modules, or with another result.

Both use the hypergeometric test. For sets of K and n genes among N background genes that have k genes in common,
p = P(X >= k) with X ~ Hypergeometric(N, K, n).
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..._io.genes import resolve_gene_mask
from ..._stats.multiple_testing import adjust_pvalues, is_significant
from ..._stats.overlap import compare_sets
from ..._text import format_names
from ..result import Comberons, GeneSelection
from ..stored_analyses import AnalysisSelector, resolve_analysis_name
from .comparison_result import ComparedResults

type Modules = Mapping[Any, Iterable[str]] | pd.Series


def compare_with_analyses(
    result: Comberons, other_analyses: Mapping[str, Comberons], group: AnalysisSelector, names: tuple[str, str]
) -> ComparedResults:
    """Compare `result` with one of `other_analyses`. `names` label the two sides in the table.

    Of several analyses, that is the one that `group` selects, or by default the one with the name of `result`.
    """
    if len(other_analyses) == 1:
        [other_result] = other_analyses.values()
    else:
        other_result = other_analyses[resolve_analysis_name(other_analyses, result.name if group is None else group)]
    return ComparedResults.from_comberons(result, other_result, names, {})


def compare_with_modules(
    result: Comberons, selection: GeneSelection, modules: Modules, result_name: str
) -> ComparedResults:
    """Test the overlap of the genes in `selection` with each of `modules`, and adjust the p-values over the modules.

    The background is all genes of `result` or, if `modules` maps genes to module labels, those that it lists.
    """
    background_mask = np.ones(len(result.genes.names), dtype=bool)
    if isinstance(modules, Mapping) and all(np.isscalar(label) for label in modules.values()):
        modules = pd.Series(modules, dtype=object)
    if isinstance(modules, pd.Series):
        background_mask = resolve_gene_mask(modules.index, result.genes, "other")
        modules = modules.groupby(modules, observed=True).groups
    module_masks = {
        str(label): resolve_gene_mask(list(genes), result.genes, "other") for label, genes in modules.items()
    }
    if not any(module_mask.any() for module_mask in module_masks.values()):
        raise ValueError(
            f"No gene of the modules is among the analysed genes, such as {format_names(result.genes.names[:3])}."
        )

    rows = []
    common_genes = []
    for label, module_mask in module_masks.items():
        overlap = compare_sets(selection.gene_mask[background_mask], module_mask[background_mask])
        rows.append({"first": result_name, "second": label, **overlap})
        common_genes.append(result.genes.labels[selection.gene_mask & module_mask].tolist())
    table = pd.DataFrame(rows)
    table = table.assign(qvalue=adjust_pvalues(table["pvalue"]), supported=selection.is_trusted)
    table["significant"] = is_significant(table["qvalue"], table["supported"])
    table["genes"] = common_genes
    return ComparedResults(table=table.sort_values("pvalue", kind="stable"))
