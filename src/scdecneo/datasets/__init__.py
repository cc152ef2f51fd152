"""Example data that needs no download."""

from ._paired_cells import paired_cells
from ._slide import slide
from ._tissues import lung, pancreas

__all__ = ["lung", "paired_cells", "pancreas", "slide"]
