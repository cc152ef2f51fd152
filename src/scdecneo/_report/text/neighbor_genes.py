"""What the log and the report say about neighbor-dependent genes."""

import pandas as pd
from anndata import AnnData

from ..._doublets.genes.result import NeighborGenes
from ..._text import join_names
from .base import Plot, ResultText


class NeighborGenesText(ResultText[NeighborGenes]):
    """The text of `NeighborGenes`."""

    title = "Neighbour-dependent genes"
    paper = "deep_doublet"

    def summarize_cell_types(self) -> pd.DataFrame:
        genes = self.result.table.query("significant and partner != 'either' and effect != 'subtype'").astype(str)
        labels_by_partner = (genes["gene"] + " beside " + genes["neighbor"]).groupby(genes["partner"], sort=False)
        top_labels = labels_by_partner.agg(lambda labels: join_names(labels, 2))
        return pd.DataFrame({"Genes that depend on a neighbour": top_labels})

    def select_figures(self, adata: AnnData) -> dict[str, Plot | None]:
        return {
            "volcano": Plot("volcano"),
            "genes": Plot("neighbor_genes", reads_cells=True) if self.result.table["significant"].any() else None,
        }

    @property
    def headline(self) -> str:
        return f"{self.result.table['significant'].sum():,} of {len(self.result.table):,} tests are significant"

    @property
    def finding(self) -> str:
        genes = self.result.table.query("significant")
        neighbors = (" beside " + genes["neighbor"].astype(str)).where(genes["partner"] != "either", "")
        labels = genes["gene"].astype(str) + " (" + genes["partner"].astype(str) + neighbors + ")"
        changed_labels = labels[genes["effect"] != "subtype"]
        subtype_labels = labels[genes["effect"] == "subtype"]
        sentences = [f"{len(changed_labels)} genes differ in cells that touch: {join_names(changed_labels, 12)}."]
        if len(subtype_labels):
            sentences.append(
                f"{len(subtype_labels)} more mark the kind of cell that pairs: {join_names(subtype_labels, 8)}."
            )
        if self.result.conditions is not None:
            condition_genes = self.result.conditions.query("significant")["gene"].unique()
            sentences.append(
                f"The change differs by {self.result.params['by']} for {len(condition_genes)}: "
                f"{join_names(condition_genes, 8)}."
            )
        if self.result.batch_confounded:
            sentences.append(
                "Samples were pooled, so a difference between them can't be told apart from the neighbour's effect."
            )
        return " ".join(sentences)

    @property
    def methods(self) -> str:
        method = self.result.params["method"]
        if method == "spatial":
            return (
                "Cells that touch a type were compared with nearby cells of their own type, with patches of tissue or "
                "slides as the units. A gene was called only beyond the leak of its neighbours' molecules."
            )
        if method == "artificial":
            return (
                "Neighbour-dependent genes were found by comparing real doublets with artificial doublets of singlets, "
                "allowing for third cells and for the spread of a hidden batch. A gene was called induced if singlets "
                "in the doublets' own states did not explain it."
            )
        return "Neighbour-dependent genes were found by a Wilcoxon test of selected against other singlets."
