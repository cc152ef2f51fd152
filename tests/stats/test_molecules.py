import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from scdecneo._stats.molecules import SIZE, STEP, compute_depth_statistics

rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@given(rng=rngs)
def test_library_size_is_invariant_to_normalization(rng):
    counts = rng.poisson(1.0, (5, 300))
    scale_factors = rng.lognormal(0, 1, (5, 1))
    depths = compute_depth_statistics(sparse.csr_array(np.log1p(counts * scale_factors), dtype=np.float32), 1.0)
    np.testing.assert_allclose(depths[:, STEP], scale_factors[:, 0], rtol=1e-4)
    np.testing.assert_allclose(depths[:, SIZE], counts.sum(axis=1), rtol=1e-4)
