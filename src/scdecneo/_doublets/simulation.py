"""Simulate doublets from the counts x_k of one singlet per partner k.

``mixing="sum"`` draws ``sum_k Binomial(x_k, capture)``. ``mixing="paper"`` is the noise-free weighted average
``sum_k w_k x_k`` of the DeepDoublet paper.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from .._stats.counts import compute_depths
from .._stats.sums import replace_values, scale_rows

Mixing = Literal["sum", "paper"]
MIXINGS = ("sum", "paper")
# The paper's weights are multiples of 0.1.
_PAPER_WEIGHT_STEPS = 10


@dataclass(frozen=True)
class Simulation:
    """The `counts` of simulated doublets, and their ground truth as doublets x partners."""

    counts: csr_array
    # The index of each source cell among its partner's singlets.
    singlet_indices: np.ndarray
    weights: np.ndarray
    # The fraction of the doublet's molecules that come from each partner.
    fractions: np.ndarray


def draw_paper_weights(doublet_count: int, partner_count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw positive multiples of 0.1 that sum to 1. For two partners, the first is uniform on 0.1 to 0.9."""
    step_count = max(_PAPER_WEIGHT_STEPS, 2 * partner_count)
    breakpoints = rng.random((doublet_count, step_count - 1)).argsort(axis=1)[:, : partner_count - 1] + 1
    return np.diff(np.sort(breakpoints, axis=1), axis=1, prepend=0, append=step_count) / step_count


def draw_singlet_indices(singlet_counts: Sequence[int], doublet_count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw doublets x partners indices. No singlet is reused before all of its partner's have been used."""
    columns = []
    for singlet_count in singlet_counts:
        repeated_indices = np.resize(rng.permutation(singlet_count), doublet_count)
        columns.append(rng.permutation(repeated_indices))
    return np.column_stack(columns)


def thin_counts(counts: csr_array, capture: float, rng: np.random.Generator) -> csr_array:
    """Keep each molecule with probability `capture`."""
    if capture >= 1:
        return counts
    captured_values = rng.binomial(np.rint(counts.data).astype(np.int64), capture)
    thinned_counts = replace_values(counts, captured_values.astype(np.float32))
    thinned_counts.eliminate_zeros()
    return thinned_counts


def mix_singlets(
    singlets: Sequence[csr_array],
    singlet_indices: np.ndarray,
    rng: np.random.Generator,
    *,
    mixing: Mixing = "sum",
    capture: float = 1.0,
) -> Simulation:
    """Make one doublet per row of `singlet_indices`, whose columns index each partner's `singlets`."""
    contributions = [counts[rows] for counts, rows in zip(singlets, singlet_indices.T, strict=True)]
    if mixing == "paper":
        weights = draw_paper_weights(len(singlet_indices), len(singlets), rng)
        contributions = [scale_rows(counts, factors) for counts, factors in zip(contributions, weights.T, strict=True)]
    else:
        weights = np.full(singlet_indices.shape, capture)
        contributions = [thin_counts(counts, capture, rng) for counts in contributions]
    molecules = np.column_stack([compute_depths(counts) for counts in contributions])
    fractions = molecules / np.maximum(molecules.sum(axis=1, keepdims=True), 1e-30)
    return Simulation(sum(contributions[1:], contributions[0]), singlet_indices, weights, fractions)


def simulate_random_doublets(
    singlets: Sequence[csr_array], doublet_count: int, rng: np.random.Generator, mixing: Mixing = "sum"
) -> Simulation:
    """Make `doublet_count` doublets from random `singlets` of each partner."""
    singlet_indices = draw_singlet_indices([counts.shape[0] for counts in singlets], doublet_count, rng)
    return mix_singlets(singlets, singlet_indices, rng, mixing=mixing)
