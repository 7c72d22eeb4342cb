"""Chooses a solver by its cost."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastml._least_squares.iterative import bounded_descent, conjugate_gradients
from fastml._least_squares.problem import NARROW, Problem, Solution
from fastml._least_squares.tall import solve_nonnegative, solve_tall
from fastml._least_squares.wide import Dual, solve_wide
from fastml._runtime.types import Array

TYPICAL_ITERATIONS = 100
FLOPS_PER_SPARSE_PRODUCT = 30  # of a dense factorisation, in the time of one scattered multiply-add
WIDEST_ACTIVE_SET = 1000  # columns, for the exact non-negative solver


def _prefers_iteration(problem: Problem) -> bool:
    """For sparse X, compares forming and factoring the smaller system with sweeping for each target."""
    X, d = problem.X, problem.n_columns
    side = min(X.shape)
    if side <= 2 * NARROW:
        return False
    lengths = np.bincount(X.indices, minlength=d) if problem.is_wide else np.diff(X.indptr)
    direct = np.square(lengths, dtype=float).sum() / 2 + side**3 / 3 / FLOPS_PER_SPARSE_PRODUCT + 8 * side**2
    return bool(direct > 2 * TYPICAL_ITERATIONS * (X.nnz + d) * max(1, problem.Y.shape[1] / 3))


def _for_each_alpha(solver: Callable[[float], Solution], alphas: Array) -> Solution:
    first = float(alphas[0])
    fit = solver(first)
    for alpha in set(alphas.tolist()) - {first}:
        other, targets = solver(alpha), alphas == alpha
        fit.coef[targets], fit.intercept[targets] = other.coef[targets], other.intercept[targets]
    return fit


def solve(
    problem: Problem,
    alphas: Array,
    *,
    positive: bool = False,
    tol: float = 1e-8,
    max_iter: int | None = None,
    statistics: bool = False,
) -> Solution:
    """`alphas` has a penalty per target. `tol` and `max_iter` concern only the iterative solvers."""
    if positive and problem.is_explicit and problem.n_columns > WIDEST_ACTIVE_SET:
        return bounded_descent(problem.without_idle_rows(), alphas, tol, max_iter)
    if positive:
        return _for_each_alpha(partial(solve_nonnegative, problem, problem.moments("full")), alphas)
    if problem.is_sparse and _prefers_iteration(problem):
        return conjugate_gradients(problem.without_idle_rows(), alphas, tol, max_iter)
    if problem.is_wide:
        problem = problem.without_idle_rows()
        return _for_each_alpha(partial(solve_wide, Dual(problem, problem.moments("diagonal"))), alphas)
    return _for_each_alpha(
        partial(solve_tall, problem, problem.moments("full"), statistics=statistics), alphas
    )
