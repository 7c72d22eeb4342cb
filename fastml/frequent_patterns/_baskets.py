"""Reads baskets, from a one-hot table or from lists of items."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, csr_array, issparse

from fastml._native.itemsets import encode
from fastml._runtime.sparse import check_structure
from fastml._runtime.types import Array, Data, Matrix

MAX_BASKETS = 2**31 - 1


class Baskets(NamedTuple):
    """Basket b may hold the items codes[starts[b] : starts[b + 1]], in any order and with repeats."""

    starts: Array
    codes: Array
    labels: list[Any]  # per item
    is_table: bool  # if not, the items are in no order, and some may be padding
    unknown: Array | None = None  # per entry: whether the table has no value there

    def in_order(self, items: Array) -> Array:
        """Those of some ascending items that are not padding, in the order of their columns or their labels."""
        if self.is_table:
            return items
        labels = np.fromiter(self.labels, object, len(self.labels))
        items = items[~pd.isna(labels[items])]
        keys = list(map(_label_order, labels[items]))
        return items[sorted(range(len(items)), key=keys.__getitem__)]


def read_baskets(data: Data, use_colnames: bool, allow_unknown: bool = False) -> Baskets:
    if (
        hasattr(data, "columns")
        or issparse(data)
        or (getattr(data, "ndim", 1) == 2 and data.dtype.kind in "biuf")
    ):
        baskets = _from_table(data, use_colnames)
    elif isinstance(data, Iterable) and not isinstance(data, str | bytes | Mapping):
        baskets = _from_lists(data.to_pylist() if hasattr(data, "to_pylist") else list(data))
    else:
        raise TypeError(f"Expected a one-hot table or a list of baskets, and got a {type(data).__name__}.")
    if len(baskets.starts) - 1 > MAX_BASKETS:
        raise ValueError(f"At most {MAX_BASKETS:,} baskets can be mined.")
    if baskets.unknown is not None and not allow_unknown:
        raise ValueError("The table has missing values. Fill them, or pass null_values=True to fpgrowth.")
    return baskets


def _label_order(label: Any) -> tuple[int, Any]:
    if isinstance(label, int | Real):
        return 0, label
    return (1, label) if isinstance(label, str) else (2, repr(label))


def _are_flags(labels: list[Any], lengths: Array) -> bool:
    """Whether baskets of one length hold only 0, 1 and padding, and are not plausibly pairs of the items 0 and 1."""
    flags = []
    for label in labels:
        if isinstance(label, Real | np.bool_) and label in (0, 1):
            flags.append(label)
        elif pd.isna(label) is not True:
            return False
    shortest = 2 if all(isinstance(flag, bool | np.bool_) for flag in flags) else 3
    return bool(flags) and lengths.min() == lengths.max() >= shortest


def _from_lists(baskets: list[Any]) -> Baskets:
    starts, codes, labels = encode(baskets)
    if _are_flags(labels, np.diff(starts)):
        raise ValueError(
            "These baskets look like the rows of a one-hot table. Pass that as a frame or a numeric array."
        )
    return Baskets(starts, codes, labels, False)


def _from_table(table: Data, use_colnames: bool) -> Baskets:
    labels = list(range(table.shape[1]))
    if use_colnames and hasattr(table, "columns"):
        labels = list(table.column_names if hasattr(type(table), "column_names") else table.columns)
    if len(set(labels)) < len(labels):
        raise ValueError("Some columns share a name, so use_colnames=True could not tell their items apart.")
    cells = _nonzero_cells(table)
    baskets = Baskets(cells.indptr.astype(np.int64), cells.indices.astype(np.int32, copy=False), labels, True)
    if cells.dtype == bool:
        return baskets
    unknown = np.isnan(cells.data)
    if len(wrong := np.flatnonzero(~unknown & (cells.data != 1))):
        column, value = labels[cells.indices[wrong[0]]], cells.data[wrong[0]]
        raise ValueError(f"A one-hot table holds only 0 and 1, but column {column!r} has {value:g}.")
    return baskets._replace(unknown=unknown if unknown.any() else None)


def _nonzero_cells(table: Data) -> Matrix:
    """Canonical CSR, of booleans or numbers."""
    if isinstance(table, pd.DataFrame):
        if any(isinstance(dtype, pd.SparseDtype) for dtype in table.dtypes):
            return _cells_by_column(table)
        table = table.to_numpy()
    if issparse(table):
        check_structure(table, "The table")
        cells = csr_array(table, copy=True)
        cells.sum_duplicates()
        cells.eliminate_zeros()
        return cells
    values = _numbers(
        np.where(table.mask, np.nan, table.data) if np.ma.is_masked(table) else np.asarray(table)
    )
    by_columns = values.flags.f_contiguous
    flat = (values.T if by_columns else values).ravel()
    n_major, n_minor = values.shape[::-1] if by_columns else values.shape
    places = np.flatnonzero(flat if flat.dtype == bool else flat != 0)
    parts = flat[places], places % max(n_minor, 1), places.searchsorted(np.arange(n_major + 1) * n_minor)
    return (csc_array if by_columns else csr_array)(parts, values.shape).tocsr()


def _numbers(values: Array) -> Array:
    """In a type that SciPy's sparse arrays hold, with NaN where a value is missing."""
    if values.dtype.kind in "biuf":
        return values.astype(np.float32) if values.dtype == np.float16 else values
    try:
        return np.where(pd.isna(values), np.nan, values).astype(np.float64)
    except (TypeError, ValueError) as error:
        advice = "For a table of item names, pass its rows as a list of baskets."
        raise ValueError(f"A one-hot table holds only 0 and 1: {error}. {advice}") from error


def _stored_cells(column: Any) -> tuple[Array, Array]:
    """Some rows of a pandas array, among them all that are not 0, and their values."""
    if isinstance(column.dtype, pd.SparseDtype) and column.fill_value is not pd.NA and column.fill_value == 0:
        return column.sp_index.to_int_index().indices, _numbers(column.sp_values)
    values = _numbers(np.asarray(column))
    rows = np.flatnonzero(values)
    return rows, values[rows]


def _cells_by_column(frame: pd.DataFrame) -> Matrix:
    """For a frame with sparse columns, which may not fit in memory as one array."""
    rows, values = zip(*(_stored_cells(column.array) for _, column in frame.items()), strict=True)
    starts = np.cumsum([0, *map(len, rows)])
    starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts  # or SciPy would widen the rows too
    columns = csc_array((np.concatenate(values), np.concatenate(rows), starts), frame.shape)
    check_structure(columns, "The table")
    columns.eliminate_zeros()
    return columns.tocsr()
