"""Linear regression with a Gaussian posterior over the coefficients."""

import warnings
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import lapack
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastml._least_squares.problem import Problem, dense, intercepts, map_chunks
from fastml._least_squares.spectrum import Spectrum, spectrum_of
from fastml._moments import Moments, factored_moments
from fastml._moments.products import linear_scores
from fastml._runtime.estimator import derived, fitting
from fastml._runtime.inputs import predict_input
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    NONE,
    VERBOSE,
    Rule,
    check_parameters,
    integer,
    real,
)
from fastml._runtime.progress import Reporting
from fastml._runtime.targets import check_target, check_weights
from fastml._runtime.types import Array, Data
from fastml.linear_model._base import LinearRegressor
from fastml.linear_model._ordinary import regression_problem, set_coefficients

DROWNED = 1e-4  # the data's precision over the prior's, below which the evidence is too flat to climb
CLEAR_SIGNAL = 25  # squared standard errors
LOG_2PI = float(np.log(2 * np.pi))
ROUNDING = 1e-10  # the asymmetry or negative eigenvalue that a correlation matrix may have


def _row_squares(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)


class BayesianRegressor(LinearRegressor):
    """A linear model with a Gaussian predictive distribution."""

    fit_intercept: bool
    X_offset_: Array

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    @abstractmethod
    def _variances(self, centred: Array) -> Array:
        """Of a new observation at each row."""

    def predict(self, X: Data, return_std: bool = False) -> Any:
        """The predictive mean, and with `return_std` the deviation of a new observation, noise included."""
        mean = self._scores(X)
        if not return_std:
            return mean
        X = predict_input(self, X, sparse="csr", in_place=True)
        parts = map_chunks(
            lambda rows: self._variances(dense(X[rows]) - self.X_offset_), len(mean), 2 * X.shape[1]
        )
        return mean, np.sqrt(np.concatenate(parts))


def _prior_array(given: Any, name: str, d: int, most_axes: int) -> Array:
    try:
        array = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold numbers; got {given!r}.") from None
    if array.ndim > most_axes or array.shape != (d,) * array.ndim or not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, and a number or of side {d}; its shape is {array.shape}.")
    return array if array.ndim else np.full(d, array)


def _covariance_root(covariance: Array) -> Array:
    """L with L L' equal to the covariance, which may be singular, or given by its diagonal."""
    variances = covariance if covariance.ndim == 1 else covariance.diagonal()
    if variances.min() < 0:
        raise ValueError("prior_covariance has a negative variance.")
    if covariance.ndim == 1:
        return np.diag(np.sqrt(variances))
    scale = np.sqrt(np.where(variances > 0, variances, 1))
    correlation = covariance / scale / scale[:, None]
    values, vectors = np.linalg.eigh(correlation)
    if abs(correlation - correlation.T).max() > ROUNDING or values[0] < -ROUNDING:
        raise ValueError("prior_covariance must be symmetric and positive semi-definite.")
    return scale[:, None] * vectors * np.sqrt(np.maximum(values, 0))


