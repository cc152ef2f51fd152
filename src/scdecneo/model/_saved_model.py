"""The file format of `DeepDoublet.save`: one dictionary of tensors and plain values.

No key changes within a `FORMAT_VERSION`. The keys are declared here, so they do not depend on names in the code.
"""

import io
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated

import torch
from torch import Tensor

from .._io.atomic import write_file_atomically
from .._io.schema import Stored, dump_record, load_record
from ._networks import Network

FORMAT = "scdecneo.DeepDoublet"
FORMAT_VERSION = 1

# The stored name of each submodule and buffer in `_networks`. A key of ``weights`` is a dotted path of these names and
# of layer indices, which may end in one of torch's names, as in ``heads.0.gaussian.2.bias``.
WEIGHT_KEY_BY_ATTRIBUTE = {
    # PaperNetwork
    "perceptrons": "partners",
    # StateNetwork
    "expression_mean": "level_mean",
    "expression_scale": "level_scale",
    "detection_mean": "detected_mean",
    "detection_scale": "detected_scale",
    "expression_encoder": "levels",
    "detection_encoder": "detected",
    "heads": "heads",
    # _PartnerHead
    "states": "states",
    "state_predictor": "gaussian",
    "singlet_classifier": "identity",
}
_ATTRIBUTE_BY_WEIGHT_KEY = {key: attribute for attribute, key in WEIGHT_KEY_BY_ATTRIBUTE.items()}


@dataclass(frozen=True, kw_only=True)
class SavedModel:
    """The entries of the file besides ``format`` and ``format_version``."""

    preset: Annotated[str, Stored("preset")]
    partners: Annotated[list[str], Stored("partners")]
    # Each partner's cell names, in the order of the network's outputs.
    singlet_names: Annotated[list[list[str]], Stored("singlets")]
    # In the order of the network's inputs.
    gene_names: Annotated[list[str], Stored("genes")]
    # The number of state dimensions of each partner.
    ranks: Annotated[list[int], Stored("ranks")]
    history: Annotated[list[dict[str, float]], Stored("history")]
    # As `export_weights` returns them.
    weights: Annotated[dict[str, Tensor], Stored("weights")]


def export_weights(network: Network) -> dict[str, Tensor]:
    """Return the parameters and buffers of `network` under their stored keys."""
    return _translate_keys(network.state_dict(), WEIGHT_KEY_BY_ATTRIBUTE)


def import_weights(network: Network, weights: Mapping[str, Tensor]) -> None:
    """Copy `weights`, which have the stored keys, into `network`."""
    network.load_state_dict(_translate_keys(weights, _ATTRIBUTE_BY_WEIGHT_KEY))


def write_model(model: SavedModel, path: Path) -> None:
    """Write `model` to `path` atomically."""
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, "format_version": FORMAT_VERSION} | dump_record(model), buffer)
    write_file_atomically(path, buffer.getvalue())


def read_model(path: str | PathLike[str]) -> SavedModel:
    """Read the file at `path`, without running any code in it."""
    with Path(path).expanduser().open("rb") as file:
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError:
            content = None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{path} is damaged or was not written by `DeepDoublet.save`. Train and save the model again.")
    if content["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {content['format_version']}, and this scdecneo reads up to "
            f"{FORMAT_VERSION}. Upgrade scdecneo."
        )
    return load_record(SavedModel, content)


def _translate_keys(weights: Mapping[str, Tensor], new_names: Mapping[str, str]) -> dict[str, Tensor]:
    """Replace each component of each dotted key that is in `new_names`."""
    translated = {}
    for key, tensor in weights.items():
        components = [new_names.get(name, name) for name in key.split(".")]
        translated[".".join(components)] = tensor
    return translated
