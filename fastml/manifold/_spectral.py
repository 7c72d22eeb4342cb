"""Laplacian eigenmaps."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags, check_random_state

from fastml._runtime.estimator import Estimator, fitting
from fastml._runtime.inputs import fit_input
from fastml._runtime.parameters import (
    BOOLEAN,
    CALLABLE,
    N_JOBS,
    NONE,
    RANDOM_STATE,
    Rule,
    check_parameters,
    integer,
    one_of,
    real,
)
from fastml._runtime.types import Array, Data, Matrix
from fastml._spectral.affinity import (
    NEIGHBOUR_GRAPHS,
    PRECOMPUTED,
    SOLVER_RULES,
    given_affinity,
    kernel_affinity,
    neighbour_affinity,
)
from fastml._spectral.laplacian import laplacian_eigenmap

_RULES = SOLVER_RULES | {"n_components": integer(1), "random_state": RANDOM_STATE}


class SpectralEmbedding(Estimator):
    """Coordinates that keep similar rows close: the smoothest eigenvectors of their graph's normalised Laplacian.

    Parameters
    ----------
    n_components : int, default=2
        The number of coordinates.
    affinity : {"nearest_neighbors", "rbf", "precomputed", "precomputed_nearest_neighbors"} or callable
        What links the rows. With "precomputed", X holds the affinities, and with the last name, distances.
        A function is given X and returns the affinities.
    gamma : float, optional
        Of the "rbf" kernel; 1 / n_features by default.
    random_state : int or RandomState, optional
        Seeds the eigensolver's first vectors.
    eigen_solver : {"arpack", "lobpcg", "amg"}, optional
        Accepted for compatibility. The method is chosen by cost.
    eigen_tol : float or "auto", default="auto"
        The relative residual at which the eigensolver stops.
    n_neighbors : int, optional
        Counting the row itself; a tenth of the rows by default, and at least 2.
    n_jobs : int, optional
        The most threads to use. By default, every usable core.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    affinity_matrix_ : array or sparse matrix of shape (n_samples, n_samples)
    n_neighbors_, gamma_
        The value used, for the affinity that takes it.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = _RULES | {
        "affinity": one_of("rbf", "precomputed", *NEIGHBOUR_GRAPHS) | CALLABLE,
        "gamma": real(0) | NONE,
        "n_neighbors": integer(1) | NONE,
        "n_jobs": N_JOBS,
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        affinity: Any = "nearest_neighbors",
        gamma: float | None = None,
        random_state: Any = None,
        eigen_solver: str | None = None,
        eigen_tol: Any = "auto",
        n_neighbors: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.affinity = n_components, affinity
        self.gamma, self.n_neighbors = gamma, n_neighbors
        self.random_state, self.eigen_solver, self.eigen_tol = random_state, eigen_solver, eigen_tol
        self.n_jobs = n_jobs

    def _affinity(self, X: Matrix) -> Matrix:
        if self.affinity in NEIGHBOUR_GRAPHS:
            self.n_neighbors_ = self.n_neighbors or max(X.shape[0] // 10, 2)
            return neighbour_affinity(X, self.n_neighbors_, self.affinity in PRECOMPUTED, self.n_jobs)
        if self.affinity == "rbf":
            self.gamma_ = 1 / X.shape[1] if self.gamma is None else self.gamma
            return kernel_affinity(X, "rbf", self.n_jobs, gamma=self.gamma_)
        return given_affinity(self.affinity(X) if callable(self.affinity) else X)

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Embed the rows X, which may be sparse."""
        X = fit_input(self, X, sparse="csr")
        self.affinity_matrix_ = self._affinity(X)
        embedding = laplacian_eigenmap(
            self.affinity_matrix_,
            self.n_components + 1,
            check_random_state(self.random_state),
            self.eigen_tol,
            definite=self.affinity == "rbf",
        )[:, 1:]
        fits = abs(embedding).max() < np.finfo(X.dtype).max  # coordinates grow as the affinities shrink
        self.embedding_ = embedding.astype(X.dtype if fits else np.float64)
        return self

    def fit_transform(self, X: Data, y: Data = None) -> Array:
        """Fit, and return `embedding_`."""
        return self.fit(X).embedding_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.affinity in PRECOMPUTED
        return tags


def spectral_embedding(
    adjacency: Data,
    *,
    n_components: int = 8,
    eigen_solver: str | None = None,
    random_state: Any = None,
    eigen_tol: Any = "auto",
    norm_laplacian: bool = True,
    drop_first: bool = True,
) -> Array:
    """`SpectralEmbedding` of a graph's weights, as a function.

    It can use the plain Laplacian (`norm_laplacian=False`), and keep the constant coordinate (`drop_first=False`).
    """
    check_parameters(
        "spectral_embedding", _RULES | {"norm_laplacian": BOOLEAN, "drop_first": BOOLEAN}, locals()
    )
    rng, first = check_random_state(random_state), int(drop_first)
    return laplacian_eigenmap(
        given_affinity(adjacency), n_components + first, rng, eigen_tol, norm_laplacian
    )[:, first:]
