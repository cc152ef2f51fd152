import numpy as np
import pytest
from doublet_helpers import PARTNERS, SEEDS, SHORT_TRAINING
from helpers import to_dense
from hypothesis import given
from sklearn.metrics import multilabel_confusion_matrix

import scdecneo as sd
from scdecneo._doublets.decomposition.evaluation import compute_error_rates


@given(SEEDS)
def test_error_rates_match_confusion_matrices(seed):
    rng = np.random.default_rng(seed)
    truth = np.arange(60) % 6
    predictions = np.where(rng.random(60) < 0.6, truth, rng.integers(6, size=60))
    tn, fp, fn, tp = multilabel_confusion_matrix(truth, predictions).reshape(-1, 4).T
    expected = {"accuracy": tp.sum() / 60, "fpr": np.mean(fp / (fp + tn)), "fnr": np.mean(fn / (fn + tp))}
    assert compute_error_rates(truth, predictions, 6) == pytest.approx(expected)


def test_a_partner_with_low_depth_has_lower_scores(doublet_adata):
    counts = to_dense(doublet_adata.X)
    is_downsampled = (doublet_adata.obs["cell_type"] == "B").to_numpy()
    counts[is_downsampled] = np.random.default_rng(0).binomial(counts[is_downsampled].astype(int), 0.03)
    doublet_adata.X = counts
    methods = ["likelihood", "logistic", "naive_bayes"]
    sd.tl.evaluate_doublets(doublet_adata, "cell_type", PARTNERS, methods=methods, n_folds=2)
    table = sd.get.evaluate_doublets(doublet_adata).set_index(["method", "partner"])
    assert table.loc[("logistic", "A"), "accuracy"] > 0.9
    assert table.loc[("naive_bayes", "A"), "accuracy"] > 0.9 > table.loc[("naive_bayes", "B"), "accuracy"]
    assert table.loc[("likelihood", "A"), "state_recovery"] > table.loc[("likelihood", "B"), "state_recovery"] + 0.2
    assert len(sd.get.evaluate_doublets(doublet_adata, per_fold=True)) == 12


def test_accuracy_of_the_network(doublet_adata):
    train_kwargs = {**SHORT_TRAINING, "doublets_per_epoch": 5120}
    sd.tl.evaluate_doublets(
        doublet_adata, "cell_type", PARTNERS, methods="network", n_folds=2, train_kwargs=train_kwargs
    )
    assert sd.get.evaluate_doublets(doublet_adata)["accuracy"].min() > 0.7


@pytest.mark.parametrize(("name", "value"), [("methods", "svm"), ("methods", []), ("n_folds", 1), ("max_cells", 2)])
def test_invalid_arguments_are_rejected(doublet_adata, name, value):
    with pytest.raises(ValueError, match=name):
        sd.tl.evaluate_doublets(doublet_adata, "cell_type", PARTNERS, **{name: value})
