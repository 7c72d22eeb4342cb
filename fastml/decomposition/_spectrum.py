"""The leading singular values and right singular vectors of a matrix, by the cheapest method that resolves them.

The eigenvalues of a Gram matrix carry errors of eps times the largest. Where that would spoil one that is wanted,
a triangular factor is decomposed instead: the scatter's Cholesky factor if only the columns' scales are to blame,
and otherwise that of a second, Householder pass over the rows.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import lapack
from sklearn.utils import check_random_state

from fastml._moments import Form, Moments, moments
from fastml._runtime.inputs import largest_magnitude
from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array, Matrix
from fastml._spectral.lanczos import STEP_COST, Lanczos, orthonormalised
from fastml._spectral.signs import with_signs_fixed
from fastml.decomposition._products import Centred, LinearMap, SparseCentred, c_ordered

SMALL = 128  # columns, up to which a second decomposition is cheap
RESOLVED_SMALL, RESOLVED_LARGE = 1e-6, 1e-9  # the least share of the largest eigenvalue that is trusted
JACOBI_FROM_SPREAD = 1e-10  # of the columns' sums of squares: beyond it, the usual SVD loses the small values
SUBSET_SHARE = 0.15  # of the eigenvectors, below which LAPACK is asked for those alone
TIGHTEST_TOL = 1e-11

# The search in float32
SINGLE_FROM = 256  # columns
SINGLE_ROWS = 1 << 13  # per float32 product
SINGLE_RANGE = 30  # by which a column's sum of squares may exceed the last wanted eigenvalue
SINGLE_TOL = 1e-7

# Costs, in multiply-adds of a dense tile.
EIGEN_COST = 4.0  # per size^3
SPARSE_COST = 3.0  # per stored value and vector
SPARSE_GRAM_COST = 40.0  # per pair of stored values
EXACT_BONUS = 1.3  # a direct method may cost this much more than an approximate one


class Spectrum(NamedTuple):
    values: Array  # singular, falling
    vectors: Array  # as rows, each with its largest entry positive
    rest: float  # the sum of the other squared singular values
    columns: Moments  # in any form: the number of rows, the mean that was taken out, and the sums of squares

    @property
    def total(self) -> float:
        return float(self.values @ self.values) + self.rest

    def leading(self, k: int) -> "Spectrum":
        if k == len(self.values):
            return self
        dropped = self.values[k:]
        return Spectrum(
            self.values[:k], self.vectors[:k].copy(), self.rest + float(dropped @ dropped), self.columns
        )


def _truncated(squares: Array, vectors: Array, columns: Moments) -> Spectrum:
    """The rest is summed by column, without those that the vectors explain to within rounding."""
    own = columns.squares
    left = own - np.einsum("i,ij,ij->j", squares, vectors, vectors)
    return Spectrum(
        np.sqrt(squares),
        with_signs_fixed(vectors, axis=1),
        max(float(left @ (abs(left) > 1e-13 * own)), 0),
        columns,
    )


def _iterates_on_gram(size: int, k: int) -> bool:
    return size >= max(2 * SMALL, 15 * k)


def _eigen(gram: Array, k: int, tol: float = TIGHTEST_TOL) -> tuple[Array, Array]:
    """At least k pairs, falling, with the vectors as rows."""
    size = len(gram)
    if _iterates_on_gram(size, k) and (unit := gram.trace()) > 0:
        solver = Lanczos(lambda V: V @ gram / unit, size, 4 * size * size, tol, size, check_random_state(0))
        if found := solver.in_one_round(k):
            return found[0] * unit, found[1]
    # SciPy has a BLAS of its own, whose threads would fight NumPy's on a larger matrix.
    if SMALL / 4 < size <= SMALL and k < SUBSET_SHARE * size:
        values, vectors, n_found, _, failed = lapack.dsyevr(gram.T, range="I", il=size - k + 1, iu=size)
        if not failed and n_found == k:
            return values[:k][::-1], vectors.T[:k][::-1]
    values, vectors = np.linalg.eigh(gram)
    return values[::-1], vectors.T[::-1]


def _by_svd(matrix: Array, columns: Moments) -> tuple[Array, Array]:
    """Jacobi's method keeps the relative accuracy of every value, however the columns are scaled."""
    squares = columns.squares[columns.squares > 0]
    if not len(squares) or squares.min() > JACOBI_FROM_SPREAD * squares.max():
        _, values, vectors = scipy.linalg.svd(matrix, full_matrices=False, check_finite=False)
        return values, vectors
    wide = matrix.shape[0] < matrix.shape[1]
    values, left, right, work, _, failed = lapack.dgejsv(
        matrix.T if wide else matrix, joba=2, jobu=0, jobv=0, jobp=1
    )
    if failed:
        raise np.linalg.LinAlgError("The Jacobi SVD did not converge. Standardise the columns of X.")
    return values * (work[0] / work[1]), (left if wide else right).T


