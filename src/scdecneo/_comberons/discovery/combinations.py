"""All comberons of one analysis in one table, with the evidence for each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from ..._io.names import GeneNames
from ..._io.schema import Stored
from ..._stats.multiple_testing import adjust_pvalues
from ..calling import PeakCalls
from ..coexpression import compute_z_with_sum
from ..task import Analysis, TargetValues
from .artifacts import format_artifact
from .model import Discovery
from .peak_members import expand_to_leaves, locate_modeled_genes
from .search import compute_qvalue, rank_largest
from .selection import Candidate, compute_dice, find_parent, is_replicated
from .shared_variation import compute_coexpression, sum_shared_variation

SCORE_BIN_COUNT = 60
# The genes of a program that the table and the plots show.
SHOWN_PROGRAM_SIZE = 20
SAMPLE_COLUMNS = ("comberon", "sample", "n_cells", "coexpression")
PROGRAM_COLUMNS = ("comberon", "gene", "correlation")
_COLUMN_TYPES = {
    "comberon": int,
    "name": object,
    "replication": float,
    "replication_unit": object,
    "parent": int,
    "coexpression": float,
    "qvalue": float,
    "samples_agreeing": int,
    "n_samples": int,
    "program": object,
    "cells_with_all": float,
    "artifact": object,
    "subtype": object,
    "trusted": bool,
    "peak": int,
}


class AxisLabels(NamedTuple):
    """The names of the matrix's columns, and of the samples."""

    genes: GeneNames
    samples: Sequence[str]


@dataclass(frozen=True)
class Combinations:
    """One row of the `table` per comberon. Genes are those of interest, in dendrogram order."""

    table: Annotated[pd.DataFrame, Stored("table", reset_index=True)]
    # Comberons x genes: whether the gene is in it, and its correlation with it.
    inside: Annotated[np.ndarray, Stored("inside")]
    correlation: Annotated[np.ndarray, Stored("correlation")]
    # Per gene: the columns that `get.comberons` documents.
    comberon: Annotated[np.ndarray, Stored("comberon")]
    qvalue: Annotated[np.ndarray, Stored("qvalue")]
    member: Annotated[np.ndarray, Stored("member")]
    gene_coexpression: Annotated[np.ndarray, Stored("gene_coexpression")]
    # By comberon: its co-expression in each sample, its program, and its genes' detection along its score.
    samples: Annotated[pd.DataFrame, Stored("samples", reset_index=True)]
    programs: Annotated[pd.DataFrame, Stored("programs", reset_index=True)]
    along_score: Annotated[np.ndarray, Stored("along_score")]
    # The "label" and "symbol" of the modeled genes outside the list, from which programs are drawn, by name.
    background: Annotated[pd.DataFrame, Stored("background")]

    def row(self, number: int) -> int:
        """Return the row index of the comberon `number`."""
        numbers = self.table["comberon"].tolist()
        if isinstance(number, bool) or number not in numbers:
            raise ValueError(f"There is no comberon {number!r}. Those of `sd.get.combinations` are {numbers}.")
        return numbers.index(number)

    def get_detection(self, number: int, genes: np.ndarray) -> np.ndarray:
        """Return the rows of `along_score`, which has one per true entry of `inside`, for `genes` of a comberon."""
        return self.along_score[self.inside.cumsum().reshape(self.inside.shape)[self.row(number), genes] - 1]

    @property
    def is_examined(self) -> bool:
        """Whether artifacts were looked for, which results of format 1 lack."""
        return len(self.along_score) == int(self.inside.sum())

    @property
    def trusted(self) -> list[int]:
        """The numbers of the trusted comberons."""
        return self.table["comberon"][self.table["trusted"].astype(bool)].tolist()

    @property
    def in_trusted(self) -> np.ndarray:
        """The rows of `inside` for the trusted comberons."""
        return self.inside[self.table["trusted"].to_numpy(bool)]


