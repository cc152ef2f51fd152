"""The gene lists, networks and data sets in the package."""

import pandas as pd
from helpers import PAPER_RECEPTORS

import scdecneo as sd


def test_bundled_resources_have_the_expected_entries():
    assert len(sd.resources.angiogenesis_receptors()) == 22
    assert set(sd.resources.angiogenesis_receptors()) <= set(sd.resources.receptors())
    assert "VEGFA" in sd.resources.ligands()
    edges = sd.resources.network()
    assert len(edges) == 971_726
    assert ((edges["gene_a"] == "KDR") & (edges["gene_b"] == "VEGFA")).any()
    assert len(sd.resources.go_terms()) == 9230
    for name in ("ramilowski2015", "connectomedb2020"):
        assert len(sd.resources.pairs(name).query("ligand == 'VEGFA' and receptor == 'KDR'")) == 1
    assert sd.datasets.lung().obs["cell_type"].str.contains("endothel").sum() == 238


def test_pcnet_has_each_edge_once_under_current_symbols():
    edges = sd.resources.network("pcnet")
    genes = set(edges["gene_a"].unique()) | set(edges["gene_b"].unique())
    assert (edges["gene_a"] < edges["gene_b"]).all()
    assert not edges.duplicated().any()
    # Of the published 2,724,724 edges, those between symbols that HGNC has since merged collapse.
    assert len(edges) == 2_719_545
    assert "ADGRL4" in genes
    assert "SEPT9" not in genes


def test_pcnet_by_name_equals_its_edge_table(adata):
    by_name = sd.tl.comberons(adata, network="pcnet", n_bootstrap=0, copy=True)
    by_table = sd.tl.comberons(adata, network=sd.resources.network("pcnet"), n_bootstrap=0, copy=True)
    assert by_name.uns["comberons"]["params"]["network"] == "pcnet"
    pd.testing.assert_frame_equal(sd.get.comberons(by_name), sd.get.comberons(by_table))


def test_pcnet_recovers_the_papers_receptors_in_tabula_muris(load_shared_data):
    adata = load_shared_data("mouse_tabula_muris")
    sd.tl.comberons(adata, network="pcnet")
    assert len(set(sd.get.comberons(adata).query("member")["symbol"]) & set(PAPER_RECEPTORS)) >= 12
