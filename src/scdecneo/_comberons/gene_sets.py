"""Test an arbitrary set of the analyzed genes for co-expression, from a stored result."""

import numpy as np

from .calling import run_coexpression_tests
from .result import Comberons


def is_coexpressed(result: Comberons, gene_mask: np.ndarray) -> bool:
    """Return whether the genes in `gene_mask` pass the within-sample co-expression test at `Method.alpha`.

    Genes that belong to an artifact and to no trusted comberon are excluded from the test.
    """
    combinations = result.combinations
    artifact_mask = combinations.inside.any(axis=0) & ~combinations.in_trusted.any(axis=0)
    return bool(run_coexpression_tests(result.analysis, gene_mask & ~artifact_mask, result.method)["supported"])
