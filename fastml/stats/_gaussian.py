"""The Gaussian distribution, and the conjugate priors for its mean and for both of its parameters.

A mean that is a number stands for one dimension. Observations are then a flat sequence, covariances are
variances, and SciPy's univariate distributions are returned. Inside, everything is a vector or a matrix.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.stats
from scipy.linalg import cho_solve
from scipy.special import multigammaln

from fastml._moments import Moments, moments
from fastml._runtime.inputs import check_matrix
from fastml._runtime.parameters import check_parameters, real
from fastml._runtime.targets import check_weights
from fastml._runtime.types import Array, Data

_LOG_TWO_PI = math.log(2 * math.pi)


def _summary(x: Data, sample_weight: Data, d: int | None = None) -> Moments:
    if d is not None and np.shape(x) in ((0,), (0, d)):
        return Moments(0.0, np.zeros(d), np.zeros(d), np.zeros((d, d)), "full")
    rows = check_matrix(np.asanyarray(x)[:, None] if np.ndim(x) == 1 else x, "x")
    if d not in (None, rows.shape[1]):
        raise ValueError(
            f"x must have a row of {d} values for each observation. Got the shape {np.shape(x)}."
        )
    return moments(rows, check_weights(sample_weight, len(rows)))


def _gap(data: Moments, mean: Data) -> Array:
    return (data.origin - mean) + data.offset


def _shaped(value: Array, mean: Data) -> Any:
    return value if np.ndim(mean) else value.item()


def _normalise(owner: Any, *matrices: str) -> None:
    """Checks the mean and the named covariances of a new object, and makes them its own floats or arrays."""
    mean = np.array(owner.mean, np.float64)
    if mean.ndim > 1 or not mean.size or not np.isfinite(mean).all():
        raise ValueError("mean must be a finite number, or a vector of them.")
    vars(owner)["mean"] = _shaped(mean, mean)
    for name in matrices:
        matrix = np.array(getattr(owner, name), np.float64)
        if matrix.shape in ((), mean.shape):
            matrix = np.diag(np.full(mean.size, matrix))
        if matrix.shape != (mean.size,) * 2 or not np.isfinite(matrix).all() or matrix.diagonal().min() < 0:
            raise ValueError(
                f"{name} must be a variance, {mean.size} of them, or a finite matrix of that size."
            )
        deviations = np.sqrt(matrix.diagonal())
        if (abs(matrix - matrix.T) > 1e-6 * np.outer(deviations, deviations)).any():
            raise ValueError(f"{name} must be symmetric.")
        vars(owner)[name] = _shaped((matrix + matrix.T) / 2, mean)


def _cholesky(matrix: Data, name: str = "The covariance") -> Array:
    try:
        return np.linalg.cholesky(np.atleast_2d(matrix))
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} is not positive definite, so the distribution has no density.") from None


def _log_determinant(matrix: Data) -> float:
    return float(2 * np.log(_cholesky(matrix).diagonal()).sum())


def _log_density(covariance: Data, weight: float, scatter: Array) -> float:
    """Of rows with this total weight, and this scatter about the distribution's mean."""
    misfit = cho_solve((_cholesky(covariance), True), scatter).trace()
    return float(-(misfit + weight * (_log_determinant(covariance) + len(scatter) * _LOG_TWO_PI)) / 2)


def _normal(mean: Data, covariance: Data) -> Any:
    factor = _cholesky(covariance)  # SciPy's own test of rank would refuse columns in very different units
    if not np.ndim(mean):
        return scipy.stats.norm(mean, factor.item())
    return scipy.stats.multivariate_normal(mean, scipy.stats.Covariance.from_cholesky(factor))


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A normal distribution in one or more dimensions.

    Parameters
    ----------
    mean : float, or array of shape (d,)
        A number for one dimension, and a vector for more.
    covariance : float, or array of shape (d,) or (d, d)
        A number or a vector stands for a diagonal matrix.
    """

    mean: Data
    covariance: Data

    def __post_init__(self) -> None:
        _normalise(self, "covariance")

    @classmethod
    def fit(cls, x: Data, sample_weight: Data = None, *, ddof: float = 0) -> Self:
        """The maximum-likelihood estimate from numbers or rows. `ddof=1` removes the covariance's bias."""
        check_parameters("Gaussian.fit", {"ddof": real()}, {"ddof": ddof})
        data = _summary(x, sample_weight)
        if data.weight <= ddof:
            raise ValueError(f"ddof={ddof} needs more observations than that. Got {data.weight:g}.")
        if np.ndim(x) == 1:
            return cls(data.mean.item(), data.covariance(ddof).item())
        return cls(data.mean, data.covariance(ddof))

    def log_likelihood(self, x: Data, sample_weight: Data = None) -> float:
        """The sum of the observations' log densities."""
        data = _summary(x, sample_weight, np.size(self.mean))
        gap = _gap(data, self.mean)
        return _log_density(self.covariance, data.weight, data.scatter + data.weight * np.outer(gap, gap))

    def predictive(self) -> Any:
        """A further observation, as a `scipy.stats.norm` or `multivariate_normal`."""
        return _normal(self.mean, self.covariance)


