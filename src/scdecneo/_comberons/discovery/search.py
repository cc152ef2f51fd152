"""Programs as fixed points of a thresholded power iteration, and the evidence for each."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._parallel.threads import kernel
from .correlation import correlate_with_score
from .gene_selection import GeneSelection
from .parameters import DiscoveryParameters

# Numerical settings of the iteration. Damping stops two genes from exchanging their weights at every step; pruning
# keeps the weights sparse; two results with a cosine above `SAME_POINT_COSINE` are one fixed point.
DAMPING = 0.3
MIN_RELATIVE_WEIGHT = 0.05
CONVERGED_COSINE = 0.998
SAME_POINT_COSINE = 0.9
# A program's height is the mean of its top correlations, so that a single pair of duplicate genes does not set it.
TOP_GENE_COUNT = 3
# Comberons come from this search and from the dendrogram's main peak, so a q-value has a Bonferroni factor of 2.
SEARCH_COUNT = 2


class Program(NamedTuple):
    """A fixed point: unit `weights` on the modeled genes, and each gene's `correlation` with its score."""

    weights: np.ndarray
    correlation: np.ndarray
    resolution: float
    log_evidence: float


@kernel
def compute_height(values: np.ndarray) -> float:
    """Return the mean of the `TOP_GENE_COUNT` largest positive values, padded with zeros."""
    top = np.zeros(TOP_GENE_COUNT)
    minimum = 0.0
    for value in values:
        if value > minimum:
            top[top.argmin()] = value
            minimum = top.min()
    return top.mean()


@partial(kernel, fastmath=True)
def refine_weights(
    correlations: np.ndarray,
    weights: np.ndarray,
    cell_count: float,
    log_odds: np.ndarray,
    resolution: float,
    max_iterations: int,
) -> np.ndarray:
    """Iterate w_g <- max(r_g - resolution * height, 0) * sigmoid(n r_g^2 / 2 + log_odds_g), and normalize.

    r_g is the gene's correlation with the score of the other genes. The first factor is the soft threshold of sparse
    principal components (Witten, Tibshirani and Hastie 2009, Biostatistics 10:515), relative to the program's height so
    that it does not change with n. The second is the posterior probability that r_g is not noise.
    """
    for _ in range(max_iterations):
        correlation = correlate_with_score(correlations, weights)
        threshold = resolution * compute_height(correlation)
        updated = np.zeros_like(weights)
        for gene in range(len(weights)):
            value = correlation[gene]
            if value > threshold:
                updated[gene] = (value - threshold) / (1 + np.exp(-cell_count * value * value / 2 - log_odds[gene]))
        updated /= np.float32(np.sqrt((updated * updated).sum()) + 1e-12)
        cosine = (updated * weights).sum()
        updated += np.float32(DAMPING) * weights
        cutoff = MIN_RELATIVE_WEIGHT * updated.max()
        for gene in range(len(weights)):
            if updated[gene] < cutoff:
                updated[gene] = 0
        weights = updated / np.float32(np.sqrt((updated * updated).sum()) + 1e-12)
        if cosine > CONVERGED_COSINE:
            break
    return weights


@kernel
def compute_log_evidence(
    correlations: np.ndarray,
    ranked_genes: np.ndarray,
    cell_count: float,
    log_prior: np.ndarray,
    null_correlation: float,
) -> float:
    """Return the largest log ratio of prior to p-value among the leading subsets of `ranked_genes`.

    The sum of k unrelated standardized genes has a variance ratio v with n v ~ chi-squared(n), so its p-value is about
    exp(-n (v - 1 - log v) / 2) / (sqrt(pi n) (v - 1)). A set has the prior k! prod(prior_g) / (k (k + 1)), which sums
    to less than 1 over all sets. By the weighted Bonferroni inequality (Genovese, Roeder and Wasserman 2006, Biometrika
    93:509), noise reaches a log evidence of E in any set with a probability below exp(-E), however it was searched for.
    """
    best = -np.inf
    total = 0.0
    log_set_prior = 0.0
    for index, gene in enumerate(ranked_genes):
        size = index + 1
        total += 1
        for other in ranked_genes[:index]:
            total += 2 * correlations[gene, other]
        log_set_prior += log_prior[gene] + math.log(size)
        ratio = max(total / size / (1 + index * null_correlation), 1.0)
        exponent = cell_count / 2 * (ratio - 1 - math.log(ratio))
        prefactor = max(math.sqrt(math.pi * cell_count) * (ratio - 1), 1.0)
        if size > 1:
            best = max(best, exponent + math.log(prefactor) + log_set_prior - math.log(size * (size + 1)))
    return best


