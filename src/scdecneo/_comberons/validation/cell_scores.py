"""Score each cell by its expression of a comberon's genes, relative to expression-matched control genes.

With ``x[c, g]`` the log-normalized expression of gene ``g`` in cell ``c``, ``S`` the scored genes, and ``C(g)`` the
controls of ``g``::

    score[c] = mean_{g in S} (x[c, g] - mean_{h in C(g)} x[c, h])

The controls of a gene are the expressed genes outside ``S`` that are nearest to it in total expression. Subtracting
them removes the dependence of the score on sequencing depth.

References
----------
Tirosh et al. (2016), Science: the score. There the controls are drawn at random from bins of expression.
"""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ... import _log
from ..._io.matrix import Matrix
from ..._stats.sums import log_normalize
from ..._text import format_argument, format_names
from ..result import Comberons
from .parameters import CellScoreThresholds
from .score_result import CellScores


class ScoredCells(NamedTuple):
    """The `result` for `.uns`, and the `scores` for `.obs`."""

    result: CellScores
    scores: np.ndarray


class ScoredGenes(NamedTuple):
    """The `indices` of the genes to score among the analyzed genes, and the arguments that selected them."""

    indices: np.ndarray
    comberon: int | None
    peak: int | None


def select_scored_genes(comberons: Comberons, comberon: int | None, peak: int | None) -> ScoredGenes:
    """Select the genes of a `comberon`, of a `peak`, or else of the leading comberon. Raise if there are no members."""
    gene_mask, is_trusted = comberons.select_genes(comberon, peak)
    # An explicit `comberon` may be an artifact: its score identifies the affected cells.
    if is_trusted or comberon is not None:
        return ScoredGenes(np.flatnonzero(gene_mask), comberon, peak)
    if peak is None:
        raise ValueError("There are no members, as no comberon is trusted. See `sd.get.combinations`.")
    raise ValueError(f"Peak {peak} has no members: it is not supported. See `sd.get.peaks` for those that are.")


def compute_cell_scores(comberons: Comberons, genes: ScoredGenes, matrix: Matrix, n_controls: int) -> ScoredCells:
    """Score each row of `matrix` by `genes`, with at most `n_controls` control genes for each."""
    thresholds = CellScoreThresholds()
    is_scored = _locate_scored_columns(comberons, genes.indices, matrix)
    target_sum = None if matrix.is_log_transformed else comberons.method.target_sum

    weights = is_scored / is_scored.sum()
    if n_controls:
        block_totals = [
            np.bincount(block.indices, weights=block.data, minlength=len(is_scored))
            for block in _iter_normalized_blocks(matrix, target_sum)
        ]
        weights -= _compute_control_weights(np.sum(block_totals, axis=0), is_scored, n_controls, thresholds)
    weights = weights.astype(np.float32)
    scores = np.concatenate([block @ weights for block in _iter_normalized_blocks(matrix, target_sum)])

    params = {
        "group": comberons.name,
        "comberon": genes.comberon,
        "peak": genes.peak,
        "n_controls": n_controls,
        "thresholds": asdict(thresholds),
    }
    return ScoredCells(CellScores(params=params, genes=comberons.genes.names[genes.indices]), scores)


def _locate_scored_columns(comberons: Comberons, gene_indices: np.ndarray, matrix: Matrix) -> np.ndarray:
    """Return the mask of the columns of `matrix` with the analyzed genes `gene_indices`. Raise if one is absent."""
    gene_index_by_column = comberons.genes.locate_var_names(matrix.var.index)
    missing_indices = gene_indices[~np.isin(gene_indices, gene_index_by_column)]
    if len(missing_indices):
        raise ValueError(
            f"{matrix.source} no longer has the members {format_names(comberons.genes.names[missing_indices])}. Score "
            "the cells before subsetting genes, or keep all genes in `.raw` and pass "
            f"{format_argument('use_raw', True)}."
        )
    return np.isin(gene_index_by_column, gene_indices)


def _iter_normalized_blocks(matrix: Matrix, target_sum: float | None) -> Iterator[sparse.csr_array]:
    for block in _log.create_progress_bar(matrix.get_row_blocks(), desc="score_cells"):
        yield log_normalize(block, target_sum)


def _compute_control_weights(
    gene_totals: np.ndarray, is_scored: np.ndarray, n_controls: int, thresholds: CellScoreThresholds
) -> np.ndarray:
    """Return each column's weight in the mean of the controls, in proportion to the genes that it is a control of."""
    candidates = np.flatnonzero(~is_scored & (gene_totals > 0))
    controls_per_gene = min(n_controls, math.ceil(len(candidates) / thresholds.min_candidates_per_control))
    controls_by_gene = []
    for total in gene_totals[is_scored]:
        nearest_first = np.argsort(np.abs(gene_totals[candidates] - total), kind="stable")
        controls_by_gene.append(candidates[nearest_first[:controls_per_gene]])
    controls = np.concatenate(controls_by_gene)
    return np.bincount(controls, minlength=len(is_scored)) / max(len(controls), 1)
