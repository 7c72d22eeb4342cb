"""Each loss: its compiled formula, its link, the targets it takes, and the constant that minimises it.

A model's raw predictions are an (outputs, rows) array, and `mean` maps them to the scale of the target.
Class labels are passed as floats 0, 1, ...
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from fastml._loss.quantiles import weighted_quantiles
from fastml._native import losses
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array

Formula = IntEnum(
    "Formula",
    "SQUARED ABSOLUTE PINBALL HUBER POISSON GAMMA LOGISTIC EXPONENTIAL MULTINOMIAL "
    "HINGE SQUARED_HINGE MODIFIED_HUBER INSENSITIVE SQUARED_INSENSITIVE",
    start=0,
)
_EPS = np.finfo(np.float64).eps
SAFE_STEP = 3.0  # in log-odds or log-means: a move this short is never cut


class Totals(NamedTuple):
    """Weighted sums over the rows."""

    loss: float
    absolute_gradients: Array  # per output
    hessians: Array


class Loss:
    """A loss with the identity link, unless a subclass says otherwise."""

    formula: ClassVar[Formula]
    logarithmic: ClassVar[bool] = False  # whether raw predictions are logarithms
    kinked: ClassVar[bool] = False  # whether the curvature jumps
    n_outputs = 1

    @property
    def parameter(self) -> float:
        return 0.0

    def evaluate(
        self,
        y: Array,
        raw: Array,
        weights: Array | None = None,
        derivatives: Array | None = None,
    ) -> Totals:
        """Sums over the rows, with the same bits for any number of threads.

        `derivatives`, (outputs, rows, 2) in any layout, receives each row's weighted gradient and hessian.
        """
        shape = (self.n_outputs, len(y))
        if raw.shape != shape or (weights is not None and len(weights) != len(y)):
            raise ValueError(f"The loss needs raw predictions of shape {shape}, and one weight per row.")
        if derivatives is not None and derivatives.shape != (*shape, 2):
            raise ValueError(f"The derivatives must have shape {(*shape, 2)}.")
        if raw.strides[1] != raw.itemsize:
            raw = np.ascontiguousarray(raw)
        sums = losses.evaluate(self.formula, self.parameter, y, raw, weights, derivatives, thread_count())
        return Totals(float(sums[0]), sums[1::2], sums[2::2])

    def trusted(self, steps: Array, learning_rate: float) -> Array:
        """Newton steps, cut where `learning_rate` times them would overshoot by far.

        On a logarithmic scale the curvature can grow e-fold per unit, and then a Newton step s is worth only
        log(1 + s). A rare class has steps in the thousands, which would make the fit diverge.
        """
        if not self.logarithmic or learning_rate == 0:
            return steps
        limits = np.maximum(np.log1p(np.abs(steps)), SAFE_STEP) / learning_rate
        return np.minimum(np.maximum(steps, -limits), limits)

    def check_target(self, y: Array) -> None:
        """Raises ValueError if the loss is not defined for y."""

    def link(self, mean: Array) -> Array:
        """Raw predictions from the means or probabilities of `mean`."""
        return mean[np.newaxis]

    def mean(self, raw: Array) -> Array:
        """Expected targets (rows,), or class probabilities (rows, classes)."""
        return raw[0]

    def best_constant(self, y: Array, weights: Array | None) -> Array:
        """The raw prediction, one per output, of least loss."""
        first = np.average(y, weights=weights)
        return self.link(np.array([first + np.average(y - first, weights=weights)]))[:, 0]


class SquaredError(Loss):
    """(y - r)^2 / 2."""

    formula = Formula.SQUARED


class RobustLoss(Loss):
    """A function of the residual that grows linearly, and is minimised near a quantile."""

    quantile = 0.5

    def best_shift(self, residuals: Array, weights: Array | None, average: bool = True) -> float:
        """What to add to the predictions of these rows. `average` is that of weighted_quantiles."""
        return float(weighted_quantiles(residuals, weights, self.quantile, average))

    def best_constant(self, y: Array, weights: Array | None) -> Array:
        return weighted_quantiles(y, weights, [self.quantile])


class AbsoluteError(RobustLoss):
    """|y - r|."""

    formula = Formula.ABSOLUTE


@dataclass
class PinballLoss(RobustLoss):
    """quantile (y - r) where y >= r, and (1 - quantile) (r - y) elsewhere."""

    formula = Formula.PINBALL
    quantile: float = 0.5

    @property
    def parameter(self) -> float:
        return self.quantile


@dataclass
class HuberLoss(RobustLoss):
    """Squared up to a residual of `delta`, and linear beyond. Its best constant is taken to be the median."""

    formula = Formula.HUBER
    delta: float = 1.0

    @property
    def parameter(self) -> float:
        return self.delta

    def best_shift(self, residuals: Array, weights: Array | None, average: bool = True) -> float:
        """One step from the median, as in Friedman (2001), algorithm 4."""
        median = super().best_shift(residuals, weights, average)
        return median + float(np.average((residuals - median).clip(-self.delta, self.delta), weights=weights))


class LogLinkLoss(Loss):
    """A loss whose raw prediction is the logarithm of the mean."""

    logarithmic = True

    def link(self, mean: Array) -> Array:
        return np.log(mean)[np.newaxis]

    def mean(self, raw: Array) -> Array:
        return np.exp(raw[0])


class PoissonLoss(LogLinkLoss):
    """e^r - y r."""

    formula = Formula.POISSON

    def check_target(self, y: Array) -> None:
        if y.min() < 0 or not y.any():
            raise ValueError("loss='poisson' needs a y with no negative value and at least one positive.")


class GammaLoss(LogLinkLoss):
    """r + y e^-r."""

    formula = Formula.GAMMA

    def check_target(self, y: Array) -> None:
        if y.min() <= 0:
            raise ValueError("loss='gamma' requires strictly positive y.")


class ClassLoss(Loss):
    """A loss of class labels."""

    logarithmic = True

    def best_constant(self, y: Array, weights: Array | None) -> Array:
        totals = np.bincount(y.astype(np.intp), weights, max(self.n_outputs, 2))
        return self.link((totals / totals.sum())[np.newaxis])[:, 0]

    def labels(self, raw: Array) -> Array:
        """The likeliest class of each row."""
        return (raw[0] > 0).astype(np.intp) if self.n_outputs == 1 else raw.argmax(axis=0)


class LogisticLoss(ClassLoss):
    """log(1 + e^r) - y r, where r is the log-odds of class 1."""

    formula = Formula.LOGISTIC
    log_odds_per_unit = 1

    def link(self, mean: Array) -> Array:
        return logit(mean[:, 1].clip(_EPS, 1 - _EPS))[np.newaxis] / self.log_odds_per_unit

    def mean(self, raw: Array) -> Array:
        return expit(np.multiply.outer(raw[0], [-self.log_odds_per_unit, self.log_odds_per_unit]))


class ExponentialLoss(LogisticLoss):
    """e^-r for class 1 and e^r for class 0, where r is half the log-odds."""

    formula = Formula.EXPONENTIAL
    log_odds_per_unit = 2


class SquaredHingeLoss(ClassLoss):
    """max(0, 1 - r)^2 for class 1, and max(0, 1 + r)^2 for class 0."""

    formula = Formula.SQUARED_HINGE
    logarithmic = False
    kinked = True

    def link(self, mean: Array) -> Array:
        """It stays inside the margins, so that even a single class has some curvature."""
        return (mean[:, 1] - mean[:, 0]).clip(-0.999, 0.999)[np.newaxis]


@dataclass
class MultinomialLoss(ClassLoss):
    """log-sum-exp(r) - r[y], with one output per class. Its hessians are the diagonal ones."""

    formula = Formula.MULTINOMIAL
    n_outputs: int = 3

    def link(self, mean: Array) -> Array:
        logs = np.log(mean.clip(_EPS, 1 - _EPS)).T
        return logs - logs.mean(axis=0)

    def mean(self, raw: Array) -> Array:
        return softmax(np.ascontiguousarray(raw.T), axis=1)


def log_loss(n_classes: int) -> ClassLoss:
    return MultinomialLoss(n_classes) if n_classes > 2 else LogisticLoss()
