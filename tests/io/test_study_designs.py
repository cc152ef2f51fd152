"""Donors, conditions and batches as users record them, through every analysis that they concern."""

from functools import cache

import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import write_and_read
from scipy import sparse, stats

import scdecneo as sd

DONOR_COUNT = 8
GRID_SIDE = 16
DOUBLETS_PER_DONOR = 40
PAIRS = sd.resources.pairs().drop_duplicates("ligand").drop_duplicates("receptor").head(30)
GENES = list(dict.fromkeys([*PAIRS["ligand"], *PAIRS["receptor"]]))
QUICK = {"genes": GENES, "n_bootstrap": 0, "network": None, "species": "human"}


@cache
def _simulate_study():
    rng = np.random.default_rng(0)
    profiles = rng.lognormal(0.5, 0.4, len(GENES)) * np.where(np.arange(len(GENES)) % 3 == np.arange(3)[:, None], 4, 1)
    grid = 10.0 * np.argwhere(np.ones((GRID_SIDE, GRID_SIDE)))
    parts = []
    for donor in range(DONOR_COUNT):
        rates = profiles * rng.lognormal(0, 0.3, len(GENES))
        types = rng.choice(3, len(grid), p=[0.6, 0.2, 0.2])
        counts = rng.poisson(np.vstack([rates[types], rates[0] + rates[rng.integers(1, 3, DOUBLETS_PER_DONOR)]]))
        obs = pd.DataFrame({"cell_type": [*np.array(list("ABC"))[types], *["doublet"] * DOUBLETS_PER_DONOR]})
        obs = obs.assign(donor=f"d{donor}", condition="control" if donor < DONOR_COUNT / 2 else "treated")
        points = np.vstack([grid + rng.normal(0, 1, grid.shape), np.full((DOUBLETS_PER_DONOR, 2), np.nan)])
        matrix = sparse.csr_array(counts, dtype=np.float32)
        parts.append(anndata.AnnData(matrix, obs.rename(index=str), pd.DataFrame(index=GENES), obsm={"xy": points}))
    return anndata.concat(parts, index_unique="-")


@pytest.fixture
def study():
    """Eight donors that differ, in two conditions that do not, with coordinates and with doublets."""
    return _simulate_study().copy()


def get_donor_indices(study):
    return study.obs["donor"].str[1:].astype(int).to_numpy()


def run_comberons(adata, **options):
    sd.tl.comberons(adata, group="A", **QUICK, **options)
    return sd.get.peaks(adata)[["pvalue"]]


def run_communication(adata, **options):
    sd.tl.communication(adata, pairs=PAIRS, maps=False, species="human", **options)
    return sd.get.communication(adata)


def run_compare_groups(adata, by="condition", group="A", **options):
    sd.tl.compare_groups(adata, by, group=group, **QUICK, **options)
    return sd.get.compare_groups(adata, table="genes")


def run_slide_genes(adata, by="condition", **options):
    sd.tl.neighbor_genes(adata, partners=["A", "B"], spatial_key="xy", by=by, **options)
    return sd.get.neighbor_genes(adata, table="conditions")


def run_doublet_pairs(adata, by="condition", **options):
    sd.tl.doublet_pairs(adata, by=by, **options)
    return sd.get.doublet_pairs(adata, table="conditions")


def run_doublet_genes(adata, by="condition", **options):
    sd.tl.neighbor_genes(adata, "cell_type", ["A", "B"], by=by, **options)
    return sd.get.neighbor_genes(adata, table="conditions")


CONDITION_ANALYSES = [run_compare_groups, run_slide_genes, run_doublet_pairs, run_doublet_genes]
ALL_ANALYSES = [run_comberons, run_communication, *CONDITION_ANALYSES]


@cache
def get_clean_result(run):
    return run(_simulate_study().copy())


def get_params(adata):
    [result] = adata.uns.values()
    return result["params"]


def assert_same_pvalues(actual, expected):
    assert expected["pvalue"].notna().any()
    np.testing.assert_allclose(actual["pvalue"], expected["pvalue"], rtol=1e-4)


