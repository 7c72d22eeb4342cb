"""Hands counts to the kernels as they lie. Text vectorisers give integers in unsorted sparse rows, and
converting and sorting those would cost more than the whole fit.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from fastml._runtime.inputs import check_matrix, fit_input, predict_input
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix

_INDEX_TYPES = {np.dtype(np.int32), np.dtype(np.int64)}
_VALUE_TYPES = _INDEX_TYPES | {np.dtype(name) for name in ("float64", "float32", "uint8", "bool")}


class Reading(NamedTuple):
    """What the values of X may be, and what they stand for. See src/bayes/entries.pxd."""

    lowest: float = -math.inf
    highest: float = math.inf
    threshold: float | None = None
    first_columns: Array | None = None


def _is_plain(array: Any, types: set[Any]) -> bool:
    return (
        type(array) is np.ndarray
        and array.dtype in types
        and array.flags.c_contiguous
        and array.flags.aligned
    )


def _is_readable(X: Data, sparse: bool) -> bool:
    if not issparse(X):
        return _is_plain(X, _VALUE_TYPES) and X.ndim == 2 and X.size > 0
    return (
        sparse
        and X.format == "csr"
        and X.ndim == 2
        and 0 not in X.shape
        and _is_plain(X.data, _VALUE_TYPES)
        and _is_plain(X.indices, _INDEX_TYPES)
        and _is_plain(X.indptr, {X.indices.dtype})
        and X.indptr.shape == (X.shape[0] + 1,)
        and X.indices.shape == X.data.shape == (X.data.size,)
    )


def raw_input(estimator: Any, X: Data, first: bool, sparse: bool) -> Matrix:
    """`fit_input` if `first`, and otherwise `predict_input`, leaving to `read` what the kernels can check."""
    if _is_readable(X, sparse) and "feature_names_in_" not in vars(estimator):
        if first:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == vars(estimator).get("n_features_in_"):
            return X
    return (fit_input if first else predict_input)(
        estimator, X, sparse="csr" if sparse else False, narrow=True
    )


def read(
    estimator: Any, kernel: Callable[..., Array | None], X: Matrix, reading: Reading, *arguments: Any
) -> Array:
    """Runs a kernel. If it refuses X, the full check either says why or adds up the repeated entries."""
    result = kernel(X, reading, *arguments, thread_count())
    if result is None:
        X = check_matrix(X, estimator=estimator, sparse="csr")
        result = kernel(X, reading, *arguments, thread_count())
    if result is not None:
        return result
    name = type(estimator).__name__
    if X.min() < reading.lowest:
        raise ValueError(f"Negative values in data passed to {name}: X must be 0 or more.")
    raise ValueError(f"{name} takes values of X up to {reading.highest:.0f}. Got {X.max():g}.")
