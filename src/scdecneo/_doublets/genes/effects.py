"""Combine the tests of all pairs of cell types, in doublets or on slides, into the tables of one result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._io.conditions import Conditions
from ..._io.exclusions import Exclusions
from ..._io.input import Input
from ..._stats.contrasts import compare_conditions
from ..._stats.multiple_testing import adjust_pvalues_by_contrast, adjust_pvalues_by_family
from ...resources import ligands, receptors
from .parameters import NeighborGeneOptions

_LEADING_COLUMNS = ("gene", "partner", "neighbor", "effect", "log2fc", "pvalue", "qvalue", "significant")


class PairTestResult(NamedTuple):
    """The test of all genes for one pair of cell types."""

    name: str
    cell_types: list[str]
    # One row per gene, indexed by its column in the matrix.
    gene_table: pd.DataFrame
    # One row per sample that the test used.
    sample_table: pd.DataFrame
    # Samples x genes.
    sample_log2fc: np.ndarray
    # The pair's other columns in the table of pairs.
    summary: dict[str, float]


def build_pair_table(pair_results: Sequence[PairTestResult]) -> pd.DataFrame:
    """Return one row per pair."""
    return pd.DataFrame([{"pair": pair.name, "types": pair.cell_types, **pair.summary} for pair in pair_results])


def call_significant_genes(
    gene_tables: Sequence[pd.DataFrame],
    inputs: Input,
    options: NeighborGeneOptions,
    min_subtype_fraction: float | None = None,
) -> pd.DataFrame:
    """Concatenate `gene_tables`, call each gene's effect, and sort the rows by p-value.

    Unless the tables have a ``qvalue``, p-values are adjusted both within each table and over the tables. With
    `min_subtype_fraction`, the columns ``pvalue_matched`` and ``explained`` separate induced genes from subtypes.
    """
    table = pd.concat(gene_tables)
    families = np.repeat(np.arange(len(gene_tables)), [len(gene_table) for gene_table in gene_tables])
    if "qvalue" not in table:
        [table["qvalue"]] = adjust_pvalues_by_family([table["pvalue"]], [families])
    is_changed = (table["qvalue"] < options.max_qvalue) & (table["log2fc"].abs() > options.min_log2fc)
    if min_subtype_fraction is None:
        table["effect"] = np.where(is_changed, "induced", "")
    else:
        [matched_qvalue] = adjust_pvalues_by_family([table.pop("pvalue_matched")], [families])
        is_induced = is_changed & (matched_qvalue < options.max_qvalue)
        is_subtype = is_changed & (table["explained"] > min_subtype_fraction)
        table["effect"] = np.select([is_induced, is_subtype], ["induced", "subtype"], "")

    symbols = pd.Index(inputs.genes.symbols[table.index])
    table = table.assign(
        significant=table["effect"] != "",
        gene=inputs.genes.unique_labels[table.index],
        ligand=symbols.isin(ligands()),
        receptor=symbols.isin(receptors()),
    )
    table = table[[*_LEADING_COLUMNS, *table.columns.drop(list(_LEADING_COLUMNS))]]
    return table.iloc[np.lexsort((-table["log2fc"].abs(), table["pvalue"]))].reset_index(drop=True)


def compare_effects(
    pair_results: Sequence[PairTestResult],
    inputs: Input,
    conditions: Conditions | None,
    max_qvalue: float,
    exclusions: Exclusions,
) -> tuple[pd.DataFrame | None, dict[str, str]]:
    """Test whether each gene's log2 fold change differs between the `conditions`, with donors as the units.

    Return the table and the `params` of its model, or neither if there are no `conditions`.
    """
    if conditions is None:
        return None, {}
    pair_results = sorted(pair_results, key=lambda pair: -len(pair.sample_table))
    plans = {
        pair.name: conditions.plan_contrasts(conditions.get_cell_mask(pair.sample_table.index), min_cells=1)
        for pair in pair_results
    }
    conditions.require_contrasts(list(plans.values()))
    tables = []
    for pair in pair_results:
        plan = plans[pair.name]
        sample_log2fc = pair.sample_log2fc[pair.sample_table.index.get_indexer(plan.samples["sample"])]
        for contrast in plan.contrasts:
            test = compare_conditions(sample_log2fc, contrast, shrink=True)
            columns = {
                "gene": inputs.genes.unique_labels[pair.gene_table.index],
                "pair": pair.gene_table["pair"].to_numpy(),
                "first": contrast.names[0],
                "second": contrast.names[1],
                "log2fc_first": test.first_mean,
                "log2fc_second": test.second_mean,
                "difference": test.effect,
                "pvalue": test.pvalue,
                "reason": test.reason,
            }
            tables.append(pd.DataFrame(columns))
    table = pd.concat(tables).sort_values("pvalue", kind="stable", ignore_index=True)
    qvalues = adjust_pvalues_by_contrast(table)
    return table.assign(qvalue=qvalues, significant=qvalues < max_qvalue), conditions.record_model(plans, exclusions)
