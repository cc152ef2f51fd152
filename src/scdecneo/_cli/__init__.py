"""The command line: a thin layer on the public API.

`inputs` and `outputs` are imported only inside functions, so that ``--help`` does not wait for anndata, h5py and
matplotlib to import.
"""

from .entry_point import main, run

__all__ = ["main", "run"]
