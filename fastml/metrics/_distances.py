"""Distances between all pairs of rows. Y=None stands for X throughout."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import get_config

from fastml._distance.matrices import distance_matrix
from fastml._distance.metrics import Kind, Metric
from fastml._distance.nearest import NearestCentre
from fastml._distance.resolve import METRIC, refuse_sparse, resolve
from fastml._runtime.blocks import slices
from fastml._runtime.formats import dense
from fastml._runtime.inputs import check_matrix
from fastml._runtime.parameters import BOOLEAN, N_JOBS, NONE, check_parameters, integer, one_of, real
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix

_RULES = {
    "metric": METRIC,
    "n_jobs": N_JOBS,
    "axis": integer(0, 1),
    "ensure_all_finite": BOOLEAN | one_of("allow-nan"),
    "working_memory": real(0) | NONE,
}
_FEW_CENTRES = 64  # sparse ones, which are quicker to score once dense
_FEW_QUERIES = 64  # too few to repay a tree


def check_pair(X: Data, Y: Data, precomputed: bool = False, allow_nan: bool = False) -> tuple[Matrix, Matrix]:
    A = check_matrix(X, "X", sparse="csr", allow_nan=allow_nan)
    B = A if Y is None or Y is X else check_matrix(Y, "Y", sparse="csr", allow_nan=allow_nan)
    if precomputed and A.shape[1] != B.shape[0]:
        raise ValueError(
            f"A precomputed X needs {B.shape[0]} columns, one per row of Y; it has {A.shape[1]}."
        )
    if not precomputed and A.shape[1] != B.shape[1]:
        raise ValueError(f"X has {A.shape[1]} columns, but Y has {B.shape[1]}.")
    return A, B


def result_type(A: Matrix, B: Matrix) -> np.dtype[Any]:
    return np.promote_types(A.dtype, B.dtype)


def _prepare(
    X: Data, Y: Data, metric: Any, keywords: dict[str, Any], allow_nan: bool = False
) -> tuple[Metric, Matrix, Matrix]:
    allow_nan = metric == "nan_euclidean" or (allow_nan and callable(metric))
    A, B = check_pair(X, Y, metric == "precomputed", allow_nan)
    needed = (
        {"seuclidean": {"V"}, "mahalanobis": {"V", "VI"}}.get(metric) if isinstance(metric, str) else None
    )
    if needed and A is not B and not needed & set(keywords):
        raise ValueError(f"With both X and Y, the {metric} metric needs its parameter {max(needed)}.")
    resolved = resolve(metric, keywords, B, A)
    if issparse(A) and not resolved.takes_sparse:
        raise refuse_sparse(metric)
    return resolved, A, B


def _matrix(metric: Metric, A: Matrix, B: Matrix, n_jobs: int | None, first: int | None) -> Array:
    """With `first`, A is the rows of B from that one on."""
    if metric.kind == Kind.PRECOMPUTED:
        return metric.embed(A)
    distances = distance_matrix(metric, A, B, result_type(A, B), thread_count(n_jobs))
    if first is not None and not callable(getattr(metric, "function", None)):
        np.fill_diagonal(distances[:, first:], 0)  # even a row without a direction is at 0 from itself
    return distances


def pairwise_distances(
    X: Data,
    Y: Data = None,
    metric: Any = "euclidean",
    *,
    n_jobs: int | None = None,
    ensure_all_finite: bool | str = True,
    **kwds: Any,
) -> Array:
    """The distance from each row of X to each row of Y.

    Parameters
    ----------
    X, Y : array-like or sparse matrices with the same columns
    metric : str or callable, default="euclidean"
        As in `fastml.neighbors.NearestNeighbors`.
    n_jobs : int, optional
        The most threads to use. By default, every usable core.
    ensure_all_finite : bool or "allow-nan", default=True
        Anything but True lets NaN through to a callable metric. "nan_euclidean" always takes it.
    **kwds
        Arguments of the metric.

    Returns
    -------
    Array of shape (len(X), len(Y)), computed in float64. It is rounded to float32 if both inputs are.
    """
    check_parameters("pairwise_distances", _RULES, locals())
    resolved, A, B = _prepare(X, Y, metric, kwds, ensure_all_finite is not True)
    return _matrix(resolved, A, B, n_jobs, 0 if A is B else None)


def pairwise_distances_chunked(
    X: Data,
    Y: Data = None,
    *,
    reduce_func: Callable[[Array, int], Any] | None = None,
    metric: Any = "euclidean",
    n_jobs: int | None = None,
    working_memory: float | None = None,
    **kwds: Any,
) -> Iterator[Any]:
    """`pairwise_distances` in blocks of rows of about `working_memory` MiB.

    With `reduce_func`, yields reduce_func(block, index of its first row) in place of each block.
    """
    check_parameters("pairwise_distances_chunked", _RULES, locals())
    resolved, A, B = _prepare(X, Y, metric, kwds)
    mebibytes = get_config()["working_memory"] if working_memory is None else working_memory
    for rows in slices(A.shape[0], B.shape[0], int(mebibytes * 2**20) // 8):
        block = _matrix(resolved, A[rows], B, n_jobs, rows.start if A is B else None)
        yield block if reduce_func is None else reduce_func(block, rows.start)


def _nearest(X: Data, Y: Data, axis: int, metric: Any, keywords: Any) -> tuple[NearestCentre, Matrix]:
    check_parameters("pairwise_distances_argmin", _RULES, locals())
    resolved, A, B = _prepare(*((X, Y) if axis else (Y, X)), metric, keywords or {})
    k, d = B.shape
    if issparse(A) and resolved.is_euclidean and k <= _FEW_CENTRES and k * d <= A.nnz:
        B = dense(B)
    return NearestCentre(B, resolved, "auto" if A.shape[0] > _FEW_QUERIES else "brute"), A


def pairwise_distances_argmin_min(
    X: Data, Y: Data, *, axis: int = 1, metric: Any = "euclidean", metric_kwargs: dict[str, Any] | None = None
) -> tuple[Array, Array]:
    """For each row of X, the index of its nearest row of Y, and the distance. No matrix is stored.

    Ties go to the lowest index. With axis=0, X and Y change places.
    """
    nearest, A = _nearest(X, Y, axis, metric, metric_kwargs)
    distances, indices = nearest.measure(A, thread_count())
    return indices, distances


def pairwise_distances_argmin(
    X: Data, Y: Data, *, axis: int = 1, metric: Any = "euclidean", metric_kwargs: dict[str, Any] | None = None
) -> Array:
    """The indices of `pairwise_distances_argmin_min`."""
    nearest, A = _nearest(X, Y, axis, metric, metric_kwargs)
    return nearest.labels(A, thread_count())


def euclidean_distances(
    X: Data,
    Y: Data = None,
    *,
    Y_norm_squared: Data = None,
    squared: bool = False,
    X_norm_squared: Data = None,
) -> Array:
    """Euclidean distances or their squares. Norms are not needed, and would cost digits far from the origin."""
    return pairwise_distances(X, Y, "euclidean", squared=squared)


def nan_euclidean_distances(
    X: Data, Y: Data = None, *, squared: bool = False, missing_values: float = np.nan, copy: bool = True
) -> Array:
    """Euclidean distances over the columns that both rows have, scaled up to all. X and Y never change."""
    return pairwise_distances(X, Y, "nan_euclidean", squared=squared, missing_values=missing_values)


def manhattan_distances(X: Data, Y: Data = None) -> Array:
    """Sums of absolute differences."""
    return pairwise_distances(X, Y, "manhattan")


def cosine_distances(X: Data, Y: Data = None) -> Array:
    """One minus the cosine of the angle. A row of zeros is at 1 from every other row."""
    return pairwise_distances(X, Y, "cosine")


def haversine_distances(X: Data, Y: Data = None) -> Array:
    """Angles on the sphere between (latitude, longitude) pairs, all in radians."""
    return pairwise_distances(X, Y, "haversine")
