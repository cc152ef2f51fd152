"""Selecting and reading the expression matrix: slots, normalizations, array types and files."""

import anndata
import numpy as np
import pytest
import scanpy as sc
from analysis_runners import (
    add_half_column,
    assert_baseline_input,
    assert_baseline_result,
    assert_rejected,
    corrupt_matrix,
    log_normalize,
    parametrize_analyses,
)
from helpers import ARRAY_TYPES, PREPROCESSING_CASES, run_comberons, simulate_tissue, to_dense
from resolved_input import resolve_input
from scipy import sparse

import scdecneo as sd

SOURCE_BY_SLOT = {"layer": "layer 'counts'", "raw": ".raw"}


@pytest.fixture
def adata(adata):
    return add_half_column(adata)


def test_the_baseline_input_is_log_normalized_counts(adata):
    resolved = resolve_input(adata)
    np.testing.assert_allclose(resolved.values, to_dense(log_normalize(adata).X), rtol=1e-5)
    assert resolved.symbols == list(adata.var_names)
    assert resolved.labels == list(adata.obs["cell_type"])
    assert resolved.samples == list(adata.obs["sample"])


@pytest.mark.parametrize("target_sum", [None, 1, 1e6])
def test_normalized_values_resolve_to_the_baseline(adata, target_sum):
    sc.pp.normalize_total(adata, target_sum=target_sum)
    assert_baseline_input(adata)


def test_log_normalized_values_resolve_to_the_baseline(adata):
    assert_baseline_input(log_normalize(adata))


@pytest.mark.parametrize("case", ["times_0.97", "per_volume", "log_only", "log2_only"])
def test_rescaled_and_log_transformed_counts_resolve_to_the_baseline(adata, case):
    preprocess, _ = PREPROCESSING_CASES[case]
    adata.X = preprocess(adata.X)
    assert_baseline_input(adata)


def test_log2_normalized_values_are_not_transformed(adata):
    adata.X = log_normalize(adata).X / np.log(2)
    sd.tl.score_cells(run_comberons(adata), n_controls=0)
    member_mask = adata.varm["comberons"]["member"].to_numpy()
    np.testing.assert_allclose(adata.obs["comberon_score"], to_dense(adata.X)[:, member_mask].mean(axis=1), rtol=1e-5)


def back_up_and_corrupt_matrix(adata, corruption, slot):
    if slot == "layer":
        adata.layers["counts"] = adata.X.copy()
    else:
        adata.raw = log_normalize(adata).copy()
    return corrupt_matrix(adata, corruption)


@pytest.mark.parametrize(
    ("corruption", "slot"), [("scaled", "layer"), ("denoised", "layer"), ("scaled", "raw"), ("variable_genes", "raw")]
)
def test_a_layer_or_raw_replaces_an_unsuitable_x(adata, corruption, slot):
    resolved = assert_baseline_input(back_up_and_corrupt_matrix(adata, corruption, slot))
    assert resolved.source.startswith(SOURCE_BY_SLOT[slot])


@parametrize_analyses
@pytest.mark.parametrize(("corruption", "slot"), [("scaled", "layer"), ("variable_genes", "raw")])
def test_analyses_use_the_counts_layer_or_log_normalized_raw(adata, run_analysis, corruption, slot):
    adata = back_up_and_corrupt_matrix(adata, corruption, slot)
    assert_baseline_result(run_analysis, adata)
    params = next(result["params"] for result in adata.uns.values() if "use_raw" in result.get("params", ()))
    assert params["matrix"].startswith(SOURCE_BY_SLOT[slot])


@parametrize_analyses
@pytest.mark.parametrize("corruption", ["scaled", "denoised"])
def test_an_unsuitable_x_without_a_fallback_is_rejected(adata, run_analysis, corruption):
    adata.layers["spliced"] = adata.X.copy()
    assert_rejected(run_analysis, corrupt_matrix(adata, corruption), "layer=.*'spliced'")