class _Comberon(NamedTuple):
    """A listed candidate, and its values for each leaf."""

    number: int
    candidate: Candidate
    is_trusted: bool
    member_mask: np.ndarray
    correlation: np.ndarray
    gene_qvalues: np.ndarray


def list_combinations(calls: PeakCalls, analysis: Analysis, target: TargetValues, labels: AxisLabels) -> Combinations:
    """Return the main peak as comberon 0, if it is supported, and the discovered ones from 1."""
    discovery = target.discovery
    comberons = _list_comberons(calls, analysis, target)
    trusted = {comberon.number: comberon.candidate for comberon in comberons if comberon.is_trusted}
    detected = target.molecules.values > 0
    cells_per_sample = np.bincount(target.molecules.sample)

    rows = []
    sample_rows = []
    program_rows = []
    detection_rates = [np.zeros((0, SCORE_BIN_COUNT))]
    for comberon, name in zip(comberons, _build_unique_names(comberons, discovery), strict=True):
        number, candidate = comberon[:2]
        variation = sum_shared_variation(target.molecules, comberon.member_mask)
        by_sample = compute_coexpression(variation.terms.sum(axis=2))
        measured = np.flatnonzero(~np.isnan(by_sample)).tolist()
        sample_rows += [(number, labels.samples[code], cells_per_sample[code], by_sample[code]) for code in measured]
        program = _select_program_genes(candidate, discovery)
        program_rows += [
            (number, discovery.catalog.labels[gene], candidate.program.correlation[gene]) for gene in program
        ]
        member_detected = detected[:, np.flatnonzero(comberon.member_mask)]
        detection_rates.append(_bin_detection(member_detected, variation.scores))
        rows.append(
            {
                "comberon": number,
                "name": name,
                "replication": candidate.agreement.replication,
                "replication_unit": target.replication_unit,
                "parent": find_parent(candidate.members, trusted),
                "coexpression": float(compute_coexpression(variation.terms.sum(axis=(1, 2)))),
                "qvalue": compute_qvalue(candidate.program.log_evidence),
                "samples_agreeing": (by_sample > 0).sum(),
                "n_samples": len(measured),
                "program": discovery.catalog.labels[program[:SHOWN_PROGRAM_SIZE]].tolist(),
                "cells_with_all": (member_detected.sum(axis=1) == member_detected.shape[1]).mean(),
                "artifact": format_artifact(candidate.interpretation.artifact),
                "subtype": candidate.interpretation.subtype,
                "trusted": comberon.is_trusted,
                "peak": _match_secondary_peak(comberon.member_mask, calls, discovery) if number else 0,
            }
        )

    gene_count = len(target.columns)
    trusted_comberons = [comberon for comberon in comberons if comberon.is_trusted]
    first_mask = trusted_comberons[0].member_mask if trusted_comberons else calls.candidate_masks[0]
    gene_numbers = np.full(gene_count, -1)
    gene_qvalues = np.min([np.ones(gene_count), *(comberon.gene_qvalues for comberon in trusted_comberons)], axis=0)
    gene_coexpression = analysis.coexpression.compute_mean_correlations(first_mask)
    # The first trusted comberon is assigned last.
    for comberon in sorted(comberons, key=lambda comberon: (comberon.is_trusted, -comberon.number)):
        mask = comberon.member_mask
        gene_numbers[mask] = comberon.number
        gene_qvalues[mask] = comberon.gene_qvalues[mask]
        gene_coexpression[mask] = analysis.coexpression.compute_mean_correlations(mask)[mask]
    background = labels.genes.take(discovery.selection.columns[discovery.selection.interest_count :])
    return Combinations(
        table=pd.DataFrame(rows, columns=list(_COLUMN_TYPES)).astype(_COLUMN_TYPES),
        inside=np.array([comberon.member_mask for comberon in comberons], dtype=bool).reshape(-1, gene_count),
        correlation=np.array([comberon.correlation for comberon in comberons], np.float32).reshape(-1, gene_count),
        comberon=gene_numbers,
        qvalue=gene_qvalues,
        member=np.isin(gene_numbers, list(trusted)),
        gene_coexpression=gene_coexpression,
        samples=pd.DataFrame(sample_rows, columns=SAMPLE_COLUMNS),
        programs=pd.DataFrame(program_rows, columns=PROGRAM_COLUMNS),
        along_score=np.vstack(detection_rates),
        background=pd.DataFrame({"label": background.labels, "symbol": background.symbols}, index=background.names),
    )


