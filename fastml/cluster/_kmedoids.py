"""k-medoids by swaps."""

import math
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from fastml._distance.matrices import distance_matrix
from fastml._distance.metrics import Kind, Metric
from fastml._distance.nearest import NearestCentre
from fastml._distance.resolve import METRIC, refuse_sparse, resolve
from fastml._moments.spreads import metric_parameters
from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.memory import ALWAYS_FITS, available_memory
from fastml._runtime.parameters import ARRAY_LIKE, DICT, NONE, RANDOM_STATE, Rule, integer, one_of
from fastml._runtime.seeds import seed_of
from fastml._runtime.targets import check_weights
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml.cluster._swaps import Candidates, bytes_per_pair

AUTO_BYTES = 1 << 31  # the most that max_samples="auto" spends on distances
BETTER = 1 - 1e-12  # a later start must win by more than rounding


def _sample(
    positions: Array, weights: Array | None, size: int, included: Array, rng: np.random.Generator
) -> tuple[Array, Array | None]:
    """`size` of the positions, the `included` among them, with weights that estimate costs without bias.

    This is priority sampling (Duffield, Lund and Thorup, 2007), so a heavy row is never missed.
    """
    shares = np.ones(len(positions)) if weights is None else weights / weights.max()
    priorities = shares / (1 - rng.random(len(positions)))
    priorities[np.searchsorted(positions, included)] = np.inf
    order = np.argpartition(-priorities, size)
    taken = np.sort(order[:size])
    raised = np.maximum(shares[taken], priorities[order[size]])
    return positions[taken], np.where(np.isinf(priorities[taken]), shares[taken], raised)


