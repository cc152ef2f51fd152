"""`tl.neighbor_genes` on slides."""

import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import write_and_read
from scipy import sparse
from scipy.spatial.distance import cdist
from slide_helpers import CONTACT_RADIUS, simulate_slide

import scdecneo as sd
from scdecneo._cli import main

PLANTED_EFFECTS = {(f"g{index}", "A", "B") for index in range(3)}


def detect_effects(adata, spatial_key="spatial", **options):
    """Run `tl.neighbor_genes`, and return the significant (gene, partner, neighbor) tuples."""
    sd.tl.neighbor_genes(adata, spatial_key=spatial_key, **options)
    significant = sd.get.neighbor_genes(adata).query("significant")
    return set(significant[["gene", "partner", "neighbor"]].itertuples(index=False, name=None))


@pytest.mark.parametrize("has_gradient", [False, True])
def test_false_positive_rate_with_spillover_and_gradients(has_gradient):
    null_slides = (simulate_slide(seed, fold_change=1, has_gradient=has_gradient) for seed in range(10))
    assert sum(bool(detect_effects(adata)) for adata in null_slides) <= 1


@pytest.mark.parametrize("dimension_count", [2, 3])
def test_planted_genes_are_detected_and_spillover_is_estimated(dimension_count):
    adata = simulate_slide(dimension_count=dimension_count)
    assert detect_effects(adata) == PLANTED_EFFECTS
    # Spillover from neighbors without contact attenuates the planted log2fc of 1.
    assert 0.4 < sd.get.neighbor_genes(adata)["log2fc"][:3].mean() < 1
    assert sd.get.neighbor_genes(adata, table="pairs")["leak"].median() == pytest.approx(0.08, abs=0.04)


def test_pvalues_do_not_depend_on_partners():
    adata = simulate_slide()
    detect_effects(adata)
    expected = sd.get.neighbor_genes(adata).query("pair in ['A beside B', 'B beside A']")
    detect_effects(adata, partners=["B", "A"], n_jobs=1)
    np.testing.assert_array_equal(sd.get.neighbor_genes(adata)["pvalue"], expected["pvalue"])


@pytest.mark.parametrize(("column", "options"), [("sample", {}), ("sample", {"sample_key": False}), ("fov", {})])
def test_slides_with_overlapping_coordinates_have_no_contacts_between_them(column, options):
    adata = anndata.concat([simulate_slide(0, 40), simulate_slide(1, 40)], label=column, index_unique="-")
    assert detect_effects(adata, radius=CONTACT_RADIUS, **options) == PLANTED_EFFECTS
    contacts_per_cell = float(adata.uns["neighbor_genes"]["params"]["contacts"].split()[2])
    assert contacts_per_cell < 4.5


@pytest.mark.parametrize(("spatial_key", "has_coordinates"), [("spatial", True), ("spatial_connectivities", False)])
def test_contacts_are_read_from_a_stored_graph_only_if_it_is_named(spatial_key, has_coordinates):
    adata = simulate_slide()
    points = adata.obsm["spatial"] if has_coordinates else adata.obsm.pop("spatial")
    adata.obsp["spatial_connectivities"] = sparse.csr_array(cdist(points, points) < CONTACT_RADIUS)
    assert detect_effects(adata, spatial_key) == PLANTED_EFFECTS
    uses_graph = "spatial_connectivities" in adata.uns["neighbor_genes"]["params"]["contacts"]
    assert uses_graph == (spatial_key == "spatial_connectivities")


@pytest.fixture(scope="module")
def two_arm_adata():
    """Five slides in each of two arms, with the planted effects only in the treated arm."""
    slides = [simulate_slide(seed, 32, fold_change=3 if seed < 5 else 1) for seed in range(10)]
    adata = anndata.concat(slides, label="sample", index_unique="-")
    adata.obs["arm"] = np.where(adata.obs["sample"].astype(int) < 5, "treated", "control")
    sd.tl.neighbor_genes(adata, spatial_key="spatial", by="arm")
    return adata