@pytest.mark.parametrize("run", ALL_ANALYSES)
def test_cells_without_a_donor_are_left_out_and_counted(study, run):
    calls = [None, "unassigned", "Negative", "Undetermined", "doublet", "NA", "na"]
    extra = study[: 2 * len(calls)].copy()
    extra.obs["donor"] = calls * 2
    extra.obs_names = "extra" + extra.obs_names
    combined = anndata.concat([study, extra])
    table = run(combined)
    params = get_params(combined)
    assert params["n_donors"] == DONOR_COUNT
    assert "14 cells with no donor or sample" in params["left_out"]
    # The types of multiplets are learnt from all singlets, whoever they are from.
    if run not in (run_doublet_pairs, run_doublet_genes):
        assert_same_pvalues(table, get_clean_result(run))


@pytest.mark.parametrize("run", ALL_ANALYSES)
def test_a_donor_column_of_any_name_can_be_passed(study, run):
    study.obs = study.obs.rename(columns={"donor": "who"})
    assert_same_pvalues(run(study, donor_key="who"), get_clean_result(run))
    assert list(get_params(study)["donor_key"]) == ["who"]


@pytest.mark.parametrize("run", ALL_ANALYSES)
def test_hashed_donors_are_the_units_and_not_their_lanes(study, run):
    # Each section lies in one lane, so the slides are not cut.
    study.obs["orig.ident"] = get_donor_indices(study) % 2
    study.obs = study.obs.rename(columns={"donor": "hash.ID"})
    run(study)
    assert list(get_params(study)["donor_key"]) == ["hash.ID"]
    assert get_params(study)["n_donors"] == DONOR_COUNT


@pytest.mark.parametrize("run", [run_communication, run_compare_groups])
@pytest.mark.parametrize("sample_key", [None, ["sample", "lane"]])
def test_lanes_of_one_donor_are_not_replicates(study, run, sample_key):
    study.obs["lane"] = np.arange(study.n_obs) % 3
    study.obs = study.obs.rename(columns={"donor": "sample"})
    assert_same_pvalues(run(study, sample_key=sample_key), get_clean_result(run))


@pytest.mark.parametrize("run", CONDITION_ANALYSES)
def test_two_readings_of_the_donors_stop_the_analysis(study, run):
    study.obs["orig.ident"] = np.arange(study.n_obs) % 3
    study.obs = study.obs.rename(columns={"donor": "who"})
    with pytest.raises(ValueError, match=r"donor_key='orig.ident'.*donor_key='who'"):
        run(study)
    assert not study.uns


def test_doublets_that_demultiplexing_gave_no_donor_are_compared_within_their_lane(study):
    study.obs["lane"] = get_donor_indices(study) // 4
    del study.obs["condition"]
    study.obs.loc[study.obs["cell_type"] == "doublet", "donor"] = "doublet"
    sd.tl.doublet_pairs(study)
    assert list(get_params(study)["sample_key"]) == ["lane"]
    assert sd.get.doublet_pairs(study)["observed"].sum() > 0.9 * DONOR_COUNT * DOUBLETS_PER_DONOR


@pytest.mark.parametrize("run", CONDITION_ANALYSES)
@pytest.mark.parametrize("labels", [("None", "vehicle"), (3, 14), ("D3", "D14")])
def test_the_reference_is_the_first_condition_in_natural_order(study, run, labels):
    study.obs["condition"] = study.obs["condition"].map(dict(zip(("control", "treated"), labels, strict=True)))
    table = run(study)
    assert table[["first", "second"]].drop_duplicates().to_numpy().tolist() == [list(map(str, labels))]
    assert_same_pvalues(table, get_clean_result(run))


def test_the_order_of_conditions_is_the_same_after_saving(study, tmp_path):
    study.obs["condition"] = study.obs["condition"].map({"control": "D3", "treated": "D14"})
    before = run_compare_groups(study.copy())
    after = run_compare_groups(write_and_read(study, tmp_path, "h5ad"))
    np.testing.assert_array_equal(after["log2fc"], before["log2fc"])


