"""The thresholds of the tests and scores that are derived from finished comberons."""

from dataclasses import dataclass

# The default number of clusters of genes, and of peaks, in `tl.recurrent_peaks`.
DEFAULT_N_GROUPS = 15


@dataclass(frozen=True, kw_only=True)
class PermutationThresholds:
    """The thresholds of `tl.permutation_test`.

    Attributes
    ----------
    min_exceedances
        The corrected p-value of a count is the empirical one if at least this many simulated maxima reach the count,
        and is otherwise approximated from the binomial distributions. With 100, the relative standard error of an
        empirical p-value is at most 10%.
    """

    min_exceedances: int = 100


@dataclass(frozen=True, kw_only=True)
class ProximityThresholds:
    """The thresholds of `tl.proximity_test`.

    Attributes
    ----------
    min_genes_per_class
        The regressions need at least this many known genes, and as many other genes. The value is empirical.
    """

    min_genes_per_class: int = 3


@dataclass(frozen=True, kw_only=True)
class RecurrenceThresholds:
    """The thresholds of `tl.recurrent_peaks`.

    Attributes
    ----------
    min_density
        A cluster of genes recurs in a cluster of peaks if at least this fraction of their block of the genes x peaks
        membership matrix is 1: the average peak then holds at least half of the genes.
    """

    min_density: float = 0.5


@dataclass(frozen=True, kw_only=True)
class CellScoreThresholds:
    """The thresholds of `tl.score_cells`.

    Attributes
    ----------
    min_candidates_per_control
        A gene gets at most one control for this many candidates. On a small panel, `n_controls` would otherwise be
        most of the genes, with means far from that of the gene. The value is empirical.
    """

    min_candidates_per_control: int = 10
