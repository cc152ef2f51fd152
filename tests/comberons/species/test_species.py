"""Comberons of several species, from a MuData or with `reference=`."""

from unittest.mock import Mock

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from helpers import PAPER_RECEPTORS, rename_to_mouse, run_comberons, shuffle_genes, simulate_tissue, write_and_read
from scipy import stats

import scdecneo as sd
from scdecneo._comberons.dendrogram import pipeline as dendrogram_pipeline


def pair_with_simulated_mouse(human):
    return sd.pp.pair_species({"mouse": rename_to_mouse(simulate_tissue(1)), "human": human})


@pytest.fixture
def mdata(adata):
    return pair_with_simulated_mouse(adata)


@pytest.fixture(scope="module")
def human_input():
    return simulate_tissue()


@pytest.fixture(scope="module")
def analyzed_mdata(human_input):
    """The contents of `mdata`, analyzed. Tests must not modify it."""
    return run_comberons(pair_with_simulated_mouse(human_input))


def test_copy_with_homolog_names_is_fully_conserved(adata):
    mdata = run_comberons(sd.pp.pair_species({"mouse": rename_to_mouse(adata), "human": adata}))
    for modality in mdata.mod.values():
        conservation = modality.uns["comberons"]["resamples"]["measures"][:, -1]
        assert set(conservation[~np.isnan(conservation)]) == {50}
    conserved = sd.get.conserved(mdata)
    assert conserved.loc[adata.var_names[:20], "conserved"].all()
    assert conserved.attrs["pvalue"] < 1e-10


def test_gene_list_shorter_than_the_neighbor_window_recovers_the_comberon():
    adata = simulate_tissue(3, n_receptors=48, n_genes=150)
    reference = run_comberons(simulate_tissue(5, n_receptors=48, n_genes=150))
    genes = sd.get.comberons(run_comberons(adata, reference=reference))
    assert (genes["frequency"] >= 0.5).mean() > 0.5
    assert genes["member"].sum() < 25
    assert genes.loc[adata.var_names[:20], "member"].all()


def test_shuffled_gene_names_give_the_null_conservation():
    adata = simulate_tissue(n_receptors=400, n_genes=600)
    shuffled = adata.copy()
    shuffled.var_names = [*np.random.default_rng(0).permutation(adata.var_names[:400]), *adata.var_names[400:]]
    mdata = run_comberons(sd.pp.pair_species({"original": adata, "shuffled": shuffled}), network=None)
    genes = sd.get.comberons(mdata["original"])
    assert genes["conservation"].mean() == pytest.approx(50 * 50 / (len(genes) - 1), rel=0.1)
    assert sd.get.conserved(mdata, table="tests")["pvalue"].item() > 0.05


def test_baseline_matches_shuffled_expression():
    mouse = shuffle_genes(sd.datasets.pancreas(), 0)
    human = shuffle_genes(sd.datasets.lung(), 1)
    mdata = run_comberons(sd.pp.pair_species({"mouse": mouse, "human": human}), n_bootstrap=0)
    genes = sd.get.comberons(mdata["mouse"]).dropna()
    most_detected = genes.nlargest(50, "fraction")
    assert most_detected["conservation"].mean() > genes["conservation"].mean()
    assert most_detected["conservation_baseline"].mean() == pytest.approx(
        most_detected["conservation"].mean(), rel=0.25
    )
    assert sd.get.conserved(mdata, table="tests")[["pvalue", "supported"]].iloc[0].tolist() == [1, False]


def test_tabula_muris_and_lung_share_members(load_shared_data):
    mouse = load_shared_data("mouse_tabula_muris")
    human = load_shared_data("human_lung")
    mdata = sd.pp.pair_species({"mouse": mouse, "human": human})
    sd.tl.comberons(mdata)
    conserved = sd.get.conserved(mdata)
    assert conserved.loc[PAPER_RECEPTORS, "member_mouse"].sum() >= 12
    assert conserved["conserved"].sum() >= 6
    # In the lung, these genes form a separate comberon, of the general capillary cells.
    assert conserved.loc[["PTPRB", "CD93", "ENG"], "conserved"].all()
    assert conserved.attrs["pvalue"] < 0.01


def get_trusted_membership(adata):
    """Return, by human symbol, whether each gene is in a trusted comberon."""
    trusted_ids = sd.get.combinations(adata).query("trusted")["comberon"]
    return sd.get.comberons(adata).set_index("symbol")["comberon"].isin(trusted_ids)


def test_overlap_test_of_bundled_data_uses_the_calls_without_conservation(pancreas):
    lung = run_comberons(sd.datasets.lung(), n_bootstrap=100)
    lung_membership = get_trusted_membership(lung)
    pancreas_membership = get_trusted_membership(pancreas)
    shared_symbols = lung_membership.index.intersection(pancreas_membership.index)
    contingency_table = pd.crosstab(lung_membership.loc[shared_symbols], pancreas_membership.loc[shared_symbols])
    expected_pvalue = stats.fisher_exact(contingency_table, alternative="greater").pvalue

    sd.tl.comberons(lung, reference=pancreas, key_added="both")
    genes = sd.get.comberons(lung, key="both")
    assert sd.get.conserved(lung, table="tests", key="both")["pvalue"].iloc[0] == pytest.approx(expected_pvalue)
    assert (genes["conservation"].isna() == ~genes["symbol"].isin(pancreas_membership.index)).all()
    assert sd.get.conserved(lung, key="both").loc["KDR", "conserved"]
    assert genes["member"].sum() <= genes["member_without_conservation"].sum() + 3


