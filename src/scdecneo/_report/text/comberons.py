"""The text about comberons in the log and the report."""

import pandas as pd
from anndata import AnnData

from ..._comberons.result import Comberons
from ..._comberons.tissue_result import TissueComberons, build_combination_table
from ..._text import format_pvalue, join_names, pluralize_count
from .base import Plot, ResultText

# The report describes at most this many trusted comberons, and as many others.
_MAX_DESCRIBED_COMBERONS = 5
_MAX_DESCRIBED_CELL_TYPES = 6
# The main peak gets a separate figure if it has at most this many leaves.
_MAX_MAIN_PEAK_LEAVES = 199

# The noun for the genes of interest by ``params["genes"]``, where it is not that value itself.
_GENE_NOUNS = {"custom": "genes", "decneo_receptors": "receptors"}

_DISCOVERY_METHODS = (
    " Further comberons were found as sparse factors of the within-sample residuals of all cells, at q < {max_qvalue}. "
    "Factors that other cell types, stress or a batch explained were set aside as artefacts. A comberon was trusted if "
    "disjoint halves of the donors (of the cells, with fewer than {min_donor_count} donors) each recovered "
    "{min_replication:.0%} of its genes."
)
# For results of formats 2 and 3, which did not measure replication.
_EARLIER_DISCOVERY_METHODS = (
    " Further comberons were found as sparse factors of the within-sample residuals of all genes, with each factor and "
    "each gene tested at q < {alpha}. Factors that other cell types, stress, a batch, one sample or a few cells "
    "explained were set aside as artefacts."
)


