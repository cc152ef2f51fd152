"""The text of the log and the report for homologs and conservation."""

from ..._comberons.species.homologs import Homologs
from ..._comberons.species.result import SpeciesComparison
from ..._text import format_pvalue, join_names
from .base import ResultText


class SpeciesComparisonText(ResultText[SpeciesComparison]):
    """The text of `SpeciesComparison`."""

    title = "Conservation between species"
    figure = ("frequencies", "conserved")
    methods = (
        "Conservation was the overlap of a gene's dendrogram neighbours between species. The overlap of members was "
        "tested by the hypergeometric distribution over the genes analysed in both, without conservation in the score."
    )

    @property
    def finding(self) -> str:
        genes = self.result.get_table("genes")
        conserved_genes = genes.index[genes["conserved"]]
        return (
            f"{len(conserved_genes)} genes are in a comberon with the same partners in every species: "
            f"{join_names(conserved_genes, max_count=60)}. "
            f"The overlap of the members found without conservation has {format_pvalue(genes.attrs['pvalue'])}."
        )


class HomologsText(ResultText[Homologs]):
    """The text of `Homologs`."""

    @property
    def finding(self) -> str:
        counts = self.result.summary
        return (
            f"{counts['mapped'] + counts['old_name']:,} {self.result.species} genes have a human symbol, among them "
            f"{counts['receptors']:,} receptors and {counts['ligands']:,} ligands."
        )
