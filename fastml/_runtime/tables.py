"""Checks the arrays that users give as parameters, or set as attributes."""

import numpy as np

from fastml._runtime.types import Array, Data


def finite_numbers(value: Data, name: str) -> Array:
    """A finite float64 copy."""
    try:
        array = np.array(value, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite.")
    return array


def finite_table(value: Data, name: str, shape: tuple[int | None, ...]) -> Array:
    """None in `shape` stands for any size above 0."""
    array = finite_numbers(value, name)
    if (
        not array.size
        or array.ndim != len(shape)
        or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True))
    ):
        raise ValueError(
            f"{name} must have shape {str(shape).replace('None', 'n_features')}. Got {array.shape}."
        )
    return array
