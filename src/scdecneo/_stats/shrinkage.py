"""Empirical Bayes estimates of variances, from all genes together.

A gene's sample variance ``s^2`` with ``d`` degrees of freedom has a scaled inverse chi-squared prior with ``s_0^2`` and
``d_0``, which are fitted to the moments of ``log s^2``. The moderated variance is
``(d_0 * s_0^2 + d * s^2) / (d_0 + d)``, with ``d_0 + d`` degrees of freedom (Smyth 2004, Statistical Applications in
Genetics and Molecular Biology).

The log fold change of an unchanged gene is modeled as ``Normal(0, standard_error^2 + batch_sd^2)``.
"""

import numpy as np
from scipy import special, stats

# With fewer genes no prior is fitted, or no batch SD is estimated. These minima are empirical.
_MIN_PRIOR_GENES = 10
_MIN_BATCH_GENES = 20
# The batch SD is estimated from the tenth of the genes with the smallest errors, and from at least this many.
_BATCH_GENE_COUNT = 300
# The quantile of |z| that is matched to the normal distribution. Genes that did change lie above it.
_BATCH_QUANTILE = 0.6
# The candidates for `d_0`. The prior never counts for more than 50 degrees of freedom.
_PRIOR_DOF_GRID = np.geomspace(0.2, 50, 60)
_BATCH_SD_GRID = np.linspace(0, 1.5, 301)


def shrink_variances(variance: np.ndarray, dof: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each gene's moderated variance and its degrees of freedom, given a `variance` with `dof` of them.

    The prior is downweighted for a gene whose variance is an upper outlier, to avoid a false positive.
    """
    is_valid = (dof > 0) & (variance > 0)
    if is_valid.sum() < _MIN_PRIOR_GENES:
        return variance, np.maximum(dof, 1e-3)
    half_dof = dof[is_valid] / 2
    floored_variance = np.maximum(variance[is_valid], 1e-3 * np.median(variance[is_valid]))
    log_variance = np.log(floored_variance) - special.digamma(half_dof) + np.log(half_dof)

    # Solve trigamma(d_0 / 2) = excess_variance on the grid. It is negated, as `interp` needs increasing values.
    excess_variance = log_variance.var(ddof=1) - special.polygamma(1, half_dof).mean()
    prior_dof = np.interp(-excess_variance, -special.polygamma(1, _PRIOR_DOF_GRID / 2), _PRIOR_DOF_GRID)
    prior_variance = np.exp(log_variance.mean() + special.digamma(prior_dof / 2) - np.log(prior_dof / 2))

    outlier_pvalue = special.fdtrc(np.maximum(dof, 1), prior_dof, variance / prior_variance)
    gene_prior_dof = prior_dof * np.minimum(1, outlier_pvalue * len(variance) / stats.rankdata(outlier_pvalue))
    posterior_dof = gene_prior_dof + dof
    return (gene_prior_dof * prior_variance + dof * variance) / posterior_dof, posterior_dof


def estimate_batch_sd(log_fold_change: np.ndarray, standard_error: np.ndarray) -> float:
    """Return the SD of `log_fold_change` in excess of `standard_error`, assuming that most genes are unchanged.

    Only the genes with the smallest errors are informative, and a quantile of them is robust to those that changed.
    """
    genes = np.argsort(standard_error, kind="stable")[: max(_BATCH_GENE_COUNT, len(standard_error) // 10)]
    if len(genes) < _MIN_BATCH_GENES:
        return 0.0
    absolute_z = np.abs(log_fold_change[genes]) / np.hypot(standard_error[genes], _BATCH_SD_GRID[:, None])
    observed_quantiles = np.quantile(absolute_z, _BATCH_QUANTILE, axis=1)
    expected_quantile = special.ndtri((1 + _BATCH_QUANTILE) / 2)
    return float(np.interp(-expected_quantile, -observed_quantiles, _BATCH_SD_GRID))
