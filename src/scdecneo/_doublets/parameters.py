"""The thresholds that all doublet analyses share. A value with no stated derivation was chosen empirically."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class SelectionParameters:
    """Which singlets serve as the reference."""

    # The singlets that a cell type needs to be tested or to be a partner, and that a sample needs to be used.
    min_singlets: int = 10
    # A type with fewer than `min_singlets` is not tested. With this many, it is still identified in multiplets.
    min_singlets_to_identify: int = 3
    # The singlets that are read to estimate the mean profile of a type.
    max_cells_per_profile: int = 300
    # Inferred plate columns are dropped if a larger fraction of the doublets is in samples without `min_singlets`.
    max_unmatched_doublet_fraction: float = 0.5


@dataclass(frozen=True, kw_only=True)
class StateParameters:
    """The principal component analysis of one cell type."""

    # Upper bounds on the cells and genes of the dense residual matrix.
    max_fit_cells: int = 3000
    max_genes: int = 6000
    # The components that are computed. The singular value of the last one estimates the noise level.
    max_components: int = 30
    # Pearson residuals are clipped to this absolute value.
    max_residual: float = 10.0
    # A component is informative if its singular value exceeds this multiple of the last one.
    min_singular_value_ratio: float = 1.15


@dataclass(frozen=True, kw_only=True)
class ProfileParameters:
    """The Poisson regression of each gene on the cell states."""

    states: StateParameters = field(default_factory=StateParameters)
    # The rank is at most `max_rank`, and at most the number of cells divided by `min_cells_per_component`.
    max_rank: int = 20
    min_cells_per_component: int = 8
    # Depths are capped at this multiple of the median. That downweights plate-based cells among droplets, and does
    # not affect the usual range of depths.
    max_depth_ratio: float = 10
    # States are clipped to this many standard deviations.
    max_state_z: float = 6.0
    # The inverse prior variance of a gene's log fold change per standard deviation of state.
    ridge_penalty: float = 25.0


DEFAULT_SELECTION_PARAMETERS = SelectionParameters()
DEFAULT_STATE_PARAMETERS = StateParameters()
DEFAULT_PROFILE_PARAMETERS = ProfileParameters()
