import numpy as np
import pytest
from doublet_helpers import SEEDS, to_csr
from hypothesis import given

from scdecneo._stats.counts import compute_residual_squares, estimate_reads_per_molecule


@given(SEEDS)
def test_residual_squares_match_the_dense_formula(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(1, (9, 7))
    depths = rng.uniform(1, 9, 9)
    rates = rng.random(7)
    expected = ((counts - np.outer(depths, rates)) ** 2).sum(axis=0)
    np.testing.assert_allclose(compute_residual_squares(to_csr(counts), depths, rates), expected, rtol=1e-5)


def test_reads_per_molecule_of_umi_counts_and_of_amplified_reads():
    rng = np.random.default_rng(0)
    molecules = rng.poisson(rng.lognormal(-2, 1.5, 2000), (100, 2000))
    assert estimate_reads_per_molecule(to_csr(molecules)) == 1
    assert estimate_reads_per_molecule(to_csr(rng.poisson(40 * molecules))) == pytest.approx(41, rel=0.15)
