"""The ways to choose the next step."""

import math
from abc import ABC, abstractmethod

import numpy as np

from fastml._glm.curvature import (
    ROWS_PER_COEFFICIENT,
    STEP_OVERHEAD,
    Costs,
    Detail,
    Diagonal,
    Inverse,
    measure,
)
from fastml._glm.scales import Point, Scales
from fastml._glm.shard import Shard
from fastml._native import lasso
from fastml._native.glm_algebra import dot, schur_complement, symmetric_product, two_loops
from fastml._runtime.types import Array

Pair = tuple[Array, Array, float]  # a step, the change of the gradient, and their dot product

MEMORY = 10  # steps that L-BFGS remembers
EAGERNESS = 1.5  # a Hessian may cost this many times the steps since the last
SAVING = 0.5  # the share of the remaining steps that it is expected to save
CONFIRMING = 0.25  # of the cost of all steps so far, which a Hessian may take to confirm convergence
LEAST_ENTRANTS = 100  # to the working set, which otherwise doubles
COLUMN_ENTRANTS = 3  # times as many, when they cost no Hessian
MOST_STEPS_PER_MODEL = 150  # a working set whose Hessian costs more is left to quasi-Newton steps
MODEL_SWEEPS = 100
EASY_PASSES = 10  # after which convergence is confirmed, and models on the columns are solved thoroughly
LOOSEST_MODEL = 0.03  # the tolerance of a model's lasso, which tightens as the steps gain less


class Method(ABC):
    def __init__(self, shard: Shard, scales: Scales) -> None:
        self.shard, self.scales, self.costs = shard, scales, Costs(shard)
        self.goal = 0.0  # a step that promises less is the last
        self.n_passes = self.renewed_at = 0
        self.price = math.inf  # of the whole Hessian in use, if there is one
        self.richness = 1.0  # of the Hessian's sample. It grows whenever the Hessian misleads

    @abstractmethod
    def renew(self, point: Point, n_left: float, force: bool = False) -> bool:
        """Measures the curvature again if that should pay, and says whether it did.

        `n_left` is the number of steps that remain at the present pace.
        """

    def needs_confirming(self) -> bool:
        """Whether the Hessian is old, and a new one cheap beside the work so far.

        Between nearly separable classes the curvature keeps falling, so an old Hessian promises too little.
        """
        budget = CONFIRMING * self.n_passes * self.costs.step if self.n_passes >= EASY_PASSES else 0
        return self.renewed_at < self.n_passes and self.price + STEP_OVERHEAD <= budget

    def ready(self, stationary: bool) -> bool:
        """Whether a direction is worth having before the choice to renew."""
        return True

    @abstractmethod
    def direction(self, point: Point) -> Array:
        """The step to the minimum of the method's model."""

    def along(self, point: Point, step: Array) -> Array:
        """The coefficients after a step."""
        return point.theta + step

    @abstractmethod
    def record(self, old: Point, new: Point, n_passes: int) -> None:
        """Learns from a step, and from how many trials it took."""


