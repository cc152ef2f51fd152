"""Sections that share coordinates, and coordinates or graphs that are not what the tests on slides need."""

from functools import cache

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.neighbors import radius_neighbors_graph

import scdecneo as sd
from scdecneo._cli import main
from scdecneo._io.exclusions import Exclusions
from scdecneo._io.input import InputArguments, resolve_input
from scdecneo._io.slides import SlideLayout

load_slide = cache(sd.datasets.slide)


def simulate_sections(sides, seed=0):
    """Return jittered grids that all start at the origin. `truth` numbers them."""
    rng = np.random.default_rng(seed)
    grids = [10 * np.argwhere(np.ones((side, side))) + rng.uniform(0, 10, 2) for side in sides]
    points = np.vstack(grids) + rng.uniform(-2, 2, (sum(map(len, grids)), 2))
    obs = pd.DataFrame({"cell_type": rng.choice(["A", "B"], len(points)), "sample": "s"}).rename(index=str)
    obs["band"] = points[:, 0] // 40
    obs["coin"] = rng.integers(2, size=len(points))
    adata = anndata.AnnData(rng.poisson(2, (len(points), 5)).astype(np.float32), obs, obsm={"spatial": points})
    return adata, np.repeat(np.arange(len(sides)), list(map(len, grids)))


def resolve_layout(adata, spatial_key="spatial", radius=None, **arguments):
    inputs = resolve_input(adata, InputArguments(**arguments))
    return SlideLayout.from_input(inputs, spatial_key, radius, 1, Exclusions())


def assert_sections(layout, expected):
    np.testing.assert_array_equal(pd.factorize(layout.slides)[0], pd.factorize(expected)[0])
    first, second = layout.graph.nonzero()
    assert (expected[first] == expected[second]).all()


@given(
    st.lists(st.sampled_from([16, 24, 40]), min_size=1, max_size=4),
    st.sampled_from(["slide", "fov", "tma_core", "region", "abc", "condition", "z"]),
    st.integers(0, 1000),
)
def test_sections_of_any_size_are_kept_apart_under_any_name(sides, column, seed):
    adata, sections = simulate_sections(sides, seed)
    if column == "z":
        adata.obsm["spatial"] = np.column_stack([adata.obsm["spatial"], sections])
    else:
        adata.obs[column] = sections
    layout = resolve_layout(adata)
    assert_sections(layout, sections)
    assert layout.points.shape[1] == 2


def test_many_cores_on_one_area_are_kept_apart():
    adata, sections = simulate_sections([16] * 40)
    adata.obs["abc"] = sections
    assert_sections(resolve_layout(adata), sections)


def test_the_region_key_of_spatialdata_names_the_sections():
    adata, sections = simulate_sections([20, 20])
    adata.obsm["spatial"][sections == 1] += 1000
    adata.obs["region"] = sections
    assert len(resolve_layout(adata).slides.categories) == 1
    adata.uns["spatialdata_attrs"] = {"region": ["0", "1"], "region_key": "region", "instance_key": "cell_id"}
    assert_sections(resolve_layout(adata), sections)


def test_stitched_fields_of_view_are_one_section():
    adata, sections = simulate_sections([40])
    adata.obs["fov"] = adata.obsm["spatial"] // 100 @ [1, 10]
    assert_sections(resolve_layout(adata), sections)


def test_two_columns_that_separate_in_different_ways_are_an_error():
    adata, sections = simulate_sections([30, 30])
    is_left = adata.obsm["spatial"][:, 0] < 150
    adata.obs["abc"] = sections
    adata.obs["xyz"] = sections ^ is_left
    with pytest.raises(ValueError, match=r"section_key='abc'.*section_key='xyz'"):
        resolve_layout(adata)
    assert_sections(resolve_layout(adata, section_key="abc"), sections)


@pytest.mark.parametrize("name", ["merscope_melanoma", "cosmx_lung6", "xenium_breast"])
def test_a_real_slide_is_split_only_when_it_is_folded_onto_itself(load_shared_data, name):
    adata = load_shared_data(name)
    assert len(resolve_layout(adata).slides.categories) == 1
    points = np.array(adata.obsm["spatial"], dtype=float)
    offset = np.median(points[:, 0]) - points[:, 0].min()
    is_right = points[:, 0] > np.median(points[:, 0])
    points[is_right, 0] -= offset
    adata.obs = adata.obs[["cell_type", "sample"]].assign(abc=is_right)
    adata.obsm["spatial"] = points
    assert_sections(resolve_layout(adata), is_right)


