"""Linear models fitted by stochastic gradient descent."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_expit
from sklearn.utils.metaestimators import available_if

from fastml._linear import LinearClassifier, LinearRegressor
from fastml._runtime.class_weights import CLASS_WEIGHT, check_labelled, given_class_weights
from fastml._runtime.estimator import fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.parameters import N_JOBS, Rule, one_of
from fastml._runtime.targets import check_target, check_weights, streamed_classes
from fastml._runtime.types import Array, Data, Matrix
from fastml.linear_model._logistic import probabilities
from fastml.linear_model._sgd_descent import LOSSES, REGRESSION_LOSSES, Problem, StochasticModel


def _next_rows(model: StochasticModel, X: Data) -> Matrix:
    return (predict_input if hasattr(model, "coef_") else fit_input)(model, X, sparse="csr", narrow=True)


class SGDClassifier(StochasticModel, LinearClassifier):
    """A linear classifier that learns from one row or one minibatch at a time, each class against the rest.

    It minimises mean(weight loss) + alpha penalty(w). The learning rates suit standardised features.

    Parameters
    ----------
    loss : str, default="hinge"
        "hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron", or a loss of `SGDRegressor`
        on targets of -1 and 1. The second and the third give probabilities.
    penalty : {"l2", "l1", "elasticnet"} or None, default="l2"
        The kind of penalty on the coefficients.
    alpha : float, default=1e-4
        The strength of the penalty. It also sets the "optimal" learning rate.
    l1_ratio : float, default=0.15
        The share of the l1 penalty in "elasticnet".
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is not penalised.
    max_iter : int, default=1000
        The most epochs of `fit`.
    tol : float or None, default=1e-3
        An epoch stalls unless it improves on the best by this much. None runs `max_iter` epochs.
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new order.
    verbose : int, default=0
        Whether to show progress.
    epsilon : float, default=0.1
        The error at which "huber" turns linear, or up to which the insensitive losses are 0.
    n_jobs : int or None, default=None
        The most threads, which share out the classes. None means every usable core.
    random_state : int, RandomState or None, default=None
        Seeds the order of the rows, and those held out.
    learning_rate : str, default="optimal"
        At update t, "optimal" is 1 / (alpha (t0 + t)), "invscaling" is eta0 / t^power_t, and "constant" is
        eta0. "adaptive" starts at eta0, and falls fivefold where the others would stop. "pa1" and "pa2" take
        passive-aggressive steps, with eta0 as their aggressiveness.
    eta0 : float, default=0.01
        The first learning rate, except under "optimal".
    power_t : float, default=0.5
        The power of the update count by which the "invscaling" rate falls.
    early_stopping : bool, default=False
        Whether epochs are judged by their score on held-out rows, in place of the objective.
    validation_fraction : float, default=0.1
        The share of the rows to hold out.
    n_iter_no_change : int, default=5
        The stalls in a row that end the fit.
    class_weight : dict, "balanced" or None, default=None
        A factor on the weight of each class's rows. Among more than two, it applies in its own machine.
    warm_start : bool, default=False
        Whether `fit` starts from the last coefficients. The learning rate starts afresh.
    average : bool or int, default=False
        Whether the result is the mean of all iterates, or the update from which it is.
    batch_size : int, default=1
        The rows whose mean gradient makes one update.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    n_iter_ : int
        The most epochs that any class took.
    t_ : float
        The number of the next update.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    _rules: ClassVar[dict[str, Rule]] = StochasticModel._rules | {
        "loss": one_of(*LOSSES),
        "n_jobs": N_JOBS,
        "class_weight": CLASS_WEIGHT,
    }
    _passive_loss = "hinge"
    class_weight: Any

    def __init__(
        self,
        loss: str = "hinge",
        *,
        penalty: str | None = "l2",
        alpha: float = 0.0001,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        n_jobs: int | None = None,
        random_state: Any = None,
        learning_rate: str = "optimal",
        eta0: float = 0.01,
        power_t: float = 0.5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
        average: bool | int = False,
        batch_size: int = 1,
    ) -> None:
        self._store(locals())

    def _coef(self, table: Array) -> Array:
        return table

    @staticmethod
    def _problem(X: Matrix, labels: Array, weights: Array | None, class_weights: Array) -> Problem:
        if (k := len(class_weights)) == 2:
            return Problem(X, labels.astype(np.float64), weights, np.ones(1), class_weights[np.newaxis])
        sides = np.column_stack([np.ones(k), class_weights])
        return Problem(X, labels.astype(np.float64), weights, np.arange(float(k)), sides)

    @fitting
    def fit(
        self,
        X: Data,
        y: Data,
        coef_init: Data = None,
        intercept_init: Data = None,
        sample_weight: Data = None,
    ) -> Self:
        """Fit to the rows X and their labels y, from the given coefficients or from 0."""
        X = fit_input(self, X, sparse="csr", narrow=True)
        self.classes_, labels, class_weights, weights = check_labelled(self, y, sample_weight, X.shape[0])
        problem = self._problem(X, labels, None if sample_weight is None else weights, class_weights)
        self._fit(problem, coef_init, intercept_init)
        return self

    @fitting
    def partial_fit(self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None) -> Self:
        """One epoch over these rows. The first call must name all the `classes`."""
        if self.class_weight == "balanced":
            raise ValueError("partial_fit cannot know the classes' sizes, so give class_weight as a dict.")
        X = _next_rows(self, X)
        self.classes_ = streamed_classes(self, classes)
        if len(self.classes_) < 2:
            raise ValueError("`classes` has only 1 class, and a classifier needs two.")
        y = check_target(self, y, X.shape[0])
        labels: Array = np.asarray(self.classes_.searchsorted(y))
        if (unknown := self.classes_.take(labels, mode="clip") != y).any():
            raise ValueError(f"y holds {y[unknown][0]!r}, which is not among the classes {self.classes_}.")
        class_weights = given_class_weights(self.class_weight, self.classes_)
        self._partial_fit(self._problem(X, labels, check_weights(sample_weight, len(y)), class_weights))
        return self

    def _has_probabilities(self) -> bool:
        if self.loss not in ("log_loss", "modified_huber"):
            raise AttributeError(
                f"loss={self.loss!r} gives no probabilities; 'log_loss' and 'modified_huber' do."
            )
        return True

    @available_if(_has_probabilities)
    def predict_proba(self, X: Data) -> Array:
        """The probability of each class for each row of X. Those of several machines are scaled to add up to 1."""
        scores = self.decision_function(X)
        if self.loss == "log_loss":
            return probabilities(scores if scores.ndim == 1 else log_expit(scores))
        shares = (np.column_stack([-scores, scores]) if scores.ndim == 1 else scores).clip(-1, 1) + 1
        shares[~shares.any(axis=1)] = 1
        return shares / shares.sum(axis=1, keepdims=True)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Data) -> Array:
        """The logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class SGDRegressor(StochasticModel, LinearRegressor):
    """A linear regression that learns from one row or one minibatch at a time.

    It minimises mean(weight loss) + alpha penalty(w). The learning rates suit standardised features.

    Parameters
    ----------
    loss : {"squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"}
        The default is "squared_error".
    learning_rate : str, default="invscaling"
        The schedule, as in `SGDClassifier`.
    power_t : float, default=0.25
        The power of the update count by which the "invscaling" rate falls.
    penalty, alpha, l1_ratio, fit_intercept, max_iter, tol, shuffle, verbose, epsilon, random_state, eta0
        As in `SGDClassifier`.
    early_stopping, validation_fraction, n_iter_no_change, warm_start, average, batch_size
        Likewise.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : ndarray of shape (1,)
    n_iter_ : int
    t_ : float
        The number of the next update.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    _rules: ClassVar[dict[str, Rule]] = StochasticModel._rules | {"loss": one_of(*REGRESSION_LOSSES)}
    _passive_loss = "epsilon_insensitive"

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 0.0001,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        random_state: Any = None,
        learning_rate: str = "invscaling",
        eta0: float = 0.01,
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = False,
        batch_size: int = 1,
    ) -> None:
        self._store(locals())

    def _coef(self, table: Array) -> Array:
        return table[0]

    def _problem(self, X: Matrix, y: Data, sample_weight: Data) -> Problem:
        targets = check_target(self, y, X.shape[0], numeric=True)
        return Problem(
            X, targets, check_weights(sample_weight, len(targets)), np.full(1, np.nan), np.ones((1, 2))
        )

    @fitting
    def fit(
        self,
        X: Data,
        y: Data,
        coef_init: Data = None,
        intercept_init: Data = None,
        sample_weight: Data = None,
    ) -> Self:
        """Fit to the rows X and their targets y, from the given coefficients or from 0."""
        X = fit_input(self, X, sparse="csr", narrow=True)
        self._fit(self._problem(X, y, sample_weight), coef_init, intercept_init)
        return self

    @fitting
    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """One epoch over these rows."""
        self._partial_fit(self._problem(_next_rows(self, X), y, sample_weight))
        return self

    def predict(self, X: Data) -> Array:
        """The fitted linear function at each row of X."""
        return self._scores(X).reshape(-1)
