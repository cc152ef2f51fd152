"""`tl.neighbor_genes` rejects each argument that its code path would ignore."""

import pandas as pd
import pytest

import scdecneo as sd

STORED_RESULT_PATHS = {
    "deep_doublet": {"key": "deep_doublet"},
    "doublet_pairs": {"key": "doublet_pairs"},
    "selection": {"method": "selection"},
}
DOUBLET_PATHS = {"labels": {"groupby": "cell_type"}, **STORED_RESULT_PATHS}


def assert_rejected(adata, ignored_name, **options):
    with pytest.raises(ValueError, match=f"^`{ignored_name}=.*` would be ignored"):
        sd.tl.neighbor_genes(adata, key_added="rejected", **options)
    assert "rejected" not in adata.uns


@pytest.mark.parametrize("path", DOUBLET_PATHS)
@pytest.mark.parametrize(("name", "value"), [("radius", 15.0), ("paired_by", "sample"), ("paired_by", False)])
def test_radius_requires_spatial_key_and_paired_by_requires_by(analyzed_doublets, path, name, value):
    assert_rejected(analyzed_doublets, name, **DOUBLET_PATHS[path], **{name: value})


@pytest.mark.parametrize("path", STORED_RESULT_PATHS)
@pytest.mark.parametrize(("name", "value"), [("groupby", "truth"), ("doublets", "C")])
def test_arguments_that_differ_from_the_stored_result_are_rejected(analyzed_doublets, path, name, value):
    assert_rejected(analyzed_doublets, name, **STORED_RESULT_PATHS[path], **{name: value})


@pytest.mark.parametrize(("name", "value"), [("by", "sample"), ("sample_key", "sample"), ("partners", ["A", "C"])])
def test_selection_rejects_samples_and_other_partners(analyzed_doublets, name, value):
    assert_rejected(analyzed_doublets, name, method="selection", **{name: value})


@pytest.mark.parametrize(
    ("stored_key", "options"),
    [
        ("neighbor_genes", {"key": "deep_doublet"}),
        ("by_selection", {"method": "selection", "sample_key": False, "partners": ["B", "A"]}),
    ],
)
def test_arguments_that_repeat_the_stored_result_are_accepted(analyzed_doublets, stored_key, options):
    adata = analyzed_doublets
    adata.obs["is_doublet"] = adata.obs["cell_type"] == "doublet"
    sd.tl.neighbor_genes(adata, "cell_type", doublets="is_doublet", rng=1, n_jobs=1, key_added="repeated", **options)
    expected = sd.get.neighbor_genes(adata, key=stored_key)
    pd.testing.assert_frame_equal(sd.get.neighbor_genes(adata, key="repeated"), expected)
