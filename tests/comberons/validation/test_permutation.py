"""The permutation test of peak frequencies, against a direct simulation of the paper's steps."""

import numpy as np
from scipy import ndimage, stats

import scdecneo as sd
from scdecneo._comberons.validation.parameters import PermutationThresholds
from scdecneo._comberons.validation.permutation import compute_corrected_pvalues, simulate_null_distribution

WINDOW = 21
MAX_PEAK_RADIUS = 25


def compute_moving_average(values):
    window_coverage = ndimage.uniform_filter1d(np.ones(values.shape[-1]), WINDOW, mode="constant")
    return ndimage.uniform_filter1d(values, WINDOW, mode="constant") / window_coverage


def simulate_peak_counts(measures, n_resamples, n_realizations, rng):
    """Return, as realizations x genes, in how many of `n_resamples` random orders a gene is in the main peak."""
    n_genes = measures.shape[1]
    # The moving average is linear, so the measures can be summed before they are smoothed.
    summed_measures = (measures / measures.sum(axis=1, keepdims=True)).sum(axis=0)
    peak_counts = np.zeros((n_realizations, n_genes), dtype=int)
    for _ in range(n_resamples):
        orders = rng.permuted(np.tile(np.arange(n_genes), (n_realizations, 1)), axis=1)
        scores = compute_moving_average(compute_moving_average(summed_measures[orders]))
        summits = scores.argmax(axis=1, keepdims=True)
        is_below_cutoff = scores < scores.max(axis=1, keepdims=True) / 2
        run_ids = np.cumsum(is_below_cutoff, axis=1)
        is_in_summit_run = (run_ids == np.take_along_axis(run_ids, summits, axis=1)) & ~is_below_cutoff
        is_near_summit = np.abs(np.arange(n_genes) - summits) <= MAX_PEAK_RADIUS
        realizations, leaves = np.nonzero(is_in_summit_run & is_near_summit)
        peak_counts[realizations, orders[realizations, leaves]] += 1
    return peak_counts


def test_pvalues_agree_with_a_direct_simulation(pancreas):
    n_realizations = 400
    gene_table = sd.get.comberons(pancreas)
    measures = gene_table[["fraction", "network_enrichment"]].to_numpy(dtype=float).T
    null_counts = simulate_peak_counts(measures, 100, n_realizations, np.random.default_rng(1))
    max_null_counts = null_counts.max(axis=1, keepdims=True)

    sd.tl.permutation_test(pancreas, n_permutations=60_000)
    genes = sd.get.permutation_test(pancreas).loc[gene_table.index]
    observed_counts = (genes["frequency"] * 100).round().to_numpy()
    for column, simulated_counts in {"pvalue": null_counts, "pvalue_corrected": max_null_counts}.items():
        pvalues = genes[column].to_numpy()
        simulated_pvalues = (simulated_counts >= observed_counts).mean(axis=0)
        standard_errors = np.sqrt(pvalues * (1 - pvalues) / n_realizations)
        assert (np.abs(pvalues - simulated_pvalues) < 5 * standard_errors + 2 / n_realizations).all()
    assert genes["pvalue_corrected"].min() < 1e-7

    # The p-values of the simulated null counts are uniform or conservative.
    corrected_pvalue_by_count = sd.get.permutation_test(pancreas, table="null")["pvalue"].to_numpy()
    assert (corrected_pvalue_by_count[max_null_counts] < 0.05).mean() < 0.07
    assert (stats.binom.sf(null_counts - 1, 100, genes["chance"]) < 0.05).mean() < 0.05


def test_extreme_tail_of_the_maximum_agrees_with_a_long_simulation():
    rng = np.random.default_rng(0)
    measures = rng.random((2, 150)) ** 3
    max_counts = simulate_peak_counts(measures, 12, 10_000, rng).max(axis=1)
    normalized_measures = measures / measures.sum(axis=1, keepdims=True)
    null_distribution = simulate_null_distribution(
        normalized_measures, n_resamples=12, n_realizations=2000, method=sd.Method(), seed=0, n_jobs=1
    )
    pvalue_by_count = compute_corrected_pvalues(null_distribution, 12, PermutationThresholds())
    assert pvalue_by_count[12] < 0.01
    for count in (10, 11, 12):
        assert stats.binomtest((max_counts >= count).sum(), len(max_counts), pvalue_by_count[count]).pvalue > 1e-3
