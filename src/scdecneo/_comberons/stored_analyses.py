"""Results that hold several comberon analyses, and the selection of one of them by `group=`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd
from anndata import AnnData
from mudata import MuData

from .. import _log
from .._checks import ensure_list, suggest_names
from .._io import store
from .._io.cells import Label
from .._io.modalities import get_modalities, select_adata, select_rna_modalities
from .._io.result import Result
from .._io.schema import load_record
from .._text import format_argument, format_names
from .result import Comberons

# The value of `group=` in functions that read a result: the name of an analysis, or some parts of that name.
type AnalysisSelector = Label | Iterable[Label] | None

# The kinds of result that hold comberon analyses.
KINDS_WITH_ANALYSES = ("comberons", "compare_groups", "communication")


def format_analysis_name(*parts: str) -> str:
    """Return the name of an analysis from its `parts`: the cell type, and a condition or gene list if it has one."""
    return " | ".join(parts)


@dataclass(frozen=True, kw_only=True)
class MultiAnalysisResult(Result):
    """A result that stores comberon analyses, by name."""

    analyses: dict[str, Comberons] = field(default_factory=dict)

    def to_stored(self) -> dict[str, Any]:
        # The keys are indices, as a name may contain "/", which h5ad and zarr do not allow in a key.
        stored_analyses = {}
        for index, (name, analysis) in enumerate(self.analyses.items()):
            stored_analyses[str(index)] = analysis.to_stored() | {"name": name}
        return super().to_stored() | {"analyses": stored_analyses}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return load_record(cls, stored, analyses=_deserialize_analyses(stored))


def _deserialize_analyses(stored: Mapping[str, Any]) -> dict[str, Comberons]:
    """Return the analyses among the `stored` entries of a result, by name and in their original order."""
    stored_analyses = stored.get("analyses", {})
    analyses = {}
    for index in sorted(stored_analyses, key=int):
        entries = stored_analyses[index]
        analyses[str(entries["name"])] = Comberons.from_stored(entries)
    return analyses


def resolve_analysis_name(names: Iterable[str], group: AnalysisSelector) -> str:
    """Return the one of `names` that equals `group`, or else the only one that contains all parts of `group`.

    None matches every name, so it requires that there is only one.
    """
    names = list(names)
    parts = [] if group is None else [str(part) for part in ensure_list(group)]
    matches = [name for name in names if name in (format_analysis_name(*parts), " + ".join(parts))]
    if not matches:
        matches = [name for name in names if set(parts) <= {*name.split(" | "), *name.split(" + ")}]
    if not matches:
        raise KeyError(
            f"This result has no analysis of {format_names(parts)}. "
            f"{suggest_names(format_analysis_name(*parts), names)}"
        )
    if len(matches) > 1:
        raise ValueError(
            f"The result holds several analyses. Pass one as {format_argument('group')}: {format_names(matches, 30)}."
        )
    return matches[0]


def load_analyses(adata: AnnData, key: str, group: AnalysisSelector = None) -> dict[str, Comberons]:
    """Return all analyses in ``.uns[key]`` by name, or only the one that `group` selects."""
    kind = store.get_kind(select_adata(adata, key), key)
    stored = store.read_result(adata, key, kind if kind in KINDS_WITH_ANALYSES else Comberons.kind)
    if Comberons.matches_schema(stored):
        analysis = Comberons.from_stored(stored)
        analyses = {analysis.name: analysis}
    else:
        analyses = _deserialize_analyses(stored)
    if not analyses:
        raise ValueError(f"`.uns[{key!r}]` keeps no comberon analyses. Run `sd.tl.{kind}` again with its defaults.")
    if group is None:
        return analyses
    name = resolve_analysis_name(analyses, group)
    return {name: analyses[name]}


def load_comberons(adata: AnnData, key: str, group: AnalysisSelector) -> Comberons:
    """Return one analysis in ``.uns[key]``. If there are several, `group` must select one."""
    analyses = load_analyses(adata, key, group)
    return analyses[resolve_analysis_name(analyses, None)]


def load_comberons_for_plot(adata: AnnData, key: str, group: AnalysisSelector) -> Comberons:
    """Return one analysis in ``.uns[key]``. Of several, `group=None` selects the first and logs the other names."""
    analyses = load_analyses(adata, key, group)
    name, *other_names = analyses
    if other_names:
        _log.summary(f"This is {name!r}. {format_argument('group')} draws another: {format_names(other_names)}.")
    return analyses[name]


def select_analyzed_modalities(data: AnnData | MuData, key: str) -> dict[str, AnnData]:
    """Return the modalities with comberon analyses in ``.uns[key]`` or, if there are none, the RNA modalities."""
    modalities = get_modalities(data)
    names = [name for name, adata in modalities.items() if store.get_kind(adata, key) in KINDS_WITH_ANALYSES]
    return {name: modalities[name] for name in names or select_rna_modalities(data)}


def load_external_analyses(adata: AnnData, key: str, argument: str) -> dict[str, Comberons]:
    """Return the analyses of a second data set, passed as `argument`: those under `key`, or of its only result."""
    if not isinstance(adata, AnnData):
        raise TypeError(
            f"`{argument}` must be an AnnData that `sd.tl.comberons` has analysed, not {type(adata).__name__}."
        )
    keys = store.list_keys(adata, Comberons.kind)
    if not keys:
        raise ValueError(f"`{argument}` holds no comberons. Run `sd.tl.comberons` on it first.")
    if key not in keys and len(keys) > 1:
        raise ValueError(
            f"`{argument}` holds the results {format_names(keys)}, and none under {key!r}. Use the same key in both."
        )
    return load_analyses(adata, key if key in keys else keys[0])


def concatenate_tables(analyses: Mapping[str, Comberons], table_name: str) -> pd.DataFrame:
    """Concatenate the table `table_name` of all `analyses`. With several, the first column, ``group``, names each."""
    if len(analyses) == 1:
        [analysis] = analyses.values()
        return analysis.get_table(table_name)
    tables = []
    for name, analysis in analyses.items():
        table = analysis.get_table(table_name).assign(group=name)
        tables.append(table[["group", *table.columns.drop("group")]])
    return pd.concat(tables)
