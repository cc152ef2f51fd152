"""Selecting the RNA modality of a MuData."""

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from analysis_runners import (
    add_half_column,
    assert_baseline_input,
    compute_baseline_result,
    compute_cell_scores,
    compute_comberons,
    parametrize_analyses,
)
from helpers import run_comberons
from scipy import sparse

import scdecneo as sd


def build_mudata(adata, second_modality, feature_type):
    var = adata.var.iloc[40:100][[]].assign(feature_types=feature_type)
    second_assay = anndata.AnnData(adata.X[:, 40:100], adata.obs[[]], var)
    mdata = mudata.MuData({second_modality: second_assay, "rna": add_half_column(adata.copy())})
    # muon's convention is to keep the labels in the shared `.obs`.
    mdata.obs["cell_type"] = mdata["rna"].obs.pop("cell_type")
    return mdata


@pytest.mark.parametrize(
    ("second_modality", "feature_type"),
    [("prot", None), ("atac", None), ("second", "Antibody Capture"), ("other", None)],
)
def test_the_rna_modality_is_selected_among_assays(adata, second_modality, feature_type):
    mdata = build_mudata(adata, second_modality, feature_type)
    assert_baseline_input(mdata)
    # `tl.comberons` also accepts one modality per species, and must not treat the second assay as a species.
    pd.testing.assert_frame_equal(compute_comberons(mdata), compute_baseline_result(compute_comberons))
    assert not mdata[second_modality].uns


@parametrize_analyses
def test_analyses_use_the_rna_modality(adata, run_analysis):
    mdata = build_mudata(adata, "other", None)
    expected = compute_baseline_result(run_analysis)
    if run_analysis is compute_cell_scores:
        sd.tl.score_cells(run_comberons(mdata))
        np.testing.assert_allclose(mdata["rna"].obs["comberon_score"], expected["score"])
    else:
        pd.testing.assert_frame_equal(run_analysis(mdata), expected)
    assert not mdata["other"].uns


def test_the_modality_argument_overrides_the_default(adata):
    mdata = mudata.MuData({"rna": adata, "prot": adata[:, :60].copy()})
    assert len(compute_comberons(mdata, modality="prot")) == 60
    assert not mdata["rna"].uns
    with pytest.raises(KeyError, match="Did you mean 'prot'"):
        compute_comberons(mdata, modality="port")


def test_cite_seq_gives_the_same_result_in_every_layout(load_shared_data):
    rna = load_shared_data("citeseq_pbmc")
    rna.var["feature_types"] = "Gene Expression"
    proteins = anndata.AnnData(rna.obsm.pop("protein").astype(np.float32))
    proteins.obs_names = rna.obs_names
    proteins.var["feature_types"] = "Antibody Capture"
    proteins.X = sparse.csr_array(proteins.X)
    concatenated = anndata.concat([rna, proteins], axis=1, merge="first")
    group = rna.obs["cell_type"].mode()[0]
    expected = compute_comberons(rna.copy(), group=group)
    for data in (concatenated, mudata.MuData({"rna": rna, "prot": proteins})):
        pd.testing.assert_frame_equal(compute_comberons(data, group=group), expected)
