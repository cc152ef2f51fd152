"""Sections: the sets of cells that have coordinates in common.

Cells have a size, so within a section no two are much closer than the others. Where two sections share coordinates,
a cell that is unusually close to its nearest neighbor has that neighbor in the other section. A column that shows this
separates sections, whatever its name. Regions, clusters and cell types do not show it.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial import KDTree

from .._checks import ensure_list
from .._text import format_argument, format_names
from .cells import read_labels
from .column_roles import Role, find_columns
from .design import iter_partitions, resolve_design
from .input import Input
from .partitions import combine_partitions, fill_missing, has_large_groups, is_nested, mask_partition

# One ring of cells in a plane.
_NEIGHBOR_COUNT = 6
# Enough cells to see an overlap of a hundredth of the tissue.
_MAX_QUERIED_CELLS = 50_000
# The fraction of cells that count as unusually close to their nearest neighbor.
_CLOSEST_FRACTION = 0.25
# Close pairs of one group over the number expected. Real slides give under 0.5 when stacked, and over 1 for their
# annotations.
_MAX_SAME_GROUP_RATIO = 0.75
# Many columns are tried, and a chance result would cut real contacts.
_MIN_DEFICIT_Z = 5
# A compact area of n cells has about 2 / sqrt(n) of its cells' neighbors outside it. Twice that is an overlap.
_MAX_BORDER_FACTOR = 4
# The name under which the third coordinate is tried as a column.
_Z_AXIS = "z coordinate"


class Sections(NamedTuple):
    """Each cell's section or a missing value, and the columns that define it. A section has one sample."""

    partition: pd.Categorical
    columns: tuple[str, ...]


def resolve_sections(inputs: Input, points: np.ndarray | None) -> Sections:
    """Split the samples by `section_key`, or else by every column that separates sections.

    `points` has NaN for a cell with no position, and is None if the contacts come from a graph alone.
    """
    sections = Sections(inputs.samples, inputs.sample_columns)
    if points is not None:
        sections = sections._replace(partition=mask_partition(inputs.samples, ~np.isnan(points[:, 0])))
    cells = inputs.cells
    if (section_key := inputs.arguments.section_key) is not None:
        for name in ensure_list(section_key or ()):
            sections = _split_sections(sections, name, read_labels(cells, name))
        return sections

    for name in _list_declared_columns(inputs.adata, cells):
        sections = _split_sections(sections, name, fill_missing(read_labels(cells, name)))
    if points is None:
        return sections

    # These are separate pieces of tissue if they overlap at all, and may also be stitched into one.
    nominated = [*resolve_design(cells).sample_columns, *find_columns(cells.obs.columns, Role.FIELD_OF_VIEW)]
    candidates = dict(_iter_candidates(inputs, points, nominated))
    while candidates := {
        name: groups for name, groups in candidates.items() if not is_nested(sections.partition, groups)
    }:
        neighbors = _find_neighbors(points, sections.partition)
        separating = {
            name: groups
            for name, groups in candidates.items()
            if (name in nominated and neighbors.are_interleaved(groups, sections.partition))
            or neighbors.lack_exclusion(groups, sections.partition)
        }
        if not separating:
            break
        name = _choose_column(separating, nominated, sections.partition)
        sections = _split_sections(sections, name, candidates[name])
    return sections


def _list_declared_columns(adata: AnnData, cells: AnnData) -> list[str]:
    """Return the columns that are sections by their name, or by the metadata of SpatialData."""
    columns = find_columns(cells.obs.columns, Role.SECTION)
    attributes = adata.uns.get("spatialdata_attrs")
    if isinstance(attributes, Mapping) and attributes.get("region_key") in list(cells.obs.columns):
        columns.insert(0, attributes["region_key"])
    return columns


def _iter_candidates(inputs: Input, points: np.ndarray, nominated: list[str]) -> Iterator[tuple[str, pd.Categorical]]:
    roles = [role for role in Role if role is not Role.CELL]
    others = [name for name in find_columns(inputs.cells.obs.columns, *roles) if name != inputs.label_column]
    for name, groups in iter_partitions(inputs.cells, list(dict.fromkeys([*nominated, *others])), None):
        yield name, fill_missing(groups)
    if points.shape[1] == 3:
        codes, levels = pd.factorize(points[:, 2], sort=True)
        if len(levels) <= len(points) / 2 and has_large_groups(
            planes := pd.Categorical.from_codes(codes, levels.astype(str))
        ):
            yield _Z_AXIS, planes


