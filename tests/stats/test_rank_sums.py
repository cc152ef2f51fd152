"""The Wilcoxon-Mann-Whitney z, against `scipy.stats.mannwhitneyu`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from scdecneo._stats.rank_sums import compute_rank_sum_z
from scdecneo._stats.sums import add_rows

rngs = st.integers(0, 10_000).map(np.random.default_rng)
group_sizes = st.integers(2, 60)


def sum_ranks(first_values, second_values, rank_shift=0.0):
    """Return the sums of `add_rows` over the joint midranks minus `rank_shift`, as 2 x genes x 3."""
    ranks = stats.rankdata(np.vstack([first_values, second_values]), axis=0) - rank_shift
    group_of_cell = np.repeat([0, 1], [len(first_values), len(second_values)])
    sums = np.zeros((2, ranks.shape[1], 3))
    add_rows(sparse.csr_array(ranks, dtype=np.float32), group_of_cell, sums)
    return sums


def simulate_counts(rng, first_count, second_count):
    """Return the counts of two groups, with many ties in the first genes. No gene is constant."""
    means = np.geomspace(0.1, 100, 8)
    first_values = rng.poisson(means * rng.lognormal(0, 0.3, 8), (first_count, 8))
    second_values = rng.poisson(means, (second_count, 8))
    second_values[0] = second_values[1] + 1
    return first_values, second_values


@pytest.mark.parametrize("continuity_correction", [0.0, 0.5])
@given(rng=rngs, first_count=group_sizes, second_count=group_sizes)
def test_z_equals_scipy(continuity_correction, rng, first_count, second_count):
    first_values, second_values = simulate_counts(rng, first_count, second_count)
    sums = sum_ranks(first_values, second_values)
    z_scores = compute_rank_sum_z(*sums, first_count, second_count, continuity_correction)
    expected = stats.mannwhitneyu(
        first_values, second_values, use_continuity=continuity_correction > 0, method="asymptotic"
    )
    np.testing.assert_allclose(2 * stats.norm.sf(np.abs(z_scores)), expected.pvalue, rtol=1e-8)
    excess = expected.statistic - first_count * second_count / 2
    np.testing.assert_array_equal(
        np.sign(z_scores), np.where(np.abs(excess) > continuity_correction, np.sign(excess), 0)
    )


@given(rng=rngs, first_count=group_sizes, second_count=group_sizes)
def test_z_is_invariant_to_a_shift_of_the_ranks(rng, first_count, second_count):
    groups = simulate_counts(rng, first_count, second_count)
    expected = compute_rank_sum_z(*sum_ranks(*groups), first_count, second_count)
    shifted_sums = sum_ranks(*groups, rank_shift=rng.integers(0, 100, 8) / 2)
    np.testing.assert_allclose(compute_rank_sum_z(*shifted_sums, first_count, second_count), expected, atol=1e-9)


def test_group_sizes_broadcast_over_comparisons():
    rng = np.random.default_rng(0)
    cell_counts = np.array([[5, 40], [30, 7], [12, 12]])
    sums = np.array([sum_ranks(*simulate_counts(rng, *counts)) for counts in cell_counts])
    expected = [compute_rank_sum_z(*sums[index], *cell_counts[index]) for index in range(3)]
    z_scores = compute_rank_sum_z(sums[:, 0], sums[:, 1], cell_counts[:, [0]], cell_counts[:, [1]])
    np.testing.assert_allclose(z_scores, expected)


def test_z_of_a_constant_gene_is_zero():
    sums = sum_ranks(np.zeros((7, 1)), np.zeros((12, 1)))
    assert compute_rank_sum_z(*sums, 7, 12).tolist() == [0]
