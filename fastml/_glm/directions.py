"""The ways to choose the next step."""

from abc import ABC, abstractmethod

import numpy as np

from fastml._glm.curvature import ROWS_PER_COEFFICIENT, Costs, Detail, Diagonal, Inverse, measure
from fastml._glm.scales import Point, Scales
from fastml._glm.shard import Shard
from fastml._native import glm, lasso
from fastml._runtime.types import Array

MEMORY = 12  # steps that L-BFGS remembers
BRISK = 0.03  # while each step promises less than this share of the last, the Hessian is good enough
EAGERNESS = 3  # a Hessian may cost this many times the steps since the last
LEAST_ENTRANTS = 100  # to the working set, which otherwise doubles
MOST_STEPS_PER_MODEL = 150  # a working set whose Hessian costs more is left to quasi-Newton steps
MODEL_SWEEPS = 100


class Method(ABC):
    def __init__(self, shard: Shard, scales: Scales) -> None:
        self.shard, self.scales, self.costs = shard, scales, Costs(shard)
        self.richness = 1.0  # of the Hessian's sample. It grows whenever the Hessian misleads

    @abstractmethod
    def renew(self, point: Point, rate: float, force: bool = False) -> bool:
        """Measures the curvature again if that should pay, and says whether it did.

        `rate` is the last step's promise as a share of the one before.
        """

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
        self.pairs: list[tuple[Array, Array, float]] = []
        self.n_passes = self.renewed_at = 0

    def inherit(self, coarse: "QuasiNewton") -> None:
        """Begins with the curvature that was found on a sample of the rows."""
        if coarse.detail != Detail.DIAGONAL:
            self.detail, self.inverse = coarse.detail, coarse.inverse
            self.gain = coarse.shard.weight / self.shard.weight

    def _due(self, detail: Detail, cost: float) -> bool:
        if detail > self.detail:
            return cost <= EAGERNESS * (self.n_passes + 1) * self.costs.step
        age = self.n_passes - self.renewed_at
        if detail < Detail.FULL and 2 * age < self.n_passes + 2:  # these rely on a long memory of steps
            return False
        return cost <= EAGERNESS * age * self.costs.step

    def renew(self, point: Point, rate: float, force: bool = False) -> bool:
        if rate < BRISK and not force:
            return False
        for detail in reversed(self.details[self.detail :]):
            cost, share = self.costs.of(detail, self.richness)
            if self._due(detail, cost) or (force and detail == self.detail):
                if force or detail > Detail.DIAGONAL:
                    self.pairs.clear()
                self.inverse, self.gain = abs, 1.0  # frees the old factors first
                self.inverse = measure(detail, share, self.shard, self.scales)
                self.detail, self.renewed_at = detail, self.n_passes
                return True
        return False

    def _solve(self, gradient: Array) -> Array:
        """Adding one vector to every class changes no probability, so steps are kept clear of that."""
        step = self.inverse(gradient)
        return step - step.sum(axis=0) / len(step) if len(step) > 1 else step

    def _quasi_newton(self, gradient: Array, solve: Inverse) -> Array:
        gain = self.gain
        if self.pairs:
            _, change, product = self.pairs[-1]
            gain = product / size if (size := glm.dot(change, solve(change))) > 0 else gain
        return -glm.two_loops(self.pairs, gradient, lambda vector: gain * solve(vector))

    def direction(self, point: Point) -> Array:
        return self._quasi_newton(point.gradient, self._solve)

    def record(self, old: Point, new: Point, n_passes: int) -> None:
        self.n_passes += n_passes
        step, change = new.theta - old.theta, new.gradient - old.gradient
        if (product := glm.dot(step, change)) > 0:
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
        remembered, diagonal = self.pairs, self.inverse
        assert isinstance(diagonal, Diagonal)
        masked = ((step * free, change * free) for step, change, _ in remembered)
        self.pairs = [
            (step, change, product) for step, change in masked if (product := glm.dot(step, change)) > 0
        ]
        direction = self._quasi_newton(gradient * free, lambda vector: diagonal(vector, free[:, :-1]))
        self.pairs = remembered
        return direction

    def along(self, point: Point, step: Array) -> Array:
        theta = point.theta + step
        excess = np.where(theta[:, :-1] * self.signs < 0, theta[:, :-1], 0)
        theta[:, :-1] -= excess
        theta[:, -1] += (excess * self.scales.centre).sum(axis=1)
        return theta


