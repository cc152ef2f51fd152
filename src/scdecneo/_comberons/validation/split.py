"""The pipeline of `tl.split_validation`: repeat a stored analysis in two disjoint halves of its samples."""

from typing import Any

import numpy as np
import pandas as pd

from ..._io.cells import read_labels
from ..._io.exclusions import Exclusions
from ..._io.input import Input
from ..._io.writer import Output
from ..._parallel.runner import Runner
from ..._text import format_argument, format_names
from ..dendrogram.measures import MEASURES
from ..engine import run_plans
from ..inputs import NetworkSource, QueryGenes, sort_by_symbol
from ..memory_estimates import check_memory
from ..plan import AnalysisOptions, AnalysisRequest, Planner
from ..result import Comberons
from ..target_cells import Target, select_target
from ..task import InsufficientDataError
from .comparison_result import SplitValidation

_HALF_NAMES = ("half 1", "half 2")


def restore_options(result: Comberons, network: NetworkSource, seed: int) -> AnalysisOptions:
    """Return the options of `result` with another `seed` and, unless it is None, another `network`."""
    params = result.params
    if network is None:
        network = params.get("network")
        if network == "custom":
            raise ValueError(
                "The result was made with your own network, which is not stored. Pass it again as "
                f"{format_argument('network')}."
            )
    extra_measures: dict[str, Any] = {}
    for name, values in result.analysis.measures.items():
        if name not in MEASURES:
            extra_measures[name] = pd.Series(values[0], index=result.genes.names)
        elif MEASURES[name].is_extra:
            extra_measures[name] = name
    return AnalysisOptions(
        network=network,
        extra_measures=extra_measures,
        n_bootstrap=params["n_bootstrap"],
        method=result.method,
        seed=seed,
        covariates=list(params.get("covariates", ())),
    )


def validate_by_split(
    inputs: Input, result: Comberons, by: str | None, options: AnalysisOptions, runner: Runner
) -> Output:
    """Analyze the cells and genes of `result` in two halves, and compare the two results.

    All cells with one value of the column `by`, or by default of one donor, are in the same half.
    """
    exclusions = Exclusions()
    planner = Planner(inputs, options, exclusions)
    genes = _restore_genes(inputs, result)
    target = _restore_target(inputs, result)

    analyzed_mask = target.cell_mask & np.asarray(inputs.samples.isin(result.samples["sample"]))
    if by is not None:
        units = read_labels(inputs.cells, by)
    else:
        units = inputs.donors if len(inputs.donors[analyzed_mask].unique()) > 1 else inputs.samples
    cells_per_unit = pd.Series(units[analyzed_mask]).value_counts(sort=False)
    halves = _split_units(cells_per_unit, options.seed, by or "sample")

    plans = {}
    for half_name, unit_names in zip(_HALF_NAMES, halves, strict=True):
        half_target = target.subset_cells(np.asarray(units.isin(unit_names)))
        try:
            plans[half_name] = planner.build_plan(AnalysisRequest(half_target, genes))
        except InsufficientDataError as error:
            raise ValueError(f"A half of the data is too small to analyse. {error}") from error
    check_memory(inputs, plans.values(), runner)
    completed = run_plans(inputs, plans, runner, "split_validation")
    if completed.skipped:
        raise InsufficientDataError(next(iter(completed.skipped.values())).reason)

    first_result, second_result = completed.results.values()
    params = {"by": by, "rng": options.seed, "half_1": halves[0], "half_2": halves[1]}
    return Output(SplitValidation.from_comberons(first_result, second_result, _HALF_NAMES, params), inputs, exclusions)


def _restore_genes(inputs: Input, result: Comberons) -> QueryGenes:
    """Locate the genes of `result` in `inputs`, which must have all of them."""
    columns = inputs.genes.locate(result.genes.names)
    if (columns < 0).any():
        raise ValueError(
            f"The data no longer has {format_names(result.genes.names[columns < 0], 5)}. Use it with all its genes."
        )
    return QueryGenes(sort_by_symbol(columns, inputs.genes), result.params["genes"])


def _restore_target(inputs: Input, result: Comberons) -> Target:
    """Select the target cells of `result`. An analysis from `tl.compare_groups` is restricted to its group."""
    params = result.params
    labels = list(params["group"])
    target = select_target(inputs, "all" if labels == ["all"] else labels)
    for column, label in zip(params.get("by", ()), params.get("within", ()), strict=False):
        target = target.subset_cells(np.asarray(read_labels(inputs.cells, column) == label))
    return target


def _split_units(cells_per_unit: pd.Series, seed: int, unit_noun: str) -> tuple[list[str], list[str]]:
    """Return the names of the units in each half. Units are paired by cell count, and each pair is split at random."""
    unit_names = cells_per_unit[cells_per_unit > 0].sort_values(ascending=False, kind="stable").index
    if len(unit_names) < 2:
        raise ValueError(
            f"The target cells come from one {unit_noun}, which can't be split. Pass another column as "
            f"{format_argument('by')}."
        )
    ranks = np.arange(len(unit_names))
    is_pair_swapped = np.random.default_rng(seed).integers(2, size=len(unit_names))
    in_second_half = (ranks + is_pair_swapped[ranks // 2]) % 2 == 1
    return unit_names[~in_second_half].tolist(), unit_names[in_second_half].tolist()
