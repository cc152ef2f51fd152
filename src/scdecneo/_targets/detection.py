"""The three passes over the matrix.

The first averages the populations. The second packs one bit per selection cell and candidate gene, for the search. The
third counts the cells of the combinations that were found.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .._io.matrix import Matrix
from .._parallel.memory import require_memory
from .._parallel.threads import prefetch_items
from .._stats.molecules import restore_molecules
from .._stats.sums import log_normalize, repeat_per_entry, replace_values, scale_rows
from .._text import format_argument
from .depth import DepthPlan, extrapolate_share
from .parameters import Gate
from .populations import TARGET, Strata

WORD_BITS = 64
# Any total gives the same molecules.
_TARGET_SUM = 1e4
# A gene with more molecules survives the strongest thinning too, so the histograms end here.
_MAX_MOLECULES = 511


class Profiles(NamedTuple):
    """Means over the cells of each population, with the weights of their donors."""

    # Populations x genes: the gene's fraction of a cell's molecules, and the fraction of cells with it.
    expression: np.ndarray
    detection: np.ndarray
    # Per gene: the fraction of the selection half's target cells with it.
    selection_coverage: np.ndarray
    # Populations x k: the number of genes with k molecules.
    histograms: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Tracks:
    """The strata at the depths at which they are compared.

    A *track* is one population at one depth. Each population has one, and the target has one more for each lower depth.
    """

    # The columns of `Strata.table`, and the "stratum" (its row there), the "track" and the "fraction" of molecules to
    # keep. Rows are sorted by track.
    table: pd.DataFrame
    # Per population: the track of the target cells at its depth, and their fraction of molecules there.
    reference_tracks: np.ndarray
    target_fractions: np.ndarray

    @classmethod
    def from_plan(cls, strata: Strata, plan: DepthPlan) -> Tracks:
        """Lay out the tracks that `plan` needs."""
        population_count = len(plan.fractions)
        level_fractions = np.unique(plan.target_fractions[plan.target_fractions < 1])
        level_tracks = population_count + np.searchsorted(level_fractions, plan.target_fractions)
        table = strata.table.assign(stratum=strata.table.index, track=strata.table["population"])
        target_rows = table[table["track"] == TARGET]
        copies = [target_rows.assign(track=population_count + level) for level in range(len(level_fractions))]
        table = pd.concat([table, *copies], ignore_index=True)
        return cls(
            table=table.assign(fraction=np.concatenate([plan.fractions, level_fractions])[table["track"]]),
            reference_tracks=np.where(plan.target_fractions < 1, level_tracks, TARGET),
            target_fractions=plan.target_fractions,
        )

    def select_half(self, is_held_out: bool) -> Tracks:
        """Return the tracks of one half. The rows of `table` keep their index."""
        return replace(self, table=self.table[self.table["is_held_out"] == is_held_out])

    def locate_cells(self, strata: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, for each track, the indices of its cells among `strata` and the position of each one's row."""
        stratum_count = max(self.table["stratum"].max(), strata.max(initial=0)) + 1
        for positions in self.table.groupby("track").indices.values():
            position_by_stratum = np.full(stratum_count, -1)
            position_by_stratum[self.table["stratum"].to_numpy()[positions]] = positions
            if len(cells := np.flatnonzero(position_by_stratum[strata] >= 0)):
                yield cells, position_by_stratum[strata[cells]]

    def get_max_gains(self, size: int, gate: Gate) -> np.ndarray:
        """Return each population's `max_gain` of `extrapolate_share`."""
        return self.target_fractions ** -(size if gate == "and" else 1)

    def compute_shares(
        self, counts: np.ndarray, max_gains: np.ndarray, unit_weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Convert combinations x rows `counts` of cells to combinations x populations shares at the target's depth."""
        tracks = self.table["track"].to_numpy()
        weights = self.table["cell_weight"].to_numpy()
        if unit_weights is not None:
            weights = weights * unit_weights[self.table["unit"].to_numpy()]
        totals = np.bincount(tracks, weights * self.table["n_cells"].to_numpy())
        starts = np.searchsorted(tracks, np.arange(len(totals)))
        shares = np.add.reduceat(counts * weights, starts, axis=1) / totals
        return extrapolate_share(
            shares[:, : len(max_gains)], shares[:, [TARGET]], shares[:, self.reference_tracks], max_gains
        )


class Detection(NamedTuple):
    """Whether each gene is detected in each cell of the `tracks`, after thinning."""

    # Genes x words. Each row of `tracks.table` starts at a new word, and has `word_counts` of them.
    bits: np.ndarray
    word_counts: np.ndarray
    tracks: Tracks

    def compute_single_shares(self) -> np.ndarray:
        """Return genes x populations: the shares of each gene alone."""
        starts = self.word_counts.cumsum() - self.word_counts
        counts = np.add.reduceat(np.bitwise_count(self.bits), starts, axis=1, dtype=np.int32)
        return self.tracks.compute_shares(counts, self.tracks.get_max_gains(1, "and"))


def _iter_molecules(matrix: Matrix, cell_mask: np.ndarray) -> Iterator[tuple[np.ndarray, sparse.csr_array]]:
    """Yield the indices and the molecule counts of the cells in `cell_mask`, block by block."""
    start = 0
    for block in prefetch_items(matrix.get_row_blocks()):
        rows = np.flatnonzero(cell_mask[start : start + block.shape[0]])
        values = log_normalize(block[rows], None if matrix.is_log_transformed else _TARGET_SUM)
        yield start + rows, restore_molecules(values, matrix.scale.output_log_base, divide_by_size=False)
        start += block.shape[0]


def compute_profiles(matrix: Matrix, strata: Strata) -> Profiles:
    """Average the cells of each population, in one pass."""
    populations = strata.get_cell_values("population", -1)
    weights = strata.get_cell_values("cell_weight", 0)
    is_selecting = (populations == TARGET) & (strata.get_cell_values("is_held_out", 1) == 0)
    population_count = populations.max() + 1
    expression, detection = np.zeros((2, population_count, len(matrix.var)))
    selection_coverage = np.zeros(len(matrix.var))
    histograms = np.zeros((population_count, _MAX_MOLECULES + 1))
    for cells, molecules in _iter_molecules(matrix, populations >= 0):
        # The weights add up to 1 in each of the two halves.
        averaging = sparse.csr_array(
            (weights[cells] / 2, (populations[cells], np.arange(len(cells)))), shape=(population_count, len(cells))
        )
        is_detected = replace_values(molecules, np.ones_like(molecules.data))
        expression += (averaging @ scale_rows(molecules, 1 / np.maximum(molecules.sum(axis=1), 1))).toarray()
        detection += (averaging @ is_detected).toarray()
        selection_coverage += np.where(is_selecting[cells], weights[cells], 0) @ is_detected
        bins = np.clip(np.rint(molecules.data), 1, _MAX_MOLECULES).astype(np.int64)
        bins += repeat_per_entry(molecules, populations[cells] * histograms.shape[1])
        entry_weights = repeat_per_entry(molecules, weights[cells] / 2)
        histograms += np.bincount(bins, entry_weights, histograms.size).reshape(histograms.shape)
    return Profiles(expression, detection, selection_coverage, histograms)


def pack_detection(
    matrix: Matrix, columns: np.ndarray, strata: Strata, tracks: Tracks, rng: np.random.Generator
) -> Detection:
    """Thin the cells of `tracks` at random, and pack the detection of the genes in `columns`, in one pass.

    Each entry draws the smallest fraction at which one of its ``k`` molecules is kept, ``1 - u ** (1 / k)`` for a
    uniform ``u``. All depths of a target cell use that one draw, so a gene that is lost stays lost at lower depths.
    """
    word_counts = -(-tracks.table["n_cells"].to_numpy() // WORD_BITS)
    first_bits = WORD_BITS * (word_counts.cumsum() - word_counts)
    fractions = tracks.table["fraction"].to_numpy()
    cell_offsets = pd.Series(strata.codes).groupby(strata.codes).cumcount().to_numpy()
    require_memory(
        16 * len(columns) * word_counts.sum(),
        f"The detection of {len(columns):,} genes in {len(strata.codes):,} cells",
        f"Pass fewer {format_argument('genes')}.",
    )
    bits = np.zeros((len(columns), word_counts.sum()), dtype=np.uint64)
    for cells, molecules in _iter_molecules(matrix, np.isin(strata.codes, tracks.table["stratum"])):
        # Sorted entries make the draws independent of the order of the genes and of the size of the blocks.
        molecules = molecules[:, columns].sorted_indices()
        min_fractions = replace_values(molecules, 1 - rng.random(molecules.nnz) ** (1 / molecules.data))
        for indices, rows in tracks.locate_cells(strata.codes[cells]):
            entries = min_fractions[indices].tocoo()
            is_kept = entries.data <= fractions[rows[0]]
            positions = (first_bits[rows] + cell_offsets[cells[indices]])[entries.row[is_kept]]
            words = entries.col[is_kept].astype(np.int64) * bits.shape[1] + positions // WORD_BITS
            # Each bit is set once, so adding is equivalent to a bitwise or, and numpy has a fast path for it.
            np.add.at(bits.reshape(-1), words, np.uint64(1) << (positions % WORD_BITS).astype(np.uint64))
    return Detection(bits, word_counts, tracks)


def count_cells(
    matrix: Matrix, combinations: Sequence[np.ndarray], gate: Gate, strata: Strata, tracks: Tracks
) -> np.ndarray:
    """Return `combinations` of columns x rows of `tracks`: the cells that pass `gate`, in one pass.

    These are expectations over the thinning, so they have no noise from it.
    """
    columns = np.unique(np.concatenate(combinations))
    gene_indices = [np.searchsorted(columns, combination) for combination in combinations]
    fractions = tracks.table["fraction"].to_numpy()
    counts = np.zeros((len(combinations), len(tracks.table)))
    for cells, molecules in _iter_molecules(matrix, strata.codes >= 0):
        values = molecules[:, columns].T.toarray()
        for indices, rows in tracks.locate_cells(strata.codes[cells]):
            loss_probabilities = (1 - fractions[rows[0]]) ** values[:, indices]
            for index, genes in enumerate(gene_indices):
                if gate == "and":
                    probabilities = (1 - loss_probabilities[genes]).prod(axis=0)
                else:
                    probabilities = 1 - loss_probabilities[genes].prod(axis=0)
                counts[index] += np.bincount(rows, probabilities, len(fractions))
    return counts
