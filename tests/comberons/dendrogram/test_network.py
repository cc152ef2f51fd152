"""Differential expression and network enrichment, against scipy and sets of edges."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats

from scdecneo import Method
from scdecneo._comberons.dendrogram import network
from scdecneo._comberons.resampling import Design, draw_resamples, make_design
from scdecneo._stats.sums import add_rows

rngs = st.integers(0, 10_000).map(np.random.default_rng)


@pytest.mark.parametrize("pseudo_samples", ["all", "target"])
def test_differential_expression_equals_scipy(pseudo_samples):
    rng = np.random.default_rng(0)
    values = rng.poisson(0.8, (160, 12)).astype(np.float32)
    target_mask = np.arange(160) % 3 == 0
    design = make_design(np.arange(160) % 2, target_mask, Method(pseudo_samples=pseudo_samples), rng, np.sort)
    sums = np.zeros((design.n_strata, 12, 3))
    add_rows(sparse.csr_array(values), design.stratum, sums)
    t_statistics = network.compute_t_statistics(sums, design)
    z_scores = network.compute_rank_sum_statistics([sparse.csc_array(values)], np.arange(12), design.stratum, design, 1)
    assert design.n_units == 4
    for unit, pool in enumerate(design.pool_of_unit):
        target_values = values[design.stratum == unit]
        background_values = values[design.stratum == design.n_units + pool]
        expected_t = stats.ttest_ind(target_values, background_values).statistic
        np.testing.assert_allclose(t_statistics[unit], expected_t, atol=1e-4)
        expected_pvalues = stats.mannwhitneyu(
            target_values, background_values, alternative="greater", use_continuity=False, method="asymptotic"
        ).pvalue
        np.testing.assert_allclose(stats.norm.sf(z_scores[unit]), expected_pvalues, atol=1e-5)


@pytest.mark.parametrize("ranking", ["rank", "pvalue"])
@given(rng=rngs)
def test_top_genes_are_upregulated_and_never_padded(ranking, rng):
    t_statistics = rng.normal(2.5, 3, (5, 60))
    design = Design(np.repeat(np.arange(10), 30), np.arange(5), np.arange(5))
    sample_counts = draw_resamples(5, 4, rng)
    pvalues = stats.t.sf(t_statistics, 58)
    sort_keys = stats.rankdata(-t_statistics, axis=1) if ranking == "rank" else pvalues
    sort_keys = np.where(2 * pvalues < 1e-3, sort_keys, np.inf)
    for n_top_genes in (5, 1000):
        method = Method(n_top_genes=n_top_genes, de_ranking=ranking)
        top_masks = network.select_top_genes(t_statistics, design, sample_counts, method)
        for top_mask, counts in zip(top_masks, sample_counts, strict=True):
            median_keys = np.median(np.repeat(sort_keys, counts, axis=0), axis=0)
            assert top_mask.sum() == min(n_top_genes, np.isfinite(median_keys).sum())
            assert median_keys[top_mask].max(initial=0) <= median_keys[~top_mask].min(initial=np.inf)


@given(rng=rngs)
def test_network_enrichment_equals_a_binomial_test_of_edge_counts(rng):
    endpoints = rng.integers(30, size=(2, 120))
    edges = {frozenset(edge) for edge in endpoints.T.tolist() if edge[0] != edge[1]}
    top_mask = rng.random((1, 20)) < 0.3
    top_genes = set(np.flatnonzero(top_mask[0]))
    probability = sum(bool(edge & top_genes) for edge in edges) / len(edges)
    neighbor_sets = [{node for edge in edges if gene in edge for node in edge - {gene}} for gene in range(20)]
    top_neighbor_counts = np.array([len(neighbors & top_genes) for neighbors in neighbor_sets])
    degrees = [len(neighbors) for neighbors in neighbor_sets]
    expected = -np.log10(stats.binom.sf(top_neighbor_counts - 1, degrees, probability))
    gene_network = network.GeneNetwork.from_edge_list(*endpoints, 30)
    enrichment = network.compute_network_enrichment(gene_network, top_mask, np.arange(20))
    np.testing.assert_allclose(enrichment[0], expected, atol=1e-6)


def test_enrichment_is_finite_where_the_binomial_tail_underflows():
    expected = -special.logsumexp(stats.binom.logpmf(np.arange(900, 1001), 1000, 0.01)) / np.log(10)
    actual = network.compute_neg_log10_binomial_tail(np.array([900]), np.array([1000]), np.array([0.01]))
    assert actual == pytest.approx(expected)
