"""Kernel functions in both precisions, and the size of their rounding errors."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._native.smo import BoundKernel
from fastml._runtime.jit import block_filler
from fastml._runtime.types import Array, Matrix
from fastml.svm._layout import Layout, Table

KINDS = ("linear", "poly", "rbf", "sigmoid", "precomputed", "callback")  # as in kernel_block.pxd

LARGEST_ROUNDOFF = 1e-2  # of a single-precision entry, relative to the largest
SINGLE_RANGE = 1e12  # single precision serves kernels within this factor of 1
SINGLE_EPSILON = 2.0**-24

# Costs are in cycles per entry, like those of a Layout.
EXACT_COST_RATIO = 2.5
LOOKUP_COST = 3.0
CALLBACK_COST = 100.0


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
    layout: Layout | None = None


class Kernel:
    """A built-in kernel function on rows of one layout, in both precisions."""

    def __init__(self, name: str, gamma: float, coef0: float, degree: int, layout: Layout) -> None:
        self.name, self.layout = name, layout
        kind = KINDS.index(name)
        self.scale = math.sqrt({"rbf": 2 / math.log(2) * gamma, "linear": 1.0}.get(name, gamma))
        self.fast = Formula(kind, layout.cost, True, degree, 1.0, coef0)
        centre = layout.centre if name == "linear" and not layout.sparse else None
        self.exact = Formula(kind, EXACT_COST_RATIO * layout.cost, False, degree, gamma, coef0, centre)

    def fast_table(self, X: Matrix) -> Table:
        return self.layout.fast_table(X, self.scale)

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
        fast_rows = self.layout.grid_table(self.scale) or self.fast_table(X)
        exact_rows, half_norms = self.layout.exact_table(X), fast_rows.half_norms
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
            fast = BoundKernel(self.fast, fast_rows, fast_rows)
            return Gram(fast, exact, magnitude, roundoff, self.fast.cost, self.layout)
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


def requested_kernel(block: Callable[[Array, Array], Array], n_rows: int, n_pivots: int) -> BoundKernel:
    """block(rows, pivots) gives the entries for arrays of their numbers, in float64 and C order."""

    def callback(row_ids: bytes, pivot_ids: bytes) -> Array:
        return block(np.frombuffer(row_ids, np.intp), np.frombuffer(pivot_ids, np.intp))

    formula = Formula(KINDS.index("callback"), CALLBACK_COST, callback=callback)
    return BoundKernel(formula, Table(np.empty((n_rows, 0)), 0), Table(np.empty((n_pivots, 0)), 0))


def compiled_kernel(function: Any, rows: Array, pivots: Array) -> BoundKernel:
    """K(row, pivot) = function(rows[row], pivots[pivot]), for an `@njit` function."""
    fill = block_filler(function)

    def block(row_ids: Array, pivot_ids: Array) -> Array:
        out = np.empty((len(row_ids), len(pivot_ids)))
        fill(rows[row_ids], pivots[pivot_ids], out)
        if not np.isfinite(out).all():
            raise ValueError("The `kernel` function returned NaN or infinity.")
        return out

    return requested_kernel(block, len(rows), len(pivots))


def given_gram(kernel: BoundKernel, diagonal: Array, cost: float) -> Gram:
    """A kernel matrix that the user supplies, and that is therefore exact."""
    roots = np.sqrt(np.abs(diagonal, dtype=np.float64))
    return Gram(kernel, kernel, roots * roots.max(), np.zeros(len(roots)), cost)
