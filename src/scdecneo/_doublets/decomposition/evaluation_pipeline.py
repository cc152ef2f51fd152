"""The steps of `tl.evaluate_doublets`: set singlets aside, and cross-validate each method on the others."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ... import _log
from ..._io.cells import Label
from ..._io.exclusions import Exclusions
from ..._io.input import Input
from ..._io.writer import Output
from ..._parallel.memory import require_memory
from ..inputs import Doublets, read_singlets, select_cells
from ..profiles import fit_profiles
from .evaluation import cross_validate
from .evaluation_result import Evaluation
from .learners import BASELINE_CLASSIFIERS, create_baseline_learner, create_likelihood_learner, create_network_learner
from .network_interface import NetworkTrainer
from .parameters import EvaluationParameters

# Takes the number of genes and each partner's number of singlets. Called only if the network is evaluated.
type TrainerProvider = Callable[[int, Sequence[int]], NetworkTrainer]

METHODS = ("network", "likelihood", "logistic", "naive_bayes")
# The lower limit of singlets per partner, so that some can be excluded from the reference.
_MIN_SINGLETS_TO_EVALUATE = 20
# For the memory estimate: the size of a doublet's stored count, and of a baseline's dense score of one singlet.
_BYTES_PER_COUNT = 40
_BYTES_PER_BASELINE_SCORE = 32


class _SingletSplit(NamedTuple):
    """Each partner's counts of the reference singlets, and of those that no method is fitted on."""

    reference: list[csr_array]
    unseen: list[csr_array]


def evaluate_methods(
    inputs: Input,
    *,
    partners: Sequence[Label] | None,
    doublets: Doublets | None,
    methods: Sequence[str],
    fold_count: int,
    max_reference_size: int,
    doublet_count: int | None,
    preset: str,
    create_trainer: TrainerProvider,
    seed: int,
    n_jobs: int | None,
) -> Output:
    """Return the `Evaluation` of `methods`, which are among `METHODS`."""
    parameters = EvaluationParameters()
    exclusions = Exclusions()
    selection = select_cells(inputs, partners, doublets, exclusions, parameters.selection)
    rng = np.random.default_rng(seed)
    reference, unseen = _split_singlets(
        selection.partners,
        read_singlets(inputs, selection, parameters.selection).counts,
        max_reference_size,
        parameters,
        rng,
    )
    reference_sizes = [counts.shape[0] for counts in reference]
    if doublet_count is None:
        doublet_count = parameters.doublets_per_singlet * max(reference_sizes)
    _require_evaluation_memory(reference, doublet_count, methods)
    network_seed, doublet_seed = rng.integers(2**62, size=2).tolist()
    if "network" in methods:
        trainer = create_trainer(len(inputs.matrix.var), reference_sizes)
    profiles = fit_profiles(reference, n_jobs, parameters.profiles)

    learners = {}
    for method in methods:
        if method == "network":
            learners[method] = create_network_learner(trainer, reference, profiles, network_seed)
        elif method == "likelihood":
            learners[method] = create_likelihood_learner(profiles)
        else:
            learners[method] = create_baseline_learner(method, reference, n_jobs)
    runs = cross_validate(
        learners,
        reference,
        unseen,
        doublet_count=doublet_count,
        fold_count=fold_count,
        parameters=parameters,
        rng=np.random.default_rng(doublet_seed),
    )
    records = []
    for fold_records in _log.create_progress_bar(runs, total=len(methods) * fold_count, desc="Evaluating"):
        records += fold_records
    folds = pd.DataFrame(records)
    folds["partner"] = np.array(selection.partners)[folds["partner"]]

    params = {
        "partners": selection.partners,
        "n_reference": reference_sizes,
        "n_doublets": doublet_count,
        "preset": preset,
        "rng": seed,
        "thresholds": asdict(parameters),
    }
    return Output(Evaluation(params=inputs.params | params, folds=folds), inputs, exclusions)


def _split_singlets(
    labels: Sequence[str],
    singlets: Sequence[csr_array],
    max_reference_size: int,
    parameters: EvaluationParameters,
    rng: np.random.Generator,
) -> _SingletSplit:
    split = _SingletSplit(reference=[], unseen=[])
    for label, counts in zip(labels, singlets, strict=True):
        singlet_count = counts.shape[0]
        if singlet_count < _MIN_SINGLETS_TO_EVALUATE:
            raise ValueError(
                f"{label!r} has {singlet_count} singlets; keeping some unseen needs {_MIN_SINGLETS_TO_EVALUATE}. "
                "Add singlets."
            )
        order = rng.permutation(singlet_count)
        reference_size = min(max_reference_size, round(singlet_count * (1 - parameters.min_unseen_fraction)))
        split.reference.append(counts[order[:reference_size]])
        split.unseen.append(counts[order[reference_size : reference_size + parameters.max_unseen_singlets]])
    return split


def _require_evaluation_memory(reference: Sequence[csr_array], doublet_count: int, methods: Sequence[str]) -> None:
    singlet_count = sum(counts.shape[0] for counts in reference)
    bytes_per_doublet = _BYTES_PER_COUNT * sum(counts.nnz / counts.shape[0] for counts in reference)
    if any(method in BASELINE_CLASSIFIERS for method in methods):
        bytes_per_doublet += _BYTES_PER_BASELINE_SCORE * singlet_count
    require_memory(
        doublet_count * bytes_per_doublet,
        f"Cross-validation on {doublet_count:,} doublets of {singlet_count:,} singlets",
        "Lower `max_cells` or `n_doublets`.",
    )
