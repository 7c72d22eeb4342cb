"""Kernel functions, and the forms of the data that the compiled code evaluates them on."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from fastml._native import smo_tables
from fastml._native.smo import BoundKernel
from fastml._runtime.jit import block_filler
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix

KINDS = ("linear", "poly", "rbf", "sigmoid", "precomputed", "callback")  # as in kernel_block.pxd

CENTRE_ROWS = 31  # whose median is the centre: robust to outliers, and 0 wherever a column is mostly 0
SPARSE_DENSITY = 0.3  # below this, dense rows are cheaper to read as sparse ones
LARGEST_ROUNDOFF = 1e-2  # of a single-precision entry, relative to the largest
SINGLE_RANGE = 1e12  # single precision serves kernels within this factor of 1
SINGLE_EPSILON = 2.0**-24

# Cycles per entry, at AVX2's width. They choose among strategies, so they are the same on every CPU.
FINISH_COST = 1.0
DENSE_FEATURE_COST = 1 / 16
SPARSE_FEATURE_COST = 1 / 10
EXACT_COST_RATIO = 2.5
LOOKUP_COST = 3.0
CALLBACK_COST = 100.0


class Table(NamedTuple):
    """A matrix: row-major, or CSR if it has `starts`."""

    values: Array
    n_features: int
    half_norms: Array | None = None
    indices: Array | None = None
    starts: Array | None = None
    longest_row: int = 0


class Formula(NamedTuple):
    """A kernel function in one precision."""

    kind: int
    cost: float
    single: bool = False
    degree: int = 0
    gamma: float = 1.0
    coef0: float = 0.0
    centre: Array | None = None
    callback: Callable[[bytes, bytes], Array] | None = None


class Gram(NamedTuple):
    """The kernel matrix of the training rows, as the solver takes it."""

    fast: BoundKernel
    exact: BoundKernel
    magnitude: Array  # per row, a bound on its entries
    roundoff: Array  # per row, the size of the errors in its fast entries
    cost: float
    layout: "Layout | None" = None


def matrix_parts(X: Matrix) -> tuple[Array, Array | None, Array | None]:
    """The values, and if X is sparse its indices and row starts, in the types that compiled code takes."""
    if not issparse(X):
        return X.reshape(-1), None, None
    if X.shape[1] >= 2**31:
        raise ValueError(f"X has {X.shape[1]} columns; support vector machines take fewer than 2**31.")
    return X.data, X.indices.astype(np.int32, copy=False), X.indptr.astype(np.int64, copy=False)


def _median(X: Matrix, ids: Array) -> tuple[Array, Array]:
    """The columns whose median over some of the rows `ids` is not 0, and those medians."""
    sample = X[ids[:: -(-len(ids) // CENTRE_ROWS)]]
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
        self.centre = np.zeros(self.n_features)
        self.centre[columns] = medians
        self.moments = smo_tables.row_moments(X, self.centre, self.origin, thread_count())[ids]
        self.row_length = float(self.moments[:, 2].mean())
        self.sparse = self.row_length < SPARSE_DENSITY * self.n_features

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
            first = (np.bincount(rows, shifted, len(lengths)) - n_zeros * self.origin)[self.ids]
            second = (np.bincount(rows, shifted**2, len(lengths)) + n_zeros * np.square(self.origin))[
                self.ids
            ]
        else:
            first, second = self.moments[:, 0], self.moments[:, 1]
        count = weights.sum() * self.n_features
        return float((weights * second).sum() / count - ((weights * first).sum() / count) ** 2)

    def centred(self) -> Matrix:
        """X less the centre, in double precision."""
        if not self.sparse:
            return self.X - self.centre
        table = self.tables(self.X, 1.0)[1]
        return csr_array((table.values, table.indices, table.starts), self.X.shape)

    def tables(self, X: Matrix, scale: float) -> tuple[Table, Table]:
        """The rows of X for the fast and for the exact kernel."""
        n, d = X.shape
        if not self.sparse:
            X = X.toarray() if issparse(X) else X
            require_memory(4 * n * d, "A single-precision copy of X")
            values, half_norms = smo_tables.narrow(X, self.centre, scale, thread_count())
            return Table(values, d, half_norms), Table(X, d)
        starts, indices, exact, fast, norms, longest = smo_tables.compress(
            *matrix_parts(X), n, d, self.centre_indices, self.centre_values, scale, thread_count()
        )
        return Table(fast, d, norms[1], indices, starts, longest), Table(
            exact, d, norms[0], indices, starts, longest
        )


class Kernel:
    """A built-in kernel function on rows of one layout, in both precisions."""

    def __init__(self, name: str, gamma: float, coef0: float, degree: int, layout: Layout) -> None:
        self.name, self.layout = name, layout
        kind = KINDS.index(name)
        self.scale = math.sqrt({"rbf": 2 / math.log(2) * gamma, "linear": 1.0}.get(name, gamma))
        self.fast = Formula(kind, layout.cost, True, degree, 1.0, coef0)
        centre = layout.centre if name == "linear" and not layout.sparse else None
        self.exact = Formula(kind, EXACT_COST_RATIO * layout.cost, False, degree, gamma, coef0, centre)

    def tables(self, X: Matrix) -> tuple[Table, Table]:
        return self.layout.tables(X, self.scale)

    def error_model(self, half_norms: Array, largest: float) -> tuple[Array, Array]:
        """Gram's `magnitude` and `roundoff`, against rows whose half norms are at most `largest`."""
        growth = 1 + math.sqrt(self.layout.row_length) / 4  # of the errors along a dot product
        degree, coef0 = self.fast.degree, abs(self.fast.coef0)
        with np.errstate(all="ignore"):
            if self.name == "rbf":  # an entry counts only where the two norms are alike
                return np.ones(len(half_norms)), SINGLE_EPSILON * (1 + growth * half_norms)
            products = 2 * np.sqrt(half_norms * largest)
            if self.name == "sigmoid":
                return np.ones(len(half_norms)), SINGLE_EPSILON * (2 + coef0 + growth * products)
            magnitude = products if self.name == "linear" else (products + coef0) ** degree
            return magnitude, SINGLE_EPSILON * growth * (degree if self.name == "poly" else 1) * magnitude

    def gram(self, allow_single: bool) -> Gram:
        """The kernel matrix of the rows that the layout was made for."""
        X, ids = self.layout.X, self.layout.ids
        fast_rows, exact_rows = self.tables(X)
        half_norms = fast_rows.half_norms
        assert half_norms is not None
        largest = half_norms[ids].max()
        if self.name != "rbf" and not SINGLE_RANGE**-2 < largest < SINGLE_RANGE**2:
            with np.errstate(all="ignore"):  # single precision has lost the norms themselves
                half_norms, allow_single = self._exact_half_norms(exact_rows) * self.scale**2, False
            largest = half_norms[ids].max()
        magnitude, roundoff = self.error_model(half_norms, largest)
        top = magnitude[ids].max()
        if not top < 1e150:
            raise ValueError(f"The {self.name} kernel is not finite on X, which has large values. Scale X.")
        exact = BoundKernel(self.exact, exact_rows, exact_rows)
        if allow_single and suits_single(top, roundoff[ids].max()):
            return Gram(
                BoundKernel(self.fast, fast_rows, fast_rows),
                exact,
                magnitude,
                roundoff,
                self.fast.cost,
                self.layout,
            )
        return Gram(exact, exact, magnitude, roundoff, self.exact.cost, self.layout)

    def _exact_half_norms(self, rows: Table) -> Array:
        if rows.half_norms is not None:
            return rows.half_norms
        return np.square(rows.values - self.layout.centre).sum(axis=1) / 2


