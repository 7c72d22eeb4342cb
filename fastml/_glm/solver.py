"""The descent itself.

It has converged when both hold:

- no slope along a standardised column exceeds `tol` times the rows' mean slope in the constant model;
- the next step promises less than tol / 10 of the loss that remains. This catches flat valleys, such as
  those of correlated columns and of nearly separable classes. After a long descent that promise must come
  from a fresh Hessian.
"""

import math

import numpy as np

from fastml._glm.curvature import STEP_OVERHEAD, Costs
from fastml._glm.directions import Method, OrthantWise, ProximalNewton, QuasiNewton, TooLarge
from fastml._glm.scales import Columns, Penalty, Point, Scales
from fastml._glm.shard import Shard
from fastml._native.glm_algebra import dot
from fastml._runtime.types import Array

STEPS_PER_ITERATION = 25  # an iteration ends after so many, or when the curvature is measured again
TRIALS = 60  # per line search
SUFFICIENT = 1e-4  # of a step's promise
ROUNDING = 1e-13  # of the objective
IMBALANCE = 0.05  # of the l1 penalty: the largest slope at which a loss with kinks may stop
IDLE_STEPS = 8  # below rounding error and with no gain in stationarity, after which nothing more can be had
THINNING = 11  # a large problem starts from the solution on one row in so many. Few cycles are that long
COARSE_ROWS = 25  # per coefficient, at least
COARSE_ITERATIONS = 12
PACE_STEPS = 4  # over which the pace is judged
FIRST_GUESS = 4  # steps to go, before there is a pace