class KMedoids(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """Chooses k rows as centres, so that no swap of one for another row lowers the sum of distances to them.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    metric : str or callable, default="euclidean"
        As in `fastml.neighbors.NearestNeighbors`. With "precomputed", X[i, j] is the distance from row i to
        the fitted row j, and need not be symmetric.
    metric_params : dict, optional
        Further arguments of the metric.
    init : {"k-medoids++", "random"} or array of n_clusters row indices, default="k-medoids++"
        The first medoids.
    n_init : int, default=1
        How many starts to run, keeping the one of least inertia. With sampling, each has a sample of its own,
        which includes the best medoids so far.
    max_iter : int, default=300
        The most passes over the candidates. With 0, the first medoids are kept.
    max_samples : int, "auto" or None, default="auto"
        With more rows than this, the medoids are found in a sample of this size. "auto" is as many as have
        their distances fit in 2 GiB, or half the free memory, and all rows of a precomputed matrix.
    random_state : int or RandomState, optional
        Seeds the first medoids, and the samples.

    Attributes
    ----------
    medoid_indices_ : array of shape (n_clusters,)
        In ascending order.
    cluster_centers_ : array of shape (n_clusters, n_features)
        Those rows, or None if the metric is precomputed.
    labels_ : array of shape (n_samples,)
    inertia_ : float
        The weighted sum, over all rows, of the distances to their medoids.
    n_iter_ : int
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_clusters": integer(1, 2**31 - 1),
        "metric": METRIC,
        "metric_params": DICT | NONE,
        "init": one_of("k-medoids++", "random") | ARRAY_LIKE,
        "n_init": integer(1),
        "max_iter": integer(0),
        "max_samples": integer(1) | one_of("auto") | NONE,
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        init: Any = "k-medoids++",
        n_init: int = 1,
        max_iter: int = 300,
        max_samples: int | str | None = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_clusters, self.metric, self.metric_params = n_clusters, metric, metric_params
        self.init, self.n_init, self.max_iter = init, n_init, max_iter
        self.max_samples, self.random_state = max_samples, random_state

    @fitting
    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Cluster the rows X. A weight counts as that many copies of its row, so one of weight 0 is no medoid."""
        precomputed = self.metric == "precomputed"
        X = fit_input(
            self, X, sparse=False if precomputed else "csr", allow_nan=self.metric == "nan_euclidean"
        )
        if precomputed and X.shape[0] != X.shape[1]:
            raise ValueError(f"Precomputed distances must be square in fit; X has shape {X.shape}.")
        weights = check_weights(sample_weight, X.shape[0])
        positions = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
        if len(positions) < self.n_clusters:
            raise ValueError(
                f"n_samples={len(positions)} of positive weight cannot make n_clusters={self.n_clusters}."
            )
        served = X if precomputed or len(positions) == X.shape[0] else X[positions]
        shares = None if weights is None else weights[positions]
        self._metric = resolve(
            self.metric, metric_parameters(self.metric, self.metric_params, served, shares), served
        )
        ended = self._run_starts(X, positions, weights)
        if (n_found := np.count_nonzero(np.bincount(self.labels_, weights))) < self.n_clusters:
            message = (
                f"Only {n_found} of the {self.n_clusters} clusters have rows. X has too few distinct ones."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        elif not ended:
            message = f"A swap might still have helped after max_iter={self.max_iter} passes. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _run_starts(self, X: Matrix, positions: Array, weights: Array | None) -> bool:
        """Sets the attributes from the best start. Returns whether its search had ended."""
        rng, size = np.random.default_rng(seed_of(self.random_state)), self._sample_size(X, len(positions))
        own_weights = None if weights is None else weights[positions]
        everyone = Candidates(self._metric, X, positions, own_weights) if size == len(positions) else None
        known, least, ended = self._given_medoids(positions), math.inf, False
        for _ in range(self.n_init):
            candidates = everyone or Candidates(
                self._metric, X, *_sample(positions, own_weights, size, known, rng)
            )
            medoids, n_iter, has_ended = self._search(candidates, known, rng)
            del candidates  # before the next sample's table is made
            self._set_medoids(X, medoids)
            distances, labels = self._measure(X)
            if not math.isfinite(inertia := _total(distances, weights)):
                raise ValueError("The distances among the rows of X are undefined, or overflow float64.")
            if inertia < BETTER * least:
                best, least, ended, self.labels_, self.n_iter_ = medoids, inertia, has_ended, labels, n_iter
            known = best[:0] if everyone else best
        self._set_medoids(X, best)
        self.inertia_ = least
        return ended

    def _search(
        self, candidates: Candidates, known: Array, rng: np.random.Generator
    ) -> tuple[Array, int, bool]:
        """Starts from the known medoids, if there are any."""
        if len(known):
            return candidates.search(np.searchsorted(candidates.positions, known), False, self.max_iter, rng)
        if isinstance(self.init, str) and self.init == "random":
            first = rng.choice(len(candidates.positions), self.n_clusters, replace=False).astype(np.intp)
            return candidates.search(first, False, self.max_iter, rng)
        return candidates.search(np.empty(self.n_clusters, np.intp), True, self.max_iter, rng)

    def _set_medoids(self, X: Matrix, medoids: Array) -> None:
        self.medoid_indices_ = medoids
        self.cluster_centers_ = None if self._metric.kind == Kind.PRECOMPUTED else X[medoids]

    def _sample_size(self, X: Matrix, n: int) -> int:
        if not isinstance(self.max_samples, str):
            if (self.max_samples or n) < self.n_clusters:
                raise ValueError(f"max_samples={self.max_samples} cannot make n_clusters={self.n_clusters}.")
            return min(n, self.max_samples or n)
        size = bytes_per_pair(self._metric, X)
        if self._metric.kind == Kind.PRECOMPUTED or size * n * n <= ALWAYS_FITS:
            return n
        most = math.isqrt(min(AUTO_BYTES, available_memory() // 2) // size)
        return min(n, max(most, 2 * self.n_clusters))

    def _given_medoids(self, positions: Array) -> Array:
        if isinstance(self.init, str):
            return np.empty(0, np.intp)
        given = np.asarray(self.init)
        valid = given.dtype.kind in "iu" and given.shape == (self.n_clusters,)
        if not valid or len(np.intersect1d(given, positions)) != self.n_clusters:
            raise ValueError(
                f"init must be the indices of {self.n_clusters} different rows of positive weight."
            )
        return given.astype(np.intp)

    @derived
    def _nearest(self) -> NearestCentre:
        return NearestCentre(self.cluster_centers_, self._metric)

    def _queries(self, X: Data) -> Matrix:
        metric = self.__dict__.get("_metric", Metric(Kind.SQUARED))
        precomputed = metric.kind == Kind.PRECOMPUTED
        X = predict_input(
            self, X, sparse=False if precomputed else "csr", allow_nan=metric.kind == Kind.NAN_SQUARED
        )
        if issparse(X) and not metric.takes_sparse:
            raise refuse_sparse(self.metric)
        return X

    def _to_medoids(self, X: Array) -> Array:
        return self._metric.embed(X.take(self.medoid_indices_, axis=1))

    def _measure(self, X: Matrix) -> tuple[Array, Array]:
        if self.cluster_centers_ is not None:
            return self._nearest.measure(X, thread_count())
        distances = self._to_medoids(X)
        labels = distances.argmin(axis=1)
        return distances[np.arange(len(X)), labels], labels

    def predict(self, X: Data) -> Array:
        """The position in `medoid_indices_` of each row's nearest medoid; the lowest of a tie."""
        X = self._queries(X)
        return (
            self._measure(X)[1] if self.cluster_centers_ is None else self._nearest.labels(X, thread_count())
        )

    def transform(self, X: Data) -> Array:
        """Each row's distance to every medoid."""
        X = self._queries(X)
        if self.cluster_centers_ is None:
            return self._to_medoids(X)
        return distance_matrix(
            self._metric, self._nearest.check(X), self._nearest.centres, X.dtype, thread_count()
        )

    def score(self, X: Data, y: Data = None, sample_weight: Data = None) -> float:
        """Minus the inertia of the rows X."""
        X = self._queries(X)
        return -_total(self._measure(X)[0], check_weights(sample_weight, X.shape[0]))

    @property
    def _n_features_out(self) -> int:
        return len(self.medoid_indices_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _total(distances: Array, weights: Array | None) -> float:
    if weights is not None:
        distances = distances[weights > 0] * weights[weights > 0]
    return float(distances.sum(dtype=np.float64))
