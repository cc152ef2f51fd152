"""The sparse class of the matrices that users receive."""

from typing import Any

import anndata
from scipy import sparse


def to_anndata_sparse(matrix: Any) -> Any:
    """Return `matrix` in the CSR class that anndata reads files into, so that it is the same after saving."""
    return sparse.csr_array(matrix) if anndata.settings.use_sparse_array_on_read else sparse.csr_matrix(matrix)
