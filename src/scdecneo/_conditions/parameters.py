"""The values that decide the tests between conditions."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ConditionThresholds:
    """Thresholds of `tl.compare_groups`, besides those of its comberon analyses."""

    # At most so many genes besides the genes of interest take part in the dispersion trend. That is ten of its bins.
    max_background_genes: int = 2000
    # Added to a comberon's level, as a fraction of its mean, so that a sample without its genes has a logarithm.
    level_pseudocount: float = 0.02
