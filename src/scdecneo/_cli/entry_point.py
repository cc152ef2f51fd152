"""The process entry point: signal handling, error output and the exit status."""

import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from .. import _log
from .commands import cli

# The number of allocations between garbage collections. At the default, scanning the objects of the imported libraries
# takes a tenth of a command's run time.
_GC_THRESHOLD = 200_000
# By convention, a process that a signal ends exits with this plus the signal's number.
_SIGNAL_STATUS_OFFSET = 128
# The exceptions that invalid input or the environment cause. Any other is a bug, and keeps its traceback.
_USER_ERRORS = (ValueError, TypeError, OSError, ImportError, FloatingPointError)


class _Terminated(BaseException):
    """Raised on SIGTERM, as from a job scheduler's time limit, so that cleanup runs as for `KeyboardInterrupt`."""


def run() -> None:
    """Run `main` as a whole process, with less garbage collection during the command and at exit."""
    gc.set_threshold(_GC_THRESHOLD)
    main()
    gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments`, or in `sys.argv`. A failure prints one line and exits with a nonzero status."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    try:
        with _log_summaries_to_stdout(), _raise_on_sigterm(), cli.make_context("scdecneo", arguments) as context:
            cli.invoke(context)
    except click.exceptions.Exit:
        # This follows --help and --version.
        return
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except KeyboardInterrupt:
        _exit_with_error("Interrupted; nothing was written.", _SIGNAL_STATUS_OFFSET + signal.SIGINT)
    except _Terminated:
        _exit_with_error("Terminated (SIGTERM); nothing was written.", _SIGNAL_STATUS_OFFSET + signal.SIGTERM)
    except MemoryError as error:
        _exit_with_error(str(error) or "There is not enough memory.")
    except KeyError as error:
        # `str(error)` would put the message in quotes.
        _exit_with_error(str(error.args[0]))
    except _USER_ERRORS as error:
        _exit_with_error(str(error))


def _exit_with_error(message: str, status: int = 1) -> NoReturn:
    single_line = " ".join(message.split())
    click.echo(f"Error: {single_line}", err=True)
    sys.exit(status)


@contextmanager
def _log_summaries_to_stdout() -> Iterator[None]:
    token = _log.summary_stream.set(sys.stdout)
    try:
        yield
    finally:
        _log.summary_stream.reset(token)


@contextmanager
def _raise_on_sigterm() -> Iterator[None]:
    previous_handler = signal.signal(signal.SIGTERM, _handle_sigterm)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _handle_sigterm(*_: Any) -> NoReturn:
    # A second SIGTERM must not interrupt the cleanup.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Terminated
