"""`tl.comberons` on every cell type in one call."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from helpers import rename_to_mouse, run_comberons, simulate_tissue, write_and_read

import scdecneo as sd
from scdecneo._cli import main
from scdecneo._comberons import engine

FIBROBLAST_MODULE = np.r_[60:70]


def simulate_cell_types(seed=0):
    """Simulate "T/NK" and "B" cells that share one comberon, and fibroblasts with `FIBROBLAST_MODULE`."""
    adata = simulate_tissue(seed, n_target=70, n_other=40)
    rng = np.random.default_rng(seed)
    fibroblast_mask = (adata.obs["cell_type"] == "fibroblast").to_numpy()
    counts = adata.X.toarray()
    module_rates = rng.lognormal(1, 0.8, (fibroblast_mask.sum(), 1))
    module_counts = rng.poisson(module_rates, (len(module_rates), len(FIBROBLAST_MODULE)))
    counts[np.ix_(fibroblast_mask, FIBROBLAST_MODULE)] = module_counts
    adata.X = counts

    labels = np.where(fibroblast_mask, "fibroblast", np.where(np.arange(adata.n_obs) % 2, "T/NK", "B")).astype(object)
    labels[:3] = "rare"
    labels[3:5] = "Doublets"
    adata.obs["cell_type"] = labels
    return adata


@pytest.fixture(scope="module")
def tissue_adata():
    """Every cell type, analyzed. Tests must not modify it."""
    return run_comberons(simulate_cell_types())


@pytest.fixture(scope="module")
def single_group_genes():
    return sd.get.comberons(run_comberons(simulate_cell_types(), group="T/NK"))


def test_default_call_analyzes_every_cell_type_and_lists_the_skipped(tissue_adata):
    first_comberons = sd.get.combinations(tissue_adata).query("trusted").drop_duplicates("group").set_index("group")
    assert first_comberons["shared_with"].to_dict() == {"fibroblast": [], "T/NK": ["B"], "B": ["T/NK"]}
    assert set(first_comberons.loc["fibroblast", "genes"]) == set(tissue_adata.var_names[FIBROBLAST_MODULE])
    skipped = sd.get.combinations(tissue_adata, table="skipped")
    assert skipped[["group", "n_cells"]].to_numpy().tolist() == [["rare", 3]]
    assert sd.get.comberons(tissue_adata)["group"].nunique() == sd.get.peaks(tissue_adata)["group"].nunique() == 3


@pytest.mark.parametrize(("memory_budget", "n_jobs", "expected_scan_count"), [(2, 3, 1), (1e-6, 1, 3)])
def test_each_cell_type_equals_a_separate_call(
    tissue_adata, single_group_genes, monkeypatch, memory_budget, n_jobs, expected_scan_count
):
    scan_spy = Mock(wraps=engine.scan_cells)
    monkeypatch.setattr(engine, "scan_cells", scan_spy)
    monkeypatch.setattr(sd.settings, "memory_budget", memory_budget)
    adata = run_comberons(simulate_cell_types(), group="each", n_jobs=n_jobs)
    assert scan_spy.call_count == expected_scan_count
    assert adata.uns["comberons"]["id"] == tissue_adata.uns["comberons"]["id"]
    pd.testing.assert_frame_equal(sd.get.comberons(adata, group="T/NK"), single_group_genes)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_any_cell_type_can_be_plotted_scored_and_tested_after_a_round_trip(tissue_adata, tmp_path, suffix):
    adata = write_and_read(tissue_adata.copy(), tmp_path, suffix)
    sd.tl.score_cells(adata, group="fibroblast")
    assert adata.obs.groupby("cell_type", observed=True)["comberon_score"].mean().idxmax() == "fibroblast"
    gene_sets = {"fibroblast_module": adata.var_names[FIBROBLAST_MODULE], "lymphocyte_module": adata.var_names[:20]}
    sd.tl.enrichment(adata, gene_sets, group="fibroblast")
    assert sd.get.enrichment(adata).query("significant")["term"].tolist() == ["fibroblast_module"]
    sd.tl.permutation_test(adata, group="B", n_permutations=1000)
    sd.tl.compare_results(adata, "comberons", group="B")
    assert "T/NK" in sd.pl.dendrogram(adata, group="T/NK").axes[0].get_title("left")
    row_labels = sd.pl.combinations(adata).axes[0].get_yticklabels()
    assert {label.get_text().split()[0] for label in row_labels} == {"fibroblast", "T/NK", "B"}


def test_group_is_required_except_for_plots(tissue_adata, read_log):
    assert "fibroblast" in sd.pl.dendrogram(tissue_adata).axes[0].get_title("left")
    assert "`group=` draws another" in read_log()[-1]
    with pytest.raises(ValueError, match="Pass one as `group=`"):
        sd.tl.score_cells(tissue_adata)
    with pytest.raises(KeyError, match="Did you mean 'fibroblast'"):
        sd.get.comberons(tissue_adata, group="fibro")


def test_too_few_cells_in_every_cell_type_raises():
    with pytest.raises(ValueError, match="at least 50"):
        sd.tl.comberons(simulate_cell_types()[::12].copy())


def test_species_are_matched_by_label(tissue_adata):
    mouse = rename_to_mouse(simulate_cell_types(1))
    mouse.obs["cell_type"] = mouse.obs["cell_type"].replace("B", "other")
    mdata = run_comberons(sd.pp.pair_species({"mouse": mouse, "human": simulate_cell_types()}), network=None)
    conserved = sd.get.conserved(mdata, group="fibroblast").query("conserved")
    assert set(conserved.index) == set(tissue_adata.var_names[FIBROBLAST_MODULE])
    assert "conservation" not in sd.get.comberons(mdata["human"], group="B")
    assert sd.get.conserved(run_comberons(mouse, group="T/NK", reference=tissue_adata))["conserved"].sum() >= 18


def test_tissue_command_writes_comberons_comparisons_and_communication(tmp_path):
    input_path = tmp_path / "input.h5ad"
    pairs_path = tmp_path / "pairs.csv"
    output_directory = tmp_path / "output"
    adata = simulate_cell_types()
    adata.obs["arm"] = np.where(adata.obs["sample"].cat.codes < 3, "a", "<b>")
    adata.write_h5ad(input_path)
    pd.DataFrame({"ligand": adata.var_names[120:130], "receptor": adata.var_names[FIBROBLAST_MODULE]}).to_csv(
        pairs_path
    )

    options = ["--by", "arm", "--n-bootstrap", "10", "--no-maps", "--pairs", str(pairs_path)]
    main(["tissue", str(input_path), "--out", str(output_directory), *options])
    for table_name in ("comberons_combinations", "compare_groups_genes", "communication_pairs"):
        assert len(pd.read_csv(output_directory / f"{table_name}.csv")) > 0
    report = (output_directory / "report.html").read_text()
    summary_table = report.partition('class="glance"')[2].partition("</table>")[0]
    for expected_text in ("T/NK", "too few cells", "&lt;b&gt;", "to fibroblast"):
        assert expected_text in summary_table


def test_most_pbmc_cell_types_have_trusted_comberons(load_shared_data):
    adata = run_comberons(load_shared_data("human_pbmc"), n_bootstrap=10)
    assert sd.get.combinations(adata).query("trusted")["group"].nunique() >= 8
