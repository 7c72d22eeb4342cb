"""Ordinary least squares."""

from typing import ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from fastml._least_squares.problem import Problem, Solution
from fastml._least_squares.solve import solve
from fastml._linear import LinearRegressor
from fastml._runtime.estimator import derived, fitting
from fastml._runtime.parameters import BOOLEAN, N_JOBS, Rule, real
from fastml._runtime.threads import thread_count, thread_limit
from fastml._runtime.types import Array, Data
from fastml.linear_model._least_squares import regression_problem, set_coefficients


class LinearRegression(MultiOutputMixin, LinearRegressor):
    """Ordinary least squares, with standard errors.

    Columns may have any origin and units. Where they are dependent, the solution of least norm is returned.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to fit an intercept. Without one, the model passes through the origin.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    tol : float, default=1e-6
        The relative gradient at which iteration stops, on large sparse or very wide constrained problems.
        All others are solved directly.
    n_jobs : int or None, default=None
        Threads. None means every usable core.
    positive : bool, default=False
        Whether the coefficients must be 0 or more.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    coef_stderr_, intercept_stderr_ : shaped like `coef_` and `intercept_`
        Standard errors under independent noise of one variance, with weights as repeat counts. They are NaN
        for what the data do not determine, and for wide, constrained or iterative fits.
    residual_std_ : float or ndarray of shape (n_targets,)
        The noise's estimated deviation, or NaN likewise.
    rank_ : int
        Of the centred X. Absent after an iterative fit, as is `singular_`.
    singular_ : ndarray of shape (min(n_samples, n_features),)
        The singular values of the centred, weighted X.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "fit_intercept": BOOLEAN,
        "copy_X": BOOLEAN,
        "tol": real(0),
        "n_jobs": N_JOBS,
        "positive": BOOLEAN,
    }
    fit_intercept: bool
    tol: float
    n_jobs: int | None
    positive: bool

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fits one target, or one for each column of y."""
        with thread_limit(thread_count(self.n_jobs)):
            return self._fit(*regression_problem(self, X, y, sample_weight))

    def _fit(self, problem: Problem, flat: bool) -> Self:
        alphas = np.zeros(problem.Y.shape[1])
        fit = solve(problem, alphas, positive=self.positive, tol=self.tol, statistics=True)
        set_coefficients(self, fit.coef, fit.intercept, flat)
        self._set_errors(problem, fit, flat)
        self._root, self._n_singular = fit.root, min(problem.n_given, problem.n_columns)
        self.__dict__.pop("rank_", None)
        if fit.rank is not None:
            self.rank_ = fit.rank
        return self

    def _set_errors(self, problem: Problem, fit: Solution, flat: bool) -> None:
        freedom = problem.total_weight - (fit.rank or 0) - problem.fit_intercept
        if fit.variances is None or fit.residual_squares is None or freedom <= 0:
            noise, spread = np.full(len(fit.coef), np.nan), np.ones(problem.n_columns + 1)
        else:
            noise, spread = np.sqrt(fit.residual_squares / freedom), np.sqrt(fit.variances)
        self.residual_std_ = noise[0] if flat else noise
        self.coef_stderr_ = np.multiply.outer(self.residual_std_, spread[:-1])
        self.intercept_stderr_ = self.residual_std_ * spread[-1] if problem.fit_intercept else 0.0

    @derived
    def _singular(self) -> Array:
        if self._root is None:
            raise AttributeError("An iterative fit has no singular_.")
        values = np.linalg.svd(self._root, compute_uv=False)
        return np.pad(values, (0, self._n_singular))[: self._n_singular]

    @property
    def singular_(self) -> Array:
        return self._singular
