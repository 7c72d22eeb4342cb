"""Drives coordinate descent: chooses between the Gram form and working sets, and lays out paths.

With weights v of sum 1, a step of a path minimises

    sum_i v_i (y_i - x_i.w - b)^2 / 2 + alpha l1_ratio |w|_1 + alpha (1 - l1_ratio) |w|^2 / 2
"""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._moments import Moments, moments
from fastml._native.lasso import Columns, Path, gram_path
from fastml._runtime.counters import count
from fastml._runtime.inputs import SparseFormat, check_matrix, copy_rows
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix

ALWAYS_GRAM = 64  # columns
GRAM_FOR_ONE_FIT = 256  # columns up to which the moments cost less than the passes of one working set
GRAM_FOR_A_PATH = 2000  # likewise for many penalties, at the end of which most columns have joined
SPARSE_ENTRY_COST = 8  # in entries of a Gram matrix
FLAT_ALPHA = 1e-15  # stands in for a grid where no penalty changes the solution
SMALLEST_SLOPE = 1e-150


@dataclass(frozen=True)
class Settings:
    positive: bool
    tol: float
    max_iter: int


def sparse_format(X: Data) -> SparseFormat:
    """CSR and CSC are both taken as they are, and converted only if the chosen method needs the other."""
    return "csr" if getattr(X, "format", None) == "csr" else "csc"


def all_coefs(path: Path, size: int, steps: slice = slice(None)) -> Array:
    """A row per step, with the zeros that the path leaves out."""
    coefs = np.zeros((len(path.coefs[steps]), size))
    coefs[:, path.features] = path.coefs[steps]
    return coefs


def warn_unless_converged(outcomes: Array) -> None:
    if not outcomes[..., 2].all():
        gaps = outcomes[..., 0][outcomes[..., 2] == 0]
        warnings.warn(
            f"Coordinate descent ran out of sweeps in {len(gaps)} of {outcomes.size // 3} problems, with a "
            f"duality gap of up to {gaps.max():.3g}. Raise max_iter, alpha or tol.",
            ConvergenceWarning,
            stacklevel=4,
        )


def penalties(alphas: Array | list[float], l1_ratio: float) -> Array:
    return np.multiply.outer(np.asarray(alphas, np.float64), (float(l1_ratio), 1 - float(l1_ratio)))


def _new_path(steps: Array, size: int, start: Array | None, settings: Settings) -> Path:
    require_memory(8 * len(steps) * size, f"A path of {len(steps):,} steps")
    if start is not None:
        start = np.ascontiguousarray(np.maximum(start, 0) if settings.positive else start, np.float64)
    return Path(steps, start, settings.positive, settings.tol, settings.max_iter)


class Problem(ABC):
    """Weighted rows and their targets, centred if there is an intercept."""

    means: Array
    target_means: Array

    @abstractmethod
    def correlations(self, target: int) -> Array:
        """The slopes at w = 0."""

    @abstractmethod
    def _run(self, target: int, path: Path) -> None: ...

    def solve(self, target: int, steps: Array, settings: Settings, start: Array | None = None) -> Path:
        """The path through the rows (l1, l2) of `steps`, from the coefficients `start`."""
        path = _new_path(steps, len(self.means), start, settings)
        self._run(target, path)
        count("descent work", int(path.work))
        return path

    def alpha_grid(self, l1_ratio: float, eps: float, size: int, positive: bool) -> Array:
        """Geometric, from the smallest alpha at which every coefficient is 0."""
        if l1_ratio == 0:
            raise ValueError("With l1_ratio=0 no alpha zeroes the coefficients. Give `alphas` as an array.")
        require_memory(24 * int(size), f"A grid of {size:,} alphas")
        slopes = np.array([self.correlations(target) for target in range(len(self.target_means))])
        steepest = slopes.max() if positive else np.hypot.reduce(slopes, axis=0, initial=0).max()
        if steepest <= 0:
            return np.full(size, FLAT_ALPHA)
        if steepest < SMALLEST_SLOPE:
            raise ValueError("X or y is so small that its squares underflow float64. Scale it up.")
        return steepest * (1 + 1e-14) / l1_ratio * eps ** (np.arange(size) / max(size - 1, 1))


