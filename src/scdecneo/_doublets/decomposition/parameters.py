"""The fixed parameters of `tl.deep_doublet` and `tl.evaluate_doublets`, stored as ``params["thresholds"]``."""

from dataclasses import dataclass, field

from ..composition.parameters import DeconvolutionParameters
from ..parameters import ProfileParameters, SelectionParameters


@dataclass(frozen=True, kw_only=True)
class DecompositionParameters:
    """The values that decide a doublet's status and its best singlets. The magnitudes were chosen empirically."""

    # The maximum number of singlets per cell type from which the types in each doublet are determined.
    max_singlets_per_type: int = 1000
    # The default `min_fit` accepts this quantile of the divergence of this many artificial doublets.
    calibration_doublet_count: int = 400
    calibration_quantile: float = 0.95
    # Added to that quantile, in nats per molecule, because real doublets fit worse than sums of the reference singlets.
    divergence_margin: float = 0.25
    # The log-likelihood by which another cell type must exceed a partner, because the mean profile of a similar type
    # can fit about as well as the partner's.
    min_other_type_log_likelihood_ratio: float = 5.0
    # Added to the likelihood's scores, so that they cannot override a network that has identified the exact singlet.
    likelihood_score_floor: float = 0.005
    # The precision of the Gaussian that favors singlets near the score-weighted mean state. Among singlets that fit
    # about equally, the top-scored one is often an outlier, and the central one is nearer to the true state.
    state_precision: float = 3.0
    selection: SelectionParameters = field(default_factory=SelectionParameters)
    profiles: ProfileParameters = field(default_factory=ProfileParameters)
    deconvolution: DeconvolutionParameters = field(default_factory=DeconvolutionParameters)


@dataclass(frozen=True, kw_only=True)
class EvaluationParameters:
    """The sizes of the evaluation's data sets. The magnitudes were chosen empirically."""

    # The minimum fraction of each partner's singlets that is excluded from the reference, because the cells of a real
    # doublet are never in the reference.
    min_unseen_fraction: float = 0.25
    # The maximum number of excluded singlets per partner that are used.
    max_unseen_singlets: int = 1000
    # The number of sums of excluded singlets on which state recovery is measured.
    unseen_doublet_count: int = 1000
    # The default `n_doublets`, per singlet of the largest reference.
    doublets_per_singlet: int = 20
    selection: SelectionParameters = field(default_factory=SelectionParameters)
    profiles: ProfileParameters = field(default_factory=ProfileParameters)
