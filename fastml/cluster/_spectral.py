"""Spectral clustering: clusters of the rows' Laplacian eigenmap."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import orthogonal_procrustes, qr
from scipy.sparse import csc_array
from sklearn.base import ClusterMixin
from sklearn.utils import Tags, check_random_state

from fastml._runtime.estimator import Estimator, fitting
from fastml._runtime.inputs import fit_input
from fastml._runtime.parameters import (
    CALLABLE,
    DICT,
    N_JOBS,
    NONE,
    RANDOM_STATE,
    VERBOSE,
    Rule,
    integer,
    one_of,
    real,
)
from fastml._runtime.types import Array, Data, Matrix
from fastml._spectral.affinity import (
    DEFINITE_KERNELS,
    NEIGHBOUR_GRAPHS,
    PRECOMPUTED,
    SOLVER_RULES,
    given_affinity,
    kernel_affinity,
    neighbour_affinity,
)
from fastml._spectral.laplacian import laplacian_eigenmap
from fastml.cluster._kmeans import KMeans
from fastml.metrics._kernels import KERNELS

MOST_ROTATIONS = 20


def _by_pivots(coordinates: Array) -> Array:
    """Turns the most independent rows onto the axes, and takes each row's axis (Damle, Minden and Ying, 2019)."""
    k = coordinates.shape[1]
    pivots = qr(coordinates.T, mode="r", pivoting=True, check_finite=False)[1][:k]
    return abs(coordinates @ orthogonal_procrustes(coordinates[pivots], np.eye(k))[0]).argmax(axis=1)


def _by_rotation(coordinates: Array, rng: np.random.RandomState) -> Array:
    """Alternates between each row's nearest axis and the axes that suit those labels (Yu and Shi, 2003)."""
    n, k = coordinates.shape
    directions = coordinates / np.linalg.norm(coordinates, axis=0).clip(np.finfo(float).tiny)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(np.finfo(float).tiny)
    axes, overlap = [directions[rng.randint(n)]], np.where(directions.any(axis=1), 0, np.inf)
    for _ in range(1, k):
        overlap += abs(directions @ axes[-1])
        axes.append(directions[overlap.argmin()])
    labels = (directions @ np.transpose(axes)).argmax(axis=1)
    for _ in range(MOST_ROTATIONS):
        left, _, right = np.linalg.svd(csc_array((np.ones(n), labels, np.arange(n + 1)), (k, n)) @ directions)
        before, labels = labels, (directions @ (left @ right).T).argmax(axis=1)
        if np.array_equal(before, labels):
            break
    return labels


class SpectralClustering(ClusterMixin, Estimator):
    """Cuts the graph of the rows' affinities where it is weakest, which finds clusters of any shape.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    n_components : int, optional
        How many eigenvectors to cluster; n_clusters by default.
    affinity : str or callable, default="rbf"
        A kernel of `pairwise_kernels` that is never negative, or one of the graphs of `SpectralEmbedding`.
    gamma, degree, coef0 : float, default=1.0, 3 and 1
        For the kernels that take them.
    kernel_params : dict, optional
        For a callable kernel.
    n_neighbors : int, default=10
        How many neighbours each row is linked to, where the affinity is a graph of them.
    assign_labels : {"kmeans", "discretize", "cluster_qr"}, default="kmeans"
        How coordinates become labels. The last two find as many clusters as there are components.
    n_init, verbose
        For the k-means.
    eigen_solver, eigen_tol, random_state, n_jobs
        As in `SpectralEmbedding`.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
    affinity_matrix_ : array or sparse matrix of shape (n_samples, n_samples)
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = SOLVER_RULES | {
        "n_clusters": integer(1),
        "n_components": integer(1) | NONE,
        "random_state": RANDOM_STATE,
        "n_init": integer(1),
        "gamma": real(0),
        "affinity": one_of(*KERNELS, "precomputed", *NEIGHBOUR_GRAPHS) | CALLABLE,
        "n_neighbors": integer(1),
        "assign_labels": one_of("kmeans", "discretize", "cluster_qr"),
        "degree": real(0),
        "coef0": real(),
        "kernel_params": DICT | NONE,
        "n_jobs": N_JOBS,
        "verbose": VERBOSE,
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        eigen_solver: str | None = None,
        n_components: int | None = None,
        random_state: Any = None,
        n_init: int = 10,
        gamma: float = 1.0,
        affinity: Any = "rbf",
        n_neighbors: int = 10,
        eigen_tol: Any = "auto",
        assign_labels: str = "kmeans",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        self.n_clusters, self.n_components, self.assign_labels = n_clusters, n_components, assign_labels
        self.affinity, self.n_neighbors, self.kernel_params = affinity, n_neighbors, kernel_params
        self.gamma, self.degree, self.coef0 = gamma, degree, coef0
        self.eigen_solver, self.eigen_tol, self.n_init = eigen_solver, eigen_tol, n_init
        self.random_state, self.n_jobs, self.verbose = random_state, n_jobs, verbose

    def _affinity(self, X: Matrix) -> Matrix:
        if self.affinity in NEIGHBOUR_GRAPHS:
            return neighbour_affinity(X, self.n_neighbors, self.affinity in PRECOMPUTED, self.n_jobs)
        if self.affinity == "precomputed":
            return given_affinity(X)
        named = (
            {}
            if callable(self.affinity)
            else {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        )
        return kernel_affinity(X, self.affinity, self.n_jobs, **(self.kernel_params or {}) | named)

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Cluster the rows X, which may be sparse."""
        self.affinity_matrix_ = self._affinity(fit_input(self, X, sparse="csr"))
        k, rng = self.n_components or self.n_clusters, check_random_state(self.random_state)
        definite = self.affinity in DEFINITE_KERNELS
        coordinates = laplacian_eigenmap(self.affinity_matrix_, k, rng, self.eigen_tol, definite=definite)
        if self.assign_labels == "kmeans":
            k_means = KMeans(self.n_clusters, n_init=self.n_init, random_state=rng, verbose=self.verbose)
            self.labels_ = k_means.fit(coordinates).labels_
        else:
            self.labels_ = (
                _by_pivots(coordinates)
                if self.assign_labels == "cluster_qr"
                else _by_rotation(coordinates, rng)
            )
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.affinity in PRECOMPUTED
        return tags


def spectral_clustering(affinity: Data, *, n_clusters: int = 8, **parameters: Any) -> Array:
    """`SpectralClustering` of a matrix of affinities, as a function: returns the labels."""
    return SpectralClustering(n_clusters, affinity="precomputed", **parameters).fit(affinity).labels_