class GramProblem(Problem):
    """From the moments of the columns, followed by the targets."""

    def __init__(self, summary: Moments, n_features: int, centred: bool) -> None:
        summary = summary if centred else summary.about_zero()
        self.products, mean = np.ascontiguousarray(summary.covariance()), summary.mean
        self.means, self.target_means = mean[:n_features], mean[n_features:]
        _require_finite(self.products.diagonal())

    def correlations(self, target: int) -> Array:
        return self.products[len(self.means) + target, : len(self.means)]

    def _run(self, target: int, path: Path) -> None:
        p = len(self.means)
        gram_path(
            self.products[:p, :p], self.correlations(target), self.products[p + target, p + target], path
        )


class ColumnProblem(Problem):
    """From the matrix itself, through working sets."""

    def __init__(self, X: Matrix, Y: Array, weights: Array | None, centred: bool, n_threads: int) -> None:
        n, p = X.shape
        weights = np.full(n, 1 / n) if weights is None else weights / weights.sum()
        rows = indices = starts = None
        if not isinstance(X, np.ndarray):
            if n >= 2**31:
                raise ValueError("A sparse X for coordinate descent must have fewer than 2**31 rows.")
            X = X.tocsc()
            values = X.data
            indices = X.indices.astype(np.int32, copy=False)
            starts = X.indptr.astype(np.int64)
        elif X.flags.f_contiguous and weights.all():
            values = X.T
        else:
            values, rows = X if X.flags.c_contiguous else copy_rows(X), np.flatnonzero(weights)
            Y, weights = Y[rows], weights[rows]
        roots = np.sqrt(weights)
        self.columns = Columns(values, rows, indices, starts, roots, p, centred, n_threads)
        self.means, self.target_means = self.columns.means, np.zeros(Y.shape[1])
        self.targets = np.zeros((Y.shape[1], len(Y) + 1))
        with np.errstate(all="ignore"):
            if centred:
                anchor = Y[weights.argmax()]
                self.target_means = anchor + np.einsum("i,ij", weights, Y - anchor)
            np.multiply((Y - self.target_means).T, roots, out=self.targets[:, :-1])
            sizes = np.append(self.columns.norms, np.square(self.targets).sum())
        if not np.isfinite(sizes).all():
            check_matrix(X, sparse="csc")
        _require_finite(sizes)

    def correlations(self, target: int) -> Array:
        return self.columns.correlations(self.targets[target])

    def _run(self, target: int, path: Path) -> None:
        count("descent passes", self.columns.path(self.targets[target], path))

    def solve_jointly(self, steps: Array, settings: Settings, start: Array | None) -> Path:
        """With a penalty on the norm of each column's coefficients. A row holds one target after another."""
        path = _new_path(steps, len(self.targets) * len(self.means), start, settings)
        self.columns.joint_path(self.targets, path)
        return path


def _require_finite(squares: Array) -> None:
    if not np.isfinite(squares).all():
        raise ValueError("The squares of X or y overflow float64. Scale them down.")


def suits_gram(X: Matrix, n_problems: int) -> bool:
    """Whether the whole Gram matrix is the cheaper way to solve this many problems on X."""
    n, p = X.shape
    entries = n * p if isinstance(X, np.ndarray) else SPARSE_ENTRY_COST * X.nnz
    limit = min(GRAM_FOR_ONE_FIT * n_problems**0.5, GRAM_FOR_A_PATH)
    return p <= ALWAYS_GRAM or (p <= limit and p * p <= entries * (1 if n_problems == 1 else 2))


def new_problem(
    X: Matrix, Y: Array, weights: Array | None, centred: bool, gram: bool, n_jobs: int | None = None
) -> Problem:
    """X is checked `in_place`, Y has a column per target, and the largest weight is about 1."""
    if weights is not None and not weights.all():
        X = check_matrix(X, sparse=sparse_format(X))  # the kernels may skip rows, and NaN with them
    if gram:
        return GramProblem(moments(X, weights, Y, n_jobs=n_jobs), X.shape[1], centred)
    return ColumnProblem(X, Y, weights, centred, thread_count(n_jobs))
