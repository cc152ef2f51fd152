"""The study design: each cell's donor and sample, and the columns of conditions and batches.

A *reading* is a set of columns that could identify the donors. Names nominate one. Where conditions are compared, the
structure of `.obs` may show others, under any name; if more than one is left, the user must choose.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._checks import ensure_list
from .._stats.contrasts import MIN_DONORS
from .._text import format_argument, format_names
from .cells import NOT_AVAILABLE, UNKNOWN_LABELS, drop_labels, read_labels, read_obs_column
from .column_roles import Role, find_columns, get_role
from .partitions import (
    combine_partitions,
    compute_dependence,
    count_cooccurrences,
    fill_missing,
    has_complete_blocks,
    has_large_groups,
    is_equivalent,
    is_nested,
    make_constant_partition,
    mask_partition,
)

type ColumnKey = str | Sequence[str] | Literal[False] | None

# What vireo, demuxlet, hashsolo, Seurat, BD and CELLxGENE write among the donors, in lower case.
_NOT_A_DONOR = frozenset(
    (*UNKNOWN_LABELS, "pooled", "unassigned", "undetermined", "negative", "ambiguous", "doublet", "multiplet", "dbl")
)
# Clusters and subtypes share more than half of their information with the cell types, and donors far less.
_MAX_DEPENDENCE_ON_CELL_TYPE = 0.5
# A column is read in full only if this many evenly spaced cells have at most half as many distinct values.
_PROBED_CELLS = 20_000


@dataclass(frozen=True, kw_only=True)
class StudyDesign:
    """Partitions of the cells, and the columns of `.obs` that define them. A cell with no donor has no sample."""

    # The unit of every test.
    donors: pd.Categorical
    donor_columns: tuple[str, ...]
    # Cells that were handled alike, within which co-expression is measured.
    samples: pd.Categorical
    sample_columns: tuple[str, ...]
    # The labels of the column that is compared, if there is one.
    conditions: pd.Categorical | None
    # Columns that may say where the cells were processed.
    batch_columns: tuple[str, ...]


class _Reading(NamedTuple):
    """Some columns, taken as the identifier of donors."""

    columns: tuple[str, ...]
    donors: pd.Categorical


def resolve_design(
    cells: AnnData,
    *,
    sample_key: ColumnKey = None,
    donor_key: ColumnKey = None,
    condition_column: str | None = None,
    labels: pd.Categorical | None = None,
) -> StudyDesign:
    """Resolve the design from the keys that the user passed, and from `.obs` for the others.

    `labels` are the cell types, by which annotations of cells are told from identifiers of donors.
    """
    conditions = None if condition_column is None else read_conditions(cells, condition_column)
    if donor_key is not None or sample_key is False:
        reading = _make_reading(cells, ensure_list(donor_key or ()))
    else:
        readings = _nominate_donors(cells, sample_key, conditions)
        if conditions is not None and not any(get_role(name) is Role.DONOR for name in readings[0].columns):
            excluded = [condition_column, *(name for reading in readings for name in reading.columns[:1])]
            readings += _find_rival_readings(cells, readings[0], conditions, labels, excluded)
        reading = _choose_reading(readings, conditions)

    donors = _fill_donors_from_samples(cells, reading)
    samples, sample_columns = _resolve_samples(cells, sample_key, reading.columns, donors.codes >= 0)
    return StudyDesign(
        donors=mask_partition(donors, samples.codes >= 0),
        donor_columns=reading.columns,
        samples=samples,
        sample_columns=sample_columns,
        conditions=conditions,
        batch_columns=tuple(
            name
            for name in find_columns(cells.obs.columns, Role.BATCH, Role.POOL)
            if name != condition_column and name not in reading.columns
        ),
    )


def read_conditions(cells: AnnData, column: str) -> pd.Categorical:
    """Return a column of conditions. "None" is a condition, as control arms are often called so."""
    return drop_labels(read_labels(cells, column), NOT_AVAILABLE)


def iter_partitions(
    cells: AnnData, columns: Sequence[str], labels: pd.Categorical | None
) -> Iterator[tuple[str, pd.Categorical]]:
    """Yield those `columns` that put the cells into large groups and do not follow the cell types `labels`."""
    for name in columns:
        probe = read_obs_column(cells, name).iloc[:: 1 + cells.n_obs // _PROBED_CELLS]
        if not 1 < probe.astype(str).nunique() <= len(probe) / 2:
            continue
        partition = read_labels(cells, name)
        if has_large_groups(partition) and (
            labels is None or compute_dependence(partition, labels) <= _MAX_DEPENDENCE_ON_CELL_TYPE
        ):
            yield name, partition


def _read_identifiers(cells: AnnData, column: str) -> pd.Categorical:
    return drop_labels(read_labels(cells, column), _NOT_A_DONOR)


def _make_reading(cells: AnnData, columns: Sequence[str]) -> _Reading:
    partitions = [_read_identifiers(cells, name) for name in columns] or [make_constant_partition(cells.n_obs)]
    return _Reading(tuple(columns), reduce(combine_partitions, partitions))


def _find_identifier_columns(cells: AnnData, *roles: Role) -> list[str]:
    """Return the columns with one of `roles` that identify at least one large group of cells."""
    columns = []
    for name in find_columns(cells.obs.columns, *roles):
        identifiers = _read_identifiers(cells, name)
        if any(value.lower() not in _NOT_A_DONOR for value in identifiers.categories) and has_large_groups(identifiers):
            columns.append(name)
    return columns


def _nominate_donors(cells: AnnData, sample_key: ColumnKey, conditions: pd.Categorical | None) -> list[_Reading]:
    """Return the readings that names suggest, the most cautious first. There is at least one."""
    if named := [_make_reading(cells, [name]) for name in _find_identifier_columns(cells, Role.DONOR)]:
        several = [reading for reading in named if len(reading.donors.categories) > 1]
        return sorted(several or named[:1], key=lambda reading: len(reading.donors.categories))

    if sample_key is None:
        usual = _find_identifier_columns(cells, Role.SAMPLE, Role.POOL, Role.REPLICATE, Role.BATCH)
        # Seurat gives every object an `orig.ident`, often with one value.
        varying = [name for name in usual if len(_read_identifiers(cells, name).categories) > 1]
        samples = _make_reading(cells, (varying or usual)[:1])
    else:
        # Lanes and treatments of one sample are not independent.
        columns = ensure_list(sample_key)
        identifying = [name for name in columns if get_role(name) not in (Role.BATCH, Role.REPLICATE, Role.CONDITION)]
        samples = _make_reading(cells, identifying or columns[:1])

    for name in _find_identifier_columns(cells, Role.HASHTAG):
        hashtags = _make_reading(cells, [name])
        if is_nested(samples.donors, hashtags.donors):
            continue
        # A hashtag that has two conditions in two pools marks one donor twice, or was reused for another.
        may_be_reused = not is_nested(hashtags.donors, samples.donors)
        if may_be_reused and conditions is not None and not is_nested(hashtags.donors, conditions):
            return [hashtags, _make_reading(cells, [*samples.columns, name])]
        return [hashtags]
    return [samples]


def _find_rival_readings(
    cells: AnnData,
    nominated: _Reading,
    conditions: pd.Categorical,
    labels: pd.Categorical | None,
    excluded_columns: Sequence[str | None],
) -> list[_Reading]:
    """Return the columns of unknown role whose structure is that of donors.

    Donors either have one condition each, or are related to the `nominated` groups by nesting or by pooling. If those
    groups are only batches or pools, donors may be spread over them in any way.
    """
    is_biological = any(get_role(name) not in (Role.POOL, Role.BATCH) for name in nominated.columns)
    if len(nominated.columns) > 1:
        # Each part of a compound key may be the donor.
        excluded_columns = [name for name in excluded_columns if name not in nominated.columns]
    columns = [name for name in find_columns(cells.obs.columns, Role.UNKNOWN) if name not in excluded_columns]
    rivals = []
    for name, _ in iter_partitions(cells, columns, labels):
        rival = _make_reading(cells, [name])
        group_counts = count_cooccurrences(conditions, rival.donors).count_nonzero(axis=1)
        if is_nested(rival.donors, conditions):
            is_plausible = (group_counts > 1).sum() >= 2
        else:
            is_plausible = len(rival.donors.categories) >= MIN_DONORS and (
                not is_biological or has_complete_blocks(rival.donors, nominated.donors)
            )
        if is_plausible:
            rivals.append(rival)
    return rivals


def _choose_reading(readings: Sequence[_Reading], conditions: pd.Categorical | None) -> _Reading:
    """Return the one reading that the structure leaves, or raise with the argument for each."""
    if conditions is None:
        return readings[0]
    distinct: list[_Reading] = []
    for reading in readings:
        if not any(is_equivalent(reading.donors, other.donors) for other in distinct):
            distinct.append(reading)

    # One group per condition, or one in all, yields to groups within the conditions. It does not yield to groups that
    # cut across the conditions, as clusters of cells do that too.
    has_replicates = [not is_nested(conditions, reading.donors) for reading in distinct]
    replicated = list(compress(distinct, has_replicates))
    remaining = replicated if any(is_nested(reading.donors, conditions) for reading in replicated) else distinct
    if len(remaining) == 1:
        return remaining[0]
    columns = dict.fromkeys(name for reading in remaining for name in reading.columns)
    raise ValueError(
        f"The donors are the units of the test, and the columns {format_names(columns)} of `.obs` allow more than one "
        f"reading of them. Pass {', or '.join(map(_describe_reading, remaining))}."
    )


def _describe_reading(reading: _Reading) -> str:
    if not reading.columns:
        return f"{format_argument('donor_key', False)} if no column identifies donors"
    value = reading.columns[0] if len(reading.columns) == 1 else list(reading.columns)
    return f"{format_argument('donor_key', value)} for {len(reading.donors.categories):,} donors"


def _fill_donors_from_samples(cells: AnnData, reading: _Reading) -> pd.Categorical:
    """Let a sample with no donor at all be its own donor, where no sample has several, as after merging two studies."""
    donors = reading.donors
    sample_columns = _find_identifier_columns(cells, Role.SAMPLE, Role.POOL) if donors.isna().any() else []
    if not sample_columns or not is_nested(samples := _read_identifiers(cells, sample_columns[0]), donors):
        return donors
    lacks_donor = np.append(count_cooccurrences(samples, donors).sum(axis=1) == 0, False)[samples.codes]
    # A donor that is recorded as "pooled" or "unknown" is not merely absent.
    lacks_donor &= read_labels(cells, reading.columns[0]).isna()
    names = [*donors.categories, *(f"{sample_columns[0]} {name}" for name in samples.categories)]
    codes = np.where(lacks_donor, len(donors.categories) + samples.codes.astype(np.int64), donors.codes)
    return pd.Categorical.from_codes(codes, names).remove_unused_categories()


def _resolve_samples(
    cells: AnnData, sample_key: ColumnKey, donor_columns: Sequence[str], has_donor: np.ndarray
) -> tuple[pd.Categorical, tuple[str, ...]]:
    """Return each cell's sample, and the columns that define it.

    The first identifier says whose cell it is, and a cell without it is left out. Where a later column is missing, as
    a plate is for droplets, the cell stays. Without `sample_key`, each usual column splits the samples within which it
    varies, unless that leaves them too small.
    """
    if sample_key is None:
        identifiers = [*_find_identifier_columns(cells, Role.SAMPLE, Role.POOL), *donor_columns]
        if donor_columns:
            identifiers += _find_identifier_columns(cells, Role.DONOR)
        candidates = [*identifiers, *find_columns(cells.obs.columns, Role.BATCH, Role.REPLICATE, Role.CONDITION)]
    else:
        identifiers = candidates = ensure_list(sample_key or ())
    samples = mask_partition(make_constant_partition(cells.n_obs), has_donor)
    columns: list[str] = []
    for name in dict.fromkeys(candidates):
        is_first_identifier = not columns and name in identifiers
        if is_first_identifier:
            split = mask_partition(_read_identifiers(cells, name), has_donor)
        elif columns:
            split = combine_partitions(samples, fill_missing(read_labels(cells, name)))
        else:
            split = mask_partition(fill_missing(read_labels(cells, name)), has_donor)
        is_finer = len(split.categories) > len(samples.categories)
        if sample_key is not None or is_first_identifier or (is_finer and has_large_groups(split)):
            samples = split
            columns.append(name)
    return samples, tuple(columns)