def compute_qvalue(log_evidence: float) -> float:
    """Return a bound on the probability that noise gives any comberon with `log_evidence`. It is never 0."""
    return float(np.clip(SEARCH_COUNT * np.exp(-max(log_evidence, 0)), np.finfo(float).tiny, 1))


def compute_log_odds(selection: GeneSelection, parameters: DiscoveryParameters) -> np.ndarray:
    """Return each modeled gene's prior log odds of having weight in a program."""
    return (selection.log_prior + np.log(parameters.prior_program_size)).astype(np.float32)


def find_programs(
    correlations: np.ndarray, cell_count: float, selection: GeneSelection, parameters: DiscoveryParameters
) -> list[Program]:
    """Return the significant fixed points at every resolution, the strongest first.

    The search starts from each gene of interest at the finest resolution, and each result starts the next coarser one.
    """
    log_odds = compute_log_odds(selection, parameters)
    points = _refine_seeds(correlations, cell_count, selection, parameters)
    programs = []
    for resolution in sorted(parameters.resolutions, reverse=True):
        settings = (cell_count, log_odds, resolution, parameters.max_iterations)
        points = [refine_weights(correlations, weights, *settings) for weights in points]
        points = [points[index] for index in select_distinct(points, SAME_POINT_COSINE)]
        for weights in points:
            correlation = correlate_with_score(correlations, weights)
            # A program with a large share of the counts inflates the cell's size, so all other genes fall together.
            if np.median(correlation) > parameters.max_median_share * compute_height(correlation):
                continue
            log_posterior = cell_count * np.maximum(correlation, 0) ** 2 / 2 + selection.log_prior
            ranked = rank_largest(log_posterior, parameters.program_size)
            evidence = compute_log_evidence(
                correlations, ranked, cell_count, selection.log_prior, parameters.null_correlation
            )
            if compute_qvalue(evidence) < parameters.max_qvalue:
                programs.append(Program(weights, correlation, resolution, evidence))
    return sorted(programs, key=lambda program: -program.log_evidence)


def _refine_seeds(
    correlations: np.ndarray, cell_count: float, selection: GeneSelection, parameters: DiscoveryParameters
) -> list[np.ndarray]:
    """Refine each gene of interest with its closest partners, unless it already leads an earlier result."""
    log_odds = compute_log_odds(selection, parameters)
    interest_count = selection.interest_count
    partner_count = min(max(round(parameters.prior_program_size), 1), len(correlations) - 1)
    log_posterior = np.float32(cell_count / 2) * np.maximum(correlations[:interest_count], 0) ** 2 + log_odds
    np.fill_diagonal(log_posterior, -np.inf)
    partners = np.argpartition(-log_posterior, partner_count - 1, axis=1)[:, :partner_count]
    strength = np.take_along_axis(log_posterior, partners, axis=1).sum(axis=1) + log_odds[:interest_count]
    settings = (cell_count, log_odds, max(parameters.resolutions), parameters.max_iterations)
    is_covered = np.zeros(interest_count, dtype=bool)
    points = []
    for gene in np.argsort(-strength, kind="stable"):
        if is_covered[gene]:
            continue
        weights = np.zeros(len(correlations), dtype=np.float32)
        weights[partners[gene]] = np.maximum(correlations[gene, partners[gene]], 1e-6)
        weights[gene] = np.linalg.norm(weights)
        weights = refine_weights(correlations, weights / np.linalg.norm(weights), *settings)
        is_covered |= weights[:interest_count] > weights.max() / 2
        points.append(weights)
    return points


def rank_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` largest values, in descending order."""
    indices = np.sort(np.argpartition(-values, count)[:count]) if count < len(values) else np.arange(len(values))
    return indices[np.argsort(-values[indices], kind="stable")]


def select_distinct(vectors: list[np.ndarray], max_cosine: float) -> list[int]:
    """Return the indices of the unit vectors whose cosine with every earlier selected one is below `max_cosine`."""
    if not vectors:
        return []
    stacked = np.array(vectors)
    cosines = stacked @ stacked.T
    selected: list[int] = []
    for index in range(len(vectors)):
        if (cosines[index, selected] < max_cosine).all():
            selected.append(index)
    return selected
