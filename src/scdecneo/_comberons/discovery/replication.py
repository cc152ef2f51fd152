"""The members of a program, and how well disjoint halves of the donors recover them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .correlation import compute_correlations, correlate_with_score
from .folds import list_splits
from .gene_selection import GeneSelection
from .parameters import DiscoveryParameters
from .products import FoldProducts
from .search import Program, compute_height, compute_log_odds, rank_largest, refine_weights


class Agreement(NamedTuple):
    """Means over splits, of the weaker half: the share of members recovered, and the cosine of the refitted weights."""

    replication: float
    stability: float


def select_members(
    correlation: np.ndarray, cell_count: float, selection: GeneSelection, parameters: DiscoveryParameters
) -> np.ndarray:
    """Mark the genes of interest whose reliability-weighted correlation is significant, and large for this program."""
    loadings = (correlation * selection.reliability)[: selection.interest_count]
    noise_level = parameters.min_member_z / np.sqrt(cell_count)
    return loadings >= max(noise_level, parameters.min_member_share * compute_height(loadings))


def measure_agreement(
    programs: Sequence[Program],
    members: Sequence[np.ndarray],
    products: FoldProducts,
    selection: GeneSelection,
    parameters: DiscoveryParameters,
) -> list[tuple[np.ndarray, Agreement]]:
    """Refit each program in both halves of every split of the folds, as in Shah and Samworth (2013, JRSS B 75:55).

    A half recovers those of the k members that are among its k top genes of interest. The weaker half counts, so a
    program of one donor scores at chance. The share is recovered / (k + 1), which discounts very small sets. A cut
    through a continuous gradient is no fixed point of the other donors, and moves away as it is refitted.

    Return each program's members without the weakest ones that keep it from replicating, and their agreement.
    Each refit starts from the weights of all donors, so this measures stability and is no held-out test.
    """
    if not programs:
        return []
    interest_count = selection.interest_count
    columns = _select_columns(programs, interest_count, products.effective_cells.sum(), parameters)
    grams = np.array([gram.take(columns, axis=0).take(columns, axis=1) for gram in products.grams])
    log_odds = compute_log_odds(selection, parameters)[columns]
    starts = [program.weights[columns] for program in programs]
    splits = list_splits(len(grams))
    ordered_members = [
        rank_largest((program.correlation * selection.reliability)[:interest_count], int(mask.sum()))
        for program, mask in zip(programs, members, strict=True)
    ]
    ranks = [np.zeros((len(splits), 2, len(genes))) for genes in ordered_members]
    cosines = np.zeros((len(programs), len(splits), 2))
    for split, side in np.ndindex(splits.shape[:2]):
        folds = splits[split, side]
        correlations = compute_correlations(grams, folds, products.skewness[columns])
        cell_count = products.effective_cells[folds].sum()
        for index, program in enumerate(programs):
            settings = (cell_count, log_odds, program.resolution, parameters.half_iterations)
            weights = refine_weights(correlations, starts[index], *settings)
            ranks[index][split, side] = _rank_members(correlations, weights, ordered_members[index], selection)
            cosines[index, split, side] = weights @ starts[index]

    results = []
    for genes, gene_ranks, stability in zip(ordered_members, ranks, cosines.min(axis=2).mean(axis=1), strict=True):
        core_size = select_core_size(gene_ranks, parameters)
        agreement = Agreement(compute_replication(gene_ranks[..., :core_size]), float(stability))
        results.append((np.isin(np.arange(interest_count), genes[:core_size]), agreement))
    return results


def compute_replication(ranks: np.ndarray) -> float:
    """Return the mean over splits of the weaker half's recovered / (k + 1), from splits x 2 x k `ranks`."""
    member_count = ranks.shape[2]
    recovered = (ranks < member_count).sum(axis=2).min(axis=1)
    return float(recovered.sum() / (len(recovered) * (member_count + 1)))


def select_core_size(ranks: np.ndarray, parameters: DiscoveryParameters) -> int:
    """Return the largest number of leading members, at least half of all, that replicate; or else the number of all."""
    member_count = ranks.shape[2]
    sizes = range(member_count, max((member_count - 1) // 2, 1), -1)
    passing = (size for size in sizes if compute_replication(ranks[..., :size]) >= parameters.min_replication)
    return next(passing, member_count)


def measure_set_replication(members: np.ndarray, products: FoldProducts, selection: GeneSelection) -> float:
    """Return the replication of a fixed set of `members` with equal weights, which no half refits."""
    weights = members.astype(np.float32)
    splits = list_splits(len(products.grams))
    ranks = np.zeros((len(splits), 2, members.sum()))
    for split, side in np.ndindex(splits.shape[:2]):
        correlations = compute_correlations(products.grams, splits[split, side], products.skewness[: len(members)])
        ranks[split, side] = _rank_members(correlations, weights, np.flatnonzero(members), selection)
    return compute_replication(ranks)


def _rank_members(
    correlations: np.ndarray, weights: np.ndarray, members: np.ndarray, selection: GeneSelection
) -> np.ndarray:
    """Return the rank from 0 of each of `members` among a score's genes of interest, or inf if uncorrelated."""
    count = selection.interest_count
    loadings = correlate_with_score(correlations, weights)[:count] * selection.reliability[:count]
    return np.where(loadings[members] > 0, (loadings > loadings[members, None]).sum(axis=1), np.inf)


def _select_columns(
    programs: Sequence[Program], interest_count: int, cell_count: float, parameters: DiscoveryParameters
) -> np.ndarray:
    """Return the genes of interest and the genes that could gain weight in a half. The others only cost time."""
    is_active = np.arange(len(programs[0].weights)) < interest_count
    noise_level = parameters.min_member_z / np.sqrt(cell_count)
    for program in programs:
        threshold = max(noise_level, min(parameters.resolutions) * compute_height(program.correlation))
        is_active |= (program.weights > 0) | (program.correlation > threshold)
    return np.flatnonzero(is_active)
