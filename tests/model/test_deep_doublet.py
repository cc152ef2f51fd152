"""Prediction with a trained `DeepDoublet`."""

import numpy as np
import pandas as pd
import pytest
from doublet_helpers import PARTNERS
from helpers import ARRAY_TYPES

import scdecneo as sd


def test_network_identifies_the_singlets_of_exact_mixes(trained_model, doublet_adata):
    mixes = sd.pp.simulate_doublets(doublet_adata, "cell_type", PARTNERS, mixing="paper", n_doublets=300, rng=1)
    predictions = trained_model.predict(mixes)
    for column in ("cell_1", "cell_2"):
        assert (predictions[column].astype(str) == mixes.obs[column].astype(str)).mean() > 0.9


def test_network_recovers_the_states_of_held_out_cells(trained_model, doublet_adata):
    doublets = doublet_adata[doublet_adata.obs["cell_type"] == "doublet"]
    matched_states = doublet_adata.obs.loc[trained_model.predict(doublets)["cell_1"], "state"]
    assert np.corrcoef(doublets.obs["state"], matched_states)[0, 1] > 0.8


def test_genes_are_aligned_by_name(trained_model, doublet_adata):
    pd.testing.assert_frame_equal(trained_model.predict(doublet_adata[:, ::-1]), trained_model.predict(doublet_adata))
    gene_mask = ~doublet_adata.var_names.isin(["g3", "g250"])
    zero_filled = doublet_adata.copy()
    zero_filled.X = doublet_adata.X.multiply(gene_mask).tocsr()
    expected = trained_model.predict(zero_filled)
    pd.testing.assert_frame_equal(trained_model.predict(doublet_adata[:, gene_mask]), expected)
    with pytest.raises(ValueError, match=r"Only \d+ of the model's"):
        trained_model.predict(doublet_adata[:, :100])


@pytest.mark.parametrize("array_type", ARRAY_TYPES)
def test_predictions_do_not_depend_on_the_array_type(trained_model, doublet_adata, array_type):
    expected = trained_model.predict(doublet_adata)
    doublet_adata.layers["counts"] = ARRAY_TYPES[array_type](doublet_adata.X)
    pd.testing.assert_frame_equal(trained_model.predict(doublet_adata, layer="counts"), expected)


def test_an_empty_cell_has_no_prediction(trained_model, doublet_adata):
    adata = doublet_adata[-2:].copy()
    adata.X = adata.X.toarray() * [[0], [1]]
    assert trained_model.predict(adata)["cell_1"].isna().tolist() == [True, False]


def test_incompatible_and_untrained_models_are_rejected(trained_model, doublet_adata):
    with pytest.raises(ValueError, match="in this order"):
        sd.tl.deep_doublet(doublet_adata, "cell_type", ["B", "A"], model=trained_model)
    with pytest.raises(ValueError, match="5 of the model's 'A' singlets"):
        sd.tl.deep_doublet(doublet_adata[5:], "cell_type", PARTNERS, model=trained_model)
    untrained_model = sd.model.DeepDoublet(doublet_adata, "cell_type", PARTNERS)
    with pytest.raises(ValueError, match="not trained yet"):
        sd.tl.deep_doublet(doublet_adata, "cell_type", PARTNERS, model=untrained_model)
