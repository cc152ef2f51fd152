"""Test the doublets of one set of partners for neighbor-dependent genes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack

from ..._io.exclusions import Exclusions
from ..._io.input import Input
from ..._parallel.threads import map_in_threads, split_range
from ..._stats.counts import (
    DOUBLETS_PER_BLOCK,
    compute_depth_cap_factors,
    compute_depths,
    estimate_mean_profile,
    estimate_reads_per_molecule,
)
from ..._stats.multiple_testing import adjust_pvalues
from ..._stats.sums import scale_rows
from ..._text import format_argument, format_names
from ..decomposition.matching import fit_singlet_mixture
from ..inputs import read_row_groups, subsample_cell_types
from ..parameters import ProfileParameters
from ..profiles import Profiles
from .attribution import attribute_genes
from .differential_expression import DoubletComparison, SampleCounts, compare_with_artificial
from .doublet_groups import DoubletDataset, DoubletGroup
from .effects import PairTestResult
from .parameters import DoubletGeneThresholds
from .subtypes import add_singlet_weights

_EPSILON = 1e-30


@dataclass(frozen=True)
class GroupDesign:
    """The distribution of the cells of one `group` over the `samples`."""

    group: DoubletGroup
    # The sample of every cell of the input.
    samples: pd.Categorical
    # Samples x (doublets, then each partner's singlets): the number of cells, and whether it reaches its minimum.
    cell_counts: np.ndarray
    has_enough_cells: np.ndarray

    @property
    def usable_samples(self) -> np.ndarray:
        """The codes of the samples with enough doublets, and enough singlets of every partner."""
        return np.flatnonzero(self.has_enough_cells.all(axis=1))

    @property
    def doublet_count(self) -> int:
        """The number of doublets in the usable samples."""
        return int(self.cell_counts[self.usable_samples, 0].sum())


def compare_doublet_groups(
    dataset: DoubletDataset,
    groups: Sequence[DoubletGroup],
    samples: pd.Categorical,
    max_qvalue: float,
    thresholds: DoubletGeneThresholds,
    exclusions: Exclusions,
) -> list[tuple[DoubletGroup, PairTestResult]]:
    """Return each of `groups` that has `min_doublets` in usable samples, with its test. Raise if there is none."""
    inputs = dataset.inputs
    designs = [_build_design(group, samples, thresholds) for group in groups]
    testable_designs = [design for design in designs if design.doublet_count >= thresholds.min_doublets]
    skipped_names = [design.group.name for design in designs if design.doublet_count < thresholds.min_doublets]
    if not testable_designs:
        raise ValueError(_describe_untestable_design(designs[0], inputs.sample_columns, thresholds))

    rows_by_type = subsample_cell_types(dataset.labels, thresholds.composition.selection)
    type_counts = read_row_groups(inputs.matrix, list(rows_by_type.values()))
    type_profiles = np.array(
        [estimate_mean_profile(scale_rows(counts, compute_depth_cap_factors(counts))) for counts in type_counts]
    )
    excluded_genes = inputs.genes.locate_exact(dataset.unexplained_markers)

    def compare_group(design: GroupDesign) -> tuple[DoubletGroup, PairTestResult]:
        group = design.group
        unused_count = len(group.doublet_rows) - design.doublet_count
        exclusions.record(unused_count, f"{group.name} doublets in unknown or too small samples")
        other_profiles = type_profiles[[cell_type not in group.partners for cell_type in rows_by_type]]
        return group, _compare_doublets(inputs, design, other_profiles, excluded_genes, max_qvalue, thresholds)

    # The groups run in sequence, as a file on disk is read by one thread. `map_in_threads` also limits BLAS to one.
    results = map_in_threads(compare_group, testable_designs, 1)
    exclusions.record(
        len(skipped_names), f"pair(s) with too few cells in one sample ({format_names(skipped_names, 5)})"
    )
    return results


def _build_design(group: DoubletGroup, samples: pd.Categorical, thresholds: DoubletGeneThresholds) -> GroupDesign:
    columns = []
    for rows in group.row_sets:
        codes = samples.codes[rows]
        columns.append(np.bincount(codes[codes >= 0], minlength=len(samples.categories)))
    cell_counts = np.column_stack(columns)
    has_enough_cells = cell_counts >= thresholds.composition.selection.min_singlets
    has_enough_cells[:, 0] = cell_counts[:, 0] >= thresholds.min_doublets_per_sample
    return GroupDesign(group, samples, cell_counts, has_enough_cells)


def _describe_untestable_design(
    design: GroupDesign, sample_columns: Sequence[str], thresholds: DoubletGeneThresholds
) -> str:
    """Return the error message for a group with too few doublets in usable samples."""
    min_singlets = thresholds.composition.selection.min_singlets
    has_doublets = design.has_enough_cells[:, 0]
    disjoint_partners = [
        partner
        for partner, has_singlets in zip(design.group.partners, design.has_enough_cells[:, 1:].T, strict=True)
        if not (has_singlets & has_doublets).any()
    ]
    if disjoint_partners and has_doublets.any():
        cause = (
            f"The singlets of {format_names(disjoint_partners)} share no sample with the doublets, which are in "
            f"{format_names(design.samples.categories[has_doublets])}"
        )
    else:
        cause = (
            f"Too few doublets are in samples with {thresholds.min_doublets_per_sample} doublets and singlets of "
            "every partner"
        )
    return (
        f"{cause} (samples are from {format_names(sample_columns)}, and need {min_singlets} singlets per partner). "
        "Doublets would differ from singlets by sample, whether or not neighbours matter. Name coarser samples with "
        f"{format_argument('sample_key')}, or pass {format_argument('sample_key', False)} to compare them all the same."
    )


def _compare_doublets(
    inputs: Input,
    design: GroupDesign,
    other_profiles: np.ndarray,
    excluded_genes: np.ndarray,
    max_qvalue: float,
    thresholds: DoubletGeneThresholds,
) -> PairTestResult:
    """Test all genes but the columns `excluded_genes`, and attribute those below `max_qvalue` to a partner."""
    group = design.group
    samples, profiles = _read_samples(inputs, design, thresholds.profiles)
    comparison = compare_with_artificial(add_singlet_weights(samples, profiles, thresholds), other_profiles, thresholds)
    gene_mask = ~np.isin(comparison.counts.gene_indices, excluded_genes)
    table = _build_gene_table(comparison, thresholds)[gene_mask]

    changed_indices = np.flatnonzero(gene_mask)[adjust_pvalues(table["pvalue"]) < max_qvalue]
    partner_indices = attribute_genes(samples, comparison, changed_indices, thresholds)[gene_mask]
    neighbors = ["+".join(other for other in group.partners if other != partner) for partner in group.partners]
    # `UNATTRIBUTED` is -1, and so selects "either".
    table = table.assign(
        partner=np.array([*group.partners, "either"])[partner_indices],
        neighbor=np.array([*neighbors, "either"])[partner_indices],
        pair=group.name,
    )

    sample_table = pd.DataFrame(
        design.cell_counts[design.usable_samples],
        index=design.samples.categories[design.usable_samples],
        columns=["n_doublets", *(f"n_partner_{k}" for k in range(1, len(group.partners) + 1))],
    )
    return PairTestResult(
        name=group.name,
        cell_types=group.partners,
        gene_table=table,
        sample_table=sample_table.assign(pair=group.name),
        sample_log2fc=comparison.counts.compute_sample_log2fc(thresholds.sample_pseudocount_fraction)[:, gene_mask],
        summary={"n_doublets": design.doublet_count, "n_samples": len(samples), "batch_spread": comparison.batch_sd},
    )


def _read_samples(
    inputs: Input, design: GroupDesign, parameters: ProfileParameters
) -> tuple[list[SampleCounts], list[Profiles]]:
    """Read the usable samples in units of molecules, and fit each partner's profiles to its singlets in all of them."""
    group = design.group
    sample_codes = design.samples.codes
    # The matrices of one sample are consecutive: its doublets, then each partner's singlets.
    stride = len(group.row_sets)
    row_sets = [rows[sample_codes[rows] == code] for code in design.usable_samples for rows in group.row_sets]
    matrices = read_row_groups(inputs.matrix, row_sets)
    if any(np.median(compute_depths(counts)) == 0 for counts in matrices):
        raise ValueError("Most of the analysed cells have no counts left. Use the object with all genes.")

    pooled_singlets = [vstack(matrices[offset::stride], format="csr") for offset in range(1, stride)]
    amplification = np.float32(max(map(estimate_reads_per_molecule, pooled_singlets)))
    matrices = [counts / amplification for counts in matrices]
    profiles = [Profiles.fit(counts / amplification, parameters) for counts in pooled_singlets]

    samples = []
    for index, code in enumerate(design.usable_samples):
        doublets, *singlets = matrices[index * stride : (index + 1) * stride]
        if group.fractions is None:
            fractions = _estimate_fractions(doublets, profiles)
        else:
            fractions = group.fractions[sample_codes[group.doublet_rows] == code]
        samples.append(SampleCounts(doublets, fractions, singlets))
    return samples, profiles