@pytest.mark.parametrize("run", [run_compare_groups, run_slide_genes])
def test_a_third_condition_changes_no_qvalue_of_the_other_two(study, run):
    study.obs["condition"] = np.array(list("aaabbbcc"))[get_donor_indices(study)]
    third = study[study.obs["condition"] == "a"].copy()
    third.obs["condition"] = "d"
    third.X = sparse.csr_array(third.X.toarray() * np.where(np.arange(third.n_vars) < 20, 5, 1))
    combined = anndata.concat([study, third], index_unique="/")
    table = run(combined)
    assert set(table["first"] + table["second"]) == {"ab", "ad", "bd"}
    assert any("3 contrast(s)" in text or "6 contrast(s)" in text for text in get_params(combined)["left_out"])
    contrast = table.query("first == 'a' and second == 'b'")
    if run is run_compare_groups:
        alone = run(study)
        np.testing.assert_allclose(contrast["pvalue"], alone["pvalue"])
        assert contrast["qvalue"].min() > 0.05
        assert table.query("second == 'd'")["significant"].sum() > 20
    else:
        np.testing.assert_allclose(contrast["qvalue"], stats.false_discovery_control(contrast["pvalue"]))


def test_each_two_of_thirteen_conditions_are_tested(study):
    cells = study[study.obs["cell_type"] == "A"][:1170].copy()
    cells.obs["donor"] = np.arange(cells.n_obs) // 30
    cells.obs["condition"] = cells.obs["donor"] // 3
    assert len(run_compare_groups(cells).drop_duplicates(["first", "second"])) == 78


def test_a_contrast_that_is_not_tested_is_listed_with_its_reason(study, read_log):
    study = study[(study.obs["cell_type"] != "B") | (get_donor_indices(study) > 1)].copy()
    assert set(run_compare_groups(study, group="each")["group"]) == {"A", "C"}
    skipped = sd.get.compare_groups(study, table="skipped").loc["control vs treated"]
    assert skipped["cell_type"] == "B"
    assert "'control' has 2" in skipped["reason"]
    assert "control vs treated in B" in read_log()[-1]


@pytest.mark.parametrize("run", CONDITION_ANALYSES)
def test_paired_and_unpaired_donors_are_all_used(study, run):
    donors = get_donor_indices(study)
    # Donors 0 to 2 are also donors 4 to 6, so 3 have both conditions and 2 have one.
    study.obs["donor"] = np.where(np.isin(donors, [4, 5, 6]), donors - 4, donors)
    table = run(study)
    assert "paired where" in get_params(study)["model"]
    complete_pairs = run(study.copy(), paired_by="donor")
    assert not np.allclose(table["pvalue"], complete_pairs["pvalue"], equal_nan=True)
    run(study, paired_by=False)
    assert "unpaired" in get_params(study)["model"]


def add_batch_effect(study, batch_by_donor):
    study.obs["kit"] = np.array(batch_by_donor)[get_donor_indices(study)]
    factors = np.where((study.obs["kit"].to_numpy()[:, None] == 1) & (np.arange(study.n_vars) % 4 == 0), 20, 1)
    study.X = sparse.csr_array(study.X.toarray() * factors)


@pytest.mark.parametrize(("column", "covariates"), [("kit", "kit"), ("batch", None)])
def test_a_batch_is_in_the_model(study, column, covariates):
    add_batch_effect(study, [0, 0, 0, 1, 0, 1, 1, 1])
    affected = study.var_names[::4]
    unadjusted = run_compare_groups(study.copy()).loc[affected, "log2fc"].median()
    study.obs = study.obs.rename(columns={"kit": column})
    table = run_compare_groups(study, covariates=covariates)
    assert f"'condition' + '{column}'" in get_params(study)["model"]
    assert abs(table.loc[affected, "log2fc"].median()) < 0.3 < 1 < unadjusted
    assert not table["significant"].any()


def test_a_covariate_that_is_confounded_with_the_condition_is_an_error(study):
    add_batch_effect(study, [0, 0, 0, 0, 1, 1, 1, 1])
    with pytest.raises(ValueError, match="'kit' are confounded with the condition"):
        run_compare_groups(study, covariates="kit")
    assert not study.uns


