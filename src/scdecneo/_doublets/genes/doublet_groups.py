"""Group doublets by their cell types, which are inferred from the labels or read from a stored result."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ..._io.cells import resolve_label_pairs
from ..._io.exclusions import Exclusions
from ..._io.input import Input
from ..composition.multiplets import Multiplets
from ..composition.result import DoubletPairs
from ..decomposition.result import Decomposition, select_present_cells
from ..inputs import Doublets, merge_doublet_samples, partition_cells, require_doublets
from .parameters import DoubletGeneThresholds, Partners


@dataclass(frozen=True)
class DoubletGroup:
    """The row indices of the doublets of one set of partners, and of each partner's singlets."""

    doublet_rows: np.ndarray
    singlet_rows: Mapping[str, np.ndarray]
    # Doublets x partners mixing fractions, if a stored result has them.
    fractions: np.ndarray | None = None

    @property
    def partners(self) -> list[str]:
        """The labels of the partners."""
        return list(self.singlet_rows)

    @property
    def name(self) -> str:
        """The labels of the partners, as in "A+B"."""
        return "+".join(self.singlet_rows)

    @property
    def row_sets(self) -> list[np.ndarray]:
        """The row indices of the doublets, then of each partner's singlets."""
        return [self.doublet_rows, *self.singlet_rows.values()]


@dataclass(frozen=True)
class DoubletDataset:
    """The groups of doublets in one input."""

    # Without guessed sample columns that separate the doublets from the singlets.
    inputs: Input
    # Each singlet's cell type, and a missing value for the other cells.
    labels: pd.Categorical
    groups: list[DoubletGroup]
    # The markers of cell types that have no singlets. These genes are not tested.
    unexplained_markers: list[str]

    @classmethod
    def from_labels(
        cls,
        inputs: Input,
        doublets: Doublets,
        thresholds: DoubletGeneThresholds,
        rng: np.random.Generator,
        n_jobs: int | None,
        exclusions: Exclusions,
    ) -> Self:
        """Infer each doublet's cell types, as `tl.doublet_pairs` does."""
        labels, doublet_rows = partition_cells(inputs, doublets, exclusions)
        require_doublets(doublet_rows)
        inputs = merge_doublet_samples(inputs, doublet_rows, np.flatnonzero(labels.codes >= 0))
        multiplets = Multiplets.from_input(
            inputs, labels, doublet_rows, rng, n_jobs, exclusions, thresholds.composition
        )
        groups = _group_by_pair(
            multiplets.build_type_table(inputs.adata.obs_names), doublet_rows, labels, thresholds.min_doublets
        )
        return cls(inputs, labels, groups, _get_unexplained_markers(multiplets.novel_profiles))

    @classmethod
    def from_doublet_pairs(cls, inputs: Input, source: DoubletPairs, min_doublets: int) -> Self:
        """Take the multiplets of a result of `tl.doublet_pairs` that are still in `inputs`."""
        stored = _locate_stored_doublets(inputs, source)
        groups = _group_by_pair(stored.table, stored.rows, stored.labels, min_doublets)
        return cls(stored.inputs, stored.labels, groups, _get_unexplained_markers(source.novel_profiles))

    @classmethod
    def from_decomposition(cls, inputs: Input, source: Decomposition, min_doublets: int) -> Self:
        """Take the assigned doublets of a result of `tl.deep_doublet` that are still in `inputs`."""
        stored = _locate_stored_doublets(inputs, source)
        is_assigned = (stored.table["status"] == "assigned").to_numpy()
        if is_assigned.sum() < min_doublets:
            raise ValueError(
                f"{is_assigned.sum()} doublets are assigned, and the test needs at least {min_doublets}. "
                "The `status` column of `sd.get.deep_doublet` says why the others are not."
            )
        singlet_rows = {partner: rows for partner, (rows, _) in source.locate_singlets(inputs.adata).items()}
        group = DoubletGroup(stored.rows[is_assigned], singlet_rows, source.get_fractions(stored.table[is_assigned]))
        return cls(stored.inputs, stored.labels, [group], _get_unexplained_markers(source.novel_profiles))

    def select_groups(self, partners: Partners, min_doublets: int) -> list[DoubletGroup]:
        """Return the groups that contain a pair of `partners`, or all groups. Raise if there is none."""
        groups = self.groups
        if partners is not None:
            pairs = resolve_label_pairs(partners, self.labels, self.inputs.label_column)
            groups = [group for group in groups if any(set(pair) <= set(group.partners) for pair in pairs)]
        if not groups:
            subject = "No such pair" if partners is not None else "No pair"
            raise ValueError(
                f"{subject} of cell types has {min_doublets} doublets of just those two. "
                "`sd.tl.doublet_pairs` shows the types in each."
            )
        return groups


class _StoredDoublets(NamedTuple):
    """The rows of a result's `table` whose doublets are still in the input, and their indices `rows` there."""

    table: pd.DataFrame
    rows: np.ndarray
    # As in `DoubletDataset`.
    inputs: Input
    labels: pd.Categorical


def get_doublet_table(source: Decomposition | DoubletPairs) -> pd.DataFrame:
    """Return the table of `source` that has one row per doublet, indexed by cell name."""
    if isinstance(source, Decomposition):
        return source.doublets
    if source.multiplets is None:
        raise ValueError("This result is from a version that kept no types. Run `sd.tl.doublet_pairs` again.")
    return source.multiplets


def _locate_stored_doublets(inputs: Input, source: Decomposition | DoubletPairs) -> _StoredDoublets:
    table, rows = select_present_cells(inputs.adata, get_doublet_table(source), "doublets")
    labels, _ = partition_cells(inputs, None, Exclusions(), source.params.get("partners", ()))
    labels = labels.copy()
    labels[rows] = np.nan
    return _StoredDoublets(table, rows, merge_doublet_samples(inputs, rows, np.flatnonzero(labels.codes >= 0)), labels)


def _group_by_pair(
    multiplet_table: pd.DataFrame, multiplet_rows: np.ndarray, labels: pd.Categorical, min_doublets: int
) -> list[DoubletGroup]:
    """Return a group for each pair of types with `min_doublets` multiplets of exactly those two, the largest first."""
    is_pair = (multiplet_table["usable"] & (multiplet_table["types"].map(len) == 2)).to_numpy(bool)
    pairs = multiplet_table["types"][is_pair].map(tuple).to_numpy()
    groups = []
    for pair, rows in pd.Series(multiplet_rows[is_pair]).groupby(pairs):
        if len(rows) >= min_doublets:
            singlet_rows = {partner: np.flatnonzero(labels == partner) for partner in pair}
            groups.append(DoubletGroup(rows.to_numpy(), singlet_rows))
    return sorted(groups, key=lambda group: -len(group.doublet_rows))


def _get_unexplained_markers(unexplained_profiles: pd.DataFrame | None) -> list[str]:
    """Return the markers of the unexplained profiles that are not a response of a known type."""
    if unexplained_profiles is None:
        return []
    return list(chain.from_iterable(unexplained_profiles["markers"][~unexplained_profiles["response"]]))
