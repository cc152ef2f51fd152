"""The tests between conditions in `tl.compare_groups`."""

import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import run_comberons, simulate_tissue, write_and_read
from matplotlib.text import Text
from scipy import stats

import scdecneo as sd
from scdecneo._stats.contrasts import Contrast, compare_conditions


@pytest.mark.parametrize("paired_by", [False, None, "sample"])
def test_differential_coexpression_matches_the_t_test(paired_by, tmp_path):
    conditions = {"on": simulate_tissue(), "off": simulate_tissue(1, strength=0.1)}
    adata = anndata.concat(conditions, label="condition", index_unique="-")
    sd.tl.compare_groups(adata, "condition", paired_by=paired_by, n_bootstrap=10)
    adata = write_and_read(adata, tmp_path, "zarr" if paired_by else "h5ad")
    main_test = sd.get.compare_groups(adata, table="tests").iloc[0]
    samples = sd.get.compare_groups(adata, table="samples").query("peak == 0")
    off_values = samples.query("condition == 'off'")["coexpression"]
    on_values = samples.query("condition == 'on'")["coexpression"]
    is_paired = paired_by is not False
    if is_paired:
        expected = stats.ttest_rel(off_values, on_values)
    else:
        expected = stats.ttest_ind(off_values, on_values, equal_var=False)
    assert (main_test["first"], main_test["n_first"], main_test["n_second"]) == ("on", 6, 6)
    assert main_test["pvalue"] == pytest.approx(expected.pvalue)
    assert main_test["difference"] < 0
    assert main_test["qvalue"] < 0.01
    assert main_test["paired"] == is_paired


def permute_conditions(rng, is_paired):
    """Return a random contrast of 2 conditions x 8 donors. A paired one swaps the conditions within donors."""
    if is_paired:
        is_swapped = rng.integers(2, size=8)
        sample_order = (np.arange(16) + 8 * np.tile(is_swapped, 2)) % 16
    else:
        sample_order = rng.permutation(16)
    donors = np.arange(16) % 8 if is_paired else np.arange(16)
    return Contrast(("a", "b"), np.eye(16)[sample_order], np.arange(16) >= 8, donors, np.zeros((16, 0)))


def test_interferon_response_in_monocytes_and_permutation_null(load_shared_data):
    adata = load_shared_data("human_pbmc")
    sd.tl.compare_groups(adata, "condition", group="CD14 Mono", n_bootstrap=10)
    genes = sd.get.compare_groups(adata, table="genes")
    assert {"CD38", "CD274", "IL15RA"} <= set(genes.query("significant and log2fc > 1")["gene"])
    tests = sd.get.compare_groups(adata, table="tests")
    assert len(tests.query("paired and level_qvalue < 0.01 and level_log2fc > 1"))

    # The pooled comberons are independent of the conditions, so permuting them here is equivalent to a rerun.
    samples = sd.get.compare_groups(adata, table="samples")
    values = samples.pivot(index=["condition", "donor"], columns="comberon", values="coexpression").to_numpy()
    rng = np.random.default_rng(0)
    for is_paired in (False, True):
        pvalues = [compare_conditions(values, permute_conditions(rng, is_paired)).pvalue for _ in range(300)]
        assert 0.01 < np.mean(np.array(pvalues) < 0.05) < 0.08


@pytest.fixture(scope="module")
def compared_doses():
    """Two doses in six donors upregulate the comberon's genes in endothelial cells, and one gene in fibroblasts."""
    adata = simulate_tissue(n_samples=6, n_target=90, n_other=60)
    rng = np.random.default_rng(0)
    counts = adata.X.toarray()
    doses = rng.integers(3, size=adata.n_obs)
    is_endothelial = (adata.obs["cell_type"] == "endothelial").to_numpy()
    capture_rates = 0.25 * 2.0 ** doses[is_endothelial, None]
    counts[is_endothelial, :20] = rng.binomial(counts[is_endothelial, :20].astype(int), capture_rates)
    counts[~is_endothelial, 40] += rng.poisson(np.where(doses[~is_endothelial] == 2, 3.0, 0))
    adata.X = counts
    adata.obs["dose"] = pd.Categorical.from_codes(doses, ["none", "low", "high"])
    return sd.tl.compare_groups(adata, "dose", group="each", n_bootstrap=10, copy=True)


