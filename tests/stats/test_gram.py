import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scdecneo._stats.gram import add_gram, symmetrize_triangle

rngs = st.integers(0, 10_000).map(np.random.default_rng)


@given(rng=rngs)
def test_gram_matrix_accumulates_over_blocks(rng):
    rows = rng.normal(size=(50, 7))
    gram = np.zeros((7, 7), dtype=np.float32)
    for block in np.split(rows, [0, 11, 12]):
        add_gram(gram, block)
    np.testing.assert_allclose(symmetrize_triangle(gram), rows.T @ rows, atol=1e-4)