def test_conditions_are_compared_with_slides_as_replicates(two_arm_adata):
    assert sd.get.neighbor_genes(two_arm_adata, table="pairs")["n_units"].max() == 10
    table = sd.get.neighbor_genes(two_arm_adata, table="conditions")
    assert set(table.query("significant and pair == 'A beside B'")["gene"]) == {"g0", "g1", "g2"}


def test_max_qvalue_applies_to_the_table_of_conditions(two_arm_adata):
    default_table = sd.get.neighbor_genes(two_arm_adata, table="conditions")
    max_qvalue = default_table.query("significant")["qvalue"].max()
    adata = sd.tl.neighbor_genes(two_arm_adata, spatial_key="spatial", by="arm", max_qvalue=max_qvalue, copy=True)
    table = sd.get.neighbor_genes(adata, table="conditions")
    np.testing.assert_array_equal(table["significant"], table["qvalue"] < max_qvalue)
    assert table["significant"].sum() < default_table["significant"].sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"doublets": "B"}, "`doublets='B'` would be ignored"),
        ({"paired_by": "sample"}, "`paired_by='sample'` would be ignored"),
        ({"method": "selection"}, "are for doublets"),
        ({"key": "deep_doublet"}, "are for doublets"),
    ],
)
def test_ignored_arguments_are_rejected(options, message):
    adata = simulate_slide(grid_size=16)
    with pytest.raises(ValueError, match=message):
        detect_effects(adata, **options)
    assert not adata.uns


@pytest.mark.parametrize(
    ("corrupt_points", "message"),
    [
        (lambda points: points * 0, "constant"),
        (lambda points: points * [1, 0], "constant"),
        (lambda points: points * np.nan, "have no coordinates"),
        (lambda points: points[:, :1], "two or three columns"),
        (lambda points: points // 100, "share their coordinates"),
    ],
)
def test_invalid_coordinates_are_rejected(corrupt_points, message):
    adata = simulate_slide(grid_size=30)
    adata.obsm["spatial"] = corrupt_points(adata.obsm["spatial"])
    with pytest.raises(ValueError, match=message):
        detect_effects(adata)
    with pytest.raises(KeyError, match="no coordinates in"):
        detect_effects(adata, "xy")
    assert not adata.uns


def test_bundled_slide_with_round_trip_plot_and_command_line(tmp_path):
    adata = sd.datasets.slide()
    planted_effects = set(adata.var.dropna()[["planted", "planted_neighbor"]].itertuples(name=None))
    assert detect_effects(adata) == planted_effects
    loaded = write_and_read(adata, tmp_path, "h5ad")
    assert sd.get.neighbor_genes(loaded).set_index("gene").loc["Kdr", "receptor"].all()

    figure = sd.pl.neighbor_genes(loaded, "Kdr", partners=["endothelial", "beta"])
    assert figure.axes[0].get_title() == "Kdr"
    bar_heights = [bar.get_height() for bar in figure.axes[1].patches]
    assert bar_heights[1] > 1.2 * bar_heights[0]

    output_directory = tmp_path / "out"
    main(["neighbor-genes", str(tmp_path / "stored.h5ad"), "--out", str(output_directory), "--spatial-key", "spatial"])
    assert pd.read_csv(output_directory / "neighbor_genes_genes.csv")["significant"].sum() == len(planted_effects)


def test_real_melanoma_slide(load_shared_data):
    effects = detect_effects(load_shared_data("merscope_melanoma"))
    stromal_genes = {
        gene for gene, partner, neighbor in effects if partner in ("Fibroblast", "Endothelial") and neighbor == "CD8T"
    }
    assert "CXCL9" in stromal_genes
    assert stromal_genes.isdisjoint(["CD3D", "CD3E", "CD8A", "GZMA", "GZMK", "NKG7", "PTPRC", "CCL5"])


def test_real_liver_slide(load_shared_data):
    lsec_genes = {gene for gene, partner, _ in detect_effects(load_shared_data("resolve_liver")) if partner == "LSEC"}
    assert "Wnt2" in lsec_genes
    assert lsec_genes.isdisjoint(["Cyp2e1", "Glul", "Hal", "Sds", "Pck1", "Gls2"])
