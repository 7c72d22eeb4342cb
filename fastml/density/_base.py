"""What the density estimates share."""

import math
from abc import ABCMeta, abstractmethod
from typing import Any

import numpy as np
from sklearn.base import DensityMixin

from fastml._distance.frame import safe_multiplier
from fastml._moments import moments
from fastml._moments.bulk import strays, widened_columns
from fastml._runtime.estimator import Estimator
from fastml._runtime.targets import check_weights
from fastml._runtime.types import Array, Data, Matrix


class Density(DensityMixin, Estimator, metaclass=ABCMeta):
    @abstractmethod
    def score_samples(self, X: Data) -> Array:
        """The logarithm of the density at each row."""

    def score(self, X: Data, y: Data = None) -> float:
        """The log-likelihood of the rows X: the sum of `score_samples`."""
        return float(self.score_samples(X).sum())


def weighted_rows(X: Array, sample_weight: Data) -> tuple[Array, Array | None]:
    """The rows of positive weight, and their weights."""
    weights = check_weights(sample_weight, len(X))
    if weights is None or weights.all():
        return X, weights
    return X[weights > 0], weights[weights > 0]


def sample_size(n_rows: int, weights: Array | None) -> float:
    """The n of a smoothing rule: the total weight, or Kish's effective size for weights too small to be counts."""
    if weights is None:
        return n_rows
    shares = weights / weights.max()
    return min(
        max(float(shares.sum()) * float(weights.max()), shares.sum() ** 2 / np.square(shares).sum()), 1e300
    )


def column_spreads(X: Array, weights: Array | None, size: float) -> Array:
    """Standard deviations, corrected for bias as those of a sample of this size."""
    multiplier = safe_multiplier(X)
    shares = None if weights is None else weights / weights.max()
    variances = moments(X if multiplier == 1 else X * multiplier, shares, form="diagonal").covariance(ddof=0)
    return np.sqrt(variances) / multiplier * (math.sqrt(size / (size - 1)) if size >= 2 else 1)


def bulk_spreads(
    X: Array, weights: Array | None, size: float
) -> tuple[Array, dict[int, tuple[float, float]]]:
    """`column_spreads` without stray values; and for each column that has some, the range of the others."""
    spreads, ranges = column_spreads(X, weights, size), {}
    for column in widened_columns(X, spreads).tolist():
        if (stray := strays(X[:, column], weights)) is not None:
            values = X[~stray, column]
            spreads[column] = column_spreads(
                values[:, None], None if weights is None else weights[~stray], size
            )[0]
            ranges[column] = float(values.min()), float(values.max())
    return spreads, ranges


def metric_parameters(
    metric: Any, given: dict[str, Any] | None, X: Matrix, weights: Array | None
) -> dict[str, Any]:
    """The given parameters, or the weighted variances for a metric that would take them from the rows."""
    if (
        given
        or weights is None
        or metric not in ("seuclidean", "mahalanobis")
        or not isinstance(X, np.ndarray)
    ):
        return given or {}
    size = sample_size(len(X), weights)
    if metric == "seuclidean":
        return {"V": column_spreads(X, weights, size) ** 2}
    return {
        "V": moments(X, weights / weights.max()).covariance(ddof=0) * (size / (size - 1) if size >= 2 else 1)
    }


def draw_rows(n_samples: int, n_rows: int, weights: Array | None, rng: np.random.RandomState) -> Array:
    """Positions drawn with odds in proportion to their weights."""
    uniforms = rng.random_sample(n_samples)
    if weights is None:
        return (uniforms * n_rows).astype(np.intp)
    ends = np.cumsum(weights / weights.max())
    return np.searchsorted(ends, uniforms * ends[-1])
