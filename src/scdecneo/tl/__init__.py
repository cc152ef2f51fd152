"""Analyses. Each stores its result in the object."""

from ._comberons import comberons
from ._communication import communication
from ._compare_groups import compare_groups
from ._deep_doublet import deep_doublet
from ._doublet_pairs import doublet_pairs
from ._enrichment import enrichment
from ._evaluate_doublets import evaluate_doublets
from ._neighbor_genes import neighbor_genes
from ._score_cells import score_cells
from ._statistics import permutation_test, proximity_test, recurrent_peaks
from ._target_combinations import target_combinations
from ._validation import compare_results, split_validation

__all__ = [
    "comberons",
    "communication",
    "compare_groups",
    "compare_results",
    "deep_doublet",
    "doublet_pairs",
    "enrichment",
    "evaluate_doublets",
    "neighbor_genes",
    "permutation_test",
    "proximity_test",
    "recurrent_peaks",
    "score_cells",
    "split_validation",
    "target_combinations",
]
