"""Mini-batch k-means (Sculley, 2010).

Each step assigns one batch, and moves every centre to the running mean of all the rows that it has been
given. Now and then, centres that have been given very few jump to rows of the batch. `fit` stops when a
moving average of the batch inertia has not improved for some steps, or when the centres barely move.
"""

import math
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._distance.points import Points
from fastml._runtime.estimator import fitting
from fastml._runtime.inputs import predict_input
from fastml._runtime.parameters import BOOLEAN, NONE, Rule, integer, real
from fastml._runtime.seeds import draw_rows
from fastml._runtime.types import Array, Data
from fastml.cluster._centres import CentreModel
from fastml.cluster._seeding import check_enough_rows

ROWS_PER_CLUSTER_BETWEEN_JUMPS = 10


def _weighted_only(points: Points) -> Points:
    points = points.with_direction()
    return (
        points
        if points.weights is None or points.weights.all()
        else points.take(np.flatnonzero(points.weights))
    )


class MiniBatchKMeans(CentreModel):
    """k-means on small random batches: a slightly higher inertia than `KMeans`, and it can learn from a stream.

    Parameters
    ----------
    n_clusters, init, verbose, random_state, metric
        As in `KMeans`.
    max_iter : int, default=100
        The most passes' worth of batches.
    batch_size : int, default=1024
        The rows drawn for each step.
    compute_labels : bool, default=True
        Label every row at the end. If not, `inertia_` is estimated from the batches.
    tol : float, default=0.0
        As in `KMeans`, but per batch. 0 turns this rule off.
    max_no_improvement : int or None, default=10
        Stop after so many batches in a row that do not lower the smoothed inertia.
    init_size : int, optional
        How many rows to choose the first centres from: three batches by default.
    n_init : int or "auto", default="auto"
        How many sets of first centres to compare. Only the best is trained. "auto" is 3 for "random" or a
        function, and 1 otherwise.
    reassignment_ratio : float, default=0.01
        A centre that has had less than this share of the busiest one's rows jumps to a random row.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_features_in_, feature_names_in_
        As in `KMeans`. After `partial_fit`, the labels and the inertia are those of the last batch.
    n_iter_, n_steps_ : int
        The passes begun, and the batches taken.
    """

    _rules: ClassVar[dict[str, Rule]] = CentreModel._rules | {
        "batch_size": integer(1),
        "compute_labels": BOOLEAN,
        "max_no_improvement": integer(0) | NONE,
        "init_size": integer(1) | NONE,
        "reassignment_ratio": real(0),
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
    ) -> None:
        self.n_clusters, self.init, self.n_init, self.init_size = n_clusters, init, n_init, init_size
        self.max_iter, self.tol, self.max_no_improvement = max_iter, tol, max_no_improvement
        self.batch_size, self.compute_labels = batch_size, compute_labels
        self.reassignment_ratio = reassignment_ratio
        self.verbose, self.random_state, self.metric = verbose, random_state, metric

    def _begin(self, points: Points) -> None:
        check_enough_rows(points, self.n_clusters)
        self._batch_size = min(self.batch_size, points.n)
        size = 3 * self._batch_size if self.init_size is None else self.init_size
        if size < self.n_clusters:
            if self.init_size is not None:
                message = f"init_size={size} is below n_clusters, so 3 * n_clusters rows are used."
                warnings.warn(message, RuntimeWarning, stacklevel=4)
            size = 3 * self.n_clusters
        self._init_size = min(size, points.n)
        self._counts, self._rows_since_jump, self.n_steps_ = np.zeros(self.n_clusters), 0, 0

    def _sampled_centres(self, points: Points, rng: np.random.RandomState) -> Array:
        if self._init_size < points.n:
            points = points.take(rng.randint(0, points.n, self._init_size))
        return self._first_centres(points, rng)

    def _step(self, batch: Points, centres: Array, rng: np.random.RandomState) -> tuple[float, float]:
        """Moves the centres and `_counts` in place. Returns the batch's cost before, and the squared shift."""
        self._rows_since_jump += self._batch_size
        jump = not self._counts.all() or self._rows_since_jump >= ROWS_PER_CLUSTER_BETWEEN_JUMPS * len(
            centres
        )
        labels, totals = batch.totals(centres)
        cost, shifts = batch.cost(centres, labels), np.empty(len(centres))
        totals.recentre(centres, shifts, self._counts, batch.n_threads)
        if jump:
            self._rows_since_jump = 0
            self._move_idle_centres(batch, centres, rng)
        self.n_steps_ += 1
        return cost, float(shifts @ shifts)

    def _move_idle_centres(self, batch: Points, centres: Array, rng: np.random.RandomState) -> None:
        idle = self._counts < min(self.reassignment_ratio, 1) * self._counts.max()
        if idle.sum() > batch.n / 2:
            idle[np.argsort(self._counts, kind="stable")[batch.n // 2 :]] = False
        if n_idle := np.count_nonzero(idle):
            centres[idle] = batch.rows.read(rng.choice(batch.n, n_idle, replace=False).astype(np.intp))
            self._counts[idle] = self._counts[~idle].min()  # so that they are not idle again at once

    def _train(self, points: Points, centres: Array, rng: np.random.RandomState) -> tuple[Array, float]:
        """The final centres, and the smoothed cost per row."""
        size, cumulative = self._batch_size, None if points.weights is None else np.cumsum(points.weights)
        threshold = self.tol and self.tol * points.variance(points.totals(centres[:1])[1])
        smoothing, smoothed, lowest, n_stale = min(1, 2 * size / (points.n + 1)), 0.0, math.inf, 0
        n_steps = self.max_iter * points.n // size
        progress = self._progress(n_steps, "batches")

        def fitted() -> dict[str, Array]:
            return {"cluster_centers_": self._outward(centres, np.float64)}

        for step in progress.count(n_steps):
            batch = points.take(draw_rows(cumulative, points.n, rng.random_sample(size)), weighted=False)
            cost, shift = self._step(batch, centres, rng)
            smoothed += (cost / size - smoothed) * (smoothing if step > 1 else 1)
            if progress.step(fitted, inertia_per_row=self._inertia(smoothed)):
                return centres, smoothed
            if step == 0:  # its cost is that of the first centres
                continue
            lowest, n_stale = (smoothed, 0) if smoothed < lowest else (lowest, n_stale + 1)
            settled = threshold and shift <= threshold
            if settled or (self.max_no_improvement is not None and n_stale >= self.max_no_improvement):
                return centres, smoothed
        if threshold or self.max_no_improvement is not None:
            message = f"The inertia was still falling after max_iter={self.max_iter} passes. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return centres, smoothed

    def _publish(self, centres: Array, dtype: Any, points: Points) -> None:
        self._centres, self.cluster_centers_ = centres, self._outward(centres, dtype)
        if self.compute_labels:
            published = self._fitted_centres()
            self.labels_ = points.labels(published)
            self.inertia_ = self._inertia(points.cost(published, self.labels_))
        else:
            self.__dict__.pop("labels_", None)

    @fitting
    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Cluster the rows X, which may be sparse. Batches are drawn in proportion to the weights."""
        X, all_points = self._fit_points(X, sample_weight)
        points, rng = _weighted_only(all_points), check_random_state(self.random_state)
        self._begin(points)
        judges = points.take(rng.randint(0, points.n, self._init_size))
        starts = [self._sampled_centres(points, rng) for _ in range(self._n_starts(random_starts=3))]
        best = (
            min(starts, key=lambda centres: judges.cost(centres, judges.labels(centres)))
            if starts[1:]
            else starts[0]
        )
        centres, mean_cost = self._train(points, best.copy(), rng)
        self.n_iter_ = math.ceil(self.n_steps_ * self._batch_size / points.n)
        self.inertia_ = self._inertia(mean_cost * points.total_weight)
        self._rng = rng
        self._publish(centres, X.dtype, all_points)
        return self

    @fitting
    def partial_fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Take X as one batch. The first call chooses the centres from it."""
        if hasattr(self, "cluster_centers_"):
            all_points = self._points(predict_input(self, X, sparse="csr"), sample_weight)
            batch = _weighted_only(all_points)
            rng, dtype = self._rng, self.cluster_centers_.dtype
            # Steps too small for float32 add up in the unrounded centres, unless the user has set others.
            centres = self._fitted_centres()
            if np.array_equal(self._outward(self._centres, dtype), self.cluster_centers_):
                centres = np.asarray(self._centres, np.float64).reshape(centres.shape)
        else:
            X, all_points = self._fit_points(X, sample_weight)
            batch, rng, dtype = _weighted_only(all_points), check_random_state(self.random_state), X.dtype
            self._begin(batch)
            centres = self._sampled_centres(batch, rng)
        if len(centres) != len(self._counts):
            raise ValueError(
                f"cluster_centers_ has {len(centres)} rows, but {len(self._counts)} were fitted."
            )
        centres, self._counts = centres.copy(), self._counts.copy()
        if batch.n:
            self._step(batch, centres, rng)
        self._publish(centres, dtype, all_points)
        self._rng = rng
        return self
