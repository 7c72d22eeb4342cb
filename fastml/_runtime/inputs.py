"""Turns data as users hold it into what kernels take, or says what is wrong with it.

A checked matrix is an aligned C-ordered float32 or float64 array, or a canonical sparse matrix of those
types. It may be the caller's own memory: never write to it, and copy what a model keeps. A plain float
array skips scikit-learn's validation, which costs more than a one-row prediction.
"""

import copy
import math
import sys
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml._native.magnitude import largest_magnitude as _largest_magnitude
from fastml._native.transpose import transpose
from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.memory import require_memory
from fastml._runtime.sparse import canonical, check_structure, has_plain_parts, is_ready
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix

SparseFormat = Literal["csr", "csc", False]

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_COPY_BLOCK_BYTES = 1 << 21
_FEWEST_TRANSPOSED_BYTES = 1 << 16
_FEWEST_SHARED_VALUES = 1 << 15
_FEWEST_FRAME_ROWS = 4096  # per block, to repay pandas' work on each column
_NOT_A_TIME = -(2.0**63)  # what NaT is cast to


def largest_magnitude(X: Matrix) -> float:
    """max |x| of a checked matrix to within 1/16, or a non-finite value if it holds one."""
    values = X if isinstance(X, np.ndarray) else X.data
    return _scanned(values) or float(max(values.max(initial=0), -values.min(initial=0)))


def _scanned(values: Array) -> float:
    """The kernel's result, which rounds the smallest subnormal numbers down to 0."""
    n_threads = thread_count() if values.size > _FEWEST_SHARED_VALUES else 1
    return _largest_magnitude(values.reshape(-1).view(np.uint8), values.itemsize, n_threads)


def copy_rows(X: Array, dtype: Any = None) -> Array:
    """A C-ordered copy, made on all threads."""
    dtype = np.dtype(dtype or X.dtype)
    require_memory(X.size * dtype.itemsize, f"A {dtype} copy of the data")
    by_columns = X.flags.fnc and X.flags.aligned and X.ndim == 2 and X.dtype == dtype in _FLOATS
    if X.size * dtype.itemsize <= (_FEWEST_TRANSPOSED_BYTES if by_columns else _COPY_BLOCK_BYTES):
        return np.array(X, dtype, order="C")
    result = np.empty(X.shape, dtype)
    if by_columns:
        transpose(X, result, thread_count())
        return result

    def copy_block(rows: slice) -> None:
        result[rows] = X[rows]

    map_slices(copy_block, slices(len(X), result.strides[0], _COPY_BLOCK_BYTES), thread_count())
    return result


def check_matrix(
    X: Data,
    name: str = "X",
    *,
    estimator: Any = None,
    sparse: SparseFormat = False,
    allow_nan: bool = False,
    allow_infinity: bool = False,
    narrow: bool = False,
    in_place: bool = False,
    any_pattern: bool = False,
) -> Matrix:
    """X as a checked matrix.

    float32 stays float32, and other types become float64. With `narrow`, types that float32 holds
    exactly (booleans, and 8- and 16-bit numbers) become float32 instead. `allow_infinity` needs `allow_nan`.
    `in_place` is for kernels that read any strides and notice NaN and infinity themselves: a float array
    is then neither copied nor scanned. `any_pattern` adds that they check a sparse matrix's offsets and
    indices too, and take unsorted and repeated ones.
    """
    if any_pattern and issparse(X) and X.format == sparse and X.dtype.kind in "fiu" and has_plain_parts(X):
        if X.dtype not in _FLOATS:
            X = copy.copy(X)
            X.data = X.data.astype(np.float32 if X.dtype.char == "f" else np.float64)
        return X
    if type(X) is np.memmap:
        X = np.asarray(X)
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub"):
        X = _converted(X, name, estimator, sparse)
    if X.dtype not in _FLOATS:
        single = X.dtype.char == "f" or (narrow and X.itemsize <= 2)
        X = copy_rows(X, np.float32 if single else np.float64)
    elif isinstance(X, np.ndarray) and not ((in_place or X.flags.c_contiguous) and X.flags.aligned):
        X = copy_rows(X)
    values = X if isinstance(X, np.ndarray) else X.data
    is_suspect = not (in_place or (allow_nan and allow_infinity)) and not math.isfinite(_scanned(values))
    if is_suspect and (not allow_nan or np.isinf(values).any()):
        owner = None if estimator is None else type(estimator).__name__
        _refuse_non_finite(values, name, owner, allow_nan)
    return X


