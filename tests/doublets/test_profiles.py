import numpy as np
from sklearn.linear_model import PoissonRegressor

from scdecneo._doublets.parameters import ProfileParameters
from scdecneo._doublets.profiles import fit_poisson_regression


def test_poisson_regression_matches_scikit_learn():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(200, 3))
    depths = rng.lognormal(7, 0.4, 200)
    counts = rng.poisson(depths[:, None] * np.exp(rng.uniform(-8, -3, 6) + states @ rng.normal(0, 0.6, (3, 6))))
    ridge_penalty = ProfileParameters().ridge_penalty
    coefficients = fit_poisson_regression(counts, states, depths, ridge_penalty)
    for gene_counts, gene_coefficients in zip(counts.T, coefficients, strict=True):
        model = PoissonRegressor(alpha=ridge_penalty / depths.sum(), solver="newton-cholesky", tol=1e-10)
        model.fit(states, gene_counts / depths, sample_weight=depths)
        np.testing.assert_allclose(gene_coefficients, [model.intercept_, *model.coef_], atol=2e-3)
