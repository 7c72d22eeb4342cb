"""Kernels between all pairs of rows. Y=None stands for X, and gamma=None for 1 / n_features."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import diags_array, issparse

from fastml._distance.matrices import CACHED_VALUES, distance_matrix, fill_from_sparse, new_matrix
from fastml._distance.metrics import Computed, Kind, Metric
from fastml._native.rows import Rows, unit_rows
from fastml._native.sparse_scan import SparseScanner
from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.parameters import BOOLEAN, CALLABLE, N_JOBS, NONE, check_parameters, one_of, real
from fastml._runtime.threads import thread_count, thread_limit
from fastml._runtime.types import Array, Data, Matrix
from fastml.metrics._distances import check_pair, result_type

_RULES = {
    "gamma": real(0) | NONE,
    "degree": real(1),
    "coef0": real(),
    "filter_params": BOOLEAN,
    "n_jobs": N_JOBS,
}


def _sparse_products(rows: Rows, columns: Rows) -> Array:
    out = new_matrix(len(rows), len(columns), result_type(rows.matrix, columns.matrix))
    fill_from_sparse(SparseScanner(columns, True), rows, out, None, thread_count())
    return out


def _products(A: Matrix, B: Matrix, dense_output: bool = True) -> Matrix:
    if issparse(A) and issparse(B):
        return _sparse_products(Rows(A), Rows(B)) if dense_output else A @ B.T
    out = new_matrix(A.shape[0], B.shape[0], result_type(A, B))
    if not (issparse(A) or issparse(B)):
        return np.matmul(A, B.T, out=out)
    transposed = B.T.tocsr() if issparse(B) else np.ascontiguousarray(B.T)

    def multiply(rows: slice) -> None:
        out[rows] = A[rows] @ transposed

    map_slices(multiply, slices(*out.shape), thread_count())
    return out


def _of_products(
    X: Data, Y: Data, gamma: float | None, coef0: float, function: Callable[[Array], Array]
) -> Array:
    """function(gamma x.y + coef0), a block at a time while it is in cache."""
    A, B = check_pair(X, Y)
    out, slope = _products(A, B), 1 / A.shape[1] if gamma is None else gamma

    def apply(rows: slice) -> None:
        out[rows] = function(out[rows] * slope + coef0)

    map_slices(apply, slices(len(out), out.shape[1], CACHED_VALUES), thread_count())
    return out


def _decaying(kind: Kind, A: Matrix, B: Matrix, gamma: float | None) -> Array:
    decay = 1 / A.shape[1] if gamma is None else gamma
    return distance_matrix(Metric(kind), A, B, result_type(A, B), thread_count(), decay)


def linear_kernel(X: Data, Y: Data = None, dense_output: bool = True) -> Matrix:
    """x.y. With dense_output=False, two sparse inputs give a sparse result."""
    return _products(*check_pair(X, Y), dense_output)


def polynomial_kernel(
    X: Data, Y: Data = None, degree: float = 3, gamma: float | None = None, coef0: float = 1
) -> Array:
    """(gamma x.y + coef0) ^ degree."""
    check_parameters("polynomial_kernel", _RULES, locals())
    return _of_products(X, Y, gamma, coef0, lambda z: z * z * z if degree == 3 else z**degree)


def sigmoid_kernel(X: Data, Y: Data = None, gamma: float | None = None, coef0: float = 1) -> Array:
    """tanh(gamma x.y + coef0)."""
    check_parameters("sigmoid_kernel", _RULES, locals())
    return _of_products(X, Y, gamma, coef0, np.tanh)


def rbf_kernel(X: Data, Y: Data = None, gamma: float | None = None) -> Array:
    """exp(-gamma |x - y|^2), right at any distance from the origin."""
    check_parameters("rbf_kernel", _RULES, locals())
    return _decaying(Kind.SQUARED, *check_pair(X, Y), gamma)


def laplacian_kernel(X: Data, Y: Data = None, gamma: float | None = None) -> Array:
    """exp(-gamma sum |x_j - y_j|)."""
    check_parameters("laplacian_kernel", _RULES, locals())
    return _decaying(Kind.MANHATTAN, *check_pair(X, Y), gamma)


def _normalised(X: Matrix) -> Matrix:
    scale = unit_rows(X, thread_count()).scale
    assert scale is not None
    if issparse(X):
        return type(X)(diags_array(scale) @ X, dtype=X.dtype)
    return np.multiply(X, scale[:, None], out=np.empty_like(X), casting="same_kind")


def cosine_similarity(X: Data, Y: Data = None, dense_output: bool = True) -> Matrix:
    """The cosine of the angle, and 0 for a row of zeros. `dense_output` is as in `linear_kernel`."""
    A, B = check_pair(X, Y)
    if issparse(A) and issparse(B) and dense_output:
        return _sparse_products(unit_rows(A, thread_count()), unit_rows(B, thread_count()))
    unit = _normalised(A)
    return _products(unit, unit if B is A else _normalised(B), dense_output)


def _histograms(X: Data, Y: Data) -> tuple[Array, Array]:
    pair = check_pair(X, Y)
    for name, rows in zip("XY", pair, strict=True):
        if issparse(rows):
            raise TypeError(f"The chi-squared kernels need dense data, but {name} is sparse.")
        if rows.min() < 0:
            raise ValueError(f"{name} contains negative values, which the chi-squared kernels do not take.")
    return pair


def additive_chi2_kernel(X: Data, Y: Data = None) -> Array:
    """-sum (x_j - y_j)^2 / (x_j + y_j), for non-negative rows."""
    A, B = _histograms(X, Y)
    return distance_matrix(Metric(Kind.CHI_SQUARED, factor=-1), A, B, result_type(A, B), thread_count())


def chi2_kernel(X: Data, Y: Data = None, gamma: float = 1.0) -> Array:
    """exp(gamma * additive_chi2_kernel)."""
    check_parameters("chi2_kernel", _RULES, locals())
    return _decaying(Kind.CHI_SQUARED, *_histograms(X, Y), gamma)


KERNELS: dict[str, Callable[..., Array]] = {
    "linear": linear_kernel,
    "poly": polynomial_kernel,
    "polynomial": polynomial_kernel,
    "sigmoid": sigmoid_kernel,
    "rbf": rbf_kernel,
    "laplacian": laplacian_kernel,
    "cosine": cosine_similarity,
    "additive_chi2": additive_chi2_kernel,
    "chi2": chi2_kernel,
}


def pairwise_kernels(
    X: Data,
    Y: Data = None,
    metric: Any = "linear",
    *,
    filter_params: bool = False,
    n_jobs: int | None = None,
    **kwds: Any,
) -> Array:
    """The kernel between each row of X and each row of Y.

    Parameters
    ----------
    X, Y : array-like or sparse matrices with the same columns
    metric : str or callable, default="linear"
        "linear", "poly", "polynomial", "sigmoid", "rbf", "laplacian", "cosine", "additive_chi2", "chi2",
        "precomputed", or a function of two rows. One compiled with Numba's `@njit` runs on all threads.
    filter_params : bool, default=False
        Drop the arguments that the named kernel does not take.
    n_jobs : int, optional
        The most threads to use. By default, every usable core.
    **kwds
        Arguments of the kernel: `gamma`, `degree`, `coef0`.
    """
    check_parameters(
        "pairwise_kernels", _RULES | {"metric": one_of(*KERNELS, "precomputed") | CALLABLE}, locals()
    )
    if metric == "precomputed":
        return check_pair(X, Y, precomputed=True)[0]
    if callable(metric):
        A, B = check_pair(X, Y)
        if hasattr(metric, "clone_with_theta"):  # a Gaussian process's kernel takes whole matrices
            return metric(A, None if Y is None else B)
        return distance_matrix(Computed(metric, kwds), A, B, result_type(A, B), thread_count(n_jobs))
    if filter_params:
        taken = inspect.signature(KERNELS[metric]).parameters
        kwds = {name: value for name, value in kwds.items() if name in taken}
    with thread_limit(thread_count(n_jobs)):
        return KERNELS[metric](X, Y, **kwds)
