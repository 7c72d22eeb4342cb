"""Turns a frame of discrete data into columns of state numbers."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fastml._runtime.memory import require_memory
from fastml._runtime.targets import is_missing
from fastml._runtime.types import Array, Data
from fastml.graphical._factors import code_type
from fastml.graphical._names import States, listing

_COUNTING_RANGE = 1 << 12  # whole numbers below this are encoded by counting rather than sorting


def columns_of(data: Data, variables: Sequence[Hashable] | None = None) -> dict[Hashable, Any]:
    """Of a frame, a dict of columns, or a 2-D array whose columns are `variables` or else numbered."""
    if isinstance(data, Mapping):
        columns = dict(data)
    elif hasattr(data, "columns"):
        names = list(getattr(data, "column_names", data.columns))
        if len(set(names)) < len(names):
            raise ValueError("Two columns of data have the same name.")
        columns = dict(data.items()) if hasattr(data, "items") else {name: data[name] for name in names}
    else:
        rows = data if isinstance(data, np.ndarray) else np.array(data, object)
        if rows.ndim != 2 or (variables is not None and rows.shape[1] != len(variables)):
            raise ValueError(
                "data must be a frame, a dict of columns, or a 2-D array with a column per variable."
            )
        columns = dict(zip(variables or range(rows.shape[1]), np.asanyarray(rows).T, strict=True))
    if absent := [variable for variable in variables or () if variable not in columns]:
        raise ValueError(f"data has no column for {listing(absent)}.")
    if not columns:
        raise ValueError("data has no columns.")
    return columns if variables is None else {variable: columns[variable] for variable in variables}


def _factorize(column: Any) -> tuple[list[Any], Array, bool]:
    """The distinct values, each row's position among them or -1, and whether the column's type lists them."""
    if hasattr(getattr(column, "array", column), "categories"):  # a pandas categorical
        column = getattr(column, "array", column)
        return column.categories.tolist(), column.codes, True
    if hasattr(column, "to_physical") and type(column.dtype).__name__ == "Enum":  # its polars counterpart
        return (
            column.dtype.categories.to_list(),
            column.to_physical().cast(int).fill_null(-1).to_numpy(),
            True,
        )
    if hasattr(column, "factorize") and not (
        isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu"
    ):
        positions, values = column.factorize()
        return values.tolist(), positions, False
    if np.ma.is_masked(column):
        return [], np.full(len(column), -1), False
    array = np.asarray(column) if hasattr(column, "__array__") else np.fromiter(column, object)
    if array.ndim != 1:
        raise ValueError(f"Each column of data must have one dimension, but one has shape {array.shape}.")
    if array.dtype.kind in "iu" and array.size and array.min() >= 0 and array.max() < _COUNTING_RANGE:
        present = np.bincount(array.astype(np.intp, copy=False)) > 0
        return (
            np.flatnonzero(present).tolist(),
            array if present.all() else (present.cumsum() - 1)[array],
            False,
        )
    if array.dtype.kind in "iufb":
        values, positions = np.unique(array, return_inverse=True)
        return values.tolist(), positions, False
    items = array.tolist()
    index = {value: k for k, value in enumerate(dict.fromkeys(items))}
    return list(index), np.fromiter(map(index.__getitem__, items), np.intp, len(items)), False


def _spelling(value: Any) -> str:
    """What a value has in common with the state that a CSV reader would turn into it."""
    text = str(value)
    if text.lower() in ("true", "false"):
        return text.lower()
    return str(int(value)) if isinstance(value, float) and value.is_integer() else text


def _match(values: list[Any], states: Sequence[Hashable]) -> list[int]:
    """The position of each value among the states, or -1."""
    exact = {state: s for s, state in enumerate(states)}
    if all(value in exact for value in values):
        return [exact[value] for value in values]
    spelt = {_spelling(state): s for s, state in enumerate(states)}
    spelt = spelt if len(spelt) == len(states) else {}
    return [exact.get(value, spelt.get(_spelling(value), -1)) for value in values]


def _encode_column(
    variable: Hashable, column: Any, states: tuple[Hashable, ...] | None, kept: Array | None
) -> tuple[tuple[Hashable, ...], Array]:
    values, positions, declared = _factorize(column)
    positions = positions if kept is None else positions[kept]
    if positions.min() >= 0 and not declared and kept is not None:
        used, positions = np.unique(positions, return_inverse=True)
        values = [values[k] for k in used]
    if positions.min() < 0 or any(map(is_missing, values)):
        raise ValueError(f"Column {variable!r} has missing values. Drop those rows, or make missing a state.")
    if states is None:
        states = tuple(values)
        with suppress(TypeError):  # values of several types stay in the order of their first rows
            states = states if declared else tuple(sorted(values))
    dtype = np.int8 if len(states) < 128 else np.int32
    if tuple(values) == states:
        return states, positions.astype(dtype, copy=False)
    codes = np.array(_match(values, states), dtype)[positions]
    if codes.min() < 0:
        value = values[positions[codes.argmin()]]
        raise ValueError(
            f"Column {variable!r} holds {value!r}, which is not one of its states: {listing(states)}."
        )
    return states, codes


def n_rows_of(columns: dict[Hashable, Any]) -> int:
    lengths = {len(column) for column in columns.values()}
    if len(lengths) > 1 or 0 in lengths:
        raise ValueError(f"The columns of data must have one length, of at least 1. Got {sorted(lengths)}.")
    return lengths.pop()


def encode(columns: dict[Hashable, Any], known: States, kept: Array | None = None) -> tuple[States, Array]:
    """The states of each variable, and the state numbers of the rows `kept`, with shape (n_variables, n_rows).

    States that are not `known` are the column's categories, or else its distinct values in order.
    """
    require_memory(2 * n_rows_of(columns) * len(columns), "The encoded data")
    encoded = {name: _encode_column(name, column, known.get(name), kept) for name, column in columns.items()}
    sizes = np.array([len(states) for states, _ in encoded.values()])
    codes: Array = np.array([column for _, column in encoded.values()], code_type(sizes))
    if (codes.max(axis=1) >= sizes).any():
        raise ValueError("A categorical column of data has codes beyond its categories.")
    return {name: states for name, (states, _) in encoded.items()}, codes
