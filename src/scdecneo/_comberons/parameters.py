"""The settings of DECNEO that users may change, and the fixed thresholds that decide its calls."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from math import inf, isfinite
from numbers import Real
from typing import Any, Literal, Self, get_args, get_origin

from .._checks import require_choice, require_count
from .discovery.parameters import DiscoveryParameters

_MAX_INTEGER_SETTING = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Method:
    """Settings of the comberon analysis. The defaults are those of the DECNEO paper, except where noted.

    Parameters
    ----------
    target_sum
        Counts are scaled to this total per cell and then log-transformed. Log-transformed input is used as it is.
        The default is scanpy's convention; the paper used 100,000.
    min_fraction
        A gene is used in a sample when at least this fraction of the sample's target cells express it.
    min_cells
        Samples with fewer target cells are left out, and no pseudo-sample is smaller.
    min_samples
        With fewer usable samples than this, they are split into pseudo-samples.
    n_pseudo_samples
        The maximum number of pseudo-samples.
    pseudo_samples
        Split ``"all"`` cells, or only the ``"target"`` cells, which are then compared with all other cells of their
        real sample.
    metric
        How two genes are compared across the cells of one sample.
    distance
        ``"profile"`` is the Euclidean distance between two genes' similarities to all expressed genes.
        ``"direct"`` is the distance between the two genes themselves under `metric`.
    linkage
        The linkage of the dendrogram.
    exact_resamples
        Give each resample its exact distances, as the observed data always has. By default they are within about 2%,
        which changes the frequencies no more than another seed does.
    fraction
        How the expression fraction is summarised over samples.
    de_test
        The test of target against other cells that finds up-regulated genes.
    de_pvalue
        A gene is up-regulated in a sample when its two-sided p-value is below this.
    de_ranking
        Rank up-regulated genes by their median ``"rank"`` over samples, or by their median ``"pvalue"``.
    n_top_genes
        The maximum number of up-regulated genes that network enrichment counts.
    window
        The number of leaves in the centred moving average, which must be odd.
    neighbor_window
        The number of dendrogram neighbours of a gene, for conservation and ligand-receptor maps.
    smooth_measures
        Smooth each measure before they are added. Their sum is always smoothed.
    rescale_score
        Scale the score to run from 0 to 1.
    weights
        Weights of measures by name, such as ``{"fraction": 2}``. Measures that are not named weigh 1.
    peak_cutoff
        A peak extends while the score is at least this fraction of its maximum.
    peak_prominence
        The minimum height and prominence of a secondary peak, as a fraction of the highest score.
    peak_distance
        The minimum number of leaves between the maxima of peaks, and the maximum number of genes in a secondary peak.
    min_frequency
        The minimum bootstrap frequency of a member.
    alpha
        A peak is supported when the p-value of its co-expression test is below this.

    Examples
    --------
    >>> sd.tl.comberons(adata, method=sd.Method(metric="spearman", weights={"fraction": 2}))
    """

    target_sum: float = 1e4
    min_fraction: float = 0.05
    min_cells: int = 10
    min_samples: int = 5
    n_pseudo_samples: int = 10
    pseudo_samples: Literal["all", "target"] = "all"
    metric: Literal["pearson", "spearman", "cosine", "euclidean"] = "pearson"
    distance: Literal["profile", "direct"] = "profile"
    linkage: Literal["ward", "average", "complete", "single", "weighted", "centroid", "median"] = "ward"
    exact_resamples: bool = False
    fraction: Literal["median", "mean"] = "median"
    de_test: Literal["t-test", "mann-whitney"] = "t-test"
    de_pvalue: float = 1e-3
    de_ranking: Literal["rank", "pvalue"] = "rank"
    n_top_genes: int = 1000
    window: int = 21
    neighbor_window: int = 50
    smooth_measures: bool = True
    rescale_score: bool = False
    weights: Mapping[str, float] = field(default_factory=dict, hash=False)
    peak_cutoff: float = 0.5
    peak_prominence: float = 0.05
    peak_distance: int = 50
    min_frequency: float = 0.5
    alpha: float = 0.01

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if get_origin(setting.type) is Literal:
                require_choice(setting.name, value, get_args(setting.type))
            elif setting.type is bool and value not in (True, False):
                raise ValueError(f"`{setting.name}` is {value!r}; pass True or False.")
            elif setting.type is int:
                require_count(setting.name, value, 1, _MAX_INTEGER_SETTING)
            elif setting.type is float and setting.name != "target_sum" and not _is_in_range(value, 1):
                raise ValueError(f"`{setting.name}` is {value!r}; pass a fraction from 0 to 1.")
        require_count("min_cells", self.min_cells, 5, _MAX_INTEGER_SETTING)
        if not _is_in_range(self.target_sum, inf) or self.target_sum == 0:
            raise ValueError(f"`target_sum` is {self.target_sum!r}; pass a positive total, such as 1e4.")
        if self.window % 2 == 0:
            raise ValueError(f"`window` is {self.window}; a centred window needs an odd number of leaves.")
        if not isinstance(self.weights, Mapping) or not all(
            _is_in_range(weight, inf) for weight in self.weights.values()
        ):
            raise ValueError(f"`weights` is {self.weights!r}; map names of measures to numbers of 0 or more.")
        object.__setattr__(self, "weights", dict(self.weights))

    def __repr__(self) -> str:
        defaults = vars(Method())
        arguments = [f"{name}={value!r}" for name, value in vars(self).items() if value != defaults[name]]
        return f"Method({', '.join(arguments)})"

    @classmethod
    def alternative(cls, **changes: Any) -> Self:
        """Return the settings of the paper's second implementation, with any further `changes`."""
        method = cls(de_ranking="pvalue", smooth_measures=False, rescale_score=True, pseudo_samples="target")
        return replace(method, **changes)


