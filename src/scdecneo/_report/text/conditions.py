"""The text of the log and the report for comparisons of groups and conditions."""

import pandas as pd
from anndata import AnnData

from ..._conditions.result import ComparedGroups
from ..._text import join_names, pluralize_count
from .base import Plot, ResultText


class ComparedGroupsText(ResultText[ComparedGroups]):
    """The text of `ComparedGroups`."""

    title = "Groups and conditions"
    unreported = ("averages", "correlation", "samples")

    def select_figures(self, adata: AnnData) -> dict[str, Plot | None]:
        n_groups = len(self.result.groups)
        is_applicable = {
            "levels": len(self.result.genes) > 0,
            "tests": len(self.result.tests) > 0,
            "correlation": n_groups > 2,
            "genes": n_groups > 0 and len(self.result.cell_types) == 1,
        }
        return {kind: Plot("compare_groups", {"kind": kind}) for kind in is_applicable if is_applicable[kind]}

    def summarize_cell_types(self) -> pd.DataFrame:
        summaries = {}
        for cell_type, gene_tests in self.result.genes.groupby("group", sort=False, observed=True):
            summaries[cell_type] = self._summarize_changed_genes(gene_tests[gene_tests["significant"]]) or "none"
        return pd.DataFrame({f"Genes that change {self._contrast_description}": summaries})

    @property
    def headline(self) -> str:
        if self.result.untested_reason:
            return f"{super().headline}; no conditions were tested: {self.result.untested_reason}"
        return super().headline

    @property
    def finding(self) -> str:
        sentences = []
        if not self.result.untested_reason:
            sentences.append(self._describe_gene_tests())
            sentences.append(self._describe_comberon_tests())
        groups = self.result.groups
        n_with_comberon = (groups["n_comberons"] > 0).sum()
        sentences.append(f"{n_with_comberon} of {len(groups)} groups have a trusted comberon of their own.")
        if groups["parent"].nunique() > 1:
            sentences.append(self._describe_specificity())
        if self.result.untested_reason:
            sentences.append(f"No conditions were tested: {self.result.untested_reason}.")
        return " ".join(sentences)

    @property
    def methods(self) -> str:
        text = "Groups were analysed separately and compared by the Pearson correlation of their bootstrap frequencies."
        if not self.result.untested_reason:
            text += (
                " Conditions were compared with donors as the units, within the donors that had both conditions and "
                "between all donors, adjusted for covariates and batches: genes by a quasi-likelihood test of their "
                "summed counts, and the level and mean correlation of the pooled data's comberons by t-tests. For each "
                "contrast, false discoveries were controlled within each cell type, and then over types."
            )
        return text

    @property
    def _contrasts(self) -> pd.DataFrame:
        """The "first" and "second" condition of each tested pair."""
        tests = self.result.genes if len(self.result.genes) else self.result.tests
        return tests[["first", "second"]].drop_duplicates()

    @property
    def _contrast_description(self) -> str:
        """The two conditions if one pair was tested, and otherwise the column of conditions."""
        if len(self._contrasts) == 1:
            first, second = self._contrasts.iloc[0]
            return f"from {first} to {second}"
        return f"with {self.result.params['by'][0]}"

    def _summarize_changed_genes(self, significant_tests: pd.DataFrame) -> str:
        """Count the genes of `significant_tests` and name the first few; by direction if there is one contrast."""
        if significant_tests.empty:
            return ""
        genes = significant_tests["gene"]
        if len(self._contrasts) > 1:
            return f"{genes.nunique()} differ ({', '.join(genes.unique()[:4])})"
        log2fc = significant_tests["log2fc"]
        clauses = []
        for direction, mask in (("up", log2fc > 0), ("down", log2fc < 0)):
            changed_genes = genes[mask].unique()
            if len(changed_genes):
                clauses.append(f"{len(changed_genes)} {direction} ({', '.join(changed_genes[:3])})")
        return "; ".join(clauses)

    def _describe_gene_tests(self) -> str:
        significant_tests = self.result.genes[self.result.genes["significant"].astype(bool)]
        n_genes = significant_tests.index.nunique()
        n_cell_types = len(self.result.cell_types)
        text = f"Changed in level {self._contrast_description}: {pluralize_count(n_genes, 'gene')}"
        if n_cell_types > 1:
            text += f" in {significant_tests['group'].nunique()} of {n_cell_types} cell types"
        if len(significant_tests):
            text += f", led by {join_names(significant_tests['gene'].unique()[:6])}"
        return f"{text}."

    def _describe_comberon_tests(self) -> str:
        tests = self.result.tests
        n_level_changes = _count_comberons(tests[tests["level_significant"].astype(bool)])
        n_coexpression_changes = _count_comberons(tests[tests["significant"].astype(bool)])
        return (
            f"Of {_count_comberons(tests)} comberons, {n_level_changes} change in level and "
            f"{n_coexpression_changes} in co-expression (q < 0.05)."
        )

    def _describe_specificity(self) -> str:
        patterns = self.result.classify_specificity()["pattern"]
        return (
            f"{(patterns == 'shared').sum()} members are shared by all, and a test finds "
            f"{(patterns == 'specific').sum()} specific to one."
        )


def _count_comberons(tests: pd.DataFrame) -> int:
    """Count the distinct comberons in `tests`, which has one row per comberon and contrast."""
    return len(tests.drop_duplicates(["group", "comberon"]))
