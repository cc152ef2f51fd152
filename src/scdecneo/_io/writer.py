"""The one way in which a result enters the user's object."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from .. import _log
from .._text import format_argument
from . import store
from .copying import copy_data, detach_view
from .exclusions import Exclusions
from .input import Input
from .migrations import FORMAT_VERSION
from .modalities import get_modalities, select_modality
from .result import Result


class Output(NamedTuple):
    """What a pipeline returns for one modality."""

    result: Result
    # The input, if the pipeline read the matrix, and what it left out of that.
    inputs: Input | None = None
    exclusions: Exclusions | None = None
    # Values for the slots besides `.uns`, as in ``{"obs": {name: values}}``.
    slots: Mapping[str, Mapping[str, Any]] = {}

    def describe_exclusions(self) -> list[str]:
        """Return a phrase for each kind of thing that was left out or not tested."""
        counts = {} if self.inputs is None else self.inputs.exclusion_counts
        if self.exclusions is not None:
            counts |= self.exclusions.counts
        return [f"{count:,} {description}" for description, count in counts.items()]


class _SlotEntry(NamedTuple):
    """An entry such as ``.obs[name]``."""

    slot: str
    name: str


@dataclass(frozen=True)
class ResultWriter:
    """Writes a result of one `kind` under `key`. It is made before the work, so that a clash is found early.

    `source` is the key of the result that this one is derived from.
    """

    data: Any
    key: str
    kind: type[Result]
    copy: bool = False
    source: str | None = None

    def __post_init__(self) -> None:
        if store.validate_key(self.key) == self.source:
            raise ValueError(
                f"{format_argument('key_added', self.key)} would replace the result that this reads. "
                "Choose another key."
            )
        for adata in get_modalities(self.data).values():
            clashes = [] if self._owns_slots(adata) else self._list_present_entries(adata)
            if self.key in adata.uns and store.get_kind(adata, self.key) != self.kind.kind:
                clashes.insert(0, _SlotEntry("uns", self.key))
            if clashes:
                raise ValueError(
                    f"`.{clashes[0].slot}[{clashes[0].name!r}]` holds something else, which this would overwrite. "
                    f"Rename or delete it, or store the result under another {format_argument('key_added')}."
                )

    def write_result(self, output: Output, format_headline: Callable[[Result], str]) -> Any:
        """Store `output` and log its headline. Return the copy, or None."""
        return self.write_results({select_modality(self.data, self.source): output}, format_headline)

    def write_results(self, outputs: Mapping[str, Output], format_headline: Callable[[Result], str]) -> Any:
        """Store an output in each of some modalities, all or none, and log their headlines."""
        entries = {modality: self._build_entries(modality, output) for modality, output in outputs.items()}
        data = copy_data(self.data) if self.copy else detach_view(self.data)
        for modality, output in outputs.items():
            adata = detach_view(get_modalities(data)[modality])
            self._write_slots(adata, output.slots)
            adata.uns[self.key] = entries[modality]
        for modality, output in outputs.items():
            title = f"{self.kind.kind} in {modality}" if modality else self.kind.kind
            line = f"{title}: {format_headline(output.result)}"
            if output.inputs is None:
                _log.info(line)
            else:
                _log.summary(f"{line} [{_format_summary(output, output.inputs)}]")
        return data if self.copy else None

    def _owns_slots(self, adata: AnnData) -> bool:
        return store.get_kind(adata, self.key) == self.kind.kind or self.kind.owns_slots(adata, self.key)

    def _list_present_entries(self, adata: AnnData) -> list[_SlotEntry]:
        """Return the entries outside `.uns` that this kind may write and that exist."""
        return [
            _SlotEntry(slot, name)
            for slot, names in self.kind.list_slots(self.key).items()
            for name in names
            if name in list(getattr(adata, slot).keys())
        ]

    def _build_entries(self, modality: str, output: Output) -> dict[str, Any]:
        entries: dict[str, Any] = output.result.to_stored() | {"kind": self.kind.kind, "format_version": FORMAT_VERSION}
        entries["params"] = entries["params"] | {"left_out": output.describe_exclusions() or None}
        if self.source is not None:
            source_id = store.get_id(get_modalities(self.data)[modality], self.source)
            entries["source"] = {"key": self.source, "id": source_id}
        return store.add_checksums(store.to_storable(entries))

    def _write_slots(self, adata: AnnData, slots: Mapping[str, Mapping[str, Any]]) -> None:
        """Write `slots`, and delete the entries of an earlier run that they do not replace."""
        for slot, name in self._list_present_entries(adata):
            if name not in slots.get(slot, ()):
                del getattr(adata, slot)[name]
        for slot, values in slots.items():
            container = getattr(adata, slot)
            is_lazy_frame = hasattr(container, "index_dim")
            for name, value in values.items():
                container[name] = (container.index_dim, np.asarray(value)) if is_lazy_frame else value


def _format_summary(output: Output, inputs: Input) -> str:
    """Return one line on what was resolved and what was left out."""
    choices = inputs.choices
    choices |= {
        topic: output.result.params[topic]
        for topic in ("model", "sections", "contacts")
        if output.result.params.get(topic)
    }
    if exclusions := output.describe_exclusions():
        choices["left out"] = ", ".join(exclusions)
    return "; ".join(f"{topic}: {choice}" for topic, choice in choices.items())