class QuasiNewton(Method):
    """L-BFGS from an approximate Hessian. Where that is cheap it is always fresh, and this is Newton's method.

    A better approximation is bought once the steps so far have cost a share of its price, so an easy problem
    never pays for it, and a hard one does not wait long.
    """

    details = tuple(Detail)

    def __init__(self, shard: Shard, scales: Scales) -> None:
        super().__init__(shard, scales)
        self.detail = Detail.DIAGONAL
        self.inverse: Inverse = Diagonal.of_constant_model(scales)
        self.gain = 1.0  # on the inverse
        self.pairs: list[Pair] = []

    def inherit(self, coarse: "QuasiNewton") -> None:
        """Begins with the curvature that was found on a sample of the rows."""
        if coarse.detail != Detail.DIAGONAL:
            self.detail, self.inverse = coarse.detail, coarse.inverse
            self.gain = coarse.shard.weight / self.shard.weight

    def _due(self, detail: Detail, cost: float, n_left: float) -> bool:
        if cost > SAVING * n_left * self.costs.step:
            return False
        if detail > self.detail:
            return cost <= EAGERNESS * (self.n_passes + 1) * self.costs.step
        age = self.n_passes - self.renewed_at
        if detail < Detail.FULL and 2 * age < self.n_passes + 2:  # these rely on a long memory of steps
            return False
        return cost <= EAGERNESS * age * self.costs.step

    def renew(self, point: Point, n_left: float, force: bool = False) -> bool:
        for detail in reversed(self.details[self.detail :]):
            cost, share = self.costs.of(detail, self.richness)
            if self._due(detail, cost, n_left) or (force and detail == self.detail):
                if force or detail > Detail.DIAGONAL:
                    self.pairs.clear()
                self.inverse, self.gain = abs, 1.0  # frees the old factors first
                self.inverse = measure(detail, share, self.shard, self.scales)
                self.detail, self.renewed_at = detail, self.n_passes
                self.price = cost if detail == Detail.FULL else math.inf
                return True
        return False

    def _solve(self, gradient: Array) -> Array:
        """Adding one vector to every class changes no probability, so steps are kept clear of that."""
        step = self.inverse(gradient)
        return step - step.sum(axis=0) / len(step) if len(step) > 1 else step

    def _quasi_newton(self, pairs: list[Pair], gradient: Array, solve: Inverse) -> Array:
        gain = self.gain
        if pairs:
            _, change, product = pairs[-1]
            gain = product / size if (size := dot(change, solve(change))) > 0 else gain
        return two_loops(pairs, -gradient, solve, gain)

    def direction(self, point: Point) -> Array:
        return self._quasi_newton(self.pairs, point.gradient, self._solve)

    def record(self, old: Point, new: Point, n_passes: int) -> None:
        self.n_passes += n_passes
        step, change = new.theta - old.theta, new.gradient - old.gradient
        if (product := dot(step, change)) > 0:
            self.pairs = [*self.pairs[1 - MEMORY :], (step, change, product)]
        if n_passes > 1 and self.detail == Detail.FULL:
            self.richness *= 1.5


class OrthantWise(QuasiNewton):
    """For an l1 penalty with a large support: L-BFGS on the free coefficients, none of which may change sign."""

    details = (Detail.DIAGONAL,)

    def direction(self, point: Point) -> Array:
        w, slopes = point.theta[:, :-1], self.scales.steepest(point)
        self.signs = np.sign(np.where(w == 0, -slopes, w))
        free = np.ones(point.theta.shape, bool)
        free[:, :-1] = self.signs != 0
        gradient = point.gradient.copy()
        gradient[:, :-1] += self.scales.penalty.l1 * self.signs
        masked = ((step * free, change * free) for step, change, _ in self.pairs)
        pairs = [(step, change, product) for step, change in masked if (product := dot(step, change)) > 0]
        assert isinstance(self.inverse, Diagonal)
        return self._quasi_newton(pairs, gradient * free, self.inverse.restricted(free[:, :-1]))

    def along(self, point: Point, step: Array) -> Array:
        theta = point.theta + step
        excess = np.where(theta[:, :-1] * self.signs < 0, theta[:, :-1], 0)
        theta[:, :-1] -= excess
        theta[:, -1] += (excess * self.scales.centre).sum(axis=1)
        return theta


class TooLarge(Exception):
    """The working set has outgrown its Hessian."""


def _strongest(positions: Array, pulls: Array, room: int) -> Array:
    if len(positions) <= room:
        return positions
    return positions[np.argpartition(-pulls.take(positions), room)[:room]]


