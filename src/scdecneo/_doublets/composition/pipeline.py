"""The pipeline of `tl.doublet_pairs`."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from ... import _log
from ..._io.conditions import Conditions, PairedBy
from ..._io.exclusions import Exclusions
from ..._io.input import Input
from ..._io.writer import Output
from ..._text import format_argument, format_names
from ..decomposition.result import build_obs_column
from ..inputs import Doublets, merge_doublet_samples, partition_cells, require_doublets
from .contacts import MultipletCalls, PairCounts, add_misclassified_counts, count_pairs, draw_null_multiplets
from .deconvolution import Composition
from .multiplets import Multiplets
from .pair_tables import build_condition_table, build_enrichment_table, plan_pair_contrasts
from .parameters import CompositionParameters
from .result import DoubletPairs


def run_doublet_pairs(
    inputs: Input, doublets: Doublets, *, by: str | None, paired_by: PairedBy, seed: int, n_jobs: int | None, key: str
) -> Output:
    """Call the types in each multiplet and test each pair of types. `key` is the prefix of the slots' names."""
    parameters = CompositionParameters()
    exclusions = Exclusions()
    labels, rows = partition_cells(inputs, doublets, exclusions)
    require_doublets(rows)
    inputs = merge_doublet_samples(inputs, rows, np.flatnonzero(labels.codes >= 0), parameters.selection)
    conditions = None if by is None else Conditions.from_input(inputs, [by], paired_by)
    if conditions is not None:
        # Raises before the deconvolution if no two conditions can be compared.
        plan_pair_contrasts(conditions, rows, parameters.contacts)

    rng = np.random.default_rng(seed)
    multiplets = Multiplets.from_input(inputs, labels, rows, rng, n_jobs, exclusions, parameters)
    samples = inputs.samples if conditions is None else conditions.samples
    pair_counts = _compare_with_null(multiplets, inputs, samples, rng, exclusions)

    tested_types = multiplets.type_names[multiplets.tested_type_mask]
    condition_table = None
    params = inputs.params | {"rng": seed, "by": by, "thresholds": asdict(parameters)}
    if conditions is not None:
        # The appended entry is for the code of a missing sample, -1.
        has_expectation = np.append(pair_counts.expected.any(axis=(1, 2)), False)[samples.codes[rows]]
        plan = plan_pair_contrasts(conditions, rows[has_expectation], parameters.contacts)
        condition_table = build_condition_table(pair_counts, tested_types, plan, parameters.contacts)
        params |= conditions.record_model({"": plan}, exclusions)
    result = DoubletPairs(
        params=params,
        types=list(tested_types),
        table=build_enrichment_table(pair_counts, tested_types),
        type_counts=_build_type_counts(multiplets),
        novel_profiles=multiplets.novel_profiles,
        multiplets=multiplets.build_type_table(inputs.adata.obs_names),
        conditions=condition_table,
    )

    heterotypic_count = (multiplets.composition.type_mask.sum(axis=1) > 1).sum()
    if heterotypic_count < parameters.min_heterotypic_fraction * len(rows):
        _log.warning(
            f"Only {heterotypic_count:,} of {len(rows):,} doublets clearly hold two types; see `.obs['{key}_types']`."
        )
    slots = {
        "obs": _build_obs_columns(multiplets, inputs.adata.n_obs, key),
        "obsm": {key: _build_fraction_table(multiplets, inputs.adata.obs_names)},
    }
    return Output(result, inputs, exclusions, slots=slots)