@dataclass(frozen=True, eq=False)
class GaussianMeanPrior:
    """A Gaussian belief about the mean of observations whose own covariance is known.

    Parameters
    ----------
    mean, covariance
        Of the belief, as in `Gaussian`.
    noise : float, or array of shape (d,) or (d, d)
        The covariance of an observation about the true mean.
    """

    mean: Data
    covariance: Data
    noise: Data

    def __post_init__(self) -> None:
        _normalise(self, "covariance", "noise")
        for name in ("covariance", "noise"):
            _cholesky(getattr(self, name), name)

    def update(self, x: Data, sample_weight: Data = None) -> Self:
        """The posterior, which is the prior for any further observations."""
        data = _summary(x, sample_weight, np.size(self.mean))
        if not data.weight:
            return self
        belief, error = np.atleast_2d(self.covariance, self.noise / data.weight)
        gain = cho_solve((_cholesky(belief + error), True), belief).T
        mean, covariance = self.mean + gain @ _gap(data, self.mean), gain @ error  # a product cannot cancel
        return type(self)(_shaped(mean, self.mean), (covariance + covariance.T) / 2, self.noise)

    def mode(self) -> Gaussian:
        """The most probable distribution of the observations: after `update`, the MAP estimate."""
        return Gaussian(self.mean, self.noise)

    def distribution(self) -> Any:
        """The belief about the mean, as a `scipy.stats.norm` or `multivariate_normal`."""
        return _normal(self.mean, self.covariance)

    def predictive(self) -> Any:
        """A further observation, averaged over the mean, as a `scipy.stats.norm` or `multivariate_normal`."""
        return _normal(self.mean, self.covariance + self.noise)

    def log_evidence(self, x: Data, sample_weight: Data = None) -> float:
        """The joint log density of the observations, averaged over the mean."""
        data = _summary(x, sample_weight, np.size(self.mean))
        n, gap = data.weight, _gap(data, self.mean)
        of_the_mean = _log_density(self.noise + n * self.covariance, 1, n * np.outer(gap, gap))
        return of_the_mean + _log_density(self.noise, n - 1, data.scatter)


@dataclass(frozen=True, eq=False)
class NormalInverseWishartPrior:
    """A belief about both parameters of a Gaussian. In one dimension it is the normal-inverse-gamma.

    The covariance C is inverse Wishart, and given C the mean is normal with covariance C / mean_weight.

    Parameters
    ----------
    mean : float, or array of shape (d,)
        A number for one dimension, and a vector for more.
    mean_weight : float
        The number of imagined observations behind `mean`.
    degrees_of_freedom : float
        The number behind `scatter`. It must exceed d - 1.
    scatter : float, or array of shape (d,) or (d, d)
        Their sum of squares and products: the inverse Wishart's scale.
    """

    mean: Data
    mean_weight: float
    degrees_of_freedom: float
    scatter: Data

    def __post_init__(self) -> None:
        _normalise(self, "scatter")
        _cholesky(self.scatter, "scatter")
        rules = {
            "mean_weight": real(0, ends="()"),
            "degrees_of_freedom": real(np.size(self.mean) - 1, ends="()"),
        }
        check_parameters(type(self).__name__, rules, vars(self))

    def _after(self, data: Moments) -> Self:
        weight, gap = self.mean_weight + data.weight, _gap(data, self.mean)
        share = data.weight / weight
        scatter = self.scatter + data.scatter + self.mean_weight * share * np.outer(gap, gap)
        mean = _shaped(self.mean + share * gap, self.mean)
        return type(self)(mean, weight, self.degrees_of_freedom + data.weight, scatter)

    def update(self, x: Data, sample_weight: Data = None) -> Self:
        """The posterior, which is the prior for any further observations."""
        return self._after(_summary(x, sample_weight, np.size(self.mean)))

    def mode(self) -> Gaussian:
        """The jointly most probable mean and covariance: after `update`, the MAP estimate."""
        return Gaussian(self.mean, self.scatter / (self.degrees_of_freedom + np.size(self.mean) + 2))

    def _student(self, spread: float) -> Any:
        degrees = self.degrees_of_freedom - np.size(self.mean) + 1
        shape = self.scatter * (spread / degrees)
        if not np.ndim(self.mean):
            return scipy.stats.t(degrees, self.mean, math.sqrt(shape))
        try:
            return scipy.stats.multivariate_t(self.mean, shape, degrees)
        except np.linalg.LinAlgError:
            raise ValueError(
                "SciPy's multivariate_t refuses columns that are nearly collinear or in very unlike units. "
                "Scale them alike, or take a row's predictive log density from log_evidence([row])."
            ) from None

    def mean_distribution(self) -> Any:
        """The belief about the mean, as a `scipy.stats.t` or `multivariate_t`."""
        return self._student(1 / self.mean_weight)

    def covariance_distribution(self) -> Any:
        """The belief about the covariance, as a `scipy.stats.invgamma` or `invwishart`."""
        if not np.ndim(self.mean):
            return scipy.stats.invgamma(self.degrees_of_freedom / 2, scale=self.scatter / 2)
        return scipy.stats.invwishart(self.degrees_of_freedom, self.scatter)

    def predictive(self) -> Any:
        """A further observation, averaged over both parameters, as a `scipy.stats.t` or `multivariate_t`."""
        return self._student(1 + 1 / self.mean_weight)

    def _log_normaliser(self) -> float:
        d, half = np.size(self.mean), self.degrees_of_freedom / 2
        volume = half * _log_determinant(self.scatter / 2) + d / 2 * math.log(self.mean_weight)
        return float(multigammaln(half, d) - volume)

    def log_evidence(self, x: Data, sample_weight: Data = None) -> float:
        """The joint log density of the observations, averaged over both parameters."""
        data = _summary(x, sample_weight, np.size(self.mean))
        gain = self._after(data)._log_normaliser() - self._log_normaliser()
        return gain - data.weight * np.size(self.mean) * _LOG_TWO_PI / 2
