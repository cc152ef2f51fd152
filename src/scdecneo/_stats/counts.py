"""Summaries of sparse count matrices (cells x genes).

A mean profile is ``(n_g + a) / sum(n + a)``, where ``n_g`` is the total of gene ``g``. The pseudocount ``a`` is the
Good-Turing estimate for an undetected gene, ``N_1 / N_0``, where ``N_k`` genes have a total of ``k`` (Good 1953,
Biometrika).
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

# The paper keeps genes that are detected in 4% of cells.
MIN_DETECTION = 0.04
# The limit on the genes of a doublet model.
MAX_MODEL_GENES = 10_000
# Doublets are processed in blocks of this size, so no dense doublets x singlets matrix exists.
DOUBLETS_PER_BLOCK = 256
# The variance-to-mean ratio of rare genes above which counts are amplified reads. Molecule counts give about 1.
_MIN_AMPLIFICATION = 3
# Rare genes are this lowest quantile of the detected genes, and must be detected in less than this fraction of cells.
_RARE_GENE_QUANTILE = 0.3
_MAX_RARE_GENE_DETECTION = 0.2
# The bounds of the Good-Turing pseudocount, which are empirical.
_MIN_PSEUDOCOUNT = 0.05
_MAX_PSEUDOCOUNT = 0.5


def compute_depths(counts: csr_array) -> np.ndarray:
    """Return the total count of each cell."""
    return counts.sum(axis=1, dtype=np.float64)


def compute_gene_totals(counts: csr_array) -> np.ndarray:
    """Return the total count of each gene."""
    return np.bincount(counts.indices, counts.data, minlength=counts.shape[1])


def compute_gene_squares(counts: csr_array) -> np.ndarray:
    """Return the sum of squared counts of each gene."""
    return np.bincount(counts.indices, np.square(counts.data, dtype=np.float64), minlength=counts.shape[1])


def compute_residual_squares(counts: csr_array, depth: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """Return the sum over cells of ``(count - depth * rate) ** 2`` for each gene."""
    return compute_gene_squares(counts) - 2 * rate * (counts.T @ depth) + rate**2 * (depth @ depth)


def compute_detection_fractions(counts: csr_array) -> np.ndarray:
    """Return the fraction of cells in which each gene is detected."""
    return np.bincount(counts.indices, counts.data > 0, minlength=counts.shape[1]) / counts.shape[0]


def select_detected_genes(singlets: Sequence[csr_array], limit: int) -> np.ndarray:
    """Return the indices of at most `limit` genes that are detected in `MIN_DETECTION` of some partner's cells.

    If fewer than two genes pass, any detected gene does.
    """
    max_detection = np.max([compute_detection_fractions(cells) for cells in singlets], axis=0)
    ranked = np.argsort(-max_detection, kind="stable")[:limit]
    selected = ranked[max_detection[ranked] >= MIN_DETECTION]
    return np.sort(selected if len(selected) > 1 else ranked[max_detection[ranked] > 0])


def compute_smoothed_totals(counts: csr_array) -> np.ndarray:
    """Return the total count of each gene plus the Good-Turing pseudocount."""
    totals = compute_gene_totals(counts)
    singleton_count = np.sum((totals > 0) & (totals < 1.5))
    undetected_count = np.sum(totals == 0)
    return totals + np.clip(singleton_count / max(undetected_count, 1), _MIN_PSEUDOCOUNT, _MAX_PSEUDOCOUNT)


def estimate_mean_profile(counts: csr_array) -> np.ndarray:
    """Return each gene's fraction of the cells' molecules, which is never zero."""
    totals = compute_smoothed_totals(counts)
    return totals / totals.sum()


def compute_depth_cap_factors(counts: csr_array, multiple: float = 2) -> np.ndarray:
    """Return factors that cap cells at `multiple` times the median depth, so that deep cells do not dominate."""
    depth = np.maximum(compute_depths(counts), 1)
    return np.minimum(multiple * np.median(depth) / depth, 1)


def select_evenly_spaced(row_count: int, limit: int) -> np.ndarray:
    """Return all row indices, or `limit` evenly spaced ones."""
    return np.linspace(0, row_count - 1, min(row_count, limit)).round().astype(np.intp)


def estimate_reads_per_molecule(counts: csr_array) -> float:
    """Return 1 for molecules, and for amplified reads the count that one molecule typically gives.

    A rarely detected gene nearly always has one molecule per cell, so its variance-to-mean ratio estimates that count.
    """
    fractions = compute_detection_fractions(counts)
    is_rare = (fractions > 0) & (fractions <= np.quantile(fractions[fractions > 0], _RARE_GENE_QUANTILE))
    amplification = float(np.median(compute_gene_squares(counts)[is_rare] / compute_gene_totals(counts)[is_rare]))
    if amplification > _MIN_AMPLIFICATION and fractions[is_rare].max() < _MAX_RARE_GENE_DETECTION:
        return amplification
    return 1.0
