"""Train a network on arrays, and score doublets with it. These classes implement `network_interface`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array

from .._checks import require_choice, require_count
from .._doublets.decomposition.batches import DoubletSampler, Fold
from .._doublets.profiles import Profiles
from .._parallel.memory import require_memory
from .._stats.counts import MAX_MODEL_GENES, select_detected_genes
from ._module import BatchLoader, DoubletModule
from ._networks import (
    DETECTION_UNITS_PER_PARTNER,
    EXPRESSION_UNITS_PER_PARTNER,
    PAPER_HIDDEN_SIZES,
    Network,
    StateNetwork,
    build_network,
)
from ._presets import PRESETS, USER_SETTINGS, TrainingConfig
from ._trainer import run_trainer

_VALIDATION_DOUBLET_COUNT = 1024
_VALIDATION_BATCH_SIZE = 256
# The number of doublets from which `StateNetwork` takes its input scaling.
_SCALING_DOUBLET_COUNT = 2048

_MAX_EPOCHS = 10**6
_MAX_DOUBLETS_PER_EPOCH = 10**8
_MAX_BATCH_SIZE = 10**5
# Batch normalization cannot train on one row.
_MIN_BATCH_SIZE = 2

# For the memory estimate. A weight has a gradient and Adam's two moments, each in float32.
_BYTES_PER_WEIGHT = 16
_BYTES_PER_ACTIVATION = 24


@dataclass(frozen=True, kw_only=True)
class TrainedNetwork:
    """A trained network, and the columns of the counts that it reads."""

    network: Network
    # The column of each of the network's genes. A gene with index -1 counts as not detected.
    gene_indices: np.ndarray
    # The number of state dimensions of each partner.
    ranks: list[int]
    # The metrics of each epoch.
    history: list[dict[str, float]]

    def score_doublets(self, doublets: csr_array) -> list[np.ndarray]:
        """Return each partner's doublets x singlets scores."""
        counts = doublets[:, np.maximum(self.gene_indices, 0)].toarray().astype(np.float32, copy=False)
        counts[:, self.gene_indices < 0] = 0
        with torch.inference_mode():
            return [logits.softmax(dim=1).numpy() for logits in self.network(torch.from_numpy(counts))]


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """A preset with the user's overrides, and the remaining arguments for Lightning's ``Trainer``."""

    preset: str
    config: TrainingConfig
    trainer_options: dict[str, Any]

    def train_network(
        self,
        singlets: Sequence[csr_array],
        profiles: Sequence[Profiles],
        rng: np.random.Generator,
        test_fold: Fold | None = None,
    ) -> TrainedNetwork:
        """Train a new network on artificial doublets of `singlets`, without exact mixes of the pairs in `test_fold`."""
        config = self.config
        gene_indices = select_detected_genes(singlets, MAX_MODEL_GENES)
        weights_seed, training_seed, validation_seed = rng.integers(2**62, size=3).tolist()
        sampler = DoubletSampler.from_singlets(singlets, profiles, gene_indices, config.poisson_fraction, test_fold)
        states = [torch.from_numpy(partner.coordinates[:, :-1].copy()) for partner in profiles]
        singlet_counts = [len(partner_states) for partner_states in states]
        ranks = [partner_states.shape[1] for partner_states in states]
        network = build_network(self.preset, len(gene_indices), singlet_counts, ranks, weights_seed)
        if isinstance(network, StateNetwork):
            network.initialize_buffers(torch.from_numpy(sampler.draw_batch(_SCALING_DOUBLET_COUNT, rng).counts), states)

        module = DoubletModule(network, config)
        training_loader = BatchLoader(
            sampler,
            config.doublets_per_epoch,
            config.batch_size,
            training_seed,
            resamples_each_epoch=config.resamples_each_epoch,
        )
        validation_loader = BatchLoader(
            sampler, _VALIDATION_DOUBLET_COUNT, _VALIDATION_BATCH_SIZE, validation_seed, resamples_each_epoch=False
        )
        run_trainer(module, training_loader, validation_loader, self.trainer_options)
        if not all(weights.isfinite().all() for weights in network.parameters()):
            raise FloatingPointError("Training diverged. Pass a smaller `learning_rate`.")
        return TrainedNetwork(
            network=network.cpu().float().eval(), gene_indices=gene_indices, ranks=ranks, history=module.history
        )


def create_training_plan(
    preset: str, gene_count: int, singlet_counts: Sequence[int], options: Mapping[str, Any]
) -> TrainingPlan:
    """Validate `options`, the arguments of `DeepDoublet.train`, and check that the training fits in memory.

    An option in `USER_SETTINGS` that is None keeps the value of `preset`.
    """
    require_choice("preset", preset, PRESETS)
    overrides = {name: options[name] for name in USER_SETTINGS if options.get(name) is not None}
    config = replace(PRESETS[preset], **overrides)
    require_count("max_epochs", config.max_epochs, 1, _MAX_EPOCHS)
    require_count("doublets_per_epoch", config.doublets_per_epoch, _MIN_BATCH_SIZE, _MAX_DOUBLETS_PER_EPOCH)
    require_count("batch_size", config.batch_size, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE)
    if not config.learning_rate > 0:
        raise ValueError(f"`learning_rate` is {config.learning_rate!r}; pass a positive number.")
    require_memory(
        _estimate_training_bytes(preset, config.batch_size, gene_count, singlet_counts),
        f"Training on {sum(singlet_counts):,} singlets in batches of {config.batch_size:,}",
        "Use a smaller `batch_size`, fewer singlets, or the likelihood method.",
    )
    trainer_options = {name: value for name, value in options.items() if name not in USER_SETTINGS}
    return TrainingPlan(preset=preset, config=config, trainer_options=trainer_options)


def _estimate_training_bytes(preset: str, batch_size: int, gene_count: int, singlet_counts: Sequence[int]) -> int:
    """Estimate the memory of the first and last layers, and of one batch's activations."""
    partner_count = len(singlet_counts)
    input_size = min(gene_count, MAX_MODEL_GENES)
    output_size = sum(singlet_counts)
    if preset == "paper":
        first_hidden_size = PAPER_HIDDEN_SIZES[0] * partner_count
        last_hidden_size = PAPER_HIDDEN_SIZES[-1]
    else:
        first_hidden_size = (EXPRESSION_UNITS_PER_PARTNER + DETECTION_UNITS_PER_PARTNER) * partner_count
        last_hidden_size = DETECTION_UNITS_PER_PARTNER * partner_count
    weight_count = input_size * first_hidden_size + last_hidden_size * output_size
    activation_count = batch_size * (input_size + first_hidden_size + output_size)
    return _BYTES_PER_WEIGHT * weight_count + _BYTES_PER_ACTIVATION * activation_count
