import pytest
import torch
from doublet_helpers import PARTNERS, SHORT_TRAINING, simulate_dataset

import scdecneo as sd


@pytest.fixture(scope="session", autouse=True)
def limit_torch_threads():
    """Reset the OpenMP thread count, which scanpy's numba kernels raise. Training is much slower if oversubscribed."""
    torch.set_num_threads(1)


@pytest.fixture
def doublet_adata():
    return simulate_dataset()


@pytest.fixture(scope="session")
def trained_model():
    """A model trained on the singlets of `doublet_adata`. Shared: do not modify it."""
    model = sd.model.DeepDoublet(simulate_dataset(), "cell_type", PARTNERS)
    return model.train(**{**SHORT_TRAINING, "max_epochs": 6, "doublets_per_epoch": 5120})