class Descent:
    """Steps on one shard, from `start` if that is better than the constant model."""

    def __init__(
        self, shard: Shard, columns: Columns, penalty: Penalty, start: Array | None, tol: float, gap: float
    ) -> None:
        self.shard, self.penalty, self.tol, self.gap = shard, penalty, tol, gap
        self.scales = Scales(shard, columns, penalty)
        self.method: Method = (ProximalNewton if penalty.l1 else QuasiNewton)(shard, self.scales)
        self.converged = self.stuck = False
        self.promises: list[float] = []
        self.least_slope, self.n_idle = math.inf, 0
        if start is None and (coarse := self._coarse(columns)):
            start = coarse.point.theta
            if type(coarse.method) is type(self.method) is QuasiNewton:
                self.method.inherit(coarse.method)
        self.point: Point = self._first_point(start)
        self._plan()

    def _coarse(self, columns: Columns) -> "Descent | None":
        """The problem on a sample, solved as far as the sample can tell."""
        shard = self.shard
        n_rows, size = shard.n_rows // THINNING, shard.n_outputs * (shard.n_features + 1)
        if n_rows < COARSE_ROWS * size or Costs(shard).reading < THINNING * STEP_OVERHEAD:
            return None
        try:
            coarse = Descent(
                shard.every(THINNING), columns, self.penalty, None, n_rows**-0.5, size / n_rows / 4
            )
        except ValueError:  # the sample misses every row with a count, say
            return None
        for _ in range(COARSE_ITERATIONS):
            if not coarse.finished:
                coarse.iterate()
        return coarse

    def _first_point(self, start: Array | None) -> Point:
        shard, scales = self.shard, self.scales
        constant = np.zeros((shard.n_outputs, shard.n_features + 1))
        constant[:, -1] = scales.constant * shard.intercept
        if start is not None:
            bar = scales.constant_loss if shard.intercept else shard.constant_model(constant[:, -1]).loss
            if (point := self.penalty.evaluate(shard, start)).objective <= bar:
                return point
            self.method = type(self.method)(shard, scales)
        return self.penalty.evaluate(shard, constant)

    @property
    def finished(self) -> bool:
        return self.converged or self.stuck

    def _promise(self, theta: Array) -> float:
        """The fall of the objective on the way to theta, to first order."""
        point = self.point
        return -dot(point.gradient, theta - point.theta) - self.penalty.growth(point.theta, theta)

    def _aim(self) -> float:
        self.direction = self.method.direction(self.point)
        if isinstance(self.method, OrthantWise):  # whose whole step may cross zeros, and promise nothing
            return 16 * self._promise(self.method.along(self.point, self.direction / 16))
        return self._promise(self.point.theta + self.direction)

    def _renew(self, n_left: float, force: bool = False) -> bool:
        try:
            return self.method.renew(self.point, n_left, force)
        except TooLarge:
            self.method = OrthantWise(self.shard, self.scales)
            return self.method.renew(self.point, n_left, force=True)

    def _steps_left(self, slope: float, goal: float) -> float:
        """At the recent pace. Promises fall as the square of slopes."""
        recent = self.promises[-1 - PACE_STEPS :]
        if len(recent) < 2:
            return FIRST_GUESS
        if not (0 < recent[-1] < recent[0] and goal > 0):
            return math.inf
        distance = max(math.log(recent[-1] / goal), 2 * math.log(slope / self.tol or 1))
        return distance * (len(recent) - 1) / math.log(recent[0] / recent[-1])

    def _plan(self) -> bool:
        """Finds that it has converged, or else the next direction. Returns whether the curvature is new."""
        slope, loss = self.scales.stationarity(self.point), self.scales.loss
        if self.scales.constant_loss - self.point.objective > loss / 4:  # so that little may be left
            penalised = self.penalty.l1 or self.penalty.l2  # or else there may be no optimum to approach
            negligible = self.tol ** (2 if penalised else 1) * loss
            loss = min(max(self.point.objective - self.shard.least_loss, negligible), loss)
        idle = self.promises and self.promises[-1] < self._noise() and slope > 0.9 * self.least_slope
        self.n_idle, self.least_slope = self.n_idle + 1 if idle else 0, min(slope, self.least_slope)
        stationary, goal = slope <= self.tol and self._balances_penalty(), self.gap * loss
        self.method.goal = goal
        if aimed := self.method.ready(stationary):
            self.promises.append(abs(self._aim()))
        settled = stationary and aimed and self.promises[-1] <= goal
        if self.n_idle >= IDLE_STEPS or (settled and not self.method.needs_confirming()):
            self.converged = True
            return False
        renewed = self._renew(0, force=True) if settled else self._renew(self._steps_left(slope, goal))
        if renewed or not aimed:
            self.promises[len(self.promises) - aimed :] = [abs(self._aim())]
            self.converged = stationary and self.promises[-1] <= goal
        return renewed

    def _balances_penalty(self) -> bool:
        """Where the curvature jumps, a step that promises little may end at a kink with much to gain beyond."""
        if not self.shard.loss.kinked:
            return True
        slopes = self.scales.steepest(self.point) * self.scales.spread
        return bool(np.abs(slopes).max() <= IMBALANCE * self.penalty.l1)

    def _noise(self) -> float:
        return ROUNDING * (abs(self.point.objective) + self.scales.curvature)

    def _search_line(self) -> bool:
        """Takes the longest trial step that gains enough. Gains below rounding error are judged by slopes."""
        old, length, n_passes = self.point, 1.0, 0
        for _ in range(TRIALS):
            theta = self.method.along(old, length * self.direction)
            promise = self._promise(theta)
            if not promise > 0:
                length /= 4
                continue
            new, n_passes = self.penalty.evaluate(self.shard, theta), n_passes + 1
            gain = old.objective - new.objective
            if abs(gain) <= self._noise():
                gain = promise - dot(new.gradient - old.gradient, theta - old.theta) / 2
            if gain >= SUFFICIENT * promise:
                self.point = new
                self.method.record(old, new, n_passes)
                return True
            length *= max(promise / (promise - gain) / 2, 0.1) if math.isfinite(gain) else 0.01
        self.point = self.penalty.evaluate(self.shard, old.theta)  # which restores the shard's curvatures
        return False

    def iterate(self) -> None:
        for _ in range(STEPS_PER_ITERATION):
            if not self._search_line():
                self._renew(math.inf, force=True)
                promise = abs(self._aim())
                if not self._search_line():
                    self.converged = promise <= self._noise()
                    self.stuck = not self.converged
                    return
            if self._plan() or self.converged:
                return


class Solver:
    """A Descent in coordinates that are safe from cancellation. Call `iterate` until it has `finished`."""

    @np.errstate(all="ignore")
    def __init__(self, shard: Shard, penalty: Penalty, start: Array | None, tol: float) -> None:
        columns, self.origin = Columns.of(shard), np.zeros(shard.n_features)
        if (far := columns.far()).any():
            self.origin = np.where(far, shard.typical_row(), 0)
            shard = shard.moved(self.origin)
            columns = Columns.of(shard)
        if start is not None:
            start = self._moved(start, self.origin)
            if len(start) > 1 and not penalty.l1:
                start -= start.mean(axis=0)
        self.descent = Descent(shard, columns, penalty, start, tol, tol / 10)

    @staticmethod
    def _moved(theta: Array, origin: Array) -> Array:
        theta = theta.copy()
        theta[:, -1] += (theta[:, :-1] * origin).sum(axis=1)
        return theta

    @np.errstate(all="ignore")  # a trial step may overflow, and is then refused
    def iterate(self) -> None:
        self.descent.iterate()

    @property
    def theta(self) -> Array:
        """For the caller's columns. The intercepts of several classes add up to 0."""
        theta = self._moved(self.descent.point.theta, -self.origin)
        if len(theta) > 1:
            theta[:, -1] -= theta[:, -1].mean()
        return theta
