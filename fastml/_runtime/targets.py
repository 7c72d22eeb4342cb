"""Checks what comes with the rows: labels, regression targets and weights."""

import sys
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from fastml._runtime.types import Array, Data

_COUNTING_RANGE = 1 << 16  # whole labels of a smaller size are encoded by counting rather than sorting
_SMALLEST_NORMAL = np.finfo(np.float64).smallest_normal


def plain_column(values: Data, text: bool = False) -> Array | None:
    """An array or a pandas series of finite numbers as a 1-D array, and anything else as None.

    Such a column skips scikit-learn's validation, which costs more than a small fit. With `text`, columns of
    strings and of objects pass too, unchecked.
    """
    if (pandas := sys.modules.get("pandas")) and type(values) is pandas.Series:
        values = np.asarray(values) if text or isinstance(values.dtype, np.dtype) else None
    if type(values) is not np.ndarray or values.ndim != 1 or not len(values):
        return None
    if values.dtype.kind == "f":
        return values if np.isfinite(values).all() else None
    return values if values.dtype.kind in ("iubUO" if text else "iub") else None


def check_target(
    estimator: Any, y: Data, n_rows: int, *, numeric: bool = False, multi_output: bool = False
) -> Array:
    """y as a finite array with one entry per row: 1-D, or 2-D too with `multi_output`.

    With `numeric` it is C-ordered float64. It may be the caller's own memory.
    """
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    if (plain := plain_column(y)) is not None:
        y = plain
    else:
        if np.ma.is_masked(y):
            raise ValueError("Input y has masked entries. Drop those rows.")
        if isinstance(y, list | tuple) and np.asarray(y).dtype.kind == "U":  # which spells a NaN out as text
            check_array(np.array(y, object), ensure_2d=False, dtype=None, input_name="y")
        if multi_output and issparse(y):
            y = y.toarray()
        y = check_array(y, ensure_2d=False, dtype=np.float64 if numeric else None, input_name="y")
        if not multi_output:
            y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: [{n_rows}, {len(y)}].")
    return np.require(y, np.float64, ["C", "A"]) if numeric else y


def is_text(values: Array) -> bool:
    return values.dtype == object and set(map(type, values.tolist())) == {str}


def _counted(labels: Array, low: int, dtype: Any) -> tuple[Array, Array]:
    if low:
        labels -= low
    present = np.bincount(labels) > 0
    classes = (np.flatnonzero(present) + low).astype(dtype)
    return classes, labels if present.all() else (np.cumsum(present) - 1)[labels]


def encode_labels(y: Array) -> tuple[Array, Array]:
    """The sorted classes of one checked column of labels, and each row's position among them (intp)."""
    if (
        y.dtype.kind in "iubf"
        and -_COUNTING_RANGE < (low := y.min().item()) <= y.max().item() < _COUNTING_RANGE
    ):
        labels = y.astype(np.intp)
        if y.dtype.kind != "f" or (labels == y).all():
            return _counted(labels, int(low), y.dtype)
    if is_text(y):  # hashing beats sorting
        texts = y.tolist()
        positions = {text: at for at, text in enumerate(sorted(set(texts)))}
        return np.array(list(positions), object), np.fromiter(map(positions.get, texts), np.intp, len(y))
    try:
        classes = np.unique(y)
    except TypeError as error:
        raise TypeError(
            f"The labels in y must be all strings or all numbers, none missing: {error}"
        ) from None
    check_classification_targets(classes[:20] if y.dtype.kind in "iubUS" else y)
    return classes, np.searchsorted(classes, y)


def check_weights(sample_weight: Data, n_rows: int) -> Array | None:
    """A float64 copy of the weights, which are non-negative, with a finite total above 0. None stays None."""
    if sample_weight is None:
        return None
    if np.ma.is_masked(sample_weight):
        raise ValueError("sample_weight has masked entries. Give those rows weight 0.")
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = plain_column(sample_weight)
    if weights is None:
        weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    weights = np.array(weights, np.float64, order="C")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}: one weight per row.")
    if weights.min() < 0:
        raise ValueError("Negative values in data passed to `sample_weight`: weights must be 0 or more.")
    with np.errstate(over="ignore"):
        total = weights.sum()
    if total == 0:
        raise ValueError("Every weight in sample_weight is zero.")
    if not _SMALLEST_NORMAL <= total < np.inf:
        raise ValueError(f"sample_weight adds up to {total:.3g}, beyond the range of float64. Rescale it.")
    return weights


def positions_among(known: Array, values: Array, name: str) -> Array:
    """Where each of a checked column of values stands among the distinct `known` ones (intp)."""
    labels = values.dtype.kind in "iu" or is_text(values)
    distinct, codes = encode_labels(values) if labels else np.unique(values, return_inverse=True)
    position = {value: at for at, value in enumerate(known.tolist())}
    if unknown := [value for value in distinct.tolist() if value not in position]:
        raise ValueError(f"{name} holds {unknown[:5]}, which are not among the expected values {known}.")
    return np.array([position[value] for value in distinct.tolist()], np.intp)[codes]


def streamed_classes(estimator: Any, classes: Data) -> Array:
    """The sorted classes for a call to `partial_fit`. The first call must list them, and later ones may."""
    known = getattr(estimator, "classes_", None)
    if classes is None:
        if known is None:
            raise ValueError("The first call to partial_fit needs `classes`: every label that may come.")
        return known
    listed = encode_labels(check_target(estimator, classes, len(classes)))[0]
    if known is not None and not np.array_equal(known, listed):
        raise ValueError(f"classes is {listed}, but an earlier call had {known}.")
    return listed


def is_missing(value: Any) -> bool:
    """Whether a label or a category is None, NaN, NaT or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA
        return True
