"""The first pass over the cells: sums per gene, and the choice of the modeled genes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from ..._parallel.threads import kernel
from ..._stats.molecules import invert_log1p
from .inputs import CellTable, Genes
from .parameters import DiscoveryParameters


@dataclass
class GeneSums:
    """Sums over cells for each column of the matrix, which add up over partitions with `+=`."""

    # Columns x samples.
    counts: np.ndarray
    # Columns x 3: the cells with the gene, the sum of x / size, and the sum of x (x - 1) / size.
    moments: np.ndarray

    def __iadd__(self, other: Self) -> Self:
        self.counts = self.counts + other.counts
        self.moments = self.moments + other.moments
        return self


class GeneSelection(NamedTuple):
    """The modeled genes, those of interest first, and what the second pass needs of the first."""

    columns: np.ndarray
    interest_count: int
    # Samples x modeled genes: counts per unit of size.
    sample_rates: np.ndarray
    # The geometric mean of the cell sizes of each sample, and the median of all.
    sample_sizes: np.ndarray
    median_size: float
    # Per modeled gene: its weight from 0 to 1, and the log probability that a gene drawn for a program is this one.
    reliability: np.ndarray
    log_prior: np.ndarray
    # Per column of the matrix: the number of cells with the gene, and its mean count per unit of size.
    detected_cells: np.ndarray
    mean_rates: np.ndarray


def sum_genes(chunks: Sequence[sparse.csc_array], cells: CellTable, sample_count: int, log_base: float) -> GeneSums:
    """Return the sums over `cells`, whose log-normalized values are rows of `chunks`."""
    column_count = chunks[0].shape[1]
    sums = GeneSums(np.zeros((column_count, sample_count)), np.zeros((column_count, 3)))
    for chunk, chunk_cells in zip(chunks, cells.split_by_rows([chunk.shape[0] for chunk in chunks]), strict=True):
        if len(chunk_cells.row):
            values = chunk if len(chunk_cells.row) == chunk.shape[0] else chunk[chunk_cells.row]
            linear = invert_log1p(values.data, log_base)
            cell_arrays = (chunk_cells.sample, 1 / chunk_cells.step, 1 / chunk_cells.size)
            _add_columns(values.indptr, values.indices, linear, *cell_arrays, sums.counts, sums.moments)
    return sums


@kernel
def _add_columns(
    indptr: np.ndarray,
    rows: np.ndarray,
    linear: np.ndarray,
    sample: np.ndarray,
    inverse_step: np.ndarray,
    inverse_size: np.ndarray,
    counts: np.ndarray,
    moments: np.ndarray,
) -> None:
    for column in range(len(indptr) - 1):
        for entry in range(indptr[column], indptr[column + 1]):
            row = rows[entry]
            count = linear[entry] * inverse_step[row]
            counts[column, sample[row]] += count
            moments[column, 0] += count > 0
            moments[column, 1] += count * inverse_size[row]
            moments[column, 2] += count * (count - 1) * inverse_size[row]


def select_genes(sums: GeneSums, cells: CellTable, genes: Genes, parameters: DiscoveryParameters) -> GeneSelection:
    """Select the detected genes of interest and the most overdispersed other genes.

    A Poisson count with mean s p has E[x (x - 1)] = s^2 p^2. The excess over that, divided by the mean and by the gamma
    noise 1 + mean / shape, estimates the ratio of biological to technical variance.

    Housekeeping genes are left out. They follow the size and quality of a cell, and are so abundant that they would
    absorb any program that correlates with those. A comberon must therefore be sustained by other genes.
    """
    cell_count = max(len(cells.row), 1)
    sample_count = sums.counts.shape[1]
    cells_per_sample = np.maximum(np.bincount(cells.sample, minlength=sample_count), 1)
    total_sizes = np.maximum(np.bincount(cells.sample, cells.size, sample_count), 1)
    detected_cells, share_sums, factorial_moments = sums.moments.T
    totals = sums.counts.sum(axis=1)
    poisson_moments = (sums.counts * np.maximum(sums.counts - 1, 0)) @ (1 / total_sizes)
    excess = np.maximum(factorial_moments - poisson_moments, 0) * total_sizes.sum() / cell_count / np.maximum(totals, 1)
    reliability = detected_cells / (detected_cells + parameters.half_reliability_cells)
    reliability *= 1 + parameters.half_reliability_cells / cell_count
    dispersion = reliability * excess / (1 + totals / cell_count / parameters.gamma_shape)

    is_detected = detected_cells >= parameters.min_detected_cells
    of_interest = genes.of_interest[is_detected[genes.of_interest]]
    is_eligible = is_detected & ~genes.signatures.housekeeping_mask
    is_eligible[genes.of_interest] = False
    background = genes.background[is_eligible[genes.background]]
    ranks = np.argsort(-dispersion[background], kind="stable")
    background = background[np.sort(ranks[: parameters.background_gene_count])]
    columns = np.r_[of_interest, background]
    # Half of the prior mass is on the genes of interest, and a reliable gene is more likely to show a program.
    priors = [reliability[group] ** 2 / (2 * (reliability[group] ** 2).sum()) for group in (of_interest, background)]
    return GeneSelection(
        columns=columns,
        interest_count=len(of_interest),
        sample_rates=np.ascontiguousarray((sums.counts[columns] / total_sizes).T, dtype=np.float32),
        sample_sizes=np.exp(np.bincount(cells.sample, np.log(cells.size), sample_count) / cells_per_sample),
        median_size=float(np.median(cells.size)) if len(cells.size) else 1.0,
        reliability=reliability[columns],
        log_prior=np.log(np.concatenate(priors)),
        detected_cells=detected_cells,
        mean_rates=share_sums / cell_count,
    )
