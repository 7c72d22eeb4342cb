"""Seeds and random draws. Constructing a RandomState costs more than a small fit, so kernels take a seed."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._runtime.types import Array


def seed_of(random_state: Any, bound: int = 2**32) -> int:
    """A checked `random_state` as a 32-bit integer: itself, or a draw from it that is below `bound`."""
    if isinstance(random_state, int | Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(bound, dtype=np.uint32))


def draw_rows(cumulative: Array | None, n_rows: int, uniforms: Array) -> Array:
    """Rows in proportion to their weights, given the running sum of those, or None if they are equal."""
    if cumulative is None:
        return (uniforms * n_rows).astype(np.intp)
    return cumulative.searchsorted(uniforms * cumulative[-1], side="right")
