"""Ridge regression for every alpha at once, from the SVD  X = U diag(s) V'  of the centred, weighted rows.

    coef(alpha) = V diag(s / (s^2 + alpha)) U'y
    leverage    = w / W + U^2 (s^2 / (s^2 + alpha))
    the error on a row that is left out = its residual / (1 - its leverage)

The SVD is read off the eigenvectors of X'X or XX' where s^2 + alpha keeps enough digits that way.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from fastml._least_squares.problem import Problem, Result, intercepts, map_chunks
from fastml._least_squares.tall import factorise, residual_squares
from fastml._least_squares.wide import MOST_CONDITION, Dual, graded_svd
from fastml._moments import Moments
from fastml._moments.products import linear_scores
from fastml._runtime.formats import dense
from fastml._runtime.types import Array

ErrorTask = Callable[[slice, Array], Result]


class Spectrum(ABC):
    problem: Problem
    summary: Moments
    squares: Array  # s^2
    loadings: Array  # y'U diag(s), a row per target

    def fits(self, alphas: Array) -> tuple[Array, Array]:
        """Coefficients and intercepts. `alphas` is broadcast against the targets, along its last axis."""
        coef = self._coef(1 / (self.squares + alphas[..., None]))
        return coef, intercepts(self.summary, coef)

    @abstractmethod
    def _coef(self, gains: Array) -> Array: ...

    @abstractmethod
    def axes(self) -> Array:
        """V'"""

    @abstractmethod
    def unexplained(self) -> Array:
        """Per target, the squares of the part that lies outside U's span."""

    @abstractmethod
    def leave_one_out(self, alphas: Array, task: ErrorTask[Result]) -> list[Result]:
        """task(rows, errors) for consecutive chunks, with y - prediction by row, alpha and target."""


class TallSpectrum(Spectrum):
    def __init__(self, problem: Problem, least_alpha: float, summary: Moments | None = None) -> None:
        self.problem, self.summary = problem, summary or problem.moments("full")
        d, scatter = problem.n_columns, self.summary.spread
        squares, vectors = np.linalg.eigh(scatter[:d, :d])
        if squares[-1] < MOST_CONDITION * (squares[0] + least_alpha):
            self.squares, self.right = np.maximum(squares, 0), vectors.T
            self.loadings = scatter[d:, :d] @ vectors
        else:
            triangle, coef = factorise(problem, self.summary, 0.0)
            root = triangle.root()
            left, values, self.right = graded_svd(root, triangle.rank)
            self.squares, self.loadings = values**2, coef @ root.T @ left * values

    def _coef(self, gains: Array) -> Array:
        return self.loadings * gains @ self.right

    def axes(self) -> Array:
        return self.right

    def unexplained(self) -> Array:
        return residual_squares(self.problem, self.summary, self._coef(1 / self.squares))

    def leave_one_out(self, alphas: Array, task: ErrorTask[Result]) -> list[Result]:
        problem, summary, d = self.problem, self.summary, self.problem.n_columns
        n, n_targets = problem.Y.shape
        coef = self.fits(alphas[:, None])[0].reshape(-1, d)
        maps = np.vstack([coef, self.right])
        shifts = -maps @ summary.offset[:d]
        gains = np.hstack([np.zeros((len(alphas), len(coef))), 1 / (self.squares + alphas[:, None])])

        def errors_of(rows: slice) -> Result:
            images = linear_scores(dense(problem.X[rows]) - summary.origin[:d], maps, shifts)
            targets = problem.Y[rows] - summary.origin[d:] - summary.offset[d:]
            errors = targets[:, None] - images[:, : len(coef)].reshape(-1, len(alphas), n_targets)
            leverages = linear_scores(
                np.square(images, out=images), gains, problem.fit_intercept / summary.weight
            )
            if problem.weights is not None:
                leverages *= problem.weights[rows, None]
            errors /= np.maximum(1 - leverages, 2.0**-53)[:, :, None]
            return task(rows, errors)

        return map_chunks(errors_of, n, d + 2 * len(maps))


class WideSpectrum(Spectrum):
    """U is square here, but for the constant, so 1 - leverage is a sum of positive terms and cannot cancel."""

    def __init__(self, problem: Problem, least_alpha: float) -> None:
        self.problem, active = problem, problem.without_idle_rows()
        self.summary = active.moments("diagonal")
        self.dual = Dual(active, self.summary)
        self.left, self.squares, self.right = self.dual.decompose(least_alpha)
        self.loadings = self.dual.Y.T @ self.left * np.sqrt(self.squares)

    def _coef(self, gains: Array) -> Array:
        return self.dual.coef(self.left, self.squares, self.right, gains)

    def axes(self) -> Array:
        if self.right is None:
            return self.dual.combine((self.left / np.sqrt(self.squares)).T)
        return self.right(np.eye(len(self.squares)))

    def _complement(self) -> Array:
        """The directions that neither U nor the constant spans, as repeated rows leave."""
        spanned = (
            np.column_stack([self.left, self.dual.constant]) if self.problem.fit_intercept else self.left
        )
        if spanned.shape[1] >= len(spanned):
            return spanned[:, :0]
        return np.linalg.qr(spanned, mode="complete")[0][:, spanned.shape[1] :]

    def unexplained(self) -> Array:
        return np.square(self.dual.Y.T @ self._complement()).sum(axis=1)

    def leave_one_out(self, alphas: Array, task: ErrorTask[Result]) -> list[Result]:
        problem, left = self.problem, np.hstack([self.left, self._complement()])
        gains = 1 / (np.pad(self.squares, (0, left.shape[1] - len(self.squares))) + alphas[:, None])
        amounts = np.tensordot(left, (self.dual.Y.T @ left) * gains[:, None], (1, 2))
        errors = amounts / (np.square(left) @ gains.T * self.dual.roots[:, None])[:, :, None]
        if len(errors) < len(problem.Y):  # a row of no weight is left out already
            coef, intercept = self.fits(alphas[:, None])
            fitted = linear_scores(problem.X, coef.reshape(-1, problem.n_columns), intercept.ravel())
            active, errors = errors, problem.Y[:, None] - fitted.reshape(-1, *intercept.shape)
            errors[np.flatnonzero(np.asarray(problem.weights))] = active
        return [task(slice(None), errors)]


def spectrum_of(problem: Problem, least_alpha: float) -> Spectrum:
    """Accurate for any alpha from `least_alpha` up."""
    wide = problem.is_wide or problem.n_rows <= problem.n_columns + 1
    return (WideSpectrum if wide else TallSpectrum)(problem, least_alpha)
