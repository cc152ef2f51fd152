"""The pipeline of `tl.target_combinations`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _log
from .._checks import require_choice, require_count
from .._comberons.inputs import sort_by_symbol
from .._comberons.parameters import Method
from .._comberons.pipeline import ModalitySelection, find_comberons
from .._comberons.plan import AnalysisOptions
from .._comberons.result import Comberons
from .._comberons.stored_analyses import load_analyses
from .._comberons.task import MIN_GENES, InsufficientDataError
from .._io import store
from .._io.exclusions import Exclusions
from .._io.genes import BUNDLED_LISTS, Genes, get_source_name, resolve_gene_mask
from .._io.input import Input
from .._io.limits import MAX_GENES
from .._io.modalities import prefix_errors_with_modality
from .._io.writer import Output
from .._parallel.runner import Runner
from .._text import format_argument
from ..resources import _files
from .annotations import (
    DRUG_TABLES,
    ComberonMembership,
    DrugSource,
    annotate_combinations,
    find_signals,
    read_membership,
    resolve_drugs,
)
from .contamination import estimate_contamination
from .depth import DepthPlan, plan_thinning
from .detection import Profiles, Tracks, compute_profiles, count_cells, pack_detection
from .estimates import compute_donor_shares, compute_interval, resample_ranks
from .parameters import DEFAULT_THRESHOLDS, GATES, MAX_GENES_FOR_TRIPLES, MAX_SIZE, Gate, TargetThresholds
from .populations import TARGET, Populations, Strata, TargetSelection, resolve_populations, split_cells
from .result import EXCLUDED_COLUMNS, TargetCombinations
from .search import compute_margins, search_combinations


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    """The arguments of one call that apply to all modalities."""

    size: int
    gate: Gate
    genes: Genes
    drugs: DrugSource
    seed: int
    runner: Runner
    thresholds: TargetThresholds = DEFAULT_THRESHOLDS

    def __post_init__(self) -> None:
        require_count("size", self.size, 2, MAX_SIZE)
        require_choice("gate", self.gate, GATES)


class TargetOutputs(NamedTuple):
    """What to store in the modality that was searched."""

    targets: Output
    # The key of the comberons that were used, if there are any, and their output if they are new.
    comberon_key: str | None
    comberons: Output | None


class _Cells(NamedTuple):
    """The cells of one modality, and the generator of all its random draws."""

    inputs: Input
    populations: Populations
    strata: Strata
    rng: np.random.Generator


class _Figures(NamedTuple):
    """The numerical tables of `TargetCombinations`."""

    combinations: pd.DataFrame
    donors: pd.DataFrame
    cell_types: pd.DataFrame
    genes: pd.DataFrame


def find_target_combinations(
    inputs_by_modality: Mapping[str, Input], selections: Mapping[str, TargetSelection], options: TargetOptions, key: str
) -> TargetOutputs:
    """Search the first modality, and measure the coverage of its combinations in the others."""
    thresholds = options.thresholds
    exclusions_by_modality = {modality: Exclusions() for modality in inputs_by_modality}
    cells_by_modality = {}
    for modality, inputs in inputs_by_modality.items():
        with prefix_errors_with_modality(modality):
            populations = resolve_populations(
                inputs, selections[modality], thresholds, exclusions_by_modality[modality]
            )
        rng = np.random.default_rng(options.seed)
        strata = split_cells(populations.codes, inputs.donors.codes.astype(np.int64), thresholds, rng)
        cells_by_modality[modality] = _Cells(inputs, populations, strata, rng)
    cells, *other_species = cells_by_modality.values()
    inputs, populations, strata, rng = cells
    exclusions = exclusions_by_modality[inputs.modality]
    if len(populations.names) == 1:
        raise ValueError(
            f"There is no other cell type or condition with {2 * thresholds.min_cells_per_half} cells to compare "
            f"{populations.names[TARGET]!r} with. Pass the whole tissue, or {format_argument('by')} and "
            f"{format_argument('condition')}."
        )
    candidates = _resolve_candidates(inputs, options)
    drugs = resolve_drugs(options.drugs, inputs.genes)

    comberon_key, comberons, comberon_output = _resolve_comberons(inputs, populations.group, candidates, options, key)
    membership = read_membership(comberons, inputs.genes)
    exclusions.record(comberons is None, "comberon analysis that has too few genes or cells per sample")
    profiles = compute_profiles(inputs.matrix, strata)
    columns = candidates[profiles.selection_coverage[candidates] >= thresholds.min_coverage]
    excluded = _find_foreign_genes(columns, inputs, populations, profiles, membership, thresholds)
    exclusions.record(len(excluded), "gene(s) from doublets or ambient RNA (see `table='excluded'`)")
    columns = columns[~np.isin(columns, excluded.index)]

    tracks = Tracks.from_plan(strata, plan_thinning(profiles.histograms, thresholds))
    combinations, singles = _select_combinations(cells, tracks, columns, options)
    figures = _estimate_figures(cells, tracks, combinations, singles, profiles, options)
    if not strata.holds_out_donors:
        _log.warning(
            f"fewer than {thresholds.min_donors} donors have {thresholds.min_donor_cells} target cells, so the figures "
            "are from held-out cells of the same donors, and may not hold in others"
        )

    signals = find_signals(singles, inputs.genes, profiles, populations.names, thresholds.min_sender_fraction)
    annotate = partial(annotate_combinations, genes=inputs.genes, membership=membership, signals=signals, drugs=drugs)
    table = figures.combinations.join(annotate(combinations))
    if other_species:
        table[f"coverage_{inputs.modality}"] = table["coverage"]
    for other in other_species:
        symbols = inputs.genes.symbols[combinations]
        table[f"coverage_{other.inputs.modality}"] = _measure_coverage(other, symbols, options.gate)

    params = inputs.params | {
        "group": populations.group,
        "by": inputs.arguments.condition_column,
        "condition": populations.condition,
        "target": populations.names[TARGET],
        "size": options.size,
        "gate": options.gate,
        "genes": get_source_name(options.genes, BUNDLED_LISTS),
        "n_candidates": len(columns),
        "drugs": get_source_name(options.drugs, DRUG_TABLES),
        "held_out": "donors" if strata.holds_out_donors else "cells",
        "comberon_key": comberon_key,
        "rng": options.seed,
        "thresholds": asdict(thresholds),
    }
    result = TargetCombinations(
        params=params,
        combinations=table,
        donors=figures.donors,
        cell_types=figures.cell_types,
        genes=figures.genes.join(annotate(singles[:, None]).drop(columns="subunits")),
        excluded=excluded.reset_index(drop=True),
    )
    return TargetOutputs(Output(result, inputs, exclusions), comberon_key, comberon_output)


def _resolve_candidates(inputs: Input, options: TargetOptions) -> np.ndarray:
    """Return the columns of `options.genes`, sorted by symbol. A bundled list is cut to its surface proteins."""
    names = inputs.genes
    is_candidate = resolve_gene_mask(options.genes, names, "genes")
    if get_source_name(options.genes, BUNDLED_LISTS) != "custom":
        is_candidate &= pd.Index(names.symbols).isin(_files.load_surface_genes())
    count = int(is_candidate.sum())
    if count < options.size:
        raise ValueError(
            f"Only {count} of the candidate genes are in the data, whose names (such as {names.names[0]!r}) were read "
            f"as {names.species}. Check {format_argument('genes')}, {format_argument('gene_symbols')} and "
            f"{format_argument('species')}."
        )
    limit = MAX_GENES_FOR_TRIPLES if options.size == 3 else MAX_GENES
    if count > limit:
        raise ValueError(
            f"There are {count:,} candidate genes, and the limit for {format_argument('size', options.size)} is "
            f"{limit:,}. Pass a shorter list as {format_argument('genes')}."
        )
    return sort_by_symbol(np.flatnonzero(is_candidate), names)


def _load_matching_comberons(adata: AnnData, key: str, label_column: str, group: list[str]) -> Comberons | None:
    """Return the analysis in ``.uns[key]`` of the cells with the labels `group`, if there is one."""
    if store.get_kind(adata, key) != Comberons.kind:
        return None
    for analysis in load_analyses(adata, key).values():
        if analysis.params.get("groupby") == label_column and set(analysis.params["group"]) == set(group):
            return analysis
    return None


def _resolve_comberons(
    inputs: Input, group: list[str], columns: np.ndarray, options: TargetOptions, key: str
) -> tuple[str | None, Comberons | None, Output | None]:
    """Return the key and the comberons of the target's cell type, and their output if they had to be computed.

    New ones go under the usual key or, if that holds something else, under one that is derived from `key`.
    """
    adata = inputs.adata
    for stored_key in store.list_keys(adata, Comberons.kind):
        comberons = _load_matching_comberons(adata, stored_key, inputs.label_column, group)
        if comberons is not None and comberons.params["genes"] != "ligands":
            return stored_key, comberons, None

    is_taken = Comberons.kind in (key, *adata.uns) or Comberons.kind in adata.varm
    new_key = f"{key}_{Comberons.kind}" if is_taken else Comberons.kind
    genes = options.genes
    if get_source_name(genes, BUNDLED_LISTS) == "custom":
        genes = inputs.genes.names[columns].tolist()
    if len(columns) < MIN_GENES:
        return None, None, None
    analysis_options = AnalysisOptions(
        network="biogrid_string", extra_measures=None, n_bootstrap=100, method=Method(), seed=options.seed
    )
    # The comberons are those of the cell type in all conditions, as `tl.comberons` would find them.
    inputs = replace(inputs, design=replace(inputs.design, conditions=None))
    try:
        [output] = find_comberons(
            {"": inputs}, {"": ModalitySelection(group, genes)}, analysis_options, {}, options.runner, new_key
        ).values()
    except InsufficientDataError:
        return None, None, None
    return new_key, output.result if isinstance(output.result, Comberons) else None, output


def _find_foreign_genes(
    columns: np.ndarray,
    inputs: Input,
    populations: Populations,
    profiles: Profiles,
    membership: ComberonMembership,
    thresholds: TargetThresholds,
) -> pd.DataFrame:
    """Return, indexed by column, those `columns` that the contamination model or a comberon traces to other cells."""
    other_types = np.flatnonzero(~populations.is_other_condition)[1:]
    contamination = estimate_contamination(profiles.expression[TARGET], profiles.expression[other_types], thresholds)
    # A comberon of doublets may include genes of the target cells, which rise with the doublets' size.
    is_higher_elsewhere = (profiles.expression[other_types] > profiles.expression[TARGET]).any(axis=0)
    rows = {}
    for column in columns.tolist():
        fraction = contamination.foreign_fractions[column]
        if fraction > thresholds.max_foreign_fraction:
            source = populations.names[other_types[contamination.sources[column]]]
            rows[column] = (inputs.genes.labels[column], fraction, source)
        elif column in membership.artifacts and is_higher_elsewhere[column]:
            rows[column] = (inputs.genes.labels[column], fraction, f"a comberon of {membership.artifacts[column]}")
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=list(EXCLUDED_COLUMNS))
    return table.astype({"foreign_fraction": float})


def _select_combinations(
    cells: _Cells, tracks: Tracks, columns: np.ndarray, options: TargetOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Return, as columns of the matrix, the combinations, and the best single gene followed by their other genes."""
    thresholds = options.thresholds
    detection = pack_detection(cells.inputs.matrix, columns, cells.strata, tracks.select_half(False), cells.rng)
    rows = search_combinations(detection, options.size, options.gate, thresholds, options.runner.n_jobs)
    if not len(rows):
        raise ValueError(
            f"No {options.size} genes cover {thresholds.min_coverage:.0%} of the cells of "
            f"{cells.populations.names[TARGET]!r} without being in nearly all other cells; {len(columns):,} candidates "
            f"are expressed. Pass more {format_argument('genes')}, a smaller {format_argument('size')}, or "
            f"{format_argument('gate', 'or')}."
        )
    order = np.argsort(-compute_margins(detection.compute_single_shares()), kind="stable")
    return columns[rows], columns[order[np.isin(order, [order[0], *rows.ravel()])]]


