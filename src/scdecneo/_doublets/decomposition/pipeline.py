"""The steps of `tl.deep_doublet`: read the cells, fit the partners' profiles, and decompose each doublet."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack, vstack

from ... import _log
from ..._io.cells import Label
from ..._io.exclusions import Exclusions
from ..._io.input import Input
from ..._io.sparse_output import to_anndata_sparse
from ..._io.writer import Output
from ..._parallel.memory import require_memory
from ..._parallel.threads import call_with_serial_blas
from ..._stats.counts import compute_depth_cap_factors, estimate_mean_profile, select_evenly_spaced
from ..._stats.sums import scale_rows
from ..composition.deconvolution import MultipletDeconvolver
from ..composition.multiplets import build_novel_profile_table
from ..inputs import CellSelection, Doublets, PartnerSinglets, read_selected_counts, require_doublets, select_cells
from ..profiles import Profiles, fit_profiles
from .fitting import MixtureFits, fit_doublets
from .network_interface import NetworkScorer, NetworkTrainer, PretrainedNetwork
from .parameters import DecompositionParameters
from .result import CellTypeModel, Decomposition, build_match_table, build_obs_column, get_fraction_columns
from .status import STATUSES, DoubletStatusClassifier, calibrate_min_fit

# Called before any counts are read, so that invalid settings or a mismatched model raise early.
type NetworkProvider = Callable[[Input, CellSelection], NetworkTrainer | PretrainedNetwork]

# For the memory estimate: the stored scores per doublet and partner, and their size while they are concatenated.
_SCORES_PER_PARTNER = 150
_BYTES_PER_SCORE = 40


def decompose_doublets(
    inputs: Input,
    *,
    partners: Sequence[Label] | None,
    doublets: Doublets,
    prepare_network: NetworkProvider | None,
    cutoff: float,
    min_fit: float | None,
    seed: int,
    n_jobs: int | None,
    key: str,
) -> Output:
    """Return the `Decomposition`, and its slots under `key`. Without `prepare_network`, only the likelihood is used."""
    parameters = DecompositionParameters()
    exclusions = Exclusions()
    selection = select_cells(inputs, partners, doublets, exclusions, parameters.selection)
    require_doublets(selection.doublet_rows)
    _require_score_memory(selection)
    network_seed, calibration_seed = np.random.default_rng(seed).integers(2**62, size=2)

    network = None if prepare_network is None else prepare_network(inputs, selection)
    if isinstance(network, PretrainedNetwork):
        selection = network.selection
    singlets, doublet_counts, other_type_counts = read_selected_counts(inputs, selection, parameters.selection)
    if isinstance(network, PretrainedNetwork):
        _require_all_singlets(selection, singlets)
    profiles = fit_profiles(singlets.counts, n_jobs, parameters.profiles)

    scorer: NetworkScorer | None = None
    if isinstance(network, PretrainedNetwork):
        scorer = network.scorer
    elif network is not None:
        scorer = network.train_network(singlets.counts, profiles, np.random.default_rng(network_seed))

    rng = np.random.default_rng(calibration_seed)
    deconvolver = _fit_deconvolver([*singlets.counts, *other_type_counts], doublet_counts, parameters, rng, n_jobs)
    if min_fit is None:
        min_fit = call_with_serial_blas(lambda: calibrate_min_fit(singlets.counts, profiles, parameters, rng))
    classifier = DoubletStatusClassifier(
        type_presence=deconvolver.classify_multiplets(doublet_counts, len(profiles)).type_mask,
        other_type_means=_compute_mean_profiles(other_type_counts),
        min_fit=min_fit,
        parameters=parameters,
    )
    doublet_counts = deconvolver.reference.remove_responses(doublet_counts)
    with _log.create_progress_bar(
        total=len(selection.doublet_rows), desc="Decomposing", unit="doublet"
    ) as progress_bar:
        fits = fit_doublets(
            doublet_counts,
            profiles,
            classifier,
            parameters,
            network=None if scorer is None else scorer.score_doublets,
            n_jobs=n_jobs,
            update_progress=progress_bar.update,
        )

    params = {
        "partners": selection.partners,
        "method": "likelihood" if network is None else "network",
        "preset": None if network is None else network.preset,
        "cutoff": cutoff,
        "rng": seed,
        "min_fit": min_fit,
        "thresholds": asdict(parameters),
    }
    result = Decomposition(
        params=inputs.params | params,
        genes=inputs.genes.unique_labels.to_numpy(),
        doublets=_build_doublet_table(inputs.adata.obs_names[selection.doublet_rows], singlets, fits),
        partners=_build_cell_type_models(selection.partners, singlets, profiles, fits, cutoff),
        history=None if scorer is None else pd.DataFrame(scorer.history),
        novel_profiles=build_novel_profile_table(
            deconvolver, [*selection.partners, *selection.other_type_rows], inputs
        ),
    )
    cell_count = inputs.adata.n_obs
    singlet_rows = np.concatenate(singlets.rows)
    slots = {
        "obs": _build_obs_columns(result, key, cell_count, selection.doublet_rows, singlet_rows),
        "obsp": {
            f"{key}_scores": to_anndata_sparse(
                _build_score_matrix(fits, cell_count, selection.doublet_rows, singlet_rows)
            )
        },
    }
    return Output(result, inputs, exclusions, slots=slots)


def _require_score_memory(selection: CellSelection) -> None:
    scores_per_doublet = sum(min(len(rows), _SCORES_PER_PARTNER) for rows in selection.singlet_rows)
    require_memory(
        len(selection.doublet_rows) * _BYTES_PER_SCORE * scores_per_doublet,
        f"Keeping the scores of {len(selection.doublet_rows):,} doublets",
        "Run the doublets in parts.",
    )


def _require_all_singlets(selection: CellSelection, singlets: PartnerSinglets) -> None:
    """Raise if a selected singlet was dropped for having no counts, as a pretrained network has an output for each."""
    for selected_rows, nonempty_rows in zip(selection.singlet_rows, singlets.rows, strict=True):
        if len(nonempty_rows) < len(selected_rows):
            raise ValueError(
                "Some of the model's singlets have no counts in this object. Keep all genes, or train a new model."
            )


def _fit_deconvolver(
    counts_by_type: Sequence[csr_array],
    doublet_counts: csr_array,
    parameters: DecompositionParameters,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> MultipletDeconvolver:
    """Fit the model that determines the cell types in each doublet, on a subsample of each type's singlets."""
    subsamples = [
        counts[select_evenly_spaced(counts.shape[0], parameters.max_singlets_per_type)] for counts in counts_by_type
    ]
    type_indices = np.repeat(np.arange(len(subsamples)), [counts.shape[0] for counts in subsamples])
    return MultipletDeconvolver(
        vstack(subsamples, format="csr"), type_indices, doublet_counts, rng, n_jobs, parameters.deconvolution
    )