def _estimate_fractions(doublets: csr_array, profiles: Sequence[Profiles]) -> np.ndarray:
    """Return doublets x partners mixing fractions."""
    return np.vstack(
        [
            fit_singlet_mixture(doublets[block], profiles).fractions
            for block in split_range(doublets.shape[0], DOUBLETS_PER_BLOCK)
        ]
    )


def _build_gene_table(comparison: DoubletComparison, thresholds: DoubletGeneThresholds) -> pd.DataFrame:
    counts = comparison.counts
    partner_fractions = {
        f"share_{k}": partner_expected / counts.expected
        for k, partner_expected in enumerate(comparison.partner_expected.sum(axis=0), start=1)
    }
    explained = (comparison.matched_expected - counts.expected) / (counts.observed - counts.expected + _EPSILON)
    # A gene of whose change state matching explains more than chance does is induced only if it passes both tests.
    chance_factor = np.where(np.abs(counts.log2fc) > thresholds.large_log2fc, thresholds.large_change_factor, 1)
    requires_both_tests = explained > chance_factor * thresholds.chance_explained_fraction
    matched_pvalue = np.maximum(comparison.matched_pvalue, comparison.pvalue)
    return counts.build_table(comparison.pvalue, partner_fractions).assign(
        explained=explained.clip(0, 1),
        pvalue_matched=np.where(requires_both_tests, matched_pvalue, comparison.pvalue),
    )