def test_every_analysis_of_slides_keeps_stacked_sections_apart():
    adata = load_slide().copy()
    quadrant = adata.obsm["spatial"] > 540
    adata.obsm["spatial"] = adata.obsm["spatial"] - 540 * quadrant
    adata.obs["abc"] = quadrant @ [1, 2]
    sd.tl.neighbor_genes(adata, spatial_key="spatial")
    sd.tl.communication(adata, spatial_key="spatial", maps=False)
    sd.tl.comberons(adata, genes=adata.var_names[:30], n_bootstrap=0, network=None)
    assert {result["params"]["sections"] for key, result in adata.uns.items() if key != "description"} == {
        "4 by 'sample' x 'abc'"
    }
    called = set(sd.get.neighbor_genes(adata).query("significant")["gene"])
    planted = set(adata.var.dropna(subset="planted").index)
    assert len(called & planted) >= 7
    assert len(called - planted) <= 1


def test_a_graph_is_used_only_when_it_is_named():
    adata, _ = simulate_sections([20])
    expected = resolve_layout(adata).graph
    adata.obsp["spatial_connectivities"] = radius_neighbors_graph(adata.obsm["spatial"], 35, mode="distance")
    assert (resolve_layout(adata).graph != expected).nnz == 0
    assert resolve_layout(adata, "spatial_connectivities").graph.nnz == adata.obsp["spatial_connectivities"].nnz


def add_spot_columns(adata):
    adata.obs[["array_row", "array_col"]] = adata.obsm["spatial"] // 10


def move_cells_to_spots(adata):
    adata.obsm["spatial"] = adata.obsm["spatial"] // 20


@pytest.mark.parametrize("analysis", [sd.tl.neighbor_genes, sd.tl.communication])
@pytest.mark.parametrize(
    ("modify", "radius", "message"),
    [
        (add_spot_columns, None, "Visium spots"),
        (move_cells_to_spots, None, "share their coordinates"),
        (None, 3, "Hardly any cells touch.*radius"),
        (None, 15_000, "radius=15000.*units of the coordinates"),
    ],
)
def test_spots_and_a_radius_in_other_units_are_refused(analysis, modify, radius, message):
    adata = load_slide().copy()
    if modify is not None:
        modify(adata)
    with pytest.raises(ValueError, match=message):
        analysis(adata, spatial_key="spatial", radius=radius)
    assert list(adata.uns) == ["description"]


def test_coordinates_in_a_lazy_data_frame(tmp_path):
    adata, _ = simulate_sections([20])
    expected = resolve_layout(adata).graph
    adata.obsm["spatial"] = pd.DataFrame(adata.obsm["spatial"], adata.obs_names, ["x", "y"])
    adata.write_h5ad(tmp_path / "slide.h5ad")
    assert (resolve_layout(anndata.experimental.read_lazy(tmp_path / "slide.h5ad")).graph != expected).nnz == 0


def test_the_report_leaves_out_a_figure_whose_counts_or_cells_are_gone(tmp_path):
    adata = sd.tl.neighbor_genes(load_slide(), spatial_key="spatial", copy=True)
    subset = adata[adata.obs["cell_type"] == "endothelial"].copy()
    counts = sparse.csr_array(adata.X)
    adata.X = (counts * (100 / counts.sum(axis=1))[:, None]).tocsr().log1p()
    for changed in (adata, subset):
        page = sd.report(changed, tmp_path / "report.html").read_text()
        assert "A figure is left out" in page
        assert page.count("<figure>") == 1


def test_a_rerun_removes_its_earlier_figures_and_no_file_of_the_user(tmp_path):
    adata = load_slide().copy()
    output_directory = tmp_path / "out"

    def run_command():
        adata.write_h5ad(tmp_path / "slide.h5ad")
        main(
            ["neighbor-genes", str(tmp_path / "slide.h5ad"), "--out", str(output_directory), "--spatial-key", "spatial"]
        )
        return {path.name for path in output_directory.glob("*.png")}

    assert run_command() == {"neighbor_genes_genes.png", "neighbor_genes_volcano.png"}
    (output_directory / "neighbor_genes_for_the_paper.png").write_bytes(b"mine")
    adata.obsm["spatial"] = np.random.default_rng(0).permutation(adata.obsm["spatial"])
    assert run_command() == {"neighbor_genes_for_the_paper.png", "neighbor_genes_volcano.png"}
