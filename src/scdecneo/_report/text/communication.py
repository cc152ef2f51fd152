"""What the log and the report say about signals between cell types."""

import pandas as pd
from anndata import AnnData

from ..._communication.result import Communication
from ..._text import format_pvalue, join_names, pluralize_count
from .base import Plot, ResultText

_MAX_REPORTED_MAPS = 3
_MAX_REPORTED_PAIRS = 5
# The known pairs that are listed for one link or region.
_MAX_LISTED_PAIRS = 8


class CommunicationText(ResultText[Communication]):
    """The text of `Communication`."""

    title = "Signals between cell types"

    @property
    def _ranked_maps(self) -> pd.DataFrame:
        """The test of each map's top region, the most significant first."""
        region_tests = self.result.select_rows("tests").query("test == 'top_region'")
        return region_tests.sort_values(["pvalue", "statistic"], ascending=[True, False])

    @property
    def _ranked_pairs(self) -> pd.DataFrame:
        """The significant pairs between different cell types, or else within one, the most specific first."""
        pairs = self.result.pairs[self.result.pairs["significant"]]
        pairs = pairs.sort_values("specificity", ascending=False, kind="stable")
        heterotypic_pairs = pairs[pairs["sender"].astype(str) != pairs["receiver"].astype(str)]
        return heterotypic_pairs if len(heterotypic_pairs) else pairs

    def select_figures(self, adata: AnnData) -> dict[str, Plot | None]:
        plots = {"pairs": Plot("communication", {"kind": "pairs"}) if self.result.is_ranked else None}
        if self.result.combinations is not None and self.result.combinations["significant"].any():
            plots["combinations"] = Plot("communication", {"kind": "combinations"})
        if self.result.counts:
            plots["overview"] = Plot("communication", {"kind": "map"}) if len(self.result.counts) > 1 else None
            top_maps = self._ranked_maps[["sender", "receiver"]].head(_MAX_REPORTED_MAPS)
            for rank, options in enumerate(top_maps.to_dict("records"), start=1):
                plots[f"map_{rank}"] = Plot("communication", options)
        return plots

    def summarize_cell_types(self) -> pd.DataFrame:
        pairs = self._ranked_pairs.astype({"sender": str, "receiver": str, "label": str})
        by_sender = pairs.drop_duplicates("sender").set_index("sender")
        by_receiver = pairs.drop_duplicates("receiver").set_index("receiver")
        return pd.DataFrame(
            {
                "Most specific signal sent": by_sender["label"] + " to " + by_sender["receiver"],
                "Most specific signal received": by_receiver["label"] + " from " + by_receiver["sender"],
            }
        )

    @property
    def headline(self) -> str:
        clauses = []
        if self.result.is_ranked:
            clauses.append(f"{self.result.pairs['significant'].sum():,} of {len(self.result.pairs):,} pairs stand out")
        if self.result.combinations is not None:
            link_count = self.result.combinations["significant"].sum()
            clauses.append(f"{pluralize_count(link_count, 'link')} between comberons")
        if self.result.counts:
            region_count = self._ranked_maps["significant"].sum()
            map_count = len(self.result.counts)
            clauses.append(f"a significant region in {region_count} of {pluralize_count(map_count, 'map')}")
        return "; ".join(clauses)

    @property
    def finding(self) -> str:
        sentences = [
            f"{self.headline} (q < 0.05).",
            self._describe_top_pairs(),
            self._describe_top_link(),
            self._describe_top_region(),
        ]
        return " ".join(filter(None, sentences))

    def _describe_top_pairs(self) -> str | None:
        pairs = self._ranked_pairs.drop_duplicates("label").head(_MAX_REPORTED_PAIRS)
        if pairs.empty:
            return None
        descriptions = [f"{pair.label} from {pair.sender} to {pair.receiver}" for pair in pairs.itertuples()]
        return f"The most specific pairs are {'; '.join(descriptions)}."

    def _describe_top_link(self) -> str | None:
        links = self.result.combinations
        if links is None or not links["significant"].any():
            return None
        link = next(links.query("significant").itertuples())
        return (
            f"The strongest link is from comberon {link.ligand_comberon} of {link.sender} to comberon "
            f"{link.receptor_comberon} of {link.receiver}: {join_names(link.pairs, _MAX_LISTED_PAIRS)} "
            f"({format_pvalue(link.pvalue)})."
        )

    def _describe_top_region(self) -> str | None:
        if not self.result.counts or not self._ranked_maps["significant"].any():
            return None
        test = next(self._ranked_maps.query("significant").itertuples())
        pairs = self.result.select_rows("pairs", test.sender, test.receiver).query("in_region")["label"]
        return (
            f"In the map from {test.sender} to {test.receiver}, the top region has {format_pvalue(test.pvalue)} and "
            f"these known pairs: {join_names(pairs, _MAX_LISTED_PAIRS)}."
        )

    @property
    def methods(self) -> str:
        text = ""
        if self.result.is_ranked:
            text += (
                "A known pair stood out when its ligand and its receptor were both higher in their cell types than in "
                "the other cells of the same donors, without the donor in which that was clearest. "
            )
        if self.result.counts:
            text += (
                "Ligand and receptor comberons were found with DECNEO, and known pairs were counted between bootstrap "
                "neighbours in the two dendrograms. Regions were found by DBSCAN, and p-values came from "
                f"{self.result.params.get('n_permutations')} pair tables with shuffled receptors."
            )
        if self.result.combinations is not None:
            text += " Known pairs between two comberons were tested by the hypergeometric distribution (mid-p)."
        return text
