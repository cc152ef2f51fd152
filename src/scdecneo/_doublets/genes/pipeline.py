"""The pipelines of `tl.neighbor_genes` for doublets: one per source of the doublets' types, and the selection test."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import ensure_list
from ..._io.conditions import Conditions
from ..._io.exclusions import Exclusions
from ..._io.input import Input, InputArguments, resolve_input, resolve_stored_input
from ..._io.writer import Output
from ..._text import format_argument, format_names
from ..composition.result import DoubletPairs
from ..decomposition.result import Decomposition, select_present_cells
from ..inputs import Doublets, partition_cells
from .doublet_groups import DoubletDataset, get_doublet_table
from .effects import build_pair_table, call_significant_genes, compare_effects
from .pair_test import compare_doublet_groups
from .parameters import DoubletGeneThresholds, NeighborGeneOptions, Partners, SelectionThresholds
from .result import NeighborGenes
from .selection import compare_selected_singlets


def run_on_labels(
    adata: AnnData,
    arguments: InputArguments,
    options: NeighborGeneOptions,
    doublets: Doublets,
    seed: int,
    n_jobs: int | None,
) -> Output:
    """Infer the cell types of the `doublets`, and test each pair of types against artificial doublets."""
    thresholds = DoubletGeneThresholds()
    exclusions = Exclusions()
    inputs = resolve_input(adata, arguments)
    rng = np.random.default_rng(seed)
    dataset = DoubletDataset.from_labels(inputs, doublets, thresholds, rng, n_jobs, exclusions)
    return _analyze_dataset(dataset, options, thresholds, exclusions, {"rng": seed})


def run_on_doublet_pairs(
    adata: AnnData, key: str, arguments: InputArguments, options: NeighborGeneOptions, doublets: Doublets | None
) -> Output:
    """Test each pair of types in the result of `tl.doublet_pairs` under `key` against artificial doublets."""
    thresholds = DoubletGeneThresholds()
    source = DoubletPairs.load(adata, key)
    inputs = _resolve_source_input(adata, key, source, arguments, doublets)
    dataset = DoubletDataset.from_doublet_pairs(inputs, source, thresholds.min_doublets)
    return _analyze_dataset(dataset, options, thresholds, Exclusions(), {"key": key})


def run_on_decomposition(
    adata: AnnData, key: str, arguments: InputArguments, options: NeighborGeneOptions, doublets: Doublets | None
) -> Output:
    """Test the assigned doublets in the result of `tl.deep_doublet` under `key` against artificial doublets."""
    thresholds = DoubletGeneThresholds()
    source = Decomposition.load(adata, key)
    inputs = _resolve_source_input(adata, key, source, arguments, doublets)
    dataset = DoubletDataset.from_decomposition(inputs, source, thresholds.min_doublets)
    return _analyze_dataset(dataset, options, thresholds, Exclusions(), {"key": key})


def run_selection(
    adata: AnnData, key: str, arguments: InputArguments, options: NeighborGeneOptions, doublets: Doublets | None
) -> Output:
    """Test the singlets that the result of `tl.deep_doublet` under `key` selected against the other singlets."""
    thresholds = SelectionThresholds()
    source = Decomposition.load(adata, key)
    _require_stored_partners(options.partners, source, key)
    arguments = replace(arguments, uses_labels=False, uses_samples=False)
    inputs = _resolve_source_input(adata, key, source, arguments, doublets)
    table = call_significant_genes(compare_selected_singlets(inputs, source, thresholds), inputs, options)
    params = {
        **inputs.params,
        **options.params,
        "method": "selection",
        "key": key,
        "partners": list(source.partners),
        "thresholds": asdict(thresholds),
    }
    # This test can't distinguish an induced gene from a subtype marker.
    return Output(NeighborGenes(params=params, table=table.assign(effect="")), inputs, Exclusions())


def _analyze_dataset(
    dataset: DoubletDataset,
    options: NeighborGeneOptions,
    thresholds: DoubletGeneThresholds,
    exclusions: Exclusions,
    source_params: Mapping[str, Any],
) -> Output:
    """Test the requested groups of `dataset`. `source_params` record where the doublets' types are from."""
    inputs = dataset.inputs
    conditions = None if options.by is None else Conditions.from_input(inputs, [options.by], options.paired_by)
    samples = inputs.samples if conditions is None else conditions.samples
    groups = dataset.select_groups(options.partners, thresholds.min_doublets)
    tested_groups = compare_doublet_groups(dataset, groups, samples, options.max_qvalue, thresholds, exclusions)

    pair_results = [pair for _, pair in tested_groups]
    gene_tables = [pair.gene_table for pair in pair_results]
    doublet_tables = [
        pd.DataFrame({"pair": group.name}, index=inputs.adata.obs_names[group.doublet_rows])
        for group, _ in tested_groups
    ]
    condition_table, model_params = compare_effects(pair_results, inputs, conditions, options.max_qvalue, exclusions)
    params = {
        **inputs.params,
        **options.params,
        **model_params,
        **source_params,
        "method": "artificial",
        "partners": list(dict.fromkeys(chain.from_iterable(pair.cell_types for pair in pair_results))),
        "thresholds": asdict(thresholds),
    }
    result = NeighborGenes(
        params=params,
        table=call_significant_genes(gene_tables, inputs, options, thresholds.min_subtype_fraction),
        samples=pd.concat([pair.sample_table for pair in pair_results]),
        sample_key=list(inputs.sample_columns) or None,
        batch_confounded=inputs.arguments.sample_key is False,
        conditions=condition_table,
        pairs=build_pair_table(pair_results),
        doublets=pd.concat(doublet_tables),
    )
    return Output(result, inputs, exclusions)