def _cholesky(summary: Moments, resolved: float) -> Array | None:
    """Of the scatter's varying columns, unless one of them is nearly a combination of the others."""
    factor, failed = lapack.dpotrf(summary.spread)
    if failed:
        return None
    inverse = lapack.dtrtri(factor)[0]
    return factor if (summary.squares @ inverse**2).max() * resolved < 1 else None


def spectrum_of(summary: Moments, k: int, refine: Callable[[], Moments] | None = None) -> Spectrum:
    """From moments alone, which may have been merged from shards of the rows.

    refine() gives the same moments as a triangular factor, and is called only if the scatter is not enough.
    """
    varying, d = np.flatnonzero(summary.squares), len(summary.origin)
    if len(varying) == d:
        return _varying_spectrum(summary, k, refine)

    def narrowed(whole: Moments) -> Moments:
        spread = (
            whole.spread[:, varying] if whole.form == "factor" else whole.spread[np.ix_(varying, varying)]
        )
        return Moments(whole.weight, whole.origin[varying], whole.offset[varying], spread, whole.form)

    values, vectors, rest, n_varying = np.zeros(k), np.zeros((k, d)), 0.0, min(k, len(varying))
    if n_varying:
        part = _varying_spectrum(narrowed(summary), n_varying, refine and (lambda: narrowed(refine())))
        values[:n_varying], vectors[:n_varying, varying], rest = part[:3]
    vectors[np.arange(n_varying, k), np.flatnonzero(summary.squares == 0)[: k - n_varying]] = 1
    return Spectrum(values, vectors, rest, summary)


def _varying_spectrum(summary: Moments, k: int, refine: Callable[[], Moments] | None) -> Spectrum:
    factor, d = summary.spread, len(summary.origin)
    if summary.form == "full":
        resolved = RESOLVED_SMALL if d <= SMALL else RESOLVED_LARGE
        squares, vectors = _eigen(summary.spread, k)
        squares = np.maximum(squares[:k], 0)
        rest = float(summary.spread.trace() - squares.sum()) if k < d else 0.0
        spectrum = Spectrum(np.sqrt(squares), with_signs_fixed(vectors[:k], axis=1), max(rest, 0), summary)
        if min(squares[-1], rest if k < d else math.inf) > resolved * squares[0]:
            return spectrum
        if (cholesky := _cholesky(summary, resolved)) is not None:
            factor = cholesky
        elif refine is not None:
            factor = refine().spread
        else:
            return spectrum
    values, vectors = _by_svd(factor, summary)
    return Spectrum(values, with_signs_fixed(vectors, axis=1), 0.0, summary).leading(k)


def _searched_in_float32(X: Matrix, k: int, gather: Callable[[], Moments]) -> Spectrum | None:
    """A float32 Gram matrix finds the leading subspace at twice the speed, and float64 then measures within it.

    Its errors are relative to the largest sum of squares about 0, so the k-th value must not be far below that.
    """
    n, d = X.shape
    if not (
        isinstance(X, np.ndarray) and X.dtype == np.float32 and d >= max(SINGLE_FROM, 10 * k) and n >= 4 * d
    ):
        return None
    columns = gather()
    largest = (columns.squares + n * columns.mean**2).max()
    if not (1e-25 < largest < 1e35 and largest < SINGLE_RANGE * np.sort(columns.squares)[-k]):
        return None
    gram = -n * np.outer(columns.mean, columns.mean)
    for first in range(0, n, SINGLE_ROWS):
        gram += X[first : first + SINGLE_ROWS].T @ X[first : first + SINGLE_ROWS]
    estimates, basis = _eigen(gram, k, SINGLE_TOL)
    if not largest < SINGLE_RANGE * estimates[k - 1]:
        return None
    squares, rotation = np.linalg.eigh(moments(LinearMap(basis[:k], columns.mean)(X)).about_zero().spread)
    return _truncated(squares[::-1], rotation.T[::-1] @ basis[:k], columns)


def _from_left(
    A: Centred, squares: Array, left: Array, n_resolved: int, rng: np.random.RandomState
) -> Spectrum:
    """Given the eigenpairs of A A'. Beyond the resolved ones, the right vectors need orthogonalising."""
    vectors = A.combine_rows(np.ascontiguousarray(left))
    head, tail = vectors[:n_resolved], vectors[n_resolved:]
    head /= np.sqrt(np.einsum("ij,ij->i", head, head))[:, None]
    if len(tail):
        tail[...] = orthonormalised(tail - tail @ head.T @ head, head, rng)
    return _truncated(squares, vectors, A.columns)


