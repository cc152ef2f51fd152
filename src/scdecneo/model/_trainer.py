"""Run Lightning with a library's defaults: one device, no files, no log output, and standard signal handling."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from .. import _log
from .._checks import ensure_list
from ._module import BatchLoader, DoubletModule

# Early stopping ends the training after this many epochs without a lower validation loss.
_MAX_EPOCHS_WITHOUT_IMPROVEMENT = 3
_LOGGER_NAMES = ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.rank_zero", "lightning.pytorch")


class _ProgressCallback(Callback):
    """Updates one tqdm bar over all epochs."""

    def __init__(self, progress_bar: Any) -> None:
        self.progress_bar = progress_bar

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        self.progress_bar.total = trainer.estimated_stepping_batches

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.progress_bar.update()


def run_trainer(
    module: DoubletModule, training_loader: BatchLoader, validation_loader: BatchLoader, options: Mapping[str, Any]
) -> None:
    """Train `module`. `options` are arguments of Lightning's ``Trainer``, and override the defaults here."""
    arguments: dict[str, Any] = {
        "accelerator": "auto",
        "devices": 1,
        "max_epochs": module.config.max_epochs,
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        **options,
    }
    progress_options: dict[str, Any] = {} if arguments.pop("enable_progress_bar", True) else {"disable": True}
    callbacks = ensure_list(arguments.pop("callbacks", None) or [])
    if module.config.early_stopping:
        callbacks.append(EarlyStopping("validation_loss", patience=_MAX_EPOCHS_WITHOUT_IMPROVEMENT, strict=False))
    plugins = ensure_list(arguments.pop("plugins", None) or [])
    has_cluster_plugin = any(isinstance(plugin, ClusterEnvironment) for plugin in plugins)
    if not has_cluster_plugin:
        # Without this plugin, a job scheduler's environment variables make Lightning wait for other tasks.
        plugins.append(LightningEnvironment())

    with (
        _suppress_lightning_output(),
        nullcontext() if has_cluster_plugin else _hide_slurm_environment(),
        _log.create_progress_bar(desc="Training", unit="batch", **progress_options) as progress_bar,
    ):
        callbacks.append(_ProgressCallback(progress_bar))
        trainer = Trainer(**arguments, plugins=plugins, callbacks=callbacks, enable_progress_bar=False)
        _fit_module(trainer, module, training_loader, validation_loader)


def _fit_module(
    trainer: Trainer, module: DoubletModule, training_loader: BatchLoader, validation_loader: BatchLoader
) -> None:
    """Call `trainer.fit`. SIGINT raises `KeyboardInterrupt`, and SIGTERM exits with a nonzero status."""
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit(module, training_loader, validation_loader)
    except SystemExit as exit_request:
        # On SIGINT, Lightning ignores further ones and exits, which would end a notebook's kernel.
        if isinstance(exit_request.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        if not trainer.received_sigterm:
            raise
    finally:
        if signal.getsignal(signal.SIGINT) is not interrupt_handler:
            signal.signal(signal.SIGINT, interrupt_handler)
    if trainer.received_sigterm:
        # Lightning would exit with status 0, which a job scheduler reads as success.
        raise SystemExit(128 + signal.SIGTERM)


@contextmanager
def _suppress_lightning_output() -> Iterator[None]:
    previous_levels = {logger: logger.level for logger in map(logging.getLogger, _LOGGER_NAMES)}
    try:
        for logger in previous_levels:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
            yield
    finally:
        for logger, level in previous_levels.items():
            logger.setLevel(level)


@contextmanager
def _hide_slurm_environment() -> Iterator[None]:
    """Unset ``SLURM_NTASKS``, with which Lightning resumes any ``hpc_ckpt_*.ckpt`` in the working directory."""
    task_count = os.environ.pop("SLURM_NTASKS", None)
    try:
        yield
    finally:
        if task_count is not None:
            os.environ["SLURM_NTASKS"] = task_count
