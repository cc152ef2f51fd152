"""Size factors by the median of ratios.

The size factor of row ``i`` is ``median_g(counts[i, g] / reference[g])``, which is robust to a minority of changed
genes (Anders and Huber 2010, Genome Biology). The reference here is the arithmetic mean of the rows' proportions.
"""

import numpy as np

# The median of ratios of small counts is biased, so a gene needs this expected count in a row at `_DEPTH_QUANTILE`.
_MIN_EXPECTED_COUNT = 5
_DEPTH_QUANTILE = 0.1
# Genes above this quantile of expression are always used, so that shallow data has some.
_HIGH_EXPRESSION_QUANTILE = 0.95
# A relative error that is added to every gene's variance, which bounds the weight of highly expressed genes.
_MIN_RELATIVE_ERROR = 0.05
# The bounds of a single size factor, which are empirical.
_MIN_SIZE_FACTOR = 0.2
_MAX_SIZE_FACTOR = 5


def estimate_size_factors(counts: np.ndarray) -> np.ndarray:
    """Return the size factor of each row of `counts`, scaled to a geometric mean of 1."""
    totals = np.maximum(counts.sum(axis=1), 1e-9)
    proportions = counts / totals[:, None]
    reference = proportions.mean(axis=0)
    low_depth = np.quantile(totals, _DEPTH_QUANTILE)
    high_expression = np.quantile(reference[reference > 0], _HIGH_EXPRESSION_QUANTILE)
    gene_mask = reference * low_depth >= min(_MIN_EXPECTED_COUNT, high_expression * low_depth)
    ratios = np.median(proportions[:, gene_mask] / reference[gene_mask], axis=1)
    sizes = totals * np.where(ratios > 0, ratios, 1)
    return sizes / np.exp(np.log(sizes).mean())


def estimate_size_factor(observed: np.ndarray, expected: np.ndarray, variance: np.ndarray) -> float:
    """Return the precision-weighted median of ``observed / expected``, under which most genes are unchanged.

    Counts are compositional, so spillover into some genes lowers all the others.
    """
    weights = expected**2 / (variance + (_MIN_RELATIVE_ERROR * expected) ** 2) + 1e-30
    ratios = observed / np.maximum(expected, 1e-30)
    median = np.quantile(ratios, 0.5, weights=weights, method="inverted_cdf")
    return float(np.clip(median, _MIN_SIZE_FACTOR, _MAX_SIZE_FACTOR))