class ComberonsText(ResultText[Comberons]):
    """The text of `Comberons`."""

    title = "Comberons"
    unreported = ("distances",)

    @property
    def target_name(self) -> str:
        """A short name of the target cells: their condition, if any, and their first labels."""
        labels = [str(label) for label in self.result.params["group"]]
        if len(labels) > 1 and all("endothel" in label.lower() for label in labels):
            labels = ["endothelial"]
        return " ".join([*self.result.params.get("within", ()), " + ".join(_truncate_items(labels, 3))])

    @property
    def gene_noun(self) -> str:
        """The plural noun for the genes of interest."""
        list_name = self.result.params["genes"]
        return _GENE_NOUNS.get(list_name, list_name)

    @property
    def cell_description(self) -> str:
        """The number, species and name of the target cells."""
        return f"{self.result.samples['n_target'].sum():,} {self.result.params['species']} {self.target_name} cells"

    def select_figures(self, adata: AnnData) -> dict[str, Plot | None]:
        combinations = self.result.combinations
        figures = {"combinations": Plot("combinations") if len(combinations.table) else None}
        if combinations.is_examined:
            for comberon in combinations.trusted[:_MAX_DESCRIBED_COMBERONS]:
                figures[f"comberon_{comberon}"] = Plot("combinations", {"comberon": comberon})
        main_peak = self.result.calls.peaks.iloc[0]
        n_leaves = main_peak["stop"] - main_peak["start"]
        figures["dendrogram"] = Plot("dendrogram")
        figures["main_peak"] = Plot("dendrogram", {"peak": 0}) if n_leaves <= _MAX_MAIN_PEAK_LEAVES else None
        figures["frequencies"] = Plot("frequencies")
        return figures

    def summarize_cell_types(self) -> pd.DataFrame:
        trusted = self.result.combinations.trusted
        summary = "none"
        if trusted:
            names = [" + ".join(self._get_gene_labels(comberon)[:3]) for comberon in trusted]
            summary = f"{len(trusted)}: {'; '.join(_truncate_items(names, 2))}"
        n_cells = self.result.samples["n_target"].sum()
        return pd.DataFrame({"Cells": n_cells, "Comberons": summary}, index=[self.result.name])

    def describe_comberon(self, comberon: int) -> str:
        """Describe the genes and the statistics of the comberon with the number `comberon`."""
        combinations = self.result.combinations
        row = combinations.table.iloc[combinations.row(comberon)]
        genes = join_names(self._get_gene_labels(comberon), max_count=30 if comberon == 0 else 8)
        if row["artifact"]:
            return f"Comberon {comberon} ({genes}) is an artefact: {row['artifact']}."
        if not row["trusted"]:
            return (
                f"Comberon {comberon} ({genes}) is not trusted: halves of the {row['replication_unit']} recover only "
                f"{row['replication']:.0%} of its genes."
            )
        title = f"Comberon {comberon} ({row['name']})" if row["name"] else f"Comberon {comberon}"
        text = f"{title}: {genes} vary together from cell to cell"
        if row["n_samples"] > 1:
            text += f" in {row['samples_agreeing']} of {row['n_samples']} samples"
        text += f" (co-expression {row['coexpression']:.2f}, {format_pvalue(row['qvalue'], 'q')})"
        if row["program"]:
            text += f", along with {join_names(row['program'][:5])}"
        text += "."
        if row["replication_unit"]:
            text += f" Halves of the {row['replication_unit']} recover {row['replication']:.0%} of its genes."
        if row["parent"] >= 0:
            text += f" It is a part of comberon {row['parent']}."
        if row["subtype"]:
            text += f" It marks the subtype {row['subtype']}."
        return text

    @property
    def headline(self) -> str:
        combinations = self.result.combinations
        trusted = combinations.table.query("trusted")
        text = pluralize_count(len(trusted), "trusted comberon") if len(trusted) else "no trusted comberon"
        if len(trusted):
            names = [row.name or " + ".join(self._get_gene_labels(row.comberon)[:3]) for row in trusted.itertuples()]
            text += f" ({join_names(names, 4)}) with {pluralize_count(int(combinations.member.sum()), 'member')}"
        text += f" in {self.cell_description}"
        if self.result.params["pseudo_samples"]:
            text += ", cut into pseudo-samples"
        if _has_resampled_cells(combinations.table):
            text += "; too few donors, so cells were resampled"
        n_artifacts = int((combinations.table["artifact"] != "").sum())
        if n_artifacts:
            text += f"; {pluralize_count(n_artifacts, 'artefact')} set aside"
        return text

    @property
    def finding(self) -> str:
        combinations = self.result.combinations
        analyzed_genes = f"{len(self.result.genes.names):,} {self.gene_noun} expressed in {self.cell_description}"
        sentences = [f"The {analyzed_genes} form {pluralize_count(len(combinations.trusted), 'trusted comberon')}."]
        untrusted = combinations.table.query("not trusted")["comberon"]
        for comberon in [*combinations.trusted[:_MAX_DESCRIBED_COMBERONS], *untrusted[:_MAX_DESCRIBED_COMBERONS]]:
            sentences.append(self.describe_comberon(comberon))

        main_peak = self.result.calls.peaks.iloc[0]
        if not main_peak["supported"]:
            statistics = f"mean correlation {main_peak['coexpression']:.2f}, {format_pvalue(main_peak['pvalue'])}"
            sentences.append(f"The dendrogram's main peak is not supported ({main_peak['artifact'] or statistics}).")
        elif main_peak.get("pvalue_within_labels", 0) >= self.result.method.alpha:
            sentences.append(
                "Comberon 0 does not hold within each cell label, so it may reflect a mixture of subtypes."
            )
        if not combinations.is_examined:
            sentences.append("This result is from a version that looked for neither other comberons nor artefacts.")
        if _has_resampled_cells(combinations.table):
            sentences.append("There were too few donors to split, so replication says nothing about other donors.")
        if self.result.params["pseudo_samples"]:
            sentences.append("There were few samples, so the frequencies come from resampling cells, not donors.")
        return " ".join(sentences)

    @property
    def methods(self) -> str:
        n_samples = self.result.samples["sample"].nunique()
        return self.format_methods(f"{self.cell_description} from {pluralize_count(n_samples, 'sample')}")

    def format_methods(self, cell_description: str) -> str:
        """Return the methods paragraph, with `cell_description` as the analyzed cells."""
        analysis = self.result.analysis
        method = self.result.method
        measures = join_names(
            name.replace("_", " ") for name in analysis.measures if name not in analysis.excluded_measures
        )
        text = (
            f"Comberons were found with DECNEO in {cell_description}. "
            f"Genes detected in at least {method.min_fraction:.0%} of a sample's target cells were compared by the "
            f"{method.metric} metric, and the medians over samples were clustered with {method.linkage} linkage in "
            f"optimal leaf order. The score combined {measures} in a moving window of {method.window} leaves. The "
            f"main comberon's genes were in the main peak in at least {method.min_frequency:.0%} of "
            f"{self.result.params['n_bootstrap']} bootstrap resamples of the samples, and passed a test of "
            f"depth-corrected co-expression at p < {method.alpha}."
        )
        if thresholds := self.result.params.get("thresholds", {}).get("discovery"):
            text += _DISCOVERY_METHODS.format(**thresholds)
        elif self.result.combinations.is_examined:
            text += _EARLIER_DISCOVERY_METHODS.format(alpha=method.alpha)
        return text

    def _get_gene_labels(self, comberon: int) -> list[str]:
        return self.result.genes.labels[self.result.get_gene_indices(comberon)].tolist()


