"""Convert the arguments of an analysis to a task on arrays. Validation happens here, before any long computation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import _log
from .._checks import require_count, suggest_names
from .._io.exclusions import Exclusions
from .._io.genes import get_source_name
from .._io.input import Input
from .._io.limits import MAX_RESAMPLES, MAX_SAMPLES
from .._text import format_argument, format_names
from ..resources._files import NETWORKS
from .dendrogram.measures import MEASURES
from .discovery.confounders import ConfounderBuilder
from .inputs import ExtraMeasures, NetworkSource, QueryGenes, resolve_extra_measures, resolve_network, sort_by_symbol
from .parameters import DEFAULT_THRESHOLDS, ComberonThresholds, Method
from .resampling import Design, count_partitions, draw_resamples, make_design
from .target_cells import Target
from .task import InsufficientDataError, SamplePartition, Task

# A smaller `n_bootstrap` is accepted with a warning.
_MIN_RECOMMENDED_RESAMPLES = 10


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions:
    """The arguments that all comberon analyses of one call share."""

    network: NetworkSource
    extra_measures: ExtraMeasures
    n_bootstrap: int
    method: Method
    seed: int
    covariates: Sequence[str] = ()
    thresholds: ComberonThresholds = DEFAULT_THRESHOLDS

    def __post_init__(self) -> None:
        if not isinstance(self.method, Method):
            raise TypeError(
                f"`method` is {self.method!r}; pass a `Method`, as in `method=sd.Method(metric='spearman')`."
            )
        require_count("n_bootstrap", self.n_bootstrap, 0, MAX_RESAMPLES)
        if self.n_bootstrap < _MIN_RECOMMENDED_RESAMPLES:
            _log.warning(
                f"with {self.n_bootstrap} resamples, frequencies are rough and a real comberon may go unsupported"
            )


@dataclass(frozen=True)
class AnalysisRequest:
    """The cells and genes of one analysis."""

    target: Target
    genes: QueryGenes
    # Each cell's sample, if it differs from the samples of the input.
    samples: pd.Categorical | None = None
    # Entries to add to the `params` of the result.
    extra_params: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """A validated task, and the metadata that its result stores."""

    task: Task
    # One row per sample or pseudo-sample, with its numbers of target cells and of other cells.
    samples: pd.DataFrame
    # Each cell's type, for the mean profiles of the cell types. All plans of one input share it.
    cell_type_codes: np.ndarray
    params: dict[str, Any]


class Skipped(NamedTuple):
    """An analysis that has too few cells or expressed genes."""

    # The name of its target.
    group: str
    reason: str


class PlannedAnalyses[Key](NamedTuple):
    """Each request has either a plan or an entry in `skipped`, under the key of the request."""

    plans: dict[Key, Plan]
    skipped: dict[Key, Skipped]


class Planner:
    """Builds the plans of one input, which share its network, extra measures and confounders."""

    def __init__(self, inputs: Input, options: AnalysisOptions, exclusions: Exclusions) -> None:
        self.inputs = inputs
        self.options = options
        self.exclusions = exclusions
        self._extra_measures = resolve_extra_measures(options.extra_measures, inputs.genes, inputs.matrix.var)
        self._validate_weights()
        self._network = resolve_network(options.network, inputs.genes)
        self._confounder_builder = ConfounderBuilder(inputs, options.covariates, exclusions)

    @property
    def params(self) -> dict[str, Any]:
        """The `params` that the results of all plans share."""
        options = self.options
        return {
            **self.inputs.params,
            **self._confounder_builder.params,
            "n_bootstrap": options.n_bootstrap,
            "rng": options.seed,
            "method": asdict(options.method),
            "thresholds": asdict(options.thresholds),
            "network": None if options.network is None else get_source_name(options.network, NETWORKS),
            "covariates": list(options.covariates) or None,
        }

    def build_plans[Key](self, requests: Mapping[Key, AnalysisRequest]) -> PlannedAnalyses[Key]:
        """Build a plan for each of `requests`, and skip those with too few target cells."""
        plans = {}
        skipped = {}
        for key, request in requests.items():
            try:
                plans[key] = self.build_plan(request)
            except InsufficientDataError as error:
                skipped[key] = Skipped(request.target.name, str(error))
        return PlannedAnalyses(plans, skipped)

    def build_plan(self, request: AnalysisRequest) -> Plan:
        """Partition the cells into samples and draw the resamples. Raise `InsufficientDataError` for too few cells."""
        target = request.target
        gene_columns = request.genes.columns
        method = self.options.method
        samples = self.inputs.samples if request.samples is None else request.samples
        sample_codes = np.where(target.label_codes >= 0, samples.codes, -1).astype(np.int64)
        cells_per_sample = np.bincount(sample_codes[target.cell_mask & (sample_codes >= 0)], minlength=1)
        self._validate_sample_sizes(cells_per_sample, target)

        (design, draw_counts), *extra_partitions = self._draw_partitions(sample_codes, target)
        n_other_cells = design.stratum_sizes[design.n_units + design.pool_of_unit]
        omitted_measures = self._find_omitted_measures(gene_columns, has_other_cells=n_other_cells.any())
        measures = self._select_measures(omitted_measures)
        task = Task(
            design=design,
            sample_counts=draw_counts,
            genes=gene_columns,
            background=self._select_background_genes(gene_columns),
            label_of_cell=target.label_codes,
            network=self._network if "network_enrichment" in measures else None,
            measures=measures,
            method=method,
            thresholds=self.options.thresholds,
            confounders=self._confounder_builder.build_confounders(target.cell_mask, target.group, samples),
            extra_partitions=extra_partitions,
        )

        n_unassigned_cells = self._count_unassigned_cells(target, samples)
        n_cells_in_small_samples = int(cells_per_sample[cells_per_sample < method.min_cells].sum())
        self.exclusions.record(n_unassigned_cells - samples.isna().sum(), "cells with no label")
        self.exclusions.record(n_cells_in_small_samples, "cells in too small samples")
        params = self.params | {
            "group": target.group,
            "genes": request.genes.list_name,
            "pseudo_samples": design.has_pseudo_samples,
            "measures_left_out": omitted_measures,
            "n_cells_without_label_or_sample": n_unassigned_cells,
            "n_cells_in_small_samples": n_cells_in_small_samples,
            **request.extra_params,
        }
        sample_table = pd.DataFrame(
            {
                "sample": samples.categories[design.sample_of_unit],
                "n_target": design.stratum_sizes[: design.n_units],
                "n_other": n_other_cells,
            }
        )
        return Plan(task, sample_table, self._confounder_builder.profile_type_codes, params)

    def _validate_weights(self) -> None:
        """Raise if `Method.weights` names anything but a default measure or a requested extra measure."""
        measure_names = [name for name, measure in MEASURES.items() if not measure.is_extra]
        measure_names += self._extra_measures
        for name in self.options.method.weights:
            if name not in measure_names:
                raise KeyError(
                    f"`Method.weights` names {name!r}, which is not a measure. {suggest_names(name, measure_names)}"
                )

    def _validate_sample_sizes(self, cells_per_sample: np.ndarray, target: Target) -> None:
        """Raise if the numbers of target cells in `cells_per_sample` are too small, or the samples too many."""
        min_cells = self.options.method.min_cells
        min_total = self.options.thresholds.min_target_cells
        labels = format_names(target.group, 2)
        n_cells = cells_per_sample.sum()
        usable_sizes = cells_per_sample[cells_per_sample >= min_cells]
        if n_cells < min_total:
            raise InsufficientDataError(
                f"There are {n_cells} target cells (labelled {labels}), and at least {min_total} are needed. "
                f"Analyse related labels together, as in {format_argument('group', ['a', 'b'])} or "
                f"{format_argument('sender', [['a', 'b']])}, or use more data."
            )
        if usable_sizes.sum() < min_total:
            raise InsufficientDataError(
                f"Only {usable_sizes.sum()} of the {n_cells} target cells (labelled {labels}) are in samples (by "
                f"{format_names(self.inputs.sample_columns)}) with {min_cells} or more of them, and {min_total} "
                f"are needed. Pass a coarser {format_argument('sample_key')}, or "
                f"{format_argument('sample_key', False)} to pool them."
            )
        if len(usable_sizes) > MAX_SAMPLES:
            raise ValueError(
                f"There are {len(usable_sizes):,} samples, and the limit is {MAX_SAMPLES:,}. Pass a coarser "
                f"{format_argument('sample_key')}."
            )

    def _draw_partitions(self, sample_codes: np.ndarray, target: Target) -> list[SamplePartition]:
        """Draw the partitions of the cells, and divide the resamples among them.

        There are several only with pseudo-samples. Row 0 of the first one's `draw_counts` is the data itself.
        """
        partition_rng, bootstrap_rng = np.random.default_rng(self.options.seed).spawn(2)
        cell_names = self.inputs.adata.obs_names

        def sort_by_name(cell_indices: np.ndarray) -> np.ndarray:
            return cell_indices[cell_names[cell_indices].argsort(kind="stable")]

        def draw_design() -> Design:
            return make_design(sample_codes, target.cell_mask, self.options.method, partition_rng, sort_by_name)

        designs = [draw_design()]
        n_partitions = count_partitions(designs[0], self.options.n_bootstrap, self.options.thresholds)
        designs += [draw_design() for _ in range(n_partitions - 1)]
        draw_counts = draw_resamples(designs[0].n_units, self.options.n_bootstrap, bootstrap_rng)
        return list(map(SamplePartition, designs, np.array_split(draw_counts, n_partitions), strict=True))

    def _find_omitted_measures(self, gene_columns: np.ndarray, has_other_cells: bool) -> dict[str, str]:
        """Return the reason for each default measure that can't be computed."""
        reasons = {"conservation": "there is one species"}
        if self._network is None:
            reasons["network_enrichment"] = "no network was given"
        elif not has_other_cells:
            self.exclusions.record(1, "measure (network enrichment needs other cells)")
            reasons["network_enrichment"] = "no sample has other cells to compare with"
        elif not self._network.degrees[gene_columns].any():
            reasons["network_enrichment"] = "no gene of interest is in the network"
        return reasons

    def _select_measures(self, omitted_measures: Mapping[str, str]) -> dict[str, Any]:
        """Return the function or the per-gene values of each measure to compute."""
        measures: dict[str, Any] = {
            name: measure.compute
            for name, measure in MEASURES.items()
            if not measure.is_extra and name not in omitted_measures
        }
        measures |= self._extra_measures
        if not any(self.options.method.weights.get(name, 1) for name in measures):
            raise ValueError(
                "Every measure of this data set has weight 0. Give one a positive weight in `Method(weights=)`."
            )
        return measures

    def _select_background_genes(self, gene_columns: np.ndarray) -> np.ndarray:
        """Return the columns that the correlation profiles of `gene_columns` run over."""
        genes = self.inputs.genes
        duplicates = self.inputs.duplicates
        # A duplicate column of a gene of interest would add that gene's correlation with itself to its profile.
        excluded_columns = duplicates[np.isin(genes.get_primary_columns(duplicates), gene_columns)]
        return sort_by_symbol(np.setdiff1d(np.arange(len(genes.names)), excluded_columns), genes)

    def _count_unassigned_cells(self, target: Target, samples: pd.Categorical) -> int:
        """Count the cells that have no sample or, if the analysis reads labels, no label."""
        is_unassigned = samples.codes < 0
        if self.inputs.arguments.uses_labels:
            is_unassigned |= self.inputs.get_labels(target.group).codes < 0
        return int(is_unassigned.sum())
