"""`tl.deep_doublet` with the likelihood method."""

import numpy as np
import pandas as pd
import pytest
from doublet_helpers import PARTNERS, run_decomposition, simulate_dataset
from helpers import to_dense

import scdecneo as sd


def test_states_and_fractions_are_recovered(decomposed_doublets):
    obs = decomposed_doublets.obs
    table = sd.get.deep_doublet(decomposed_doublets)
    assert (table["status"] == "assigned").mean() > 0.97
    table = table.dropna()
    truth = obs.loc[table.index]
    matched_singlets = obs.loc[table["cell_1"]]
    assert set(matched_singlets["cell_type"]) == {"A"}
    assert set(obs.loc[table["cell_2"], "cell_type"]) == {"B"}
    assert np.corrcoef(truth["state"], matched_singlets["state"])[0, 1] > 0.85
    assert (table["fraction"] - truth["fraction"]).abs().mean() < 0.02


def test_obs_columns_agree_with_the_sparse_scores(doublet_adata):
    obs = run_decomposition(doublet_adata, cutoff=0.2).obs
    scores = doublet_adata.obsp["deep_doublet_scores"].toarray()
    is_assigned = (obs["deep_doublet_status"] == "assigned").to_numpy()
    np.testing.assert_array_equal(obs["deep_doublet_selected"], scores.max(axis=0) > 0.2)
    assert not scores[~is_assigned].any()
    assert obs.loc[obs["cell_type"] != "doublet", ["deep_doublet_cell_1", "deep_doublet_fit"]].isna().all(axis=None)
    for position, partner in enumerate(PARTNERS, start=1):
        is_partner = (obs["cell_type"] == partner).to_numpy()
        partner_scores = scores[is_assigned][:, is_partner]
        best_singlets = obs.index[is_partner][partner_scores.argmax(axis=1)]
        assert list(best_singlets) == list(obs.loc[is_assigned, f"deep_doublet_cell_{position}"])
        np.testing.assert_allclose(obs.loc[is_assigned, f"deep_doublet_score_{position}"], partner_scores.max(axis=1))
        assert obs.loc[is_partner, "deep_doublet_usage"].sum() == pytest.approx(is_assigned.sum(), rel=1e-4)


@pytest.mark.parametrize("has_other_singlets", [True, False])
def test_doublets_of_other_types_are_unassigned(has_other_singlets):
    adata = simulate_dataset(doublets=[("A+B", 30), ("A+C", 20), ("C+D", 20), ("A+A", 20)])
    if not has_other_singlets:
        adata = adata[~adata.obs["cell_type"].isin(["C", "D"])].copy()
    doublets = run_decomposition(adata).obs.query("cell_type == 'doublet'")
    assigned_fractions = doublets["deep_doublet_cell_1"].notna().groupby(doublets["truth"], observed=True).mean()
    assert assigned_fractions["A+B"] > 0.95
    assert assigned_fractions[["A+C", "C+D"]].max() == 0
    assert assigned_fractions["A+A"] < 0.1
    median_fits = doublets.groupby("truth", observed=True)["deep_doublet_fit"].median()
    assert median_fits["A+B"] > 0.9 > 0.7 > median_fits["A+C"] > median_fits["C+D"]


def test_result_without_assigned_doublets_is_stored_and_neighbor_genes_rejects_it():
    adata = run_decomposition(simulate_dataset(doublets=[("C+D", 20)]))
    assert not adata.obs["deep_doublet_selected"].any()
    with pytest.raises(ValueError, match="0 doublets are assigned"):
        sd.tl.neighbor_genes(adata)


def test_min_fit_is_the_threshold_of_poor_fit(doublet_adata):
    table = sd.get.deep_doublet(run_decomposition(doublet_adata, min_fit=0.98))
    assert 0 < (table["fit"] < 0.98).sum() == (table["status"] == "poor fit").sum()


def test_three_partners_and_a_rerun_with_two():
    adata = run_decomposition(simulate_dataset(doublets=[("A+B+C", 20)]), ["A", "B", "C"])
    table = sd.get.deep_doublet(adata).dropna()
    assert len(table) > 35
    assert set(adata.obs.loc[table["cell_3"], "cell_type"]) == {"C"}
    np.testing.assert_allclose(table[["fraction", "fraction_2", "fraction_3"]].sum(axis=1), 1)
    assert "partner_3" in sd.get.split_doublets(adata).layers
    sd.tl.neighbor_genes(adata)
    assert not sd.get.neighbor_genes(adata)["significant"].any()
    assert "deep_doublet_cell_3" not in run_decomposition(adata).obs


@pytest.mark.parametrize(
    ("doublet_call", "singlet_call"),
    [(True, False), ("doublet", "singlet"), ("Doublet", "Singlet"), (1, 0), (True, None)],
)
def test_doublets_from_a_column_of_calls(doublet_adata, decomposed_doublets, doublet_call, singlet_call):
    doublet_mask = doublet_adata.obs["cell_type"] == "doublet"
    doublet_adata.obs["call"] = [doublet_call if is_doublet else singlet_call for is_doublet in doublet_mask]
    doublet_adata.obs.loc[doublet_mask, "cell_type"] = "A"
    run_decomposition(doublet_adata, doublets="call")
    pd.testing.assert_frame_equal(sd.get.deep_doublet(doublet_adata), sd.get.deep_doublet(decomposed_doublets))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partners": ["A"]}, "pass two"),
        ({"partners": "A"}, "pass two"),
        ({"partners": ["A", "A", "B"]}, "different labels"),
        ({"partners": ["A", "doublet"]}, "has 0 singlets"),
        ({"doublets": "dublet"}, "Did you mean 'doublet'"),
        ({"doublets": "state"}, "Turn a score into calls"),
        ({"doublets": None}, "no doublets"),
        ({"method": "net"}, "choose from"),
        ({"preset": "paper"}, "uses no network"),
        ({"cutoff": 0}, "`cutoff`"),
        ({"min_fit": 2}, "`min_fit`"),
        ({"n_jobs": 0}, "`n_jobs`"),
        ({"key_added": "a/b"}, "without '/'"),
    ],
)
def test_invalid_arguments_are_rejected(doublet_adata, options, message):
    with pytest.raises(ValueError, match=message):
        sd.tl.deep_doublet(doublet_adata, "cell_type", **{"partners": PARTNERS, "method": "likelihood", **options})
    assert not doublet_adata.uns


def test_duplicate_obs_names_are_rejected(doublet_adata):
    doublet_adata.obs_names = ["duplicate"] * doublet_adata.n_obs
    with pytest.raises(ValueError, match="obs_names_make_unique"):
        run_decomposition(doublet_adata)


def test_fractions_of_real_human_mouse_doublets(load_shared_data):
    adata = run_decomposition(load_shared_data("barnyard"), ["HEK293T", "NIH3T3"])
    doublets = adata[adata.obs["cell_type"] == "doublet"]
    human_fractions = to_dense(doublets.layers["human"]).sum(axis=1) / to_dense(doublets.X).sum(axis=1)
    assert (doublets.obs["deep_doublet_status"] == "assigned").all()
    assert np.abs(doublets.obs["deep_doublet_fraction"] - human_fractions).mean() <= 0.03
