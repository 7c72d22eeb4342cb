"""Solvers that only multiply by X, for problems whose scatter would be too large to factor."""

import warnings
from typing import Any

import numpy as np
import scipy.optimize
from sklearn.exceptions import ConvergenceWarning

from fastml._least_squares.problem import Problem, Solution, intercepts
from fastml._moments import Moments
from fastml._native import sparse_ridge
from fastml._runtime.counters import count
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix

SMALLEST_TOL = 1e-14  # below it, iterations would only chase rounding errors
MOST_PLAIN_RATIO = 1e10  # between the columns' squared norms, for iteration without a preconditioner


def _prepare(problem: Problem, summary: Moments) -> tuple[Matrix, Array, Array, Array]:
    """X, the mean that is left in it, the weights, and the right-hand sides of the normal equations."""
    d = problem.n_columns
    if problem.is_sparse:
        X, mean = problem.near_origin(summary)
    else:
        X, mean = problem.X - summary.origin[:d], summary.offset[:d]
    weights = np.ones(len(problem.Y)) if problem.weights is None else problem.weights
    weighted = (problem.Y - summary.origin[d:] - summary.offset[d:]) * weights[:, None]
    right_sides = (X.T @ weighted).T - np.outer(weighted.sum(axis=0), mean)
    return X, mean, weights, right_sides


def _finish(summary: Moments, coef: Array, method: str, iterations: Array, max_iter: int) -> Solution:
    if iterations.min() < 0:
        warnings.warn(
            f"Least squares did not reach tol in {max_iter} iterations. "
            "Scale the columns alike, or raise alpha, tol or max_iter.",
            ConvergenceWarning,
            stacklevel=6,
        )
    iterations = np.where(iterations < 0, max_iter, iterations)
    count("least-squares iterations", int(iterations.sum()))
    return Solution(coef, intercepts(summary, coef), method, iterations=iterations)


def conjugate_gradients(problem: Problem, alphas: Array, tol: float, max_iter: int | None) -> Solution:
    if problem.n_columns >= 2**31:
        raise ValueError(f"X has {problem.n_columns:,} columns, and the sparse solver takes fewer than 2^31.")
    summary, d = problem.moments("diagonal"), problem.n_columns
    X, mean, weights, right_sides = _prepare(problem, summary)
    max_iter = min(max_iter or 1000 + 10 * min(X.shape), 2**60)
    # Only the plain iteration reaches the shortest of many solutions, but it stalls on very unlike columns.
    squares = summary.squares[:d]
    unlike = squares.max() > MOST_PLAIN_RATIO * squares.min(where=squares > 0, initial=np.inf)
    precondition = alphas.all() or unlike
    used: Any = slice(None)
    if 0 < np.count_nonzero(squares) < d / 2:  # empty columns would dominate, as with hashed features
        used = np.flatnonzero(squares)
        X = X[:, used]
    system = X, weights, mean[used], squares[used], alphas, np.ascontiguousarray(right_sides[:, used])
    coef = np.zeros_like(right_sides)
    coef[:, used], iterations = sparse_ridge.solve(
        *system, max(tol, SMALLEST_TOL), max_iter, bool(precondition), thread_count()
    )
    return _finish(summary, coef, "sparse_cg", iterations, max_iter)


def bounded_descent(problem: Problem, alphas: Array, tol: float, max_iter: int | None) -> Solution:
    """Non-negative coefficients by L-BFGS-B, with the columns and the gradient at 0 scaled to unit size."""
    summary, d = problem.moments("diagonal"), problem.n_columns
    X, mean, weights, right_sides = _prepare(problem, summary)
    max_iter = max_iter or 15_000

    def objective(scaled: Array, scale: Array, alpha: float, right_side: Array) -> tuple[float, Array]:
        coef = scaled / scale
        image = X.T @ (weights * (X @ coef - mean @ coef)) + alpha * coef
        return coef @ (image / 2 - right_side), (image - right_side) / scale

    coef, iterations = np.zeros_like(right_sides), np.zeros(len(alphas), int)
    options = {"gtol": tol, "ftol": 0, "maxiter": max_iter, "maxfun": 20 * max_iter}
    for k, alpha in enumerate(alphas):
        scale = np.sqrt(np.where(summary.squares[:d] > 0, summary.squares[:d] + alpha, 1))
        size = abs(right_sides[k] / scale).max() or 1.0
        found = scipy.optimize.minimize(
            objective,
            np.zeros(d),
            (scale, alpha, right_sides[k] / size),
            method="L-BFGS-B",
            jac=True,
            bounds=scipy.optimize.Bounds(0, np.inf),
            options=options,
        )
        coef[k], iterations[k] = found.x * size / scale, -1 if found.status == 1 else found.nit
    return _finish(summary, coef, "lbfgs", iterations, max_iter)