def suits_single(magnitude: float, roundoff: float) -> bool:
    return 1 / SINGLE_RANGE < magnitude < SINGLE_RANGE and roundoff < LARGEST_ROUNDOFF * magnitude


def lookup_kernel(matrix: Array) -> BoundKernel:
    """K(row, pivot) = matrix[pivot, row]."""
    table = Table(matrix, matrix.shape[1])
    return BoundKernel(Formula(KINDS.index("precomputed"), LOOKUP_COST), table, table)


def compiled_kernel(function: Any, rows: Array, pivots: Array) -> BoundKernel:
    """K(row, pivot) = function(rows[row], pivots[pivot]), for an `@njit` function."""
    fill = block_filler(function)

    def block(row_ids: bytes, pivot_ids: bytes) -> Array:
        A, B = rows[np.frombuffer(row_ids, np.intp)], pivots[np.frombuffer(pivot_ids, np.intp)]
        out = np.empty((len(A), len(B)))
        fill(A, B, out)
        if not np.isfinite(out).all():
            raise ValueError("The `kernel` function returned NaN or infinity.")
        return out

    formula = Formula(KINDS.index("callback"), CALLBACK_COST, callback=block)
    return BoundKernel(formula, Table(rows, 0), Table(pivots, 0))


def given_gram(kernel: BoundKernel, diagonal: Array, cost: float) -> Gram:
    """A kernel matrix that the user supplies, and that is therefore exact."""
    roots = np.sqrt(np.abs(diagonal, dtype=np.float64))
    return Gram(kernel, kernel, roots * roots.max(), np.zeros(len(roots)), cost)
