"""Linear support vector machines, solved in the space of the features."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._linear import LinearClassifier, LinearModel, LinearRegressor, SparseCoefficients
from fastml._runtime.class_weights import CLASS_WEIGHT, check_labelled
from fastml._runtime.estimator import fitting
from fastml._runtime.inputs import check_matrix, fit_input
from fastml._runtime.parameters import (
    BOOLEAN,
    RANDOM_STATE,
    VERBOSE,
    Rule,
    check_parameters,
    integer,
    one_of,
    real,
)
from fastml._runtime.progress import Reporting
from fastml._runtime.targets import check_target, check_weights, encode_labels
from fastml._runtime.types import Array, Data, Matrix
from fastml.svm._linear_solvers import LinearTask

POSITIVE = real(0, ends="()")


class LinearMachine(Reporting, LinearModel):
    """What LinearSVC and LinearSVR share."""

    _rules: ClassVar[dict[str, Rule]] = {
        "dual": BOOLEAN | one_of("auto"),
        "tol": POSITIVE,
        "C": POSITIVE,
        "fit_intercept": BOOLEAN,
        "intercept_scaling": POSITIVE,
        "verbose": VERBOSE,
        "random_state": RANDOM_STATE,
        "max_iter": integer(0),
    }
    tol: float
    C: float
    loss: str
    dual: bool | str
    fit_intercept: bool
    intercept_scaling: float
    random_state: Any
    max_iter: int

    def _task(self, X: Matrix) -> LinearTask:
        seed = (
            0 if self.random_state is None else int(check_random_state(self.random_state).randint(2**31 - 1))
        )
        bias = float(self.intercept_scaling) if self.fit_intercept else 0.0
        return LinearTask(X, bias, float(self.tol), min(int(self.max_iter), 2**60), seed, self._progress)

    def _set_model(self, weights: Array, iterations: Array) -> None:
        if not np.isfinite(weights).all():
            raise ValueError("The coefficients are not finite. Scale X, y and the weights, or lower C.")
        self.coef_ = weights[:, :-1].copy()
        self.intercept_ = self.intercept_scaling * weights[:, -1] if self.fit_intercept else 0.0
        self.n_iter_ = int(iterations.max() if iterations.min() >= 0 else self.max_iter)
        if iterations.min() < 0:
            message = f"{type(self).__name__} failed to converge in max_iter={self.max_iter} iterations."
            cure = "Scale the features, lower C, or increase the number of iterations."
            warnings.warn(f"{message} {cure}", ConvergenceWarning, stacklevel=4)


class LinearSVC(SparseCoefficients, LinearClassifier, LinearMachine):
    """Linear support vector classification, for many rows or many sparse features.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        "l1" gives sparse coefficients, and needs the squared hinge.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The cost of a margin below 1: the square of the shortfall, or the shortfall.
    dual : "auto" or bool, default="auto"
        Has no effect: the method is chosen by its cost, and all reach the same optimum.
    tol : float, default=1e-4
        The accuracy at which the solver stops.
    C : float, default=1.0
        The weight of the loss against the penalty.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        One machine per class, or one joint machine, whose loss and penalty are fixed.
    fit_intercept : bool, default=True
        Whether to add a constant to the scores.
    intercept_scaling : float, default=1
        The intercept is the weight of a constant feature of this value, so a larger one is penalised less.
    class_weight : dict, "balanced" or None, default=None
        A factor on C per class.
    verbose : int, default=0
        Whether to show the progress.
    random_state : int, RandomState or None, default=None
        Seeds the order of coordinate descent. None means a fixed order.
    max_iter : int, default=1000
        The most epochs and Newton steps, together, per machine.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,), or 0.0 without `fit_intercept`
    classes_ : ndarray of shape (n_classes,)
    n_iter_ : int
        The most iterations that any machine took.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    _rules: ClassVar[dict[str, Rule]] = LinearMachine._rules | {
        "penalty": one_of("l1", "l2"),
        "loss": one_of("hinge", "squared_hinge"),
        "multi_class": one_of("ovr", "crammer_singer"),
        "class_weight": CLASS_WEIGHT,
    }
    penalty: str
    multi_class: str

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit to the rows X and their labels y. A weight counts as that many repeats of its row."""
        if (self.multi_class, self.penalty, self.loss) == ("ovr", "l1", "hinge"):
            raise ValueError(
                f"Unsupported set of arguments: penalty='l1' with loss='hinge' (dual={self.dual!r}). "
                "Use loss='squared_hinge'."
            )
        X = fit_input(self, X, sparse="csr", narrow=True)
        self.classes_, labels, class_weights, weights = check_labelled(self, y, sample_weight, X.shape[0])
        task, k = self._task(X), len(self.classes_)
        own_costs = self.C * weights * class_weights[labels]

        def problem(machine: int) -> tuple[Array, Array]:
            """A class against the rest. Among more than two, only its own class weight applies."""
            inside = labels == (1 if k == 2 else machine)
            return np.where(inside, 1.0, -1.0), np.where(inside | (k == 2), own_costs, self.C * weights)

        if self.multi_class == "crammer_singer":
            w, iterations = task.joint(labels, own_costs, k)
            self._set_model(w[1:] - w[:1] if k == 2 else w, iterations)
        elif self.penalty == "l1":
            self._set_model(*task.sparse(problem, 1 if k == 2 else k))
        else:
            self._set_model(*task.margins(problem, 1 if k == 2 else k, self.loss == "squared_hinge", None))
        return self


class LinearSVR(LinearRegressor, LinearMachine):
    """Linear support vector regression, for many rows or many sparse features.

    Parameters
    ----------
    epsilon : float, default=0.0
        Errors up to this size cost nothing.
    tol : float, default=1e-4
        The accuracy at which the solver stops, relative to the spread of y.
    C : float, default=1.0
        The weight of the loss against the l2 penalty.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        The cost of an error beyond `epsilon`: the excess, or its square.
    fit_intercept, intercept_scaling, dual, verbose, random_state, max_iter
        As in `LinearSVC`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : ndarray of shape (1,), or 0.0 without `fit_intercept`
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    _rules: ClassVar[dict[str, Rule]] = LinearMachine._rules | {
        "epsilon": real(0),
        "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive"),
    }
    epsilon: float

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit to the rows X and their targets y. A weight counts as that many repeats of its row."""
        X = fit_input(self, X, sparse="csr", narrow=True)
        targets = check_target(self, y, X.shape[0], numeric=True)
        weights = check_weights(sample_weight, X.shape[0])
        costs = np.full(len(targets), float(self.C)) if weights is None else self.C * weights
        squared = self.loss == "squared_epsilon_insensitive"
        self._set_model(*self._task(X).margins(lambda _: (targets, costs), 1, squared, float(self.epsilon)))
        self.coef_ = self.coef_[0]
        return self


def l1_min_c(
    X: Data,
    y: Data,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:
    """The C up to which a classifier with the l1 penalty has only zero coefficients.

    Parameters
    ----------
    X, y
        The rows, dense or sparse, and their labels.
    loss : {"squared_hinge", "log"}, default="squared_hinge"
        That of `LinearSVC`, or that of `LogisticRegression`.
    fit_intercept, intercept_scaling
        As the classifier will have them.
    """
    check_parameters("l1_min_c", LinearMachine._rules | {"loss": one_of("squared_hinge", "log")}, locals())
    X = check_matrix(X, sparse="csr")
    classes, labels = encode_labels(check_target(LinearSVC(), y, X.shape[0]))
    steepest = 0.0  # slope of the loss at w = 0, up to a factor
    for label in range(len(classes) == 2, len(classes)):
        signs = np.where(labels == label, 1.0, -1.0)
        steepest = max(
            steepest, np.abs(signs @ X).max(), fit_intercept * intercept_scaling * abs(signs.sum())
        )
    if steepest == 0:
        raise ValueError("Ill-posed l1_min_c calculation: the coefficients are zero for any C on these data.")
    return float((0.5 if loss == "squared_hinge" else 2.0) / steepest)