def _is_in_range(value: Any, maximum: float) -> bool:
    """Return whether `value` is a finite real number from 0 to `maximum`."""
    return isinstance(value, Real) and isfinite(value) and 0 <= float(value) <= maximum


@dataclass(frozen=True, kw_only=True)
class ComberonThresholds:
    """The constants, besides those of `Method`, that decide the calls of a comberon analysis.

    Attributes
    ----------
    negligible_correlation
        The mean correlation that the null hypothesis of the co-expression test allows. Without this margin, the
        residual effect of sequencing depth would be significant with very many cells. The value is empirical.
    min_detected_cells
        The cells of a stratum in which a gene must be detected to enter its correlations. Genes that are detected in
        one or two cells correlate perfectly by chance.
    max_unpruned_fraction
        If a larger fraction of all query genes is frequent in a peak, as happens with a short list, the frequency says
        nothing about any one gene, and the peak's candidates are pruned by their correlation. The value is a majority.
    pruning_quantile
        Pruning removes candidates whose z with the other candidates is below this quantile of the standard normal
        distribution. The value is the conventional one-sided 5% level.
    pruning_batch_divisor
        Of n candidates below that quantile, each iteration removes the ``1 + n // pruning_batch_divisor`` lowest
        before z is computed again. The value is empirical.
    min_recovered_fraction
        A resample counts towards a peak's frequency if its matching peak has this fraction of the peak's genes. The
        value is a majority.
    min_minor_label_fraction
        The test within labels needs this fraction of the target cells, and `Method.min_cells`, outside the largest
        label. With fewer, it would repeat the test within samples and seem to confirm it. The value is empirical.
    min_enriched_genes
        With fewer significantly enriched genes, network enrichment is excluded from the score. Every measure has the
        same total weight, so a few high values that arose by chance would determine the peak. The value is empirical.
    cells_over_partitions
        With small pseudo-samples, the random partition of the cells changes the frequencies more than resampling does.
        The number of partitions is this number divided by the mean size of a pseudo-sample. The value is empirical.
    max_partitions
        The upper limit of that number. The value is empirical.
    min_resamples_per_partition
        The resamples are divided among the partitions, and each gets at least this many. The value is empirical.
    discovery
        The constants of the model that finds the comberons besides the main peak, and decides which are trusted.
    """

    negligible_correlation: float = 0.002
    min_detected_cells: int = 3
    max_unpruned_fraction: float = 0.5
    pruning_quantile: float = 0.95
    pruning_batch_divisor: int = 5
    min_recovered_fraction: float = 0.5
    min_minor_label_fraction: float = 0.05
    min_enriched_genes: int = 3
    cells_over_partitions: int = 300
    max_partitions: int = 4
    min_resamples_per_partition: int = 10
    # The fewest target cells of an analysis: five pseudo-samples of `Method.min_cells` each, at its default.
    min_target_cells: int = 50
    discovery: DiscoveryParameters = field(default_factory=DiscoveryParameters)


DEFAULT_THRESHOLDS = ComberonThresholds()
