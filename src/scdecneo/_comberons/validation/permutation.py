"""The permutation test of bootstrap frequencies against random leaf orders.

One realization of the null scores ``B`` independent random leaf orders, as many as there are bootstrap resamples. If
gene ``g`` is in the main peak of a random order with probability ``p_g``, its count is::

    K_g ~ Binomial(B, p_g)

Estimating ``p_g`` takes far fewer permutations than simulating the tail of ``K_g`` would.

The corrected p-value of a count ``k`` is ``P(max_g K_g >= k)``, which controls the family-wise error rate. It is the
fraction of realizations that reach ``k``, if enough of them do. Further in the tail, two genes rarely reach ``k`` in
the same realization, so the genes are treated as independent::

    P(max_g K_g >= k) = 1 - prod_g (1 - P(K_g >= k))

References
----------
Westfall and Young (1993), Resampling-Based Multiple Testing, Wiley: the correction by the maximum statistic.
"""

from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ..._parallel.threads import map_in_threads, split_range
from ..._stats.multiple_testing import is_significant
from ..dendrogram.measures import scale_measures
from ..dendrogram.scoring import compute_main_peak_masks, compute_scores
from ..parameters import Method
from ..resampling import get_resample_rows
from ..result import Comberons
from .parameters import PermutationThresholds
from .result import PermutationTest

_LEAVES_PER_TASK = 500_000
# Keeps log(1 - p) finite.
_MAX_PROBABILITY = 1 - 1e-16


class NullDistribution(NamedTuple):
    """The result of scoring random leaf orders."""

    # Each gene's probability of being in the main peak.
    peak_probabilities: np.ndarray
    # The largest count of any gene, in each realization.
    max_counts: np.ndarray


class _BlockCounts(NamedTuple):
    """The counts of one block of realizations."""

    total_by_gene: np.ndarray
    max_by_realization: np.ndarray


def run_permutation_test(comberons: Comberons, n_permutations: int, seed: int, n_jobs: int | None) -> PermutationTest:
    """Test each gene's count in the main peak of the resamples against at least `n_permutations` random orders."""
    thresholds = PermutationThresholds()
    analysis = comberons.analysis
    method = comberons.method
    in_peak = get_resample_rows(mark_truncated_peaks(comberons.calls.scores, analysis.orders, method))
    n_resamples = len(in_peak)
    counts = in_peak.sum(axis=0)

    measures = scale_measures(analysis.measures, method, analysis.excluded_measures)[0]
    n_realizations = (n_permutations + n_resamples - 1) // n_resamples
    null = simulate_null_distribution(measures, n_resamples, n_realizations, method, seed, n_jobs)
    corrected_pvalue_by_count = compute_corrected_pvalues(null, n_resamples, thresholds)
    corrected_pvalues = corrected_pvalue_by_count[counts]

    supported = comberons.is_supported()
    gene_table = pd.DataFrame(
        {
            "symbol": comberons.genes.symbols,
            "frequency": counts / n_resamples,
            "chance": null.peak_probabilities,
            "pvalue": stats.binom.sf(counts - 1, n_resamples, null.peak_probabilities),
            "pvalue_corrected": corrected_pvalues,
            "supported": supported,
            "significant": is_significant(corrected_pvalues, supported),
        },
        index=comberons.genes.names,
    )
    null_table = pd.DataFrame(
        {
            "frequency": np.arange(n_resamples + 1) / n_resamples,
            "n_simulated": np.bincount(null.max_counts, minlength=n_resamples + 1),
            "pvalue": corrected_pvalue_by_count,
        }
    )
    return PermutationTest(
        params={"n_permutations": n_permutations, "rng": seed, "thresholds": asdict(thresholds)},
        table=gene_table.sort_values(["pvalue_corrected", "pvalue"]),
        null=null_table,
    )


def mark_truncated_peaks(scores: np.ndarray, orders: np.ndarray, method: Method) -> np.ndarray:
    """Return the orders x genes mask of each main peak, within ``method.peak_distance // 2`` leaves of its summit.

    The score along a random order is nearly constant, so without truncation its peak would hold every gene.
    """
    return compute_main_peak_masks(
        np.asarray(scores, dtype=np.float64), orders, method.peak_cutoff, method.peak_distance // 2
    )


def simulate_null_distribution(
    measures: np.ndarray, n_resamples: int, n_realizations: int, method: Method, seed: int, n_jobs: int | None
) -> NullDistribution:
    """Score `n_realizations` sets of `n_resamples` random orders of the scaled measures x genes `measures`."""
    n_genes = measures.shape[1]

    def simulate_block(block: slice) -> _BlockCounts:
        block_size = block.stop - block.start
        rng = np.random.default_rng([seed, block.start])
        # Permuting is several times faster on pointer-sized integers, so the conversion to int16 comes after it.
        orders = np.tile(np.arange(n_genes), (block_size * n_resamples, 1))
        orders = rng.permuted(orders, axis=1, out=orders).astype(np.int16)
        in_peak = mark_truncated_peaks(compute_scores(measures[None], orders, method), orders, method)
        counts = in_peak.reshape(block_size, n_resamples, n_genes).sum(axis=1)
        return _BlockCounts(total_by_gene=counts.sum(axis=0), max_by_realization=counts.max(axis=1))

    blocks = split_range(n_realizations, _LEAVES_PER_TASK // (n_resamples * n_genes))
    block_counts = map_in_threads(simulate_block, blocks, n_jobs)
    total_counts = np.sum([counts.total_by_gene for counts in block_counts], axis=0)
    return NullDistribution(
        # The pseudocount keeps every probability, and so every p-value, above 0.
        peak_probabilities=(total_counts + 1) / (n_resamples * n_realizations + 1),
        max_counts=np.concatenate([counts.max_by_realization for counts in block_counts]),
    )


def compute_corrected_pvalues(
    null: NullDistribution, n_resamples: int, thresholds: PermutationThresholds
) -> np.ndarray:
    """Return the null probability that any gene reaches each count from 0 to `n_resamples`."""
    counts = np.arange(n_resamples + 1)
    n_realizations = len(null.max_counts)
    n_exceedances = n_realizations - np.searchsorted(np.sort(null.max_counts), counts)

    independent_pvalues = np.empty(len(counts))
    max_gene_pvalues = np.empty(len(counts))
    for count in counts:
        gene_pvalues = stats.binom.sf(count - 1, n_resamples, null.peak_probabilities)
        independent_pvalues[count] = -np.expm1(np.log1p(-np.minimum(gene_pvalues, _MAX_PROBABILITY)).sum())
        max_gene_pvalues[count] = gene_pvalues.max()

    pvalues = np.where(n_exceedances >= thresholds.min_exceedances, n_exceedances / n_realizations, independent_pvalues)
    # The tail of the maximum is at least that of any one gene, and does not increase with the count.
    return np.minimum.accumulate(np.maximum(pvalues, max_gene_pvalues))
