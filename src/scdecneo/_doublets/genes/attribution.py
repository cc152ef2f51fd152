"""Attribute the change of a gene in doublets to one partner.

There is one hypothesis per partner, that it alone changes the gene, and a last one, that all change it by one factor.
Under hypothesis h, the excess over the artificial doublets determines each partner's fold change f_hk, and doublet i,
with m_ik molecules from partner k at rate r_k, has

    E[y_i] proportional to sum_k m_ik r_k f_hk

The doublets differ in m_ik, which gives a quasi-Poisson likelihood for each hypothesis. That is weak evidence for one
gene, so it is combined with two priors. The log fold change has Student's t distribution, so a small fold change in a
partner with a high rate is more probable than a large one in a partner with a low rate. The partners' prior
probabilities are fitted to all changed genes by expectation-maximization (Dempster, Laird and Rubin 1977, Journal of
the Royal Statistical Society B), so a partner that changes many genes is more likely to have changed the next one.
"""

from collections.abc import Sequence

import numpy as np

from ..._parallel.threads import split_range
from .differential_expression import DoubletComparison, SampleCounts
from .parameters import DoubletGeneThresholds

# The partner index of a gene that is attributed to no single partner.
UNATTRIBUTED = -1
_EM_ITERATIONS = 50
_GENES_PER_BLOCK = 128
_EPSILON = 1e-20


def attribute_genes(
    samples: Sequence[SampleCounts],
    comparison: DoubletComparison,
    changed_indices: np.ndarray,
    thresholds: DoubletGeneThresholds,
) -> np.ndarray:
    """Return a partner's index, or `UNATTRIBUTED`, for each tested gene.

    The genes at `changed_indices` get the partner that changes them. The others get their dominant partner, if any.
    """
    fractions = comparison.partner_expected.sum(axis=0) / comparison.counts.expected
    has_dominant = fractions.max(axis=0) >= thresholds.min_dominant_fraction
    partner_indices = np.where(has_dominant, fractions.argmax(axis=0), UNATTRIBUTED)
    partner_indices[changed_indices] = _attribute_changes(samples, comparison, changed_indices, thresholds)
    return partner_indices


def _attribute_changes(
    samples: Sequence[SampleCounts],
    comparison: DoubletComparison,
    changed_indices: np.ndarray,
    thresholds: DoubletGeneThresholds,
) -> np.ndarray:
    """Return the index of the partner whose posterior probability passes its threshold, or `UNATTRIBUTED`."""
    partner_expected = comparison.partner_expected[:, :, changed_indices].sum(axis=0)
    expected = partner_expected.sum(axis=0)
    excess = comparison.counts.sample_observed[:, changed_indices].sum(axis=0) - expected
    # Hypotheses x genes: the expected count that the hypothesis changes, and the fold change that gives `excess`.
    baseline = np.vstack([partner_expected, expected])
    fold = 1 + excess / baseline

    floored_fold = np.maximum(fold, thresholds.min_fold)
    log_prior = -2 * np.log1p((np.log(floored_fold) / thresholds.log_fold_prior_scale) ** 2 / 3)
    log_prior -= thresholds.negative_fold_penalty * np.maximum(-fold, 0)
    # The Jacobian converts the density of the log fold change into that of `excess`.
    log_prior -= np.log(floored_fold * baseline)
    log_likelihood = _compute_log_likelihoods(samples, comparison, changed_indices, np.maximum(fold, 0), thresholds)
    posterior = _fit_posterior(log_prior + log_likelihood, thresholds.common_change_prior_odds)

    # For a gene with a dominant partner, a change in all partners is equivalent to a change in that partner.
    is_dominant = partner_expected > thresholds.min_dominant_fraction * expected
    partner_posterior = posterior[:-1] + np.where(is_dominant, posterior[-1], 0)
    is_against_dominant = is_dominant.any(axis=0) & ~is_dominant
    min_posterior = np.where(is_against_dominant, thresholds.min_posterior_against_dominant, thresholds.min_posterior)
    is_attributed = partner_posterior >= min_posterior
    return np.where(is_attributed.any(axis=0), is_attributed.argmax(axis=0), UNATTRIBUTED)


def _fit_posterior(log_evidence: np.ndarray, common_change_prior_odds: float) -> np.ndarray:
    """Return hypotheses x genes posterior probabilities, fitting the partners' priors with add-one smoothing."""
    partner_count = len(log_evidence) - 1
    evidence = np.exp(log_evidence - log_evidence.max(axis=0))
    partner_priors = np.full(partner_count, 1 / partner_count)
    for _ in range(_EM_ITERATIONS):
        posterior = evidence * np.append(partner_priors, common_change_prior_odds)[:, None]
        posterior /= posterior.sum(axis=0)
        partner_priors = (posterior[:-1].sum(axis=1) + 1) / (posterior[:-1].sum() + partner_count)
    return posterior


def _compute_log_likelihoods(
    samples: Sequence[SampleCounts],
    comparison: DoubletComparison,
    changed_indices: np.ndarray,
    fold: np.ndarray,
    thresholds: DoubletGeneThresholds,
) -> np.ndarray:
    """Return hypotheses x genes quasi-log-likelihoods of the doublets' counts, conditional on each sample's total."""
    log_likelihood = np.zeros(fold.shape)
    residual_sum_of_squares = np.zeros(fold.shape)
    partner_count = len(fold) - 1
    # Hypotheses x partners x genes: f_hk.
    hypothesis_design = np.vstack([np.eye(partner_count), np.ones(partner_count)])
    partner_folds = 1 + hypothesis_design[:, :, None] * (fold[:, None] - 1)

    for sample, rates in zip(samples, comparison.partner_rates[:, :, changed_indices], strict=True):
        counts, exposure, _ = sample.weight_doublets()
        counts = counts[:, comparison.counts.gene_indices[changed_indices]].tocsc()
        background_exposure = thresholds.background_rate_fraction * exposure.sum(axis=1)[:, None]
        for block in split_range(len(changed_indices), _GENES_PER_BLOCK):
            observed = counts[:, block].toarray()
            for hypothesis, partner_fold in enumerate(partner_folds):
                mean = exposure @ (rates * partner_fold)[:, block] + background_exposure * rates[:, block].mean(axis=0)
                mean *= (observed.sum(axis=0) + _EPSILON) / mean.sum(axis=0)
                log_likelihood[hypothesis, block] += (observed * np.log(mean)).sum(axis=0)
                residual_sum_of_squares[hypothesis, block] += ((observed - mean) ** 2).sum(axis=0)

    total_observed = comparison.counts.sample_observed[:, changed_indices].sum(axis=0)
    dispersion = residual_sum_of_squares.min(axis=0) / np.maximum(total_observed, _EPSILON)
    poisson_dispersion = comparison.counts.molecule_weights.mean()
    return (log_likelihood - log_likelihood.max(axis=0)) / np.maximum(dispersion, poisson_dispersion)
