"""The text of the log and the report for the tests on finished comberons."""

import pandas as pd

from ..._comberons.validation.comparison_result import ComparedResults
from ..._comberons.validation.result import Enrichment, PermutationTest, ProximityTest, RecurrentPeaks
from ..._comberons.validation.score_result import CellScores
from ..._text import format_pvalue, join_names
from .base import ResultText


def _format_support_warning(table: pd.DataFrame) -> str:
    """Return the sentence to append to a finding if the tested genes failed the co-expression test, or else ""."""
    if table["supported"].all():
        return ""
    return " The comberon failed the co-expression test, so no test of it counts."


class CellScoresText(ResultText[CellScores]):
    """The text of `CellScores`."""

    @property
    def finding(self) -> str:
        return f"Cells were scored by {len(self.result.genes)} genes."


class PermutationTestText(ResultText[PermutationTest]):
    """The text of `PermutationTest`."""

    title = "Permutation test"
    unreported = ("null",)
    figure = ("null", "permutation_test")
    methods = "Bootstrap frequencies were tested against random leaf orders, corrected for the maximum over genes."

    @property
    def finding(self) -> str:
        n_significant = self.result.table["significant"].sum()
        return (
            f"{n_significant} genes are in the peak more often than a random leaf order explains "
            f"(corrected p < 0.05).{_format_support_warning(self.result.table)}"
        )


class EnrichmentText(ResultText[Enrichment]):
    """The text of `Enrichment`."""

    title = "Enrichment"
    unreported = ("genes",)
    figure = ("terms", "enrichment")
    methods = (
        "Gene sets were tested by the hypergeometric distribution with the analysed genes as background, and the false "
        "discovery rate was controlled by the Benjamini-Hochberg procedure."
    )

    @property
    def finding(self) -> str:
        enriched_sets = self.result.table.query("significant")["name"]
        n_tested_genes = self.result.background["tested"].sum()
        return (
            f"{len(enriched_sets)} of {len(self.result.table):,} gene sets are enriched (q < 0.05) among the "
            f"{n_tested_genes} genes: {join_names(enriched_sets, max_count=5)}."
            f"{_format_support_warning(self.result.table)}"
        )


class ProximityTestText(ResultText[ProximityTest]):
    """The text of `ProximityTest`."""

    title = "Proximity to anchors"
    figure = ("distances", "proximity_test")
    methods = "The dendrogram distance of known genes from each anchor was tested by logistic and Poisson regression."

    @property
    def finding(self) -> str:
        clauses = []
        for test in self.result.table.query("test == 'logistic'").itertuples():
            proximity = "close" if test.significant else "not clearly close"
            clauses.append(f"{proximity} to {test.anchor} ({format_pvalue(test.pvalue)})")
        n_known = self.result.known_mask.sum()
        return f"The {n_known} known genes are {join_names(clauses)}.{_format_support_warning(self.result.table)}"


class RecurrentPeaksText(ResultText[RecurrentPeaks]):
    """The text of `RecurrentPeaks`."""

    title = "Recurrent peaks"
    figure = ("heatmap", "peaks")
    methods = "The peaks of all resamples and their genes were clustered by Ward's method to find recurrent groups."

    @property
    def finding(self) -> str:
        n_supported = self.result.table["supported"].sum()
        return (
            f"{len(self.result.table)} groups of genes recur as peaks, and {n_supported} pass the co-expression test."
        )


class ComparedResultsText(ResultText[ComparedResults]):
    """The text of `ComparedResults`."""

    title = "Comparison"
    figure = ("overlap", "compare_results")
    methods = "Results were compared by a hypergeometric test."

    @property
    def finding(self) -> str:
        # The table is sorted by p-value.
        test = self.result.table.iloc[0]
        return (
            f"Of the {test['n_first']} genes of {test['first']}, {test['n_shared']} are among the {test['n_second']} "
            f"of {test['second']} ({format_pvalue(test['pvalue'])}).{_format_support_warning(self.result.table)}"
        )


class SplitValidationText(ComparedResultsText):
    """The text of `SplitValidation`."""

    title = "Split validation"
    figure = ("overlap", "split_validation")
    methods = "Two halves of the data were compared by a hypergeometric test."
