"""The truncated singular value decomposition, or latent semantic analysis."""

import math
from typing import Any, ClassVar, Self

from fastml._moments import moments
from fastml._runtime.estimator import fitting
from fastml._runtime.inputs import fit_input
from fastml._runtime.parameters import RANDOM_STATE, Rule, integer, one_of, real
from fastml._runtime.types import Array, Data
from fastml.decomposition._linear import LinearDecomposition
from fastml.decomposition._spectrum import decompose, power_budget


class TruncatedSVD(LinearDecomposition):
    """The best approximation of low rank to X itself, without centring.

    Parameters
    ----------
    n_components : int, default=2
        How many singular vectors to keep.
    algorithm : {"randomized", "arpack"}, default="randomized"
        The method is chosen by cost. "randomized" allows an approximation, and "arpack" does not.
    n_iter : int, default=5
        With `n_oversamples`, the effort spent on an approximation.
    n_oversamples : int, default=10
        An approximation is at least about as good as that many power iterations on that many spare vectors.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        Accepted for compatibility. The basis is always orthonormal.
    random_state : int or RandomState, optional
        For the start of an iterative method. None is a fixed start.
    tol : float, default=0.0
        The accuracy at which an iterative method may stop.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The right singular vectors. The largest entry of each is positive.
    singular_values_ : array of shape (n_components,)
    explained_variance_, explained_variance_ratio_ : array of shape (n_components,)
        The variance of each output on the training rows, and its share of the columns' total.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": integer(1),
        "algorithm": one_of("randomized", "arpack"),
        "n_iter": integer(0),
        "n_oversamples": integer(1),
        "power_iteration_normalizer": one_of("auto", "QR", "LU", "none"),
        "random_state": RANDOM_STATE,
        "tol": real(0),
    }
    n_components: int
    algorithm: str
    n_iter: int
    n_oversamples: int
    random_state: Any
    tol: float

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
    ) -> None:
        self._store(locals())

    def fit(self, X: Data, y: Data = None) -> Self:
        """Decompose X, which may be sparse."""
        self._fit(X)
        return self

    def fit_transform(self, X: Data, y: Data = None) -> Array:
        """Decompose X, and return its coordinates."""
        return self._fit(X)

    @fitting
    def _fit(self, X: Data) -> Array:
        X = fit_input(self, X, sparse="csr", in_place=True)
        if self.n_components > X.shape[1]:
            raise ValueError(f"n_components={self.n_components} exceeds n_features={X.shape[1]}.")
        k = min(self.n_components, X.shape[0])
        budget = math.inf if self.algorithm == "arpack" else power_budget(k, self.n_iter, self.n_oversamples)
        spectrum = decompose(
            X, k, centre=False, tol=min(self.tol, 1) ** 2, budget=budget, random_state=self.random_state
        )
        self.components_ = spectrum.vectors.astype(X.dtype, copy=False)
        coordinates = self._forward(X)
        squares = moments(coordinates, form="diagonal").squares
        self.singular_values_ = spectrum.values.astype(X.dtype)
        self.explained_variance_ = (squares / X.shape[0]).astype(X.dtype)
        self.explained_variance_ratio_ = (squares / (moments(X, form="diagonal").squares.sum() or 1)).astype(
            X.dtype
        )
        return coordinates

    def _forward_weights(self) -> Array:
        return self.components_

    def _backward_weights(self) -> Array:
        return self.components_.T
