"""Argument validation, resource limits and seeds, which all analyses share."""

import anndata
import numpy as np
import pandas as pd
import pytest
from analysis_runners import add_half_column, assert_rejected, parametrize_analyses
from helpers import simulate_tissue
from scipy import sparse

import scdecneo as sd


@pytest.fixture
def adata(adata):
    return add_half_column(adata)


@parametrize_analyses
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groupby": "celltyp"}, "Did you mean 'cell_type'"),
        ({"group": "endotelial"}, "Did you mean 'endothelial'"),
        ({"sample_key": "Sample"}, "Did you mean 'sample'"),
        ({"layer": "counts"}, "no layer 'counts'"),
        ({"gene_symbols": "plantd"}, "Did you mean 'planted'"),
        ({"extra_measures": "mean_expresion"}, "Did you mean 'mean_expression'"),
        ({"method": sd.Method(weights={"fracton": 2})}, "Did you mean 'fraction'"),
    ],
)
def test_a_misspelled_argument_is_rejected(adata, run_analysis, options, message):
    assert_rejected(run_analysis, adata, message, **options)


@parametrize_analyses
def test_too_few_target_cells_are_rejected(run_analysis):
    assert_rejected(run_analysis, add_half_column(simulate_tissue(n_target=8)), "at least 50")


@parametrize_analyses
def test_exceeding_the_gene_limit_is_rejected(adata, run_analysis):
    names = [*adata.var_names, *(f"extra{index}" for index in range(10_000))]
    matrix = sparse.hstack([adata.X, sparse.csr_array((adata.n_obs, 10_000))], format="csr")
    wide_adata = anndata.AnnData(matrix, adata.obs, pd.DataFrame(index=names))
    assert_rejected(run_analysis, wide_adata, "10,400 genes of interest, and the limit is 10,000", genes=names)


@parametrize_analyses
def test_exceeding_the_available_memory_is_rejected(adata, run_analysis, monkeypatch):
    monkeypatch.setattr("scdecneo._parallel.memory.get_available_memory", lambda: 1000)
    assert_rejected(run_analysis, adata, "needs about .* GB .* fewer genes")


@parametrize_analyses
def test_results_are_independent_of_n_jobs_and_the_global_rng_is_unused(adata, run_analysis):
    global_state = np.random.get_state()[1].copy()  # noqa: NPY002
    results = [run_analysis(adata.copy(), n_jobs=n_jobs, rng=5) for n_jobs in (1, 3)]
    pd.testing.assert_frame_equal(*results, check_exact=True)
    np.testing.assert_array_equal(np.random.get_state()[1], global_state)  # noqa: NPY002


def test_doublet_tools_share_the_defaults_and_store_their_seed(read_log):
    adata = sd.datasets.paired_cells()
    partners = ["beta", "endothelial"]
    adata.var["name"] = adata.var_names
    adata.var_names = [f"row{index}" for index in range(adata.n_vars)]
    del adata.obs["sample"]
    sd.tl.deep_doublet(adata, partners=partners, method="likelihood", gene_symbols="name", rng=None)
    seed = adata.uns["deep_doublet"]["params"]["rng"]
    repeated = sd.tl.deep_doublet(adata, partners=partners, method="likelihood", rng=seed, copy=True)
    pd.testing.assert_frame_equal(repeated.obs, adata.obs)
    assert "labels: 'cell_type'" in read_log()[0]

    for run_tool in (sd.tl.neighbor_genes, sd.tl.doublet_pairs):
        run_tool(adata)
        assert "no sample column" in read_log()[0]
    sd.pp.simulate_doublets(adata, None, partners)
    assert "no sample column" in read_log()[0]
    assert "Kdr" in sd.get.neighbor_genes(adata).query("significant")["gene"].tolist()
    assert adata.uns["doublet_pairs"]["params"]["rng"] == 0
