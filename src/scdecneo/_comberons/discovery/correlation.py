"""Correlations from the products of any set of folds, and regression on those products."""

from functools import partial

import numpy as np
from scipy.linalg import blas

from ..._parallel.threads import kernel

# A smaller sum of squares is rounding error: the column was regressed out.
MIN_SUM_OF_SQUARES = 1e-4


@partial(kernel, fastmath=True)
def compute_correlations(grams: np.ndarray, folds: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """Return the correlations of the first `len(skewness)` columns within `folds`, on a Gaussian scale.

    Two rare genes that share one cell have a large correlation by chance. With skewnesses g and h, and y = g h r, the
    tail of a correlation r in n cells is about exp(-n r^2 ((1 + y) log(1 + y) - y) / y^2), which is the form of
    Bennett's inequality (1962, J Am Stat Assoc 57:33). The result is the correlation that has this tail under Gaussian
    noise. For y < 1, Bernstein's form r / sqrt(1 + y / 3) is within 2% and needs no logarithm.
    """
    gene_count = len(skewness)
    scale = np.zeros(gene_count, np.float32)
    for gene in range(gene_count):
        total = 0.0
        for fold in folds:
            total += grams[fold, gene, gene]
        scale[gene] = 1 / np.sqrt(total) if total > MIN_SUM_OF_SQUARES else 0
    correlations = np.zeros((gene_count, gene_count), np.float32)
    tails = np.empty(gene_count, np.float32)
    for gene in range(gene_count):
        row = correlations[gene]
        for fold in folds:
            products = grams[fold, gene]
            for other in range(gene_count):
                row[other] += products[other]
        gene_scale = scale[gene]
        gene_skewness = skewness[gene]
        for other in range(gene_count):
            value = row[other] * gene_scale * scale[other]
            tails[other] = gene_skewness * skewness[other] * max(value, np.float32(0))
            row[other] = value / np.sqrt(np.float32(1) + tails[other] / np.float32(3))
        for other in range(gene_count):
            tail = tails[other]
            if tail > 1:
                row[other] *= np.sqrt((1 + tail / 3) * 2 * ((1 + tail) * np.log1p(tail) - tail)) / tail
        row[gene] = 1
    return correlations


@partial(kernel, fastmath=True)
def correlate_with_score(correlations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each gene's correlation with the weighted sum of the other genes.

    With c = R w, this is (c_g - w_g) / sqrt(w'c - 2 w_g c_g + w_g^2). The weights are not negative, and mostly zero.
    Only the rows of `correlations` with a positive weight are read.
    """
    covariances = np.zeros(len(weights), np.float32)
    for gene in range(len(weights)):
        weight = weights[gene]
        if weight > 0:
            row = correlations[gene]
            for other in range(len(weights)):
                covariances[other] += weight * row[other]
    variance = np.float32((weights * covariances).sum())
    for gene in range(len(weights)):
        weight = weights[gene]
        remaining = variance - np.float32(2) * weight * covariances[gene] + weight * weight
        covariances[gene] = (covariances[gene] - weight) / np.sqrt(max(remaining, np.float32(1e-6)))
    return covariances


def unstandardize_weights(grams: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Convert scores x leading columns weights on standardized columns to scores x all columns weights on raw ones."""
    squares = np.einsum("fcc->c", grams)[: weights.shape[1]]
    raw = np.zeros((len(weights), grams.shape[1]), dtype=np.float32)
    np.divide(weights, np.sqrt(np.abs(squares)), out=raw[:, : len(squares)], where=squares > MIN_SUM_OF_SQUARES)
    return raw


def regress_out_scores(grams: np.ndarray, weights: np.ndarray) -> None:
    """Regress scores with `weights` on the standardized columns out of every column, in place.

    The coefficients B are those of all folds, so Z becomes Z (I - W B'). With C = G W and U = C - B W'C / 2, a fold's
    products G become G - B U' - U B'.
    """
    raw = unstandardize_weights(grams, weights).T
    covariances = grams @ raw
    pooled = covariances.sum(axis=0)
    coefficients = pooled @ np.linalg.pinv(raw.T @ pooled, rtol=1e-4, hermitian=True)
    for gram, covariance in zip(grams, covariances, strict=True):
        update = covariance - coefficients @ (raw.T @ covariance) / 2
        left = np.hstack([coefficients, update])
        right = np.hstack([update, coefficients])
        # The transpose of a symmetric C-ordered matrix is the Fortran-ordered array that BLAS overwrites.
        blas.sgemm(-1.0, left, right, beta=1.0, c=gram.T, trans_b=True, overwrite_c=True)
