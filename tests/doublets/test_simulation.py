import numpy as np
import pytest
from doublet_helpers import PARTNERS, SEEDS
from helpers import to_dense
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import scdecneo as sd
from scdecneo._doublets.simulation import draw_paper_weights, draw_singlet_indices


def simulate_doublets(adata, **options):
    return sd.pp.simulate_doublets(adata, "cell_type", PARTNERS, n_doublets=150, **options)


def get_source_counts(adata, doublets):
    """Return the counts of the first and of the second singlet of each of the `doublets`."""
    return [to_dense(adata.X[adata.obs_names.get_indexer(doublets.obs[column])]) for column in ("cell_1", "cell_2")]


def test_paper_weights_are_uniform_on_multiples_of_one_tenth():
    weights = draw_paper_weights(9000, 2, np.random.default_rng(0))
    values, frequencies = np.unique(weights[:, 0], return_counts=True)
    np.testing.assert_allclose(values, np.arange(1, 10) / 10)
    assert stats.chisquare(frequencies).pvalue > 0.01
    triplet_weights = draw_paper_weights(100, 3, np.random.default_rng(0))
    np.testing.assert_allclose(triplet_weights.sum(axis=1), 1)
    assert triplet_weights.min() > 0


@given(SEEDS, st.integers(1, 40), st.integers(1, 90))
def test_singlet_usage_is_balanced(seed, singlet_count, doublet_count):
    singlet_indices = draw_singlet_indices([singlet_count, 3], doublet_count, np.random.default_rng(seed))
    assert np.ptp(np.bincount(singlet_indices[:, 0], minlength=singlet_count)) <= 1


def test_paper_mixing_is_the_weighted_average(doublet_adata):
    doublets = simulate_doublets(doublet_adata, mixing="paper")
    first_counts, second_counts = get_source_counts(doublet_adata, doublets)
    counts = to_dense(doublets.X)
    weights = doublets.obs[["weight_1"]].to_numpy()
    np.testing.assert_allclose(counts, weights * first_counts + (1 - weights) * second_counts, rtol=1e-5)
    expected_fractions = (weights * first_counts).sum(axis=1) / counts.sum(axis=1)
    np.testing.assert_allclose(doublets.obs["fraction"], expected_fractions, rtol=1e-5)


def test_sums_are_binomially_thinned_and_paired_within_samples(doublet_adata):
    doublets = simulate_doublets(doublet_adata)
    source_totals = sum(get_source_counts(doublet_adata, doublets))
    counts = to_dense(doublets.X)
    assert (counts <= source_totals).all()
    assert counts.sum() / source_totals.sum() == pytest.approx(0.8, abs=0.005)
    assert ((counts - 0.8 * source_totals) ** 2).sum() / source_totals.sum() == pytest.approx(0.8 * 0.2, rel=0.05)
    for column in ("cell_1", "cell_2"):
        assert list(doublet_adata.obs.loc[doublets.obs[column], "sample"]) == list(doublets.obs["sample"])


def test_complete_capture_gives_exact_sums(doublet_adata):
    doublets = simulate_doublets(doublet_adata, capture=1)
    np.testing.assert_array_equal(to_dense(doublets.X), sum(get_source_counts(doublet_adata, doublets)))


def test_partners_from_disjoint_samples(doublet_adata):
    doublet_adata.obs["sample"] = doublet_adata.obs["cell_type"]
    assert "sample" not in simulate_doublets(doublet_adata).obs
    with pytest.raises(ValueError, match="sample_key=False"):
        simulate_doublets(doublet_adata, sample_key="sample")


@pytest.mark.parametrize(
    ("name", "value"), [("capture", 0), ("mixing", "mean"), ("n_doublets", 0), ("n_doublets", 10**9)]
)
def test_invalid_arguments_are_rejected(doublet_adata, name, value):
    with pytest.raises(ValueError, match=name):
        sd.pp.simulate_doublets(doublet_adata, "cell_type", PARTNERS, **{name: value})
