"""k-means by Lloyd's algorithm."""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._runtime.estimator import fitting
from fastml._runtime.parameters import BOOLEAN, Rule, one_of
from fastml._runtime.types import Array, Data
from fastml.cluster._centres import CentreModel
from fastml.cluster._lloyd import Clustering, LocalPartition, Partition, lloyd
from fastml.cluster._seeding import check_enough_rows

BETTER = 1 - 1e-12  # a later start must win by more than rounding, or relabelling would decide


class KMeans(CentreModel):
    """k-means clustering: the assignments of plain Lloyd, with most distances skipped by exact bounds.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable, default="k-means++"
        The first centres. A function is called as init(X, n_clusters, random_state=...).
    n_init : int or "auto", default="auto"
        How many starts to run, keeping the one of least inertia. "auto" is 10 for "random" or a function,
        and 1 otherwise.
    max_iter : int, default=300
        A start that has not converged by then stops, with a `ConvergenceWarning` if it is the one kept.
    tol : float, default=1e-4
        Stop once the squared shifts of the centres sum to at most this, times the mean column variance.
    verbose : int, default=0
        Show the progress, with the inertia.
    random_state : int or RandomState, optional
        Seeds the first centres.
    copy_x : bool, default=True
        Accepted for compatibility. X is neither changed nor copied.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Accepted for compatibility. Both give the same result, so the bounds are chosen by cost.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: only the rows' directions count, and centres have length 1.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : array of shape (n_samples,)
        Each row's nearest centre.
    inertia_ : float
        The weighted sum of squared distances to those centres, or of cosine distances.
    n_iter_ : int
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = CentreModel._rules | {
        "copy_x": BOOLEAN,
        "algorithm": one_of("lloyd", "elkan"),
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.verbose, self.random_state = max_iter, tol, verbose, random_state
        self.copy_x, self.algorithm, self.metric = copy_x, algorithm, metric

    @fitting
    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Cluster the rows X, which may be sparse. A weight counts as that many copies of its row."""
        X, all_points = self._fit_points(X, sample_weight)
        points = all_points.with_direction()
        check_enough_rows(points, self.n_clusters)
        best = self._fit_starts(
            lambda rng: self._first_centres(points, rng),
            lambda: LocalPartition(points, self.n_clusters),
            X.dtype,
        )
        if points is not all_points:
            self.inertia_ = self._inertia(all_points.cost(best.centres, best.labels))
        return self

    def _fit_starts(
        self, seed: Callable[[np.random.RandomState], Array], split: Callable[[], Partition], dtype: Any
    ) -> Clustering:
        """Runs each start on a new partition, and adopts the best."""

        def publish(centres: Array) -> Array:
            return self._inward(self._outward(centres, dtype), "cluster_centers_")

        def report(partition: Partition, centres: Array) -> bool:
            return progress.step(
                lambda: {"cluster_centers_": self._outward(centres, dtype)},
                inertia=lambda: self._inertia(partition.cost(centres)),
            )

        best, n_starts, rng = None, self._n_starts(random_starts=10), check_random_state(self.random_state)
        progress = self._progress(n_starts * self.max_iter, "iterations")
        for _ in range(n_starts):
            centres = seed(rng)
            run = lloyd(split(), centres, self.max_iter, self.tol, publish, report)
            best = run if best is None or run.cost < BETTER * best.cost else best
            if progress.stopped:
                break
        assert best is not None
        self._warn_of_faults(best)
        self.cluster_centers_ = self._outward(best.centres, dtype)
        self.labels_, self.n_iter_, self.inertia_ = best.labels, best.n_iter, self._inertia(best.cost)
        return best

    def _warn_of_faults(self, run: Clustering) -> None:
        n_found = run.n_occupied
        if n_found < self.n_clusters:
            message = (
                f"Only {n_found} of the {self.n_clusters} clusters have rows. X may have too few distinct rows: "
                "lower n_clusters."
            )
        elif not run.converged:
            message = (
                f"k-means had not converged after max_iter={self.max_iter} iterations. Raise max_iter or tol."
            )
        else:
            return
        warnings.warn(message, ConvergenceWarning, stacklevel=5)


def k_means(
    X: Data, n_clusters: int, *, sample_weight: Data = None, return_n_iter: bool = False, **parameters: Any
) -> tuple[Any, ...]:
    """`KMeans` as a function: returns the centres, the labels, the inertia and, if asked, the iterations."""
    model = KMeans(n_clusters, **parameters).fit(X, sample_weight=sample_weight)
    return (model.cluster_centers_, model.labels_, model.inertia_, model.n_iter_)[: 4 if return_n_iter else 3]
