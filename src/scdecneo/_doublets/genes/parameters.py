"""The user's options for `tl.neighbor_genes`, and the thresholds of its tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._io.cells import Label
from ..._io.conditions import PairedBy
from ..composition.parameters import CompositionParameters
from ..parameters import ProfileParameters

type Partners = Sequence[Label] | Sequence[Sequence[Label]] | None

# The default of `min_log2fc` for each `method`. The value for "selection" is the DeepDoublet paper's.
DEFAULT_MIN_LOG2FC = {"artificial": 0.25, "selection": 0.5}


@dataclass(frozen=True, kw_only=True)
class NeighborGeneOptions:
    """The arguments of `tl.neighbor_genes` that select the pairs of cell types and the significant genes."""

    partners: Partners
    by: str | None
    paired_by: PairedBy
    max_qvalue: float
    min_log2fc: float

    @property
    def params(self) -> dict[str, Any]:
        """The options that a result stores, as a new dictionary."""
        return {"by": self.by, "max_qvalue": self.max_qvalue, "min_log2fc": self.min_log2fc}


@dataclass(frozen=True, kw_only=True)
class ContactThresholds:
    """Thresholds that the tests on doublets and on slides have in common. Both values are empirical."""

    # A gene is tested if the mean of its observed and expected molecules is at least this.
    min_molecules: int = 10
    # One sample's log2 fold change, which `by` compares, has this fraction of the expected count as a pseudocount.
    sample_pseudocount_fraction: float = 0.1


@dataclass(frozen=True, kw_only=True)
class DoubletGeneThresholds(ContactThresholds):
    """Thresholds of the test of real against artificial doublets. A value with no stated reason is empirical."""

    # --- Cells ---
    # The doublets that a set of partners needs over all usable samples, and that a sample needs to be usable.
    min_doublets: int = 10
    min_doublets_per_sample: int = 5
    # The molecules added to each gene in each partner's singlets, divided among the samples, so that no rate is 0.
    rate_pseudocount: float = 0.5

    # --- Size factors of the partners ---
    # With fewer well-measured genes the unchanged majority can't be identified, and every size factor is 1.
    min_size_factor_genes: int = 20
    # The floor of a gene's relative error. Without it, the most abundant genes alone would set the size factors.
    min_relative_error: float = 0.05
    # The usual tuning constant of Cauchy weights, which keeps 95% of the efficiency for normal errors.
    cauchy_scale: float = 2.4
    # The range to which a size factor is clipped.
    min_size_factor: float = 0.2
    max_size_factor: float = 5

    # --- Contamination by third cells and ambient RNA ---
    # A marker of another cell type has more than this many times the partners' level.
    min_marker_fold: float = 5
    # The range of the number of markers from which one type's contamination is estimated.
    min_markers: int = 5
    max_markers: int = 30
    # Third cells are few and differ from their type's mean, so the null allows this many times the estimate.
    contamination_margin: float = 2

    # --- Induced genes and subtype markers ---
    # The inverse prior variance of the tilt, per standard deviation of cell state.
    tilt_ridge: float = 1.0
    # The cap on a singlet's weight (mean 1), without which a few singlets would be the whole reference.
    max_singlet_weight: float = 10
    # Matching error attenuates the state-matched expectation, so the null allows this many times its difference.
    attenuation_margin: int = 2
    # State matching explains up to this fraction of a gene's change by chance.
    chance_explained_fraction: float = 0.1
    # Above `large_log2fc`, that fraction is `large_change_factor` times higher, as a response also moves the matches.
    large_log2fc: float = 2
    large_change_factor: int = 3
    # A gene that is not induced marks a subtype if state matching explains more than this fraction of its change.
    min_subtype_fraction: float = 1 / 3

    # --- Attribution to a partner ---
    # A partner that contributes this fraction of a gene's expected count is the gene's dominant partner.
    min_dominant_fraction: float = 0.8
    # The posterior probability at which a partner is named.
    min_posterior: float = 0.95
    # The same for a partner other than the dominant one. It is higher since the mixing fractions are estimates.
    min_posterior_against_dominant: float = 0.9999
    # The prior odds that all partners change a gene by the same factor.
    common_change_prior_odds: float = 0.02
    # The prior of a partner's log fold change is Student's t with 3 degrees of freedom and this scale.
    log_fold_prior_scale: float = 1.0
    # The floor of a fold change in that prior, which keeps its logarithm finite.
    min_fold: float = 0.02
    # The log prior falls by this much per unit of negative fold change: a partner can't lose more than it has.
    negative_fold_penalty: float = 50
    # The fraction of the partners' mean rate that is added to every doublet's mean, which keeps that positive.
    background_rate_fraction: float = 1e-3
    composition: CompositionParameters = field(default_factory=CompositionParameters)
    profiles: ProfileParameters = field(default_factory=ProfileParameters)


@dataclass(frozen=True, kw_only=True)
class SelectionThresholds:
    """Thresholds of the test of selected against unselected singlets."""

    # A partner is tested if it has this many selected singlets, and as many unselected ones. It is empirical.
    min_cells: int = 3