def _list_comberons(calls: PeakCalls, analysis: Analysis, target: TargetValues) -> list[_Comberon]:
    discovery = target.discovery
    comberons = []
    peak = None
    if (peak_mask := calls.member_masks[0]).any():
        peak = discovery.assess_set(peak_mask[locate_modeled_genes(target)])
        # The p-value of the peak allows for the selection of its genes, as the evidence of a program does.
        log_evidence = -np.log(max(calls.peaks["pvalue"].iloc[0], np.finfo(float).tiny))
        peak = peak._replace(program=peak.program._replace(log_evidence=log_evidence))
        correlation, z = analysis.coexpression.correlate_with_sum(peak_mask)
        is_trusted = bool(is_replicated(peak, discovery.parameters))
        comberons.append(_Comberon(0, peak, is_trusted, peak_mask, correlation, adjust_pvalues(special.ndtr(-z))))
    trusted, untrusted = discovery.select_comberons(peak)
    for number, candidate in enumerate([*trusted, *untrusted], start=1):
        correlation = expand_to_leaves(candidate.program.correlation, target)
        qvalues = adjust_pvalues(special.ndtr(-compute_z_with_sum(correlation, discovery.cell_count)))
        member_mask = expand_to_leaves(candidate.members, target)
        comberons.append(_Comberon(number, candidate, number <= len(trusted), member_mask, correlation, qvalues))
    return comberons


def _build_unique_names(comberons: Sequence[_Comberon], discovery: Discovery) -> list[str]:
    """Return each comberon's name, with a top gene added if several have that name."""
    counts = Counter(comberon.candidate.interpretation.name for comberon in comberons)
    names: list[str] = []
    for comberon in comberons:
        name = comberon.candidate.interpretation.name
        if name and counts[name] > 1:
            genes = discovery.catalog.labels[rank_largest(comberon.candidate.program.correlation, counts[name])]
            name = next((text for gene in genes if (text := f"{name} ({gene})") not in names), name)
        names.append(name)
    return names


def _select_program_genes(candidate: Candidate, discovery: Discovery) -> np.ndarray:
    """Return the indices of the most correlated modeled genes outside the list that are above the noise."""
    correlation = candidate.program.correlation
    start = discovery.selection.interest_count
    genes = start + rank_largest(correlation[start:], discovery.parameters.program_size)
    return genes[correlation[genes] > discovery.noise_correlation]


def _bin_detection(detected: sparse.csr_array, scores: np.ndarray) -> np.ndarray:
    """Return genes x bins: the fraction of cells with each gene, from the lowest `scores` to the highest."""
    bins = np.argsort(np.argsort(scores, kind="stable")) * SCORE_BIN_COUNT // len(scores)
    indicator = sparse.eye_array(SCORE_BIN_COUNT, dtype=np.float32, format="csr")[bins]
    return (detected.T @ indicator).toarray() / np.maximum(np.bincount(bins, minlength=SCORE_BIN_COUNT), 1)


def _match_secondary_peak(member_mask: np.ndarray, calls: PeakCalls, discovery: Discovery) -> int:
    """Return the index of the secondary peak whose members are the same comberon as `member_mask`, or -1."""
    overlaps = [0.0, *(compute_dice(member_mask, peak_mask) for peak_mask in calls.member_masks[1:])]
    return int(np.argmax(overlaps)) if max(overlaps) >= discovery.parameters.max_overlap else -1
