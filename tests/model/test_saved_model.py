import pandas as pd
import pytest
import torch
from doublet_helpers import PARTNERS

import scdecneo as sd


@pytest.fixture
def model_path(trained_model, tmp_path):
    path = tmp_path / "model.pt"
    trained_model.save(path)
    return path


def test_model_round_trips_without_pickled_objects(trained_model, model_path, doublet_adata):
    assert torch.load(model_path, weights_only=True)["format_version"] == 1
    loaded_model = sd.model.DeepDoublet.load(model_path)
    expected = trained_model.predict(doublet_adata)
    pd.testing.assert_frame_equal(loaded_model.predict(doublet_adata), expected, check_exact=True)
    pd.testing.assert_frame_equal(loaded_model.history, trained_model.history)
    with pytest.raises(FileExistsError, match="overwrite"):
        loaded_model.save(model_path)
    loaded_model.save(model_path, overwrite=True)
    assert list(model_path.parent.iterdir()) == [model_path]
    with pytest.raises(ValueError, match="holds no singlets"):
        loaded_model.train()

    reversed_adata = doublet_adata[::-1, ::-1].copy()
    sd.tl.deep_doublet(reversed_adata, "cell_type", PARTNERS, model=model_path)
    table = sd.get.deep_doublet(reversed_adata).dropna()
    assert len(table) > 75
    sd.tl.deep_doublet(doublet_adata, "cell_type", PARTNERS, model=trained_model)
    assert list(table["cell_2"]) == list(sd.get.deep_doublet(doublet_adata).loc[table.index, "cell_2"])


def test_empty_unrelated_and_truncated_files_are_rejected(model_path):
    valid_bytes = model_path.read_bytes()
    for invalid_bytes in (b"", b"gene,cell\n", valid_bytes[: len(valid_bytes) // 2]):
        model_path.write_bytes(invalid_bytes)
        with pytest.raises(ValueError, match="damaged or was not written"):
            sd.model.DeepDoublet.load(model_path)


def test_a_newer_format_version_is_rejected(model_path):
    content = torch.load(model_path, weights_only=True)
    torch.save({**content, "format_version": 99}, model_path)
    with pytest.raises(ValueError, match="Upgrade"):
        sd.model.DeepDoublet.load(model_path)