class TissueText(ResultText[TissueComberons]):
    """The text of `TissueComberons`."""

    title = "Comberons of each cell type"

    def select_figures(self, adata: AnnData) -> dict[str, Plot | None]:
        return {"combinations": Plot("combinations")}

    def summarize_cell_types(self) -> pd.DataFrame:
        tables = [ComberonsText(analysis).summarize_cell_types() for analysis in self.result.analyses.values()]
        skipped = self.result.skipped
        skipped_table = pd.DataFrame({"Cells": skipped["n_cells"], "Comberons": "too few cells"})
        return pd.concat([*tables, skipped_table.set_index(skipped["group"])])

    @property
    def headline(self) -> str:
        counts = [len(analysis.combinations.trusted) for analysis in self.result.analyses.values()]
        n_with_comberons = sum(count > 0 for count in counts)
        text = f"{pluralize_count(sum(counts), 'trusted comberon')} in {n_with_comberons} of {len(counts)} cell types"
        if any(_has_resampled_cells(analysis.combinations.table) for analysis in self.result.analyses.values()):
            text += "; cells were resampled where donors were too few"
        if len(self.result.skipped):
            text += f"; too small: {join_names(self.result.skipped['group'])}"
        return text

    @property
    def finding(self) -> str:
        table = build_combination_table(self.result.analyses)
        headline = self.headline
        sentences = [f"{headline[0].upper()}{headline[1:]}."]
        strongest = table.query("trusted").sort_values("coexpression", ascending=False).drop_duplicates("group")
        if len(strongest):
            rows = strongest[:_MAX_DESCRIBED_CELL_TYPES].itertuples()
            descriptions = [f"{join_names(row.genes, 4)} in {row.group}" for row in rows]
            sentences.append(f"The most closely co-expressed are {'; '.join(descriptions)}.")
        if "shared_with" in table:
            n_shared = table["shared_with"].map(bool).sum()
            sentences.append(f"Also found in another cell type: {pluralize_count(n_shared, 'comberon')}.")
        n_artifacts = int((table["artifact"] != "").sum())
        sentences.append(f"Set aside: {pluralize_count(n_artifacts, 'artefact')}.")
        return " ".join(sentences)

    @property
    def methods(self) -> str:
        first_analysis = next(iter(self.result.analyses.values()))
        return ComberonsText(first_analysis).format_methods("each cell type, against the other cells of its samples")


def _has_resampled_cells(table: pd.DataFrame) -> bool:
    """Return whether the replication of any comberon in `table` is across cells instead of donors."""
    return bool((table["replication_unit"] == "cells").any())


def _truncate_items(items: list[str], max_count: int) -> list[str]:
    """Return the first `max_count` of `items`, and an ellipsis if there are more."""
    return [*items[:max_count], "…"] if len(items) > max_count else items
