"""Checks and updates of the arrays that describe a model, which users may set by hand."""

from typing import Any

import numpy as np

from fastml._native import stochastic
from fastml._native.emissions import LANES
from fastml._runtime.tables import finite_numbers, finite_table
from fastml._runtime.types import Array, Data

SUM_TOLERANCE = 1e-5


def distributions(value: Data, name: str, shape: tuple[int | None, ...]) -> Array:
    array = finite_table(value, name, shape)
    if array.min() < 0 or abs(array.sum(axis=-1) - 1).max() > SUM_TOLERANCE:
        raise ValueError(
            f"{name} must hold probabilities{' whose rows' if array.ndim > 1 else ' that'} sum to 1."
        )
    return array


def prior(model: Any, name: str, shape: tuple[int, ...], lowest: float = -np.inf) -> Array:
    """A parameter that is a number or an array, spread to `shape`."""
    array = finite_numbers(getattr(model, name), name)
    if (array < lowest).any():
        raise ValueError(f"{name} must be at least {lowest:g}.")
    try:
        return np.full(shape, array)
    except ValueError:
        raise ValueError(
            f"{name} must be a number, or broadcast to shape {shape}. Got {array.shape}."
        ) from None


def ratio(above: Array, below: Array, fallback: Array) -> Array:
    """above / below, or `fallback` where there is nothing to divide by."""
    return np.divide(above, below, out=np.array(fallback, order="C"), where=below > 0)


def dirichlet_mode(counts: Array, concentrations: Array, old: Array) -> Array:
    """The most probable distributions. A zero stays zero, and one with no counts stays as it was."""
    if old.ndim == 1:
        return stochastic.dirichlet_modes(counts[None], concentrations[None], old[None])[0]
    return stochastic.dirichlet_modes(counts, concentrations, old)


def cumulative(probabilities: Array) -> Array:
    sums = probabilities.cumsum(axis=-1)
    return sums / sums[..., -1:]


def draw_from_rows(probabilities: Array, rows: Array, rng: np.random.RandomState) -> Array:
    """One draw from each of probabilities[rows]."""
    return stochastic.draw_from_rows(cumulative(probabilities), rows, rng.random_sample(len(rows)))


def padded(values: Array, spare: float) -> Array:
    """Rows with a value per state, filled out to whole vectors."""
    result = np.full((len(values), -(-values.shape[1] // LANES) * LANES), spare)
    result[:, : values.shape[1]] = values
    return result
