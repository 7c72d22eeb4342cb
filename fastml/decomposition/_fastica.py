"""Independent component analysis by Hyvarinen's fixed-point iteration (1999).

On whitened rows z, each unmixing vector w moves to E[z g(w.z)] - E[g'(w.z)] w, and the vectors are made orthonormal
again. One pass (src/decomposition/projection.pyx) gives both expectations. It stops when 1 - |w.w_old| < tol.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import lapack
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._native.projection import Projection
from fastml._runtime.counters import count
from fastml._runtime.estimator import fitting
from fastml._runtime.inputs import check_matrix, fit_input
from fastml._runtime.parameters import (
    ARRAY_LIKE,
    CALLABLE,
    DICT,
    NONE,
    RANDOM_STATE,
    Rule,
    check_parameters,
    integer,
    one_of,
    real,
)
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data
from fastml.decomposition._linear import LinearDecomposition
from fastml.decomposition._products import LinearMap
from fastml.decomposition._spectrum import Spectrum, decompose

CONTRASTS = {"logcosh": 1, "exp": 2, "cube": 3}  # as the kernel numbers them
Update = Callable[[Array], Array]


def _nearest_orthogonal(W: Array) -> Array:
    left, _, right, _ = lapack.dgesdd(W)
    return left @ right


def _together(update: Update, W: Array, tol: float, max_iter: int) -> tuple[Array, int, bool]:
    W = _nearest_orthogonal(W)
    for iteration in range(1, max_iter + 1):
        W, old = _nearest_orthogonal(update(W)), W
        if abs(abs((W * old).sum(axis=1)) - 1).max() < tol:
            return W, iteration, True
    return W, max_iter, False


def _one_by_one(update: Update, W: Array, tol: float, max_iter: int) -> tuple[Array, int, bool]:
    W, most, converged = W / np.linalg.norm(W, axis=1, keepdims=True), 0, True
    for j, w in enumerate(W):
        for iteration in range(1, max_iter + 1):
            new, most = update(w[None])[0], max(most, iteration)
            new -= W[:j] @ new @ W[:j]
            new /= math.sqrt(new @ new)
            change, w[:] = abs(abs(new @ w) - 1), new
            if change < tol:
                break
        else:
            converged = False
    return W, most, converged


class FastICA(LinearDecomposition):
    """Finds a linear map of the columns whose outputs are as independent as possible.

    Parameters
    ----------
    n_components : int, optional
        By default, and at most, the rank of the centred data.
    algorithm : {"parallel", "deflation"}, default="parallel"
        Find the components together, or one after another.
    whiten : {"unit-variance", "arbitrary-variance"} or False, default="unit-variance"
        The scale of the sources. False takes X to be centred and white already.
    fun : {"logcosh", "exp", "cube"} or callable, default="logcosh"
        The contrast. A function gets the sources as rows, and returns g of them and the row means of g'.
    fun_args : dict, optional
        Keywords for that function, or "alpha", from 1 to 2, for "logcosh".
    max_iter : int, default=200
        The most fixed-point iterations.
    tol : float, default=1e-4
        Stop once no unmixing vector turns by more than this, as 1 - |cosine|.
    w_init : array-like of shape (n_components, n_components), optional
        The first unmixing matrix. It is random by default.
    whiten_solver : {"svd", "eigh"}, default="svd"
        Accepted for compatibility. The method is chosen by cost and conditioning.
    random_state : int or RandomState, optional
        Seeds the first unmixing matrix, unless `w_init` gives it.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        Maps centred rows to sources.
    mixing_ : array of shape (n_features, n_components)
        Its pseudo-inverse.
    mean_ : array of shape (n_features,)
    whitening_ : array of shape (n_components, n_features)
        These two are set only if `whiten`.
    n_iter_ : int
        With deflation, the most that a component took.
    n_features_in_, feature_names_in_
    """

    _sparse = False
    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": NONE | integer(1),
        "algorithm": one_of("parallel", "deflation"),
        "whiten": one_of("unit-variance", "arbitrary-variance")
        | Rule("False", lambda v: v is False or v is np.False_),
        "fun": one_of(*CONTRASTS) | CALLABLE,
        "fun_args": NONE | DICT,
        "max_iter": integer(1),
        "tol": real(0),
        "w_init": NONE | ARRAY_LIKE,
        "whiten_solver": one_of("svd", "eigh"),
        "random_state": RANDOM_STATE,
    }
    n_components: int | None
    algorithm: str
    whiten: str | bool
    fun: Any
    fun_args: dict[str, Any] | None
    max_iter: int
    tol: float
    w_init: Data
    random_state: Any
    mixing_: Array

    def __init__(
        self,
        n_components: int | None = None,
        *,
        algorithm: str = "parallel",
        whiten: str | bool = "unit-variance",
        fun: Any = "logcosh",
        fun_args: dict[str, Any] | None = None,
        max_iter: int = 200,
        tol: float = 1e-4,
        w_init: Data = None,
        whiten_solver: str = "svd",
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Find the sources that were mixed into the columns of X."""
        X = fit_input(self, X, in_place=bool(self.whiten))
        if len(X) < 2:
            raise ValueError("FastICA needs at least 2 rows; got n_samples=1.")
        if self.whiten:
            values, vectors, _, columns = self._principal_axes(X)
            # With these signs, a seed means what it does in scikit-learn.
            vectors = vectors * np.where(vectors[:, :1] < 0, -1, 1)
            whitening, root = vectors / values[:, None], math.sqrt(len(X))
            W = self._unmix(LinearMap(whitening * root, columns.mean)(X))
            scale = root if self.whiten == "unit-variance" else 1
            self._unmixing, mixing = W * scale, vectors.T * (values / scale) @ W.T
            found = {
                "components_": self._unmixing @ whitening,
                "whitening_": whitening,
                "mean_": columns.mean,
            }
        else:
            if self.n_components is not None:
                warnings.warn(
                    "With whiten=False there is a component per column, whatever n_components.", stacklevel=3
                )
            self._unmixing = self._unmix(X)
            found, mixing = {"components_": self._unmixing}, self._unmixing.T
            for stale in ("mean_", "whitening_"):
                self.__dict__.pop(stale, None)
        self.__dict__.update(
            {name: value.astype(X.dtype) for name, value in (found | {"mixing_": mixing}).items()}
        )
        return self

    def _principal_axes(self, X: Array) -> Spectrum:
        """Without those that hold only rounding errors, which whitening would turn into sources."""
        spectrum = decompose(X, min(self.n_components or X.shape[1], *X.shape))
        sizes = np.sqrt(spectrum.columns.squares)
        rounding = abs(spectrum.vectors) @ sizes * (1e-14 + np.finfo(X.dtype).eps)
        rank = int(np.append(spectrum.values > rounding, False).argmin())
        if rank == 0:
            raise ValueError("Every column of X is constant, so it has no sources.")
        if rank < (self.n_components or min(X.shape)):
            warnings.warn(f"n_components is lowered to {rank}, the rank of the centred data.", stacklevel=4)
        return spectrum.leading(rank)

    def _unmix(self, Z: Array) -> Array:
        k = Z.shape[1]
        if self.w_init is None:
            start = check_random_state(self.random_state).normal(size=(k, k))
        elif np.shape(self.w_init) != (k, k) or not np.any(self.w_init, axis=1).all():
            raise ValueError(
                f"w_init must have shape {(k, k)} and no row of zeros; its shape is {np.shape(self.w_init)}."
            )
        else:
            start = check_matrix(self.w_init, "w_init").astype(np.float64)
        iterate = _together if self.algorithm == "parallel" else _one_by_one
        W, self.n_iter_, converged = iterate(self._update_on(Z), start, self.tol, self.max_iter)
        if not converged:
            message = f"FastICA had not converged in max_iter={self.max_iter}. Raise it or tol, or lower n_components."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return W

    def _update_on(self, Z: Array) -> Update:
        options, n_threads = self.fun_args or {}, thread_count()
        if not callable(self.fun):
            check_parameters("fun_args", {"alpha": real(1, 2, "[]")}, options)

        def update(W: Array) -> Array:
            count("iterations", 1)
            if callable(self.fun):
                sources = W @ Z.T if self.algorithm == "parallel" else Z @ W[0]
                g, slopes = self.fun(sources, **options)
                if np.shape(g) != sources.shape:
                    raise ValueError(
                        "fun must return g of its argument, in the same shape, and the means of g'."
                    )
                new = g @ Z / len(Z) - np.reshape(slopes, (len(W), -1)).mean(axis=1, keepdims=True) * W
            else:
                sums, slopes = Projection(W, None).round_trip(
                    Z, n_threads, CONTRASTS[self.fun], options.get("alpha", 1)
                )
                new = (sums - slopes[:, None] * W) / len(Z)
            if not 0 < abs(new).max() < 1e150:
                raise ValueError(
                    "The FastICA update vanished or overflowed. X may not be white, or fun not a contrast."
                )
            return new

        return update

    def _forward_weights(self) -> Array:
        return self.components_

    def _backward_weights(self) -> Array:
        return self.mixing_

    def transform(self, X: Data, copy: bool = True) -> Array:
        """The sources of the rows X, which is never changed, whatever `copy`."""
        return super().transform(X)

    def inverse_transform(self, X: Data, copy: bool = True) -> Array:
        """The rows that the sources X mix into."""
        return super().inverse_transform(X)


def fastica(
    X: Data,
    n_components: int | None = None,
    *,
    return_X_mean: bool = False,
    compute_sources: bool = True,
    return_n_iter: bool = False,
    **parameters: Any,
) -> list[Any]:
    """`FastICA` as a function.

    Returns the whitening matrix, the unmixing matrix that follows it, the sources and, if asked, the mean and the
    iterations. What was not computed is None.
    """
    model = FastICA(n_components, **parameters).fit(X)
    sources = model.transform(X) if compute_sources else None
    unmixing = model._unmixing.astype(model.mixing_.dtype)
    extras = [vars(model).get("mean_")] * return_X_mean + [model.n_iter_] * return_n_iter
    return [vars(model).get("whitening_"), unmixing, sources, *extras]
