"""Products with the centred data, which is formed only to iterate on dense, wide rows, or for their SVD."""

import operator
from collections.abc import Iterator
from functools import cached_property, reduce

import numpy as np
from scipy.sparse import csr_array

from fastml._moments import Moments
from fastml._native import affine
from fastml._native.projection import Projection
from fastml._runtime.blocks import slices
from fastml._runtime.counters import count
from fastml._runtime.inputs import check_matrix, copy_rows
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix

OVERRUN = 16  # values that the sparse kernel may read past the dense matrix
MOST_COPIED = 1 << 22  # values of a wide X. A larger one is centred a few columns at a time
FAR_FROM_ZERO = 10.0  # standard deviations. A sparse column with such a mean is nearly full


def _padded(shape: tuple[int, ...]) -> Array:
    size = shape[0] * shape[1]
    values = np.empty(size + OVERRUN)
    values[size:] = 0
    return values[:size].reshape(shape)


def _padded_copy(matrix: Array) -> Array:
    copy = _padded(matrix.shape)
    copy[...] = matrix
    return copy


def _sparse_times(X: Matrix, padded: Array, shift: Array) -> Array:
    out = _padded((X.shape[0], padded.shape[1]))
    if not affine.multiply(X, padded, -shift, out, thread_count()):
        check_matrix(X, sparse="csr")
    return out


def c_ordered(X: Array) -> Array:
    return X if X.flags.c_contiguous else copy_rows(X)


class LinearMap:
    """(X - mean) @ weights.T, for any checked X. It refuses NaN and infinity, so X need not be scanned first.

    The result is float32 if X and the weights both are. A row's bits do not depend on the other rows.
    """

    def __init__(self, weights: Array, mean: Array | None = None) -> None:
        self.single = np.asarray(weights).dtype == np.float32
        self.weights = np.asarray(weights, np.float64)
        self.mean = None if mean is None else np.ascontiguousarray(mean, np.float64)
        if self.weights.ndim != 2 or (self.mean is not None and self.mean.shape != self.weights.shape[1:]):
            raise ValueError(f"Components of shape {self.weights.shape} do not match the mean.")
        self._packed: dict[bool, Projection] = {}

    @cached_property
    def _for_sparse(self) -> tuple[Array, Array]:
        shift = np.zeros(len(self.weights)) if self.mean is None else self.weights @ self.mean
        return _padded_copy(self.weights.T), shift

    def __call__(self, X: Matrix) -> Array:
        (n, d), k, single = X.shape, len(self.weights), self.single and X.dtype.char == "f"
        if d != self.weights.shape[1]:
            raise ValueError(f"X has {d} features, but {self.weights.shape[1]} are expected.")
        require_memory(8 * n * k, f"A result of {n} rows and {k} columns")
        if not (k and d):
            return np.zeros((n, k), X.dtype)
        if not isinstance(X, np.ndarray):
            result = _sparse_times(X, *self._for_sparse)
            return result.astype(np.float32) if single else result
        if single not in self._packed:
            self._packed[single] = Projection(self.weights, self.mean, single)
        result, finite = self._packed[single].apply(
            X if X.flags.f_contiguous else c_ordered(X), thread_count()
        )
        if not finite:
            check_matrix(X)
        return result


class Centred:
    """A = X - mean, as products. Vectors are rows. The Gram matrix is A'A or A A', whichever is smaller."""

    def __init__(self, X: Matrix, columns: Moments) -> None:
        self.X, self.columns = X, columns
        self.size, self.wide = min(X.shape), X.shape[0] < X.shape[1]

    def gram_times(self, vectors: Array) -> Array:
        count("gram products", len(vectors))
        return self._gram_times(vectors)

    def _gram_times(self, vectors: Array) -> Array:
        if self.wide:
            return vectors @ self.dense @ self.dense.T
        self.X = c_ordered(self.X)
        return Projection(vectors, self.columns.mean).round_trip(self.X, thread_count())[0]

    def combine_rows(self, vectors: Array) -> Array:
        """vectors @ A."""
        product = np.empty((len(vectors), self.X.shape[1]))
        for columns, panel in self._panels():
            np.matmul(vectors, panel, out=product[:, columns])
        return product

    def row_gram(self) -> Array:
        return reduce(operator.iadd, (panel @ panel.T for _, panel in self._panels()))

    def _panels(self) -> Iterator[tuple[slice, Array]]:
        """Consecutive columns of A. One copy serves if it is small, or has been made already."""
        n, d = self.X.shape
        if n * d <= MOST_COPIED or "dense" in vars(self):
            return iter([(slice(None), self.dense)])
        return ((columns, self._copy(columns)) for columns in slices(d, n, max(MOST_COPIED // 2, n * n // 2)))

    def _copy(self, columns: slice) -> Array:
        X = self.X if isinstance(self.X, np.ndarray) else self.X.toarray()
        copy = np.subtract(X[:, columns], self.columns.origin[columns], order="C")
        copy -= self.columns.offset[columns]
        return copy

    @cached_property
    def dense(self) -> Array:
        require_memory(
            8 * self.X.shape[0] * self.X.shape[1], "A centred dense copy of X", "Lower n_components."
        )
        return self._copy(slice(None))


class SparseCentred(Centred):
    """The mean is taken out after each product, but from columns that are far from 0, beforehand."""

    def __init__(self, X: Matrix, columns: Moments) -> None:
        super().__init__(X, columns)
        n, self.rows, self.mean = X.shape[0], X, columns.mean
        far = np.abs(self.mean) > FAR_FROM_ZERO * np.sqrt(columns.squares / n)
        if far.any():
            self.rows = csr_array(X) - csr_array(np.ones((n, 1))) @ csr_array((columns.origin * far)[None])
            self.mean = np.where(far, columns.offset, self.mean)
        self.transposed, self.has_mean = self.rows.T.tocsr(), self.mean.any()

    def _times(self, padded: Array) -> Array:
        shifts = self.has_mean and not self.wide
        shift = np.einsum("j,jk->k", self.mean, padded) if shifts else np.zeros(padded.shape[1])
        product = _sparse_times(self.rows, padded, shift)
        return self._centred(product) if self.wide else product

    def _centred(self, short: Array) -> Array:
        if self.has_mean:
            short -= np.einsum("ij->j", short) / len(short)
        return short

    def _transposed_times(self, padded: Array) -> Array:
        """X' (u - mean u) is A' u, and the mean of a short vector is the cheaper one to take out."""
        return _sparse_times(self.transposed, self._centred(padded), np.zeros(padded.shape[1]))

    def _gram_times(self, vectors: Array) -> Array:
        first, second = (
            (self._transposed_times, self._times) if self.wide else (self._times, self._transposed_times)
        )
        return second(first(_padded_copy(vectors.T))).T

    def combine_rows(self, vectors: Array) -> Array:
        return self._transposed_times(_padded_copy(vectors.T)).T.copy()

    def row_gram(self) -> Array:
        gram = (self.rows.astype(np.float64) @ self.transposed).toarray()
        if self.has_mean:
            gram -= gram.mean(axis=0)
            gram -= gram.mean(axis=1, keepdims=True)
        return gram
