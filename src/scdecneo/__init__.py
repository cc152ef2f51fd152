"""Receptor combinations and neighbour-dependent genes from single-cell data."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from ._core.comberons.method import Method

if TYPE_CHECKING:
    from . import datasets, get, pl, pp, resources, tl
    from . import model as model
    from ._report import report
    from ._settings import settings

__version__ = version("scdecneo")
# `model` is left out so that a star import needs no torch.
__all__ = ["Method", "datasets", "get", "pl", "pp", "report", "resources", "settings", "tl"]

_SUBPACKAGES = ("datasets", "get", "model", "pl", "pp", "resources", "tl")
_MODULE_BY_ATTRIBUTE = {"report": "._report", "settings": "._settings"}


def __getattr__(name: str) -> Any:
    # Subpackages load on first use, which keeps the import and the command line quick.
    if name in _SUBPACKAGES:
        return import_module(f".{name}", __name__)
    if name in _MODULE_BY_ATTRIBUTE:
        return getattr(import_module(_MODULE_BY_ATTRIBUTE[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "model", "__version__"]