def test_every_cell_type_and_pair_of_conditions_is_tested(compared_doses):
    significant = sd.get.compare_groups(compared_doses, table="genes").query("significant")
    endothelial = significant.query("group == 'endothelial' and first == 'none' and second == 'high' and log2fc > 1")
    assert set(endothelial.index) == set(compared_doses.var_names[:20])
    assert endothelial["log2fc"].mean() == pytest.approx(2, abs=0.3)
    fibroblast = significant.query("group == 'fibroblast'")
    assert set(fibroblast["second"].items()) == {(compared_doses.var_names[40], "high")}
    tests = sd.get.compare_groups(compared_doses, table="tests", group="endothelial").query("comberon == 0")
    assert tests[["first", "second"]].to_numpy().tolist() == [["none", "low"], ["none", "high"], ["low", "high"]]
    assert (tests["level_log2fc"] > 0).all()
    assert tests["level_significant"].iloc[1]
    assert "fibroblast | low" in sd.get.compare_groups(compared_doses)


def test_nested_analyses_can_be_plotted_scored_and_validated(compared_doses, tmp_path):
    adata = write_and_read(compared_doses.copy(), tmp_path, "h5ad")
    selector = {"key": "compare_groups", "group": ("endothelial", "high")}
    separate_run = run_comberons(adata[adata.obs["dose"] == "high"].copy(), n_bootstrap=10)
    np.testing.assert_allclose(sd.get.distances(adata, **selector), sd.get.distances(separate_run), rtol=1e-4)
    assert "high endothelial" in sd.pl.dendrogram(adata, **selector).axes[0].get_title("left")
    sd.tl.score_cells(adata, **selector)
    sd.tl.split_validation(adata, **selector)
    # Each half has only comberon 0, the members of its main peak, as a discovered duplicate of it is not listed.
    shared_genes = sd.get.split_validation(adata)["genes"].item()
    assert set(shared_genes) <= set(adata.var_names[:20])
    assert len(shared_genes) >= 17
    sd.tl.split_validation(adata, key="compare_groups", group="endothelial")
    with pytest.raises(ValueError, match="several analyses"):
        sd.tl.score_cells(adata, key="compare_groups", group="high")
    for kind in ("levels", "tests"):
        labels = {text.get_text() for text in sd.pl.compare_groups(adata, kind=kind).findobj(Text)}
        assert any(gene in label for label in labels for gene in adata.var_names[:20])


def test_false_positive_rate_with_random_conditions():
    adata = simulate_tissue(n_target=60)
    false_positive_runs = 0
    for seed in range(10):
        adata.obs["half"] = np.random.default_rng(seed).integers(2, size=adata.n_obs)
        sd.tl.compare_groups(adata, "half", n_bootstrap=0, network=None)
        tests = sd.get.compare_groups(adata, table="tests")
        call_masks = (
            sd.get.compare_groups(adata, table="genes")["significant"],
            tests["significant"],
            tests["level_significant"],
            sd.get.compare_groups(adata, table="specificity")["pattern"] == "specific",
        )
        false_positive_runs += any(mask.any() for mask in call_masks)
    assert false_positive_runs <= 1


def test_untestable_designs_raise_with_the_reason(adata):
    with pytest.raises(ValueError, match="None of the 6 groups"):
        sd.tl.compare_groups(adata, "sample")
    adata.obs["condition"] = adata.obs["sample"].isin(["s0", "s1"])
    with pytest.raises(ValueError, match="3 samples per condition"):
        sd.tl.compare_groups(adata, "condition", paired_by="sample")
    sd.tl.compare_groups(adata, "condition", n_bootstrap=2, network=None)
    with pytest.raises(ValueError, match="No conditions were tested"):
        sd.get.compare_groups(adata, table="tests")


def test_tissues_of_one_donor_are_not_replicates(adata):
    adata.obs = adata.obs.rename(columns={"sample": "tissue"})
    adata.obs["donor"] = np.where(adata.obs["tissue"].cat.codes < 3, "a", "b")
    adata.obs["condition"] = adata.obs["donor"]
    sd.tl.compare_groups(adata, "condition", n_bootstrap=2, network=None)
    with pytest.raises(ValueError, match="'a' has 1"):
        sd.get.compare_groups(adata, table="tests")
