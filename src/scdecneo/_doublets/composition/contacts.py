"""Test which cell types occur together in multiplets more often than in random sets of singlets.

Real and null multiplets are stratified by sample, by number of types and, for pairs, by evidence. In a stratum with n
real and m null multiplets, where the smoothed fraction p of the null ones contains both types, the real count has::

    mean = n p,    variance = n p (1 - p) (1 + n / (m + 1))

The variance has a further term for the sampling error of the types' abundances. The test is quasi-Poisson: with the
dispersion d = variance / mean of the sum over strata, ``count / d ~ Poisson(mean / d)``.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from .parameters import ContactParameters

# The stratum of multiplets with fewer than two types.
_NO_STRATUM = -1
# The geometric mean of the depths of one and of two cells, relative to one cell.
_HOMOTYPIC_DEPTH_RATIO = np.sqrt(2)


class MultipletCalls(NamedTuple):
    """The called types of real or null multiplets."""

    # Rows x types.
    type_mask: np.ndarray
    # The log-likelihood per molecule that the second type adds.
    evidence: np.ndarray
    samples: np.ndarray
    # Whether the row has one type, and the depth of two cells.
    is_homotypic: np.ndarray


class PairCounts(NamedTuple):
    """Samples x types x types: the number of multiplets with both types, and its null mean and variance.

    The diagonal counts homotypic multiplets.
    """

    observed: np.ndarray
    expected: np.ndarray
    variance: np.ndarray

    def compute_pvalues(self) -> np.ndarray:
        """Return types x types one-sided p-values of the counts summed over samples."""
        observed = self.observed.sum(axis=0)
        expected = self.expected.sum(axis=0)
        variance = self.variance.sum(axis=0)
        dispersion = np.maximum(variance / np.maximum(expected, 1e-12), 1e-12)
        upper_tail = gammainc(np.maximum(observed, 1) / dispersion, expected / dispersion)
        return np.where((observed > 0) & (variance > 1e-9), upper_tail, 1.0)


class _Stratum(NamedTuple):
    """Masks of the real and null multiplets that are compared, and the number of cells that each is taken to have."""

    real_mask: np.ndarray
    null_mask: np.ndarray
    cell_count: int
    counts_homotypic: bool


def draw_null_multiplets(
    singlet_samples: np.ndarray,
    singlet_weights: np.ndarray,
    multiplet_samples: np.ndarray,
    multiplet_sizes: np.ndarray,
    rng: np.random.Generator,
    parameters: ContactParameters,
) -> np.ndarray:
    """Draw rows of singlet indices, padded with -1, with the samples and numbers of cells of the real multiplets."""
    real_count = len(multiplet_samples)
    null_count = np.clip(
        parameters.null_multiplets_per_real * real_count, parameters.min_null_multiplets, parameters.max_null_multiplets
    )
    max_size = multiplet_sizes.max()
    blocks = []
    for sample in np.unique(multiplet_samples):
        candidates = np.flatnonzero(singlet_samples == sample)
        sample_sizes = multiplet_sizes[multiplet_samples == sample]
        row_count = max(round(null_count * len(sample_sizes) / real_count), parameters.min_null_multiplets_per_sample)
        probabilities = singlet_weights[candidates] / singlet_weights[candidates].sum()
        indices = rng.choice(candidates, (row_count, max_size), p=probabilities)
        sizes = rng.choice(sample_sizes, (row_count, 1))
        blocks.append(np.where(np.arange(max_size) < sizes, indices, -1))
    return np.vstack(blocks)


def count_pairs(
    real: MultipletCalls, null: MultipletCalls, singlet_counts: np.ndarray, parameters: ContactParameters
) -> PairCounts:
    """Count each pair of types in the `real` multiplets and under the `null`. `singlet_counts` is samples x types."""
    sample_count, type_count = singlet_counts.shape
    bin_count = parameters.evidence_bin_count
    pair_evidence = real.evidence[real.type_mask.sum(axis=1) == 2]
    bin_edges = np.quantile(pair_evidence, np.arange(1, bin_count) / bin_count) if len(pair_evidence) else np.zeros(0)
    real_strata = _assign_strata(real, bin_edges, bin_count)
    null_strata = _assign_strata(null, bin_edges, bin_count)

    shape = (sample_count, type_count, type_count)
    counts = PairCounts(observed=np.zeros(shape), expected=np.zeros(shape), variance=np.zeros(shape))
    for sample in np.unique(real.samples):
        binomial_variance = np.zeros((type_count, type_count))
        for stratum in _iter_strata(real, null, real_strata, null_strata, sample):
            real_count = stratum.real_mask.sum()
            probability = _estimate_null_probability(null, stratum, bin_count)
            stratum_variance = real_count * probability * (1 - probability)
            counts.observed[sample] += _count_cooccurrences(real, stratum.real_mask, stratum.counts_homotypic)
            counts.expected[sample] += real_count * probability
            counts.variance[sample] += stratum_variance * (1 + real_count / (stratum.null_mask.sum() + 1))
            binomial_variance += stratum_variance
        # The abundances of the types are estimated from a finite number of singlets.
        abundance_variance = 1 / np.maximum(singlet_counts[sample], 1)
        pair_abundance_variance = np.add.outer(abundance_variance, abundance_variance)
        counts.variance[sample] += binomial_variance**2 * pair_abundance_variance * (1 + np.eye(type_count))
    return counts


def _assign_strata(calls: MultipletCalls, bin_edges: np.ndarray, bin_count: int) -> np.ndarray:
    """Return each row's stratum: the bin of its evidence for two types, and one per number of types above two.

    A doublet caller detects a strong mixture more often than a weak one. Without the bins, that selection would be
    mistaken for a preference between types.
    """
    type_counts = calls.type_mask.sum(axis=1)
    evidence_bins = bin_edges.searchsorted(calls.evidence)
    return np.select([type_counts < 2, type_counts == 2], [_NO_STRATUM, evidence_bins], bin_count + type_counts)


def _iter_strata(
    real: MultipletCalls, null: MultipletCalls, real_strata: np.ndarray, null_strata: np.ndarray, sample: int
) -> Iterator[_Stratum]:
    """Yield the heterotypic strata of `sample`, then all of its multiplets, among which homotypic ones are counted."""
    real_in_sample = real.samples == sample
    null_in_sample = null.samples == sample
    for stratum in np.unique(real_strata[real_in_sample & (real_strata != _NO_STRATUM)]):
        real_mask = real_in_sample & (real_strata == stratum)
        null_mask = null_in_sample & (null_strata == stratum)
        yield _Stratum(real_mask, null_mask, cell_count=real.type_mask[real_mask][0].sum(), counts_homotypic=False)
    yield _Stratum(real_in_sample, null_in_sample, cell_count=2, counts_homotypic=True)


def _count_cooccurrences(calls: MultipletCalls, row_mask: np.ndarray, counts_homotypic: bool) -> np.ndarray:
    """Return types x types counts of the rows in `row_mask`: only the diagonal, or only the entries off it."""
    type_mask = calls.type_mask[row_mask & calls.is_homotypic if counts_homotypic else row_mask]
    is_counted = np.eye(type_mask.shape[1], dtype=bool) == counts_homotypic
    return np.where(is_counted, type_mask.T.astype(float) @ type_mask, 0)


def _estimate_null_probability(null: MultipletCalls, stratum: _Stratum, bin_count: int) -> np.ndarray:
    """Return the fraction of the stratum's null multiplets with each pair, shrunk toward a uniform distribution."""
    type_count = null.type_mask.shape[1]
    uniform_probability = stratum.cell_count * (stratum.cell_count - 1) / (type_count * (type_count - 1))
    if stratum.counts_homotypic:
        uniform_probability /= 2
    is_counted = np.eye(type_count, dtype=bool) == stratum.counts_homotypic
    # Half a null multiplet per pair and sample, so that a pair that was never drawn has a positive probability.
    prior_count = type_count * (type_count - 1) / (4 * bin_count)
    pseudocounts = np.where(is_counted, prior_count * uniform_probability, 0)
    null_counts = _count_cooccurrences(null, stratum.null_mask, stratum.counts_homotypic)
    return (null_counts + pseudocounts) / (stratum.null_mask.sum() + prior_count)


