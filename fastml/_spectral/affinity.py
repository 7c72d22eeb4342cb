"""Affinity matrices: symmetric, non-negative, float64, and never the caller's memory."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastml._distance.matrices import new_matrix
from fastml._native import pool
from fastml._runtime.inputs import check_matrix
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import NONE, one_of, real
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Data, Matrix
from fastml.metrics.pairwise import pairwise_kernels
from fastml.neighbors import NearestNeighbors

NEIGHBOUR_GRAPHS = ("nearest_neighbors", "precomputed_nearest_neighbors")
PRECOMPUTED = ("precomputed", "precomputed_nearest_neighbors")
DEFINITE_KERNELS = ("rbf", "laplacian", "chi2")  # which are also positive by construction
SOLVER_RULES = {
    "eigen_solver": one_of("arpack", "lobpcg", "amg") | NONE,
    "eigen_tol": real(0) | one_of("auto"),
}

ASYMMETRY = 1e-6  # of the largest affinity: anything less is put down to rounding
FLAT = 1e-13  # a kernel that falls by less tells no rows apart
BYTES_PER_LINK = 60  # at the peak of a fit, which holds the graph in several forms
SQUARE = 128  # the side of a block that is transposed in cache


def neighbour_affinity(X: Matrix, k: int, precomputed: bool, n_jobs: int | None) -> Matrix:
    """1 between rows that are each among the other's k nearest, and 1/2 if only one is. A row counts itself."""
    n = X.shape[0]
    require_memory(
        BYTES_PER_LINK * n * min(k, n), f"A graph of {n} rows with {k} neighbours each", "Lower n_neighbors."
    )
    search = NearestNeighbors(
        n_neighbors=k, metric="precomputed" if precomputed else "euclidean", n_jobs=n_jobs
    )
    graph = search.fit(X).kneighbors_graph(X)
    graph.data[:] = 0.5
    transposed = graph.T.tocsr()
    return transposed + transposed.T.tocsr()  # transposing sorts the indices, which the sum is quicker for


def kernel_affinity(X: Matrix, kernel: Any, n_jobs: int | None, **parameters: Any) -> Matrix:
    rows = X.astype(np.float64, copy=False)
    matrix = pairwise_kernels(rows, metric=kernel, filter_params=True, n_jobs=n_jobs, **parameters)
    if kernel not in DEFINITE_KERNELS:
        return given_affinity(matrix)
    if len(matrix) > 1 and matrix[0].min() > 1 - FLAT:
        message = (
            "All affinities are 1 but for rounding, so the result is arbitrary. Scale X up, or raise gamma."
        )
        warnings.warn(message, stacklevel=5)
    return matrix


def given_affinity(matrix: Data) -> Matrix:
    """The mean of a matrix and its transpose."""
    matrix = check_matrix(matrix, "affinity", sparse="csr")
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"An affinity matrix must be square, and this one has shape {matrix.shape}.")
    if (least := matrix.min()) < 0:
        raise ValueError(
            f"Negative values in data: an affinity of {least:g} has no meaning as a graph's weight."
        )
    mean, asymmetry = _sparse_mean(matrix) if issparse(matrix) else _dense_mean(matrix)
    if asymmetry and asymmetry > ASYMMETRY * matrix.max():
        warnings.warn(
            "The affinity matrix is not symmetric, so it is averaged with its transpose.", stacklevel=4
        )
    return mean


def _sparse_mean(matrix: Matrix) -> tuple[Matrix, float]:
    half = matrix.astype(np.float64, copy=False) / 2
    transposed = half.T.tocsr()
    return half + transposed, 2 * (half - transposed).max()


def _dense_mean(matrix: Matrix) -> tuple[Matrix, float]:
    n = len(matrix)
    mean, asymmetry = new_matrix(n, n, np.float64), np.zeros(-(-n // SQUARE))

    def average(block: int) -> None:
        rows = slice(block * SQUARE, (block + 1) * SQUARE)
        for first in range(rows.start, n, SQUARE):
            columns = slice(first, first + SQUARE)
            upper, lower = (
                np.multiply(part, 0.5, dtype=np.float64)
                for part in (matrix[rows, columns], matrix[columns, rows].T)
            )
            asymmetry[block] = max(asymmetry[block], 2 * abs(upper - lower).max())
            mean[rows, columns] = both = upper + lower
            mean[columns, rows] = both.T

    pool.run(average, len(asymmetry), thread_count())
    return mean, asymmetry.max()
