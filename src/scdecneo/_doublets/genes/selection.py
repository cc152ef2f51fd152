"""The DeepDoublet paper's test: the selected singlets of a partner against its other singlets.

Each gene's values x = log(1 + counts per 10,000) are compared by the Wilcoxon rank-sum test (Mann and Whitney 1947,
Annals of Mathematical Statistics). The effect size is

    log2fc = log2((mean x of the selected + 1) / (mean x of the others + 1))
"""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.stats import norm

from ... import _log
from ..._io.input import Input
from ..._stats.columns import build_sample_layout, rank_within_samples
from ..._stats.counts import compute_gene_totals
from ..._stats.multiple_testing import adjust_pvalues
from ..._stats.rank_sums import compute_rank_sum_z
from ..._stats.sums import add_rows, log_normalize
from ..decomposition.result import Decomposition
from ..inputs import read_row_groups
from .observed_expected import TARGET_SUM
from .parameters import SelectionThresholds


def compare_selected_singlets(
    inputs: Input, decomposition: Decomposition, thresholds: SelectionThresholds
) -> list[pd.DataFrame]:
    """Return a gene table for each partner with `min_cells` selected and unselected singlets. Raise if none has."""
    singlet_rows = {}
    selection_masks = {}
    problems = []
    for partner, (rows, is_selected) in decomposition.locate_singlets(inputs.adata).items():
        if min(is_selected.sum(), (~is_selected).sum()) >= thresholds.min_cells:
            singlet_rows[partner] = rows
            selection_masks[partner] = is_selected
        else:
            problems.append(f"{is_selected.sum():,} of {len(is_selected):,} {partner!r} singlets are selected")
    if problems:
        message = (
            f"{' and '.join(problems)}, which leaves fewer than {thresholds.min_cells} on one side. "
            "Run `sd.tl.deep_doublet` with another `cutoff`, or use the default `method`."
        )
        if not singlet_rows:
            raise ValueError(message)
        _log.warning(message)
    _log.warning(
        "Selected singlets differ from the rest even when contact has no effect; confirm with the default `method`."
    )

    tables = []
    for partner, counts in zip(singlet_rows, read_row_groups(inputs.matrix, list(singlet_rows.values())), strict=True):
        table = _compare_cells(counts, selection_masks[partner])
        neighbor = "+".join(other for other in decomposition.partners if other != partner)
        tables.append(table.assign(partner=partner, neighbor=neighbor, qvalue=adjust_pvalues(table["pvalue"])))
    return tables


def _compare_cells(counts: csr_array, is_selected: np.ndarray) -> pd.DataFrame:
    """Test every detected gene. The table is indexed by the gene's column in `counts`."""
    gene_indices = np.flatnonzero(compute_gene_totals(counts) > 0)
    values = log_normalize(counts.copy(), TARGET_SUM)[:, gene_indices]
    selected_mean = compute_gene_totals(values[is_selected]) / is_selected.sum()
    unselected_mean = compute_gene_totals(values[~is_selected]) / (~is_selected).sum()
    columns = {
        "log2fc": np.log2((selected_mean + 1) / (unselected_mean + 1)),
        "pvalue": compute_rank_sum_pvalues(values, is_selected),
        "observed": selected_mean,
        "expected": unselected_mean,
    }
    return pd.DataFrame(columns, index=gene_indices)


def compute_rank_sum_pvalues(values: csr_array, is_selected: np.ndarray) -> np.ndarray:
    """Return each column's two-sided p-value, with tie and continuity corrections. Only nonzero values are sorted.

    scipy's test needs a dense matrix; `benchmarks/run.py libraries` compares the two.
    """
    ranks = rank_within_samples(values.tocsc(), build_sample_layout(np.zeros(len(is_selected), dtype=int), 0)).tocsr()
    sums = np.zeros((2, values.shape[1], 3))
    add_rows(ranks, np.where(is_selected, 0, 1), sums)
    selected_count = int(is_selected.sum())
    unselected_count = len(is_selected) - selected_count
    z = compute_rank_sum_z(sums[0], sums[1], selected_count, unselected_count, continuity_correction=0.5)
    return 2 * norm.sf(np.abs(z))
