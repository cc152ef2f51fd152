"""Select modalities, with one interface for AnnData and MuData."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from anndata import AnnData
from mudata import MuData

from .._checks import ensure_list, suggest_names
from .._text import format_argument, format_names
from .features import OTHER_ASSAY, get_gene_mask, load_frame

_RNA_NAMES = ("rna", "gex", "gene expression")
# A modality is another assay of the main modality's cells, and not another species, if more than this fraction of its
# cells are in the main one, and that is named as RNA or has `_MIN_FEATURE_RATIO` times as many features.
_MIN_SHARED_CELL_FRACTION = 0.5
_MIN_FEATURE_RATIO = 10


def get_modalities(data: AnnData | MuData) -> dict[str, AnnData]:
    """Return the modalities of a MuData, or an AnnData as the one modality ""."""
    if not isinstance(data, AnnData | MuData):
        raise TypeError(f"Expected an AnnData or MuData, not {type(data).__name__}.")
    return dict(data.mod) if isinstance(data, MuData) else {"": data}


def select_rna_modalities(data: AnnData | MuData, requested: str | Sequence[str] | None = None) -> list[str]:
    """Return the modalities to analyze: the `requested` ones, or else those that hold RNA. Several are species."""
    adatas = get_modalities(data)
    if requested is not None:
        for name in ensure_list(requested):
            if name not in adatas:
                hint = "This is not a MuData." if "" in adatas else suggest_names(name, adatas)
                raise KeyError(f"`modality` is {name!r}, and there is no such modality. {hint}")
        return ensure_list(requested)
    if len(adatas) == 1:
        return list(adatas)
    candidates = []
    for name, adata in adatas.items():
        if not OTHER_ASSAY.search(name) and get_gene_mask(load_frame(adata.var)).any():
            candidates.append(name)
    if not candidates:
        raise ValueError(
            f"None of the modalities {format_names(adatas)} looks like RNA. "
            f"Name the one to read as {format_argument('modality')}."
        )
    main = max(candidates, key=lambda name: (name.lower() in _RNA_NAMES, adatas[name].n_vars))

    def is_other_assay(name: str) -> bool:
        is_minor = main.lower() in _RNA_NAMES or adatas[name].n_vars < adatas[main].n_vars / _MIN_FEATURE_RATIO
        if name == main or not is_minor:
            return False
        return adatas[name].obs_names.isin(adatas[main].obs_names).mean() > _MIN_SHARED_CELL_FRACTION

    return [name for name in candidates if not is_other_assay(name)]


def select_modality(data: AnnData | MuData, key: str | None = None) -> str:
    """Return the name of the one modality that holds ``.uns[key]``, or else of the one that holds RNA."""
    names = [name for name, adata in get_modalities(data).items() if key in adata.uns]
    names = names or select_rna_modalities(data)
    if len(names) > 1:
        raise TypeError(f"Pass one modality, as in `mdata[{names[0]!r}]`. Modalities: {format_names(names)}.")
    return names[0]


def select_adata(data: AnnData | MuData, key: str | None = None) -> AnnData:
    """Return an AnnData itself, or the modality of a MuData that `select_modality` names."""
    return get_modalities(data)[select_modality(data, key)]


def select_modality_arguments(arguments: Mapping[str, Any], name: str, names: Sequence[str]) -> dict[str, Any]:
    """Return the arguments of modality `name`. Each is one value, or a mapping by modality with default None."""
    for argument, value in arguments.items():
        if not isinstance(value, Mapping):
            continue
        for key in value:
            if name == "":
                raise TypeError(f"`{argument}` is a mapping, which is for the modalities of a MuData. Pass one value.")
            if key not in names:
                raise KeyError(f"`{argument}` names {key!r}, which is not a modality. {suggest_names(key, names)}")
    return {argument: value.get(name) if isinstance(value, Mapping) else value for argument, value in arguments.items()}


@contextmanager
def prefix_errors_with_modality(name: str) -> Iterator[None]:
    """Prefix the message of a KeyError or ValueError that the block raises with the modality `name`."""
    try:
        yield
    except (KeyError, ValueError) as error:
        if name and error.args and isinstance(error.args[0], str):
            error.args = (f"In modality {name!r}: {error.args[0]}", *error.args[1:])
        raise
