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
        baskets = _from_lists(list(data))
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


def _from_lists(baskets: list[Any]) -> Baskets:
    starts, codes, labels = encode(baskets)
    lengths = np.diff(starts)
    if 0 < len(labels) <= 2 and set(labels) <= {0, 1} and lengths.min() == lengths.max() > 2:
        raise ValueError(
            "These baskets look like the rows of a one-hot table. Pass that as an array or a frame."
        )
    return Baskets(starts, codes, labels, False)


def _from_table(table: Data, use_colnames: bool) -> Baskets:
    labels = list(table.columns if use_colnames and hasattr(table, "columns") else range(table.shape[1]))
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
        table = _frame_values(table)
    if issparse(table):
        check_structure(table, "The table")
        cells = csr_array(table, copy=True)
        cells.sum_duplicates()
        cells.eliminate_zeros()
        return cells
    values = np.asarray(table)
    if values.dtype.kind not in "biuf":
        try:
            values = np.where(pd.isna(values), np.nan, values).astype(np.float64)
        except (TypeError, ValueError) as error:
            advice = "For a table of item names, pass its rows as a list of baskets."
            raise ValueError(f"A one-hot table holds only 0 and 1: {error}. {advice}") from error
    by_columns = values.flags.f_contiguous
    flat = (values.T if by_columns else values).ravel()
    n_major, n_minor = values.shape[::-1] if by_columns else values.shape
    places = np.flatnonzero(flat if flat.dtype == bool else flat != 0)
    parts = flat[places], places % max(n_minor, 1), places.searchsorted(np.arange(n_major + 1) * n_minor)
    return (csc_array if by_columns else csr_array)(parts, values.shape).tocsr()


def _is_sparse(dtype: Any) -> bool:
    return isinstance(dtype, pd.SparseDtype) and dtype.fill_value is not pd.NA and dtype.fill_value == 0


def _frame_values(frame: pd.DataFrame) -> Any:
    return (
        frame.sparse.to_coo() if frame.size and all(map(_is_sparse, set(frame.dtypes))) else frame.to_numpy()
    )
