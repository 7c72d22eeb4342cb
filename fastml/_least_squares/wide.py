"""Least squares in the space of the rows: coef = X'c, with (XX' + alpha I) c = y on centred, weighted data."""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import reduce

import numpy as np
from scipy.linalg import lapack

from fastml._least_squares.panels import PanelFactors
from fastml._least_squares.problem import Problem, Solution, intercepts
from fastml._least_squares.triangle import RANK_TOLERANCE, amplification_of
from fastml._moments import Moments
from fastml._native import sparse_gram
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array

MOST_CONDITION = 1e8  # of XX' + alpha I. Beyond it, X itself is decomposed
MOST_NORM_RATIO = 1e4  # between columns, for the ordinary SVD
NULL_TOLERANCE = 1e-12  # the rounding of an eigenvector, up to that condition
MOST_COPIED = 10_000_000  # values of a dense X
PANEL_VALUES = 1 << 21

Right = Callable[[Array], Array]  # multiplies rows by V'


class Dual:
    """The centred, weighted rows of a problem whose weights are all positive. Sparse rows stay sparse."""

    def __init__(self, problem: Problem, summary: Moments) -> None:
        n, d = problem.X.shape
        require_memory(24 * n * n, f"The products of {n:,} rows")
        self.problem, self.summary = problem, summary
        self.roots = np.ones(n) if problem.weights is None else np.sqrt(problem.weights)
        # Centring leaves this unit vector in the null space of XX'. It is 0 without an intercept.
        self.constant = self.roots * (problem.fit_intercept / np.sqrt(summary.weight))
        if problem.is_sparse:
            self.X, self.mean = problem.near_origin(summary)
        else:
            self.X = problem.centred(summary) if n * d <= MOST_COPIED else None
        self.Y = (problem.Y - summary.origin[d:] - summary.offset[d:]) * self.roots[:, None]

    def _panels(self) -> Iterator[Array]:
        """Consecutive columns of a dense X, which are centred afresh if it was too large to copy."""
        if self.X is not None:
            return iter([self.X])
        n, d = self.problem.X.shape
        step = max(PANEL_VALUES // n, n // 2)  # wide enough to hide the cost of adding up their products
        return (self.problem.centred(self.summary, slice(j, j + step)) for j in range(0, d, step))

    def products(self) -> Array:
        """XX'"""
        if not self.problem.is_sparse:
            return reduce(operator.iadd, (panel @ panel.T for panel in self._panels()))
        products = sparse_gram.gram(self.X.T.tocsr(), np.ones(len(self.mean)), thread_count())
        shifts = self.X @ self.mean - self.mean @ self.mean / 2
        products -= shifts
        products -= shifts[:, None]
        products *= self.roots
        products *= self.roots[:, None]
        return products

    def combine(self, amounts: Array) -> Array:
        """amounts @ X"""
        if not self.problem.is_sparse:
            return np.hstack([amounts @ panel for panel in self._panels()])
        amounts = amounts * self.roots
        return amounts @ self.X - np.outer(amounts.sum(axis=1), self.mean)

    def decompose(self, least_alpha: float) -> tuple[Array, Array, Right | None]:
        """U, s^2 and V' of the thin SVD of X. V' is None where the eigenvectors of XX' were accurate enough."""
        products, norms = self.products(), np.sqrt(self.summary.squares[: self.problem.n_columns])
        norms[norms == 0] = 1
        if not products.any():
            return products[:, :0], np.empty(0), None
        products += np.outer(2 * products.trace() * self.constant, self.constant)  # which makes it the last
        squares, left = np.linalg.eigh(products)
        floor, size = squares[-1] / MOST_CONDITION, len(squares) - self.problem.fit_intercept
        squares, left = np.maximum(squares[:size], 0), left[:, :size]
        if least_alpha > floor:
            return left, squares, None
        small = squares < floor  # which repeated rows explain, if X takes them to 0 in every column
        if all(abs(self.combine(u[None]) / norms).max() < NULL_TOLERANCE for u in left.T[small]):
            return left[:, ~small], squares[~small], None
        if self.problem.is_sparse or self.X is None:
            return self._svd_by_panels()
        require_memory(24 * self.X.size, "The SVD of X")
        left, values, right = graded_svd(self.X)
        return left, values**2, lambda rows: rows @ right

    def _svd_by_panels(self) -> tuple[Array, Array, Right]:
        (n, d), squares = self.problem.X.shape, self.summary.squares[: self.problem.n_columns]
        columns = np.argsort(-squares, kind="stable")[: np.count_nonzero(squares)]
        width = max(PANEL_VALUES // n, 2 * n)
        require_memory(8 * n * (4 * width + n * math.log2(2 + d / width)), "The SVD of X")

        def panel(which: Array) -> Array:
            return self.problem.centred(self.summary, which)

        factors = PanelFactors(panel, width)
        scaled = root = factors.left(columns)
        if squares[columns[0]] >= MOST_NORM_RATIO**2 * squares[columns[-1]]:
            scaled = PanelFactors(lambda which: panel(which) / np.sqrt(squares[which]), width).left(columns)
        left, values, right = graded_svd(root, _rank(np.linalg.svd(scaled, compute_uv=False)))

        def times_right(rows: Array) -> Array:
            product = np.zeros((len(rows), d))
            product[:, columns] = factors.times_right(rows @ right, columns)
            return product

        return left, values**2, times_right

    def coef(self, left: Array, squares: Array, right: Right | None, gains: Array) -> Array:
        """y'U diag(s gains) V', given a decomposition."""
        turned = self.Y.T @ left * gains
        rows = turned.reshape(math.prod(turned.shape[:-1]), len(squares))
        coef = self.combine(rows @ left.T) if right is None else right(rows * np.sqrt(squares))
        return coef.reshape(*turned.shape[:-1], -1)


def _rank(values: Array) -> int:
    return int(np.count_nonzero(values > RANK_TOLERANCE * values[0]))


def graded_svd(matrix: Array, rank: int | None = None) -> tuple[Array, Array, Array]:
    """U, s and V', up to the rank that the columns have when scaled alike.

    Columns of very unlike units take Jacobi's method, which is slower, but whose accuracy they do not harm.
    """
    norms = np.linalg.norm(matrix, axis=0)
    if not norms.any():
        return np.empty((len(matrix), 0)), np.empty(0), np.empty((0, matrix.shape[1]))
    if norms.max() < MOST_NORM_RATIO * norms[norms > 0].min():
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        scaled = values
    else:
        left, values, right = _jacobi_svd(matrix)
        scaled = values if rank else np.linalg.svd(matrix / np.where(norms > 0, norms, 1), compute_uv=False)
    rank = rank or _rank(scaled)
    return left[:, :rank], values[:rank], right[:rank]


def _jacobi_svd(matrix: Array) -> tuple[Array, Array, Array]:
    if len(matrix) < matrix.shape[1]:
        right, values, left = _jacobi_svd(matrix.T)
        return left.T, values, right.T
    values, left, right, work, _, failed = lapack.dgejsv(matrix, joba=2, jobp=0)
    if failed:
        raise np.linalg.LinAlgError("The singular value decomposition of X did not converge.")
    return left, values * (work[0] / work[1]), right.T


def solve_wide(dual: Dual, alpha: float) -> Solution:
    system, constant = dual.products(), dual.constant
    n, size = len(system), system.diagonal().max() + alpha
    system += np.outer(size * constant, constant)  # which Y and the solution are orthogonal to
    system.flat[:: n + 1] += alpha
    factor = None
    with suppress(np.linalg.LinAlgError):  # NumPy's, since the threads of SciPy's BLAS would fight its own
        factor = np.linalg.cholesky(system).T
    del system
    if factor is not None and size * amplification_of(factor) < MOST_CONDITION:
        coef = dual.combine(lapack.dpotrs(factor, dual.Y)[0].T)
        root = None if alpha else factor - np.outer(factor @ constant, constant)
        return Solution(
            coef, intercepts(dual.summary, coef), "cholesky", n - dual.problem.fit_intercept, root
        )
    left, squares, right = dual.decompose(alpha)
    coef = dual.coef(left, squares, right, 1 / (squares + alpha))
    return Solution(coef, intercepts(dual.summary, coef), "svd", len(squares), np.diag(np.sqrt(squares)))