@pytest.mark.parametrize("run", CONDITION_ANALYSES)
def test_a_column_of_batches_is_adjusted_for_or_named_as_confounded(study, run):
    study.obs["batch"] = get_donor_indices(study) % 2
    run(adjusted := study.copy())
    assert get_params(adjusted)["model"] == "'condition' + 'batch', unpaired"
    study.obs["batch"] = study.obs["condition"]
    run(study)
    assert get_params(study)["model"].endswith("confounded with 'batch'")


def test_the_summary_and_the_report_state_the_design(study, read_log, tmp_path):
    study.obs.loc[study.obs_names[:5], "donor"] = None
    run_communication(study)
    summary = read_log()[-1]
    assert "donors: 8 by 'donor'" in summary
    assert "5 cells with no donor or sample" in summary
    page = sd.report(study, tmp_path / "report.html").read_text()
    assert "Donors: 8, by donor." in page
    assert "Left out: 5 cells with no donor or sample" in page


def test_a_pair_with_no_other_cells_has_a_reason_and_no_pvalue(study):
    table = run_communication(study[study.obs["cell_type"] == "A"].copy())
    assert table["pvalue"].isna().all()
    assert table["qvalue"].isna().all()
    assert set(table["reason"]) == {"there are no other cells to compare with"}


def test_split_validation_keeps_each_donor_in_one_half(study):
    study.obs["sample"] = study.obs["donor"] + "_" + (np.arange(study.n_obs) % 2).astype(str)
    run_comberons(study)
    sd.tl.split_validation(study)
    params = study.uns["split_validation"]["params"]
    assert sorted([*params["half_1"], *params["half_2"]]) == sorted(set(study.obs["donor"]))


@pytest.mark.parametrize("run", ALL_ANALYSES)
def test_spike_ins_and_control_probes_are_left_out(study, run):
    names = ["ERCC-00002", "NegPrb3", "Negative1", "SystemControl12", "Blank-4", "NegControlProbe_00042"]
    counts = sparse.csr_array(np.random.default_rng(0).poisson(9, (study.n_obs, len(names))), dtype=np.float32)
    combined = anndata.concat(
        [study, anndata.AnnData(counts, study.obs, pd.DataFrame(index=names))], axis=1, merge="first"
    )
    assert_same_pvalues(run(combined), get_clean_result(run))
    assert "6 features that are not genes" in get_params(combined)["left_out"]


@pytest.mark.parametrize("run", [run_communication, run_slide_genes])
def test_na_is_no_cell_type(study, run):
    missing = study.copy()
    is_unlabeled = np.arange(study.n_obs) % 11 == 0
    missing.obs.loc[is_unlabeled, "cell_type"] = None
    study.obs.loc[is_unlabeled, "cell_type"] = np.resize(["NA", "na"], is_unlabeled.sum())
    assert_same_pvalues(run(study), run(missing))


@pytest.mark.parametrize("run", ALL_ANALYSES)
def test_a_key_that_holds_another_kind_of_result_is_refused(study, run):
    (run_comberons if run is run_communication else run_communication)(study)
    [(key, result)] = study.uns.items()
    with pytest.raises(ValueError, match="holds something else"):
        run(study, key_added=key)
    assert study.uns[key] is result


@pytest.mark.parametrize("uns_merge", ["same", "unique", "first"])
def test_concatenation_never_splices_results(study, uns_merge, tmp_path):
    parts = [study[study.obs["cell_type"].isin(types)].copy() for types in (["A"], ["B", "C"])]
    for part in parts:
        sd.tl.comberons(part, group="each", **QUICK)
    combined = anndata.concat(parts, uns_merge=uns_merge)
    for read in (sd.get.peaks, lambda adata: sd.report(adata, tmp_path / "report.html")):
        with pytest.raises(ValueError, match=r"not one whole result.*sd\.tl\.comberons"):
            read(combined)
    whole = anndata.concat([parts[1], parts[1]], index_unique="-", uns_merge=uns_merge)
    assert set(sd.get.peaks(whole)["group"]) == {"B", "C"}
