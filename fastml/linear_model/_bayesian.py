"""Linear regression with a Gaussian posterior over the coefficients, from a given prior."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import lapack
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastml._least_squares.problem import intercepts, map_chunks
from fastml._linear import LinearRegressor
from fastml._moments import Moments, factored_moments
from fastml._moments.products import linear_scores
from fastml._runtime.estimator import fitting
from fastml._runtime.formats import dense
from fastml._runtime.inputs import predict_input
from fastml._runtime.memory import check_draw_count
from fastml._runtime.parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    Rule,
    real,
)
from fastml._runtime.tables import finite_numbers
from fastml._runtime.targets import check_target, check_weights
from fastml._runtime.types import Array, Data
from fastml.linear_model._least_squares import regression_problem, set_coefficients

LOG_2PI = float(np.log(2 * np.pi))
ROUNDING = 1e-10  # the asymmetry or negative eigenvalue that a correlation matrix may have


def row_squares(rows: Array) -> Array:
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
    array = finite_numbers(given, name)
    if array.ndim > most_axes or array.shape != (d,) * array.ndim:
        raise ValueError(f"{name} must be a number, or of side {d}; its shape is {array.shape}.")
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
        The coefficients that are expected before any data.
    prior_covariance : float, or array of shape (n_features,) or (n_features, n_features), default=1.0
        One variance for all, one each, or a full matrix. A variance of 0 fixes a coefficient.
    noise_variance : float, default=1.0
        The variance of a target about the true line, which is taken as known.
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
        return row_squares(linear_scores(centred, self._root)) + (self._noise + self._level_variance)

    def sample_posterior(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """Joint draws of the coefficients, (n_samples, n_features), and of the intercept, (n_samples,)."""
        check_is_fitted(self)
        check_draw_count("sample_posterior", n_samples, 24 * len(self._root))
        normal = check_random_state(random_state).standard_normal((n_samples, len(self._root) + 1))
        moves = normal[:, 1:] @ self._root
        shifts = np.sqrt(self._level_variance) * normal[:, 0] - moves @ self.X_offset_
        return self.coef_ + moves, self.intercept_ + shifts
