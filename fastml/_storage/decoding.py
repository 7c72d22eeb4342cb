"""The inverse of encoding.py. It builds only listed classes, and only from their state.

The description may have been altered with intent. Whatever fault it has surfaces as an exception here, or where
the model derives its packed forms.
"""

import dataclasses
import math
from collections import deque
from enum import Enum
from typing import Any

import numpy as np
import scipy.sparse
from numpy.lib.format import descr_to_dtype

from fastml._runtime.estimator import TRANSIENT
from fastml._runtime.sparse import check_structure
from fastml._runtime.types import Array
from fastml._storage import foreign
from fastml._storage.archive import padded
from fastml._storage.classes import class_named
from fastml._storage.encoding import COLLECTIONS, LEFT_OUT

SPARSE_KINDS = ("csr_array", "csr_matrix", "csc_array", "csc_matrix")


class Decoder:
    def __init__(self, content: Array) -> None:
        self._content, self._position = content, 0
        self._met: list[Any] = []

    @property
    def is_finished(self) -> bool:
        return self._position == len(self._content)

    def decode(self, value: Any) -> Any:
        if type(value) is list:
            return self._each(value)
        if type(value) is not dict:
            return value
        ((tag, content),) = value.items()
        if tag in COLLECTIONS:
            return COLLECTIONS[tag](self._each(content))
        if tag == "dict":
            return dict(map(self._each, content))
        if tag == "again":
            return self._met[content]
        if not hasattr(self, f"_read_{tag}"):
            raise ValueError(f"it holds a value of the unknown kind {tag!r}")
        self._met.append(getattr(self, f"_read_{tag}")(content))
        return self._met[-1]

    def _each(self, items: Any) -> list[Any]:
        if type(items) is not list:  # a range, say, would expand to any size
            raise ValueError("the items of a collection are not listed")
        return [self.decode(item) for item in items]

    def _read_array(self, content: list[Any]) -> Array:
        descr, shape, order = content
        fields: Any = descr if type(descr) is str else [tuple(field) for field in descr]
        dtype = descr_to_dtype(fields)
        if dtype.hasobject or not dtype.itemsize or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError(f"it holds an array of type {descr} and shape {shape}")
        start, n_bytes = self._position, dtype.itemsize * math.prod(shape)
        if start + n_bytes > len(self._content):
            raise ValueError(f"an array of shape {shape} is larger than the rest of the file")
        self._position += padded(n_bytes)
        array = self._content[start : start + n_bytes].view(dtype).reshape(shape, order=order)
        return array.astype(dtype.newbyteorder("="), copy=False)

    def _read_scalar(self, content: list[Any]) -> Any:
        return self._read_array(content)[()]

    def _read_bytes(self, content: list[Any]) -> bytes:
        return self._read_array(content).tobytes()

    def _read_objects(self, content: list[Any]) -> Array:
        shape, items = content
        return np.fromiter(self._each(items), object).reshape(shape)

    def _read_sparse(self, content: list[Any]) -> Any:
        kind, shape, *parts = content
        build = getattr(scipy.sparse, SPARSE_KINDS[SPARSE_KINDS.index(kind)])
        data, indices, indptr = map(self._read_array, parts)
        matrix = build((data, indices, indptr), shape=tuple(shape))
        check_structure(matrix, "an attribute")
        return matrix

    def _read_random_state(self, content: Any) -> np.random.RandomState:
        state, generator = self.decode(content), np.random.RandomState(0)
        foreign.check_generator_state(state)
        generator.set_state(state)
        return generator

    def _read_slice(self, content: list[Any]) -> slice:
        return slice(*self._each(content))

    def _read_range(self, content: list[Any]) -> range:
        return range(*self._each(content))

    def _read_deque(self, content: list[Any]) -> deque[Any]:
        items, limit = content
        return deque(self._each(items), limit)

    def _read_skops(self, content: list[Any]) -> Any:
        return foreign.from_bytes(self._read_bytes(content))

    def _read_member(self, content: list[Any]) -> Any:
        name, member = content
        return _listed_class(name).__members__[member]

    def _read_object(self, content: list[Any]) -> Any:
        name, fields = content
        kind, state = _listed_class(name), {key: self.decode(item) for key, item in fields.items()}
        if issubclass(kind, tuple):
            return kind(**state)
        if issubclass(kind, Enum):
            raise ValueError(f"{name} has no state")
        value = kind.__new__(kind)
        if hasattr(value, "__setstate__"):
            value.__setstate__(state)
        else:
            vars(value).update(state)
        own = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else ()
        for key in vars(value):
            if key in TRANSIENT + LEFT_OUT or (getattr(kind, key, None) is not None and key not in own):
                raise ValueError(f"it would replace {key!r}, which is no part of a {name}'s state")
        return value


def _listed_class(name: str) -> Any:
    if (kind := class_named(name)) is None:
        raise ValueError(f"it names the class {name!r}, which this fastml does not load")
    return kind
