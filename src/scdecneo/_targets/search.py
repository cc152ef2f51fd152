"""The exhaustive search for the combinations with the largest margin, by branch and bound on bit sets.

The margin is ``coverage - max(off-target shares)``, which is Youden's index against the worst population. Bounds from
the pairs within a triple skip most triples. For "and", ``margin(abc) <= min(c(ab), c(ac), c(bc))``. For "or", coverage
is submodular and off-target shares are monotone, so ``margin(abc) <= c(ab) + c(ac) - c(a) - max(o(ab), o(ac), o(bc))``,
where ``o`` is the largest share before extrapolation, which can only raise it.
"""

from collections import Counter
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from .._parallel.threads import kernel, map_in_threads
from .depth import extrapolate_share
from .detection import Detection
from .parameters import Gate, TargetThresholds

# Cell weights are 32-bit fixed-point numbers, so that sums are exact and vectorize.
_WEIGHT_SCALE = 2.0**31
# The best so many combinations are kept in one search. It affects the time and not the result.
_POOL_SIZE = 4_000
# The bound is raised after each batch of first genes. Batches start small, and double up to this size.
_MAX_BATCH_SIZE = 32
# Allows for rounding in the bounds.
_TOLERANCE = 1e-9

_extrapolate_share = kernel(extrapolate_share)


class _Problem(NamedTuple):
    """The arrays of a `Detection` that the kernels read."""

    bits: np.ndarray
    word_weights: np.ndarray
    # The first word of each track, and then the end.
    track_edges: np.ndarray
    reference_tracks: np.ndarray
    max_gains: np.ndarray
    is_and: bool
    is_triple: bool
    min_coverage: float


@intrinsic
def _count_bits(_typing_context: Any, word: Any) -> Any:
    return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@partial(kernel, inline="always")
def _compute_share(problem: _Problem, first: int, second: int, third: int, track: int) -> float:
    bits = problem.bits
    total = np.uint64(0)
    start = np.uint64(problem.track_edges[track])
    stop = np.uint64(problem.track_edges[track + 1])
    for word in range(start, stop):
        if problem.is_and:
            passed = bits[first, word] & bits[second, word] & bits[third, word]
        else:
            passed = bits[first, word] | bits[second, word] | bits[third, word]
        total += _count_bits(passed) * np.uint64(problem.word_weights[word])
    return total / _WEIGHT_SCALE


@kernel
def _fill_pair_tables(problem: _Problem, coverages: np.ndarray, off_targets: np.ndarray, first: int) -> None:
    """Fill row `first` from the diagonal on. Only "or" has a bound that reads `off_targets`."""
    for second in range(first, len(coverages)):
        for track in range(1 if problem.is_and else len(problem.max_gains)):
            share = _compute_share(problem, first, second, second, track)
            if track == 0:
                coverages[first, second] = share
            else:
                off_targets[first, second] = max(off_targets[first, second], share)


@kernel
def _score_combinations(
    problem: _Problem,
    coverages: np.ndarray,
    off_targets: np.ndarray,
    is_allowed: np.ndarray,
    min_margin: float,
    first: int,
    output: np.ndarray,
) -> int:
    """Write (second, third, margin) of each combination of `first` and later genes above `min_margin`, and count them.

    `is_allowed` marks the pairs that a combination may contain. A pair is scored as a triple that repeats its second.
    """
    gene_count = len(is_allowed)
    off_target_count = len(problem.max_gains) - 1
    # The population that rejected the last combination is tried first.
    leading = 0
    count = 0
    for second in range(first + 1, gene_count):
        if not is_allowed[first, second]:
            continue
        if problem.is_triple and problem.is_and and coverages[first, second] < max(min_margin, problem.min_coverage):
            continue
        for third in range(second + problem.is_triple, gene_count if problem.is_triple else second + 1):
            if problem.is_triple:
                with_second = coverages[first, second]
                with_third = coverages[first, third]
                without_first = coverages[second, third]
                if problem.is_and:
                    max_coverage = min(with_third, without_first)
                    min_off_target = 0.0
                else:
                    max_coverage = min(
                        with_second + with_third - coverages[first, first],
                        with_second + without_first - coverages[second, second],
                        with_third + without_first - coverages[third, third],
                    )
                    min_off_target = max(
                        off_targets[first, second], off_targets[first, third], off_targets[second, third]
                    )
                if max_coverage < max(min_margin + min_off_target, problem.min_coverage) - _TOLERANCE:
                    continue
                if not (is_allowed[first, third] and is_allowed[second, third]):
                    continue
            coverage = _compute_share(problem, first, second, third, 0)
            if coverage < problem.min_coverage:
                continue
            margin = coverage
            step = 0
            while margin > min_margin and step < off_target_count:
                index = (leading + step) % off_target_count
                share = _compute_share(problem, first, second, third, index + 1)
                reference_track = problem.reference_tracks[index + 1]
                if reference_track and coverage - share > min_margin:
                    thinned_coverage = _compute_share(problem, first, second, third, reference_track)
                    share = _extrapolate_share(share, coverage, thinned_coverage, problem.max_gains[index + 1])
                margin = min(margin, coverage - share)
                if margin <= min_margin:
                    leading = index
                step += 1
            if margin > min_margin:
                output[count, 0] = second
                output[count, 1] = third
                output[count, 2] = margin
                count += 1
    return count


