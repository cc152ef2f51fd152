import os
import random
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from doublet_helpers import PARTNERS, SHORT_TRAINING, simulate_dataset
from lightning import Callback
from lightning.pytorch.plugins import TorchCheckpointIO

import scdecneo as sd


def create_model(adata, **options):
    return sd.model.DeepDoublet(adata, "cell_type", PARTNERS, **options)


def get_global_rng_states():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002


def test_training_under_slurm_merges_a_last_batch_of_one_and_writes_nothing(
    doublet_adata, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    steps = []

    class StepRecorder(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_index):
            steps.append((trainer.world_size, trainer.num_devices, len(batch[0])))

    create_model(doublet_adata).train(
        max_epochs=1, doublets_per_epoch=65, batch_size=32, callbacks=[StepRecorder()], enable_progress_bar=False
    )
    assert steps == [(1, 1, 32), (1, 1, 33)]
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_slurm_checkpoints_are_ignored_with_custom_plugins(doublet_adata, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "0"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("checkpoint of another job")
    assert len(create_model(doublet_adata).train(**SHORT_TRAINING, plugins=TorchCheckpointIO()).history) == 2
    assert os.environ["SLURM_NTASKS"] == "4"


def test_training_is_deterministic_and_global_rngs_are_unchanged(doublet_adata):
    def run_network(**options):
        adata = sd.tl.deep_doublet(
            doublet_adata, "cell_type", PARTNERS, train_kwargs=SHORT_TRAINING, copy=True, **options
        )
        return sd.get.deep_doublet(adata)

    initial_states = get_global_rng_states()
    expected = run_network(n_jobs=1)
    pd.testing.assert_frame_equal(run_network(n_jobs=2), expected, check_exact=True)
    assert not run_network(rng=1).equals(expected)
    assert get_global_rng_states() == initial_states


def test_keyboard_interrupt_writes_no_result_and_restores_the_signal_handler(doublet_adata):
    class InterruptCallback(Callback):
        def on_train_batch_end(self, *_):
            raise KeyboardInterrupt

    original_handler = signal.getsignal(signal.SIGINT)
    original_columns = list(doublet_adata.obs)
    model = create_model(doublet_adata)
    with pytest.raises(KeyboardInterrupt):
        sd.tl.deep_doublet(doublet_adata, "cell_type", PARTNERS, train_kwargs={"callbacks": InterruptCallback()})
    with pytest.raises(KeyboardInterrupt):
        model.train(callbacks=InterruptCallback())
    assert list(doublet_adata.obs) == original_columns
    assert not doublet_adata.uns
    assert signal.getsignal(signal.SIGINT) == original_handler
    assert "untrained" in repr(model)


def test_sigterm_exits_with_a_failure_code(doublet_adata):
    class SigtermCallback(Callback):
        def on_train_batch_end(self, *_):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit) as exit_info:
        sd.tl.deep_doublet(doublet_adata, partners=PARTNERS, train_kwargs={"callbacks": SigtermCallback()})
    assert exit_info.value.code == 128 + signal.SIGTERM
    assert not doublet_adata.uns


def test_early_stopping(doublet_adata):
    class ZeroWeightsCallback(Callback):
        def on_validation_start(self, trainer, module):
            for weights in module.parameters():
                weights.data.zero_()

    options = {**SHORT_TRAINING, "max_epochs": 7, "doublets_per_epoch": 128, "callbacks": [ZeroWeightsCallback()]}
    assert len(create_model(doublet_adata).train(**options).history) == 4
    assert len(create_model(doublet_adata).train(**options, early_stopping=False).history) == 7


def test_paper_preset_has_the_published_layers_and_a_fixed_training_set(doublet_adata, tmp_path):
    batch_counts = []

    class BatchRecorder(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_index):
            batch_counts.append(batch[0])

    model = create_model(doublet_adata, preset="paper")
    model.train(max_epochs=2, doublets_per_epoch=64, callbacks=[BatchRecorder()])
    assert torch.equal(*batch_counts)
    path = tmp_path / "paper.pt"
    model.save(path)
    weights = torch.load(path, weights_only=True)["weights"]
    assert [len(tensor) for tensor in weights.values() if tensor.ndim == 2] == [2048, 1024, 512, 100] * 2
    pd.testing.assert_frame_equal(sd.model.DeepDoublet.load(path).predict(doublet_adata), model.predict(doublet_adata))


def test_three_partners_and_training_curves():
    adata = simulate_dataset(doublets=[("A+B+C", 10)])
    sd.tl.deep_doublet(adata, "cell_type", ["A", "B", "C"], train_kwargs=SHORT_TRAINING)
    assert set(adata.obs.loc[sd.get.deep_doublet(adata)["cell_3"].dropna(), "cell_type"]) == {"C"}
    assert [len(ax.lines) for ax in sd.pl.training_curves(adata).axes] == [2, 3]


@pytest.mark.parametrize(("name", "value"), [("batch_size", 1), ("max_epochs", 0), ("learning_rate", -1)])
def test_invalid_arguments_are_rejected(doublet_adata, name, value):
    with pytest.raises(ValueError, match=name):
        create_model(doublet_adata).train(**{name: value})


@pytest.mark.parametrize("options", [{"precision": "bf16-true"}, {"precision": "bf16-mixed", "gradient_clip_val": 1.0}])
def test_training_and_prediction_in_bfloat16(doublet_adata, options):
    model = create_model(doublet_adata).train(**SHORT_TRAINING, **options)
    assert model.history["validation_loss"].is_monotonic_decreasing
    assert model.predict(doublet_adata)["score_1"].between(0, 1).all()
