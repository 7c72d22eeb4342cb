"""Tells the bulk of a column from stray values, such as a sentinel of 1e9, which would set its variance alone.

Values stray if a gap parts them from the rest: they are over GAP times as far from the median as any other, and
they are few. Heavy tails have no such gap. The rule does not depend on the origin or the units.
"""

import numpy as np

from fastml._runtime.types import Array

GAP = 10.0
STRAY_SHARE = 0.2  # at most, of the weight that is not at the median
PROBE_ROWS = 256


def _ranked(values: Array, weights: Array | None) -> tuple[Array, Array]:
    """The values in order, and the weight up to and with each."""
    if weights is None:
        return np.sort(values), np.arange(1, len(values) + 1)
    order = values.argsort()
    return values[order], weights[order].cumsum()


def strays(column: Array, weights: Array | None = None) -> Array | None:
    """A mask of the stray values, or None if there are none. NaN is passed over, but only without weights."""
    seen = column if weights is not None else column[~np.isnan(column)]
    values, totals = _ranked(seen, weights)
    with np.errstate(over="ignore"):
        distances = abs(column - np.float64(values[totals.searchsorted(totals[-1] / 2)]))
    apart = distances > 0
    if not apart.any():
        return None
    values, totals = _ranked(distances[apart], None if weights is None else weights[apart])
    last = values[totals.searchsorted((1 - STRAY_SHARE) * totals[-1]) :]
    gaps = np.flatnonzero(last[1:] / GAP > last[:-1])
    return distances > last[gaps[0]] if len(gaps) else None


def widened_columns(X: Array, deviations: Array) -> Array:
    """Those worth a search for strays: their standard deviation exceeds their interquartile range. NaN is allowed."""
    probe = np.sort(X[:: 1 + len(X) // PROBE_ROWS], axis=0)
    quarter = len(probe) // 4
    return np.flatnonzero(~(probe[-1 - quarter] / 2 - probe[quarter] / 2 >= deviations / 2))
