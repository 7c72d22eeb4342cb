"""Applies a user's function of two rows to every pair, compiled when the function is."""

import inspect
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from fastml._runtime.types import Array

BlockFiller = Callable[[Array, Array, Array], None]


def is_compiled(function: Any) -> bool:
    """Whether Numba has wrapped `function`. If Numba is not loaded, it cannot have."""
    return "numba" in sys.modules and sys.modules["numba"].extending.is_jitted(function)


def _pair_loop(function: Callable[..., float]) -> Callable[..., None]:
    def fill(A: Array, B: Array, out: Array, *extra: Any) -> None:
        for i in range(A.shape[0]):
            for j in range(B.shape[0]):
                out[i, j] = function(A[i], B[j], *extra)

    return fill


@lru_cache(maxsize=32)
def _compiled_pair_loop(function: Any) -> Callable[..., None]:
    import numba

    return numba.njit(nogil=True)(_pair_loop(function))


def block_filler(function: Any, keywords: dict[str, Any] | None = None) -> BlockFiller:
    """fill(A, B, out), which sets out[i, j] = function(A[i], B[j], **keywords).

    For an `@njit` function, fill releases the GIL, so blocks can run on the pool.
    """
    if not is_compiled(function):
        return _pair_loop(partial(function, **keywords) if keywords else function)
    call = inspect.signature(function.py_func).bind(None, None, **(keywords or {}))
    call.apply_defaults()
    loop, extra = _compiled_pair_loop(function), call.args[2:]
    return lambda A, B, out: loop(A, B, out, *extra)
