"""`target_combinations` through the public API, on a simulated tissue with a planted pair."""

import anndata
import matplotlib.pyplot as plt
import mudata
import numpy as np
import pandas as pd
import pytest
from helpers import rename_to_mouse, write_and_read
from scipy import sparse

import scdecneo as sd
from scdecneo._cli import main
from scdecneo._report.descriptions import DEFAULT_DESCRIPTION
from scdecneo._targets import pipeline

CELL_TYPES = ["endothelial", "fibroblast", "macrophage"]
# Mean counts in each of `CELL_TYPES`. KDR and TEK are each in one other type, and only together in none.
RATES = {
    "KDR": (2, 2, 0),
    "TEK": (2, 0, 2),
    "ITGAV": (1, 0.5, 0.5),
    "ITGB3": (1, 0.5, 0.5),
    "SELE": (0.05, 0, 0),
    "CD44": (6, 6, 6),
    "PDGFRB": (0, 8, 0),
    "VEGFA": (0.05, 0.3, 3),
}
# Too few for a comberon analysis, so a call with these is quick.
SHORT_LIST = ["KDR", "TEK", "ITGAV", "ITGB3", "SELE", "CD44", "PDGFRB"]
TABLES = ("combinations", "genes", "cell_types", "donors", "excluded")


def simulate_targets(seed=0, donor_count=6, cell_count=900):
    """Simulate `RATES`, 30 uniform receptors, 100 uniform genes, and 30 markers of each type. SELE marks "tumor"."""
    rng = np.random.default_rng(seed)
    receptors = [gene for gene in sd.resources.receptors() if gene.startswith(("IL", "EPH"))][:30]
    others = [gene for gene in sd.resources.gene_names()["symbol"] if gene.startswith("ZNF")][:190]
    marker_rates = np.repeat(4 * np.eye(3), 30, axis=1)
    rates = np.hstack([np.array(list(RATES.values())).T, np.full((3, 130), 0.4), marker_rates])
    cells = np.arange(cell_count)
    obs = pd.DataFrame(
        {
            "cell_type": np.array(CELL_TYPES)[cells % 3],
            "donor": [f"donor{index}" for index in cells // 6 % donor_count],
            "tissue": np.array(["normal", "tumor"])[cells // 3 % 2],
        },
        index=cells.astype(str),
    )
    means = rates[cells % 3]
    means[(obs["cell_type"] == "endothelial") & (obs["tissue"] == "tumor"), list(RATES).index("SELE")] = 0.9
    var = pd.DataFrame(index=[*RATES, *receptors, *others])
    return anndata.AnnData(sparse.csr_array(rng.poisson(means).astype(np.float32)), obs, var)


def rank_short_list(data, **options):
    sd.tl.target_combinations(data, **{"genes": SHORT_LIST, **options})
    return sd.get.target_combinations(data)


@pytest.fixture
def tissue():
    return simulate_targets()


@pytest.fixture(scope="module")
def analyzed_tissue():
    """The tissue after the bare call. Tests share it and must not modify it."""
    adata = simulate_targets()
    sd.tl.target_combinations(adata)
    return adata


def test_planted_pair_is_first_with_its_annotations(analyzed_tissue):
    table = sd.get.target_combinations(analyzed_tissue)
    best = table.iloc[0]
    assert set(best["genes"]) == {"KDR", "TEK"}
    assert best["coverage_low"] < (1 - np.exp(-2)) ** 2 < best["coverage_high"]
    assert best["off_target"] == 0
    assert best["gain"] > 0.3
    assert (best["stability"], best["rank_low"], best["rank_high"]) == (1, 1, 1)
    assert (best["ligands"], best["senders"]) == (["VEGFA"], ["macrophage"])
    assert "ramucirumab (KDR)" in best["drugs"]
    singles = sd.get.target_combinations(analyzed_tissue, table="genes").set_index("gene")
    assert (singles.loc[["KDR", "TEK"], "margin"] < 0.1).all()
    assert best["best_single"] == singles.index[0] == "SELE"
    assert table["genes"].explode().value_counts().max() <= 2
    assert "CD44" not in table["genes"].explode().tolist()
    assert not table.isna().any(axis=None)


def test_figures_are_plain_detection_in_held_out_donors(analyzed_tissue):
    best = sd.get.target_combinations(analyzed_tissue).iloc[0]
    donors = sd.get.target_combinations(analyzed_tissue, table="donors").query("rank == 1").set_index("donor")
    target = analyzed_tissue[analyzed_tissue.obs["cell_type"] == "endothelial"]
    expected = (target[:, best["genes"]].to_df() > 0).all(axis=1).groupby(target.obs["donor"]).mean()
    np.testing.assert_allclose(donors["coverage"], expected)
    assert donors["held_out"].sum() == 3
    assert best["coverage"] == pytest.approx(expected[donors["held_out"]].mean())
    assert (best["worst_donor"], best["worst_coverage"]) == (expected.idxmin(), pytest.approx(expected.min()))


def test_held_out_donors_do_not_select(tissue):
    before = rank_short_list(tissue)
    donors = sd.get.target_combinations(tissue, table="donors").query("held_out")["donor"]
    tissue.X = tissue.X.toarray()
    tissue.X[tissue.obs["donor"].isin(donors), tissue.var_names.get_loc("KDR")] = 0
    best = rank_short_list(tissue).iloc[0]
    assert set(best["genes"]) == set(before["genes"][0]) == {"KDR", "TEK"}
    assert best["coverage"] == 0


@pytest.mark.parametrize("donor_count", [1, 3])
def test_too_few_donors_fall_back_to_cells(donor_count, read_log):
    adata = simulate_targets(donor_count=donor_count)
    table = rank_short_list(adata)
    assert "held-out cells of the same donors" in " ".join(read_log())
    assert adata.uns["target_combinations"]["params"]["held_out"] == "cells"
    assert not table.isna().any(axis=None)
    sd.pl.target_combinations(adata, rank=1)


@pytest.mark.parametrize(("size", "gate"), [(2, "and"), (3, "and"), (2, "or")])
def test_shallow_copy_is_not_spared(size, gate):
    adata = simulate_targets(cell_count=6000)
    thinned = adata[adata.obs["cell_type"] == "endothelial"].copy()
    thinned.X.data = np.random.default_rng(1).binomial(thinned.X.data.astype(int), 0.25).astype(np.float32)
    thinned.obs["cell_type"] = "copy"
    combined = anndata.concat([adata, thinned], index_unique="-")
    best = rank_short_list(combined, size=size, gate=gate, genes=["KDR", "TEK", "ITGAV"]).iloc[0]
    assert best["off_target_type"] == "copy"
    assert best["off_target"] / best["coverage"] == pytest.approx(1, abs=0.2)


def test_condition_is_compared_with_the_same_type_elsewhere(tissue):
    table = rank_short_list(tissue, by="tissue", condition="tumor")
    assert "SELE" in table["genes"][0]
    planted = table[table["genes"].map(set) == {"KDR", "TEK"}].iloc[0]
    assert planted["off_target_type"] == "endothelial (normal)"
    assert planted["in_other_conditions"] == planted["off_target"] > 0.6
    assert planted["in_other_types"] == 0
    assert table["subunits"].tolist() == [set(genes) == {"ITGAV", "ITGB3"} for genes in table["genes"]]


@pytest.mark.parametrize("cause", ["doublets", "ambient"])
def test_genes_of_other_cells_are_no_targets(tissue, cause):
    counts = tissue.X.toarray()
    if cause == "doublets":
        counts[0:180:3] += counts[1:180:3]
    else:
        counts += np.random.default_rng(0).poisson(0.1 * counts.mean(axis=0), counts.shape)
    tissue.X = counts
    table = rank_short_list(tissue)
    excluded = sd.get.target_combinations(tissue, table="excluded")
    assert excluded[["gene", "source"]].to_numpy().tolist() == [["PDGFRB", "fibroblast"]]
    assert "PDGFRB" not in table["genes"].explode().tolist()


def test_stored_comberons_are_reused_and_named(pancreas, monkeypatch):
    monkeypatch.delattr(pipeline, "find_comberons")
    sd.tl.target_combinations(pancreas)
    table = sd.get.target_combinations(pancreas)
    trusted = sd.get.combinations(pancreas).query("trusted")
    for genes, number in zip(table["genes"], table["comberon"], strict=True):
        assert number == next((row.comberon for row in trusted.itertuples() if set(genes) <= set(row.genes)), -1)
    assert (table["comberon"] >= 0).any()
    assert set(table["genes"][0]) <= {"Cdh5", "Pecam1", "Flt1", "Cd93", "Kdr", "Esam", "Adgrl4"}


def test_comberons_of_another_type_are_kept(analyzed_tissue):
    result = sd.tl.target_combinations(analyzed_tissue, group="fibroblast", copy=True)
    assert set(analyzed_tissue.uns) == {"comberons", "target_combinations"}
    assert result.uns["comberons"]["id"] == analyzed_tissue.uns["comberons"]["id"]
    assert list(result.uns["target_combinations_comberons"]["params"]["group"]) == ["fibroblast"]
    assert "PDGFRB" in sd.get.target_combinations(result)["genes"][0]


@pytest.mark.parametrize("form", ["logged", "reversed", "backed", "lazy", "small_blocks", "assays"])
def test_form_of_the_input_does_not_matter(tissue, form, tmp_path):
    expected = rank_short_list(tissue.copy(), size=3, n_jobs=1)
    path = tmp_path / "tissue.h5ad"
    tissue.write_h5ad(path)
    data = tissue
    if form == "logged":
        tissue.X = np.log1p(1e4 * tissue.X.toarray() / tissue.X.sum(axis=1)[:, None])
    elif form == "reversed":
        data = tissue[:, ::-1]
    elif form == "backed":
        data = anndata.read_h5ad(path, backed="r")
    elif form == "lazy":
        data = anndata.experimental.read_lazy(path)
    elif form == "assays":
        data = mudata.MuData({"rna": tissue, "prot": anndata.AnnData(np.ones((900, 3)), tissue.obs[[]])})
    with sd.settings.override(memory_budget=0.01 if form == "small_blocks" else 2):
        pd.testing.assert_frame_equal(rank_short_list(data, size=3, n_jobs=2), expected, rtol=1e-4)


def test_each_species_has_a_coverage(tissue):
    mouse = rename_to_mouse(simulate_targets(1))
    mouse = mouse[:, mouse.var_names != "Itgb3"].copy()
    mdata = sd.pp.pair_species({"mouse": mouse, "human": tissue})
    table = rank_short_list(mdata)
    assert "target_combinations" in mdata["human"].uns
    assert table["coverage_human"].equals(table["coverage"])
    target = mouse[mouse.obs["cell_type"] == "endothelial", ["Kdr", "Tek"]]
    assert table["coverage_mouse"][0] == pytest.approx((target.to_df() > 0).all(axis=1).mean())
    assert table["coverage_mouse"].isna().tolist() == ["ITGB3" in genes for genes in table["genes"]]


def test_drug_table_of_the_user(tissue):
    drugs = pd.DataFrame({"Compound": ["first", "second"], "Target": ["ENSG00000128052", "KDR"], "phase": [1, 2]})
    assert rank_short_list(tissue, drugs=drugs)["drugs"][0] == ["first (KDR)", "second (KDR)"]
    assert sd.resources.drugs().query("drug == 'ramucirumab'")["approved"].tolist() == [True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 4}, "`size` is 4; pass a whole number from 2 to 3"),
        ({"gate": "xor"}, "choose from 'and', 'or'"),
        ({"group": "each"}, "one type per call"),
        ({"group": "fibroblasts"}, "Did you mean 'fibroblast'"),
        ({"group": CELL_TYPES}, "no other cell type"),
        ({"by": "tissue"}, "needs one `condition=` to aim at: 'normal', 'tumor'"),
        ({"condition": "tumor"}, "needs its column as `by=`"),
        ({"by": "tissue", "condition": "tumour"}, "Did you mean 'tumor'"),
        ({"genes": ["KDR", "unknown"]}, "Only 1 of the candidate genes"),
        ({"genes": ["KDR", "PDGFRB"]}, "No 2 genes cover 5%"),
        ({"genes": ["PDGFRB", "SELE"], "group": "macrophage", "size": 2}, "No 2 genes cover 5%"),
        ({"drugs": "drugbank"}, "neither a file nor one of 'gtopdb'"),
        ({"drugs": {"KDR": "x"}}, "pass a DataFrame or file"),
        ({"drugs": pd.DataFrame(np.ones((2, 3)))}, "needs the columns 'gene', 'drug'"),
    ],
)
def test_bad_arguments_leave_the_object_unchanged(tissue, options, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        rank_short_list(tissue, **options)
    assert not tissue.uns


def test_small_populations(tissue, read_log):
    tissue.obs["cell_type"] = tissue.obs["cell_type"].mask(np.arange(900) < 9, "rare").mask(np.arange(900) > 890)
    rank_short_list(tissue)
    assert "9 cells with no label, 1 off-target type(s) under 10 cells ('rare')" in read_log()[-1]
    with pytest.raises(ValueError, match="'rare' has 9 cells, and 50 are needed"):
        rank_short_list(tissue, group="rare")


def test_report_explains_every_column_and_text_stays_text(tissue, tmp_path):
    text = r"$\odd$<script>/"
    tissue.obs = tissue.obs.map(lambda label: label + text)
    mdata = mudata.MuData({"human": tissue, "mouse": rename_to_mouse(tissue.copy())}, axis=-1)
    rank_short_list(mdata, by="tissue", condition=f"tumor{text}")
    restored = write_and_read(mdata["human"].copy(), tmp_path, "h5ad")
    for name in TABLES:
        tables = [sd.get.target_combinations(data, table=name) for data in (restored[:5, :5], mdata)]
        assert tables[0].to_dict("list") == tables[1].to_dict("list")
    page = sd.report(restored, tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 2
    assert "<script>" not in page
    assert DEFAULT_DESCRIPTION not in page
    assert "predicts neither efficacy nor safety" in page
    assert not plt.get_fignums()


def test_command(tissue, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sd.settings, "progress", False)
    tissue.write_h5ad("data.h5ad")
    (tmp_path / "genes.txt").write_text("\n".join(SHORT_LIST))
    main("target-combinations data.h5ad --out out --genes genes.txt --by tissue --condition tumor --gate or".split())
    assert "of endothelial (tumor)" in capsys.readouterr().out
    assert "SELE" in pd.read_csv("out/target_combinations_combinations.csv")["genes"][0]


def test_colorectal_endothelium(load_shared_data):
    adata = load_shared_data("human_colorectal")
    table = rank_short_list(adata, genes=["RAMP2", "PECAM1", "CD74", "MCAM", "KDR", "EPCAM", "CD3D"])
    assert set(table["genes"][0]) == {"RAMP2", "PECAM1"}
    assert table["margin"][0] > 0.8
    assert set(sd.get.target_combinations(adata, table="excluded")["gene"]) == {"EPCAM", "CD3D"}
