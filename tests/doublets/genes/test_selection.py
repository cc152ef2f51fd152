"""`tl.neighbor_genes` with ``method="selection"``."""

import numpy as np
import pytest
import scanpy as sc
from doublet_helpers import SEEDS, run_decomposition, simulate_dataset, to_csr
from helpers import to_dense
from hypothesis import given
from scipy import stats

import scdecneo as sd
from scdecneo._doublets.genes.selection import compute_rank_sum_pvalues


@given(SEEDS)
def test_rank_sum_pvalues_match_scipy(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.uniform(0.3, 4, 12), (40, 12))
    is_selected = rng.permutation(40) < 13
    expected = stats.mannwhitneyu(counts[is_selected], counts[~is_selected], method="asymptotic").pvalue
    np.testing.assert_allclose(compute_rank_sum_pvalues(to_csr(counts), is_selected), expected, rtol=1e-6)


def test_table_matches_the_published_method(analyzed_doublets):
    table = sd.get.neighbor_genes(analyzed_doublets, key="by_selection").query("partner == 'A'").set_index("gene")
    singlets = analyzed_doublets[analyzed_doublets.obs["cell_type"] == "A"].copy()
    sc.pp.normalize_total(singlets, target_sum=1e4)
    values = np.log1p(to_dense(singlets[:, table.index].X).astype(float))
    is_selected = singlets.obs["deep_doublet_selected"].to_numpy()
    selected_values = values[is_selected]
    unselected_values = values[~is_selected]
    expected_log2fc = np.log2((selected_values.mean(axis=0) + 1) / (unselected_values.mean(axis=0) + 1))
    np.testing.assert_allclose(table["log2fc"], expected_log2fc, atol=1e-5)
    # Floating-point rounding breaks a few ties differently.
    expected_pvalues = stats.mannwhitneyu(selected_values, unselected_values, method="asymptotic").pvalue
    np.testing.assert_allclose(table["pvalue"], expected_pvalues, atol=0.02)
    np.testing.assert_allclose(table["qvalue"], stats.false_discovery_control(table["pvalue"]))


def test_selection_of_every_singlet_is_rejected():
    adata = run_decomposition(simulate_dataset(singlet_count=6, doublets=[("A+B", 300)]), cutoff=0.001)
    with pytest.raises(ValueError, match="another `cutoff`"):
        sd.tl.neighbor_genes(adata, method="selection")
