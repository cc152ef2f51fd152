"""The Lightning module and its data loader. Both work on arrays.

The names of the logged metrics (``epoch``, ``train_loss``, ``validation_loss``, ``accuracy_1`` and so on) are stored in
results and in saved models.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from .._doublets.decomposition.batches import DoubletSampler
from .._parallel.threads import split_range
from ._networks import Network
from ._presets import TrainingConfig

# The warm-up of the learning rate takes the total number of steps divided by this.
_WARMUP_DIVISOR = 10


class Batch(NamedTuple):
    """Doublets x genes counts, and the doublets x partners indices of the true singlets."""

    counts: Tensor
    singlet_indices: Tensor


class BatchLoader:
    """Iterates over one epoch. Each batch is generated on demand, with a seed derived from `seed` and its index."""

    def __init__(
        self, sampler: DoubletSampler, doublet_count: int, batch_size: int, seed: int, *, resamples_each_epoch: bool
    ) -> None:
        self._sampler = sampler
        self._seed = seed
        self._resamples_each_epoch = resamples_each_epoch
        self._epoch = 0
        self._batch_sizes = [rows.stop - rows.start for rows in split_range(doublet_count, batch_size)]
        if len(self._batch_sizes) > 1 and self._batch_sizes[-1] == 1:
            # Batch normalization cannot train on one row, so that row joins the previous batch.
            self._batch_sizes.pop()
            self._batch_sizes[-1] += 1

    def __len__(self) -> int:
        return len(self._batch_sizes)

    def __iter__(self) -> Iterator[Batch]:
        if self._resamples_each_epoch:
            self._epoch += 1
        for batch_index, size in enumerate(self._batch_sizes):
            doublets = self._sampler.draw_batch(size, np.random.default_rng([self._seed, self._epoch, batch_index]))
            yield Batch(torch.from_numpy(doublets.counts), torch.from_numpy(doublets.singlet_indices))


class DoubletModule(LightningModule):
    """Trains `network` to identify the singlets in artificial doublets, and keeps each epoch's metrics in `history`."""

    def __init__(self, network: Network, config: TrainingConfig) -> None:
        super().__init__()
        self.network = network
        self.config = config
        self.history: list[dict[str, float]] = []

    def training_step(self, batch: Batch, _batch_index: int) -> Tensor:
        """Return the loss of `batch`."""
        loss = self.network.compute_loss(batch.counts, batch.singlet_indices).loss
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(batch.counts))
        return loss

    def validation_step(self, batch: Batch, _batch_index: int) -> None:
        """Log the loss and each partner's accuracy."""
        loss, logits = self.network.compute_loss(batch.counts, batch.singlet_indices)
        metrics = {"validation_loss": loss}
        for index, partner_logits in enumerate(logits):
            is_correct = partner_logits.argmax(dim=1) == batch.singlet_indices[:, index]
            metrics[f"accuracy_{index + 1}"] = is_correct.float().mean()
        self.log_dict(metrics, batch_size=len(batch.counts))

    def on_train_epoch_end(self) -> None:
        """Append the epoch's metrics to `history`."""
        metrics = {name: float(value) for name, value in self.trainer.callback_metrics.items()}
        self.history.append({"epoch": self.current_epoch + 1, **metrics})

    def configure_optimizers(self) -> Any:
        """Return Adam, with a schedule if `config.anneals_learning_rate`."""
        # With mixed precision, Lightning can't clip the gradients of a fused optimizer.
        is_fused = self.device.type == "cpu" and self.trainer.precision == "32-true"
        optimizer = torch.optim.Adam(self.parameters(), self.config.learning_rate, fused=True if is_fused else None)
        if not self.config.anneals_learning_rate:
            return optimizer
        step_count = max(self.trainer.estimated_stepping_batches, 1)

        def compute_rate_factor(step: int) -> float:
            warmup_factor = min(_WARMUP_DIVISOR * (step + 1) / step_count, 1)
            return warmup_factor * (1 + math.cos(math.pi * step / step_count)) / 2

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_rate_factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
