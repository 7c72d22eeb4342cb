"""Ridge regression and least-squares classification."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import is_multilabel

from fastml._least_squares.problem import Problem
from fastml._least_squares.solve import solve
from fastml._linear import LinearClassifier, LinearModel, LinearRegressor
from fastml._runtime.class_weights import CLASS_WEIGHT, checked_factors, class_factors
from fastml._runtime.estimator import fitting
from fastml._runtime.formats import dense
from fastml._runtime.inputs import fit_input
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    NONE,
    RANDOM_STATE,
    InvalidParameterError,
    Rule,
    integer,
    one_of,
    real,
)
from fastml._runtime.targets import check_target, check_weights, encode_labels
from fastml._runtime.types import Array, Data
from fastml.linear_model._least_squares import regression_problem, set_coefficients


def check_alphas(given: Any, name: str) -> Array:
    alphas = np.array(given, ndmin=1)
    numbers = alphas.dtype.kind in "fiub" and alphas.ndim == 1 and alphas.size
    if not (numbers and 0 <= alphas.min() <= alphas.max() < np.inf):
        raise InvalidParameterError(
            f"{name} must be one or more finite numbers, none negative; got {given!r}."
        )
    return alphas.astype(np.float64)


def set_ridge_coefficients(estimator: Any, coef: Array, intercept: Array, flat: bool) -> None:
    """As in scikit-learn, a single column of targets has a 1-D `coef_` too."""
    set_coefficients(estimator, coef, intercept, flat)
    if len(coef) == 1:
        estimator.coef_ = coef[0]


class SignClassifier(LinearClassifier):
    """Regresses on +1 for a row's class, or each of its labels, and -1 for the others."""

    class_weight: Any
    fit_intercept: bool
    _multilabel: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _problem(self, X: Data, y: Data, sample_weight: Data) -> tuple[Problem, Array]:
        """With the checked y."""
        X = fit_input(self, X, sparse="csr", narrow=True, in_place=True)
        n = X.shape[0]
        self._multilabel = not (type(y) is np.ndarray and y.ndim == 1) and y is not None and is_multilabel(y)
        y = check_target(self, dense(y), n, multi_output=self._multilabel)
        weights, factors = check_weights(sample_weight, n), None
        if self._multilabel:
            self.classes_, signs = np.arange(y.shape[1]), np.where(y > 0, 1.0, -1.0)
            if self.class_weight is not None:
                factors = checked_factors(compute_sample_weight(self.class_weight, y), self.class_weight)
        else:
            self.classes_, labels = encode_labels(y)
            k = len(self.classes_)
            require_memory(8 * n * k, f"The targets of {k:,} classes")
            signs = np.full((n, k if k > 2 else 1), -1.0)
            if k > 2:
                signs[np.arange(n), labels] = 1
            else:
                signs[:, 0] += 2 * labels
            if self.class_weight is not None:
                factors = class_factors(self.class_weight, self.classes_, np.bincount(labels, weights, k))[
                    labels
                ]
        if factors is not None:
            weights = check_weights(factors if weights is None else factors * weights, n)
        return Problem(X, np.ascontiguousarray(signs), weights, bool(self.fit_intercept)), y

    def predict(self, X: Data) -> Array:
        """The class with the highest score. After a multilabel fit, 1 for each label whose score is positive."""
        multilabel = self.__dict__.get("_multilabel")
        return (self._scores(X) > 0).astype(int) if multilabel else super().predict(X)


class RidgeModel(LinearModel):
    """What Ridge and RidgeClassifier share."""

    _rules: ClassVar[dict[str, Rule]] = {
        "alpha": real(0) | ARRAY_LIKE,
        "fit_intercept": BOOLEAN,
        "copy_X": BOOLEAN,
        "max_iter": integer(1) | NONE,
        "tol": real(0),
        "class_weight": CLASS_WEIGHT,
        "solver": one_of("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"),
        "positive": BOOLEAN,
        "random_state": RANDOM_STATE,
    }
    alpha: Any
    max_iter: int | None
    tol: float
    positive: bool

    def _fit(self, problem: Problem, flat: bool) -> Self:
        alphas, n_targets = check_alphas(self.alpha, "alpha"), problem.Y.shape[1]
        if len(alphas) not in (1, n_targets):
            raise ValueError(f"alpha has {len(alphas)} values, but there are {n_targets} targets.")
        alphas = alphas.repeat(n_targets // len(alphas))
        fit = solve(problem, alphas, positive=self.positive, tol=self.tol, max_iter=self.max_iter)
        set_ridge_coefficients(self, fit.coef, fit.intercept, flat)
        self.solver_ = fit.method
        self.n_iter_ = np.ones(1, int) if fit.iterations is None else fit.iterations
        return self


class Ridge(MultiOutputMixin, LinearRegressor, RidgeModel):
    """Least squares with the penalty alpha |coef|^2.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default=1.0
        The factor on the squared length of the coefficients.
    fit_intercept : bool, default=True
        The intercept is not penalised.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    max_iter : int or None, default=None
        See `tol`.
    tol : float, default=1e-4
        The most iterations, and the relative gradient at which they stop, on large sparse or very wide
        constrained problems. All others are solved directly.
    solver : str, default="auto"
        Any of scikit-learn's names. It has no effect: the method is chosen by cost and conditioning.
    positive : bool, default=False
        Whether the coefficients must be 0 or more.
    random_state : int, RandomState or None, default=None
        Has no effect: no solver is random.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    solver_ : {"cholesky", "svd", "sparse_cg", "nnls", "lbfgs"}
        The method that ran.
    n_iter_ : ndarray of int
        Iterations per target, or a single 1 for a direct solve.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fits one target, or one for each column of y."""
        return self._fit(*regression_problem(self, X, y, sample_weight))


class RidgeClassifier(SignClassifier, RidgeModel):
    """Least-squares classification: ridge regression on targets of +1 and -1, for all classes in one pass.

    Parameters
    ----------
    alpha, fit_intercept, copy_X, max_iter, tol, solver, positive, random_state
        As for `Ridge`.
    class_weight : dict, "balanced" or None, default=None
        A factor on the weights of each class's rows.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) for two classes, else (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,), or 0.0 without `fit_intercept`
    classes_ : ndarray of shape (n_classes,)
    solver_, n_iter_, n_features_in_, feature_names_in_
        As for `Ridge`.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        class_weight: Any = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """y holds a class per row, or a 0/1 column per label."""
        return self._fit(self._problem(X, y, sample_weight)[0], flat=False)
