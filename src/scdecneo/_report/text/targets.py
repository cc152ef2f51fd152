"""The text of the log and the report for target combinations."""

import pandas as pd
from anndata import AnnData

from ..._targets.result import TargetCombinations
from .base import Plot, ResultText


class TargetCombinationsText(ResultText[TargetCombinations]):
    """The text of `TargetCombinations`."""

    title = "Target combinations"

    def select_figures(self, adata: AnnData) -> dict[str, Plot | None]:
        return {"overview": Plot("target_combinations"), "best": Plot("target_combinations", {"rank": 1})}

    def summarize_cell_types(self) -> pd.DataFrame:
        params = self.result.params
        column = f"Best target in {params['condition']}" if params.get("condition") else "Best target"
        return pd.DataFrame({column: {" + ".join(params["group"]): self.result.format_combination(1)}})

    @property
    def headline(self) -> str:
        best = self.result.combinations.iloc[0]
        return (
            f"The first combination, {self.result.format_combination(1)}, covers {best['coverage']:.0%} of "
            f"{self.result.params['target']} and {best['off_target']:.0%} of {best['off_target_type']}, in held-out "
            f"{self.result.params['held_out']}"
        )

    @property
    def finding(self) -> str:
        best = self.result.combinations.iloc[0]
        thresholds = self.result.params["thresholds"]
        sentences = [
            f"{self.headline}.",
            f"Its coverage has an interval of {best['coverage_low']:.0%} to {best['coverage_high']:.0%}, and is "
            f"{best['worst_coverage']:.0%} in the worst donor.",
            f"It is among the first {thresholds['top_rank']} in {best['stability']:.0%} of resamples.",
            f"The best single receptor, {best['best_single']}, covers {best['single_coverage']:.0%} with "
            f"{best['single_off_target']:.0%} off target, so the combination does "
            f"{'better' if best['gain'] > 0 else 'no better'} there.",
        ]
        if not self.result.holds_out_donors:
            sentences.append("There were too few donors to hold any out, so this may not hold in others.")
        return " ".join([*sentences, "This ranks expression, and predicts neither efficacy nor safety."])

    @property
    def methods(self) -> str:
        params = self.result.params
        text = (
            f"All {'pairs' if params['size'] == 2 else 'triples'} of {params['n_candidates']:,} expressed candidate "
            f"genes were ranked in a random half of the {params['held_out']}, by the share of target cells with "
            f"{'all' if params['gate'] == 'and' else 'any'} of the genes minus the largest share in another "
            "population, and were measured in the other half. Depth was equalised by binomial thinning, and genes that "
            "doublets or ambient RNA explain were left out."
        )
        if params["drugs"] == "gtopdb":
            text += " Drugs are from the IUPHAR/BPS Guide to PHARMACOLOGY 2020.5 (ODbL; contents CC BY-SA 4.0)."
        return text