def _wide(A: Centred, k: int, centre: bool, rng: np.random.RandomState) -> Spectrum | None:
    """From the Gram matrix of the rows, if that resolves the values."""
    n, d = A.X.shape
    require_memory(8 * (4 * n * n + 3 * k * d), f"{k} components of {d} features", "Lower n_components.")
    squares, left = _eigen(A.row_gram(), k)
    rank = min(k, n - centre)
    if not (rank and squares[rank - 1] > RESOLVED_SMALL * squares[0]):
        return None
    return _from_left(A, np.append(squares[:rank], np.zeros(k - rank)), left[:k], rank, rng)


def _iterate(
    A: Centred, k: int, cost: float, tol: float, budget: float, rng: np.random.RandomState
) -> Spectrum:
    unit = A.columns.squares.sum() or 1  # the solver squares its products, which must not overflow
    solver = Lanczos(
        lambda V: np.divide(A.gram_times(V), unit, order="C"),
        A.size,
        cost,
        max(tol, TIGHTEST_TOL),
        budget,
        rng,
    )
    shares, vectors = solver.leading(k)
    squares = shares * unit
    if A.wide:
        return _from_left(A, squares, vectors, int((squares > RESOLVED_SMALL * squares[0]).sum()), rng)
    return _truncated(squares, vectors, A.columns)


def _product_cost(X: Matrix) -> float:
    """Of one vector by the Gram matrix."""
    return 2.5 * X.size if isinstance(X, np.ndarray) else 2 * SPARSE_COST * (X.nnz + sum(X.shape))


def _can_iterate(X: Matrix, k: int) -> bool:
    return min(X.shape) >= 5 * k + 48


def _should_iterate(X: Matrix, k: int, budget: float) -> bool:
    size, longer = sorted(X.shape)
    gram = (
        size * size * longer / 2 if isinstance(X, np.ndarray) else SPARSE_GRAM_COST * X.nnz**2 / (2 * longer)
    )
    n_products = min(budget, 8 * k + 200)
    lanczos = n_products * (_product_cost(X) + 4 * size * min(n_products, 4 * k + 128) + STEP_COST / 8)
    eigen = EIGEN_COST * size * size * (8 * k + 200 if _iterates_on_gram(size, k) else size)
    return _can_iterate(X, k) and EXACT_BONUS * lanczos < gram + eigen


def power_budget(k: int, n_iter: int, n_oversamples: int) -> float:
    """The Lanczos products that do at least as well as n_iter randomised power iterations."""
    return max(3, 0.6 * (n_iter + 1)) * (k + n_oversamples)


def refuse_underflow(summary: Moments, largest_value: Callable[[], float]) -> None:
    if summary.squares.max() < 1e-260 and 0 < largest_value() < 1e-130:
        raise ValueError("The values in X are so small that their squares underflow float64. Scale it up.")


def decompose(
    X: Matrix, k: int, *, centre: bool = True, tol: float = 0, budget: float = math.inf, random_state: Any = 0
) -> Spectrum:
    """The k >= 1 leading directions of X, or of X - mean. X may be `in_place`: NaN and infinity are refused.

    If Lanczos is the cheapest method, it stops at relative residuals of `tol`, or after `budget` products.
    """

    def gathered(form: Form) -> Moments:
        summary = moments(X, form=form)
        refuse_underflow(summary, lambda: largest_magnitude(_contiguous(X)))
        return summary if centre else summary.about_zero()

    iterates = _should_iterate(X, k, budget)
    if X.shape[0] >= X.shape[1] and not iterates:
        found = _searched_in_float32(X, k, lambda: gathered("diagonal"))
        return found or spectrum_of(gathered("full"), k, lambda: gathered("factor"))
    A = (Centred if isinstance(X, np.ndarray) else SparseCentred)(X, gathered("diagonal"))
    rng = check_random_state(0 if random_state is None else random_state)
    if not iterates and (spectrum := _wide(A, k, centre, rng)):
        return spectrum
    if iterates or _can_iterate(X, k):
        return _iterate(A, k, _product_cost(X), tol, budget if iterates else math.inf, rng)
    values, vectors = _by_svd(A.dense, A.columns)
    return Spectrum(values, with_signs_fixed(vectors, axis=1), 0.0, A.columns).leading(k)


def _contiguous(X: Matrix) -> Matrix:
    return c_ordered(X) if isinstance(X, np.ndarray) else X
