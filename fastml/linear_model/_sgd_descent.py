"""The driver of stochastic gradient descent, and all that its classifier and its regressor share."""

import math
import warnings
from abc import abstractmethod
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

from fastml._linear import LinearModel, SparseCoefficients
from fastml._loss import Formula
from fastml._native import sgd
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import BOOLEAN, NONE, RANDOM_STATE, VERBOSE, Rule, integer, one_of, real
from fastml._runtime.progress import UNWATCHED, Reporting
from fastml._runtime.seeds import seed_of
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml.linear_model._generalised import joined

SCHEDULES = ("constant", "optimal", "invscaling", "adaptive", "pa1", "pa2")
Outcome = IntEnum("Outcome", "RUNNING STOPPED OVERFLOWED", start=0)
SPARSE_INTERCEPT_RATE = 0.01  # the intercept is in every row, so beside rare features it would swing
DIVERGED = 100  # times the mean of y^2: a loss that no working descent ends with


class StepLoss(NamedTuple):
    formula: Formula
    margin: float | None = None  # None means `epsilon`
    stiffness: float = 0  # the second derivative, if it holds for errors of any size


REGRESSION_LOSSES = {
    "squared_error": StepLoss(Formula.SQUARED, stiffness=1),
    "huber": StepLoss(Formula.HUBER),
    "epsilon_insensitive": StepLoss(Formula.INSENSITIVE),
    "squared_epsilon_insensitive": StepLoss(Formula.SQUARED_INSENSITIVE, stiffness=2),
}
LOSSES = REGRESSION_LOSSES | {
    "hinge": StepLoss(Formula.HINGE, 1),
    "perceptron": StepLoss(Formula.HINGE, 0),
    "squared_hinge": StepLoss(Formula.SQUARED_HINGE, 1, stiffness=2),
    "modified_huber": StepLoss(Formula.MODIFIED_HUBER, 1),
    "log_loss": StepLoss(Formula.LOGISTIC),
}


class Problem(NamedTuple):
    X: Matrix
    targets: Array  # numbers, or positions among the classes
    weights: Array | None
    labels: Array  # per machine: its class, or NaN in a regression
    class_weights: Array  # [machine, whether a row is in its class]

    @property
    def classifies(self) -> bool:
        return not math.isnan(self.labels[0])


