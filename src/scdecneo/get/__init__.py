"""Stored results as tables."""

from ._comberons import comberons, combinations, distances, peaks
from ._communication import communication
from ._doublets import deep_doublet, doublet_pairs, evaluate_doublets, neighbor_genes, split_doublets
from ._groups import compare_groups
from ._species import conserved, homologs
from ._statistics import (
    compare_results,
    enrichment,
    permutation_test,
    proximity_test,
    recurrent_peaks,
    split_validation,
)
from ._targets import target_combinations

__all__ = [
    "comberons",
    "combinations",
    "communication",
    "compare_groups",
    "compare_results",
    "conserved",
    "deep_doublet",
    "distances",
    "doublet_pairs",
    "enrichment",
    "evaluate_doublets",
    "homologs",
    "neighbor_genes",
    "peaks",
    "permutation_test",
    "proximity_test",
    "recurrent_peaks",
    "split_doublets",
    "split_validation",
    "target_combinations",
]
