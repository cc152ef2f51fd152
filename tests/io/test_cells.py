"""Resolving the cell types and the samples from `.obs`."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from analysis_runners import (
    ANALYSES,
    add_half_column,
    assert_baseline_result,
    compute_baseline_result,
    compute_cell_scores,
    compute_group_comparison,
    parametrize_analyses,
)
from helpers import run_comberons, to_dense, write_and_read
from resolved_input import assert_same_input, resolve_input

import scdecneo as sd

PLACEHOLDERS = [
    ("cell_type", None),
    ("sample", None),
    ("cell_type", "unknown"),
    ("sample", "unknown"),
    ("sample", "pooled"),
]
CELLS_PER_PLACEHOLDER = 45


@pytest.fixture
def adata(adata):
    return add_half_column(adata)


def compute_params(adata, **options):
    """Return the parameters that `tl.comberons` resolves, which depend on neither resamples nor the network."""
    return run_comberons(adata, n_bootstrap=0, network=None, **options).uns["comberons"]["params"]


def test_the_result_is_independent_of_cell_order(adata):
    shuffled = adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()
    expected = compute_baseline_result(compute_group_comparison)
    pd.testing.assert_frame_equal(compute_group_comparison(shuffled), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("labels", "samples"), [((3, 7), range(6)), (("EC/LEC", "other"), "s/{}".format)], ids=["integers", "slashes"]
)
def test_integers_and_slashes_in_labels_give_the_baseline_and_can_be_saved(adata, tmp_path, labels, samples):
    unused_label = labels[0] * 2
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(labels).cat.add_categories(unused_label)
    adata.obs["sample"] = adata.obs["sample"].cat.rename_categories(samples)
    # One object collects all five results, since writing zarr takes longer than the analyses.
    for run_analysis in ANALYSES:
        assert_baseline_result(run_analysis, adata, group=labels[0])
    assert len(adata.uns) == len(ANALYSES)
    for suffix in ("h5ad", "zarr"):
        assert set(write_and_read(adata, tmp_path, suffix).uns) == set(adata.uns)


def append_placeholder_cells(adata, placeholders):
    """Append copies of the first `CELLS_PER_PLACEHOLDER` cells for each (column, value) of `placeholders`."""
    parts = [adata]
    for column, value in placeholders:
        part = adata[:CELLS_PER_PLACEHOLDER].copy()
        categories = [value] if value else adata.obs[column].cat.categories
        part.obs[column] = pd.Categorical([value] * CELLS_PER_PLACEHOLDER, categories)
        parts.append(part)
    return anndata.concat(parts, index_unique="-")


@pytest.mark.parametrize(("column", "value"), PLACEHOLDERS)
def test_placeholders_resolve_to_missing_values(adata, column, value):
    resolved = resolve_input(append_placeholder_cells(adata, [(column, value)]))
    actual = resolved.labels if column == "cell_type" else resolved.samples
    assert actual == [*adata.obs[column], *[""] * CELLS_PER_PLACEHOLDER]


@parametrize_analyses
def test_cells_without_a_label_or_sample_are_excluded(adata, run_analysis):
    extended = append_placeholder_cells(adata, PLACEHOLDERS)
    if run_analysis is compute_cell_scores:
        assert run_analysis(extended)["score"].notna().all()
    else:
        assert_baseline_result(run_analysis, extended)
    if "comberons" in extended.uns:
        excluded_count = extended.uns["comberons"]["params"]["n_cells_without_label_or_sample"]
        assert excluded_count == CELLS_PER_PLACEHOLDER * len(PLACEHOLDERS)


def test_a_placeholder_sample_column_is_skipped_and_a_placeholder_label_can_be_selected(adata):
    adata.obs = adata.obs.rename(columns={"sample": "library_id"}).assign(donor_id="pooled")
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(["unknown", "fibroblast"])
    assert list(compute_params(adata, group="unknown")["sample_key"]) == ["library_id"]


def test_the_default_group_is_every_cell_type_without_an_endothelial_label(adata):
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(["capEC", "fibroblast"])
    assert sd.get.comberons(run_comberons(adata))["group"].unique().tolist() == ["capEC", "fibroblast"]


def test_columns_are_detected_and_an_ambiguous_label_is_logged(adata, monkeypatch):
    warnings = []
    monkeypatch.setattr(sc.logging, "warning", warnings.append)
    adata.obs["CellType"] = adata.obs.pop("cell_type").cat.rename_categories(["Endothelial", "LEC"])
    adata.obs["assay"] = np.where(np.arange(adata.n_obs) % 2, "10x", "plate")
    params = run_comberons(adata).uns["comberons"]["params"]
    assert params["groupby"] == "CellType"
    assert list(params["sample_key"]) == ["sample", "assay"]
    assert "'LEC'" in warnings[0]


@pytest.mark.parametrize("labels", [("Endothelial", "Non-endothelial"), ("target", "other")])
def test_the_default_group_excludes_the_background_label(adata, labels):
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(labels)
    assert list(compute_params(adata)["group"]) == [labels[0]]


def split_donors(adata, column):
    """Replace the 6 samples by 3 donors x 2 values of `column`, and add two columns that must not split them."""
    sample_codes = adata.obs.pop("sample").cat.codes
    adata.obs["donor"] = sample_codes // 2
    adata.obs[column] = sample_codes % 2
    adata.obs["library_size"] = to_dense(adata.X).sum(axis=1)
    adata.obs["run_id"] = adata.obs_names
    return adata


@pytest.mark.parametrize(
    "column", "condition Treatment genotype time_point plate run lane library_id batch suspension_type".split()
)
def test_a_column_that_varies_within_donors_splits_the_samples(adata, column):
    resolved = resolve_input(split_donors(adata, column))
    assert resolved.sample_key == ["donor", column]
    assert_same_input(resolved, resolve_input(adata, sample_key=["donor", column]))
    np.testing.assert_array_equal(pd.factorize(np.array(resolved.samples))[0], np.repeat(range(6), 70))


@parametrize_analyses
def test_analyses_use_the_split_samples(adata, run_analysis):
    split_donors(adata, "condition")
    if run_analysis is compute_group_comparison:
        sd.tl.compare_groups(adata, "half", n_bootstrap=0)
    else:
        expected = run_analysis(adata.copy(), sample_key=["donor", "condition"])
        pd.testing.assert_frame_equal(run_analysis(adata), expected)
    params = next(result["params"] for result in adata.uns.values() if "sample_key" in result["params"])
    assert list(params["sample_key"]) == ["donor", "condition"]


def test_cells_with_a_missing_plate_are_kept(adata):
    adata.obs["plate"] = np.where(adata.obs["sample"] == "s0", np.tile(["p1", "p2"], adata.n_obs // 2), None)
    samples = run_comberons(adata, n_bootstrap=0, network=None).uns["comberons"]["samples"]
    assert len(samples) == 7
    assert samples["n_target"].sum() == 240
