"""What KMeans and MiniBatchKMeans share: choosing first centres, and using fitted ones."""

import warnings
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags

from fastml._distance.frame import safe_multiplier
from fastml._distance.matrices import distance_matrix
from fastml._distance.points import Points
from fastml._distance.resolve import resolve
from fastml._native.rows import unit_rows
from fastml._runtime.estimator import Estimator
from fastml._runtime.formats import dense
from fastml._runtime.inputs import check_matrix, fit_input, predict_input
from fastml._runtime.parameters import (
    ARRAY_LIKE,
    CALLABLE,
    RANDOM_STATE,
    VERBOSE,
    Rule,
    integer,
    one_of,
    real,
)
from fastml._runtime.progress import Reporting
from fastml._runtime.targets import check_weights
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml.cluster._seeding import plus_plus


class CentreModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Reporting, Estimator):
    """Inside, centres are float64 and in the coordinates of Points: on the sphere, or times `_multiplier`."""

    _rules: ClassVar[dict[str, Rule]] = {
        "n_clusters": integer(1, 2**31 - 1),
        "init": one_of("k-means++", "random") | CALLABLE | ARRAY_LIKE,
        "n_init": one_of("auto") | integer(1),
        "max_iter": integer(1),
        "tol": real(0),
        "verbose": VERBOSE,
        "random_state": RANDOM_STATE,
        "metric": one_of("euclidean", "cosine"),
    }
    n_clusters: int
    init: Any
    n_init: int | str
    metric: str
    cluster_centers_: Array

    def _fit_points(self, X: Data, sample_weight: Data) -> tuple[Matrix, Points]:
        X = fit_input(self, X, sparse="csr")
        self._on_sphere = self.metric == "cosine"
        self._multiplier = 1.0 if self._on_sphere else safe_multiplier(X)
        return X, self._points(X, sample_weight)

    def _points(self, X: Matrix, sample_weight: Data = None) -> Points:
        return Points.of(X, check_weights(sample_weight, X.shape[0]), self._on_sphere, self._multiplier)

    def _inward(self, centres: Data, name: str) -> Array:
        centres = check_matrix(centres, name, sparse="csr")
        centres = dense(centres).astype(np.float64, copy=False)
        if centres.shape[1] != self.n_features_in_:
            raise ValueError(
                f"{name} has {centres.shape[1]} columns, but the data has {self.n_features_in_}."
            )
        if not self._on_sphere:
            return centres if self._multiplier == 1 else centres * float(self._multiplier)
        unit = unit_rows(centres, 1).read(np.arange(len(centres)))
        if not unit.any(axis=1).all():
            raise ValueError(f'A row of {name} is all zeros, and so has no direction for metric="cosine".')
        return unit

    def _outward(self, centres: Array, dtype: Any) -> Array:
        return (centres / self._multiplier).astype(dtype, copy=False)

    def _inertia(self, cost: float) -> float:
        return cost / 2 if self._on_sphere else cost / self._multiplier / self._multiplier

    def _n_starts(self, random_starts: int) -> int:
        if not (isinstance(self.init, str) or callable(self.init)):
            if self.n_init not in ("auto", 1):
                message = f"init gives the centres, so there is one start rather than n_init={self.n_init}."
                warnings.warn(message, RuntimeWarning, stacklevel=4)
            return 1
        if self.n_init == "auto":
            return 1 if self.init == "k-means++" else random_starts
        return int(self.n_init)

    def _first_centres(self, points: Points, rng: np.random.RandomState) -> Array:
        k = self.n_clusters
        if isinstance(self.init, str) and self.init == "k-means++":
            return points.rows.read(plus_plus(points, k, rng))
        if isinstance(self.init, str):
            weights = np.ones(points.n) if points.weights is None else points.weights
            return points.rows.read(
                rng.choice(points.n, k, replace=False, p=weights / weights.sum()).astype(np.intp)
            )
        given = self.init
        if callable(given):
            X = points.rows.matrix
            given = given(X if self._multiplier == 1 else X / self._multiplier, k, random_state=rng)
        return self._given_centres(given)

    def _given_centres(self, given: Data) -> Array:
        centres, k = self._inward(given, "init"), self.n_clusters
        if len(centres) != k:
            raise ValueError(f"init has {len(centres)} rows, but n_clusters is {k}.")
        return centres

    def _fitted_centres(self) -> Array:
        return self._inward(self.cluster_centers_, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def fit_predict(self, X: Data, y: Data = None, sample_weight: Data = None) -> Array:
        """Fit, and return each row's cluster."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Data, y: Data = None, sample_weight: Data = None) -> Array:
        """Fit, and return each row's distance to every centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Data) -> Array:
        """The index of each row's nearest centre; the lowest of a tie."""
        return self._points(predict_input(self, X, sparse="csr")).labels(self._fitted_centres())

    def transform(self, X: Data) -> Array:
        """Each row's distance to every centre, in the estimator's metric."""
        X = predict_input(self, X, sparse="csr")
        centres = self._outward(self._fitted_centres(), np.float64)
        metric = resolve("cosine" if self._on_sphere else "euclidean", {}, centres)
        return distance_matrix(metric, X, centres, X.dtype, thread_count())

    def score(self, X: Data, y: Data = None, sample_weight: Data = None) -> float:
        """Minus the inertia of the rows X."""
        points = self._points(predict_input(self, X, sparse="csr"), sample_weight)
        centres = self._fitted_centres()
        return -self._inertia(points.cost(centres, points.labels(centres)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
