"""How far the columns spread: for grids, smoothing rules, and metrics that take their units from the data."""

import math
from typing import Any

import numpy as np

from fastml._distance.frame import safe_multiplier
from fastml._moments import moments
from fastml._native import grid
from fastml._native.rows import Rows
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix


def column_ranges(X: Array) -> tuple[Array, Array]:
    """The least and the greatest value of each column, in float64."""
    extremes = np.empty((-(-len(X) // grid.ROWS_PER_BLOCK), 2, X.shape[1]))
    grid.span(Rows(X), extremes, thread_count())
    return extremes[:, 0].min(axis=0), extremes[:, 1].max(axis=0)


def sample_size(n_rows: int, weights: Array | None) -> float:
    """The n of a smoothing rule: the total weight, or Kish's effective size for weights too small to be counts."""
    if weights is None:
        return n_rows
    shares = weights / weights.max()
    return min(
        max(float(shares.sum()) * float(weights.max()), shares.sum() ** 2 / np.square(shares).sum()), 1e300
    )


def column_spreads(X: Array, weights: Array | None, size: float) -> Array:
    """Standard deviations, corrected for bias as those of a sample of this size."""
    multiplier = safe_multiplier(X)
    shares = None if weights is None else weights / weights.max()
    variances = moments(X if multiplier == 1 else X * multiplier, shares, form="diagonal").covariance(ddof=0)
    return np.sqrt(variances) / multiplier * (math.sqrt(size / (size - 1)) if size >= 2 else 1)


def metric_parameters(
    metric: Any, given: dict[str, Any] | None, X: Matrix, weights: Array | None
) -> dict[str, Any]:
    """The given parameters, or the weighted variances for a metric that would take them from the rows."""
    if (
        given
        or weights is None
        or metric not in ("seuclidean", "mahalanobis")
        or not isinstance(X, np.ndarray)
    ):
        return given or {}
    size = sample_size(len(X), weights)
    if metric == "seuclidean":
        return {"V": column_spreads(X, weights, size) ** 2}
    return {
        "V": moments(X, weights / weights.max()).covariance(ddof=0) * (size / (size - 1) if size >= 2 else 1)
    }
