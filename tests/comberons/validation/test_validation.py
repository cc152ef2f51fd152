"""The public functions that validate a stored comberon."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import run_comberons, shuffle_genes, simulate_tissue, write_and_read
from scipy import stats

import scdecneo as sd

VALIDATION_NAMES = (
    "permutation_test",
    "enrichment",
    "proximity_test",
    "recurrent_peaks",
    "split_validation",
    "compare_results",
)


def run_validations(adata):
    arguments = {
        "permutation_test": {"n_permutations": 2000},
        "proximity_test": {"genes": adata.var_names[:20]},
        "compare_results": {"other": {"module": adata.var_names[:15]}},
    }
    for name in VALIDATION_NAMES:
        getattr(sd.tl, name)(adata, **arguments.get(name, {}))
    return adata


@pytest.fixture
def analyzed_copy(analyzed_adata):
    return analyzed_adata.copy()


@pytest.fixture(scope="module")
def validated_adata(analyzed_adata):
    """The planted comberon with every validation. Tests must not modify it."""
    return run_validations(analyzed_adata.copy())


def test_enrichment_equals_fishers_exact_test(analyzed_copy):
    names = analyzed_copy.var_names
    is_member = sd.get.comberons(analyzed_copy)["member"]
    gene_sets = {
        "enriched": [*names[:12], *names[60:64], "NOTAGENE"],
        "unrelated": list(names[70:90]),
        "absent": ["NOTAGENE"],
    }
    sd.tl.enrichment(analyzed_copy, gene_sets)
    terms = sd.get.enrichment(analyzed_copy).set_index("term")
    expected_pvalues = [
        stats.fisher_exact(pd.crosstab(is_member, is_member.index.isin(gene_sets[term])), alternative="greater").pvalue
        for term in terms.index
    ]
    assert terms.index.tolist() == ["enriched", "unrelated"]
    np.testing.assert_allclose(terms["pvalue"], expected_pvalues)
    assert terms.loc["enriched", "qvalue"] == pytest.approx(2 * expected_pvalues[0])
    assert set(terms.loc["enriched", "genes"]) == set(is_member.index[is_member]) & set(gene_sets["enriched"])
    is_tested = sd.get.enrichment(analyzed_copy, table="genes")["tested"]
    pd.testing.assert_series_equal(is_tested, is_member, check_names=False, check_index_type=False)


def test_random_gene_sets_and_modules_are_not_enriched(analyzed_copy):
    rng = np.random.default_rng(0)
    receptors = analyzed_copy.var_names[:120].to_numpy()
    gene_sets = {str(index): rng.choice(receptors, 30, replace=False) for index in range(1000)}
    sd.tl.enrichment(analyzed_copy, gene_sets)
    sd.tl.compare_results(analyzed_copy, gene_sets)
    for table in (sd.get.enrichment(analyzed_copy), sd.get.compare_results(analyzed_copy)):
        assert 0.005 < (table["pvalue"] < 0.05).mean() < 0.06


def test_every_validation_confirms_the_planted_comberon(validated_adata):
    proximity_tests = sd.get.proximity_test(validated_adata)
    assert (proximity_tests["pvalue"] < 1e-3).all()
    assert proximity_tests["n_known"].tolist() == [18] * 4
    recurrent_peak = sd.get.recurrent_peaks(validated_adata).iloc[0]
    assert set(validated_adata.var_names[:20]) <= set(recurrent_peak["genes"])
    assert recurrent_peak["frequency"] == 1
    assert recurrent_peak["supported"]
    assert sd.get.split_validation(validated_adata)["pvalue"].item() < 1e-6
    assert sd.get.compare_results(validated_adata)["pvalue"].item() < 1e-6


def test_anchor_outside_the_dendrogram_raises(analyzed_copy):
    with pytest.raises(ValueError, match="anchors 'TP53'"):
        sd.tl.proximity_test(analyzed_copy, anchors="TP53")


def test_every_table_flags_an_unsupported_comberon(adata):
    null_adata = run_validations(run_comberons(shuffle_genes(adata, 0)))
    for name in VALIDATION_NAMES:
        assert not getattr(sd.get, name)(null_adata)["supported"].any()


def test_split_by_study_equals_two_separate_runs(analyzed_copy):
    adata = analyzed_copy
    adata.obs["study"] = np.where(adata.obs["sample"].isin(["s0", "s2", "s5"]), "x", "y")
    sd.tl.split_validation(adata, "study")
    first_half = run_comberons(adata[adata.obs["study"] == "x"].copy())
    second_half = run_comberons(adata[adata.obs["study"] == "y"].copy())
    sd.tl.compare_results(first_half, second_half)
    first_genes = sd.get.comberons(first_half)
    second_genes = sd.get.comberons(second_half)
    expected_genes = set(first_genes.query("frequency >= 0.5").index) & set(
        second_genes.query("frequency >= 0.5").index
    )
    for comparison in (sd.get.split_validation(adata).iloc[0], sd.get.compare_results(first_half).iloc[0]):
        assert comparison["correlation"] == pytest.approx(first_genes["frequency"].corr(second_genes["frequency"]))
        assert set(comparison["genes"]) == expected_genes


def test_split_requires_two_samples(adata):
    run_comberons(adata, sample_key=False, network=None)
    with pytest.raises(ValueError, match="one sample"):
        sd.tl.split_validation(adata)


def test_split_requires_a_custom_network_to_be_passed_again(adata):
    edges = sd.resources.network().iloc[::20]
    run_comberons(adata, network=edges, extra_measures=["planted", "leaf_distance"])
    with pytest.raises(ValueError, match="network="):
        sd.tl.split_validation(adata)
    sd.tl.split_validation(adata, network=edges)
    assert sd.get.split_validation(adata)["n_shared"].item() >= 20


def test_module_labels_restrict_the_background(analyzed_copy):
    module_labels = pd.Series(["blue"] * 20 + ["grey"] * 60, index=analyzed_copy.var_names[:80])
    sd.tl.compare_results(analyzed_copy, module_labels)
    comparison = sd.get.compare_results(analyzed_copy).iloc[0]
    assert comparison[["second", "n_genes", "n_shared"]].tolist() == ["blue", 80, 20]


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_results_round_trip_and_warn_when_stale(validated_adata, tmp_path, suffix, monkeypatch):
    warnings = []
    monkeypatch.setattr(sc.logging, "warning", warnings.append)
    reloaded = write_and_read(validated_adata.copy(), tmp_path, suffix)
    for name in VALIDATION_NAMES:
        get_table = getattr(sd.get, name)
        assert get_table(reloaded).astype(str).to_dict() == get_table(validated_adata).astype(str).to_dict()
    assert not warnings
    sd.get.enrichment(run_comberons(reloaded, rng=1))
    assert "run `sd.tl.enrichment` again" in warnings[0]


def test_validations_do_not_modify_the_parent_of_a_view_or_build_trees(analyzed_copy, monkeypatch):
    monkeypatch.setattr("scdecneo._comberons.dendrogram.pipeline.build_ordered_tree", None)
    view = analyzed_copy[:50]
    sd.tl.permutation_test(view, n_permutations=2000)
    sd.tl.enrichment(view, "angiogenesis")
    sd.tl.recurrent_peaks(view)
    assert list(analyzed_copy.uns) == ["comberons"]


def test_key_of_another_result_and_missing_comberons_raise(analyzed_copy):
    with pytest.raises(ValueError, match="would replace"):
        sd.tl.enrichment(analyzed_copy, key_added="comberons")
    with pytest.raises(KeyError, match=r"Run `sd\.tl\.comberons`"):
        sd.tl.enrichment(simulate_tissue())
