"""Isomap (Tenenbaum, de Silva and Langford, 2000).

With G the distances along the graph of neighbours and J the centring matrix, the embedding is the leading
eigenvectors of -J G^2 J / 2, each scaled by the root of its eigenvalue. G is squared in place, so a fit holds one
n x n array.
"""

import math
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._native import geodesic
from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import NONE, Rule, integer, one_of, real
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml._spectral.signs import with_signs_fixed
from fastml.manifold._geodesics import connected, fill_geodesics
from fastml.manifold._scaling import classical_scaling
from fastml.neighbors import NearestNeighbors

CACHED_VALUES = 1 << 15
SINGLE_RANGE = 1e-6  # of the eigenvalues, for float32 distances to place new rows along every axis


class Isomap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Coordinates whose distances follow those along the graph of neighbours.

    Parameters
    ----------
    n_neighbors : int or None, default=5
        How many neighbours each row is linked to. It must be None if `radius` is given.
    radius : float, optional
        Link all rows this close instead; it needs n_neighbors=None.
    n_components : int, default=2
        The number of coordinates.
    tol : float, default=0
        The relative residual at which the eigensolver stops; 0 is 1e-9.
    max_iter : int, optional
        The most restarts of the eigensolver.
    eigen_solver, path_method, neighbors_algorithm
        Accepted for compatibility. The methods are exact, and chosen by cost.
    n_jobs, metric, p, metric_params
        As in `NearestNeighbors`.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    dist_matrix_ : array of shape (n_samples, n_samples)
    nbrs_ : NearestNeighbors
    kernel_pca_ : namespace with `eigenvalues_` and `eigenvectors_`
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = NearestNeighbors._rules | {
        "n_components": integer(1),
        "eigen_solver": one_of("auto", "arpack", "dense"),
        "tol": real(0),
        "max_iter": integer(1) | NONE,
        "path_method": one_of("auto", "FW", "D"),
        "neighbors_algorithm": NearestNeighbors._rules["algorithm"],
    }

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = None,
        n_components: int = 2,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        path_method: str = "auto",
        neighbors_algorithm: str = "auto",
        n_jobs: int | None = None,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
    ) -> None:
        self.n_neighbors, self.radius, self.n_components = n_neighbors, radius, n_components
        self.eigen_solver, self.tol = eigen_solver, tol
        self.max_iter, self.path_method = max_iter, path_method
        self.neighbors_algorithm, self.n_jobs = neighbors_algorithm, n_jobs
        self.metric, self.p, self.metric_params = metric, p, metric_params

    def _graph(self, X: Matrix | None) -> Matrix:
        search = (
            self.nbrs_.radius_neighbors_graph
            if self.nbrs_.n_neighbors is None
            else self.nbrs_.kneighbors_graph
        )
        return search(X, mode="distance")

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Embed the rows X, which may be sparse."""
        if (self.n_neighbors is None) == (self.radius is None):
            raise ValueError("Isomap takes exactly one of n_neighbors and radius. Set the other to None.")
        X = fit_input(self, X, sparse="csr", allow_nan=self.metric == "nan_euclidean")
        n_threads = thread_count(self.n_jobs)
        n = X.shape[0]
        if self.n_components >= n:
            raise ValueError(
                f"n_components={self.n_components} needs more rows than that, but n_samples = {n}."
            )
        advice = "Fit to a sample of the rows, and transform the others."
        require_memory(
            n * n * (8 if X.dtype == np.float64 else 12), f"The distances between {n} rows", advice
        )
        shared = {
            name: getattr(self, name)
            for name in ("n_neighbors", "radius", "metric", "p", "metric_params", "n_jobs")
        }
        self.nbrs_ = NearestNeighbors(algorithm=self.neighbors_algorithm, **shared).fit(X)
        graph = self._graph(None)
        edges = np.repeat(np.arange(n), np.diff(graph.indptr)), graph.indices, graph.data
        tails, heads, lengths = connected(
            edges, X, self.nbrs_._index.metric, self.metric == "precomputed", n_threads
        )
        if not np.isfinite(lengths).all():
            raise ValueError("Some distances between neighbours are not finite.")
        self._unit = math.ldexp(1, min(-math.frexp(lengths.max())[1], 1000))  # keeps the squares in range
        distances = np.empty((n, n))
        fill_geodesics((tails, heads, lengths * self._unit), distances, n_threads)
        self._decompose(distances, n_threads)
        values = self._eigenvalues
        graded = ((values > 0) & (values < SINGLE_RANGE * values[0])).any()
        self.dist_matrix_ = distances if graded else distances.astype(X.dtype, copy=False)
        self.embedding_ = (self._eigenvectors * np.sqrt(self._eigenvalues) / self._unit).astype(
            X.dtype, copy=False
        )
        return self

    def _decompose(self, distances: Array, n_threads: int) -> None:
        """Finds the eigenpairs, and takes `_unit` back out of the distances."""
        n = len(distances)
        blocks = slices(n, n, CACHED_VALUES)
        self._mean_squares = np.empty(n)

        def square(block: slice) -> None:
            rows = distances[block]
            self._mean_squares[block] = np.square(rows, out=rows).mean(axis=1)

        def restore(block: slice) -> None:  # the root of a rounded square is exact
            rows = distances[block]
            np.multiply(np.sqrt(rows, out=rows), 1 / self._unit, out=rows)

        map_slices(square, blocks, n_threads)
        centre = distances[self._mean_squares.argmin()]
        self._eigenvalues, vectors = classical_scaling(
            distances, centre, self.n_components, self.tol, self.max_iter
        )
        map_slices(restore, blocks, n_threads)
        self._eigenvectors = with_signs_fixed(vectors)

    def fit_transform(self, X: Data, y: Data = None) -> Array:
        """Fit, and return `embedding_`."""
        return self.fit(X).embedding_

    @property
    def kernel_pca_(self) -> SimpleNamespace:
        return SimpleNamespace(
            eigenvalues_=self._eigenvalues / self._unit / self._unit, eigenvectors_=self._eigenvectors
        )

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.shape[1]

    @derived
    def _projection(self) -> tuple[Array, Array, Array]:
        """The distances; and the axes and origin that take their squares to coordinates."""
        n, distances = self.nbrs_._index.n_rows, np.asarray(self.dist_matrix_)
        shapes = distances.shape, self._eigenvectors.shape, self._mean_squares.shape
        if shapes != ((n, n), (n, self._eigenvalues.size), (n,)):
            raise ValueError(f"dist_matrix_ has shape {distances.shape}, but {n} rows were fitted.")
        roots = np.sqrt(self._eigenvalues)
        axes = self._eigenvectors * np.divide(
            -0.5 / self._unit, roots, out=np.zeros(len(roots)), where=roots > 0
        )
        dtype = np.float32 if distances.dtype == np.float32 else np.float64
        centre = (
            self._mean_squares.argmin()
        )  # a central row fixes the origin: an outlier would round the means
        origin = np.square(distances[centre] * np.float64(self._unit)) @ axes
        origin -= self._eigenvectors[centre] * roots / self._unit
        return np.require(distances, dtype, ("C", "A")), axes, origin

    def transform(self, X: Data) -> Array:
        """Place new rows by their distances to the fitted ones, through their neighbours among those."""
        X = predict_input(self, X, sparse="csr", allow_nan=self.metric == "nan_euclidean")
        graph, (distances, axes, origin) = self._graph(X), self._projection
        if not (counts := np.diff(graph.indptr)).all():
            raise ValueError(
                f"Row {counts.argmin()} of X has no fitted row within radius={self.nbrs_.radius}."
            )
        edges = graph.indptr.astype(np.int64), graph.indices.astype(np.intp), graph.data
        placed = geodesic.project(distances, *edges, self._unit, axes, thread_count(self.n_jobs))
        if not np.isfinite(placed).all():
            raise ValueError("The distances from X to the fitted rows overflow float64. Scale the data down.")
        return (placed - origin).astype(X.dtype, copy=False)

    def reconstruction_error(self) -> float:
        """The root mean square of what the embedding leaves unexplained in -J G^2 J / 2."""
        check_is_fitted(self)
        distances, means, total = self._projection[0], self._mean_squares, 0.0
        for rows in slices(*distances.shape):
            centred = (
                np.square(distances[rows] * np.float64(self._unit))
                - means
                - (means[rows, None] - means.mean())
            )
            total += np.square(
                centred / 2 + self._eigenvectors[rows] * self._eigenvalues @ self._eigenvectors.T
            ).sum()
        return math.sqrt(total) / len(distances) / self._unit / self._unit

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
