"""The volumes of a metric's balls, and random points on their surfaces."""

import math

import numpy as np

from fastml._distance.metrics import Haversine, Kind, Metric, Stretched
from fastml._runtime.types import Array

_POWERS = {Kind.SQUARED: 2.0, Kind.MANHATTAN: 1.0, Kind.CHEBYSHEV: math.inf}


def is_norm(metric: Metric) -> bool:
    """Whether the distance is a p-norm of the difference, after a linear map at most."""
    return (
        metric.suits_boxes
        and not isinstance(metric, Haversine)
        and metric.root == (metric.kind == Kind.SQUARED)
    )


def log_unit_volume(metric: Metric, d: int) -> float:
    """Of the ball of radius 1, in the data's coordinates. A metric that is no norm gets the Euclidean ball's."""
    p = _POWERS.get(metric.kind, metric.p) if is_norm(metric) else 2
    log_volume = d * (math.log(2) + math.lgamma(1 + 1 / p)) - math.lgamma(1 + d / p)
    if not isinstance(metric, Stretched):
        return log_volume
    stretch = metric.stretch
    with np.errstate(divide="ignore"):
        log_factor = np.log(stretch).sum() if stretch.ndim == 1 else np.linalg.slogdet(stretch)[1]
    if not np.isfinite(log_factor):
        raise ValueError(
            "metric_params makes the metric ignore a direction, so no density has mass 1. Drop it from X."
        )
    return log_volume - float(log_factor)


def unit_steps(metric: Metric, n: int, d: int, rng: np.random.RandomState) -> Array:
    """n vectors of norm 1, in the directions of points drawn uniformly from the ball."""
    p = _POWERS.get(metric.kind, metric.p)
    if p == 2:
        steps = rng.standard_normal((n, d))
    else:  # coordinates with density e^(-|x|^p)
        steps = rng.uniform(-1, 1, (n, d)) * rng.standard_gamma(1 + 1 / p, (n, d)) ** (1 / p)
    steps /= np.abs(steps).max(axis=1, keepdims=True)
    steps /= np.linalg.norm(steps, p, axis=1, keepdims=True)
    if not isinstance(metric, Stretched):
        return steps
    return steps / metric.stretch if metric.stretch.ndim == 1 else np.linalg.solve(metric.stretch, steps.T).T
