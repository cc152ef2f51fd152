"""The contrasts between conditions that a study design allows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from .. import _log
from .._stats.contrasts import MIN_DONORS, Contrast
from .._text import format_argument, format_names
from .cells import get_label_order
from .covariates import Covariate, read_covariate
from .design import ColumnKey, read_conditions
from .exclusions import Exclusions
from .input import Input
from .limits import MAX_GROUPS
from .partitions import combine_partitions

type PairedBy = str | Literal[False] | None

# The number of contrasts grows with the square of the conditions. Beyond this, each is compared with the first only.
_MAX_CONDITIONS_IN_PAIRS = 40


class UntestedContrast(NamedTuple):
    """A contrast, named as in "control vs treated", and why it has no test."""

    name: str
    reason: str
    # Whether it has enough donors, and only the covariates stand in the way.
    is_due_to_covariates: bool = False


class ContrastPlan(NamedTuple):
    """The contrasts of one set of cells. Their columns of samples are the rows of `samples`."""

    # The ``sample``, ``condition``, ``donor`` and ``n_cells`` of each sample, indexed by its code.
    samples: pd.DataFrame
    contrasts: list[Contrast]
    untested: list[UntestedContrast]
    # The columns of `.obs` that some contrast is adjusted for, and the batches that some contrast is confounded with.
    adjusted_columns: list[str]
    confounded_columns: list[str]

    @property
    def first_reason(self) -> str:
        """Why a contrast has no test, by preference one that has enough donors."""
        return max(self.untested, key=lambda contrast: contrast.is_due_to_covariates).reason

    @property
    def is_blocked_by_covariates(self) -> bool:
        """Whether some contrast would have a test without the covariates."""
        return any(contrast.is_due_to_covariates for contrast in self.untested)


def merge_donor_keys(donor_key: ColumnKey, paired_by: PairedBy) -> ColumnKey:
    """Return the columns of donors, which `paired_by` names too."""
    if not paired_by:
        return donor_key
    if donor_key not in (None, paired_by):
        raise ValueError(
            f"{format_argument('donor_key', donor_key)} and {format_argument('paired_by', paired_by)} name different "
            "donors. Pass one of them."
        )
    return paired_by


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """The groups that one or two `columns` of `.obs` make. A group's condition is its label in the first."""

    columns: list[str]
    # The labels of each column, and their combinations.
    labels: list[pd.Categorical]
    groups: pd.Categorical
    # The conditions, with the reference first.
    order: list[str]
    paired_by: PairedBy
    donors: pd.Categorical
    # The design's samples, split so that each has one donor and one condition.
    samples: pd.Categorical
    sample_key: list[str]
    # What the user asked to adjust for, and the other columns that the design takes for batches.
    covariates: list[Covariate]
    batches: list[Covariate]

    @classmethod
    def from_input(
        cls, inputs: Input, columns: Sequence[str], paired_by: PairedBy = None, covariates: Sequence[str] = ()
    ) -> Self:
        """Read the conditions. `inputs` must have been resolved with the first of `columns` as its condition."""
        if len(columns) not in (1, 2):
            raise ValueError(f"`by` is {columns!r}; pass one column, or two such as ['tissue', 'study'].")
        labels = [read_conditions(inputs.cells, name) for name in columns]
        groups = reduce(combine_partitions, labels)
        if not 2 <= (group_count := len(groups.categories)) <= MAX_GROUPS:
            raise ValueError(
                f"{format_argument('by', list(columns))} gives {group_count:,} groups; choose one with 2 to "
                f"{MAX_GROUPS:,}."
            )
        samples = inputs.samples
        sample_key = list(inputs.sample_columns)
        if len((split := combine_partitions(samples, inputs.donors)).categories) > len(samples.categories):
            samples = split
            sample_key = list(dict.fromkeys([*sample_key, *inputs.design.donor_columns]))
        if columns[0] not in sample_key:
            samples = combine_partitions(samples, labels[0])
            sample_key.append(columns[0])
        batch_columns = [name for name in inputs.design.batch_columns if name not in covariates]
        return cls(
            columns=list(columns),
            labels=labels,
            groups=groups,
            order=[name for name in get_label_order(inputs.cells, columns[0]) if name in labels[0].categories],
            paired_by=paired_by,
            donors=inputs.donors,
            samples=samples,
            sample_key=sample_key,
            covariates=[read_covariate(inputs.cells, name) for name in covariates],
            batches=[read_covariate(inputs.cells, name, is_categorical=True) for name in batch_columns],
        )

    def plan_contrasts(self, cell_mask: np.ndarray, min_cells: int) -> ContrastPlan:
        """Plan a contrast for each two conditions, from the samples that have `min_cells` of the marked cells."""
        samples = self._tabulate_samples(cell_mask, min_cells)
        cell_indices = np.flatnonzero(cell_mask & np.isin(self.samples.codes, samples.index))
        cell_samples = samples.index.get_indexer(self.samples.codes[cell_indices])
        plan = ContrastPlan(samples, [], [], [], [])
        pairs = list(combinations(self.order, 2))
        if len(self.order) > _MAX_CONDITIONS_IN_PAIRS:
            pairs = pairs[: len(self.order) - 1]
        for names in pairs:
            contrast = self._make_contrast(samples, names)
            reason = self._explain_too_few_donors(contrast)
            has_enough_donors = reason is None
            if has_enough_donors:
                sample_units = np.where(contrast.membership.any(axis=0), contrast.membership.argmax(axis=0), -1)
                contrast, reason = self._add_covariates(contrast, cell_indices, sample_units[cell_samples], plan)
            if reason is None:
                plan.contrasts.append(contrast)
            else:
                plan.untested.append(UntestedContrast(" vs ".join(names), reason, has_enough_donors))
        if len(self.order) > _MAX_CONDITIONS_IN_PAIRS:
            reason = f"of more than {_MAX_CONDITIONS_IN_PAIRS} conditions, each is compared with the first only"
            plan.untested.append(UntestedContrast(f"all without {self.order[0]}", reason))
        return plan

    def get_cell_mask(self, sample_names: pd.Index) -> np.ndarray:
        """Mark the cells of the samples with `sample_names`."""
        return np.asarray(self.samples.isin(sample_names))

    def require_contrasts(self, plans: Sequence[ContrastPlan]) -> None:
        """Raise unless one of `plans` has a contrast."""
        if not any(plan.contrasts for plan in plans):
            reason = max(plans, key=lambda plan: plan.is_blocked_by_covariates).first_reason
            raise ValueError(f"{format_argument('by', self.columns[0])} can't be tested: {reason}.")

    def record_model(self, plans: Mapping[str, ContrastPlan], exclusions: Exclusions) -> dict[str, str]:
        """Record the untested contrasts of `plans`, by the name of their cells, and return the model as `params`."""
        untested = [
            f"{contrast.name} in {name}" if name else contrast.name
            for name, plan in plans.items()
            for contrast in plan.untested
        ]
        exclusions.record(len(untested), f"contrast(s) that can't be tested ({format_names(untested, 5)})")
        contrasts = [contrast for plan in plans.values() for contrast in plan.contrasts]
        if not contrasts:
            return {}
        terms = [self.columns[0], *dict.fromkeys(name for plan in plans.values() for name in plan.adjusted_columns)]
        pairing = "paired where a donor has both" if any(contrast.is_paired for contrast in contrasts) else "unpaired"
        model = f"{' + '.join(map(repr, terms))}, {pairing}"
        if confounded := list(dict.fromkeys(name for plan in plans.values() for name in plan.confounded_columns)):
            model += f", confounded with {format_names(confounded)}"
            _log.warning(
                f"{self.columns[0]!r} is confounded with {format_names(confounded)}, so the data can't tell its "
                "effect from that of the batch"
            )
        return {"model": model}

    def _tabulate_samples(self, cell_mask: np.ndarray, min_cells: int) -> pd.DataFrame:
        cell_mask = cell_mask & (self.samples.codes >= 0) & (self.labels[0].codes >= 0)
        columns = {"sample": self.samples, "condition": self.labels[0], "donor": self.donors}
        cells = pd.DataFrame({name: values[cell_mask] for name, values in columns.items()})
        by_sample = cells.groupby(self.samples.codes[cell_mask])
        table = by_sample.first().astype(object).assign(n_cells=by_sample.size())
        return table[table["n_cells"] >= min_cells]

    def _make_contrast(self, samples: pd.DataFrame, names: tuple[str, str]) -> Contrast:
        """Return the contrast without covariates. Units are sorted by condition, and then by the donor's name."""
        sides = [samples["donor"][samples["condition"] == name].unique() for name in names]
        if self.paired_by:
            sides = [np.intersect1d(*sides)] * 2
        donors = np.concatenate([np.sort(side) for side in sides])
        is_second = np.arange(len(donors)) >= len(sides[0])
        membership = (donors[:, None] == samples["donor"].to_numpy()) & (
            np.array(names, dtype=object)[is_second.astype(int), None] == samples["condition"].to_numpy()
        )
        donor_codes = np.arange(len(donors)) if self.paired_by is False else pd.factorize(donors)[0]
        return Contrast(names, membership.astype(float), is_second, donor_codes, np.zeros((len(donors), 0)))

    def _explain_too_few_donors(self, contrast: Contrast) -> str | None:
        donor_counts = np.bincount(contrast.is_second, minlength=2)
        if donor_counts.min() >= MIN_DONORS:
            return None
        requirement = f"the test needs {MIN_DONORS} samples per condition (donors)"
        if self.paired_by:
            return f"{requirement}, and {donor_counts[0]} donors have both {format_names(contrast.names)}"
        return f"{requirement}, and {contrast.names[donor_counts.argmin()]!r} has {donor_counts.min()}"

    def _add_covariates(
        self, contrast: Contrast, cell_indices: np.ndarray, cell_units: np.ndarray, plan: ContrastPlan
    ) -> tuple[Contrast, str | None]:
        """Return the adjusted contrast, or why it has no test. The columns that take part are noted in `plan`."""
        cell_indices = cell_indices[cell_units >= 0]
        cell_units = cell_units[cell_units >= 0]

        def extend(contrast: Contrast, terms: np.ndarray) -> Contrast:
            return replace(contrast, covariates=np.column_stack([contrast.covariates, terms]))

        adjusted_columns = []
        for covariate in self.covariates:
            if (terms := covariate.average_by_unit(cell_indices, cell_units)).size:
                contrast = extend(contrast, terms)
                adjusted_columns.append(covariate.column)
        if not contrast.strata:
            problem = "leave no degree of freedom" if contrast.estimable_strata else "are confounded with the condition"
            return contrast, f"the covariates {format_names(adjusted_columns)} {problem}"
        for batch in self.batches:
            terms = batch.average_by_unit(cell_indices, cell_units)
            # A batch of one unit, such as its library, is part of that unit's error.
            terms = terms[:, np.count_nonzero(terms, axis=0) > 1]
            extended = extend(contrast, terms)
            if not extended.estimable_strata:
                plan.confounded_columns.append(batch.column)
            elif terms.size and extended.strata:
                contrast = extended
                adjusted_columns.append(batch.column)
        plan.adjusted_columns.extend(adjusted_columns)
        return contrast, None