class TooLarge(Exception):
    """The working set has outgrown its Hessian."""


class ProximalNewton(Method):
    """For an l1 penalty: a lasso on the quadratic model of a working set, less its intercepts.

    The working set holds the support, and the coefficients whose slopes most exceed the penalty.
    """

    def __init__(self, shard: Shard, scales: Scales) -> None:
        super().__init__(shard, scales)
        self.chosen = np.zeros((shard.n_outputs, shard.n_features), bool)
        self.gram: Array | None = None
        self.accuracy = 1e-4

    def renew(self, point: Point, rate: float, force: bool = False) -> bool:
        scales, support = self.scales, point.theta[:, :-1] != 0
        pulls = np.where(support, 0, np.abs(scales.steepest(point)) / scales.spread)
        if self.gram is not None and rate < BRISK and not force and not pulls[~self.chosen].any():
            return False
        entrants = np.flatnonzero(pulls)
        if len(entrants) > (room := max(int(support.sum()), LEAST_ENTRANTS)):
            entrants = entrants[np.argpartition(-pulls.flat[entrants], room)[:room]]
        support.flat[entrants] = True
        size = int(support.sum()) + len(support)
        cost, share = self.costs.gram(size, 1, self.richness * ROWS_PER_COEFFICIENT * size)
        if cost > MOST_STEPS_PER_MODEL * self.costs.step:
            raise TooLarge
        self.chosen = support
        self._build(size, share)
        return True

    def _build(self, size: int, share: float) -> None:
        scales, chosen = self.scales, np.column_stack([self.chosen, np.ones(len(self.chosen), bool)])
        upper = np.triu(self.shard.hessian(chosen, share, scales.centre, scales.spread)[0, :size, :size])
        columns = chosen.nonzero()[1]
        hessian = upper + upper.T
        hessian.flat[:: size + 1] = upper.diagonal() + scales.ridge[columns]
        constant = columns == self.shard.n_features
        border = hessian[constant]
        self.intercept_inverse = np.linalg.inv(border[:, constant] + scales.curvature * (len(border) > 1))
        self.centres = self.intercept_inverse @ border[:, ~constant]
        self.gram = np.ascontiguousarray(hessian[~constant][:, ~constant])
        self.gram -= np.einsum("ka,kb->ab", border[:, ~constant], self.centres)
        self.gram.flat[:: len(self.gram) + 1] = np.maximum(
            self.gram.diagonal(), scales.ridge[columns[~constant]]
        )

    def direction(self, point: Point) -> Array:
        assert self.gram is not None
        step, pushes = np.zeros_like(point.theta), point.gradient[:, -1]
        step[:, -1] = -self.intercept_inverse @ pushes
        if len(self.gram):
            w = point.theta[:, :-1][self.chosen]
            slopes = point.gradient[:, :-1][self.chosen] - pushes @ self.centres
            pulls = np.einsum("ab,b->a", self.gram, w) - slopes
            total = abs(glm.dot(w, pulls - slopes)) + self.shard.weight  # stands in for the lasso's y'y
            best, penalties = np.zeros((1, len(w))), np.array([[self.scales.penalty.l1, 0]])
            path = lasso.Path(penalties, w, best, np.empty((1, 3)), False, self.accuracy, MODEL_SWEEPS)
            lasso.gram_path(self.gram, pulls, total, path)
            step[:, :-1][self.chosen] = best[0] - w
            step[:, -1] -= self.centres @ (best[0] - w)
        return step

    def record(self, old: Point, new: Point, n_passes: int) -> None:
        self.accuracy = min(max((old.objective - new.objective) / self.scales.loss / 10, 1e-13), 1e-4)
        self.richness *= 1.5 if n_passes > 1 else 1
