"""Gram matrices that are accumulated over blocks of rows, and the distances that follow from them.

``G = sum(B.T @ B)`` over the blocks ``B``, and the distance of columns ``i`` and ``j`` is
``sqrt(G[i, i] + G[j, j] - 2 * G[i, j])``.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from .._parallel.threads import kernel


@cache
def _load_ssyrk() -> Any:
    # scipy's Python wrapper holds the GIL, and numpy can't add into an existing matrix.
    address = get_cython_function_address("scipy.linalg.cython_blas", "ssyrk")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(address)


def add_gram(gram: np.ndarray, rows: np.ndarray) -> None:
    """Add ``rows.T @ rows`` to the upper triangle of a C-ordered float32 matrix, in place."""
    rows = np.ascontiguousarray(rows, dtype=np.float32)
    if gram.shape != (rows.shape[1],) * 2 or gram.dtype != np.float32 or not gram.flags.c_contiguous:
        raise ValueError("The Gram matrix must be square, float32, C-ordered and as wide as the rows.")
    if rows.size:
        # On little-endian machines these are valid whether BLAS takes 32-bit or 64-bit integers.
        row_count = ctypes.byref(ctypes.c_int64(rows.shape[0]))
        width = ctypes.byref(ctypes.c_int64(rows.shape[1]))
        one = ctypes.byref(ctypes.c_float(1))
        _load_ssyrk()(b"L", b"N", width, row_count, one, rows.ctypes.data, width, one, gram.ctypes.data, width)


def symmetrize_triangle(upper: np.ndarray) -> np.ndarray:
    """Return the symmetric matrix of an upper triangle with zeros below it."""
    symmetric = upper + upper.T
    np.fill_diagonal(symmetric, upper.diagonal())
    return symmetric


def allocate_triangle(size: int) -> np.ndarray:
    """Return zeros for a packed upper triangle with its diagonal, in row-major order.

    Sums of float32 blocks are exact in float64, so the total does not depend on the partitioning or the order.
    """
    return np.zeros(size * (size + 1) // 2)


@kernel
def add_to_triangle(triangle: np.ndarray, square: np.ndarray) -> None:
    """Add the upper triangle of `square` to the packed `triangle`, in place."""
    start = 0
    for row in range(len(square)):
        source = square[row, row:]
        target = triangle[start : start + len(source)]
        for column in range(len(source)):
            target[column] += source[column]
        start += len(source)


@kernel
def compute_distances_from_gram(triangle: np.ndarray, size: int) -> np.ndarray:
    """Return the condensed Euclidean distances between vectors, given the triangle of their Gram matrix."""
    starts = np.zeros(size, dtype=np.int64)
    squared_norms = np.empty(size)
    for row in range(size):
        starts[row] = row * size - row * (row - 1) // 2
        squared_norms[row] = triangle[starts[row]]
    condensed = np.empty(len(triangle) - size)
    for row in range(size):
        for offset in range(1, size - row):
            squared = squared_norms[row] + squared_norms[row + offset] - 2 * triangle[starts[row] + offset]
            condensed[starts[row] - row + offset - 1] = np.sqrt(max(0.0, squared))
    return condensed
