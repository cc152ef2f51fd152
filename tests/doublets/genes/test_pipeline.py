"""`tl.neighbor_genes` on doublets, against artificial doublets."""

import anndata
import numpy as np
import pandas as pd
import pytest
from doublet_helpers import GENE_COUNT, MARKERS, CellSimulator, make_fold_changes, run_decomposition, simulate_dataset
from helpers import to_dense

import scdecneo as sd


def run_gene_test(adata, **options):
    """Run `tl.neighbor_genes` on a decomposed `adata`, and return the table indexed by gene."""
    sd.tl.neighbor_genes(adata, **options)
    return sd.get.neighbor_genes(adata).set_index("gene")


def run_pipeline(adata):
    return run_gene_test(run_decomposition(adata))


def get_significant_genes(table):
    """Return the partner of each significant gene."""
    return dict(table.loc[table["significant"], "partner"])


def transform_doublets(adata, transform):
    counts = to_dense(adata.X)
    is_doublet = (adata.obs["cell_type"] == "doublet").to_numpy()
    counts[is_doublet] = transform(counts[is_doublet])
    adata.X = counts


def test_planted_genes_are_attributed_to_their_partner(analyzed_doublets):
    table = sd.get.neighbor_genes(analyzed_doublets).set_index("gene")
    assert get_significant_genes(table) == {"g0": "A", "g1": "A", "g2": "A", "g40": "B", "g41": "B"}
    np.testing.assert_allclose(table.loc[table["significant"], "log2fc"], np.log2(3), atol=0.3)
    assert (table.loc[table["significant"], "samples_agreeing"] == 2).all()
    assert not table.attrs["batch_confounded"]


def test_shared_and_downregulated_genes_are_detected():
    table = run_pipeline(simulate_dataset(fold_changes={"A": make_fold_changes([200, 3], [5, 0.3])}))
    assert get_significant_genes(table) in ({"g200": "either", "g3": "A"}, {"g200": "A", "g3": "A"})
    assert table.loc["g3", "log2fc"] < -1


def test_a_marker_induced_in_the_other_partner_is_attributed_to_that_partner():
    adata = simulate_dataset(doublets=[("A+B", 300)], fold_changes={"B": make_fold_changes([5], 600)})
    assert get_significant_genes(run_pipeline(adata))["g5"] == "B"


def test_upregulated_abundant_genes_cause_no_compositional_false_positives():
    adata = simulate_dataset(fold_changes={"A": make_fold_changes(np.arange(10), 5)})
    assert set(get_significant_genes(run_pipeline(adata))) == set(adata.var_names[:10])


@pytest.mark.parametrize(("singlet_count", "doublet_count"), [(50, 40), (12, 400), (200, 8)])
def test_null_pvalues_are_calibrated(singlet_count, doublet_count):
    tables = [run_pipeline(simulate_dataset(seed, singlet_count, [("A+B", doublet_count)])) for seed in range(10)]
    pvalues = np.concatenate([table["pvalue"] for table in tables])
    assert sum(table["significant"].any() for table in tables) <= 1
    assert 0.005 < np.mean(pvalues < 0.05) < 0.065


def test_singlets_are_matched_to_the_samples_of_the_doublets():
    adata = simulate_dataset(singlet_count=100, doublets=[("A+B", 150)])
    adata = adata[(adata.obs["cell_type"] != "doublet") | (adata.obs["sample"] == "s2")].copy()
    assert not get_significant_genes(run_pipeline(adata))
    assert list(adata.uns["neighbor_genes"]["samples"].index) == ["s2"]
    assert len(get_significant_genes(run_gene_test(adata, sample_key=False))) <= 5
    assert sd.get.neighbor_genes(adata, table="pairs")["batch_spread"].item() > 0.05


def test_an_effect_in_only_one_sample_is_not_significant():
    adata = simulate_dataset(doublets=[("A+B", 100)])
    counts = to_dense(adata.X)
    counts[(adata.obs["cell_type"] == "doublet") & (adata.obs["sample"] == "s1"), 0] *= 3
    adata.X = counts
    assert not get_significant_genes(run_pipeline(adata))


def test_a_partner_from_another_sample_requires_pooled_samples(doublet_adata):
    doublet_adata.obs.loc[doublet_adata.obs["cell_type"] == "B", "sample"] = "other study"
    run_decomposition(doublet_adata)
    with pytest.raises(ValueError, match=r"'B' share no sample with the doublets.*sample_key=False"):
        run_gene_test(doublet_adata)
    assert "neighbor_genes" not in doublet_adata.uns
    assert run_gene_test(doublet_adata, sample_key=False).attrs["batch_confounded"]


def test_a_decomposition_is_required_and_is_not_overwritten(doublet_adata, decomposed_doublets):
    with pytest.raises(KeyError, match=r"Run `sd\.tl\.deep_doublet` first"):
        sd.tl.neighbor_genes(doublet_adata)
    with pytest.raises(ValueError, match="would replace"):
        sd.tl.neighbor_genes(decomposed_doublets, key_added="deep_doublet")


def test_planted_genes_of_the_bundled_dataset_are_detected():
    adata = run_decomposition(sd.datasets.paired_cells(), ["beta", "endothelial"])
    actual = get_significant_genes(run_gene_test(adata))
    expected = dict(adata.var["planted"].dropna())
    true_positives = actual.keys() & expected.keys()
    assert "simulated" in adata.uns["description"]
    assert len(true_positives) >= 10
    assert len(actual.keys() - expected.keys()) <= 1
    assert all(actual[gene] in (expected[gene], "either") for gene in true_positives)


