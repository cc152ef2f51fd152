"""`tl.comberons` on one cell type: planted and published comberons, null data, options and storage."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import (
    PAPER_RECEPTORS,
    SHARED_DIRECTORY,
    assert_same_comberons,
    redraw_counts,
    run_comberons,
    shuffle_genes,
    simulate_tissue,
    to_dense,
    write_and_read,
)

import scdecneo as sd


def test_planted_comberon_is_recovered(analyzed_adata):
    genes = sd.get.comberons(analyzed_adata)
    main_peak = sd.get.peaks(analyzed_adata).iloc[0]
    planted_genes = analyzed_adata.var_names[analyzed_adata.var["planted"]]
    assert genes.loc[planted_genes, "member"].all()
    assert genes["member"].sum() < 45
    assert main_peak["supported"]
    assert set(main_peak["members"]) == set(genes.index[genes["member"]])
    assert main_peak["genes"] == genes.index[genes["in_peak"]].tolist()
    background_coexpression = genes.drop(planted_genes)["coexpression"].abs().median()
    assert genes.loc[planted_genes, "coexpression"].min() > 2 * background_coexpression


def test_pancreas_recovers_the_published_receptors(pancreas):
    genes = sd.get.comberons(pancreas)
    frequent_receptors = genes[genes["symbol"].isin(PAPER_RECEPTORS) & (genes["frequency"] >= 0.5)]
    assert len(frequent_receptors) >= 8
    # With 139 cells, the correlation with the other members is not significant for every receptor.
    assert (frequent_receptors.query("member")["qvalue"] < 0.05).all()
    assert frequent_receptors["member"].mean() > 0.5
    samples = pancreas.uns["comberons"]["samples"]
    assert pancreas.uns["comberons"]["params"]["pseudo_samples"]
    assert len(samples) == 10
    assert samples.groupby("sample")["n_target"].sum().to_dict() == {"mouse1": 72, "mouse2": 67}


def test_counts_and_log_normalized_values_give_identical_leaf_orders(pancreas):
    expected_orders = pancreas.uns["comberons"]["resamples"]["order"]
    sc.pp.normalize_total(pancreas, target_sum=1e4)
    sc.pp.log1p(pancreas)
    sd.tl.comberons(pancreas)
    np.testing.assert_array_equal(pancreas.uns["comberons"]["resamples"]["order"], expected_orders)


def test_tabula_muris_recovers_the_published_receptors(load_shared_data):
    adata = load_shared_data("mouse_tabula_muris")
    sd.tl.comberons(adata)
    members = sd.get.comberons(adata).query("member and comberon == 0")
    assert members["symbol"].isin(PAPER_RECEPTORS).sum() >= 12
    assert len(members) <= 35
    sd.tl.enrichment(adata, "angiogenesis")
    assert sd.get.enrichment(adata)["pvalue"].item() < 1e-3
    sd.tl.enrichment(adata)
    assert sd.get.enrichment(adata)["name"].head(10).str.contains("vessel|vascul|angiogen").any()


def assert_distances_match(adata, expected_distances):
    distances = sd.get.distances(adata).loc[expected_distances.index, expected_distances.columns]
    np.testing.assert_allclose(distances, expected_distances, rtol=1e-4)


def test_monocytes_match_decneo(load_shared_data):
    adata = load_shared_data("human_pbmc")
    sd.tl.comberons(adata, group="CD14 Mono", genes="decneo_receptors", method=sd.Method(fraction="mean"))
    expected_directory = SHARED_DIRECTORY / "expected"
    expected_genes = pd.read_csv(expected_directory / "pbmc_monocytes.csv", index_col=0)
    genes = sd.get.comberons(adata).loc[expected_genes.index]
    assert_distances_match(adata, pd.read_csv(expected_directory / "pbmc_monocytes_distances.csv.gz", index_col=0))
    np.testing.assert_allclose(genes["fraction"], expected_genes["mean_fraction"], atol=1e-6)
    assert genes["frequency"].corr(expected_genes["frequency"]) >= 0.85


def test_lung_capillaries_match_decneo():
    # `expected/generate_lung.py` ran decneo 1.0.7 on the same cells. The compared values do not use the resamples.
    expected_directory = Path(__file__).parents[1] / "expected"
    expected_fractions = pd.read_csv(expected_directory / "lung_fractions.csv", index_col=0)["mean_fraction"]
    adata = run_comberons(
        sd.datasets.lung(),
        group="capillary endothelial cell",
        sample_key="sample",
        genes=list(expected_fractions.index),
        n_bootstrap=0,
        network=None,
        method=sd.Method(fraction="mean", min_samples=4, min_fraction=0.3),
    )
    genes = sd.get.comberons(adata)
    assert set(genes.index) == set(expected_fractions.index)
    np.testing.assert_allclose(genes.loc[expected_fractions.index, "fraction"], expected_fractions, atol=1e-6)
    assert_distances_match(adata, pd.read_csv(expected_directory / "lung_distances.csv.gz", index_col=0))


@pytest.mark.parametrize("simulate_null", [shuffle_genes, redraw_counts])
def test_data_without_coexpression_has_no_supported_peak(simulate_null):
    adata = sd.datasets.pancreas()[::-1][:, ::3].copy()
    false_positive_count = 0
    for seed in range(20):
        null_adata = run_comberons(simulate_null(adata, seed), n_bootstrap=30, rng=seed)
        false_positive_count += sd.get.peaks(null_adata)["supported"].any()
    assert false_positive_count <= 1


@pytest.mark.parametrize(
    "method",
    [
        sd.Method.alternative(),
        sd.Method(de_test="mann-whitney"),
        sd.Method(linkage="average"),
        sd.Method(metric="spearman", target_sum=1e5),
    ],
    ids=["alternative", "mann-whitney", "average-linkage", "spearman"],
)
def test_other_methods_recover_the_planted_comberon(adata, method):
    genes = sd.get.comberons(run_comberons(adata, method=method))
    assert genes.loc[adata.var_names[:20], "member"].mean() >= 0.9
    if method.rescale_score:
        assert genes["score"].min() == 0
        assert genes["score"].max() == 1


def test_custom_network_measures_and_weights(adata):
    names = adata.var_names
    edges = pd.DataFrame({"a": [names[50]] * 30 + list(names[200:390]), "b": [*names[120:150], *names[201:391]]})
    extra_measures = {
        "series": pd.Series(np.arange(60.0), names[:60]),
        "set": names[100:110].tolist(),
        "flag": "planted",
        "mean_expression": "mean_expression",
        "leaf_distance": "leaf_distance",
    }
    weights = dict.fromkeys(["fraction", "network_enrichment", *extra_measures], 0) | {"set": 1}
    run_comberons(adata, network=edges, extra_measures=extra_measures, method=sd.Method(weights=weights, window=1))
    genes = sd.get.comberons(adata)
    assert genes["network_enrichment"].idxmax() == names[50]
    assert genes.loc[names[7], "series"] == 7
    assert np.isnan(genes.loc[names[70], "series"])
    assert genes["flag"].sum() == 20
    np.testing.assert_allclose(genes["score"], genes["set"] / genes["set"].sum(), atol=1e-7)
    assert genes["mean_expression"].corr(genes["fraction"]) > 0.9
    assert genes["leaf_distance"].iloc[3] == pytest.approx(sd.get.distances(adata).iloc[3, [2, 4]].mean())


def test_group_all_excludes_network_enrichment(adata):
    assert "network_enrichment" not in sd.get.comberons(run_comberons(adata, group="all"))
    assert set(adata.uns["comberons"]["params"]["measures_left_out"]) == {"network_enrichment", "conservation"}


def test_mixture_of_subtypes_is_not_significant_within_labels():
    # With fewer than 1,000 genes, a module of this size is confounded with the library size.
    adata = simulate_tissue(strength=0, n_genes=1000)
    subtype_mask = (adata.obs["cell_type"] == "endothelial") & (np.arange(adata.n_obs) % 2 == 0)
    adata.X = to_dense(adata.X)
    adata.X[np.ix_(subtype_mask, np.arange(20))] = np.random.default_rng(0).poisson(8, (subtype_mask.sum(), 20))
    adata.obs["cell_type"] = np.where(subtype_mask, "vein endothelial", adata.obs["cell_type"])
    main_peak = sd.get.peaks(run_comberons(adata)).iloc[0]
    assert main_peak["supported"]
    assert main_peak["pvalue_within_labels"] > 0.05


def test_label_with_three_cells_gives_no_pvalue_within_labels(adata):
    labels = adata.obs["cell_type"].astype(str)
    adata.obs["cell_type"] = labels.mask(np.arange(adata.n_obs) < 3, "endothelial tip")
    assert np.isnan(sd.get.peaks(run_comberons(adata, network=None))["pvalue_within_labels"].iloc[0])


def test_random_network_does_not_change_peak_frequencies(adata):
    edges = pd.DataFrame(np.random.default_rng(0).choice(adata.var_names, (3000, 2)), columns=["gene_a", "gene_b"])
    frequencies = sd.get.comberons(run_comberons(adata, network=edges))["frequency"]
    expected_frequencies = sd.get.comberons(run_comberons(adata, network=None))["frequency"]
    pd.testing.assert_series_equal(frequencies, expected_frequencies)


def test_short_gene_list_does_not_make_every_gene_a_member(adata):
    genes = sd.get.comberons(run_comberons(adata, genes=adata.var_names[10:30]))
    assert (genes["frequency"] >= 0.5).all()
    assert set(genes.index[genes["member"]]) == set(adata.var_names[10:20])


def test_short_gene_list_controls_the_false_positive_rate(adata):
    pvalues = np.empty(40)
    for seed in range(len(pvalues)):
        null_adata = run_comberons(shuffle_genes(adata, seed), genes=adata.var_names[:30], network=None, rng=seed)
        pvalues[seed] = sd.get.peaks(null_adata)["pvalue"].iloc[0]
    assert np.mean(pvalues < 0.05) <= 0.05


def test_block_sizes_do_not_change_the_result(adata, analyzed_adata, monkeypatch):
    monkeypatch.setattr(sd.settings, "memory_budget", 3e-4)
    assert_same_comberons(run_comberons(adata), analyzed_adata)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_result_round_trips(analyzed_adata, tmp_path, suffix):
    reloaded = write_and_read(analyzed_adata.copy(), tmp_path, suffix)
    for get_table in (sd.get.comberons, sd.get.peaks, sd.get.distances):
        pd.testing.assert_frame_equal(get_table(reloaded), get_table(analyzed_adata))
    genes = sd.get.comberons(reloaded)
    assert reloaded.varm["comberons"]["member"].sum() == genes["member"].sum()
    np.testing.assert_array_equal(reloaded.varm["comberons"].loc[genes.index, "frequency"], genes["frequency"])


def test_newer_format_version_and_unknown_key_raise(analyzed_adata):
    adata = analyzed_adata.copy()
    with pytest.raises(KeyError, match="'comberons'"):
        sd.get.comberons(adata, key="other")
    adata.uns["comberons"]["format_version"] += 1
    with pytest.raises(ValueError, match="Upgrade"):
        sd.get.comberons(adata)


def test_copy_does_not_modify_the_input_and_logs_one_line(adata, read_log):
    adata_copy = sd.tl.comberons(adata, n_bootstrap=10, key_added="custom", copy=True)
    assert not adata.uns
    [line] = read_log()
    assert f"{sd.get.comberons(adata_copy, key='custom')['member'].sum()} members" in line
    assert "240 human endothelial cells" in line
    assert "labels: 'cell_type'; samples: 6 by 'sample'; donors: 6 by 'sample'; matrix: X (counts)" in line
    assert "species: human" in line


def test_import_loads_no_torch_and_no_reference_data():
    script = """
import sys
import scdecneo as sd
from scdecneo.resources import _files

sd.tl, sd.pl, sd.get, sd.pp, sd.datasets
print("torch" in sys.modules)
print(_files.load_table.cache_info().currsize, _files.load_network_edges.cache_info().currsize)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "0", "0"]
