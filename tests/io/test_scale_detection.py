"""Detecting the preprocessing of a matrix from its values."""

import anndata
import numpy as np
import pytest
import scanpy as sc
from helpers import PREPROCESSING_CASES, to_dense
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import scdecneo as sd
from scdecneo._io.design import resolve_design
from scdecneo._io.matrix import resolve_matrix


def load_matrix(adata, *, requires_counts):
    samples = resolve_design(adata).samples
    return resolve_matrix(adata, samples, layer=None, use_raw=None, counts=requires_counts)


@pytest.fixture(scope="module", params=["pancreas", "shallow pancreas", "lung", "human_skin", "merscope_melanoma"])
def real_adata(request, load_shared_data):
    """About 500 cells of a real data set. The "shallow" one keeps the genes with counts below 25."""
    name = request.param.removeprefix("shallow ")
    adata = getattr(sd.datasets, name)() if hasattr(sd.datasets, name) else load_shared_data(name)
    adata = adata[:: adata.n_obs // 500]
    genes = to_dense(adata.X).max(axis=0) < 25 if request.param != name else slice(None)
    return anndata.AnnData(sparse.csr_array(adata.X[:, genes], dtype=np.float32), adata.obs.copy(), adata.var[genes])


@pytest.mark.parametrize("case", PREPROCESSING_CASES)
def test_each_preprocessing_is_detected(real_adata, case):
    preprocess, expected_kind = PREPROCESSING_CASES[case]
    adata = anndata.AnnData(preprocess(real_adata.X), real_adata.obs)
    assert load_matrix(adata, requires_counts=False).scale.kind == expected_kind


@given(seed=st.integers(0, 2**32), case=st.sampled_from(["times_0.97", "per_volume", "log_only", "log2_only"]))
def test_rescaled_and_log_transformed_counts_are_restored_exactly(seed, case):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.lognormal(0, 0.5, (60, 1)) * rng.lognormal(-1, 1.5, 200)).astype(np.float32)
    preprocess, _ = PREPROCESSING_CASES[case]
    matrix = load_matrix(anndata.AnnData(preprocess(sparse.csr_array(counts))), requires_counts=True)
    np.testing.assert_array_equal(matrix.take(np.arange(60)).toarray(), counts)


def test_the_counts_layer_replaces_real_data_that_was_scaled_without_centering():
    adata = sd.datasets.pancreas()[::4].copy()
    adata.layers["counts"] = adata.X.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    assert load_matrix(adata, requires_counts=False).layer is None
    sc.pp.scale(adata, zero_center=False)
    assert load_matrix(adata, requires_counts=False).layer == "counts"
