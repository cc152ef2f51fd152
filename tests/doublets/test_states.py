import numpy as np
import pytest

from scdecneo._doublets.states import compute_state_recovery


def test_state_recovery_is_the_mean_correlation_of_five_components():
    true_states, noise = np.random.default_rng(0).normal(size=(2, 50, 8))
    estimated_states = true_states + noise
    expected = np.mean([np.corrcoef(true_states[:, index], estimated_states[:, index])[0, 1] for index in range(5)])
    assert compute_state_recovery(true_states, estimated_states) == pytest.approx(expected)
