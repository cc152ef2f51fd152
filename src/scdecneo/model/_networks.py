"""The networks. Each takes doublets x genes counts, and returns doublets x singlets logits for each partner.

Both minimize the cross-entropy of the true singlet, averaged over the partners. `PaperNetwork` is the multilayer
perceptron of Liao et al. (2024, Genomics & Informatics). In `StateNetwork`, the logit of singlet i with state s[i] is::

    logit[i] = -sum_d precision_d * (s[i, d] - mean_d)² / 2 + constant + sigmoid(gate) * w[i] . h

where `mean`, `precision` and `gate` are predicted from the square roots of the normalized counts, and h is an encoding
of which genes are detected.

The name of each submodule and buffer must be declared in `_saved_model.WEIGHT_KEY_BY_ATTRIBUTE`. Layer sizes and the
order of the layers in each `nn.Sequential` are part of the file format.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

PAPER_HIDDEN_SIZES = (2048, 1024, 512)
# The output sizes of the two encoders of `StateNetwork`.
EXPRESSION_UNITS_PER_PARTNER = 32
DETECTION_UNITS_PER_PARTNER = 128
_HEAD_HIDDEN_SIZE = 128

_MAX_LOG_PRECISION = 5
# Added to the variance of each gene's detection, which bounds the scaled input of a nearly constant gene.
_DETECTION_VARIANCE_OFFSET = 0.01
# Smaller gradients are set to 0, as denormal numbers make matrix products many times slower on some processors.
_MIN_GRADIENT = 1e-20
# The square root of an exact zero takes a slow path.
_MIN_NORMALIZED_COUNT = 1e-30
# These avoid divisions by zero.
_MIN_DEPTH = 1e-12
_SCALE_EPSILON = 1e-8


class BatchLoss(NamedTuple):
    """The loss to minimize, and each partner's logits."""

    loss: Tensor
    logits: list[Tensor]


class _HeadLogits(NamedTuple):
    """One partner's logits from the state term alone, and from both terms."""

    state: Tensor
    total: Tensor


def _normalize_counts(counts: Tensor) -> Tensor:
    return counts / counts.sum(dim=1, keepdim=True).clamp(min=_MIN_DEPTH)


def _flush_small_gradients(gradient: Tensor) -> Tensor:
    return gradient.masked_fill(gradient.abs() <= _MIN_GRADIENT, 0)


def _compute_cross_entropy(logits: Sequence[Tensor], singlet_indices: Tensor) -> Tensor:
    """Return the mean cross-entropy over the partners, which are the columns of `singlet_indices`."""
    losses = []
    for partner_logits, partner_indices in zip(logits, singlet_indices.T, strict=True):
        if partner_logits.requires_grad:
            partner_logits.register_hook(_flush_small_gradients)
        losses.append(functional.cross_entropy(partner_logits, partner_indices))
    return torch.stack(losses).mean()


class PaperNetwork(nn.Module):
    """One perceptron per partner on counts per million, with hidden layers of `PAPER_HIDDEN_SIZES` units."""

    def __init__(self, gene_count: int, singlet_counts: Sequence[int]) -> None:
        super().__init__()
        self.perceptrons = nn.ModuleList()
        for singlet_count in singlet_counts:
            layers: list[nn.Module] = []
            for input_size, output_size in pairwise((gene_count, *PAPER_HIDDEN_SIZES)):
                layers += [nn.Linear(input_size, output_size), nn.ReLU(), nn.BatchNorm1d(output_size)]
            self.perceptrons.append(nn.Sequential(*layers, nn.Linear(PAPER_HIDDEN_SIZES[-1], singlet_count)))

    def forward(self, counts: Tensor) -> list[Tensor]:
        """Return each partner's logits."""
        counts_per_million = 1e6 * _normalize_counts(counts)
        return [perceptron(counts_per_million) for perceptron in self.perceptrons]

    def compute_loss(self, counts: Tensor, singlet_indices: Tensor) -> BatchLoss:
        """Return the cross-entropy of the true `singlet_indices`, and the logits."""
        logits = self(counts)
        return BatchLoss(_compute_cross_entropy(logits, singlet_indices), logits)


