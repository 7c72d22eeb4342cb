"""Factors in the flat form that the kernels take. src/graphical/factors.pxd describes it."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from fastml._runtime.types import Array


class FactorGraph(NamedTuple):
    sizes: Array  # int32
    scope_start: Array  # int64
    scope: Array  # int32
    table_start: Array  # int64
    tables: Array  # float64
    weights: Array | None = None
    energies: bool = False


def starts(lengths: Array) -> Array:
    """Where each of several consecutive runs starts, and then where the last ends."""
    result = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=result[1:])
    return result


def pack(
    sizes: Array, scopes: Sequence[Sequence[int]], tables: Sequence[Array], energies: bool = False
) -> FactorGraph:
    """Each table must have the shape of its scope, whose variables must be distinct."""
    return FactorGraph(
        sizes,
        np.array([0, *accumulate(map(len, scopes))], np.int64),
        np.fromiter(chain.from_iterable(scopes), np.int32),
        np.array([0, *accumulate(table.size for table in tables)][:-1], np.int64),
        np.concatenate([*tables, ()], axis=None, dtype=np.float64),
        energies=energies,
    )


def code_type(sizes: Array) -> type:
    """The type of a column of state numbers."""
    return np.int8 if sizes.max() < 128 else np.int32


def as_table(values: Any, shape: tuple[int, ...], what: str) -> Array:
    """`values` as a float64 array of this shape. It may be the caller's own memory."""
    try:
        table = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be an array of numbers with shape {shape}: {error}") from None
    if table.shape != shape:
        raise ValueError(f"{what} must have shape {shape}, but has shape {table.shape}.")
    return table


def check_energies(energies: Array, what: str) -> None:
    if energies.size and not energies.min() > -np.inf:
        raise ValueError(f"{what} must not hold NaN or -inf. Use +inf to forbid a state.")


def frozen(array: Array) -> Array:
    """A read-only view, since a write would not reach the packed form."""
    view = array.view()
    view.flags.writeable = False
    return view
