"""The sparse kernels of the multinomial mixture, against dense reference implementations."""

import numpy as np
import pytest
from doublet_helpers import SEEDS, draw_mixtures, to_csr
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

from scdecneo._doublets import mixture


def compute_negative_log_likelihood(logits, counts, profiles):
    return -counts @ np.log(special.softmax(logits) @ profiles)


@given(SEEDS, st.integers(2, 5))
def test_fractions_reach_the_optimum_of_a_general_solver(seed, component_count):
    counts, profiles = draw_mixtures(np.random.default_rng(seed), component_count)
    fit = mixture.fit_fractions(counts, profiles[:, counts.indices])
    np.testing.assert_allclose(fit.fractions.sum(axis=1), 1)
    expected = (counts.toarray() * np.log(fit.fractions @ profiles)).sum(axis=1)
    np.testing.assert_allclose(fit.log_likelihood, expected, rtol=1e-5)
    for row_counts, log_likelihood in zip(counts.toarray(), fit.log_likelihood, strict=True):
        optimum = optimize.minimize(compute_negative_log_likelihood, np.zeros(component_count), (row_counts, profiles))
        assert log_likelihood > -optimum.fun - 0.02


@given(SEEDS, st.integers(2, 4))
def test_split_counts_follow_bayes_rule(seed, component_count):
    rng = np.random.default_rng(seed)
    counts, profiles = draw_mixtures(rng, component_count)
    fractions = rng.dirichlet(np.ones(component_count), 4)
    components = mixture.split_counts(counts, profiles[:, counts.indices].astype(np.float32), fractions)
    for index, component_counts in enumerate(components):
        expected = counts.toarray() * np.outer(fractions[:, index], profiles[index]) / (fractions @ profiles)
        np.testing.assert_allclose(component_counts.toarray(), expected, rtol=1e-4, atol=1e-6)


@given(SEEDS)
def test_entry_rates_match_the_dense_product(seed):
    rng = np.random.default_rng(seed)
    counts = to_csr(rng.poisson(0.5, (6, 40)))
    intercept = rng.normal(-8, 1, 40)
    loadings = rng.normal(0, 0.3, (40, 3))
    coordinates = rng.normal(size=(6, 3))
    expected = np.exp(intercept + coordinates @ loadings.T)[counts.nonzero()]
    actual = mixture.compute_entry_rates(counts, intercept, loadings, coordinates)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("depth", [100, 3000, 200_000])
def test_poisson_divergence_matches_simulation(depth):
    rng = np.random.default_rng(0)
    profiles = rng.dirichlet(np.full(1000, 0.3), 2)
    fractions = np.array([[0.3, 0.7]])
    means = depth * fractions @ profiles
    counts = rng.poisson(means, (1500, 1000))
    expected = special.kl_div(counts, means).sum(axis=1).mean()
    [divergence] = mixture.compute_poisson_divergence(np.array([depth]), fractions, profiles)
    assert divergence == pytest.approx(expected, rel=0.01)
