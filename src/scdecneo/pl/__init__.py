"""Plots of stored results. Each returns its Axes or Figure."""

from ._combinations import combinations
from ._communication import communication
from ._contacts import doublet_pairs
from ._dendrogram import dendrogram
from ._doublets import deep_doublet, evaluate_doublets, mixing_fractions, training_curves
from ._frequencies import compare_results, conserved, frequencies, split_validation
from ._groups import compare_groups
from ._neighbor_genes import neighbor_genes, volcano
from ._statistics import enrichment, peaks, permutation_test, proximity_test
from ._targets import target_combinations

__all__ = [
    "combinations",
    "communication",
    "compare_groups",
    "compare_results",
    "conserved",
    "deep_doublet",
    "dendrogram",
    "doublet_pairs",
    "enrichment",
    "evaluate_doublets",
    "frequencies",
    "mixing_fractions",
    "neighbor_genes",
    "peaks",
    "permutation_test",
    "proximity_test",
    "split_validation",
    "target_combinations",
    "training_curves",
    "volcano",
]