def _converted(X: Data, name: str, estimator: Any, sparse: SparseFormat) -> Matrix:
    """A numeric array, or a canonical sparse matrix."""
    if issparse(X):
        if X.format == sparse and X.dtype in _FLOATS and is_ready(X):
            X = copy.copy(X)
            X.has_canonical_format = True
            return X
        check_structure(X, name)
    elif dtypes := _plain_dtypes(X):
        return _joined_columns(X, np.result_type(*dtypes)) if len(dtypes) > 1 else X.to_numpy()
    elif _is_polars_float32(X):  # which scikit-learn would widen
        X = X.to_numpy(order="c")
    elif np.ma.is_masked(X):
        X = X.astype(np.float64).filled(np.nan)
    elif _holds_times(X):
        ticks = np.asarray(X, np.float64)
        X = np.where(ticks == _NOT_A_TIME, np.nan, ticks)
    X = check_array(X, sparse, dtype=_FLOATS, ensure_all_finite=False, estimator=estimator, input_name=name)
    return X if isinstance(X, np.ndarray) else canonical(X)


def _plain_dtypes(X: Data) -> set[Any]:
    """The types in a pandas frame of plain NumPy numbers, whose values need no further look; or none."""
    pandas = sys.modules.get("pandas")
    if pandas is None or type(X) is not pandas.DataFrame or X.empty:
        return set()
    dtypes = set(X.dtypes.to_numpy())
    return dtypes if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes) else set()


def _is_polars_float32(X: Data) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and type(X) is polars.DataFrame and set(X.dtypes) == {polars.Float32}


def _joined_columns(frame: Data, dtype: Any) -> Array:
    """Straight into C order and floats, since `to_numpy` would make a copy that had to be copied again."""
    step = max(_FEWEST_FRAME_ROWS, _COPY_BLOCK_BYTES // (8 * frame.shape[1]))
    if len(frame) <= 8 * step:
        return frame.to_numpy()
    dtype = np.dtype(dtype if dtype.kind == "f" or dtype.itemsize <= 2 else np.float64)
    require_memory(frame.size * dtype.itemsize, f"A {dtype} copy of the data")
    result = np.empty(frame.shape, dtype)
    for first in range(0, len(frame), step):
        result[first : first + step] = frame.iloc[first : first + step].to_numpy()
    return result


def _holds_times(X: Data) -> bool:
    dtypes = getattr(X, "dtypes", []) if hasattr(X, "columns") else [getattr(X, "dtype", None)]
    kinds = [getattr(dtype, "kind", None) for dtype in dtypes]
    if len(set(kinds)) > 1 and {"M", "m"} & set(kinds):
        times = [name for name, kind in zip(X.columns, kinds, strict=True) if kind in ("M", "m")]
        raise TypeError(
            f"The columns {times} hold times beside other types. Convert them to numbers, such as seconds."
        )
    return set(kinds) in ({"M"}, {"m"})


def _refuse_non_finite(values: Array, name: str, owner: str | None, allow_nan: bool) -> None:
    if not allow_nan and np.isnan(values).any():
        raise ValueError(
            f"Input {name} contains NaN. {owner or 'This function'} does not accept missing values: "
            "drop those rows, or fill them with an imputer such as fastml.impute.KNNImputer."
        )
    raise ValueError(f"Input {name} contains infinity, which may come from overflowing {values.dtype}.")


def fit_input(estimator: Any, X: Data, **options: Any) -> Matrix:
    """check_matrix for `fit`: also records the number and the names of the columns."""
    checked = check_matrix(X, estimator=estimator, **options)
    if type(X) is np.ndarray:
        estimator.__dict__.pop("feature_names_in_", None)
    else:
        validate_data(estimator, X, skip_check_array=True)
    estimator.n_features_in_ = checked.shape[1]
    return checked


def predict_input(estimator: Any, X: Data, **options: Any) -> Matrix:
    """check_matrix for a fitted estimator: the columns must be those that `fit` saw."""
    state = estimator.__dict__
    names = state.get("feature_names_in_")
    if (
        names is not None
        and list(getattr(X, "columns", ())) == list(names)
        and len(names) == state["n_features_in_"]
    ):
        return check_matrix(X, estimator=estimator, **options)
    if (type(X) is np.ndarray or issparse(X)) and X.shape[1:] == (state.get("n_features_in_"),):
        if names is None:
            return check_matrix(X, estimator=estimator, **options)
    else:
        check_is_fitted(estimator)
    if hasattr(X, "columns"):  # a wrong name explains more than the NaN or the text in that column
        validate_data(estimator, X, reset=False, skip_check_array=True)
        return check_matrix(X, estimator=estimator, **options)
    checked = check_matrix(X, estimator=estimator, **options)
    validate_data(estimator, checked, reset=False, skip_check_array=True)
    return checked
