"""The constants of comberon discovery."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class DiscoveryParameters:
    """Every constant that decides a call, with the reason for its value. See ``params["thresholds"]["discovery"]``."""

    gamma_shape: float = 10.0
    """Shape of the gamma noise that the residuals stabilize. Droplet data has 3 to 10."""
    variance_floor: float = 0.1
    """Added to an expected count, so that one molecule of a rare gene is a residual of about 3 at most."""
    cells_per_depth_term: int = 30
    """Cells of a sample per polynomial term of depth, so that depth costs about 3% of the degrees of freedom."""
    min_detected_cells: int = 8
    """A gene detected in fewer cells has too few in a half of the donors to be correlated with another."""
    background_gene_count: int = 1000
    """The most overdispersed genes outside the list that are modeled. Time and memory grow with its square."""
    half_reliability_cells: float = 20.0
    """A gene detected in this many cells has half of the weight of a ubiquitous one: its counts are mostly noise."""
    fold_count: int = 6
    """Groups of donors. Six give ten splits into halves, and each costs one gene-by-gene matrix."""
    min_donor_count: int = 4
    """With fewer donors a half would be a single donor, so cells are split instead."""
    resolutions: tuple[float, ...] = (0.6, 0.4)
    """Fine to coarse: the share of the top correlation above which a gene has weight. They bracket the half maximum."""
    prior_program_size: float = 5.0
    """Scales the prior odds that a gene has weight. It is also the number of partners that start a search."""
    max_iterations: int = 30
    """Updates of a program in all cells. Most converge in ten."""
    half_iterations: int = 10
    """Updates of a program in half of the donors: enough to leave a fixed point that this half does not have."""
    null_correlation: float = 0.002
    """The mean correlation that the null allows, since residual effects of depth do not shrink with more cells."""
    max_median_share: float = 0.1
    """The median gene's correlation as a share of a program's height. It is about 0 unless cell sizes are biased."""
    max_qvalue: float = 0.05
    """The bound on the probability that noise gives any program with this much evidence."""
    min_member_z: float = 2.5
    """The reliability-weighted z of a member: about one false gene per 150 well-detected genes of interest."""
    min_member_share: float = 0.3
    """A member's correlation as a share of the top members', so that comberons do not grow with the cell count."""
    min_replication: float = 0.45
    """The share of members that the weaker half recovers. A half has half of the cells, so this is below 0.5."""
    max_overlap: float = 0.5
    """Two comberons with this Dice index are the same, as are two programs with this cosine of their weights."""
    min_novel_share: float = 2 / 3
    """The share of a conditional comberon's genes in no marginal one. With fewer it is a residue of the regression."""
    max_artifact_passes: int = 2
    """Times that artifacts are regressed out. The second pass removes those that the first ones masked."""
    program_size: int = 40
    """The most correlated genes, from which a program is named and recognized as an artifact."""
    min_marker_share: float = 0.1
    """The share of a program that markers need. They are exclusive to a lineage or state, so a few suffice."""
    min_marker_count: int = 3
    """The markers that a program needs: one gene can belong to two lineages, and two can be paralogs."""
    lineage_marker_count: int = 8
    """A lineage's detection rate is that of its best-detected markers, since each tissue expresses only some."""
    min_technical_share: float = 0.25
    """The share of a program that stress or mitochondrial genes need. Real activation induces some of them too."""
    native_lineage_share: float = 0.5
    """A lineage is native if its markers are detected at this share of the rate of the best-detected lineage's."""
    marker_fold_change: float = 8.0
    """A labeled type's markers are this much higher than in the target: 10% of doublets give a factor of 10."""
    min_marker_coverage: float = 0.25
    """A labeled type's median marker correlation over the program's height. A whole cell brings all its markers."""
    min_doublet_size_ratio: float = 1.2
    """Foreign RNA is in doublets if its cells are this much larger than usual. Not all of them are doublets."""
    spillover_fold_change: float = 1.5
    """A gene is a neighbor's if that type has this much more of it. Spillover raises the target's own mean."""
    min_spillover_share: float = 2 / 3
    """The share of a program that such genes need, so that a response to the neighbor is not taken for spillover."""
    min_spillover_z: float = 4.0
    """The z of a program's correlation with the number of such neighbors. It allows for hundreds of comparisons."""
    min_confirmed_share: float = 0.2
    """The share of a peak's members that must also pass once artifacts are regressed out. The value is empirical."""
    min_explained_share: float = 0.5
    """The share of a program's variance that an annotation must explain to be its batch or subtype: the majority."""

    def __post_init__(self) -> None:
        """Reject values for which the model is undefined."""
        if self.fold_count < 2 or self.min_donor_count < 2:
            message = f"fold_count={self.fold_count} and min_donor_count={self.min_donor_count} must be at least 2."
            raise ValueError(message)
        if not self.resolutions or not all(0 < resolution < 1 for resolution in self.resolutions):
            message = f"resolutions={self.resolutions} must hold one or more values between 0 and 1."
            raise ValueError(message)
