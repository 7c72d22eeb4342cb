"""Locally linear embedding: the lowest eigenvectors, after the constant one, of a sum of local quadratic forms."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import connected_components
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state

from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.parameters import N_JOBS, RANDOM_STATE, Rule, integer, one_of, real
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml._spectral.inverse import inverse_of
from fastml._spectral.laplacian import IN_PARTS
from fastml._spectral.leading import largest
from fastml._spectral.signs import with_signs_fixed
from fastml.manifold import _patches
from fastml.neighbors import NearestNeighbors

SHIFT = 1e-13  # of the largest diagonal entry: keeps the form positive definite through rounding


def _links(neighbours: Array) -> Matrix:
    n, k = neighbours.shape
    return csr_array((np.ones(n * k), neighbours.ravel(), k * np.arange(n + 1)), (n, n))


def _n_closed_groups(graph: Matrix) -> int:
    """The strongly connected parts that no edge leaves. Each can be moved at no cost."""
    n_parts, parts = connected_components(graph, connection="strong")
    if n_parts == 1:
        return 1
    tails = np.repeat(parts, np.diff(graph.indptr))
    return n_parts - len(np.unique(tails[tails != parts[graph.indices]]))


class LocallyLinearEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Coordinates in which each row keeps its linear relation to its neighbours.

    Parameters
    ----------
    n_neighbors : int, default=5
        The size of each row's neighbourhood.
    n_components : int, default=2
        The number of coordinates.
    reg : float, default=1e-3
        Added to the diagonal of each neighbourhood's Gram matrix, as a share of its trace.
    tol : float, default=1e-6
        The relative residual at which the eigensolver stops.
    max_iter : int, default=100
        The most restarts of the eigensolver.
    method : {"standard", "modified", "ltsa", "hessian"}, default="standard"
        "modified" keeps several sets of weights for each row, and "ltsa" aligns tangent spaces. "hessian" penalises
        all that is not affine in the tangent coordinates, as scikit-learn's does, and so equals "ltsa".
    modified_tol : float, default=1e-12
        A reflection of "modified" whose vector is shorter than this is left out.
    eigen_solver, neighbors_algorithm, hessian_tol
        Accepted for compatibility. They do not change the result.
    random_state : int or RandomState, optional
        Seeds the eigensolver's first vectors.
    n_jobs : int, optional
        The most threads to use. By default, every usable core.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    reconstruction_error_ : float
        The sum of the embedding's eigenvalues.
    nbrs_ : NearestNeighbors
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_neighbors": integer(1),
        "n_components": integer(1),
        "eigen_solver": one_of("auto", "arpack", "dense"),
        "max_iter": integer(1),
        "method": one_of("standard", "hessian", "modified", "ltsa"),
        "neighbors_algorithm": NearestNeighbors._rules["algorithm"],
        "random_state": RANDOM_STATE,
        "n_jobs": N_JOBS,
    } | dict.fromkeys(("reg", "tol", "hessian_tol", "modified_tol"), real(0))

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        n_components: int = 2,
        reg: float = 1e-3,
        eigen_solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 100,
        method: str = "standard",
        hessian_tol: float = 1e-4,
        modified_tol: float = 1e-12,
        neighbors_algorithm: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.n_components, self.reg, self.method = n_neighbors, n_components, reg, method
        self.eigen_solver, self.tol, self.max_iter = eigen_solver, tol, max_iter
        self.hessian_tol, self.modified_tol = hessian_tol, modified_tol
        self.neighbors_algorithm, self.random_state, self.n_jobs = neighbors_algorithm, random_state, n_jobs

    def _check_sizes(self, n_rows: int, n_features: int) -> None:
        d = self.n_components
        if d > n_features or d >= n_rows:
            raise ValueError(
                f"n_components={d} is too many for n_samples = {n_rows} and n_features = {n_features}."
            )
        fewest = {"standard": 1, "modified": d, "ltsa": d + 2, "hessian": d * (d + 3) // 2 + 1}[self.method]
        if self.n_neighbors < fewest:
            raise ValueError(f"method={self.method!r} needs at least {fewest} neighbours for {d} components.")

    def _quadratic_form(self, X: Array, neighbours: Array) -> Matrix:
        n_threads = thread_count(self.n_jobs)
        if self.method == "standard":
            return _patches.standard(X, neighbours, self.reg, n_threads)
        if self.method == "modified":
            return _patches.modified(X, neighbours, self.n_components, self.modified_tol, n_threads)
        return _patches.tangent_alignment(X, neighbours, self.n_components, n_threads)

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Embed the rows X."""
        X = fit_input(self, X)
        self._check_sizes(*X.shape)
        search = NearestNeighbors(
            n_neighbors=self.n_neighbors, algorithm=self.neighbors_algorithm, n_jobs=self.n_jobs
        )
        self.nbrs_ = search.fit(X)
        neighbours = search.kneighbors(return_distance=False)
        form, bound = self._quadratic_form(X, neighbours), np.ones(len(X), bool)
        if self.method in ("ltsa", "hessian"):  # whose forms leave free a row that is nobody's neighbour
            bound = np.bincount(neighbours.ravel(), minlength=len(X)) > 0
        if not bound.all():
            form = form[bound][:, bound]
        if _n_closed_groups(_links(neighbours) if self.method == "standard" else form) > 1:
            warnings.warn(f"{IN_PARTS} More neighbours would join them.", stacklevel=3)
        self.embedding_ = np.zeros((len(X), self.n_components))
        self.embedding_[bound] = self._lowest(form)
        if not bound.all():
            self.embedding_[~bound] = self._placed(X, neighbours[~bound], X[~bound])
        return self

    def _lowest(self, form: Matrix) -> Array:
        """The form's lowest eigenvectors after the constant one. Sets `reconstruction_error_`."""
        n = form.shape[0]
        inverse = inverse_of(form + SHIFT * form.diagonal().max() * eye_array(n, format="csr"))
        constant, rng = np.full((n, 1), n**-0.5), check_random_state(self.random_state)
        vectors = largest(inverse, self.n_components, constant, rng, self.tol, self.max_iter)[1]
        self.reconstruction_error_ = max(float((vectors * (form @ vectors)).sum()), 0.0)
        return with_signs_fixed(vectors)

    def _placed(self, fitted: Array, neighbours: Array, X: Array) -> Array:
        weights = _patches.barycentres(fitted, neighbours, X, self.reg, thread_count(self.n_jobs))
        return np.einsum("ij,ijk->ik", weights, np.take(self.embedding_, neighbours, axis=0))

    def fit_transform(self, X: Data, y: Data = None) -> Array:
        """Fit, and return `embedding_`."""
        return self.fit(X).embedding_

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.shape[1]

    @derived
    def _fitted_rows(self) -> Array:
        return self.nbrs_._index.embedded_rows()

    def transform(self, X: Data) -> Array:
        """Place each new row by the weights that rebuild it from its neighbours among the fitted rows."""
        X = predict_input(self, X)
        neighbours = self.nbrs_.kneighbors(X, return_distance=False)
        return self._placed(self._fitted_rows, neighbours, self.nbrs_._index.metric.embed(X))


def locally_linear_embedding(
    X: Data, *, n_neighbors: int, n_components: int, **parameters: Any
) -> tuple[Array, float]:
    """`LocallyLinearEmbedding` as a function: returns the embedding and its reconstruction error."""
    model = LocallyLinearEmbedding(n_neighbors=n_neighbors, n_components=n_components, **parameters).fit(X)
    return model.embedding_, model.reconstruction_error_