def compute_margins(shares: np.ndarray) -> np.ndarray:
    """Return the margin of each row of `Tracks.compute_shares`."""
    return shares[:, 0] - shares[:, 1:].max(axis=1)


def search_combinations(
    detection: Detection, size: int, gate: Gate, thresholds: TargetThresholds, n_jobs: int | None
) -> np.ndarray:
    """Return rows x `size` gene indices. Each row has the largest margin of all that are no near copy of those above.

    No gene is in two rows, unless there are too few genes to fill the table. Then each may be in as many rows as that
    takes, and two rows share one gene at most. Ubiquitous genes are in none. Within a row, genes are ordered by their
    margin alone.
    """
    single_shares = detection.compute_single_shares()
    # The best genes come first, which raises the bound early.
    order = np.argsort(-compute_margins(single_shares), kind="stable")
    order = order[single_shares[order, 1:].min(axis=1) < thresholds.ubiquitous_share]
    max_rows_per_gene = -(-thresholds.row_count * size // max(len(order), 1))
    tracks = detection.tracks
    cell_weights = np.rint(tracks.table["cell_weight"].to_numpy() * _WEIGHT_SCALE).astype(np.uint32)
    problem = _Problem(
        bits=detection.bits[order],
        word_weights=np.repeat(cell_weights, detection.word_counts),
        track_edges=np.append(0, np.bincount(tracks.table["track"], detection.word_counts).cumsum()).astype(np.int64),
        reference_tracks=tracks.reference_tracks,
        max_gains=tracks.get_max_gains(size, gate),
        is_and=gate == "and",
        is_triple=size == 3,
        min_coverage=thresholds.min_coverage,
    )
    table_size = len(order) if problem.is_triple else 0
    coverages, off_targets = np.zeros((2, table_size, table_size))
    map_in_threads(partial(_fill_pair_tables, problem, coverages, off_targets), range(table_size), n_jobs)

    is_allowed = np.ones((len(order), len(order)), dtype=bool)
    row_counts: Counter[int] = Counter()
    rows: list[list[int]] = []
    while True:
        pool = _find_best_combinations(problem, coverages, off_targets, is_allowed, n_jobs)
        for genes in pool[:, :size].tolist():
            if not all(is_allowed[pair] for pair in combinations(genes, 2)):
                continue
            rows.append(genes)
            row_counts.update(genes)
            is_allowed[np.ix_(genes, genes)] = False
            exhausted = [gene for gene in genes if row_counts[gene] == max_rows_per_gene]
            is_allowed[exhausted] = False
            is_allowed[:, exhausted] = False
            if len(rows) == thresholds.row_count:
                break
        if len(rows) == thresholds.row_count or len(pool) < _POOL_SIZE:
            return order[np.array(rows, dtype=np.int64).reshape(-1, size)]


def _find_best_combinations(
    problem: _Problem, coverages: np.ndarray, off_targets: np.ndarray, is_allowed: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Return the `_POOL_SIZE` best allowed combinations as rows of three genes. Ties are in lexicographic order."""
    gene_count = len(is_allowed)

    def keep_best(scored: np.ndarray) -> np.ndarray:
        return scored[np.argsort(-scored[:, -1], kind="stable")[:_POOL_SIZE]]

    def score_first_gene(min_margin: float, first: int) -> np.ndarray:
        output = np.empty(((gene_count - first) ** 2 // 2 if problem.is_triple else gene_count, 3))
        count = _score_combinations(problem, coverages, off_targets, is_allowed, min_margin, first, output)
        return np.insert(keep_best(output[:count]), 0, first, axis=1)

    pool = np.empty((0, 4))
    start = 0
    while start < gene_count:
        stop = min(start + min(max(start, 1), _MAX_BATCH_SIZE), gene_count)
        min_margin = pool[-1, -1] if len(pool) == _POOL_SIZE else -np.inf
        batch = map_in_threads(partial(score_first_gene, min_margin), range(start, stop), n_jobs)
        pool = keep_best(np.vstack([pool, *batch]))
        start = stop
    return pool[:, :3].astype(np.int64)