def _summarize_shares(shares: np.ndarray, populations: Populations) -> pd.DataFrame:
    """Return the coverage and the worst off-target populations of each row of `Tracks.compute_shares`."""
    off_targets = pd.DataFrame(shares[:, 1:], columns=populations.names[1:])
    table = pd.DataFrame(
        {
            "coverage": shares[:, TARGET],
            "off_target": off_targets.max(axis=1),
            "off_target_type": off_targets.idxmax(axis=1),
            "margin": compute_margins(shares),
        }
    )
    is_other_condition = populations.is_other_condition[1:]
    if is_other_condition.any():
        table["in_other_conditions"] = off_targets.loc[:, is_other_condition].max(axis=1)
        if not is_other_condition.all():
            table["in_other_types"] = off_targets.loc[:, ~is_other_condition].max(axis=1)
    return table


def _estimate_figures(
    cells: _Cells,
    tracks: Tracks,
    combinations: np.ndarray,
    singles: np.ndarray,
    profiles: Profiles,
    options: TargetOptions,
) -> _Figures:
    """Measure the `combinations` and the `singles` in the held-out half, and the former in each donor too."""
    inputs, populations, strata, rng = cells
    thresholds = options.thresholds
    all_counts = count_cells(inputs.matrix, [*combinations, *singles[:, None]], options.gate, strata, tracks)
    counts, single_counts = np.split(all_counts, [len(combinations)])
    held_out = tracks.select_half(True)
    held_out_counts = counts[:, held_out.table.index]
    max_gains = tracks.get_max_gains(options.size, options.gate)
    shares = held_out.compute_shares(held_out_counts, max_gains)
    ranks = pd.DataFrame({"rank": np.arange(1, len(combinations) + 1)})

    single_shares = held_out.compute_shares(single_counts[:, held_out.table.index], tracks.get_max_gains(1, "and"))
    genes = _summarize_shares(single_shares, populations)
    genes.insert(0, "gene", inputs.genes.labels[singles])

    donors, donor_shares = compute_donor_shares(tracks, counts)
    donors = donors.assign(donor=inputs.donors.categories[donors.index])[["donor", "n_cells", "held_out"]]
    donors = ranks.merge(donors, how="cross").assign(coverage=donor_shares.T.ravel())
    is_large = donors["n_cells"] >= min(thresholds.min_donor_cells, donors["n_cells"].max())
    worst_donors = donors.loc[donors[is_large].groupby("rank")["coverage"].idxmin()]

    type_columns = {
        "cell_type": populations.names,
        "n_cells": np.bincount(populations.codes[populations.codes >= 0]),
        "relative_depth": profiles.histograms.sum(axis=1) / profiles.histograms[TARGET].sum(),
    }
    cell_types = ranks.merge(pd.DataFrame(type_columns).iloc[1:], how="cross").assign(off_target=shares[:, 1:].ravel())

    held_out_donors, held_out_shares = compute_donor_shares(held_out, counts)
    weights, cell_counts = held_out_donors[["weight", "n_cells"]].to_numpy().T
    interval = compute_interval(held_out_shares, weights, cell_counts, thresholds.confidence)
    resampled_ranks = resample_ranks(held_out, held_out_counts, max_gains, thresholds, rng)
    tail = (1 - thresholds.confidence) / 2
    table = ranks.assign(genes=pd.Series(inputs.genes.labels[combinations].tolist(), dtype=object))
    table = table.join(_summarize_shares(shares, populations)).assign(
        coverage_low=interval[0],
        coverage_high=interval[1],
        worst_donor=worst_donors["donor"].to_numpy(),
        worst_coverage=worst_donors["coverage"].to_numpy(),
        stability=(resampled_ranks <= thresholds.top_rank).mean(axis=0),
        rank_low=np.quantile(resampled_ranks, tail, axis=0, method="lower"),
        rank_high=np.quantile(resampled_ranks, 1 - tail, axis=0, method="higher"),
        best_single=genes["gene"][0],
        single_coverage=genes["coverage"][0],
        single_off_target=genes["off_target"][0],
        gain=compute_margins(shares) - genes["margin"][0],
    )
    return _Figures(table, donors, cell_types, genes)


def _measure_coverage(cells: _Cells, symbols: np.ndarray, gate: Gate) -> np.ndarray:
    """Return the coverage of each row of human `symbols` in all donors of `cells`, or NaN where a gene is absent."""
    columns = cells.inputs.genes.locate_human(symbols.ravel()).reshape(symbols.shape)
    tracks = Tracks.from_plan(cells.strata, DepthPlan(*np.ones((2, len(cells.populations.names)))))
    counts = count_cells(cells.inputs.matrix, list(np.maximum(columns, 0)), gate, cells.strata, tracks)
    donors, shares = compute_donor_shares(tracks, counts)
    return np.where((columns >= 0).all(axis=1), np.average(shares, axis=0, weights=donors["weight"]), np.nan)
