"""Bayesian linear regression that learns its prior and its noise, by maximising the evidence."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._least_squares.problem import Problem, intercepts
from fastml._least_squares.spectrum import Spectrum, spectrum_of
from fastml._moments import Moments
from fastml._moments.products import linear_scores
from fastml._runtime.estimator import derived, fitting
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import (
    BOOLEAN,
    NONE,
    VERBOSE,
    Rule,
    integer,
    real,
)
from fastml._runtime.progress import Reporting
from fastml._runtime.types import Array, Data
from fastml.linear_model._bayesian import LOG_2PI, BayesianRegressor, row_squares
from fastml.linear_model._ordinary import regression_problem, set_coefficients

DROWNED = 1e-4  # the data's precision over the prior's, below which the evidence is too flat to climb
CLEAR_SIGNAL = 25  # squared standard errors


class BayesianRidge(Reporting, BayesianRegressor):
    """Bayesian linear regression that learns the precisions of the noise and of the coefficients.

    They maximise the evidence, by MacKay's updates. After one decomposition, no iteration reads X.

    Parameters
    ----------
    max_iter : int, default=300
        The most updates of the two precisions.
    tol : float, default=1e-3
        Iteration stops once the coefficients move by less than this in the 1-norm, both absolutely and
        relative to their size.
    alpha_1, alpha_2 : float, default=1e-6
        The shape and the rate of the gamma prior on the noise's precision.
    lambda_1, lambda_2 : float, default=1e-6
        Likewise for the coefficients' precision.
    alpha_init, lambda_init : float or None, default=None
        Starting precisions. None means 1 / var(y) and 1, or less than 1 if X is tiny beside y.
    compute_score : bool, default=False
        Whether to fill `scores_`.
    fit_intercept : bool, default=True
        Whether to fit an intercept. Without one, the model passes through the origin.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    verbose : bool or int, default=False
        Whether to show the progress.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
    alpha_, lambda_ : float
        The precisions of the noise and of the coefficients.
    sigma_ : ndarray of shape (n_features, n_features)
        The posterior covariance of `coef_`, built when it is first read.
    scores_ : ndarray of shape (n_iter_ + 1,), or an empty list
        The log evidence plus the log priors of the precisions, from the start to the end.
    n_iter_ : int
    X_offset_, X_scale_ : ndarray of shape (n_features,)
        The mean of X (0 without an intercept), and ones.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "max_iter": integer(1),
        "tol": real(0, ends="()"),
        **dict.fromkeys(("alpha_1", "alpha_2", "lambda_1", "lambda_2"), real(0)),
        **dict.fromkeys(("alpha_init", "lambda_init"), real(0) | NONE),
        **dict.fromkeys(("compute_score", "fit_intercept", "copy_X"), BOOLEAN),
        "verbose": VERBOSE,
    }
    max_iter: int
    tol: float
    alpha_1: float
    alpha_2: float
    lambda_1: float
    lambda_2: float
    alpha_init: float | None
    lambda_init: float | None
    compute_score: bool
    scores_: Any

    def __init__(
        self,
        *,
        max_iter: int = 300,
        tol: float = 1e-3,
        alpha_1: float = 1e-6,
        alpha_2: float = 1e-6,
        lambda_1: float = 1e-6,
        lambda_2: float = 1e-6,
        alpha_init: float | None = None,
        lambda_init: float | None = None,
        compute_score: bool = False,
        fit_intercept: bool = True,
        copy_X: bool = True,
        verbose: bool | int = False,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Learns the precisions, and the posterior under them. Weights are repeat counts."""
        problem, _ = regression_problem(self, X, y, sample_weight, multi_output=False, sparse=False)
        spectrum = spectrum_of(problem, 0.0)
        summary, self._axes, self._squares = spectrum.summary, spectrum.axes(), spectrum.squares
        self.X_offset_, self.X_scale_ = summary.mean[:-1], np.ones(problem.n_columns)
        self.alpha_ = 1 / (_variance(problem, summary) or 1.0) if self.alpha_init is None else self.alpha_init
        with np.errstate(all="ignore"):
            self.lambda_ = self._first_lambda(spectrum) if self.lambda_init is None else self.lambda_init
            coef = self._maximise(spectrum.loadings[0], spectrum.unexplained()[0], summary)[None]
        set_coefficients(self, coef, intercepts(summary, coef), flat=True)
        return self

    def _first_lambda(self, spectrum: Spectrum) -> float:
        """1, unless that prior drowns the axis that says most about y. Then one that lets it explain y."""
        if not len(squares := spectrum.squares):
            return 1.0
        signals = np.where(squares > 0, self.alpha_ * spectrum.loadings[0] ** 2 / squares, 0)
        axis = signals.argmax() if signals.max() > CLEAR_SIGNAL else squares.argmax()
        precision = float(self.alpha_ * squares[axis])
        return precision / spectrum.summary.weight if 0 < precision < DROWNED else 1.0

    def _maximise(self, loadings: Array, unexplained: float, summary: Moments) -> Array:
        """Sets the precisions, and returns the coefficients. Everything else is along the singular vectors."""
        squares, weight, explained = self._squares, summary.weight, loadings**2 / self._squares
        alpha: Any = np.float64(self.alpha_)
        lambda_: Any = np.float64(self.lambda_)
        progress, scores = self._progress(self.max_iter, "iterations"), []

        def posterior() -> tuple[Array, ...]:
            precisions = alpha * squares + lambda_
            turned, left = alpha * loadings / precisions, lambda_ / precisions
            size, errors = turned @ turned, unexplained + explained @ (left * left)
            if self.compute_score:
                evidence = (
                    np.log(left).sum() + weight * (np.log(alpha) - LOG_2PI) - alpha * errors - lambda_ * size
                )
                priors = self.lambda_1 * np.log(lambda_) + self.alpha_1 * np.log(alpha)
                scores.append(evidence / 2 + priors - self.lambda_2 * lambda_ - self.alpha_2 * alpha)
            return turned @ self._axes, size, errors, alpha * (squares / precisions).sum()

        def attributes() -> dict[str, Any]:
            return {
                "coef_": coef,
                "intercept_": intercepts(summary, coef)[0],
                "alpha_": alpha,
                "lambda_": lambda_,
            }

        previous = None
        for iteration in progress.count(self.max_iter):
            coef, size, errors, determined = posterior()
            lambda_ = (determined + 2 * self.lambda_1) / (size + 2 * self.lambda_2)
            alpha = (np.maximum(weight - determined, 0) + 2 * self.alpha_1) / (errors + 2 * self.alpha_2)
            self.n_iter_ = iteration + 1
            if not np.isfinite(alpha + lambda_):
                raise ValueError(
                    "A precision became infinite. Raise alpha_2 and lambda_2 above 0, or scale y."
                )
            goal = self.tol * min(1.0, abs(coef).sum())
            settled = previous is not None and abs(coef - previous).sum() <= goal
            if progress.step(attributes, noise_precision=alpha) or settled:
                break
            previous = coef
        else:
            message = (
                f"BayesianRidge did not converge in max_iter={self.max_iter} iterations. Raise it, or tol."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        coef = posterior()[0]
        self.alpha_, self.lambda_, self.scores_ = alpha, lambda_, np.array(scores) if scores else []
        return coef

    @derived
    def _root(self) -> Array:
        """Its square is the posterior covariance within the span of X's rows."""
        return self._axes / np.sqrt(self.alpha_ * self._squares + self.lambda_)[:, None]

    @derived
    def _sigma(self) -> Array:
        rank, d = self._axes.shape
        require_memory(24 * d * d, "sigma_")
        inside = self._root.T @ self._root
        return inside if rank == d else inside + (np.eye(d) - self._axes.T @ self._axes) / self.lambda_

    @property
    def sigma_(self) -> Array:
        return self._sigma

    def _variances(self, centred: Array) -> Array:
        rank, d = self._axes.shape
        variances = 1 / self.alpha_ + row_squares(
            linear_scores(centred, self._root) if rank else centred[:, :0]
        )
        if rank == d:
            return variances
        outside = (
            centred - linear_scores(linear_scores(centred, self._axes), self._axes.T) if rank else centred
        )
        return variances + row_squares(outside) / self.lambda_


def _variance(problem: Problem, summary: Moments) -> float:
    """Of y, about its mean."""
    if not problem.fit_intercept:
        summary = Problem(problem.Y, problem.Y, problem.weights, True).moments("diagonal")
    return float(summary.squares[-1] / summary.weight)
