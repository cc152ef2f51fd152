"""Format names, counts, p-values and arguments for messages."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

# Takes an argument's name and its value, or `...` for any value. Returns None if it has no notation for them.
type ArgumentFormatter = Callable[[str, object], str | None]

# A list and not a context variable, as messages are also built on worker threads.
_argument_formatters: list[ArgumentFormatter] = []


def format_names(names: Iterable[object], max_count: int = 12, quote: Callable[[str], str] = repr) -> str:
    """Quote the first `max_count` names, and count the others."""
    quoted = [quote(str(name)) for name in names]
    rest = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + rest if quoted else "none"


def join_names(names: Iterable[object], max_count: int = 12) -> str:
    """List the first `max_count` names without quotes, for running text."""
    return format_names(names, max_count, quote=str)


def pluralize_count(count: int, noun: str) -> str:
    """Write a number of things, as in "no gene" or "2 genes"."""
    if not count:
        return f"no {noun}"
    return f"{count:,} {noun}s" if count > 1 else f"{count:,} {noun}"


def format_pvalue(pvalue: float, letter: str = "p") -> str:
    """Write a p-value or a q-value with two significant digits."""
    return f"{letter} < 1e-300" if pvalue < 1e-300 else f"{letter} = {pvalue:.2g}"


def format_argument(name: str, value: object = ...) -> str:
    """Write an argument as the user would type it: ``groupby='leiden'``, or an option under the command line."""
    if _argument_formatters and (text := _argument_formatters[-1](name, value)) is not None:
        return f"`{text}`"
    return f"`{name}=`" if value is ... else f"`{name}={value!r}`"


@contextmanager
def use_argument_formatter(formatter: ArgumentFormatter) -> Iterator[None]:
    """Let `formatter` write the arguments in all messages that are built within the block."""
    _argument_formatters.append(formatter)
    try:
        yield
    finally:
        _argument_formatters.pop()