class _PartnerHead(nn.Module):
    """One partner's output layer: a Gaussian over the singlets' states, plus a gated term per singlet."""

    states: Tensor

    def __init__(self, singlet_count: int, rank: int, expression_size: int, detection_size: int) -> None:
        super().__init__()
        self.register_buffer("states", torch.zeros(singlet_count, rank))
        self.state_predictor = nn.Sequential(
            nn.Linear(expression_size, _HEAD_HIDDEN_SIZE), nn.SiLU(), nn.Linear(_HEAD_HIDDEN_SIZE, 2 * rank + 1)
        )
        self.singlet_classifier = nn.Linear(detection_size, singlet_count, bias=False)

    def forward(self, expression: Tensor, detection: Tensor) -> _HeadLogits:
        mean, log_precision, gate = self.state_predictor(expression).split(self.states.shape[1], dim=1)
        precision = log_precision.clamp(max=_MAX_LOG_PRECISION).exp()
        # The Gaussian log density of every singlet's state, up to a constant per doublet, as one matrix product.
        natural_parameters = torch.cat([mean * precision, precision], 1)
        sufficient_statistics = torch.cat([self.states, -(self.states**2) / 2], 1)
        state_logits = natural_parameters @ sufficient_statistics.T
        return _HeadLogits(state_logits, state_logits + self.singlet_classifier(detection * gate.sigmoid()))


class StateNetwork(nn.Module):
    """The default network.

    One branch predicts each partner's state from expression levels, which generalizes to unseen cells. The other reads
    which genes are detected, which distinguishes singlets in the same state.
    """

    expression_mean: Tensor
    expression_scale: Tensor
    detection_mean: Tensor
    detection_scale: Tensor

    def __init__(self, gene_count: int, singlet_counts: Sequence[int], ranks: Sequence[int]) -> None:
        super().__init__()
        expression_size = EXPRESSION_UNITS_PER_PARTNER * len(singlet_counts)
        detection_size = DETECTION_UNITS_PER_PARTNER * len(singlet_counts)
        for name in ("expression_mean", "expression_scale", "detection_mean", "detection_scale"):
            self.register_buffer(name, torch.ones(gene_count))
        self.expression_encoder = nn.Sequential(
            nn.Linear(gene_count, expression_size, bias=False), nn.BatchNorm1d(expression_size)
        )
        self.detection_encoder = nn.Sequential(
            nn.Linear(gene_count, detection_size, bias=False), nn.BatchNorm1d(detection_size)
        )
        self.heads = nn.ModuleList(
            _PartnerHead(singlet_count, rank, expression_size, detection_size)
            for singlet_count, rank in zip(singlet_counts, ranks, strict=True)
        )

    def initialize_buffers(self, counts: Tensor, states: Sequence[Tensor]) -> None:
        """Set the input scaling from the `counts` of a sample of doublets, and each partner's singlet `states`."""
        expression = _normalize_counts(counts).sqrt()
        self.expression_mean.copy_(expression.mean(dim=0))
        self.expression_scale.fill_((expression - self.expression_mean).std().item() + _SCALE_EPSILON)
        detection = (counts > 0).float()
        self.detection_mean.copy_(detection.mean(dim=0))
        self.detection_scale.copy_((detection.var(dim=0) + _DETECTION_VARIANCE_OFFSET).sqrt())
        for head, partner_states in zip(self.heads, states, strict=True):
            head.get_buffer("states").copy_(partner_states)

    def forward(self, counts: Tensor) -> list[Tensor]:
        """Return each partner's logits."""
        return [logits.total for logits in self._compute_head_logits(counts)]

    def compute_loss(self, counts: Tensor, singlet_indices: Tensor) -> BatchLoss:
        """Return the loss and the logits. Half of the loss is on the state term, so that it predicts by itself."""
        head_logits = self._compute_head_logits(counts)
        total_logits = [logits.total for logits in head_logits]
        state_loss = _compute_cross_entropy([logits.state for logits in head_logits], singlet_indices)
        total_loss = _compute_cross_entropy(total_logits, singlet_indices)
        return BatchLoss((state_loss + total_loss) / 2, total_logits)

    def _compute_head_logits(self, counts: Tensor) -> list[_HeadLogits]:
        # The operations are in place, as a batch is larger than the cache.
        expression = _normalize_counts(counts).clamp_(min=_MIN_NORMALIZED_COUNT).sqrt_()
        expression = self.expression_encoder(expression.sub_(self.expression_mean).div_(self.expression_scale))
        detection = self.detection_encoder(counts.sign().sub_(self.detection_mean).div_(self.detection_scale))
        return [head(expression, detection) for head in self.heads]


type Network = PaperNetwork | StateNetwork


def build_network(
    preset: str, gene_count: int, singlet_counts: Sequence[int], ranks: Sequence[int], seed: int = 0
) -> Network:
    """Return the untrained network of `preset`, without advancing torch's global generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if preset == "paper":
            return PaperNetwork(gene_count, singlet_counts)
        return StateNetwork(gene_count, singlet_counts, ranks)
