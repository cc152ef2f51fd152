"""The pipeline of `pp.simulate_doublets`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _log
from .._io.cells import Label, read_obs_column
from .._io.exclusions import Exclusions
from .._io.input import Input
from .._io.sparse_output import to_anndata_sparse
from .._io.writer import Output
from .._parallel.memory import require_memory
from .._text import format_argument, format_names
from .decomposition.result import get_fraction_columns
from .inputs import Doublets, PartnerSinglets, read_singlets, select_cells
from .parameters import SelectionParameters
from .simulation import Mixing, Simulation, draw_singlet_indices, mix_singlets
from .simulation_result import SimulatedDoublets

# Peak memory per stored count of a source singlet.
_BYTES_PER_COUNT = 32


class SimulationOutput(NamedTuple):
    """The new `adata` of doublets, and the `output` to write to it."""

    adata: AnnData
    output: Output


class _SamplePools(NamedTuple):
    """The singlets that may be paired with each other, and the columns of `.obs` that define their samples."""

    # For each sample and partner, indices into that partner's singlets.
    indices: list[list[np.ndarray]]
    sample_columns: list[str]


def run_simulation(
    inputs: Input,
    partners: Sequence[Label] | None,
    doublets: Doublets | None,
    *,
    doublet_count: int,
    mixing: Mixing,
    capture: float,
    seed: int,
) -> SimulationOutput:
    """Simulate `doublet_count` doublets from singlets of the `partners`, within samples."""
    parameters = SelectionParameters()
    exclusions = Exclusions()
    selection = select_cells(inputs, partners, doublets, exclusions, parameters)
    require_memory(
        _BYTES_PER_COUNT * doublet_count * len(selection.partners) * inputs.matrix.detected_per_cell,
        f"Making {doublet_count:,} doublets",
        "Lower `n_doublets`.",
    )
    singlets = read_singlets(inputs, selection, parameters)

    rng = np.random.default_rng(seed)
    pools = _group_singlets_by_sample(inputs, singlets)
    singlet_indices = _draw_within_samples(pools, doublet_count, rng)
    simulation = mix_singlets(singlets.counts, singlet_indices, rng, mixing=mixing, capture=capture)

    obs = _build_obs(inputs, singlets, simulation, pools.sample_columns, mixing)
    result = SimulatedDoublets(
        params={"rng": seed, "thresholds": asdict(parameters)},
        partners=selection.partners,
        mixing=mixing,
        capture=capture if mixing == "sum" else None,
    )
    adata = AnnData(to_anndata_sparse(simulation.counts), obs=obs, var=inputs.matrix.var.copy())
    return SimulationOutput(adata, Output(result, inputs, exclusions))


def _group_singlets_by_sample(inputs: Input, singlets: PartnerSinglets) -> _SamplePools:
    """Return the samples that hold every partner. If the samples were inferred and none does, pool all cells."""
    indices = []
    for sample in range(len(inputs.samples.categories)):
        partner_indices = [np.flatnonzero(inputs.samples.codes[rows] == sample) for rows in singlets.rows]
        if all(map(len, partner_indices)):
            indices.append(partner_indices)
    if indices:
        return _SamplePools(indices, list(inputs.sample_columns))

    problem = f"No sample (from {format_names(inputs.sample_columns)}) holds singlets of every partner"
    if inputs.arguments.sample_key is not None:
        raise ValueError(f"{problem}. Pass {format_argument('sample_key', False)} to pair cells of different samples.")
    _log.warning(f"{problem}, so cells of different samples are paired.")
    all_indices = [np.arange(len(rows)) for rows in singlets.rows]
    return _SamplePools([all_indices], sample_columns=[])


def _draw_within_samples(pools: _SamplePools, doublet_count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw doublets x partners indices. A sample's quota is proportional to the singlets of its rarest partner."""
    sample_sizes = np.array([min(map(len, partner_indices)) for partner_indices in pools.indices])
    cumulative_quotas = np.rint(doublet_count * sample_sizes.cumsum() / sample_sizes.sum()).astype(int)
    blocks = []
    for partner_indices, quota in zip(pools.indices, np.diff(cumulative_quotas, prepend=0), strict=True):
        draws = draw_singlet_indices([len(indices) for indices in partner_indices], quota, rng)
        columns = [indices[draws[:, partner]] for partner, indices in enumerate(partner_indices)]
        blocks.append(np.column_stack(columns))
    return np.vstack(blocks)


def _build_obs(
    inputs: Input, singlets: PartnerSinglets, simulation: Simulation, sample_columns: Sequence[str], mixing: Mixing
) -> pd.DataFrame:
    """Return the sample, label and ground truth of each simulated doublet."""
    doublet_count, partner_count = simulation.singlet_indices.shape
    obs = pd.DataFrame(index=[f"doublet_{index}" for index in range(doublet_count)])
    first_partner_rows = singlets.rows[0][simulation.singlet_indices[:, 0]]
    for column in sample_columns:
        obs[column] = read_obs_column(inputs.cells, column).array[first_partner_rows]
    obs[inputs.label_column] = pd.Categorical(["doublet"] * doublet_count)
    for partner, names in enumerate(singlets.names):
        obs[f"cell_{partner + 1}"] = pd.Categorical(names[simulation.singlet_indices[:, partner]])
        if mixing == "paper":
            obs[f"weight_{partner + 1}"] = simulation.weights[:, partner]
    obs[get_fraction_columns(partner_count)] = simulation.fractions
    return obs
