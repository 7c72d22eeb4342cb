"""Least squares in the space of the columns. Well-conditioned data is read once.

Where the scatter seems singular, a product with its null vectors tells exact dependence, as among dummy
columns, from directions that are only small. Those call for a triangular factor of the rows themselves.
Iterative refinement with residuals in twice the precision then recovers the digits that conditioning took
(the corrected seminormal equations).
"""

import numpy as np
import scipy.optimize

from fastml._least_squares.problem import Problem, Solution, intercepts
from fastml._least_squares.triangle import EPSILON, MOST_AMPLIFICATION, RANK_TOLERANCE, Triangle, triangulate
from fastml._moments import Moments
from fastml._runtime.blocks import slices
from fastml._runtime.types import Array

REFINED_AMPLIFICATION = 1e6  # below this, ten digits are right without refinement
ALWAYS_REFINED = 1024  # values of X, for which refinement costs next to nothing
MOST_REFINEMENTS = 5
NEARLY_EXACT = 1e-10  # a residual share this small is lost in the scatter's rounding
MOST_NULL_VALUES = 1 << 23  # in the product that verifies dependence
SMALLEST_SQUARES = 1e-280


def _is_trustworthy(problem: Problem, summary: Moments, triangle: Triangle) -> bool:
    if triangle.amplification >= MOST_AMPLIFICATION:
        return False
    if not len(triangle.dependent):
        return True
    vectors = triangle.null_vectors()[summary.squares[triangle.dependent] > 0]
    sizes = np.linalg.norm(vectors * triangle.scale, axis=1)
    return all(
        (problem.squared_errors(vectors[block]) <= (RANK_TOLERANCE * sizes[block]) ** 2).all()
        for block in slices(len(vectors), problem.n_given, MOST_NULL_VALUES)
    )


def factorise(problem: Problem, summary: Moments, alpha: float) -> tuple[Triangle, Array]:
    """`triangulate`, with a second look at the rows if the scatter in `summary` is not enough."""
    if not alpha and summary.squares.min() < SMALLEST_SQUARES:
        sizes = (abs(summary.origin) + abs(summary.offset))[summary.squares < SMALLEST_SQUARES]
        if ((sizes > 0) & (sizes < SMALLEST_SQUARES**0.5)).any():
            raise ValueError("A column of X or y is too small: its squares underflow float64. Scale it up.")
    triangle, coef = triangulate(summary, problem.n_columns, alpha)
    if _is_trustworthy(problem, summary, triangle):
        return triangle, coef
    return triangulate(problem.moments("factor"), problem.n_columns, alpha)


def _refine(problem: Problem, summary: Moments, triangle: Triangle, alpha: float, fit: Solution) -> None:
    mean = summary.mean[: problem.n_columns]
    contraction = min(1.0, 16 * EPSILON * triangle.amplification)
    for _ in range(MOST_REFINEMENTS):
        sums, squares = problem.precise_residuals(fit.coef, fit.intercept)
        gradient = sums[:, :-1] - sums[:, -1:] * mean - alpha * fit.coef
        step = triangle.solve(gradient)
        shift = sums[:, -1] * (problem.fit_intercept / summary.weight)
        fit.coef, fit.intercept = fit.coef + step, fit.intercept + (shift - step @ mean)
        fit.residual_squares = np.maximum(0, squares - shift * sums[:, -1] - (step * gradient).sum(axis=1))
        left = contraction * abs(step * triangle.scale).max(axis=1)
        if (left <= EPSILON * abs(fit.coef * triangle.scale).max(axis=1)).all():
            break


def residual_squares(problem: Problem, summary: Moments, coef: Array) -> Array:
    """Of the unpenalised solution `coef`: from the scatter, unless the fit is so good that it cancels."""
    d, squares = problem.n_columns, summary.squares
    left = squares[d:] - (coef * summary.spread[d:, :d]).sum(axis=1)
    if (left >= NEARLY_EXACT * (squares[d:] + coef**2 @ squares[:d])).all():
        return left
    return problem.squared_errors(coef, of_targets=True)


def solve_tall(problem: Problem, summary: Moments, alpha: float, statistics: bool = False) -> Solution:
    """With `statistics`, which needs alpha = 0, also what standard errors are made of."""
    triangle, coef = factorise(problem, summary, alpha)
    fit = Solution(coef, intercepts(summary, coef), "cholesky", triangle.rank)
    if (
        triangle.amplification > REFINED_AMPLIFICATION
        or problem.n_given * problem.n_columns <= ALWAYS_REFINED
    ):
        _refine(problem, summary, triangle, alpha, fit)
    elif statistics:
        fit.residual_squares = residual_squares(problem, summary, coef)
    if len(triangle.dependent):
        basic, fit.coef = fit.coef, triangle.shortest(fit.coef)
        fit.intercept = fit.intercept + (basic - fit.coef) @ summary.mean[: problem.n_columns]
    if statistics:
        fit.root, fit.variances = triangle.root(), triangle.variances(summary)
    return fit


def solve_nonnegative(problem: Problem, summary: Moments, alpha: float) -> Solution:
    """The objective is |A (coef - free solution)|^2 plus a constant, where A has no more rows than columns."""
    triangle, free = factorise(problem, summary, alpha)
    root, coef = triangle.root(), np.zeros_like(free)
    for k, target in enumerate(free @ root.T):
        if size := np.linalg.norm(target):
            found = scipy.optimize.nnls(root / triangle.scale, target / size, maxiter=30 * coef.shape[1])[0]
            coef[k] = found * size / triangle.scale
    return Solution(coef, intercepts(summary, coef), "nnls", triangle.rank, root)