class BayesianLinearRegression(BayesianRegressor):
    """Linear regression with a known noise variance and any Gaussian prior on the coefficients.

    Parameters
    ----------
    prior_mean : float or array of shape (n_features,), default=0.0
    prior_covariance : float, or array of shape (n_features,) or (n_features, n_features), default=1.0
        One variance for all, one each, or a full matrix. A variance of 0 fixes a coefficient.
    noise_variance : float, default=1.0
    fit_intercept : bool, default=True
        The intercept has a flat prior. To give it a proper one, pass False and add a column of ones.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The posterior mean, which is also the most probable (MAP) value.
    intercept_ : float
    sigma_ : ndarray of shape (n_features, n_features)
        The posterior covariance of `coef_`.
    log_evidence_ : float
        log p(y | X). The intercept's flat prior counts as a density of 1.
    X_offset_ : ndarray of shape (n_features,)
        The mean of X, or 0 without an intercept.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "prior_mean": real() | ARRAY_LIKE,
        "prior_covariance": real(0) | ARRAY_LIKE,
        "noise_variance": real(0, ends="()"),
        "fit_intercept": BOOLEAN,
    }
    prior_mean: Any
    prior_covariance: Any
    noise_variance: float

    def __init__(
        self,
        *,
        prior_mean: Any = 0.0,
        prior_covariance: Any = 1.0,
        noise_variance: float = 1.0,
        fit_intercept: bool = True,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Updates the prior with these rows. Weights are repeat counts."""
        problem, _ = regression_problem(self, X, y, sample_weight, multi_output=False, sparse=False)
        return self._condition(factored_moments(problem.X, problem.weights, problem.Y))

    @fitting
    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Adds rows to those seen so far. The result is that of one `fit` on them all."""
        if "_seen" not in self.__dict__:
            return self.fit(X, y, sample_weight)
        X = predict_input(self, X, in_place=True)
        y, weights = check_target(self, y, len(X), numeric=True), check_weights(sample_weight, len(X))
        return self._condition(self._seen.merge(factored_moments(X, weights, y)))

    def _condition(self, seen: Moments) -> Self:
        """With coef = prior mean + L v, the posterior of v is that of a ridge problem, solved here by QR."""
        self._seen, summary = seen, seen if self.fit_intercept else seen.about_zero()
        d, noise = len(seen.origin) - 1, float(self.noise_variance)
        mean = _prior_array(self.prior_mean, "prior_mean", d, 1)
        root = _covariance_root(_prior_array(self.prior_covariance, "prior_covariance", d, 2))
        rows, targets = summary.spread[:, :d], summary.spread[:, d]
        data = np.column_stack([rows @ root, targets - rows @ mean]) / np.sqrt(noise)
        upper = lapack.dgeqrf(np.vstack([data, np.eye(d, d + 1)]))[0]  # only its upper triangle is read
        self._root = lapack.dtrtrs(upper[:d, :d], root.T, trans=1)[0]  # its square is sigma_
        coef = (mean + upper[:d, d] @ self._root)[None]
        set_coefficients(self, coef, intercepts(summary, coef), flat=True)
        self.sigma_, self.X_offset_ = self._root.T @ self._root, summary.mean[:d]
        self._noise, self._level_variance = noise, noise / seen.weight if self.fit_intercept else 0.0
        deviance = seen.weight * (LOG_2PI + np.log(noise)) + upper[d, d] ** 2
        if self.fit_intercept:
            deviance -= LOG_2PI + np.log(self._level_variance)
        self.log_evidence_ = float(-deviance / 2 - np.log(abs(upper.diagonal()[:d])).sum())
        return self

    def _variances(self, centred: Array) -> Array:
        return _row_squares(linear_scores(centred, self._root)) + (self._noise + self._level_variance)

    def sample_posterior(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """Joint draws of the coefficients, (n_samples, n_features), and of the intercept, (n_samples,)."""
        check_is_fitted(self)
        check_parameters("sample_posterior", {"n_samples": integer(1)}, {"n_samples": n_samples})
        require_memory(24 * n_samples * len(self._root), "The samples")
        normal = check_random_state(random_state).standard_normal((n_samples, len(self._root) + 1))
        moves = normal[:, 1:] @ self._root
        shifts = np.sqrt(self._level_variance) * normal[:, 0] - moves @ self.X_offset_
        return self.coef_ + moves, self.intercept_ + shifts


class BayesianRidge(Reporting, BayesianRegressor):
    """Bayesian linear regression that learns the precisions of the noise and of the coefficients.

    They maximise the evidence, by MacKay's updates. After one decomposition, no iteration reads X.

    Parameters
    ----------
    max_iter : int, default=300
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
    copy_X : bool, default=True
        Has no effect: X is never changed.
    verbose : bool or int, default=False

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
        variances = 1 / self.alpha_ + _row_squares(
            linear_scores(centred, self._root) if rank else centred[:, :0]
        )
        if rank == d:
            return variances
        outside = (
            centred - linear_scores(linear_scores(centred, self._axes), self._axes.T) if rank else centred
        )
        return variances + _row_squares(outside) / self.lambda_


def _variance(problem: Problem, summary: Moments) -> float:
    """Of y, about its mean."""
    if not problem.fit_intercept:
        summary = Problem(problem.Y, problem.Y, problem.weights, True).moments("diagonal")
    return float(summary.squares[-1] / summary.weight)
