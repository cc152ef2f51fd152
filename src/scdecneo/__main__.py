"""Run the command line as ``python -m scdecneo``."""

from ._cli import run

run()
