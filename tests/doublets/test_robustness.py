"""Accuracy of the doublet tools on inputs with outliers, corrected counts and confounded samples."""

import anndata
import numpy as np
import pytest
from doublet_helpers import run_decomposition, simulate_dataset
from helpers import PREPROCESSING_CASES

import scdecneo as sd


def test_profiles_are_robust_to_singlets_with_outlier_depth():
    lung = sd.datasets.lung()
    partners = ["capillary endothelial cell", "type II pneumocyte"]
    is_held_out = (np.arange(lung.n_obs) % 3 == 0) & (lung.obs["assay"] == "10X")
    simulated_doublets = sd.pp.simulate_doublets(lung[is_held_out], "cell_type", partners, n_doublets=60)
    adata = run_decomposition(anndata.concat([lung[~is_held_out], simulated_doublets]), partners)
    sd.tl.doublet_pairs(adata, "cell_type")
    doublets = adata.obs.loc[simulated_doublets.obs_names]
    assert (doublets["deep_doublet_status"] == "assigned").mean() > 0.85
    assert (doublets["doublet_pairs"] == "+".join(partners)).mean() > 0.8


@pytest.mark.parametrize("case", ["soupx", "decontx"])
def test_planted_genes_are_detected_after_ambient_rna_correction(case):
    adata = sd.datasets.paired_cells()
    preprocess, _ = PREPROCESSING_CASES[case]
    adata.X = preprocess(adata.X.astype(np.float32))
    sd.tl.neighbor_genes(run_decomposition(adata, ["beta", "endothelial"]))
    significant_genes = set(sd.get.neighbor_genes(adata).query("significant")["gene"])
    assert len(significant_genes ^ set(adata.var.dropna().index)) <= 1


def test_conditions_within_a_donor_are_not_pooled():
    adata = simulate_dataset(doublets=[("A+B", 60)])
    # Six of seven doublets are from s2, so pooling would confound its batch effect with the effect of contact.
    is_first_sample_doublet = (adata.obs["cell_type"] == "doublet") & (adata.obs["sample"] == "s1")
    adata = adata[~is_first_sample_doublet | (np.arange(adata.n_obs) % 6 == 0)].copy()
    adata.obs = adata.obs.rename(columns={"sample": "condition"}).assign(donor="d1")
    sd.tl.neighbor_genes(run_decomposition(adata))
    assert not sd.get.neighbor_genes(adata)["significant"].any()
    sd.tl.neighbor_genes(adata, sample_key="donor")
    assert sd.get.neighbor_genes(adata, table="pairs")["batch_spread"].item() > 0.03
