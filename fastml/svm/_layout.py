"""The forms of the data that compiled code evaluates kernels on."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from fastml._native import smo_tables
from fastml._runtime.formats import dense
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix

CENTRE_ROWS = 31  # whose median is the centre: robust to outliers, and 0 wherever a column is mostly 0
SPARSE_DENSITY = 0.3  # below this, dense rows are cheaper to read as sparse ones
SHORT_FEATURES = 24  # from here on, 16-bit products repay their conversion
SHORT_NORM = 32000  # in steps: such rows fit 16 bits, and their products 32
GRID_TOLERANCE = 2.0**-22  # of a row's norm: about what single precision would lose

# Cycles per entry, at AVX2's width. They choose among strategies, so they are the same on every CPU.
FINISH_COST = 1.0
DENSE_FEATURE_COST = 1 / 16
SPARSE_FEATURE_COST = 1 / 10


class Table(NamedTuple):
    """A matrix: row-major, or CSR if it has `starts`."""

    values: Array
    n_features: int
    half_norms: Any = None
    indices: Array | None = None
    starts: Array | None = None
    longest_row: int = 0
    step: float = 0.0  # if not 0, the values are pairs of 16-bit multiples of it


def matrix_parts(X: Matrix) -> tuple[Array, Array | None, Array | None]:
    """The values, and if X is sparse its indices and row starts, in the types that compiled code takes."""
    if not issparse(X):
        return X.reshape(-1), None, None
    if X.shape[1] >= 2**31:
        raise ValueError(f"X has {X.shape[1]} columns; support vector machines take fewer than 2**31.")
    return X.data, X.indices.astype(np.int32, copy=False), X.indptr.astype(np.int64, copy=False)


def _sample(X: Matrix, ids: Array) -> Matrix:
    return X[ids[:: -(-len(ids) // CENTRE_ROWS)]]


def _median(X: Matrix, ids: Array) -> tuple[Array, Array]:
    """The columns whose median over some of the rows `ids` is not 0, and those medians."""
    sample = _sample(X, ids)
    if issparse(sample):
        columns, counts = np.unique(sample.indices, return_counts=True)
        columns = columns[2 * counts >= sample.shape[0]]
        sample = sample[:, columns].toarray()
    else:
        columns = np.arange(X.shape[1])
    medians = np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
    return columns[medians != 0], medians[medians != 0]


class Layout:
    """How to hold rows like X[ids]: around which centre, and whether as sparse rows."""

    def __init__(self, X: Matrix, ids: Array, centred: bool) -> None:
        self.X, self.ids, self.n_features = X, ids, X.shape[1]
        columns, medians = _median(X, ids)
        self.origin = float(medians.sum()) / self.n_features
        if not centred:
            columns, medians = columns[:0], medians[:0]
        self.centre_indices = np.append(columns, self.n_features).astype(np.int32)
        self.centre_values = np.append(medians, 0.0)
        if issparse(X):
            self.sparse, self.row_length = True, float(np.diff(X.indptr)[ids].mean())
            return
        self.moments = smo_tables.row_moments(X, self.centre, self.origin, thread_count())[ids]
        self.row_length = float(self.moments[:, 2].mean())
        self.sparse = self.row_length < SPARSE_DENSITY * self.n_features

    @cached_property
    def centre(self) -> Array:
        centre = np.zeros(self.n_features)
        centre[self.centre_indices[:-1]] = self.centre_values[:-1]
        return centre

    @property
    def cost(self) -> float:
        if self.sparse:
            return FINISH_COST + SPARSE_FEATURE_COST * self.row_length
        return FINISH_COST + DENSE_FEATURE_COST * self.n_features

    def variance(self, weights: Array) -> float:
        """Of all values of the rows, where a row counts `weights` times."""
        if issparse(self.X):
            lengths = np.diff(self.X.indptr)
            rows = np.repeat(np.arange(len(lengths)), lengths)
            shifted = self.X.data[: len(rows)].astype(np.float64) - self.origin
            n_zeros = self.n_features - lengths
            first = np.bincount(rows, shifted, len(lengths)) - n_zeros * self.origin
            second = np.bincount(rows, shifted**2, len(lengths)) + n_zeros * np.square(self.origin)
            first, second = first[self.ids], second[self.ids]
        else:
            first, second = self.moments[:, 0], self.moments[:, 1]
        count = weights.sum() * self.n_features
        return float((weights * second).sum() / count - ((weights * first).sum() / count) ** 2)

    def centred(self) -> Matrix:
        """X less the centre, in double precision."""
        if not self.sparse:
            return self.X - self.centre
        table = self.exact_table(self.X)
        return csr_array((table.values, table.indices, table.starts), self.X.shape)

    def exact_table(self, X: Matrix) -> Table:
        """The rows of X. Only sparse ones come centred."""
        return self._compress(X, 1.0, exact=True) if self.sparse else Table(dense(X), X.shape[1])

    def fast_table(self, X: Matrix, scale: float) -> Table:
        """(X - centre) * scale, in single precision."""
        if self.sparse:
            return self._compress(X, scale, exact=False)
        require_memory(4 * X.shape[0] * X.shape[1], "A single-precision copy of X")
        values, half_norms = smo_tables.narrow(dense(X), self.centre, scale, thread_count())
        return Table(values, X.shape[1], half_norms)

    def _compress(self, X: Matrix, scale: float, exact: bool) -> Table:
        values, indices, starts = matrix_parts(X)
        centre = self.centre_values if issparse(X) else self.centre
        n, d = X.shape
        return Table(
            *smo_tables.compress(
                values, indices, starts, n, d, self.centre_indices, centre, scale, exact, thread_count()
            )
        )

    @property
    def suits_shorts(self) -> bool:
        return smo_tables.SHORTS_ARE_FAST and not self.sparse and self.n_features >= SHORT_FEATURES

    def short_table(self, X: Matrix, scale: float, step: float) -> tuple[Table, Array]:
        """`fast_table` with X - centre in multiples of `step`; and [row, (norm, error)], in steps."""
        values, squares = smo_tables.quantise(dense(X), self.centre, step, thread_count())
        half_norms = squares[:, 0] * (np.square(step * scale) / 2)
        return Table(values, values.shape[1], half_norms, step=step * scale), np.sqrt(squares)

    def grid_table(self, scale: float) -> Table | None:
        """The layout's own rows in 16 bits, if they lie on a grid, as pixels and counts do."""
        if not self.suits_shorts:
            return None
        sample = _sample(self.X, self.ids)
        levels = np.unique(np.abs(sample - self.centre))
        gaps = np.diff(levels)
        gaps = gaps[gaps > levels[-1] / SHORT_NORM]
        if not len(gaps):
            return None
        step = levels[-1] / round(levels[-1] / np.median(gaps[gaps < 1.5 * gaps.min()]))
        for X, rows in ((sample, slice(None)), (self.X, self.ids)):
            table, sizes = self.short_table(X, scale, step)
            norm, error = sizes[rows].max(axis=0)
            if not (norm <= SHORT_NORM and error <= GRID_TOLERANCE * norm):
                return None
        return table
