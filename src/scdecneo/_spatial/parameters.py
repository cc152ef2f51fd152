"""The thresholds of `tl.neighbor_genes` on slides."""

from dataclasses import dataclass

from .._doublets.genes.parameters import ContactThresholds


@dataclass(frozen=True, kw_only=True)
class SlideThresholds(ContactThresholds):
    """Thresholds that select the pairs of cell types and the genes to test."""

    # An ordered pair of types is tested with this many cells in contact, and as many controls in their tiles. The
    # value is empirical.
    min_cells: int = 20
