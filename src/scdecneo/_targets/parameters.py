"""The values that decide the result of `tl.target_combinations`."""

from dataclasses import dataclass
from typing import Literal

type Gate = Literal["and", "or"]

GATES = ("and", "or")
# The search is exhaustive, and 1,500 genes have 5.6e8 triples but 2.1e11 quadruples.
MAX_SIZE = 3
# The search for triples holds two genes x genes tables, and its time grows with the cube of this number.
MAX_GENES_FOR_TRIPLES = 3_000


@dataclass(frozen=True, kw_only=True)
class TargetThresholds:
    """Thresholds of `tl.target_combinations`."""

    # --- Cells and donors ---
    # As for comberons. Each half then has a binomial standard error of at most 0.1.
    min_target_cells: int = 50
    # A donor with this many cells of a type has full weight in its share, and one with fewer has a proportional weight.
    # At 10 cells the binomial standard error, at most 0.16, is about the spread between donors.
    min_donor_cells: int = 10
    # Two donors that select and two that estimate are the fewest that give a variance between donors.
    min_donors: int = 4
    # With fewer donors, the cells are dealt into this many random blocks, of which half are held out.
    fallback_block_count: int = 10
    # An off-target type needs this many cells in each half. With fewer, one cell moves its share by more than 0.2.
    min_cells_per_half: int = 5

    # --- Depth ---
    # The target cells are thinned to fractions 2 ** (-level / levels_per_halving), so a type loses at most 16% of its
    # molecules to the grid. At the last level, 1/64, too little is detected to calibrate anything shallower.
    levels_per_halving: int = 4
    max_level: int = 24

    # --- Genes ---
    # A gene, and a combination, must be detected in this share of the target cells. The comberons use it too.
    min_coverage: float = 0.05
    # A gene in this share of every off-target population excludes little under "and", and spares little under "or".
    ubiquitous_share: float = 0.75
    # A type's markers are its `marker_count` most abundant genes of those that it has `min_marker_fold` times more of
    # than the target cells. Even if half of the target cells were doublets, its exclusive genes would reach that fold.
    # Abundant genes have precise ratios, and 20 outvote a few that the target expresses itself.
    marker_count: int = 20
    min_marker_fold: float = 4
    # The target's expression can only raise a marker's ratio, so the fit follows this low quantile and not the median.
    marker_quantile: float = 0.25
    # A gene is no target if contamination explains most of its molecules.
    max_foreign_fraction: float = 0.5
    # A type sends a ligand that it has in this share of its cells, which is CellPhoneDB's default.
    min_sender_fraction: float = 0.1

    # --- The table ---
    # As many as can be followed up.
    row_count: int = 25
    confidence: float = 0.95
    # `stability` is the share of `resample_count` resamples with a rank of `top_rank` or better. Its error is 0.02.
    top_rank: int = 5
    resample_count: int = 500


DEFAULT_THRESHOLDS = TargetThresholds()
