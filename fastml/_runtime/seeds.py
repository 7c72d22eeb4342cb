"""Seeds for generators other than RandomState, whose construction costs more than a small fit."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


def seed_of(random_state: Any, bound: int = 2**32) -> int:
    """A checked `random_state` as a 32-bit integer: itself, or a draw from it that is below `bound`."""
    if isinstance(random_state, int | Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(bound, dtype=np.uint32))
