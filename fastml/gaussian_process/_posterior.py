"""Predictions of a fitted Gaussian process, in the units of the targets that it was fitted to."""

from typing import Any

import numpy as np
from scipy.linalg.blas import dtrsm, dtrsv
from scipy.linalg.lapack import dpstrf

from fastml._native import covariance
from fastml._runtime.blocks import slices
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array
from fastml.gaussian_process._algebra import is_compiled
from fastml.gaussian_process._evidence import compiled_rows
from fastml.gaussian_process._program import Program

BLOCK_VALUES = 1 << 21  # covariances between queries and training rows that are held at once
FEWEST_QUERIES = 512  # in a block, to repay a pass over the factor


class Posterior:
    """Keeps the training rows packed. The kernel is compiled for each call, since users change it in place."""

    def __init__(self, kernel: Any, X: Array, dual: Array, factor: Array) -> None:
        n = len(X)
        if not n or len(dual) != n or not np.size(dual) or np.shape(factor) != (n, n):
            raise ValueError("X_train_, alpha_ and L_ disagree about the number of training rows.")
        self.kernel, self.X = kernel, X
        self.dual = np.require(np.reshape(dual, (n, -1)).T, np.float64, ["C", "A"])
        self.upper = np.asfortranarray(np.transpose(factor), np.float64)
        self.columns = covariance.Columns(compiled_rows(kernel, X)) if is_compiled(kernel) else None

    def _means(self, queries: Array, cross: Array | None) -> Array:
        """Also writes the covariances with the training rows to `cross`, if it is given."""
        if self.columns is None or not is_compiled(self.kernel):
            values = self.kernel(queries, self.X)
            if cross is not None:
                cross[:] = values
            return values @ self.dual.T
        rows, means = compiled_rows(self.kernel, queries), np.zeros((len(queries), len(self.dual)))
        if rows.shape[1:] != (self.columns.d,):
            raise ValueError(f"X has {rows.shape[1]} features, and X_train_ has {self.columns.d}.")
        program = Program(self.kernel, self.columns.d)
        covariance.fill_cross(program, rows, self.columns, cross, self.dual, means, thread_count())
        return means

    def _whitened(self, queries: Array, cross: Array) -> tuple[Array, Array]:
        """The means, and for each query the row L^-1 k(X, query), in the memory of `cross`."""
        means = self._means(queries, cross)
        if len(queries) == 1:
            return means, dtrsv(self.upper, cross[0], trans=1, overwrite_x=1)[None]
        return means, dtrsm(1.0, self.upper, cross.T, trans_a=1, overwrite_b=1).T

    def _blocks(self, queries: Array) -> list[slice]:
        return slices(len(queries), len(self.X), max(BLOCK_VALUES, FEWEST_QUERIES * len(self.X)))

    def means(self, queries: Array) -> Array:
        if self.columns is not None:
            return self._means(queries, None)
        return np.concatenate([self._means(queries[rows], None) for rows in self._blocks(queries)])

    def with_variances(self, queries: Array) -> tuple[Array, Array]:
        means, explained = np.empty((len(queries), len(self.dual))), np.empty(len(queries))
        blocks = self._blocks(queries)
        cross = np.empty((len(queries[blocks[0]]), len(self.X)))
        for rows in blocks:
            means[rows], whitened = self._whitened(queries[rows], cross[: len(means[rows])])
            explained[rows] = np.einsum("ij,ij->i", whitened, whitened)
        return means, np.maximum(self.kernel.diag(queries) - explained, 0)

    def with_covariance(self, queries: Array) -> tuple[Array, Array]:
        m = len(queries)
        require_memory(
            8 * m * (len(self.X) + (2 + len(self.dual)) * m), f"The covariance of {m:,} predictions"
        )
        means, whitened = self._whitened(queries, np.empty((m, len(self.X))))
        explained = whitened @ whitened.T
        return means, np.subtract(self.kernel(queries), explained, out=explained)


def square_root(matrix: Array) -> Array:
    """R with R R' = matrix, and as many columns as its numerical rank, by pivoted Cholesky."""
    factor, order, rank, _ = dpstrf(matrix, lower=1)
    root = np.empty((len(matrix), rank))
    root[order - 1] = np.tril(factor[:, :rank])
    return root