def _compute_mean_profiles(counts_by_type: Sequence[csr_array]) -> np.ndarray:
    """Return types x genes mean profiles, in which very deep cells are weighted down."""
    return np.array(
        [estimate_mean_profile(scale_rows(counts, compute_depth_cap_factors(counts))) for counts in counts_by_type],
        np.float32,
    )


def _build_doublet_table(doublet_names: pd.Index, singlets: PartnerSinglets, fits: MixtureFits) -> pd.DataFrame:
    table = build_match_table(doublet_names, fits.is_assigned, singlets.names, fits.scores)
    table[get_fraction_columns(len(fits.scores))] = np.where(fits.goodness_of_fit[:, None] > 0, fits.fractions, np.nan)
    return table.assign(fit=fits.goodness_of_fit, status=pd.Categorical.from_codes(fits.status_codes, STATUSES))


def _build_cell_type_models(
    labels: Sequence[str], singlets: PartnerSinglets, profiles: Sequence[Profiles], fits: MixtureFits, cutoff: float
) -> dict[str, CellTypeModel]:
    """Return each partner's model by label. A singlet is selected if any of its scores is above `cutoff`."""
    models = {}
    for index, label in enumerate(labels):
        names = singlets.names[index]
        scores = fits.scores[index]
        is_selected = np.bincount(scores.matrix.indices[scores.matrix.data > cutoff], minlength=len(names)) > 0
        models[label] = CellTypeModel(
            singlets=pd.DataFrame({"selected": is_selected, "usage": scores.usage}, index=names),
            intercept=profiles[index].intercept,
            loadings=profiles[index].loadings,
            coordinates=fits.coordinates[index],
        )
    return models


def _build_obs_columns(
    result: Decomposition, key: str, cell_count: int, doublet_rows: np.ndarray, singlet_rows: np.ndarray
) -> dict[str, Any]:
    doublet_table = result.doublets
    if len(result.partners) == 2:
        # It is 1 minus `fraction`.
        doublet_table = doublet_table.drop(columns="fraction_2")
    singlet_table = pd.concat(model.singlets for model in result.partners.values())
    columns = {}
    for rows, table in ((doublet_rows, doublet_table), (singlet_rows, singlet_table)):
        for name, values in table.items():
            columns[f"{key}_{name}"] = build_obs_column(cell_count, rows, values)
    return columns


def _build_score_matrix(
    fits: MixtureFits, cell_count: int, doublet_rows: np.ndarray, singlet_rows: np.ndarray
) -> csr_array:
    """Return the scores as a cells x cells matrix, with doublets as rows and singlets as columns."""
    scores = hstack([partner_scores.matrix for partner_scores in fits.scores], format="coo")
    assigned_rows = doublet_rows[fits.is_assigned]
    entries = (assigned_rows[scores.row], singlet_rows[scores.col])
    return csr_array((scores.data, entries), shape=(cell_count, cell_count))