class StochasticModel(SparseCoefficients, Reporting, LinearModel):
    _rules: ClassVar[dict[str, Rule]] = {
        "penalty": one_of("l2", "l1", "elasticnet") | NONE,
        "alpha": real(0),
        "l1_ratio": real(0, 1, "[]") | NONE,
        "fit_intercept": BOOLEAN,
        "max_iter": integer(1),
        "tol": real(0) | NONE,
        "shuffle": BOOLEAN,
        "verbose": VERBOSE,
        "epsilon": real(0),
        "random_state": RANDOM_STATE,
        "learning_rate": one_of(*SCHEDULES),
        "eta0": real(0, ends="()"),
        "power_t": real(0),
        "early_stopping": BOOLEAN,
        "validation_fraction": real(0, 1, "()"),
        "n_iter_no_change": integer(1),
        "warm_start": BOOLEAN,
        "average": BOOLEAN | integer(1),
        "batch_size": integer(1),
    }
    _passive_loss: ClassVar[str]  # the one that the passive-aggressive steps are made for
    loss: str
    penalty: str | None
    alpha: float
    l1_ratio: float | None
    fit_intercept: bool
    max_iter: int
    tol: float | None
    shuffle: bool
    epsilon: float
    random_state: Any
    learning_rate: str
    eta0: float
    power_t: float
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    warm_start: bool
    average: bool | int
    batch_size: int
    t_: float
    _iterate: Array | None  # while `coef_` is an average: the last coefficients and intercepts

    @abstractmethod
    def _coef(self, table: Array) -> Array:
        """`coef_` from [machine, feature]."""

    def _settings(self, X: Matrix, n_training: int) -> dict[str, Any]:
        schedule, alpha, loss = self.learning_rate, float(self.alpha), LOSSES[self.loss]
        if schedule == "optimal" and alpha == 0:
            raise ValueError("learning_rate='optimal' divides by alpha, so alpha must be positive.")
        if schedule in ("pa1", "pa2") and self.loss != self._passive_loss:
            raise ValueError(
                f"learning_rate={schedule!r} needs loss={self._passive_loss!r}; got {self.loss!r}."
            )
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("penalty='elasticnet' needs an l1_ratio.")
        ratio = float(self.l1_ratio or 0) if self.penalty == "elasticnet" else float(self.penalty == "l1")
        strength = alpha if self.penalty else 0
        return {
            "formula": loss.formula,
            "parameter": self.epsilon if loss.margin is None else loss.margin,
            "stiffness": loss.stiffness,
            "schedule": SCHEDULES.index(schedule),
            "alpha": alpha,
            "l1": strength * ratio,
            "l2": strength * (1 - ratio),
            "eta0": alpha**-0.25 if schedule == "optimal" else self.eta0,
            "power_t": self.power_t,
            "intercept_rate": self.fit_intercept
            * (1.0 if isinstance(X, np.ndarray) else SPARSE_INTERCEPT_RATE),
            "average_from": float(self.average or math.inf),
            "batch_size": min(int(self.batch_size), n_training),
            "tol": -math.inf if self.tol is None else self.tol,
            "patience": int(self.n_iter_no_change),
            "shuffle": self.shuffle,
        }

    def _split(self, problem: Problem) -> tuple[Array, Array]:
        """The rows to learn from, and those held out."""
        rows = np.arange(len(problem.targets)) if problem.weights is None else np.flatnonzero(problem.weights)
        if not self.early_stopping:
            return rows, rows[:0]
        kind = StratifiedShuffleSplit if problem.classifies else ShuffleSplit
        splitter = kind(1, test_size=float(self.validation_fraction), random_state=self.random_state)
        training, held_out = next(splitter.split(rows, problem.targets[rows]))
        return rows[np.sort(training)], rows[np.sort(held_out)]

    def _seed(self) -> int:
        """It moves on with `t_`, so that each partial fit has an order of its own."""
        return (seed_of(self.random_state) + (int(self.t_) << 32)) * 0x9E3779B97F4A7C15 % 2**64

    def _fit(self, problem: Problem, coef_init: Data, intercept_init: Data) -> None:
        shape = len(problem.labels), problem.X.shape[1]
        require_memory(48 * shape[0] * shape[1], "The coefficients")
        warm = self.warm_start and hasattr(self, "coef_")
        if coef_init is None:
            coef_init = self.coef_ if warm else np.zeros(shape)
        if intercept_init is None:
            intercept_init = self.intercept_ if warm else np.zeros(shape[0])
        self.t_, self._iterate = 1.0, None
        self._descend(problem, joined(coef_init, intercept_init, shape), whole=True)

    def _partial_fit(self, problem: Problem) -> None:
        if self.early_stopping:
            raise ValueError("partial_fit makes one pass, so it needs early_stopping=False.")
        shape = len(problem.labels), problem.X.shape[1]
        require_memory(48 * shape[0] * shape[1], "The coefficients")
        if not hasattr(self, "coef_"):
            self.t_, self._iterate = 1.0, None
            self.coef_ = np.zeros(shape)
            self.intercept_ = np.zeros(shape[0])
        self._descend(problem, joined(self.coef_, self.intercept_, shape), whole=False)

    def _descend(self, problem: Problem, theta: Array, whole: bool) -> None:
        """A whole fit or one epoch, from theta, which is the average so far if there is one."""
        X, targets, weights, labels, class_weights = problem
        training, held_out = self._split(problem)
        settings, t = self._settings(X, len(training)), float(self.t_)
        n_threads = thread_count(getattr(self, "n_jobs", None))
        descent = sgd.Descent(
            X, targets, weights, training, held_out, settings, len(labels), t, self._seed(), n_threads
        )
        last = theta
        if self._iterate is not None:
            last = joined(self._iterate[:, :-1], self._iterate[:, -1], (len(labels), X.shape[1]))
        descent.start(last, theta, max(t - settings["average_from"], 0), labels, class_weights)
        updates = -(-len(training) // settings["batch_size"])

        def attributes() -> dict[str, Any]:
            n_iter, theta = max(epochs), descent.coefficients(True)
            fitted = {"coef_": self._coef(theta[:, :-1].copy()), "intercept_": theta[:, -1].copy()}
            iterate = descent.coefficients(False) if self.average else None
            return fitted | {"n_iter_": n_iter, "t_": t + n_iter * updates, "_iterate": iterate}

        n_epochs = int(self.max_iter) if whole else 1
        progress = self._progress(n_epochs, "epochs") if whole else UNWATCHED
        for _ in progress.count(n_epochs if progress.watched else 1):
            states, epochs, objectives, cuts = zip(
                *descent.run(1 if progress.watched else n_epochs), strict=True
            )
            if Outcome.OVERFLOWED in states:
                raise ValueError("The descent overflowed. Standardise X and y, or lower the learning rate.")
            if (
                progress.step(attributes, objective=sum(objectives) / len(labels))
                or Outcome.RUNNING not in states
            ):
                break
        count("sgd_steps", sum(epochs) * len(training))
        self.__dict__.update(attributes())
        if whole and not progress.stopped:
            unstable = 2 * max(cuts) > len(training)
            if settings["stiffness"] and settings["batch_size"] > 1:
                unstable |= max(objectives) > DIVERGED * _mean_square(problem)
            self._warn(unstable, Outcome.RUNNING in states)

    def _warn(self, unstable: bool, unfinished: bool) -> None:
        if unstable:
            fault = "took steps too long for this data. Standardise the features, or lower the learning rate."
        elif unfinished and self.tol is not None:
            fault = f"was still improving after max_iter={self.max_iter} epochs. Raise max_iter or tol."
        else:
            return
        warnings.warn(f"{type(self).__name__} {fault}", ConvergenceWarning, stacklevel=6)


def _mean_square(problem: Problem) -> float:
    squares = problem.class_weights.max() if problem.classifies else problem.targets**2
    return float(np.mean(squares if problem.weights is None else squares * problem.weights))
