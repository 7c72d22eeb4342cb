"""A model as JSON values and plain arrays.

None, booleans, numbers, strings and lists stand for themselves. Anything else is {tag: content}. An array or
an object that is met again is {"again": its number, in the order in which they were completed}.
"""

from collections import deque
from enum import Enum
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.format import dtype_to_descr
from scipy.sparse import issparse, sparray
from sklearn.base import BaseEstimator

from fastml._runtime.types import Array
from fastml._storage import foreign
from fastml._storage.classes import name_of

COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
# Callbacks and routing requests belong to the program, and the file has one version.
LEFT_OUT = ("_skl_callbacks", "_metadata_request", "_format")
_PLAIN = frozenset({type(None), bool, int, float, str})
_descr = cache(dtype_to_descr)
_TAG_OF: dict[type, str] = {kind: tag for tag, kind in COLLECTIONS.items()}


class Unstorable(TypeError):
    """`path` leads from the model to the value, innermost first."""

    def __init__(self, what: str) -> None:
        self.what, self.path = what, list[str]()

    def __str__(self) -> str:
        return (
            f"model{''.join(reversed(self.path))} is {self.what}, which a model file cannot hold, since loading "
            "one runs no code. Replace it, or use pickle for a file that you will trust."
        )


class Encoder:
    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._met: dict[int, tuple[int, Any]] = {}  # holding the value keeps its id from being used again

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is list:
            return self._each(value)
        if kind in _TAG_OF:
            return {_TAG_OF[kind]: self._each(value if kind is tuple else sorted(value, key=repr))}
        if kind is dict:
            return {
                "dict": [[self.encode(key), self._within("[{!r}]", key, item)] for key, item in value.items()]
            }
        if id(value) in self._met:
            return {"again": self._met[id(value)][0]}
        encoded = self._array(value) if kind is np.ndarray else self._compound(value)
        self._met[id(value)] = len(self._met), value
        return encoded

    def _within(self, step: str, key: Any, value: Any) -> Any:
        try:
            return self.encode(value)
        except Unstorable as error:
            error.path.append(step.format(key))
            raise

    def _each(self, values: Any) -> list[Any]:
        return [
            item if type(item) in _PLAIN else self._within("[{}]", i, item) for i, item in enumerate(values)
        ]

    def _bytes_of(self, array: Array) -> list[Any]:
        order: Any = "F" if array.flags.fnc else "C"
        self.arrays.append(array.ravel(order))
        return [_descr(array.dtype), array.shape, order]

    def _compound(self, value: Any) -> dict[str, Any]:
        if isinstance(value, np.generic):
            return {"scalar": self._bytes_of(np.asarray(value))}
        if isinstance(value, np.ndarray) and not np.ma.isMaskedArray(value):
            return self._array(np.asarray(value))
        kind: Any = type(value)
        if name := name_of(kind):
            return {"member": [name, value.name]} if isinstance(value, Enum) else self._object(name, value)
        if issparse(value):
            rows = value if value.format == "csc" else value.tocsr()
            form = f"{rows.format}_{'array' if isinstance(value, sparray) else 'matrix'}"
            parts = map(self._bytes_of, (rows.data, rows.indices, rows.indptr))
            return {"sparse": [form, list(rows.shape), *parts]}
        if isinstance(value, np.random.RandomState):
            return self._random_state(value.get_state(legacy=False))
        if isinstance(value, slice | range):
            return {type(value).__name__: self._each((value.start, value.stop, value.step))}
        if isinstance(value, deque):
            return {"deque": [self._each(value), value.maxlen]}
        if isinstance(value, bytes):
            return {"bytes": self._bytes_of(np.frombuffer(value, np.uint8))}
        if foreign.is_carried(value):
            return self._foreign(value)
        if type(value).__module__.partition(".")[0] in ("pandas", "polars") and hasattr(value, "__array__"):
            return self._array(np.asarray(value))
        if callable(value) and not isinstance(value, BaseEstimator):
            raise Unstorable(f"the callable {getattr(value, '__name__', type(value).__name__)}")
        raise Unstorable(f"a {type(value).__module__}.{type(value).__qualname__}")

    def _random_state(self, state: Any) -> dict[str, Any]:
        if state["bit_generator"] != "MT19937":
            raise Unstorable(f"a RandomState over {state['bit_generator']}")
        return {"random_state": self.encode(state)}

    def _array(self, array: Array) -> dict[str, Any]:
        if array.dtype.hasobject:
            return {"objects": [list(array.shape), self._each(array.ravel().tolist())]}
        return {"array": self._bytes_of(array)}

    def _object(self, name: str, value: Any) -> dict[str, Any]:
        state = value._asdict() if hasattr(value, "_asdict") else value.__getstate__() or {}
        fields = {
            key: item if type(item) in _PLAIN else self._within(".{}", key, item)
            for key, item in state.items()
            if key not in LEFT_OUT
        }
        return {"object": [name, fields]}

    def _foreign(self, step: Any) -> dict[str, Any]:
        content, untrusted = foreign.to_bytes(step)
        if untrusted:
            raise Unstorable(f"a {type(step).__name__} that holds {', '.join(untrusted)}")
        return {"skops": self._bytes_of(np.frombuffer(content, np.uint8))}
