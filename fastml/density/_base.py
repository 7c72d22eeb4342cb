"""What the density estimates share."""

from abc import ABCMeta, abstractmethod

import numpy as np
from sklearn.base import DensityMixin

from fastml._moments.bulk import strays, widened_columns
from fastml._moments.spreads import column_spreads
from fastml._runtime.estimator import Estimator
from fastml._runtime.seeds import draw_rows
from fastml._runtime.targets import check_weights
from fastml._runtime.types import Array, Data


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


def rows_to_sample(n_samples: int, n_rows: int, weights: Array | None, rng: np.random.RandomState) -> Array:
    cumulative = None if weights is None else np.cumsum(weights / weights.max())
    return draw_rows(cumulative, n_rows, rng.random_sample(n_samples))
