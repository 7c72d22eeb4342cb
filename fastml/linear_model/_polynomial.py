"""Polynomial least squares.

Powers of x are nearly dependent unless x lies around 0. So the fit and its predictions use the powers of
t = (x - centre) / unit, and `coef_` is that polynomial multiplied out. The powers are made a chunk at a time.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import scipy.linalg
from sklearn.base import MultiOutputMixin

from fastml._least_squares.problem import Problem, Result, map_chunks
from fastml._least_squares.solve import solve
from fastml._moments.products import linear_scores
from fastml._native import horner
from fastml._runtime.estimator import Estimator, fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import BOOLEAN, Rule, integer, real
from fastml._runtime.scores import Regressor
from fastml._runtime.targets import check_target, check_weights
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data

FAR = 8  # a centre this many units from 0 costs raw powers about a digit per degree


@dataclass
class Basis:
    """The monomials of (x - centre) / unit up to a degree, the constant first."""

    degree: int
    centre: Array
    unit: Array

    @property
    def size(self) -> int:
        return math.comb(len(self.centre) + self.degree, self.degree)

    def _build(self, terms: Array, variables: Array, combine: np.ufunc) -> Array:
        """Each degree is each variable combined with those terms of the last degree that have no earlier one."""
        starts, end = [0] * len(variables), 1
        for _ in range(self.degree):
            last = end
            for j, variable in enumerate(variables):
                start, starts[j] = starts[j], end
                end += last - start
                combine(terms[start:last], variable, out=terms[starts[j] : end])
        return terms

    def powers(self) -> Array:
        d = len(self.centre)
        return self._build(np.zeros((self.size, d), int), np.eye(d, dtype=int), np.add)

    def expand(self, X: Array) -> Array:
        terms = np.empty((self.size, len(X)))
        terms[0] = 1
        with np.errstate(over="ignore", invalid="ignore"):
            variables = np.subtract(X.T, self.centre[:, None], order="C")
            variables *= 1 / self.unit[:, None]
            self._build(terms, variables, np.multiply)
        if not np.isfinite(terms[-1] if len(variables) == 1 else terms).all():
            raise ValueError(f"X is too large for degree {self.degree}: its powers overflow float64.")
        return terms.T

    def multiplied_out(self, coef: Array, powers: Array) -> Array:
        """Rows of coefficients in this basis, as coefficients of the powers of x: Horner's shift, per variable."""
        position = {term: k for k, term in enumerate(map(tuple, powers.tolist()))}
        coef = coef * np.prod(self.unit**-powers, axis=1)
        for j in np.flatnonzero(self.centre):
            terms = np.flatnonzero(powers[:, j])
            lowered = powers[terms]
            lowered[:, j] -= 1
            lower = np.array([position[term] for term in map(tuple, lowered.tolist())], int)
            by_power = [(terms[at], lower[at]) for at in lowered[:, j] == np.arange(self.degree)[:, None]]
            for start in range(self.degree):
                for source, target in reversed(by_power[start:]):
                    coef[:, target] -= self.centre[j] * coef[:, source]
        return coef


def _fitted_basis(X: Array, degree: int) -> Basis:
    """The unit is a power of 2 and the centre has few bits, so that t is exact for most data."""
    low, high = X.min(axis=0).astype(float), X.max(axis=0).astype(float)
    unit = np.ldexp(1.0, np.clip(np.frexp(high / 2 - low / 2)[1], -1000, 1000))
    middle = low / 2 + high / 2
    return Basis(degree, np.where(high > low, middle - np.fmod(middle, unit / 16), low), unit)


