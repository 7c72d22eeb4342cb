"""Drops the rows of weight 0 with one copy, whatever the memory order."""

import numpy as np

from fastml._runtime.blocks import slices
from fastml._runtime.inputs import check_matrix
from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array, Matrix

BLOCK_VALUES = 1 << 17


def kept_rows(X: Matrix, kept: Array) -> Matrix:
    """X[kept] as a checked matrix, for a mask and an X that may be `in_place`. Dropped rows are checked too."""
    if not isinstance(X, np.ndarray):
        return check_matrix(X, sparse="csr")[kept]
    n, d, first = int(np.count_nonzero(kept)), X.shape[1], 0
    require_memory(n * d * X.itemsize, "A copy of the rows of positive weight")
    result = np.empty((n, d), X.dtype)
    for rows in slices(len(X), d, BLOCK_VALUES):
        block = check_matrix(X[rows])[kept[rows]]
        result[first : first + len(block)] = block
        first += len(block)
    return result
