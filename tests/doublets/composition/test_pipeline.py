"""`tl.doublet_pairs`."""

from itertools import combinations_with_replacement

import anndata
import numpy as np
import pytest
from doublet_helpers import MARKERS, make_fold_changes, simulate_dataset

import scdecneo as sd


def draw_random_pairs(seed, doublet_count=100, abundances=(0.25, 0.25, 0.25, 0.25)):
    """Return the (composition, count) of each pair of types, if cells pair independently of their type."""
    abundance_by_type = dict(zip("ABCD", abundances, strict=True))
    pairs = list(combinations_with_replacement("ABCD", 2))
    probabilities = [
        abundance_by_type[first] * abundance_by_type[second] * (1 if first == second else 2) for first, second in pairs
    ]
    counts = np.random.default_rng(seed).multinomial(doublet_count, probabilities)
    return [("+".join(pair), int(count)) for pair, count in zip(pairs, counts, strict=True)]


def get_called_types(adata):
    return adata.obs["doublet_pairs_types"].dropna().astype(str)


def test_types_are_called_and_a_preferred_pair_is_enriched():
    adata = simulate_dataset(singlet_count=100, doublets=[*draw_random_pairs(0), ("B+D", 40)])
    sd.tl.doublet_pairs(adata, "cell_type")
    doublets = adata.obs.query("cell_type == 'doublet'")
    is_heterotypic = doublets["truth"].str[0] != doublets["truth"].str[2]
    heterotypic = doublets[is_heterotypic]
    assert list(heterotypic["doublet_pairs"]) == list(heterotypic["truth"])
    assert heterotypic["doublet_pairs_clear"].all()
    assert doublets.loc[~is_heterotypic, "doublet_pairs_clear"].mean() < 0.1
    assert (heterotypic["doublet_pairs_fraction"] - heterotypic["fraction"]).abs().mean() < 0.03
    assert adata.obs.query("cell_type != 'doublet'")["doublet_pairs"].isna().all()
    assert sd.get.doublet_pairs(adata).query("significant")[["type_1", "type_2"]].to_numpy().tolist() == [["B", "D"]]


def test_random_pairs_are_not_enriched_when_samples_differ_in_composition():
    pvalues = []
    for seed in range(6):
        adata = simulate_dataset(seed, 200, draw_random_pairs(seed, 200, (0.45, 0.45, 0.05, 0.05)))
        # Sample s1 has the doublets and 9 times as many singlets of A and B as of C and D; s2 is balanced.
        labels = adata.obs["cell_type"]
        is_first_sample = adata.obs["sample"] == "s1"
        is_subsampled_out = labels.isin(["C", "D"]) & (np.random.default_rng(seed).random(adata.n_obs) > 1 / 9)
        adata = adata[~np.where(is_first_sample, is_subsampled_out, labels == "doublet")].copy()
        sd.tl.doublet_pairs(adata, "cell_type")
        pvalues.extend(sd.get.doublet_pairs(adata)["pvalue"])
    assert min(pvalues) > 0.005
    sd.tl.doublet_pairs(adata, "cell_type", sample_key=False)
    assert sd.get.doublet_pairs(adata)["significant"].iloc[0]


def test_doublets_in_a_sample_without_singlets(doublet_adata):
    doublet_adata.obs.loc[doublet_adata.obs["cell_type"] == "doublet", "sample"] = "sorted pairs"
    with pytest.raises(ValueError, match="sample_key=False"):
        sd.tl.doublet_pairs(doublet_adata, "cell_type")
    sd.tl.doublet_pairs(doublet_adata, "cell_type", sample_key=False)
    assert sd.get.doublet_pairs(doublet_adata)["observed"].sum() == 80


def test_two_types_have_a_pvalue_of_one_and_a_single_type_is_rejected(doublet_adata):
    adata = doublet_adata[~doublet_adata.obs["cell_type"].isin(["C", "D"])].copy()
    sd.tl.doublet_pairs(adata, "cell_type")
    assert sd.get.doublet_pairs(adata)["pvalue"].tolist() == [1]
    with pytest.raises(ValueError, match="has 1 cell types"):
        sd.tl.doublet_pairs(adata[adata.obs["cell_type"] != "B"], "cell_type")


