"""Applies a fitted model to a Dask collection, block by block."""

from functools import cached_property
from typing import Any

import cloudpickle
import dask
import dask.array as da
import numpy as np
from scipy.sparse import issparse

from fastml._runtime.threads import thread_limit
from fastml._runtime.types import Data
from fastml.dask._shards import check_table, is_lazy, n_rows_of, row_parts


def _apply(model: Any, method: str, rows: Data, empty: Any = None) -> Any:
    if not n_rows_of(rows):
        return empty
    with thread_limit(1):  # the worker's other threads have blocks of their own
        result = getattr(model, method)(rows)
    if isinstance(result, tuple | list):
        raise TypeError(f"{method} returns several arrays, and one Dask array cannot hold them.")
    return result if issparse(result) else np.asarray(result)


def _first_row(rows: Data) -> Data:
    return (rows.iloc if hasattr(rows, "iloc") else rows)[:1]


def predict(model: Any, X: Data, method: str = "predict") -> da.Array:
    """Apply any fitted model to each block of a Dask array or frame, lazily.

    One row is predicted at once, which checks the columns and gives the type and the width of the result.

    Parameters
    ----------
    model : fitted estimator
        It travels to each worker once. Its answer for a row must not depend on the other rows.
    X : Dask array or frame of shape (n_samples, n_features)
    method : str, default="predict"
        Any method with one row of results for each row of X, such as "predict_proba" or "transform".

    Returns
    -------
    Dask array, with a block for each block of X that has rows
    """
    if not is_lazy(X):
        raise TypeError(f"X must be a Dask array or frame; got {type(X).__name__}. Call the model itself.")
    check_table(X)
    parts = row_parts(X)
    lengths = X.chunks[0] if hasattr(X, "chunks") else [np.nan] * len(parts)
    heads = (dask.delayed(_first_row)(part).compute() for part, n in zip(parts, lengths, strict=True) if n)
    if (row := next(filter(n_rows_of, heads), None)) is None:
        raise ValueError("X has no rows.")
    empty = _apply(model, method, row)[:0]
    snapshot = dask.delayed(_Snapshot(model), traverse=False)
    results = (dask.delayed(_Snapshot.apply)(snapshot, method, part, empty) for part in parts)
    return da.concatenate(
        [
            da.from_delayed(block, (n, *empty.shape[1:]), meta=empty)
            for block, n in zip(results, lengths, strict=True)
        ]
    )


class _Snapshot:
    """The model as it is now: a later fit does not change a prediction that has yet to run."""

    def __init__(self, model: Any) -> None:
        self.pickled = cloudpickle.dumps(model)

    @cached_property
    def model(self) -> Any:
        return cloudpickle.loads(self.pickled)

    def __getstate__(self) -> dict[str, Any]:
        return {"pickled": self.pickled}

    def apply(self, method: str, rows: Data, empty: Any) -> Any:
        return _apply(self.model, method, rows, empty)
