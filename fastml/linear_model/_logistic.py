"""Logistic regression, binary and multinomial."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_expit, log_softmax

from fastml._glm import Penalty
from fastml._linear import LinearClassifier, SparseCoefficients
from fastml._loss import log_loss
from fastml._native import losses, posteriors
from fastml._runtime.class_weights import CLASS_WEIGHT, check_labelled
from fastml._runtime.estimator import fitting
from fastml._runtime.parameters import BOOLEAN, N_JOBS, NONE, RANDOM_STATE, Rule, one_of, real
from fastml._runtime.threads import thread_count, thread_limit
from fastml._runtime.types import Array, Data
from fastml.linear_model._generalised import GeneralisedLinearModel


def probabilities(scores: Array) -> Array:
    """The softmax of each row of scores, which it may overwrite; or two classes' from one column of log-odds."""
    table = np.ascontiguousarray(scores.reshape(len(scores), -1), np.float64)
    if table.shape[1] == 1:
        table = losses.probabilities(table.reshape(-1), thread_count())
    else:
        posteriors.normalise(table, False, thread_count())
    return table.astype(scores.dtype, copy=False)


class LogisticRegression(SparseCoefficients, LinearClassifier, GeneralisedLinearModel):
    """Class probabilities from linear log-odds: logistic for two classes, and softmax for more.

    It minimises C sum(weight log-loss) + l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2. The columns need no
    scaling for the solver's sake.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet"} or None, optional
        If given, "l2" and "l1" override `l1_ratio`, and None removes the penalty.
    C : float, default=1.0
        The weight of the loss against the penalty. Infinity removes the penalty.
    l1_ratio : float, default=0.0
        The share of the l1 penalty, which makes coefficients exactly 0.
    tol : float, default=1e-4
        The accuracy at which the solver stops. It does not depend on the origin or the units of X.
    fit_intercept : bool, default=True
        The intercept is never penalised.
    class_weight : dict, "balanced" or None, default=None
        A factor on the weight of each class's rows.
    solver, dual, intercept_scaling, random_state
        Have no effect: the method is chosen by its cost, and is not random.
    max_iter : int, default=100
        The most iterations. Each is one Newton step, or up to 25 quasi-Newton steps.
    verbose : int, default=0
        Whether to show progress.
    warm_start : bool, default=False
        Whether to start from the last fit.
    n_jobs : int or None, default=None
        The most threads of a fit. None means every usable core.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    n_iter_ : ndarray of shape (1,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    _rules: ClassVar[dict[str, Rule]] = GeneralisedLinearModel._rules | {
        "penalty": one_of("l1", "l2", "elasticnet", "deprecated") | NONE,
        "C": real(0, ends="(]"),
        "l1_ratio": real(0, 1, "[]") | NONE,
        "dual": BOOLEAN,
        "intercept_scaling": real(0, ends="()"),
        "class_weight": CLASS_WEIGHT,
        "random_state": RANDOM_STATE,
        "solver": one_of("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"),
        "n_jobs": N_JOBS,
    }
    _cure = "Raise max_iter or tol, or lower C."
    penalty: str | None
    C: float
    l1_ratio: float | None
    class_weight: Any
    n_jobs: int | None

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _penalty(self) -> Penalty:
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("penalty='elasticnet' needs an l1_ratio.")
        if self.penalty is None:
            if self.C not in (1, np.inf):
                warnings.warn(f"penalty=None overrides C={self.C}.", stacklevel=4)
            return Penalty(0.0, 0.0)
        ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty, float(self.l1_ratio or 0))
        if self.l1_ratio and self.l1_ratio != ratio:
            warnings.warn(f"penalty={self.penalty!r} overrides l1_ratio={self.l1_ratio}.", stacklevel=4)
        return Penalty(ratio / float(self.C), (1 - ratio) / float(self.C))

    def _attributes(self, theta: Array, n_iter: int) -> dict[str, Any]:
        n_iters = np.array([n_iter], np.int32)
        return {"coef_": theta[:, :-1].copy(), "intercept_": theta[:, -1].copy(), "n_iter_": n_iters}

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit to the rows X and their labels y. A weight counts as that many repeats of its row."""
        penalty = self._penalty()
        with thread_limit(thread_count(self.n_jobs)):
            X = self._rows(X)
            self.classes_, labels, class_weights, given = check_labelled(self, y, sample_weight, X.shape[0])
            weights = (
                None if sample_weight is None and self.class_weight is None else given * class_weights[labels]
            )
            self._minimise(X, labels.astype(np.float64), weights, log_loss(len(self.classes_)), penalty)
        return self

    def predict_proba(self, X: Data) -> Array:
        """The probability of each class, in the order of `classes_`, for each row of X."""
        return probabilities(self._scores(X))

    def predict_log_proba(self, X: Data) -> Array:
        """The logarithms of `predict_proba`, which stay finite where it rounds to 0."""
        scores = self.decision_function(X)
        return (
            log_expit(np.column_stack([-scores, scores])) if scores.ndim == 1 else log_softmax(scores, axis=1)
        )
