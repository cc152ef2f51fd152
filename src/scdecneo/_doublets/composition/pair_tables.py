"""The tables of tests on pairs of cell types: enrichment, and its difference between conditions."""

import numpy as np
import pandas as pd

from ..._io.conditions import Conditions, ContrastPlan
from ..._stats.contrasts import compare_conditions
from ..._stats.multiple_testing import adjust_pvalues, adjust_pvalues_by_contrast, is_significant
from .contacts import PairCounts
from .parameters import ContactParameters


def build_enrichment_table(counts: PairCounts, type_names: pd.Index) -> pd.DataFrame:
    """Return the test of each pair of types, by increasing p-value."""
    first_types, second_types = _list_pairs(counts)
    observed = counts.observed.sum(axis=0)[first_types, second_types]
    expected = counts.expected.sum(axis=0)[first_types, second_types]
    pvalues = counts.compute_pvalues()[first_types, second_types]
    table = pd.DataFrame(
        {
            "type_1": type_names[first_types],
            "type_2": type_names[second_types],
            "observed": observed.astype(int),
            "expected": expected,
            "log2_enrichment": np.log2((observed + 1) / (expected + 1)),
            "pvalue": pvalues,
            "qvalue": adjust_pvalues(pvalues),
        }
    )
    table["significant"] = is_significant(table["qvalue"])
    return table.sort_values("pvalue", kind="stable", ignore_index=True)


def build_condition_table(
    counts: PairCounts, type_names: pd.Index, plan: ContrastPlan, parameters: ContactParameters
) -> pd.DataFrame:
    """Test whether each pair's log2 enrichment per sample differs between the conditions of `plan`."""
    samples = plan.samples
    first_types, second_types = _list_pairs(counts)
    observed = counts.observed[samples.index][:, first_types, second_types]
    expected = counts.expected[samples.index][:, first_types, second_types]
    pseudocounts = parameters.relative_pseudocount * expected.sum(axis=1, keepdims=True)
    log2_enrichment = np.log2((observed + pseudocounts) / (expected + pseudocounts))
    # A pair is tested if it has one multiplet per sample on average.
    is_tested = observed.sum(axis=0) >= len(samples)

    tables = []
    for contrast in plan.contrasts:
        test = compare_conditions(log2_enrichment, contrast)
        columns = {
            "type_1": type_names[first_types],
            "type_2": type_names[second_types],
            "first": contrast.names[0],
            "second": contrast.names[1],
            "log2_enrichment_first": test.first_mean,
            "log2_enrichment_second": test.second_mean,
            "difference": test.effect,
            "pvalue": test.pvalue,
            "reason": test.reason,
        }
        tables.append(pd.DataFrame(columns)[is_tested])
    table = pd.concat(tables).sort_values("pvalue", kind="stable", ignore_index=True)
    qvalues = adjust_pvalues_by_contrast(table)
    return table.assign(qvalue=qvalues, significant=is_significant(qvalues))


def plan_pair_contrasts(
    conditions: Conditions, multiplet_rows: np.ndarray, parameters: ContactParameters
) -> ContrastPlan:
    """Plan the contrasts of the samples that have `min_multiplets_per_sample`. Raise if there is none."""
    is_multiplet = np.isin(np.arange(len(conditions.samples)), multiplet_rows)
    plan = conditions.plan_contrasts(is_multiplet, parameters.min_multiplets_per_sample)
    conditions.require_contrasts([plan])
    return plan


def _list_pairs(counts: PairCounts) -> tuple[np.ndarray, ...]:
    """Return the two type indices of each pair. Homotypic pairs are included if any was detected."""
    has_homotypic = counts.observed.trace(axis1=1, axis2=2).any()
    return np.triu_indices(counts.observed.shape[1], 0 if has_homotypic else 1)
