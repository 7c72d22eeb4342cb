"""The two kinds of query, as lists and as graphs, and the estimator that offers nothing else."""

from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from fastml._runtime.estimator import fitting
from fastml._runtime.formats import public_csr
from fastml._runtime.parameters import check_parameters, one_of
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml.neighbors._base import NeighborsBase

MODE = one_of("connectivity", "distance")


class Found(NamedTuple):
    """The neighbours of query q are entries indptr[q] to indptr[q + 1] of the two flat arrays."""

    distances: Array
    indices: Array
    indptr: Array

    def split(self, flat: Array) -> Array:
        """An object array with each query's part of `flat`."""
        parts = (flat[start:stop] for start, stop in pairwise(self.indptr.tolist()))
        return np.fromiter(parts, object, len(self.indptr) - 1)

    def graph(self, mode: str, n_columns: int) -> Matrix:
        check_parameters("a neighbour graph", {"mode": MODE}, {"mode": mode})
        values = self.distances if mode == "distance" else np.ones(len(self.indices))
        return public_csr((values, self.indices, self.indptr), shape=(len(self.indptr) - 1, n_columns))


class KNeighborsSearch(NeighborsBase):
    n_neighbors: int

    def _nearest(self, queries: Matrix, k: Any, leave_self_out: bool) -> Found:
        k = self.n_neighbors if k is None else k
        if not isinstance(k, int | Integral):
            raise TypeError(f"n_neighbors must be an integer; got {k!r}.")
        k, index = int(k), self._index
        if k < 1:
            raise ValueError(f"n_neighbors must be at least 1; got {k}.")
        if k > index.size - leave_self_out:
            raise ValueError(
                f"Cannot find n_neighbors = {k} among the fitted rows: n_samples = {index.size}."
                + " A row is not its own neighbour." * leave_self_out
                + " Rows of weight 0 do not count." * (index.kept is not None)
            )
        distances, indices = index.nearest(queries, k, thread_count(self.n_jobs), leave_self_out)
        return Found(distances.ravel(), indices.ravel(), np.arange(0, indices.size + 1, k))

    def _neighbors(self, X: Data) -> Found:
        return self._nearest(self._queries(X), None, X is None)

    def _per_query(self, found: Found, flat: Array) -> Array:
        return flat.reshape(len(found.indptr) - 1, -1)

    def kneighbors(self, X: Data = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find each query's nearest fitted rows, nearest first. Ties go to the lowest index.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            The queries. By default the fitted rows, each of which then leaves itself out.
        n_neighbors : int, optional
            Replaces the estimator's own.
        return_distance : bool, default=True

        Returns
        -------
        distances : float64 array of shape (n_queries, n_neighbors), if `return_distance`
        indices : array of the same shape
        """
        found = self._nearest(self._queries(X), n_neighbors, X is None)
        indices = self._per_query(found, found.indices)
        return (self._per_query(found, found.distances), indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Data = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Matrix:
        """`kneighbors` as a CSR matrix with a row per query: of ones, or with mode="distance" of distances."""
        return self._nearest(self._queries(X), n_neighbors, X is None).graph(mode, self._index.n_rows)


class RadiusSearch(NeighborsBase):
    radius: float

    def _within(self, queries: Matrix, radius: Data, sort: bool, leave_self_out: bool) -> Found:
        radius = self.radius if radius is None else radius
        radii = np.asarray(radius, np.float64)
        if radii.shape not in ((), (1,), queries.shape[:1]) or not (radii >= 0).all():
            raise ValueError(f"radius must be a non-negative number, or one per query; got {radius!r}.")
        radii = np.broadcast_to(radii, queries.shape[:1])
        return Found(*self._index.within(queries, radii, sort, thread_count(self.n_jobs), leave_self_out))

    def _neighbors(self, X: Data) -> Found:
        return self._within(self._queries(X), None, False, X is None)

    def _per_query(self, found: Found, flat: Array) -> Array:
        return found.split(flat)

    def radius_neighbors(
        self, X: Data = None, radius: Data = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Find the fitted rows within a distance of each query, the boundary included.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            The queries. By default the fitted rows, each of which then leaves itself out.
        radius : float or array of shape (n_queries,), optional
            Replaces the estimator's own.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Put each query's neighbours in order of distance, then of index.

        Returns
        -------
        distances : object array of shape (n_queries,), holding an array per query, if `return_distance`
        indices : likewise
        """
        found = self._within(self._queries(X), radius, sort_results, X is None)
        indices = found.split(found.indices)
        return (found.split(found.distances), indices) if return_distance else indices

    def radius_neighbors_graph(
        self, X: Data = None, radius: Data = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Matrix:
        """`radius_neighbors` as a CSR matrix with a row per query: of ones, or of distances."""
        return self._within(self._queries(X), radius, sort_results, X is None).graph(mode, self._index.n_rows)


class NearestNeighbors(KNeighborsSearch, RadiusSearch):
    """Exact search for the nearest rows, or for those within a radius.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many rows `kneighbors` finds.
    radius : float, default=1.0
        How far `radius_neighbors` looks.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        A hint, which never changes the neighbours. Either tree name asks for the k-d tree, where the
        metric allows it. "auto" measures which would be cheaper.
    leaf_size : int, default=30
        Has no effect: the tree's leaves have a fixed size.
    metric : str or callable, default="minkowski"
        A name from the manual's :doc:`table of metrics </neighbors>`, "precomputed", or a function of two
        rows. One compiled with Numba's `@njit` runs on all threads.
    p : float, default=2
        The power of the Minkowski metric: 1 is Manhattan, 2 is Euclidean and `inf` is Chebyshev.
    metric_params : dict, optional
        Further arguments of the metric, such as `VI` for "mahalanobis".
    n_jobs : int, optional
        The most threads to use. By default, every usable core.

    Attributes
    ----------
    effective_metric_, effective_metric_params_
        The metric and its arguments, with a Minkowski power of 1, 2 or `inf` turned into its name.
    n_samples_fit_, n_features_in_, feature_names_in_
        The number of fitted rows, and the number and names of their columns.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.radius = n_neighbors, radius
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Index a copy of the rows X. With metric="precomputed", X holds the distances between them."""
        self._fit_index(self._check_rows(X), X)
        return self
