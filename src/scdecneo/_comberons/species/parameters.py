"""The thresholds of the comparison between species."""

from dataclasses import dataclass

# Two comberons match only if they share a combination of genes, and one gene is not a combination.
MIN_SHARED_GENES = 2


@dataclass(frozen=True, kw_only=True)
class ConservationThresholds:
    """The settings of the test of a gene's conservation against its detection-matched null.

    Attributes
    ----------
    n_null_shuffles
        The shuffles that estimate the mean and standard deviation of the null. The t-test accounts for the error of
        those estimates. The value is empirical.
    genes_per_detection_bin
        Genes are shuffled within bins of this size, formed by detection fraction. The value is empirical.
    min_overlap_sd
        The lower bound of the null's standard deviation, in neighbors. Overlaps are small integers, so the shuffles
        can all give the same value, which would make any excess significant.
    """

    n_null_shuffles: int = 50
    genes_per_detection_bin: int = 50
    min_overlap_sd: float = 0.5
