import numpy as np
from scipy import special

from scdecneo._doublets.genes.parameters import DoubletGeneThresholds
from scdecneo._doublets.genes.subtypes import fit_tilt


def test_tilt_is_recovered_despite_attenuation_by_matching_error():
    rng = np.random.default_rng(0)
    singlet_states = rng.normal(size=(600, 2))
    observed_states = rng.normal([0.8, 0], 1, (1500, 2)) + rng.normal(0, 1.2, (1500, 2))
    squared_distances = ((observed_states[:, None] - singlet_states) ** 2).sum(axis=2)
    scores = special.softmax(-squared_distances / (2 * 1.2**2), axis=1)
    assert (scores @ singlet_states)[:, 0].mean() < 0.45
    tilt = fit_tilt([scores], [singlet_states], DoubletGeneThresholds().tilt_ridge)
    np.testing.assert_allclose(tilt, [0.8, 0], atol=0.17)