def _resolve_source_input(
    adata: AnnData,
    key: str,
    source: Decomposition | DoubletPairs,
    arguments: InputArguments,
    doublets: Doublets | None,
) -> Input:
    """Read `adata` as `source` did. Raise if `arguments.groupby` or `doublets` is set and differs from what it used."""
    stored_groupby = source.params.get("groupby")
    if arguments.groupby not in (None, stored_groupby):
        raise ValueError(
            f"{format_argument('groupby', arguments.groupby)} would be ignored: the cell types are those of "
            f"`.uns[{key!r}]`, from `.obs[{stored_groupby!r}]`. Leave it out, or run "
            f"`sd.tl.{source.kind}` again with it."
        )
    inputs = resolve_stored_input(adata, key, source.params, arguments)
    if doublets is not None:
        labeled_inputs = inputs
        if not arguments.uses_labels:
            labeled_inputs = resolve_stored_input(adata, key, source.params, replace(arguments, uses_labels=True))
        _require_stored_doublets(labeled_inputs, doublets, source, key)
    return inputs


def _require_stored_doublets(inputs: Input, doublets: Doublets, source: Decomposition | DoubletPairs, key: str) -> None:
    """Raise unless `doublets` marks exactly those cells of `inputs` that are doublets in `source`."""
    _, requested_rows = partition_cells(inputs, doublets, Exclusions())
    _, stored_rows = select_present_cells(inputs.adata, get_doublet_table(source), "doublets")
    if not np.array_equal(requested_rows, np.sort(stored_rows)):
        raise ValueError(
            f"{format_argument('doublets', doublets)} would be ignored: the doublets are those of `.uns[{key!r}]`, "
            f"which are other cells. Leave it out, or run `sd.tl.{source.kind}` again with it."
        )


def _require_stored_partners(partners: Partners, source: Decomposition, key: str) -> None:
    """Raise unless `partners` is None or names exactly the partners of `source`."""
    if partners is None:
        return
    requested_labels = {str(label) for entry in ensure_list(partners) for label in ensure_list(entry)}
    if requested_labels != set(source.partners):
        raise ValueError(
            f"{format_argument('partners', partners)} would be ignored: {format_argument('method', 'selection')} tests "
            f"the partners of `.uns[{key!r}]`, which are {format_names(source.partners)}. Leave it out, or run "
            "`sd.tl.deep_doublet` again with it."
        )