@dataclass
class Expanded(Problem):
    """A problem whose columns are the monomials of X. An intercept stands in for the constant."""

    basis: Basis

    @property
    def n_columns(self) -> int:
        return self.basis.size - self.fit_intercept

    def explicit(self, rows: slice) -> Problem:
        columns = self.basis.expand(self.X[rows])[:, int(self.fit_intercept) :]
        return Problem(
            columns, self.Y[rows], None if self.weights is None else self.weights[rows], self.fit_intercept
        )

    def map_blocks(self, task: Callable[[Problem], Result]) -> list[Result]:
        return map_chunks(lambda rows: task(self.explicit(rows)), len(self.Y), max(1, self.basis.size // 4))


def _ridge(problem: Expanded, alpha: float) -> Array:
    """Coefficients in the problem's basis, with the plain penalty on them."""
    whole = problem.is_wide or len(problem.Y) * problem.n_columns <= 1 << 18
    require_memory(whole * 8 * len(problem.Y) * problem.n_columns, "The powers of X")
    fit = solve(problem.explicit(slice(None)) if whole else problem, np.full(problem.Y.shape[1], alpha))
    return np.column_stack([fit.intercept, fit.coef]) if problem.fit_intercept else fit.coef


def _penalised(problem: Expanded, penalty: Array) -> Array:
    """Likewise with the penalty |penalty @ coef|^2. Sorted rows and pivots make QR safe at any row scales."""
    rows, p = problem.moments("factor").spread, problem.n_columns
    rows = np.vstack([rows, np.pad(penalty, ((0, 0), (0, len(rows) - p)))])
    rows = rows[np.argsort(-abs(rows[:, :p]).max(axis=1))]
    turned, upper, order = scipy.linalg.qr_multiply(rows[:, :p], rows[:, p:].T, pivoting=True)
    return scipy.linalg.solve_triangular(upper, turned.T).T[:, np.argsort(order)]


class PolynomialRegression(MultiOutputMixin, Regressor, Estimator):
    """Fits a polynomial by minimising  sum w (y - p(x))^2 + alpha |coefficients of p|^2.

    Parameters
    ----------
    degree : int, default=2
        With several columns, all their products up to this total degree are terms.
    alpha : float, default=0.0
        The weight decay.
    penalize_intercept : bool, default=False
        Whether the constant term is in the penalty.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,) or (n_targets, n_terms)
        The coefficients of the terms other than the constant: for one column, of x, x^2 and so on. They are
        a report: `predict` uses a better-conditioned form of the same polynomial.
    intercept_ : float or ndarray of shape (n_targets,)
    powers_ : ndarray of shape (n_terms, n_features)
        The exponent of each column in each term.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "degree": integer(0, 1000),
        "alpha": real(0),
        "penalize_intercept": BOOLEAN,
    }
    degree: int
    alpha: float
    penalize_intercept: bool
    _coef: Array

    def __init__(self, degree: int = 2, *, alpha: float = 0.0, penalize_intercept: bool = False) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fits one target, or one for each column of y."""
        X = fit_input(self, X)
        y = check_target(self, y, len(X), numeric=True, multi_output=True)
        data = Problem(
            X, y.reshape(len(X), -1), check_weights(sample_weight, len(X)), True
        ).without_idle_rows()
        basis = _fitted_basis(data.X, int(self.degree))
        require_memory(
            8.0 * min(basis.size, 2**63) * (3 * X.shape[1] + 256), f"A polynomial of degree {self.degree}"
        )
        powers = basis.powers()
        self._basis, coef = self._solve(data, basis, powers)
        with np.errstate(all="ignore"):
            raw = self._basis.multiplied_out(coef, powers)
        self._coef, raw = (coef[0], raw[0]) if y.ndim == 1 else (coef, raw)
        self.coef_, self.intercept_, self.powers_ = raw[..., 1:], raw.T[0], powers[1:]
        return self

    def _solve(self, data: Problem, basis: Basis, powers: Array) -> tuple[Basis, Array]:
        alpha, rows = float(self.alpha), (data.X, data.Y, data.weights)
        free_constant = not (alpha and self.penalize_intercept)
        if not basis.degree:
            return basis, _ridge(Expanded(*rows, False, basis), 0.0 if free_constant else alpha)
        if not alpha:
            return basis, _ridge(Expanded(*rows, True, basis), 0.0)
        if (abs(basis.centre) < FAR * basis.unit).all():  # the penalty is simplest on the raw powers
            raw = Basis(basis.degree, np.zeros_like(basis.centre), np.ones_like(basis.unit))
            return raw, _ridge(Expanded(*rows, free_constant, raw), alpha)
        require_memory(64 * basis.size**2, "The penalty")
        penalty = np.sqrt(alpha) * basis.multiplied_out(np.eye(basis.size), powers).T[int(free_constant) :]
        return basis, _penalised(Expanded(*rows, False, basis), penalty)

    def predict(self, X: Data) -> Array:
        """The polynomial at each row of X."""
        X = predict_input(self, X)
        basis, coef = self._basis, self._coef
        n_terms, shape = coef.shape[-1], X.shape[1:]
        if not (basis.centre.shape == basis.unit.shape == shape and basis.degree < n_terms == basis.size):
            raise ValueError(f"The fitted polynomial does not suit X's {X.shape[1]} features.")
        if shape == (1,) and coef.ndim == 1:
            x, scale = X.astype(np.float64, copy=False).ravel(), 1 / basis.unit[0]
            values = horner.evaluate(
                x, basis.centre[0], scale, np.ascontiguousarray(coef, np.float64), thread_count()
            )
            if values is not None:
                return values
        return np.concatenate(
            map_chunks(lambda rows: linear_scores(basis.expand(X[rows]), coef), len(X), basis.size)
        )
