"""What differs between conditions in one cell type: genes' levels, and comberons' levels and co-expression.

Genes follow the count model of `_stats/pseudobulk.py`, and comberons the linear model of `_stats/contrasts.py`.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from .._comberons.discovery.shared_variation import compute_gene_coexpression, compute_set_coexpression
from .._comberons.result import Comberons
from .._comberons.task import TargetValues
from .._io.conditions import ContrastPlan
from .._io.names import GeneNames
from .._stats.contrasts import Contrast, compare_conditions
from .._stats.pseudobulk import MIN_MOLECULES, compare_levels
from .._stats.size_factors import estimate_size_factors
from .parameters import ConditionThresholds


@dataclass(frozen=True)
class Pseudobulk:
    """The samples x genes molecules of one cell type, for the samples of its `plan`."""

    cell_type: str
    plan: ContrastPlan
    counts: np.ndarray
    thresholds: ConditionThresholds

    def test_genes(self, query_columns: np.ndarray, genes: GeneNames) -> list[pd.DataFrame]:
        """Test the level of those genes among `query_columns` that have enough molecules, for each contrast."""
        tables = []
        for contrast in self.plan.contrasts:
            counts = contrast.membership @ self.counts
            expressed = np.flatnonzero(counts.sum(axis=0) >= MIN_MOLECULES)
            tested = query_columns[np.isin(query_columns, expressed)]
            if not len(tested):
                continue
            background = np.setdiff1d(expressed, query_columns)
            background = background[np.argsort(genes.keys[background], kind="stable")]
            background = background[:: 1 + len(background) // self.thresholds.max_background_genes]
            test = compare_levels(counts[:, np.r_[tested, background]], estimate_size_factors(counts), contrast)
            first_totals = counts[~contrast.is_second].sum(axis=0)
            second_totals = counts[contrast.is_second].sum(axis=0)
            pvalues = test.pvalue[: len(tested)]
            columns = {
                **self._get_contrast_columns(contrast),
                "gene": genes.labels[tested],
                "per_million_first": 1e6 * first_totals[tested] / first_totals.sum(),
                "per_million_second": 1e6 * second_totals[tested] / second_totals.sum(),
                "log2fc": test.log2fc[: len(tested)],
                "pvalue": pvalues,
                "reason": np.where(np.isnan(pvalues), "the donors that allow a comparison lack the gene", ""),
            }
            tables.append(pd.DataFrame(columns, index=genes.names[tested]))
        return tables

    def test_comberons(self, pooled: Comberons) -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
        """Return the tests of the trusted comberons, which were found blind to the condition, and their samples."""
        target = cast(TargetValues, pooled.target_values)
        combinations = pooled.combinations
        coexpression = compute_set_coexpression(target.molecules, combinations.in_trusted)[self.plan.samples.index]
        comberons = combinations.table.query("trusted")[["comberon", "peak"]].reset_index(drop=True)
        gene_lists = [pooled.genes.labels[pooled.get_gene_indices(number)].tolist() for number in combinations.trusted]

        tests = []
        for contrast in self.plan.contrasts:
            coexpression_test = compare_conditions(coexpression, contrast)
            level_test = compare_conditions(self._compute_levels(pooled, contrast.membership.any(axis=0)), contrast)
            columns = {
                **self._get_contrast_columns(contrast),
                **comberons,
                "genes": pd.Series(gene_lists, dtype=object),
                "paired": contrast.is_paired,
                "n_first": level_test.first_count,
                "n_second": level_test.second_count,
                "level_log2fc": level_test.effect,
                "level_pvalue": level_test.pvalue,
                "coexpression_first": coexpression_test.first_mean,
                "coexpression_second": coexpression_test.second_mean,
                "difference": coexpression_test.effect,
                "pvalue": coexpression_test.pvalue,
                "reason": np.where(coexpression_test.reason != "", coexpression_test.reason, level_test.reason),
            }
            tests.append(pd.DataFrame(columns))

        levels = self._compute_levels(pooled, np.ones(len(self.counts), dtype=bool))
        samples = [
            self.plan.samples.assign(
                group=self.cell_type, **comberon, coexpression=coexpression[:, index], level=levels[:, index]
            )
            for index, comberon in enumerate(comberons.to_dict("records"))
        ]
        return tests, samples

    def test_specificity(self, pooled: Comberons, group_result: Comberons, condition: str) -> pd.Series:
        """Test whether each member of `group_result` follows its comberon more closely in `condition` than elsewhere.

        This is an intersection-union test: the p-value is the largest over the contrasts with `condition`.
        """
        indices = pooled.genes.locate_var_names(pd.Index(group_result.genes.names))
        membership = group_result.combinations.in_trusted
        gene_sets = np.zeros((len(membership), len(pooled.genes.names)), dtype=bool)
        gene_sets[:, indices[indices >= 0]] = membership[:, indices >= 0]
        molecules = cast(TargetValues, pooled.target_values).molecules
        correlations = compute_gene_coexpression(molecules, gene_sets)[self.plan.samples.index]
        pvalues = []
        for contrast in self.plan.contrasts:
            if condition in contrast.names:
                test = compare_conditions(correlations, contrast)
                is_higher = test.effect > 0 if condition == contrast.names[1] else test.effect < 0
                pvalues.append(np.where(is_higher & ~np.isnan(test.pvalue), test.pvalue, 1))
        if not pvalues:
            return pd.Series(dtype=float)
        # Bonferroni's correction for a gene that is in several comberons.
        by_gene = pd.Series(np.max(pvalues, axis=0)).groupby(pooled.genes.names[np.nonzero(gene_sets)[1]])
        return (by_gene.min() * by_gene.size()).clip(upper=1)

    def _get_contrast_columns(self, contrast: Contrast) -> dict[str, object]:
        return {"group": self.cell_type, "first": contrast.names[0], "second": contrast.names[1]}

    def _compute_levels(self, pooled: Comberons, sample_mask: np.ndarray) -> np.ndarray:
        """Return samples x comberons log2 levels. Only the samples in `sample_mask` take part and have a value."""
        counts = self.counts[sample_mask]
        membership = pooled.combinations.in_trusted
        relative = counts[:, cast(TargetValues, pooled.target_values).columns] / estimate_size_factors(counts)[:, None]
        # Each gene has the same weight, whatever its abundance.
        relative /= np.maximum(relative.mean(axis=0), 1e-12)
        levels = np.full((len(self.counts), len(membership)), np.nan)
        levels[sample_mask] = np.log2(
            relative @ membership.T / membership.sum(axis=1) + self.thresholds.level_pseudocount
        )
        return levels