class ProximalNewton(Method):
    """For an l1 penalty: a lasso on the quadratic model of a working set, less its intercepts.

    The working set holds the support, and the coefficients whose slopes most exceed the penalty. Where its
    columns are sparse enough, a direction is several such steps, on the columns themselves and with no Hessian.
    """

    def __init__(self, shard: Shard, scales: Scales) -> None:
        super().__init__(shard, scales)
        self.chosen = np.zeros((shard.n_outputs, shard.n_features), bool)
        self.gram: Array | None = None
        self.features: Array | None = None  # the working set, if it has no Hessian
        self.accuracy = LOOSEST_MODEL

    def ready(self, stationary: bool) -> bool:
        return stationary and self.gram is not None

    def renew(self, point: Point, n_left: float, force: bool = False) -> bool:
        scales, support = self.scales, point.theta[:, :-1] != 0
        pulls = np.where(support, 0, np.abs(scales.steepest(point)))
        ending = n_left < 2 and not (force or self.shard.loss.kinked)
        if self.gram is not None and ending and not pulls[~self.chosen].any():
            return False
        entrants, room = np.flatnonzero(pulls > 0), max(int(np.count_nonzero(support)), LEAST_ENTRANTS)
        reserves = _strongest(entrants, pulls, COLUMN_ENTRANTS * room)
        support.flat[_strongest(reserves, pulls, room)] = True
        size = int(np.count_nonzero(support)) + len(support)
        cost, share = self.costs.gram(size, 1, self.richness * ROWS_PER_COEFFICIENT * size)
        self.gram = self.features = None
        self.price, self.renewed_at = cost, self.n_passes
        if cost > STEP_OVERHEAD and self.costs.columns(np.flatnonzero(support)) < cost + self.costs.step:
            support.flat[reserves] = True
            self.features = np.flatnonzero(support)
            return True
        if cost > MOST_STEPS_PER_MODEL * self.costs.step:
            raise TooLarge
        self.chosen = support
        self._build(share)
        return True

    def _build(self, share: float) -> None:
        scales, chosen = self.scales, np.column_stack([self.chosen, np.ones(len(self.chosen), bool)])
        upper = self.shard.hessian(chosen, share, scales.centre, scales.spread)[0]
        columns = chosen.nonzero()[1]
        constant = columns == self.shard.n_features
        ends = constant.nonzero()[0][:, np.newaxis]
        kept = (~constant).nonzero()[0]
        every = np.arange(len(columns))
        border = upper[np.minimum(ends, every), np.maximum(ends, every)]
        corner = border[:, constant] + scales.ridge[-1] * np.eye(len(border))
        if len(border) > 1:  # moving all intercepts together changes nothing, so let it cost something
            corner += scales.curvature
        border = border.take(kept, axis=1)
        self.intercept_inverse = np.linalg.inv(corner)
        self.centres = self.intercept_inverse @ border
        self.gram = schur_complement(upper, kept, border, self.centres, scales.ridge[columns[kept]])

    def _column_direction(self, point: Point, features: Array) -> Array:
        step, moving = np.zeros_like(point.theta), np.append(features, -1)
        start = point.theta[0, moving]
        hard = self.n_passes >= EASY_PASSES
        step[0, moving] = self.shard.improve(features, start, *self.scales.penalty, self.goal, hard) - start
        return step

    def direction(self, point: Point) -> Array:
        if self.features is not None:
            return self._column_direction(point, self.features)
        assert self.gram is not None
        step, pushes = np.zeros_like(point.theta), point.gradient[:, -1]
        step[:, -1] = -self.intercept_inverse @ pushes
        if len(self.gram):
            w = point.theta[:, :-1][self.chosen]
            slopes = point.gradient[:, :-1][self.chosen] - pushes @ self.centres
            pulls = symmetric_product(self.gram, w) - slopes
            total = abs(dot(w, pulls - slopes)) + self.shard.weight  # stands in for the lasso's y'y
            path = lasso.Path(np.array([[self.scales.penalty.l1, 0]]), w, False, self.accuracy, MODEL_SWEEPS)
            lasso.gram_path(self.gram, pulls, total, path)
            step[:, :-1][self.chosen] = moves = path.coefs[0] - w
            step[:, -1] -= self.centres @ moves
        return step

    def record(self, old: Point, new: Point, n_passes: int) -> None:
        self.n_passes += n_passes
        self.accuracy = min(max((old.objective - new.objective) / self.scales.loss, 1e-13), LOOSEST_MODEL)
        self.richness *= 1.5 if n_passes > 1 else 1
