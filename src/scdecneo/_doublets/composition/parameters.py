"""The thresholds of `tl.doublet_pairs`. A value with no stated derivation was chosen empirically."""

from dataclasses import dataclass, field

from ..parameters import SelectionParameters, StateParameters


@dataclass(frozen=True, kw_only=True)
class NovelProfileParameters:
    """The search for expression in the multiplets that no singlets explain. Carriers are the multiplets with it."""

    # The number of marker sets that are examined.
    max_candidates: int = 5
    # A count adds to the initial score if it exceeds this multiple of the gene's highest rate in any type.
    min_count_fold: float = 2
    # The initial carriers have this fraction of the score of the multiplet at rank `min_carriers`.
    min_relative_score: float = 0.25
    # A marker's total in the carriers exceeds this multiple of its highest rate, which batch effects do not reach.
    min_marker_fold: float = 5
    # A marker also exceeds half of `min_marker_fold` in this fraction of the carriers.
    min_marker_prevalence: float = 0.25
    # A carrier's excess fraction of marker molecules is above the carriers' median divided by this.
    carrier_divisor: float = 5

    # What a candidate needs: markers, carriers, and the carriers' median excess fraction of marker molecules.
    min_markers: int = 5
    min_carriers: int = 3
    min_marker_fraction: float = 0.003
    # The binomial test against the null that the carriers contain a rare state that the singlets have too.
    max_pvalue: float = 0.01
    # A response with a smaller marker fraction cannot be assigned to a cell type, and does not bias the fit.
    min_response_fraction: float = 0.03
    # A multiplet contains the profile if its excess marker fraction is above the carriers' median divided by this.
    detection_divisor: float = 6

    # The lineage markers per type: at most `max_lineage_markers`, and one per `genes_per_lineage_marker` genes.
    max_lineage_markers: int = 50
    genes_per_lineage_marker: int = 20
    # The cap on the log fold change in the score that ranks lineage markers.
    max_lineage_log_fold: float = 3
    # A type is another cell of the carriers if it explains at most this fraction of the marker molecules that the
    # best type explains, or if its rank correlation with them is negative and `max_correlation_gap` below the best.
    min_relative_contribution: float = 0.2
    max_correlation_gap: float = 0.4
    # Added to each gene of the estimated profile, so that no rate is 0.
    pseudocount: float = 0.05

    # The most highly expressed genes, on which the nearest known type is determined.
    comparison_gene_count: int = 2000
    # A type that expresses another's lineage markers at this median ratio is related to it, and is not subtracted.
    min_related_ratio: float = 0.15
    # A response retains this fraction of its type's lineage markers. Interferon leaves each type of blood cell 0.7 or
    # more of its markers, and other lineages have under 0.4 of them.
    min_retained_fraction: float = 0.45


@dataclass(frozen=True, kw_only=True)
class ReferenceParameters:
    """The clustering of each cell type into states, and the gene weights."""

    states: StateParameters = field(default_factory=StateParameters)
    novel_profiles: NovelProfileParameters = field(default_factory=NovelProfileParameters)
    # Upper bounds on the number of states: per type, over all types, and from the type's number of cells.
    max_states_per_type: int = 4
    max_total_states: int = 60
    cells_per_state: int = 30
    # The cells of a type that are clustered. Every cell is then assigned to the nearest centroid.
    max_clustered_cells: int = 400
    # A smaller cluster is merged into its type's largest.
    min_state_size: int = 10
    # A cluster with this fraction of molecules from other types consists of doublets that are labeled as singlets.
    max_foreign_fraction: float = 0.2
    # A state's profile is shrunk toward that of its type with the weight of this many cells.
    prior_cell_count: int = 3
    # A gene's robust weight is 1/4 if its log fold change exceeds `noise_z` standard errors by `robust_scale`.
    robust_scale: float = 0.5
    noise_z: float = 2
    # The genes that multiplets are fitted on.
    max_genes: int = 2000
    # Removing a response multiplies a downregulated gene's count by at most this, as its noise is multiplied too.
    max_response_correction: float = 2


@dataclass(frozen=True, kw_only=True)
class DeconvolutionParameters:
    """The decision of which cell types a multiplet contains."""

    reference: ReferenceParameters = field(default_factory=ReferenceParameters)
    # The number of cells in a simulated multiplet is at most this.
    max_cells_per_multiplet: int = 4
    # With more types than this, each has too few of a multiplet's molecules to be identified.
    max_types_per_multiplet: int = 5
    # The real multiplets that the reference and the prior shifts are fitted on, and the classifier's training sums.
    max_training_multiplets: int = 2000
    training_sum_count: int = 1500
    # A singlet is drawn for training with a weight of its type's size to this power, which oversamples rare types.
    sampling_exponent: float = -0.5
    # The prior of a type is its size, capped at this fraction of the largest. It penalizes rare types only, because
    # among common types it would outweigh weak evidence.
    max_relative_type_size: float = 0.5
    # Real multiplets may have more or fewer types than the training sums. The log odds of each further type shift
    # by at most `max_prior_shift`, and are shrunk toward no shift with the weight of `prior_multiplet_count` rows.
    max_prior_shift: float = 1.5
    prior_multiplet_count: int = 20
    # If the user names partners, these log odds are added for each of them and subtracted for every other type.
    partner_log_odds: float = 2.0


@dataclass(frozen=True, kw_only=True)
class ContactParameters:
    """The test of each pair of types against null multiplets, which are random sets of singlets."""

    # The number of null multiplets: per real one, bounds on the total, and a lower bound per sample.
    null_multiplets_per_real: int = 10
    min_null_multiplets: int = 3_000
    max_null_multiplets: int = 50_000
    min_null_multiplets_per_sample: int = 300
    # The quantile bins of evidence within which pairs are compared, as doublet callers miss weak mixtures.
    evidence_bin_count: int = 5
    # The misclassified multiplets of a pair below this p-value are added to the expected counts of other pairs.
    max_enriched_pvalue: float = 0.01
    # Real multiplets differ more from the singlets than null ones do, so their error rate is taken as this multiple.
    error_rate_multiplier: float = 2
    # Depth identifies two cells of one type only if it is additive: `min_heterotypic_pairs` multiplets have two
    # types, and their median depth is `min_depth_additivity` times the sum of those types' median depths.
    min_heterotypic_pairs: int = 10
    min_depth_additivity: float = 0.75
    # A sample with fewer multiplets is not informative about its condition.
    min_multiplets_per_sample: int = 5
    # The pseudocount of a sample's enrichment, as a fraction of its expected total. Being proportional, it shrinks
    # large and small samples toward 0 equally.
    relative_pseudocount: float = 0.01


@dataclass(frozen=True, kw_only=True)
class CompositionParameters:
    """All thresholds, which are stored as ``params["thresholds"]``."""

    selection: SelectionParameters = field(default_factory=SelectionParameters)
    deconvolution: DeconvolutionParameters = field(default_factory=DeconvolutionParameters)
    contacts: ContactParameters = field(default_factory=ContactParameters)
    # The singlets that are read: this total, divided evenly among the combinations of type and sample, but with a
    # limit of at least `min_singlets_per_group` for each.
    max_reference_singlets: int = 40_000
    min_singlets_per_group: int = 30
    # A warning is logged if a smaller fraction of the multiplets has several types.
    min_heterotypic_fraction: float = 0.5


DEFAULT_DECONVOLUTION_PARAMETERS = DeconvolutionParameters()
