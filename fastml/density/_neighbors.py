"""The k-nearest-neighbour density estimate."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml._distance.balls import is_norm, log_unit_volume
from fastml._distance.index import Index
from fastml._distance.metrics import Haversine
from fastml._distance.resolve import METRIC, resolve
from fastml._runtime.estimator import derived, fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.parameters import DICT, N_JOBS, NONE, Rule, check_parameters, integer
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data
from fastml.density._base import Density


class KNeighborsDensity(Density):
    """k / (n V), where V is the volume of the smallest ball around a point that holds k of the n rows.

    It adapts to the local scale, but its tails are too heavy to integrate to 1. It is infinite where k rows
    coincide with the point.

    Parameters
    ----------
    n_neighbors : int, default=10
        How many rows the ball around a query holds.
    metric : str, default="euclidean"
        Any Minkowski metric, "seuclidean", "mahalanobis", or "haversine" for a density on the unit sphere.
    metric_params : dict, optional
        Further arguments of the metric.
    n_jobs : int, optional
        The most threads to use. By default, every usable core.

    Attributes
    ----------
    n_samples_fit_ : int
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_neighbors": integer(1),
        "metric": METRIC,
        "metric_params": DICT | NONE,
        "n_jobs": N_JOBS,
    }

    def __init__(
        self,
        n_neighbors: int = 10,
        *,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.metric = n_neighbors, metric
        self.metric_params, self.n_jobs = metric_params, n_jobs

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Index the rows X."""
        X = fit_input(self, X, narrow=True)
        metric = resolve(self.metric, self.metric_params or {}, X)
        if not (is_norm(metric) or isinstance(metric, Haversine)):
            raise ValueError(
                f"The balls of the metric {self.metric!r} have no known volume. Use a norm or haversine."
            )
        self._index = Index(metric, X, "auto", self.n_neighbors, thread_count(self.n_jobs))
        self.n_samples_fit_ = len(X)
        return self

    @derived
    def _log_unit_volume(self) -> float:
        return log_unit_volume(self._index.metric, self._index.width)

    def score_samples(self, X: Data = None) -> Array:
        """The logarithm of the density at each row. With X=None, at each fitted row, from all the others."""
        if "_index" not in self.__dict__:
            check_is_fitted(self, "_index")
        index, k = self._index, self.n_neighbors
        n = index.size - (X is None)
        check_parameters(f"a density from {n} rows", {"n_neighbors": integer(1, n)}, {"n_neighbors": k})
        rows = None if X is None else predict_input(self, X, narrow=True)
        if rows is not None and rows.shape[1] != index.width:
            raise ValueError(f"X has {rows.shape[1]} features, but the fitted rows have {index.width}.")
        queries = index.embedded_rows() if rows is None else index.metric.embed(rows)
        radii = index.kth_distances(queries, k + (X is None), thread_count(self.n_jobs))
        if isinstance(index.metric, Haversine):  # a cap has the area of the disc whose radius is its chord
            radii = 2 * np.sin(radii / 2)
        with np.errstate(divide="ignore"):
            return math.log(k / n) - self._log_unit_volume - index.width * np.log(radii)
