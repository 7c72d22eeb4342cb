"""Input checks for estimators with `categorical_features`. Categories become codes, matched by value."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml._runtime.inputs import SparseFormat, check_matrix, fit_input, predict_input
from fastml._runtime.parameters import ARRAY_LIKE, NONE, one_of
from fastml._runtime.targets import is_missing
from fastml._runtime.types import Array, Data, Matrix

CATEGORICAL_FEATURES = ARRAY_LIKE | one_of("from_dtype") | NONE
MAX_CATEGORIES = 1024


def _is_frame(X: Data) -> bool:
    return hasattr(X, "columns") and hasattr(X, "dtypes")


def _has_category_dtype(dtype: Any) -> bool:
    return type(dtype).__name__ in ("CategoricalDtype", "Categorical", "Enum")


def _as_table(X: Data) -> Data:
    """A frame, or a 2-D array whose entries keep their types."""
    if _is_frame(X):
        return X
    if issparse(X):
        raise ValueError("categorical_features needs dense X. Pass X.toarray().")
    if np.ma.is_masked(X):
        X = X.astype(np.float64 if X.dtype.kind in "fiub" else object).filled(np.nan)
    table = np.asarray(X)
    if table.ndim != 2:
        raise ValueError(f"Expected a 2D array for X, got shape {table.shape}. Reshape your data.")
    return np.asarray(X, object) if table.dtype.kind in "US" else table


def _mask(chosen: Any, X: Data) -> Array:
    """`categorical_features` as one boolean per column."""
    chosen, n_features = np.asarray(chosen), X.shape[1]
    if chosen.dtype.kind == "b":
        if chosen.shape != (n_features,):
            raise ValueError(
                f"A mask in categorical_features needs one entry per column; its shape is {chosen.shape}."
            )
        return chosen.copy()
    if chosen.dtype.kind in "UO":
        if not _is_frame(X):
            raise ValueError(
                "categorical_features names columns, but X has no column names. Give numbers or a mask."
            )
        names = list(X.columns)
        if unknown := [name for name in chosen.tolist() if name not in names]:
            raise ValueError(f"categorical_features names {unknown[0]!r}, which is not a column of X.")
        chosen = np.array([names.index(name) for name in chosen.tolist()])
    if chosen.dtype.kind not in "iu":
        raise ValueError(
            f"categorical_features takes a mask, column numbers or names, not {chosen.dtype.name} values."
        )
    if chosen.min() < 0 or chosen.max() >= n_features:
        raise ValueError("categorical_features has a column number that X lacks.")
    return np.isin(np.arange(n_features), chosen)


def _factorise(X: Data, j: int) -> tuple[list[Any], Array]:
    """The values that occur in a column, None for missing, and each row's position among them."""
    if hasattr(X, "iloc"):
        positions, values = X.iloc[:, j].factorize()
        return [*values.tolist(), None], positions
    column = X[:, j]
    if _is_frame(X):
        _, first, positions = np.unique(
            column.to_physical().rank("dense").fill_null(0).to_numpy(), return_index=True, return_inverse=True
        )
        values = column.gather(first).to_list()
    elif column.dtype.kind == "O":
        seen: dict[Any, int] = {}
        positions = np.array([seen.setdefault(value, len(seen)) for value in column], np.intp)
        values = list(seen)
    else:
        distinct = np.unique(column)
        values, positions = distinct.tolist(), np.searchsorted(distinct, column)
    return [None if is_missing(value) else value for value in values], positions


def _sorted_categories(values: list[Any], j: int) -> Array:
    try:
        present = sorted(value for value in values if value is not None)
    except TypeError:
        raise TypeError(f"Categorical feature {j} of X must hold all strings or all numbers.") from None
    if len(present) > MAX_CATEGORIES:
        raise ValueError(
            f"Categorical feature {j} of X has {len(present)} categories, and at most {MAX_CATEGORIES} are "
            "supported. Group the rare ones, or encode the feature as a number."
        )
    if all(isinstance(value, str | int | float) for value in present):
        return np.array(present)
    return np.fromiter(present, object)


def _encode(estimator: Any, X: Data, mask: Array, categories: list[Any], **options: Any) -> Array:
    """X as float64 with codes. Entries of `categories` that are None are learned."""
    if X.shape[0] == 0:
        raise ValueError(f"Found array with 0 sample(s) (shape={X.shape}) while a minimum of 1 is required.")
    encoded = np.empty(X.shape)
    if numeric := np.flatnonzero(~mask).tolist():
        rest = X.iloc[:, numeric] if hasattr(X, "iloc") else X[:, numeric]
        encoded[:, numeric] = check_matrix(rest, estimator=estimator, allow_nan=True, **options)
    for j in np.flatnonzero(mask).tolist():
        values, positions = _factorise(X, j)
        if categories[j] is None:
            categories[j] = _sorted_categories(values, j)
        codes = {value: code for code, value in enumerate(categories[j].tolist())}
        encoded[:, j] = np.array([codes.get(value, np.nan) for value in values])[positions]
    return encoded


def fit_features(estimator: Any, X: Data, sparse: SparseFormat = "csc", **options: Any) -> Matrix:
    """The checked X of `fit`, with NaN allowed where it is dense.

    Sets `is_categorical_` (a mask) and `categories_` (by column: the sorted values, or None for a numeric
    one). Both are None if no column is categorical.
    """
    chosen, mask = estimator.categorical_features, None
    if isinstance(chosen, str):
        if _is_frame(X):
            mask = np.array([_has_category_dtype(dtype) for dtype in X.dtypes], bool)
    elif chosen is not None and len(chosen):
        X = _as_table(X)
        mask = _mask(chosen, X)
    if mask is None or not mask.any():
        estimator.is_categorical_ = estimator.categories_ = None
        return fit_input(estimator, X, sparse=sparse, allow_nan=not issparse(X), narrow=True, **options)
    validate_data(estimator, X, skip_check_array=True)
    estimator.is_categorical_, estimator.categories_ = mask, [None] * len(mask)
    return _encode(estimator, X, mask, estimator.categories_, **options)


def predict_features(estimator: Any, X: Data, sparse: SparseFormat = "csr", **options: Any) -> Matrix:
    """The checked X of a fitted estimator. A category that `fit` did not see becomes NaN."""
    mask = estimator.__dict__.get("is_categorical_")
    if mask is None:
        dense = type(X) is np.ndarray or not issparse(X)
        return predict_input(estimator, X, sparse=sparse, allow_nan=dense, narrow=True, **options)
    check_is_fitted(estimator)
    X = _as_table(X)
    validate_data(estimator, X, reset=False, skip_check_array=True)
    categories = list(estimator.categories_)
    listed = [known is not None and len(known) <= MAX_CATEGORIES for known in categories]
    if mask.dtype != bool or len(listed) != X.shape[1] or mask.tolist() != listed:
        raise ValueError(f"is_categorical_ and categories_ do not describe the {X.shape[1]} features of X.")
    return _encode(estimator, X, mask, categories, **options)
