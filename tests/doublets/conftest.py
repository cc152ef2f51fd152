import pytest
from doublet_helpers import PARTNERS, make_fold_changes, run_decomposition, simulate_dataset

import scdecneo as sd


@pytest.fixture
def doublet_adata():
    """Singlets of four types and 80 doublets of A and B, without an effect of contact."""
    return simulate_dataset()


@pytest.fixture(scope="session")
def _decomposed_doublets():
    return run_decomposition(simulate_dataset())


@pytest.fixture
def decomposed_doublets(_decomposed_doublets):
    """`doublet_adata` after `tl.deep_doublet`."""
    return _decomposed_doublets.copy()


@pytest.fixture(scope="session")
def _analyzed_doublets():
    fold_changes = {"A": make_fold_changes([0, 1, 2], 3), "B": make_fold_changes([40, 41], 3)}
    adata = run_decomposition(simulate_dataset(fold_changes=fold_changes))
    sd.tl.neighbor_genes(adata)
    sd.tl.neighbor_genes(adata, method="selection", key_added="by_selection")
    sd.tl.doublet_pairs(adata, "cell_type")
    sd.tl.evaluate_doublets(adata, "cell_type", PARTNERS, methods=["likelihood", "naive_bayes"], n_folds=2)
    adata.obsm["X_pca"] = adata.X[:, [0, 40]].toarray()
    return adata


@pytest.fixture
def analyzed_doublets(_analyzed_doublets):
    """Doublets in which contact triples g0-g2 in A and g40-g41 in B, with the result of every doublet analysis."""
    return _analyzed_doublets.copy()
