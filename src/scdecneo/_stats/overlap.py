"""Similarity of gene sets and of profiles.

The overlap of two random sets follows ``X ~ Hypergeometric(n_genes, n_first, n_second)``, and its p-value is
``P(X >= n_shared)``, as in the one-sided Fisher's exact test.
"""

from typing import Any

import numpy as np
from scipy import stats


def compute_overlap_pvalue(n_shared: Any, n_first: Any, n_second: Any, n_genes: int) -> Any:
    """Return the probability that two random sets of these sizes, from `n_genes`, share at least `n_shared`."""
    return stats.hypergeom.sf(n_shared - 1, max(n_genes, 1), n_first, n_second)


def compare_sets(first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
    """Return the sizes of two masks over the same genes, and the hypergeometric test of their overlap."""
    sizes = {"n_shared": int((first & second).sum()), "n_first": int(first.sum()), "n_second": int(second.sum())}
    return {"n_genes": len(first), **sizes, "pvalue": float(compute_overlap_pvalue(**sizes, n_genes=len(first)))}


def correlate_rows(rows: np.ndarray) -> np.ndarray:
    """Return Pearson correlations between rows; those of a constant row are 0."""
    centered = rows - rows.mean(axis=1, keepdims=True)
    unit_rows = centered / np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), 1e-12)
    return np.clip(unit_rows @ unit_rows.T, -1, 1)
