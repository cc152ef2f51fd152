"""Writing a result to an object: name collisions, interrupts, views and copies."""

from functools import partial

import anndata
import mudata
import numpy as np
import pytest
from analysis_runners import add_half_column, assert_baseline_result, assert_rejected, parametrize_analyses
from helpers import run_comberons, simulate_tissue, write_and_read

import scdecneo as sd


@pytest.fixture
def adata(adata):
    return add_half_column(adata)


def write_and_open_backed(adata, directory):
    adata.write_h5ad(directory / "data.h5ad")
    return anndata.read_h5ad(directory / "data.h5ad", backed="r")


@parametrize_analyses
def test_an_unrelated_uns_entry_is_not_overwritten(adata, run_analysis):
    adata.uns["neighbors"] = {"params": {}}
    assert_rejected(run_analysis, adata, "holds something else", key_added="neighbors")


@pytest.mark.parametrize(
    ("slot", "name", "run_tool"),
    [
        ("obs", "cell_type", partial(sd.tl.score_cells, key_added="cell_type")),
        ("obs", "comberon_score", sd.tl.score_cells),
        ("obs", "sample", partial(sd.tl.doublet_pairs, key_added="sample")),
        ("obs", "deep_doublet_fit", sd.tl.deep_doublet),
        ("var", "human_symbol", sd.pp.map_homologs),
        ("varm", "custom", partial(sd.tl.comberons, key_added="custom")),
    ],
)
def test_an_unrelated_column_is_not_overwritten(analyzed_adata, slot, name, run_tool):
    adata = analyzed_adata.copy()
    values = np.arange(adata.n_obs if slot == "obs" else adata.n_vars)
    getattr(adata, slot)[name] = values
    with pytest.raises(ValueError, match=f"{name}.* holds something else"):
        run_tool(adata)
    np.testing.assert_array_equal(np.ravel(getattr(adata, slot)[name]), values)
    assert list(adata.uns) == ["comberons"]


def test_previous_outputs_are_replaced_even_after_uns_is_cleared(analyzed_adata):
    adata = analyzed_adata.copy()
    for _ in range(2):
        sd.tl.score_cells(adata)
    sd.pp.map_homologs(adata)
    adata.uns.clear()
    sd.pp.map_homologs(run_comberons(adata))
    assert set(adata.uns) == {"comberons", "homologs"}


@parametrize_analyses
def test_an_interrupt_leaves_no_partial_result(adata, run_analysis, monkeypatch):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("scdecneo._comberons.dendrogram.pipeline.build_ordered_tree", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_analysis(adata)
    assert not adata.uns
    assert not adata.varm


@parametrize_analyses
@pytest.mark.parametrize("backed", [False, True])
def test_writing_to_a_view_does_not_modify_its_parent(adata, run_analysis, tmp_path, backed):
    parent = anndata.concat([adata, adata[:5]], index_unique="-")
    parent.obs_names = [*adata.obs_names, *"abcde"]
    if backed:
        parent = write_and_open_backed(parent, tmp_path)
    assert_baseline_result(run_analysis, parent[: adata.n_obs])
    assert not parent.uns
    assert not parent.varm


@pytest.mark.parametrize("backed", [False, True])
def test_a_view_of_a_mudata_is_detached_with_all_its_slots(adata, tmp_path, backed):
    parent = mudata.MuData({"rna": adata})
    parent.obs["depth"] = np.arange(parent.n_obs)
    parent.obsm["X_umap"] = np.ones((parent.n_obs, 2))
    parent.uns["title"] = "study"
    if backed:
        parent.write(tmp_path / "data.h5mu")
        parent = mudata.read_h5mu(tmp_path / "data.h5mu", backed="r")
    view = parent[10:]
    sd.tl.comberons(view, n_bootstrap=0, network=None)
    assert not view.is_view
    assert "comberons" in view["rna"].uns
    assert not parent["rna"].uns
    assert view.obs["depth"].tolist() == list(range(10, parent.n_obs))
    assert view.obsm["X_umap"].shape == (view.n_obs, 2)
    assert view.uns["title"] == "study"


def test_the_copy_of_a_backed_anndata_shares_the_unmodified_matrix(adata, tmp_path):
    backed = write_and_open_backed(adata, tmp_path)
    copied = sd.tl.comberons(backed, n_bootstrap=0, copy=True)
    assert "copy" not in vars(copied.X)
    assert (copied.X[:] != adata.X).nnz == 0
    assert not backed.uns
    view = copied[10:]
    sd.tl.score_cells(view)
    assert "comberon_score" in view.obs
    assert "comberon_score" not in copied.obs


@pytest.mark.parametrize("dense", [False, True])
def test_the_copy_of_a_backed_anndata_can_be_copied_and_saved(adata, tmp_path, dense):
    adata.raw = adata.copy()
    if dense:
        adata.X = adata.X.toarray()
    first_copy = sd.tl.comberons(write_and_open_backed(adata, tmp_path), n_bootstrap=10, copy=True)
    second_copy = sd.tl.score_cells(first_copy, copy=True)
    assert "comberon_score" not in first_copy.obs
    assert write_and_read(second_copy, tmp_path, "h5ad").X.sum() == adata.X.sum()


def test_the_copy_of_a_backed_mudata_has_all_slots_and_can_be_copied(tmp_path):
    mdata = mudata.MuData({"a": simulate_tissue(0), "b": simulate_tissue(1)}, axis=1)
    mdata.obs["custom"] = 7
    mdata.obsm["X_custom"] = np.ones((mdata.n_obs, 2))
    mdata.uns["note"] = "kept"
    mdata.write(tmp_path / "data.h5mu")
    backed = mudata.read_h5mu(tmp_path / "data.h5mu", backed=True)
    first_copy = sd.tl.comberons(backed, n_bootstrap=2, copy=True)
    second_copy = sd.tl.comberons(first_copy, n_bootstrap=2, key_added="second", copy=True)
    for copied in (first_copy, second_copy):
        assert copied.axis == backed.axis
        assert copied.shape == backed.shape
        assert copied.uns["note"] == "kept"
        assert (copied.obs["custom"] == 7).all()
        assert copied.obsm["X_custom"].shape == (backed.n_obs, 2)
        assert "comberons" in copied["a"].uns
    assert "comberons" not in backed["a"].uns