def add_misclassified_counts(
    counts: PairCounts, true_mask: np.ndarray, called_mask: np.ndarray, parameters: ContactParameters
) -> PairCounts:
    """Add to each pair's null mean and variance the excess multiplets of enriched pairs that are misclassified as it.

    `true_mask` and `called_mask` (rows x types) are the types of the null multiplets, which give the error rates.
    """
    excess = (counts.observed - counts.expected).sum(axis=0)
    misclassified = np.zeros(excess.shape)
    is_enriched = np.triu(counts.compute_pvalues() < parameters.max_enriched_pvalue, 1)
    for first, second in np.argwhere(is_enriched):
        is_pair = true_mask[:, first] & true_mask[:, second] & (true_mask.sum(axis=1) == 2)
        pair_count = max(is_pair.sum(), 1)
        wrong_calls = called_mask[is_pair & (called_mask != true_mask).any(axis=1)]
        error_rates = wrong_calls.T.astype(float) @ wrong_calls / pair_count
        np.fill_diagonal(error_rates, wrong_calls[wrong_calls.sum(axis=1) == 1].sum(axis=0) / pair_count)
        error_rates[first, second] = 0
        error_rates[second, first] = 0
        misclassified += parameters.error_rate_multiplier * excess[first, second] * error_rates
    sample_sizes = counts.expected.sum(axis=(1, 2), keepdims=True)
    per_sample = misclassified * sample_sizes / max(sample_sizes.sum(), 1e-12)
    return PairCounts(counts.observed, counts.expected + per_sample, counts.variance + per_sample)


def detect_homotypic_multiplets(
    type_mask: np.ndarray, row_depths: np.ndarray, median_type_depths: np.ndarray, parameters: ContactParameters
) -> np.ndarray:
    """Return the mask of the rows with one type and the depth of two of its cells.

    It is all False unless the depths of the rows with two types are additive.
    """
    type_counts = type_mask.sum(axis=1)
    expected_depths = type_mask @ median_type_depths
    is_pair = type_counts == 2
    if is_pair.sum() < parameters.min_heterotypic_pairs:
        return np.zeros(len(row_depths), dtype=bool)
    additivity = np.median((row_depths / np.maximum(expected_depths, 1))[is_pair])
    if additivity < parameters.min_depth_additivity:
        return np.zeros(len(row_depths), dtype=bool)
    return (type_counts == 1) & (row_depths > _HOMOTYPIC_DEPTH_RATIO * additivity * expected_depths)