@parametrize_analyses
def test_a_subset_to_variable_genes_requires_use_raw_false(adata, run_analysis):
    adata.var["highly_variable"] = True
    assert_rejected(run_analysis, adata, "use_raw=False")
    assert_baseline_result(run_analysis, adata, use_raw=False)


@parametrize_analyses
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_values_are_rejected(run_analysis, value):
    adata = add_half_column(simulate_tissue(n_other=70))
    adata.X.data[-1] = value
    assert_rejected(run_analysis, adata, "NaN or infinite")


@parametrize_analyses
@pytest.mark.parametrize("has_sample_column", [True, False])
def test_a_log_normalized_sample_after_1000_cells_of_counts_is_rejected(run_analysis, has_sample_column):
    adata = add_half_column(simulate_tissue(n_other=160))
    preprocess, _ = PREPROCESSING_CASES["log_per_10k"]
    adata.X = sparse.vstack([adata.X[:1000], preprocess(adata.X[1000:])], "csr")
    if not has_sample_column:
        del adata.obs["sample"]
    location = "s5" if has_sample_column else "cells from 1,051"
    assert_rejected(run_analysis, adata, f"log-normalised values in '{location}'")


@parametrize_analyses
def test_constant_genes_empty_cells_and_degenerate_samples_give_finite_results(adata, run_analysis):
    values = to_dense(log_normalize(adata).X)
    values[:, 30] = 2.5
    values[:, 31] = 0
    values[[0, 50]] = 0
    adata.X = values
    adata.obs["sample"] = ["single_cell", *adata.obs["sample"][1:]]
    adata = adata[(adata.obs["sample"] != "s1") | (adata.obs["cell_type"] == "endothelial")].copy()
    table = run_analysis(adata)
    assert np.isfinite(table.select_dtypes("number")).all().all()


@pytest.mark.parametrize("array_type", ARRAY_TYPES)
def test_every_array_type_is_read_and_not_modified(adata, array_type):
    counts = to_dense(adata.X)
    adata.X = ARRAY_TYPES[array_type](adata.X)
    original_buffers = (adata.X.data.copy(), adata.X.indices.copy()) if sparse.issparse(adata.X) else None
    assert_baseline_input(adata)
    if original_buffers:
        np.testing.assert_array_equal((adata.X.data, adata.X.indices), original_buffers)
    elif "dask" not in array_type:
        np.testing.assert_array_equal(adata.X, counts)


@parametrize_analyses
def test_analyses_do_not_modify_a_csr_matrix(adata, run_analysis):
    # float32 CSR is the format of the blocks that are normalized in place, so only this one could be aliased.
    adata.X = sparse.csr_matrix(adata.X)
    counts = to_dense(adata.X)
    assert_baseline_result(run_analysis, adata)
    np.testing.assert_array_equal(to_dense(adata.X), counts)


def write_and_open(adata, directory, mode):
    if mode == "lazy_zarr":
        path = directory / "data.zarr"
        adata.write_zarr(path)
    else:
        path = directory / "data.h5ad"
        adata.write_h5ad(path)
    return anndata.read_h5ad(path, backed="r") if mode == "backed" else anndata.experimental.read_lazy(path)


@pytest.mark.parametrize("array_type", ["csr", "csc", "dense"])
@pytest.mark.parametrize("mode", ["backed", "lazy_h5ad", "lazy_zarr"])
def test_a_matrix_on_disk_resolves_to_the_baseline(adata, tmp_path, array_type, mode):
    adata.X = ARRAY_TYPES[array_type](adata.X)
    assert_baseline_input(write_and_open(adata, tmp_path, mode))


@parametrize_analyses
@pytest.mark.parametrize("mode", ["backed", "lazy_zarr"])
def test_analyses_read_from_disk(adata, run_analysis, tmp_path, mode):
    assert_baseline_result(run_analysis, write_and_open(adata, tmp_path, mode))
