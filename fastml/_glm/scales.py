"""The objective's penalty, and the sizes of things, so that neither the origin nor the units matter."""

from typing import NamedTuple

import numpy as np

from fastml._glm.shard import Shard
from fastml._native.glm_algebra import add_penalty, steepest
from fastml._runtime.types import Array

FAR = 1e3  # standard deviations from 0: products with such a column would lose too many digits
DAMPING = 1e-12  # of the Hessian's diagonal, so that dependent columns leave it definite
LEAST_SLOPE = 1e-6  # per unit of curvature: the slopes' scale where a constant fits exactly


class Point(NamedTuple):
    theta: Array
    objective: float
    gradient: Array  # of all but the l1 penalty


class Penalty(NamedTuple):
    l1: float
    l2: float

    def evaluate(self, shard: Shard, theta: Array) -> Point:
        loss, gradient = shard.gradient(theta)
        return Point(theta, loss + add_penalty(theta, gradient, self.l1, self.l2), gradient)

    def growth(self, old: Array, new: Array) -> float:
        """Of the l1 penalty, without the rounding error of its size."""
        return self.l1 and self.l1 * float((np.abs(new[:, :-1]) - np.abs(old[:, :-1])).sum())


class Columns(NamedTuple):
    centre: Array  # the mean, or 0 without an intercept
    variance: Array  # about the centre

    @classmethod
    def of(cls, shard: Shard) -> "Columns":
        mean, square = shard.moments() / shard.weight
        centre = mean * shard.intercept
        return cls(centre, np.maximum(square - centre**2, 0))

    def far(self) -> Array:
        return self.centre**2 > FAR**2 * self.variance


class Scales:
    """Measured on the columns and on the best constant model."""

    def __init__(self, shard: Shard, columns: Columns, penalty: Penalty) -> None:
        self.centre, self.variance, self.penalty = *columns, penalty
        self.constant = shard.loss.link(np.asarray(shard.target_sums() / shard.weight)[np.newaxis])[:, 0]
        self.constant_loss, slopes, self.curvatures = shard.constant_model(self.constant)
        self.curvature = float(self.curvatures.sum())
        self.slope = max(float(slopes.sum()), LEAST_SLOPE * self.curvature)
        # About what a perfect fit would gain
        self.loss = self.slope * (self.slope / self.curvature) if self.curvature else 0.0
        if not 0 < self.loss < np.inf:
            raise ValueError("The loss overflows or vanishes on these targets and weights. Scale them.")
        squared_spread = self.variance + penalty.l2 / self.curvature
        self.spread = np.sqrt(np.where(squared_spread > 0, squared_spread, 1))
        self.ridge = np.empty(len(self.centre) + 1)  # what any approximate Hessian gets on its diagonal
        self.ridge[:-1] = penalty.l2 + DAMPING * self.curvature * (self.spread**2 + self.centre**2)
        self.ridge[-1] = DAMPING * self.curvature

    def steepest(self, point: Point) -> Array:
        """The subgradient of least size, along the standardised columns."""
        slopes = np.empty((len(point.theta), len(self.centre)))
        steepest(point.theta, point.gradient, self.centre, self.spread, self.penalty.l1, slopes)
        return slopes

    def stationarity(self, point: Point) -> float:
        """The largest of those slopes and the intercepts', relative to the rows' own slopes."""
        return (
            steepest(point.theta, point.gradient, self.centre, self.spread, self.penalty.l1, None)
            / self.slope
        )
