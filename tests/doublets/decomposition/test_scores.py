import numpy as np
from doublet_helpers import CellSimulator, to_csr
from scipy import special

from scdecneo._doublets.decomposition.matching import score_singlets
from scdecneo._doublets.decomposition.scores import SparseScores
from scdecneo._doublets.profiles import Profiles


def test_scores_are_the_multinomial_posterior():
    simulator = CellSimulator()
    profiles = Profiles.fit(to_csr(simulator.draw_counts("A", 60)))
    rates = np.exp(profiles.intercept + profiles.coordinates.astype(float) @ profiles.loadings.T)
    np.testing.assert_allclose(rates.sum(axis=1), 1, rtol=1e-4)
    query_counts = simulator.draw_counts("A", 5)
    expected = special.softmax(query_counts @ np.log(rates).T, axis=1)
    np.testing.assert_allclose(score_singlets(to_csr(query_counts), profiles), expected, atol=1e-3)


def test_sparse_scores_retain_the_best_singlet_and_the_total_usage():
    scores = np.random.default_rng(0).dirichlet(np.full(4000, 50), 6)
    scores[0] = 0
    scores[0, 7] = 1
    blocks = [SparseScores.from_dense(block) for block in (scores[:2], scores[2:2], scores[2:])]
    sparse_scores = SparseScores.concatenate(blocks)
    assert sparse_scores.matrix.nnz == 6
    np.testing.assert_array_equal(sparse_scores.best_singlets, scores.argmax(axis=1))
    np.testing.assert_allclose(sparse_scores.usage, scores.sum(axis=0))
