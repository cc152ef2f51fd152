"""The input of one comberon analysis, and the output of its expensive stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .coexpression import Coexpression, Strata
from .dendrogram.measures import MeasureInputs
from .dendrogram.network import GeneNetwork
from .discovery.inputs import Annotation
from .discovery.model import Discovery
from .discovery.shared_variation import MoleculeCounts
from .discovery.signatures import Signatures
from .parameters import DEFAULT_THRESHOLDS, ComberonThresholds, Method
from .resampling import Design

# The minimum number of expressed query genes.
MIN_GENES = 10


class InsufficientDataError(ValueError):
    """There are too few cells or genes to analyze."""


class Confounders(NamedTuple):
    """What discovery needs besides the values of the target cells, for all rows and columns of the matrix."""

    # Per cell: a hash of its name, which assigns it to a fold if there are too few donors.
    name_hash: np.ndarray
    donor: np.ndarray
    covariates: np.ndarray
    # The columns of `.obs` that vary among the target cells, and the level codes of each.
    annotations: Sequence[Annotation]
    annotation_codes: Sequence[np.ndarray]
    # The other cell types, and their indices among those of the scan.
    other_types: Sequence[str]
    other_type_indices: np.ndarray
    # On a slide: cells x cell types of the scan, the number of contacts.
    contacts: sparse.csr_array | None
    gene_labels: np.ndarray
    signatures: Signatures
    sample_names: Sequence[str]


class SamplePartition(NamedTuple):
    """One partition of the cells into units, and how often each unit is drawn (resamples x units)."""

    design: Design
    sample_counts: np.ndarray


@dataclass(frozen=True)
class Task:
    """The input of one analysis. Genes are column indices of the matrix."""

    design: Design
    # Resamples x units: how often each was drawn.
    sample_counts: np.ndarray
    # The query genes.
    genes: np.ndarray
    # The genes that make up the profiles of the query genes, if they are expressed.
    background: np.ndarray
    # Each cell's label, for the test within labels.
    label_of_cell: np.ndarray
    network: GeneNetwork | None
    # Per measure: the function that computes it, or its value for each column.
    measures: dict[str, Callable[[MeasureInputs], np.ndarray] | np.ndarray]
    method: Method
    confounders: Confounders
    # Further partitions of the same cells into pseudo-samples, with the fields of `SamplePartition`.
    extra_partitions: Sequence[SamplePartition] = ()
    thresholds: ComberonThresholds = DEFAULT_THRESHOLDS

    @property
    def partitions(self) -> list[SamplePartition]:
        """All partitions of the cells. The first has the observed data in row 0 of its resamples."""
        return [SamplePartition(self.design, self.sample_counts), *self.extra_partitions]

    @property
    def designs(self) -> list[Design]:
        """The design of each partition."""
        return [partition.design for partition in self.partitions]

    @property
    def required_cell_mask(self) -> np.ndarray:
        """The mask of the cells whose values must be kept in memory: the target cells, or all for a rank test."""
        is_included = self.design.stratum >= 0
        if self.network is not None and self.method.de_test == "mann-whitney":
            return is_included
        return is_included & (self.design.stratum < self.design.n_units)


@dataclass(frozen=True)
class Analysis:
    """The input of scoring and of all later statistics. Genes are in the leaf order of the observed data."""

    distances: np.ndarray
    linkage: np.ndarray
    # These three have one row per resample, after row 0 for the observed data.
    sample_counts: np.ndarray
    orders: np.ndarray
    measures: dict[str, np.ndarray]
    coexpression: Coexpression
    coexpression_within_labels: Coexpression | None
    # Measures that are reported, but excluded from the score because they are noise.
    excluded_measures: tuple[str, ...] = ()


@dataclass(frozen=True)
class TargetValues:
    """The values of the analyzed genes in the target cells."""

    # The genes' column indices in the matrix.
    columns: np.ndarray
    # Per cell: its joint unit, which consists of the cells that are in the same unit in every partition.
    joint_unit_of_cell: np.ndarray
    # Joint units x resamples: whether the resample lacks those cells.
    out_of_bag_mask: np.ndarray
    by_sample: Strata
    # Stratified by sample and label, or None if too few cells are outside the largest label.
    by_label: Strata | None
    n_labels: int
    molecules: MoleculeCounts
    discovery: Discovery
    # What the halves of the replication consist of: "donors" or "cells".
    replication_unit: str
    # Per gene: ``mean / (mean + highest mean of another cell type)``.
    specificity: np.ndarray
