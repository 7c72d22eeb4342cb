"""Quantiles under which a weight of k is the same as k copies of the value."""

from typing import Any

import numpy as np

from fastml._runtime.types import Array

_ROUNDING = 1e-13  # a share of the weight this close to a level has reached it exactly


def midpoints(low: Array, high: Array) -> Array:
    """Halfway from low up to high, with no overflow. Between the two infinities it is the lower."""
    with np.errstate(invalid="ignore"):
        return np.minimum(np.fmax(low / 2 + high / 2, low), high)


def sorted_quantiles(values: Array, weights: Array | None, levels: Any, average: bool = True) -> Array:
    """weighted_quantiles of values that are in ascending order."""
    running = None if weights is None else np.cumsum(weights)
    total = len(values) if running is None else running[-1]
    targets, slack = np.multiply(levels, total), _ROUNDING * total

    def first_to_exceed(target: Array) -> Array:
        at = np.floor(target).astype(np.intp) if running is None else running.searchsorted(target, "right")
        return values.take(at, mode="clip")

    low = first_to_exceed(targets - slack)
    return midpoints(low, first_to_exceed(targets + slack)) if average else low


def weighted_quantiles(values: Array, weights: Array | None, levels: Any, average: bool = True) -> Array:
    """The least value at or below which each level's share of the positive weights lies.

    Where that share is met exactly, every point up to the next value minimises the pinball loss, and
    `average` takes the middle one.
    """
    if weights is None:
        return sorted_quantiles(np.sort(values), None, levels, average)
    order = np.argsort(values)
    order = order[weights[order] > 0]
    return sorted_quantiles(values[order], weights[order], levels, average)
