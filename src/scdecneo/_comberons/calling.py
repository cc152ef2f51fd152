"""The inexpensive stage of DECNEO: scores, peaks, bootstrap frequencies and members.

A gene's frequency for a peak of the observed data is the fraction of resamples whose matching peak contains it
(Domanskyi et al. 2022, Scientific Reports). The main peak matches each resample's main peak, and a secondary peak
matches the peak that it overlaps most. The genes with `Method.min_frequency` are the peak's candidates. They become
members if they pass the co-expression test together, and the tests of discovery individually.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from .coexpression import Coexpression, CoexpressionTest, compute_held_out_pvalue
from .dendrogram.measures import scale_measures
from .dendrogram.scoring import (
    Peak,
    PeakSets,
    compute_main_peak_masks,
    compute_scores,
    find_resample_peaks,
    find_score_peaks,
)
from .discovery.artifacts import format_artifact
from .discovery.peak_members import select_peak_members
from .parameters import DEFAULT_THRESHOLDS, ComberonThresholds, Method
from .resampling import get_resample_rows
from .task import Analysis, TargetValues


@dataclass(frozen=True)
class PeakCalls:
    """The peaks of one analysis and their members. The first peak is the main one."""

    # Resamples x leaves, in the leaf order of each resample.
    scores: np.ndarray
    peaks: pd.DataFrame
    # Peaks x genes: the fraction of resamples whose matching peak contains the gene.
    frequencies: np.ndarray
    # Peaks x genes: the masks of the genes that were tested, and of those that passed.
    candidate_masks: np.ndarray
    member_masks: np.ndarray


class HeldOutPvalues(NamedTuple):
    """The p-values of the co-expression test on cells that had no part in the selection of their genes."""

    within_samples: float
    within_labels: float


def call_comberons(
    analysis: Analysis,
    target: TargetValues,
    method: Method,
    eligible_masks: np.ndarray | None = None,
    thresholds: ComberonThresholds = DEFAULT_THRESHOLDS,
) -> PeakCalls:
    """Score every resample, and test the frequent genes of each peak of the observed data.

    The mask `eligible_masks` (rows x genes) restricts the candidates: to its first row for the main peak, and to the
    union of its rows for the secondary peaks.
    """
    orders = analysis.orders
    scores = compute_scores(scale_measures(analysis.measures, method, analysis.excluded_measures), orders, method)
    peaks = find_score_peaks(scores[0], method)
    main_peak_masks = get_resample_rows(compute_main_peak_masks(scores, orders, method.peak_cutoff, orders.shape[1]))
    n_resamples = len(main_peak_masks)
    resampled_peaks = find_resample_peaks(scores, orders, method)
    matching_masks = [main_peak_masks, *(_match_peak(peak, resampled_peaks) for peak in peaks[1:])]
    frequencies = np.array([masks.sum(axis=0) / n_resamples for masks in matching_masks])

    frequent_masks = _assign_frequent_genes(frequencies, method.min_frequency)
    candidates = np.array([analysis.coexpression.select_candidates(mask, thresholds) for mask in frequent_masks])
    if eligible_masks is not None:
        candidates[0] &= eligible_masks[0]
        candidates[1:] &= eligible_masks.any(axis=0)

    rows = []
    members = np.zeros_like(candidates)
    for index, (peak, candidate_mask) in enumerate(zip(peaks, candidates, strict=True)):
        # A secondary peak is matched through the dendrogram of the observed data, so no sample is held out of it.
        held_out = _test_held_out_cells(main_peak_masks, target, method, thresholds) if index == 0 else None
        tests = run_coexpression_tests(analysis, candidate_mask, method, held_out, thresholds)
        if target.n_labels > 1 and target.by_label is None:
            tests |= {"coexpression_within_labels": np.nan, "pvalue_within_labels": np.nan}
        artifact = None
        if tests["supported"]:
            members[index], artifact = select_peak_members(candidate_mask, analysis.coexpression, target)
        recovered_fractions = matching_masks[index][:, peak.start : peak.stop].mean(axis=1)
        n_recovered = (recovered_fractions >= thresholds.min_recovered_fraction).sum()
        row = {"start": peak.start, "stop": peak.stop, "height": peak.height, "frequency": n_recovered / n_resamples}
        rows.append({**row, **tests, "supported": members[index].any(), "artifact": format_artifact(artifact)})
    return PeakCalls(scores.astype(np.float32), pd.DataFrame(rows), frequencies, candidates, members)


def _match_peak(peak: Peak, resampled_peaks: PeakSets) -> np.ndarray:
    """Return the gene mask of the peak that overlaps `peak` most, for each resample in which any peak does."""
    overlaps = resampled_peaks.gene_masks[:, peak.start : peak.stop].sum(axis=1)
    best_matches = pd.Series(overlaps).groupby(resampled_peaks.resample_indices).idxmax().to_numpy()
    return resampled_peaks.gene_masks[best_matches[overlaps[best_matches] > 0]]


def _assign_frequent_genes(frequencies: np.ndarray, min_frequency: float) -> np.ndarray:
    """Return the mask (peaks x genes) of the genes with `min_frequency`, with each gene in at most one peak.

    A resample's match may be an adjacent peak, so a gene can be frequent in several. It is assigned to the main peak if
    it is frequent there, and otherwise to the first secondary peak with its highest frequency.
    """
    is_frequent = frequencies >= min_frequency
    is_highest = frequencies[1:] == frequencies[1:].max(axis=0, initial=0)
    is_frequent[1:] &= ~is_frequent[0] & is_highest
    is_frequent[1:] &= np.cumsum(is_frequent[1:], axis=0) == 1
    return is_frequent


def run_coexpression_tests(
    analysis: Analysis,
    gene_mask: np.ndarray,
    method: Method,
    held_out: HeldOutPvalues | None = None,
    thresholds: ComberonThresholds = DEFAULT_THRESHOLDS,
) -> dict[str, float | bool]:
    """Return the table columns of the test of `gene_mask` within samples and, with several labels, within those.

    With `held_out`, each p-value is twice the minimum of the held-out and the all-sets p-value (Bonferroni).
    """

    def run_test(coexpression: Coexpression, held_out_pvalue: float | None) -> CoexpressionTest:
        result = coexpression.test_gene_set(gene_mask, thresholds)
        if held_out_pvalue is not None and result.mean_correlation > 0:
            return result._replace(pvalue=min(1.0, 2 * min(result.pvalue, held_out_pvalue)))
        return result

    sample_test = run_test(analysis.coexpression, held_out.within_samples if held_out else None)
    columns = {
        "coexpression": sample_test.mean_correlation,
        "z": sample_test.z,
        "pvalue": sample_test.pvalue,
        "supported": sample_test.pvalue < method.alpha,
    }
    if analysis.coexpression_within_labels is not None:
        label_test = run_test(analysis.coexpression_within_labels, held_out.within_labels if held_out else None)
        columns["coexpression_within_labels"] = label_test.mean_correlation
        columns["pvalue_within_labels"] = label_test.pvalue
    return columns


def _test_held_out_cells(
    main_peak_masks: np.ndarray, target: TargetValues, method: Method, thresholds: ComberonThresholds
) -> HeldOutPvalues:
    """For each unit, select the frequent genes from the resamples that lack it, and test them in its cells."""
    out_of_bag = target.out_of_bag_mask.astype(np.float32)
    n_out_of_bag = out_of_bag.sum(axis=1, keepdims=True)
    gene_sets = (out_of_bag @ main_peak_masks >= method.min_frequency * n_out_of_bag) & (n_out_of_bag > 0)
    within_samples = compute_held_out_pvalue(target.by_sample, target.joint_unit_of_cell, gene_sets, thresholds)
    within_labels = 1.0
    if target.by_label is not None:
        within_labels = compute_held_out_pvalue(target.by_label, target.joint_unit_of_cell, gene_sets, thresholds)
    return HeldOutPvalues(within_samples, within_labels)
