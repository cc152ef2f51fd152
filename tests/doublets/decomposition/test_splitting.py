import numpy as np
from doublet_helpers import MARKERS
from helpers import to_dense

import scdecneo as sd


def test_layers_sum_to_the_counts_and_markers_are_assigned_to_their_partner(analyzed_doublets):
    split = sd.get.split_doublets(analyzed_doublets)
    first_counts = to_dense(split.layers["partner_1"])
    second_counts = to_dense(split.layers["partner_2"])
    total_counts = first_counts + second_counts
    np.testing.assert_allclose(total_counts, to_dense(analyzed_doublets[split.obs_names].X), rtol=1e-5)
    first_fractions = first_counts.sum(axis=1) / total_counts.sum(axis=1)
    np.testing.assert_allclose(first_fractions, split.obs["deep_doublet_fraction"], atol=1e-3)
    assert first_counts[:, MARKERS["A"]].sum() > 50 * second_counts[:, MARKERS["A"]].sum()
    assert second_counts[:, MARKERS["B"]].sum() > 50 * first_counts[:, MARKERS["B"]].sum()


def test_splitting_commutes_with_subsetting(analyzed_doublets):
    actual = sd.get.split_doublets(analyzed_doublets[::-2, ::-3])
    expected = sd.get.split_doublets(analyzed_doublets)[actual.obs_names, actual.var_names]
    np.testing.assert_allclose(to_dense(actual.layers["partner_1"]), to_dense(expected.layers["partner_1"]), rtol=1e-5)
