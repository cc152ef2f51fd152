"""The comparison of the groups' comberons by `tl.compare_groups`."""

import anndata
import numpy as np
import pytest
from helpers import run_comberons, simulate_tissue, write_and_read

import scdecneo as sd


@pytest.fixture(scope="module")
def compared_tissues():
    """Two studies of each of two tissues, whose comberons share half their genes, and one study that is too small."""
    studies = {name: simulate_tissue(seed, n_samples=3) for seed, name in enumerate(["a1", "a2", "b1", "b2"])}
    gene_permutation = np.r_[:10, 20:30, 10:20, 30:400]
    for name in ("b1", "b2"):
        studies[name].X = studies[name].X[:, gene_permutation]
    adata = anndata.concat(studies | {"c1": simulate_tissue(n_samples=1)}, label="study", index_unique="-")
    adata.obs["tissue"] = adata.obs["study"].str[0] + "/x"
    sd.tl.compare_groups(adata, ["tissue", "study"], n_bootstrap=20)
    return adata


def test_shared_and_specific_genes(compared_tissues):
    specificity = sd.get.compare_groups(compared_tissues, table="specificity")
    genes = compared_tissues.var_names
    assert (specificity.loc[genes[:10], "pattern"] == "shared").all()
    assert specificity.loc[genes[10:30], "member_in"].tolist() == [["a/x"]] * 10 + [["b/x"]] * 10
    assert (specificity.loc[genes[10:30], "pattern"] == "specific").all()
    similarity = sd.get.compare_groups(compared_tissues, table="similarity")
    assert (similarity["within"] > similarity["between"] + 0.2).all()
    assert "at least 50" in sd.get.compare_groups(compared_tissues, table="skipped").loc["c/x | c1", "reason"]


def test_tables_equal_separate_runs(compared_tissues):
    frequencies = sd.get.compare_groups(compared_tissues)
    study = run_comberons(compared_tissues[compared_tissues.obs["study"] == "b1"].copy(), n_bootstrap=20)
    expected = sd.get.comberons(study)["frequency"]
    np.testing.assert_allclose(frequencies.loc[expected.index, "b/x | b1"], expected)
    averages = sd.get.compare_groups(compared_tissues, table="averages")
    np.testing.assert_allclose(averages["a/x"], frequencies.iloc[:, :2].mean(axis=1))
    correlation = sd.get.compare_groups(compared_tissues, table="correlation")
    np.testing.assert_allclose(correlation, frequencies[correlation.index].corr())
    assert "".join(name[0] for name in correlation.index) in ("aabb", "bbaa")


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_tables_round_trip(compared_tissues, tmp_path, suffix):
    loaded = write_and_read(compared_tissues.copy(), tmp_path, suffix)
    for table in ("frequencies", "specificity", "groups", "skipped", "similarity"):
        actual = sd.get.compare_groups(loaded, table=table)
        expected = sd.get.compare_groups(compared_tissues, table=table)
        assert actual.astype(str).to_dict() == expected.astype(str).to_dict()


def test_cell_scores_are_highest_in_the_target_type(pancreas):
    sd.tl.score_cells(pancreas)
    mean_scores = pancreas.obs.groupby("cell_type", observed=True)["comberon_score"].mean()
    assert mean_scores["endothelial"] > 2 * mean_scores.drop("endothelial").max()
    unsupported_peak = int(sd.get.peaks(pancreas)["supported"].argmin())
    with pytest.raises(ValueError, match="not supported"):
        sd.tl.score_cells(pancreas, peak=unsupported_peak)
