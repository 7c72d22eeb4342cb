"""The matrix of a user's function of two collections of rows, computed a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastml._runtime.inputs import check_matrix
from fastml._runtime.types import Array, Data

DIAGONAL_ROWS = 64  # of a block that is computed for its diagonal


def n_items(X: Data) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def _taken(X: Data, ids: Array) -> Data:
    """Those rows, in the kind of collection that X is."""
    if hasattr(X, "iloc"):
        return X.iloc[ids]
    if hasattr(X, "shape"):
        return X[ids.copy()]
    items = [X[i] for i in ids.tolist()]
    return tuple(items) if isinstance(X, tuple) else items


def kernel_values(function: Callable[[Data, Data], Any], A: Data, B: Data) -> Array:
    matrix = function(A, B)
    matrix = check_matrix(matrix.toarray() if issparse(matrix) else matrix, "kernel")
    if matrix.shape != (expected := (n_items(A), n_items(B))):
        raise ValueError(f"The `kernel` function returned shape {matrix.shape}, expected {expected}.")
    return matrix


@dataclass
class KernelMatrix:
    """Stands in for function(A, B), where that is too large to hold. A slice of it is an array of those rows."""

    function: Callable[[Data, Data], Any]
    A: Data
    B: Data

    def __post_init__(self) -> None:
        self.A, self.B = (X.tocsr() if issparse(X) else X for X in (self.A, self.B))
        self.shape = n_items(self.A), n_items(self.B)

    def __getitem__(self, rows: slice) -> Array:
        return kernel_values(self.function, _taken(self.A, np.arange(*rows.indices(self.shape[0]))), self.B)

    def block(self, rows: Array, columns: Array) -> Array:
        values = kernel_values(self.function, _taken(self.A, rows), _taken(self.B, columns))
        return values.astype(np.float64, copy=False)

    def diagonal(self) -> Array:
        parts = np.array_split(np.arange(self.shape[0]), -(-self.shape[0] // DIAGONAL_ROWS))
        return np.concatenate([self.block(ids, ids).diagonal().copy() for ids in parts])