def _compare_with_null(
    multiplets: Multiplets, inputs: Input, samples: pd.Categorical, rng: np.random.Generator, exclusions: Exclusions
) -> PairCounts:
    """Count the pairs of tested types in each of the `samples`, in the real multiplets and in null multiplets."""
    parameters = multiplets.parameters
    singlets = multiplets.singlets
    singlet_samples = samples.codes[singlets.rows]
    multiplet_samples = samples.codes[multiplets.rows]
    has_sample = singlet_samples >= 0
    singlet_counts = np.zeros((len(samples.categories), len(multiplets.type_names)))
    np.add.at(singlet_counts, (singlet_samples[has_sample], singlets.types[has_sample]), singlets.weights[has_sample])

    # The appended entry is for the code of a missing sample, -1.
    has_singlets = np.append(singlet_counts.sum(axis=1) >= parameters.selection.min_singlets, False)[multiplet_samples]
    if not has_singlets.any():
        raise ValueError(
            f"No sample (from {format_names(inputs.sample_columns)}) has both doublets and singlets. Name coarser "
            f"samples with {format_argument('sample_key')}, or pass {format_argument('sample_key', False)} to take "
            "the abundances from all singlets."
        )
    is_usable = multiplets.get_usable_mask(multiplets.composition)
    exclusions.record((~has_singlets).sum(), "doublets whose sample is unknown or has no singlets")
    exclusions.record((~is_usable).sum(), "doublets that are empty or hold a rare or unexplained type")
    real_calls = _select_calls(
        multiplets, multiplets.composition, multiplets.depths, multiplet_samples, is_usable & has_singlets
    )

    sizes = multiplets.composition.type_mask.sum(axis=1).clip(2, parameters.deconvolution.max_cells_per_multiplet)
    null_indices = draw_null_multiplets(
        singlet_samples,
        singlets.weights,
        multiplet_samples[has_singlets],
        sizes[has_singlets],
        rng,
        parameters.contacts,
    )
    null_composition = multiplets.deconvolver.classify_sums(null_indices)
    null_depths = np.where(null_indices >= 0, singlets.depths[null_indices], 0).sum(axis=1)
    null_samples = singlet_samples[null_indices[:, 0]]
    null_calls = _select_calls(
        multiplets, null_composition, null_depths, null_samples, multiplets.get_usable_mask(null_composition)
    )

    is_tested = multiplets.tested_type_mask
    pair_counts = count_pairs(real_calls, null_calls, singlet_counts[:, is_tested], parameters.contacts)
    true_types = np.where(null_indices >= 0, singlets.types[null_indices], -1)
    true_mask = (true_types[:, :, None] == np.flatnonzero(is_tested)).any(axis=1)
    return add_misclassified_counts(
        pair_counts, true_mask, null_composition.type_mask[:, is_tested], parameters.contacts
    )


def _select_calls(
    multiplets: Multiplets, composition: Composition, row_depths: np.ndarray, samples: np.ndarray, row_mask: np.ndarray
) -> MultipletCalls:
    """Restrict a real or null `composition` to the rows in `row_mask` and to the tested types."""
    return MultipletCalls(
        type_mask=composition.type_mask[:, multiplets.tested_type_mask][row_mask],
        evidence=composition.evidence[row_mask],
        samples=samples[row_mask],
        is_homotypic=multiplets.get_homotypic_mask(composition, row_depths)[row_mask],
    )


def _build_type_counts(multiplets: Multiplets) -> pd.DataFrame:
    """Return each type's number of singlets, and of multiplets that contain it."""
    return pd.DataFrame(
        {
            "type": multiplets.type_names,
            "n_singlets": multiplets.singlet_counts.to_numpy(),
            "n_multiplets": multiplets.composition.type_mask.sum(axis=0),
        }
    )


def _build_fraction_table(multiplets: Multiplets, obs_names: pd.Index) -> pd.DataFrame:
    """Return cells x types fractions of the molecules, which are NaN for cells that are not multiplets."""
    fractions = np.full((len(obs_names), len(multiplets.type_names)), np.nan, dtype=np.float32)
    fractions[multiplets.rows] = multiplets.composition.fractions
    # h5ad and zarr do not allow a slash in a column name.
    columns = pd.Index([name.replace("/", "_") for name in multiplets.type_names], dtype=object)
    return pd.DataFrame(fractions, obs_names, make_index_unique(columns))


def _build_obs_columns(multiplets: Multiplets, cell_count: int, key: str) -> dict[str, Any]:
    """Return the columns of `.obs`, which have values for the multiplets with at least one type."""
    type_names = multiplets.type_names.to_numpy()
    composition = multiplets.composition
    is_homotypic = multiplets.get_homotypic_mask(composition, multiplets.depths)
    type_labels = []
    for type_mask, has_two_cells in zip(composition.type_mask, is_homotypic, strict=True):
        label = "+".join(type_names[type_mask])
        type_labels.append(f"{label}+{label}" if has_two_cells else label)

    sorted_pair = np.sort(composition.top_pair, axis=1)
    is_in_order = sorted_pair[:, 0] == composition.top_pair[:, 0]
    columns = {
        key: pd.Categorical(type_names[sorted_pair[:, 0]] + "+" + type_names[sorted_pair[:, 1]]),
        f"{key}_types": pd.Categorical(type_labels),
        f"{key}_clear": multiplets.get_usable_mask(composition) & (composition.type_mask.sum(axis=1) == 2),
        f"{key}_fraction": np.where(is_in_order, composition.top_pair_fraction, 1 - composition.top_pair_fraction),
    }
    has_type = composition.type_mask.any(axis=1)
    return {
        name: build_obs_column(cell_count, multiplets.rows[has_type], pd.Series(values)[has_type])
        for name, values in columns.items()
    }
