import numpy as np
import pytest
from doublet_helpers import SEEDS, CellSimulator, draw_mixtures, to_csr
from hypothesis import given

from scdecneo._doublets.composition.deconvolution import MultipletDeconvolver
from scdecneo._doublets.composition.elimination import _compute_fisher_information, eliminate_types
from scdecneo._doublets.mixture import fit_fractions

SINGLET_TYPES = np.repeat([0, 1, 2], 12)


@given(SEEDS)
def test_each_step_equals_a_fit_of_the_remaining_types(seed):
    counts, profiles = draw_mixtures(np.random.default_rng(seed), 4)
    path = eliminate_types(counts, profiles[:, counts.indices], np.zeros(4), max_types=5)
    for row, types in enumerate(path.types):
        row_counts = counts[[row]]
        fits = [fit_fractions(row_counts, profiles[types[:size]][:, row_counts.indices]) for size in range(1, 5)]
        expected_gains = np.diff([fit.log_likelihood[0] for fit in fits]).clip(0)
        np.testing.assert_allclose(path.log_likelihood_gains[row], expected_gains, atol=0.05)
        np.testing.assert_allclose(path.fractions[row, 1, :2], fits[1].fractions[0], atol=5e-3)


@given(SEEDS)
def test_fisher_information_matches_the_dense_formula(seed):
    counts, profiles = draw_mixtures(np.random.default_rng(seed), 4)
    rates = np.ascontiguousarray(profiles[:, counts.indices], np.float32)
    mixture_rates = 0.25 * profiles.sum(axis=0)
    expected = [(profiles * row_counts / mixture_rates**2) @ profiles.T for row_counts in counts.toarray()]
    actual = _compute_fisher_information(counts.indptr, counts.data, rates, np.full((4, 4), 0.25))
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.fixture(scope="module")
def deconvolver():
    simulator = CellSimulator()
    singlets = to_csr(np.vstack([simulator.draw_counts(cell_type, 12) for cell_type in "ABC"]))
    doublets = singlets[:12] + singlets[12:24]
    return MultipletDeconvolver(singlets, SINGLET_TYPES, doublets, np.random.default_rng(0), 1)


@pytest.mark.parametrize("padded_indices", [(0, 13, -1), (1, 2, -1), (3, 14, 30)])
def test_summed_singlets_are_held_out_of_the_reference(deconvolver, padded_indices):
    type_mixture = deconvolver._mixture
    weighted_singlets = type_mixture._weighted_singlets.toarray()
    type_totals = type_mixture._state_profiles * type_mixture._state_sizes[:, None]
    singlet_indices = [index for index in padded_indices if index >= 0]
    for index in singlet_indices:
        type_totals[SINGLET_TYPES[index]] -= weighted_singlets[index] * type_mixture._singlet_depth_caps[index]
    held_out_profiles = type_totals / type_totals.sum(axis=1, keepdims=True)
    counts = to_csr(weighted_singlets[singlet_indices].sum(axis=0, keepdims=True))
    expected = eliminate_types(counts, held_out_profiles[:, counts.indices], np.zeros(3), max_types=5)
    actual = type_mixture.fit_sums(np.array([padded_indices]))
    np.testing.assert_allclose(actual.log_likelihood_gains, expected.log_likelihood_gains, rtol=1e-3, atol=0.02)
    [type_mask] = deconvolver.classify_sums(np.array([padded_indices])).type_mask
    assert np.flatnonzero(type_mask).tolist() == sorted(set(SINGLET_TYPES[singlet_indices]))
