"""Labels rows by the nearest of some fitted centres, under any metric."""

from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from fastml._distance.index import Index
from fastml._distance.metrics import Kind, Metric
from fastml._distance.points import Points
from fastml._distance.resolve import resolve
from fastml._runtime.inputs import check_matrix
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix

MOST_SCORED = 512  # centres: among more, an index beats k-means' pass over all of them


class NearestCentre:
    """The metric is Euclidean unless given. Ties go to the lowest index."""

    def __init__(self, centres: Data, metric: Metric | None = None, algorithm: str = "auto") -> None:
        self.algorithm = algorithm
        self.centres = check_matrix(centres, "cluster_centers_", sparse="csr", allow_nan=metric is not None)
        self.metric = metric = metric or resolve("euclidean", {}, self.centres)
        self.scored = None
        if metric.is_euclidean and not issparse(self.centres) and len(self.centres) <= MOST_SCORED:
            self.scored = check_matrix(metric.embed(self.centres), "cluster_centers_").astype(np.float64)

    @cached_property
    def index(self) -> Index:
        return Index(self.metric, self.centres, self.algorithm, 1, thread_count(), copy=False)

    def check(self, X: Matrix) -> Matrix:
        if self.metric.kind != Kind.PRECOMPUTED and X.shape[1] != self.centres.shape[1]:
            raise ValueError(
                f"X has {X.shape[1]} features, but cluster_centers_ has {self.centres.shape[1]}."
            )
        return X

    def measure(self, X: Matrix, n_threads: int) -> tuple[Array, Array]:
        """Each row's distance to its nearest centre, and that centre."""
        if self.scored is not None:
            points, squares = self._points(X, n_threads), np.empty(X.shape[0])
            labels = points.labels(self.scored)
            points.cost(self.scored, labels, squares)
            return (np.sqrt(squares) if self.metric.root else squares) * self.metric.factor, labels.astype(
                np.intp
            )
        distances, labels = self.index.nearest(self.metric.embed(self.check(X)), 1, n_threads)
        return distances[:, 0], labels[:, 0]

    def labels(self, X: Matrix, n_threads: int) -> Array:
        if self.scored is None:
            return self.measure(X, n_threads)[1]
        return self._points(X, n_threads).labels(self.scored).astype(np.intp)

    def _points(self, X: Matrix, n_threads: int) -> Points:
        points = Points.of(self.check(X), None, False, self.metric.multiplier)
        points.n_threads = n_threads
        return points
