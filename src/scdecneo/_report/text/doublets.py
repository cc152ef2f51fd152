"""What the log and the report say about the doublet tools."""

import pandas as pd
from anndata import AnnData

from ..._doublets.composition.result import DoubletPairs
from ..._doublets.decomposition.evaluation_result import Evaluation
from ..._doublets.decomposition.result import DEFAULT_EMBEDDINGS, Decomposition
from ..._doublets.simulation_result import SimulatedDoublets
from ..._text import join_names
from .base import Plot, ResultText

# The maximum number of marker genes, or of pairs of cell types, that a sentence lists.
_MAX_LISTED_NAMES = 5


class SimulatedDoubletsText(ResultText[SimulatedDoublets]):
    """The text of `SimulatedDoublets`."""

    @property
    def finding(self) -> str:
        return f"Doublets of {' and '.join(self.result.partners)} were made."


class DecompositionText(ResultText[Decomposition]):
    """The text of `Decomposition`."""

    title = "Doublets"
    paper = "deep_doublet"

    def select_figures(self, adata: AnnData) -> dict[str, Plot | None]:
        has_embedding = any(name in adata.obsm for name in DEFAULT_EMBEDDINGS)
        return {
            "embedding": Plot("deep_doublet", reads_cells=True) if has_embedding else None,
            "fractions": Plot("mixing_fractions"),
            "training": None if self.result.history is None else Plot("training_curves"),
        }

    @property
    def headline(self) -> str:
        status_counts = self.result.doublets["status"].value_counts()
        statuses = ", ".join(f"{count:,} {status}" for status, count in status_counts.items() if count)
        return statuses + _format_unexplained_profiles(self.result.novel_profiles)

    @property
    def finding(self) -> str:
        partners = list(self.result.partners)
        fractions = self.result.assigned_doublets["fraction"]
        finding = (
            f"{len(fractions):,} of {len(self.result.doublets):,} doublets are explained by singlets of "
            f"{' and '.join(partners)}{_format_unexplained_profiles(self.result.novel_profiles)}."
        )
        if len(fractions):
            finding += f" In the median one, {fractions.median():.0%} of the molecules come from {partners[0]}."
        return finding

    @property
    def methods(self) -> str:
        if self.result.history is None:
            return "Doublets were matched to singlets by their likelihood."
        return "Doublets were matched to singlets by a neural network trained on artificial doublets (DeepDoublet)."


class DoubletPairsText(ResultText[DoubletPairs]):
    """The text of `DoubletPairs`."""

    title = "Contacts between cell types"
    paper = "deep_doublet"
    methods = (
        "Each multiplet was fitted as a mixture of the singlets' types, which were kept by a rule learnt from sums of "
        "singlets. Contacts were compared with those called in random sets of the same samples' singlets."
    )

    def select_figures(self, adata: AnnData) -> dict[str, Plot | None]:
        return {"network": Plot("doublet_pairs", {"kind": "network"}), "enrichment": Plot("doublet_pairs")}

    @property
    def headline(self) -> str:
        pairs = _format_significant_pairs(self.result.table)
        return (
            f"{len(pairs)} of {len(self.result.table)} pairs of cell types are more common than chance: "
            f"{join_names(pairs, _MAX_LISTED_NAMES)}{_format_unexplained_profiles(self.result.novel_profiles)}"
        )

    @property
    def finding(self) -> str:
        sentences = [f"{self.headline}."]
        if self.result.type_counts is not None:
            rare_types = self.result.get_table("types").query("status == 'too rare'")["type"]
            if len(rare_types):
                sentences.append(f"Too few singlets to test: {join_names(rare_types)}.")
        if self.result.conditions is not None:
            unique_pairs = dict.fromkeys(_format_significant_pairs(self.result.conditions))
            sentences.append(
                f"Pairing differs by {self.result.params['by']} for: {join_names(unique_pairs, _MAX_LISTED_NAMES)}."
            )
        return " ".join(sentences)


class EvaluationText(ResultText[Evaluation]):
    """The text of `Evaluation`."""

    title = "How well partners are identified"
    paper = "deep_doublet"
    figure = ("methods", "evaluate_doublets")
    methods = "The decomposition was cross-validated on artificial doublets."
    unreported = ("folds",)

    @property
    def finding(self) -> str:
        best_recovery = self.result.get_table("methods").groupby("partner", observed=True)["state_recovery"].max()
        values = join_names(f"{recovery:.2f} for {partner}" for partner, recovery in best_recovery.items())
        return f"The best state recovery on unseen cells is {values}."


def format_unassigned_warning(result: Decomposition) -> str | None:
    """Return a warning if fewer than half of the doublets are assigned, and otherwise None."""
    if len(result.assigned_doublets) >= len(result.doublets) / 2:
        return None
    return (
        f"The partners explain fewer than half of the doublets ({DecompositionText(result).headline}). "
        "`sd.tl.doublet_pairs` tells the types in them. If they fit poorly as they are from another batch than the "
        "singlets, lower `min_fit`."
    )


def _format_unexplained_profiles(profiles: pd.DataFrame | None) -> str:
    """Return a clause, starting with a semicolon, for each profile that the singlets do not explain."""
    if profiles is None:
        return ""
    clauses = []
    for profile in profiles.itertuples():
        if profile.response:
            description = f"{profile.type} has genes that its singlets lack"
        else:
            description = "a cell type has no singlets"
        clauses.append(f"; {description} ({join_names(profile.markers[:_MAX_LISTED_NAMES])})")
    return "".join(clauses)


def _format_significant_pairs(table: pd.DataFrame) -> list[str]:
    return [f"{row.type_1} + {row.type_2}" for row in table.query("significant").itertuples()]
