"""Write the arguments in error messages and warnings as the options of the running command."""

from functools import partial
from numbers import Real
from typing import Any

import click

from .._text import use_argument_formatter


class OptionFormattingCommand(click.Command):
    """A command during which `format_argument` writes the command's options."""

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command with `format_option` installed."""
        with use_argument_formatter(partial(format_option, self)):
            return super().invoke(ctx)


def format_option(command: click.Command, name: str, value: object = ...) -> str | None:
    """Write the Python argument `name` as an option of `command`, with `value` unless that is ``...``.

    Return None if `command` has no such option, or if the option cannot express `value`.
    """
    flag = "--" + name.replace("_", "-")
    option = next((param for param in command.params if isinstance(param, click.Option) and flag in param.opts), None)
    if option is None:
        return None
    if value is ...:
        return flag
    if option.is_flag:
        if not isinstance(value, bool):
            return None
        return flag if value else next(iter(option.secondary_opts), None)
    if value is None:
        # Only --network parses "None". For any other option, None is the default and cannot be typed.
        return f"{flag} None" if name == "network" else None

    values = value if isinstance(value, list | tuple) else [value]
    if not values or not all(isinstance(element, str | Real) for element in values):
        return None
    words = [repr(str(element)) if isinstance(element, str) else str(element) for element in values]
    if option.multiple:
        return " ".join(f"{flag} {word}" for word in words)
    return " ".join([flag, *words]) if len(words) == option.nargs else None