def test_multiplets_and_homotypic_doublets_are_called():
    adata = simulate_dataset(doublets=[("A+B", 20), ("A+B+C", 15), ("A+B+C+D", 10), ("D+D", 25)])
    adata.obs["cell_type"] = adata.obs["cell_type"].mask(adata.obs["truth"].str.len() > 3, "Multiplet")
    sd.tl.doublet_pairs(adata)
    calls = get_called_types(adata)
    truth = adata.obs.loc[calls.index, "truth"].astype(str)
    assert (calls == truth)[truth != "D+D"].mean() > 0.97
    assert (calls == truth)[truth == "D+D"].mean() > 0.8
    assert adata.obs["doublet_pairs_clear"][calls.index].equals(calls == "A+B")
    np.testing.assert_allclose(adata.obsm["doublet_pairs"].loc[calls.index].sum(axis=1), 1, rtol=1e-5)
    enriched = sd.get.doublet_pairs(adata).query("significant")
    assert set(enriched["type_1"] + enriched["type_2"]) == {"AB", "AC", "BC", "DD"}
    assert {text.get_text() for text in sd.pl.doublet_pairs(adata, kind="network").texts} == set("ABCD")


def test_unexplained_and_rare_types_are_reported_and_not_tested():
    adata = simulate_dataset(doublets=[("A+B", 30), ("A+C", 15), ("A+D", 10)])
    labels = adata.obs["cell_type"]
    adata = adata[(labels != "C") & ((labels != "D") | (labels.groupby(labels).cumcount() < 5))].copy()
    sd.tl.doublet_pairs(adata)
    types = sd.get.doublet_pairs(adata, table="types").set_index("type")
    assert types["status"].to_dict() == {"A": "tested", "B": "tested", "D": "too rare", "unexplained": "unexplained"}
    assert set(types.loc["unexplained", "markers"]) == set(adata.var_names[MARKERS["C"]])
    calls = get_called_types(adata)
    assert calls.equals(adata.obs.loc[calls.index, "truth"].astype(str).replace("A+C", "A+unexplained"))
    assert sd.get.doublet_pairs(adata)["observed"].tolist() == [60]


def test_a_strong_response_is_not_called_as_another_type():
    adata = simulate_dataset(fold_changes={"A": make_fold_changes(np.arange(200, 212), 18)})
    sd.tl.doublet_pairs(adata)
    assert (get_called_types(adata) == "A+B").mean() > 0.95
    assert sd.get.doublet_pairs(adata, table="types")["status"].tolist() == ["responds", *["tested"] * 3]


def test_pairing_that_differs_between_conditions():
    samples = {
        f"{arm}{seed}": simulate_dataset(0, 40, [*draw_random_pairs(seed, 40), ("B+D", extra_count)], samples=["s1"])
        for arm, extra_count in {"a": 0, "b": 30}.items()
        for seed in range(4)
    }
    adata = anndata.concat(samples, label="sample", index_unique="-")
    adata.obs["arm"] = adata.obs["sample"].str[0]
    sd.tl.doublet_pairs(adata, by="arm")
    top_pair = sd.get.doublet_pairs(adata, table="conditions").nlargest(1, "difference").iloc[0]
    assert (top_pair["type_1"], top_pair["type_2"], top_pair["significant"]) == ("B", "D", True)
    with pytest.raises(ValueError, match="3 samples per condition"):
        sd.tl.doublet_pairs(adata[~adata.obs["sample"].isin(["a0", "a1"])], by="arm")


def test_real_doublets_agree_with_their_hashtags(load_shared_data):
    adata = load_shared_data("hashed_cell_lines")
    adata = adata[adata.obs["cell_type"] != "negative"].copy()
    tags = adata.obs["cell_type"].astype(str)
    sd.tl.doublet_pairs(adata, "cell_type", [tag for tag in tags.unique() if "+" in tag])
    is_heterotypic = tags.map(lambda tag: len(set(tag.split("+"))) == 2)
    assert (adata.obs["doublet_pairs"].astype(str) == tags)[is_heterotypic].mean() >= 0.6


def test_sorted_multiplets_agree_with_their_known_composition(load_shared_data):
    adata = load_shared_data("cimseq_sorted")
    sd.tl.doublet_pairs(adata)
    calls = get_called_types(adata)
    compositions = adata.obs.loc[calls.index, "composition"].astype(str)
    truth = compositions.map(lambda composition: "+".join(sorted(set(composition.split("-")))))
    assert len(calls) == 88
    assert (calls == truth).sum() >= 83
    sd.tl.neighbor_genes(adata)
    assert sd.get.neighbor_genes(adata, table="pairs")[["n_induced", "n_subtype"]].sum(axis=1).max() <= 5


def test_paneth_cells_are_an_unexplained_type_in_the_gut(load_shared_data):
    adata = load_shared_data("cimseq_gut")
    sd.tl.doublet_pairs(adata)
    assert "Lyz1" in sd.get.doublet_pairs(adata, table="types").query("status == 'unexplained'")["markers"].item()
    assert adata.obs["doublet_pairs_types"][adata.obs["paneth_marker_positive"]].str.contains("unexplained").all()
    sd.tl.neighbor_genes(adata, sample_key=False)
    assert not sd.get.neighbor_genes(adata).query("significant")["gene"].str.match("Defa|Lyz1").any()