def test_reanalyzed_modality_is_not_compared(analyzed_mdata):
    mdata = analyzed_mdata.copy()
    run_comberons(mdata["mouse"], group="fibroblast", n_bootstrap=0, network=None)
    with pytest.raises(ValueError, match="whole MuData"):
        sd.get.conserved(mdata)


def test_reference_from_disk_equals_the_mudata_result(mdata, analyzed_mdata, tmp_path):
    reference = write_and_read(anndata.AnnData(uns=run_comberons(mdata["mouse"].copy()).uns), tmp_path, "h5ad")
    human = run_comberons(mdata["human"].copy(), reference=reference)
    pd.testing.assert_frame_equal(sd.get.comberons(human), sd.get.comberons(analyzed_mdata["human"]))
    assert "frequency_reference" in sd.get.conserved(write_and_read(human, tmp_path, "zarr"))
    with pytest.raises(ValueError, match="holds no comberons"):
        sd.tl.comberons(human, reference=simulate_tissue())


def test_three_species_are_averaged_and_each_tree_is_built_once(adata, monkeypatch):
    options = {"n_bootstrap": 4, "network": None}
    references = {
        "second": run_comberons(simulate_tissue(1), **options),
        "third": run_comberons(simulate_tissue(2)[:, 10:].copy(), **options),
    }
    pairwise_conservation = pd.DataFrame(
        {
            name: sd.get.comberons(run_comberons(adata, reference=reference, **options))["conservation"]
            for name, reference in references.items()
        }
    )
    tree_spy = Mock(wraps=dendrogram_pipeline.build_ordered_tree)
    monkeypatch.setattr(dendrogram_pipeline, "build_ordered_tree", tree_spy)
    mdata = run_comberons(sd.pp.pair_species({"first": adata, **references}), **options)
    assert len(tree_spy.call_args_list) == 3 * (1 + options["n_bootstrap"])
    np.testing.assert_allclose(sd.get.comberons(mdata["first"])["conservation"], pairwise_conservation.mean(axis=1))
    assert len(sd.get.conserved(mdata, table="tests")) == 3


def test_arguments_per_modality_and_no_partial_result(mdata):
    mouse = mdata["mouse"]
    mouse.obs = mouse.obs.rename(columns={"cell_type": "kind"})
    mouse.obs["kind"] = mouse.obs["kind"].cat.rename_categories(["EC", "other"])
    with pytest.raises(ValueError, match="In modality 'human'"):
        sd.tl.comberons(mdata, {"mouse": "kind"}, "EC")
    with pytest.raises(KeyError, match="Did you mean 'mouse'"):
        sd.tl.comberons(mdata, {"muose": "kind"})
    assert "comberons" not in mdata["mouse"].uns
    run_comberons(mdata, groupby={"mouse": "kind"}, group={"mouse": "EC"})
    assert sd.get.conserved(mdata)["conserved"].sum() >= 20
    with pytest.raises(TypeError, match=r"mdata\['mouse'\]"):
        sd.get.comberons(mdata)


@pytest.mark.parametrize("suffix", ["h5mu", "zarr"])
def test_round_trip_keeps_cells_with_equal_barcodes_distinct(analyzed_mdata, human_input, tmp_path, suffix):
    reloaded = write_and_read(analyzed_mdata.copy(), tmp_path, suffix)
    assert reloaded.n_obs == 2 * human_input.n_obs
    assert human_input.obs_names[0] == "cell0"
    assert not human_input.uns
    pd.testing.assert_frame_equal(sd.get.conserved(reloaded), sd.get.conserved(analyzed_mdata), check_index_type=False)


def convert_storage(mdata, storage, directory):
    if storage == "view":
        return mdata[:]
    if storage == "copy":
        return sd.tl.comberons(mdata, n_bootstrap=0, copy=True)
    if storage == "backed_h5mu":
        mdata.write(directory / "species.h5mu")
        return mudata.read_h5mu(directory / "species.h5mu", backed=True)
    modalities = {}
    for name, modality in mdata.mod.items():
        path = directory / f"{name}.h5ad"
        modality.write_h5ad(path)
        if storage == "lazy":
            modalities[name] = anndata.experimental.read_lazy(path)
        else:
            modalities[name] = anndata.read_h5ad(path, backed="r")
    return sd.pp.pair_species(modalities)


@pytest.mark.parametrize("storage", ["backed", "lazy", "backed_h5mu", "view", "copy"])
def test_storage_does_not_change_the_result(mdata, analyzed_mdata, tmp_path, storage):
    conserved = sd.get.conserved(run_comberons(convert_storage(mdata, storage, tmp_path)))
    pd.testing.assert_frame_equal(conserved, sd.get.conserved(analyzed_mdata), check_index_type=False)
    assert "comberons" not in mdata["mouse"].uns
