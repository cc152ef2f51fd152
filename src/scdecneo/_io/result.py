"""What every kind of result declares."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

import pandas as pd
from anndata import AnnData
from mudata import MuData

from .. import _log
from .._checks import require_choice
from . import store
from .modalities import get_modalities, select_rna_modalities
from .schema import Stored, dump_record, load_record

type Tables = Mapping[str, pd.DataFrame | Callable[[], pd.DataFrame]]


@dataclass(frozen=True, kw_only=True)
class Result:
    """The result of one function. Its fields that are declared as `Stored` are the entries of ``.uns[key]``."""

    # The function that makes it.
    kind: ClassVar[str]

    params: Annotated[dict[str, Any], Stored("params")] = field(default_factory=dict)

    @classmethod
    def load(cls, adata: AnnData, key: str) -> Self:
        """Read a stored result. It does not look at the data, which may have been subset since."""
        return cls.from_stored(store.read_result(adata, key, cls.kind))

    @classmethod
    def load_each(cls, data: AnnData | MuData, key: str) -> dict[str, Self]:
        """Read the result of each modality that has one."""
        adatas = get_modalities(data)
        analyzed_names = [name for name, adata in adatas.items() if store.get_kind(adata, key) == cls.kind]
        return {name: cls.load(adatas[name], key) for name in analyzed_names or select_rna_modalities(data)}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        """Build the result from its entries."""
        return load_record(cls, stored)

    def to_stored(self) -> dict[str, Any]:
        """Return the entries."""
        return dump_record(self)

    @classmethod
    def iter_stored_results(cls, data: AnnData | MuData) -> Iterator[tuple[str, Any, str]]:
        """Yield the modality, object and key of each result of this kind that is up to date."""
        for modality, adata in get_modalities(data).items():
            for key in store.list_keys(adata, cls.kind):
                store.require_intact(adata, key)
                if not cls.matches_schema(adata.uns[key]):
                    continue
                if store.is_stale(adata, key):
                    _log.warning(f"{key!r} describes an earlier result and is left out")
                else:
                    yield modality, adata, key

    @classmethod
    def matches_schema(cls, stored: Mapping[str, Any]) -> bool:
        """Tell whether this class reads a result of its function, which may store several forms."""
        return True

    @classmethod
    def list_slots(cls, key: str) -> dict[str, list[str]]:
        """Name everything outside `.uns` that it may write, as in ``{"obs": [key]}``."""
        return {}

    @classmethod
    def owns_slots(cls, adata: AnnData, key: str) -> bool:
        """Tell whether the entries of `list_slots` are this kind's although `.uns` is gone, as after `concat`."""
        is_present = [
            name in list(getattr(adata, slot).keys()) for slot, names in cls.list_slots(key).items() for name in names
        ]
        return len(is_present) > 1 and all(is_present)

    def get_tables(self) -> Tables:
        """Return the tables, or functions that make them."""
        return {}

    def get_table(self, name: str) -> pd.DataFrame:
        """Return a copy of one table."""
        require_choice("table", name, self.get_tables())
        table = self.get_tables()[name]
        return table() if callable(table) else table.copy()

    @property
    def n_donors(self) -> int | None:
        """How many donors the cells are from, if that is known."""
        return self.params.get("n_donors")
