"""The `cv` parameter of the cross-validated linear models."""

import numpy as np

from fastml._runtime.parameters import NONE, Rule, integer
from fastml._runtime.types import Array

Split = tuple[Array, Array]  # the training rows, and the test rows

_SPLITTER = Rule(
    "a splitter or an iterable of splits",
    lambda v: not isinstance(v, str) and (hasattr(v, "split") or hasattr(v, "__iter__")),
)
CV = integer(2) | _SPLITTER | NONE


def is_partition(splits: list[Split], counted: Array) -> bool:
    """Whether each row that counts is held out once, and trains in all the other folds."""
    groups = [[test for _, test in splits], *splits]
    return len(splits) > 1 and all(
        (np.bincount(np.concatenate(group), minlength=len(counted)) == counted).all() for group in groups
    )
