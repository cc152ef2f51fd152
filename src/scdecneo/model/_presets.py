"""The training settings of each preset."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The settings of one training run. Those in `USER_SETTINGS` are arguments of `DeepDoublet.train`."""

    max_epochs: int
    doublets_per_epoch: int
    batch_size: int
    learning_rate: float
    early_stopping: bool
    # The fraction of the doublets that are Poisson draws from the profiles. The rest are exact mixes.
    poisson_fraction: float
    # Whether each epoch has new doublets.
    resamples_each_epoch: bool
    # Whether the learning rate has a linear warm-up and a cosine decay.
    anneals_learning_rate: bool


USER_SETTINGS = ("max_epochs", "doublets_per_epoch", "batch_size", "learning_rate", "early_stopping")

PRESETS = {
    "default": TrainingConfig(
        max_epochs=12,
        doublets_per_epoch=12_800,
        batch_size=256,
        learning_rate=3e-3,
        early_stopping=True,
        poisson_fraction=0.5,
        resamples_each_epoch=True,
        anneals_learning_rate=True,
    ),
    # The settings of Liao et al. (2024, Genomics & Informatics).
    "paper": TrainingConfig(
        max_epochs=20,
        doublets_per_epoch=400_000,
        batch_size=4096,
        learning_rate=1e-3,
        early_stopping=False,
        poisson_fraction=0.0,
        resamples_each_epoch=False,
        anneals_learning_rate=False,
    ),
}
