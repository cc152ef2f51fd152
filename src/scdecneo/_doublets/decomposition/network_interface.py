"""What the pipelines need from the network. `scdecneo.model` implements it, so that this package needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from ..inputs import CellSelection
from ..profiles import Profiles
from .batches import Fold


class NetworkScorer(Protocol):
    """A trained network."""

    @property
    def history(self) -> list[dict[str, float]]:
        """The metrics of each training epoch."""

    def score_doublets(self, doublets: csr_array) -> list[np.ndarray]:
        """Return each partner's doublets x singlets scores."""


class NetworkTrainer(Protocol):
    """Validated training settings."""

    @property
    def preset(self) -> str:
        """The name of the preset."""

    def train_network(
        self,
        singlets: Sequence[csr_array],
        profiles: Sequence[Profiles],
        rng: np.random.Generator,
        test_fold: Fold | None = None,
    ) -> NetworkScorer:
        """Train a new network on artificial doublets of `singlets`, without exact mixes of the pairs in `test_fold`."""


@dataclass(frozen=True, kw_only=True)
class PretrainedNetwork:
    """The network of the user's model, aligned to the input."""

    scorer: NetworkScorer
    preset: str
    # The selected cells, with the model's singlets in the order of the network's outputs.
    selection: CellSelection
