"""The test of a gene in one cell type against all others."""

import numpy as np
import pytest

from scdecneo._communication.markers import compute_marker_pvalues


def compute_sums(values):
    return np.stack([(values > 0).sum(axis=1), values.sum(axis=1), (values**2).sum(axis=1)], axis=-1)


@pytest.mark.parametrize("donor_count", [1, 5])
def test_pvalues_are_calibrated_and_a_marker_of_one_donor_is_not_significant(donor_count):
    rng = np.random.default_rng(0)
    values = rng.poisson(rng.lognormal(-1, 1, 4000) * rng.gamma(1, 1, (donor_count, 200, 4000))).astype(float)
    values[0, :30, 0] += 10
    values[:, :30, 1] += 2
    cell_counts = np.tile([[30], [170]], donor_count)
    pvalues = compute_marker_pvalues(compute_sums(values[:, :30]), compute_sums(values[:, 30:]), *cell_counts)
    assert (pvalues < 0.05).mean() < 0.06
    assert (pvalues < 0.001).mean() < 0.003
    assert (pvalues[:2] < 1e-3).tolist() == [donor_count == 1, True]
