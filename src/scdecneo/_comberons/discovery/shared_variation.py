"""A measure of a comberon's co-expression that does not change with sequencing depth.

Sampling noise is independent between genes, so for g != h the counts have

    E[(x_g - m_g) (x_h - m_h)] = m_g m_h cov(f_g, f_h),

where m is the expected count and f the relative rate in the cell (Su et al. 2023, Nat Commun 14:4846). Thinning the
counts scales both sides equally. The ratio of the two sums over pairs and cells estimates t, the squared coefficient of
variation of the shared rate, and t / (1 + |t|) is reported. A correlation of counts, in contrast, shrinks with depth.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from ..._stats.molecules import invert_log1p


class MoleculeCounts(NamedTuple):
    """Cells x genes log-normalized `values`, and what converts them to molecules. An empty cell has a `size` of 0."""

    values: sparse.csr_array
    step: np.ndarray
    size: np.ndarray
    sample: np.ndarray
    covariates: np.ndarray
    log_base: float


class SetVariation(NamedTuple):
    """The shared variation of one set of genes."""

    # 2 x samples x genes: the numerator and the denominator of t, over each gene's pairs with the other genes.
    terms: np.ndarray
    # Per cell: the sum of the genes' Pearson residuals.
    scores: np.ndarray


def sum_shared_variation(molecules: MoleculeCounts, gene_mask: np.ndarray) -> SetVariation:
    """Sum the products of the Pearson residuals of the genes in `gene_mask`, within samples and without covariates."""
    values = molecules.values[:, np.flatnonzero(gene_mask)]
    terms = np.zeros((2, molecules.sample.max() + 1, values.shape[1]))
    scores = np.zeros(len(molecules.sample))
    cells = np.flatnonzero(molecules.size > 0)
    cells = cells[np.argsort(molecules.sample[cells], kind="stable")]
    samples, starts = np.unique(molecules.sample[cells], return_index=True)
    for sample, rows in zip(samples, np.split(cells, starts[1:]), strict=True):
        sizes = molecules.size[rows]
        counts = invert_log1p(values[rows].toarray(), molecules.log_base) / molecules.step[rows, None]
        rates = counts.sum(axis=0) / sizes.sum()
        root_rates = np.sqrt(rates)
        root_sizes = np.sqrt(sizes)[:, None]
        residuals = counts / root_sizes / np.where(rates > 0, root_rates, 1) - root_sizes * root_rates
        if molecules.covariates.shape[1]:
            basis = linalg.orth(np.column_stack([root_sizes, molecules.covariates[rows] * root_sizes]), rcond=1e-6)
            residuals -= basis @ (basis.T @ residuals)
        scores[rows] = residuals.sum(axis=1)
        pair_rates = root_rates * (root_rates.sum() - root_rates)
        products = scores[rows] @ residuals - np.einsum("cg,cg->g", residuals, residuals)
        # A cell's size is the sum of its counts, which gives two genes the multinomial covariance -m_g m_h / size.
        terms[0, sample] = products + (len(rows) - 1) * pair_rates
        terms[1, sample] = sizes.sum() * pair_rates
        # A sample weighs by its cells and not by its depth, so that a plate of amplified reads does not dominate.
        terms[:, sample] /= sizes.mean()
    return SetVariation(terms, scores)


def compute_coexpression(terms: np.ndarray) -> np.ndarray:
    """Return t / (1 + |t|) from sums of `SetVariation.terms`, or NaN without two detected genes."""
    ratio = np.divide(terms[0], terms[1], out=np.full(terms.shape[1:], np.nan), where=terms[1] > 1e-9)
    return ratio / (1 + np.abs(ratio))


def compute_set_coexpression(molecules: MoleculeCounts, gene_sets: np.ndarray) -> np.ndarray:
    """Return samples x sets: the co-expression of each row of the mask `gene_sets`."""
    values = np.full((molecules.sample.max() + 1, len(gene_sets)), np.nan)
    for index, gene_mask in enumerate(gene_sets):
        values[:, index] = compute_coexpression(sum_shared_variation(molecules, gene_mask).terms.sum(axis=2))
    return values


def compute_gene_coexpression(molecules: MoleculeCounts, gene_sets: np.ndarray) -> np.ndarray:
    """Return samples x true entries of `gene_sets`: each gene's co-expression with the rest of its set, or 0."""
    values = [compute_coexpression(sum_shared_variation(molecules, gene_mask).terms) for gene_mask in gene_sets]
    return np.nan_to_num(np.hstack([np.zeros((molecules.sample.max() + 1, 0)), *values]))