def _split_sections(sections: Sections, column: str, groups: pd.Categorical) -> Sections:
    partition = combine_partitions(sections.partition, groups)
    if len(partition.categories) > len(sections.partition.categories):
        return Sections(partition, (*sections.columns, column))
    return sections._replace(partition=mask_partition(sections.partition, partition.codes >= 0))


def _choose_column(separating: Mapping[str, pd.Categorical], nominated: list[str], sections: pd.Categorical) -> str:
    """Return the first nominated column, or else the coarsest. Raise if the others cut across that."""
    for name in nominated:
        if name in separating:
            return name
    splits = {name: combine_partitions(sections, groups) for name, groups in separating.items()}
    coarsest = min(splits, key=lambda name: len(splits[name].categories))
    if rivals := [name for name, split in splits.items() if not is_nested(split, splits[coarsest])]:
        columns = [name for name in (coarsest, *rivals) if name != _Z_AXIS]
        calls = ", or ".join(format_argument("section_key", name) for name in columns)
        raise ValueError(
            f"Cells overlap as those of one section can't, and each of {format_names([coarsest, *rivals])} separates "
            f"them in its own way. Pass {calls}, or a list of columns."
        )
    return coarsest


class _Neighbors(NamedTuple):
    """Some `cells`, their nearest neighbors within their section, and the ratio of the first distance to the last."""

    cells: np.ndarray
    indices: np.ndarray
    closeness: np.ndarray

    def are_interleaved(self, groups: pd.Categorical, sections: pd.Categorical) -> bool:
        """Tell whether some group has more neighbors in other groups than the border of a compact area explains."""
        codes = combine_partitions(sections, groups).codes
        other_fraction = (codes[self.indices] != codes[self.cells, None]).mean(axis=1)
        by_group = pd.Series(other_fraction).groupby(codes[self.cells]).mean()
        sizes = np.bincount(codes[codes >= 0])[by_group.index]
        return bool((by_group > _MAX_BORDER_FACTOR / np.sqrt(sizes)).any())

    def lack_exclusion(self, groups: pd.Categorical, sections: pd.Categorical) -> bool:
        """Tell whether the closest pairs are from different groups far more often than other pairs are.

        If the groups only label the cells of one section, a cell's nearest neighbor is of its own group at least as
        often as its farther neighbors are, and as any cell of the section is. The first comparison finds a small
        section on a large one. The second finds many sections, where no near neighbor is from the same.
        """
        codes = combine_partitions(sections, groups).codes
        is_same = codes[self.indices] == codes[self.cells, None]
        group_sizes = np.bincount(codes[codes >= 0])[codes[self.cells]]
        section_sizes = np.bincount(sections.codes[sections.codes >= 0])[sections.codes[self.cells]]
        return any(
            self._has_deficit(is_same[:, 0], expected)
            for expected in (is_same.mean(axis=1), (group_sizes - 1) / (section_sizes - 1))
        )

    def _has_deficit(self, is_same: np.ndarray, expected: np.ndarray) -> bool:
        """Compare `is_same` with its `expected` probabilities, among the closest pairs that could go either way."""
        is_mixed = (expected > 0) & (expected < 1)
        if not is_mixed.any():
            return False
        is_close = is_mixed & (self.closeness <= np.quantile(self.closeness[is_mixed], _CLOSEST_FRACTION))
        observed = is_same[is_close].sum()
        expected = expected[is_close]
        z = (expected.sum() - observed) / np.sqrt(expected @ (1 - expected))
        return bool(z > _MIN_DEFICIT_Z and observed < _MAX_SAME_GROUP_RATIO * expected.sum())


def _find_neighbors(points: np.ndarray, sections: pd.Categorical) -> _Neighbors:
    parts = [_Neighbors(np.zeros(0, dtype=int), np.zeros((0, _NEIGHBOR_COUNT), dtype=int), np.zeros(0))]
    stride = 1 + len(points) // _MAX_QUERIED_CELLS
    for code, cells in pd.Series(sections.codes).groupby(sections.codes).indices.items():
        if code < 0 or len(cells) <= _NEIGHBOR_COUNT:
            continue
        queried = cells[::stride]
        distances, indices = KDTree(points[cells], balanced_tree=False).query(points[queried], _NEIGHBOR_COUNT + 1)
        # A cell need not be first among those at its own position.
        order = np.argsort(cells[indices] == queried[:, None], axis=1, kind="stable")[:, :-1]
        distances = np.take_along_axis(distances, order, axis=1)
        closeness = distances[:, 0] / np.maximum(distances[:, -1], 1e-300)
        parts.append(_Neighbors(queried, cells[np.take_along_axis(indices, order, axis=1)], closeness))
    return _Neighbors(*map(np.concatenate, zip(*parts, strict=True)))