def test_all_pairs_are_tested_in_one_call():
    fold_changes = {"A": make_fold_changes([0], 3), "D": make_fold_changes([120], 3)}
    adata = simulate_dataset(doublets=[("A+B", 40), ("C+D", 40), ("A+D", 3)], fold_changes=fold_changes)
    sd.tl.neighbor_genes(adata, "cell_type")
    significant = sd.get.neighbor_genes(adata).query("significant")[["gene", "partner", "neighbor", "effect"]]
    assert sorted(significant.to_numpy().tolist()) == [["g0", "A", "B", "induced"], ["g120", "D", "C", "induced"]]
    assert sd.pl.neighbor_genes(adata, partners=["D", "C"]).axes[0].get_yticklabels()[0].get_text() == "g120"
    sd.tl.doublet_pairs(adata)
    sd.tl.neighbor_genes(adata, partners=["B", "A"])
    assert sd.get.neighbor_genes(adata, table="pairs")["pair"].tolist() == ["A+B"]
    with pytest.raises(ValueError, match="No such pair"):
        sd.tl.neighbor_genes(adata, partners=["A", "D"])


def test_ambient_rna_of_a_third_type_is_not_significant():
    rng = np.random.default_rng(0)
    ambient_means = 0.03 * CellSimulator().draw_counts("C", 200).mean(axis=0)
    adata = simulate_dataset(doublets=[("A+B", 150)], fold_changes={"A": make_fold_changes([0], 3)})
    transform_doublets(adata, lambda counts: counts + rng.poisson(ambient_means, counts.shape))
    assert get_significant_genes(run_pipeline(adata)) == {"g0": "A"}


@pytest.mark.parametrize("has_plate_column", [False, True])
def test_a_batch_effect_of_the_doublets_is_estimated(has_plate_column):
    rng = np.random.default_rng(0)
    adata = simulate_dataset(0, 150, [("A+B", 150)], fold_changes={"A": make_fold_changes(range(5), 3)})
    batch_factors = rng.lognormal(0, 0.15, GENE_COUNT)
    if has_plate_column:
        adata.obs["plate"] = np.where(adata.obs["cell_type"] == "doublet", "p2", "p1")
    transform_doublets(adata, lambda counts: rng.poisson(counts * batch_factors))
    significant_genes = set(get_significant_genes(run_pipeline(adata)))
    planted_genes = set(adata.var_names[:5])
    assert len(significant_genes & planted_genes) >= 4
    assert len(significant_genes - planted_genes) <= 2
    assert sd.get.neighbor_genes(adata, table="pairs")["batch_spread"].item() == pytest.approx(0.15, abs=0.04)


def test_false_positive_rate_with_amplified_reads():
    false_positive_runs = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        adata = simulate_dataset(seed, 20, [("A+B", 15)])
        molecules = rng.binomial(to_dense(adata.X).astype(int), 0.15)
        adata.X = np.where(molecules > 0, np.rint(rng.gamma(np.maximum(molecules, 1e-9), 30)), 0)
        false_positive_runs += run_pipeline(adata)["significant"].any()
    assert false_positive_runs <= 1


def test_subtype_markers_are_distinguished_from_induced_genes():
    adata = simulate_dataset(0, 200, [("A+B", 400)], fold_changes={"A": make_fold_changes([0], 4)})
    table = run_pipeline(adata[(adata.obs["cell_type"] != "doublet") | (adata.obs["state"] > 0.5)].copy())
    assert table.index[table["effect"] == "induced"].tolist() == ["g0"]
    assert (table.loc[adata.var_names[MARKERS["A"]], "effect"] == "subtype").any()


@pytest.fixture(scope="module")
def two_arm_adata():
    """Three samples in each of two arms. Contact induces g0 in both arms, and g1 only in arm b."""
    cells_per_sample = 4 * 40 + 30
    samples = {}
    for arm, arm_fold_change in {"a": 1, "b": 4}.items():
        fold_changes = {"A": make_fold_changes([0, 1], [3, arm_fold_change])}
        replicates = simulate_dataset(0, 40, [("A+B", 30)], samples=["s1"] * 3, fold_changes=fold_changes)
        for index in range(3):
            samples[f"{arm}{index}"] = replicates[index * cells_per_sample : (index + 1) * cells_per_sample]
    adata = anndata.concat(samples, label="sample", index_unique="-")
    adata.obs["arm"] = adata.obs["sample"].str[0]
    sd.tl.neighbor_genes(run_decomposition(adata), by="arm")
    return adata


def test_a_response_that_differs_between_conditions(two_arm_adata):
    assert sd.get.neighbor_genes(two_arm_adata, table="conditions").query("significant")["gene"].tolist() == ["g1"]


@pytest.mark.parametrize("threshold_factor", [0.5, 2])
def test_max_qvalue_applies_to_the_table_of_conditions(two_arm_adata, threshold_factor):
    default_table = sd.get.neighbor_genes(two_arm_adata, table="conditions")
    max_qvalue = threshold_factor * default_table["qvalue"].min()
    adata = sd.tl.neighbor_genes(two_arm_adata, by="arm", max_qvalue=max_qvalue, copy=True)
    table = sd.get.neighbor_genes(adata, table="conditions")
    pd.testing.assert_series_equal(table["significant"], table["qvalue"] < max_qvalue, check_names=False)
    assert table.query("significant")["gene"].tolist() == (["g1"] if threshold_factor > 1 else [])
