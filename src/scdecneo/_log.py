"""Messages and progress bars that follow scanpy's verbosity.

`scverse_misc.logging` has a level of its own, which `scanpy.settings.verbosity` does not set.
"""

import builtins
import sys
import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, TextIO

_DEFAULT_VERBOSITY = 1
# The command line keeps standard error for failures.
summary_stream: ContextVar[TextIO | None] = ContextVar("summary_stream", default=None)


def _get_verbosity() -> int:
    # Importing scanpy takes seconds, and its verbosity is the default until it is imported.
    return int(sys.modules["scanpy"].settings.verbosity) if "scanpy" in sys.modules else _DEFAULT_VERBOSITY


def info(message: str) -> None:
    """Log a detail; shown from ``scanpy.settings.verbosity = 2``."""
    if _get_verbosity() > _DEFAULT_VERBOSITY:
        from scanpy import logging

        logging.info(message)


def summary(message: str) -> None:
    """Print the summary of a call's choices and results; shown at the default verbosity, with no level prefix."""
    if _get_verbosity() >= _DEFAULT_VERBOSITY:
        # The same stream as scanpy's messages.
        default = sys.stdout if hasattr(builtins, "__IPYTHON__") else sys.stderr
        stream = sys.modules["scanpy"].settings.logfile if "scanpy" in sys.modules else default
        print(message, file=summary_stream.get() or stream)


def warning(message: str) -> None:
    """Log a warning; shown at the default verbosity."""
    if "scanpy" in sys.modules:
        sys.modules["scanpy"].logging.warning(message)
    else:
        summary(f"WARNING: {message}")


def create_progress_bar(iterable: Iterable[Any] | None = None, **options: Any) -> Any:
    """Return a tqdm bar that appears after a second, unless scanpy is set to errors only."""
    # pydantic takes 0.2 s to import, which `scdecneo --help` does not need.
    from ._settings import settings

    with warnings.catch_warnings():
        # Without ipywidgets tqdm falls back to a text bar, which is fine.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm

    is_disabled = not settings.progress or _get_verbosity() < _DEFAULT_VERBOSITY
    return tqdm(iterable, **{"disable": is_disabled, "leave": False, "delay": 1, **options})
