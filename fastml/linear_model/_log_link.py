"""Poisson and Gamma regression."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import xlogy

from fastml._glm import Penalty
from fastml._loss import GammaLoss, Loss, PoissonLoss
from fastml._native.affine import Output
from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.estimator import fitting
from fastml._runtime.parameters import Rule, one_of, real
from fastml._runtime.scores import Regressor
from fastml._runtime.targets import check_target, check_weights
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data
from fastml.linear_model._generalised import GeneralisedLinearModel

SCORED_ROWS = 1 << 13  # at a time


class LogLinkRegressor(Regressor, GeneralisedLinearModel):
    _rules: ClassVar[dict[str, Rule]] = GeneralisedLinearModel._rules | {
        "alpha": real(0),
        "solver": one_of("lbfgs", "newton-cholesky"),
    }
    _cure = "Raise max_iter, tol or alpha."
    _loss: ClassVar[Loss]
    alpha: float

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        solver: str = "lbfgs",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    @abstractmethod
    def _check_range(self, y: Array) -> None:
        """Raises ValueError unless the distribution can give every y."""

    @abstractmethod
    def _half_deviances(self, y: Array, *raws: Array) -> list[Array]:
        """Of each row, for each of some predictions of the logarithm of its mean."""

    def _targets(self, y: Data, sample_weight: Data, n_rows: int) -> tuple[Array, Array | None]:
        y, weights = check_target(self, y, n_rows, numeric=True), check_weights(sample_weight, n_rows)
        self._check_range(y if weights is None else y[weights > 0])
        return y, weights

    def _attributes(self, theta: Array, n_iter: int) -> dict[str, Any]:
        return {"coef_": theta[0, :-1].copy(), "intercept_": theta[0, -1], "n_iter_": n_iter}

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit to the rows X and their targets y. A weight counts as that many repeats of its row."""
        X = self._rows(X)
        y, weights = self._targets(y, sample_weight, X.shape[0])
        if not (y if weights is None else y[weights > 0]).any():
            raise ValueError("Every y is 0, which no finite coefficients predict.")
        total = len(y) if weights is None else float(weights.sum())
        self._minimise(X, y, weights, self._loss, Penalty(0.0, float(self.alpha) * total))
        return self

    def predict(self, X: Data) -> Array:
        """The expected target of each row."""
        return self._scores(X, Output.EXPONENTIALS)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """D^2: the share of the deviance about the mean of y that the model explains."""
        raw = self._scores(X)
        y, weights = self._targets(y, sample_weight, len(raw))
        if weights is not None:
            y, raw, weights = y[weights > 0], raw[weights > 0], weights[weights > 0]
        constant = np.log(np.average(y, weights=weights) or 1)

        def totals(rows: slice) -> Array:
            deviances = self._half_deviances(y[rows], raw[rows], constant)
            return np.array([(each if weights is None else each * weights[rows]).sum() for each in deviances])

        left, baseline = np.sum(map_slices(totals, slices(len(y), 1, SCORED_ROWS), thread_count()), axis=0)
        return float(left == 0 if y.min() == y.max() else 1 - left / baseline)


class PoissonRegressor(LogLinkRegressor):
    """Regression of counts or rates, whose logarithm is linear and whose variance grows as their mean.

    It minimises half the mean Poisson deviance, plus alpha |w|^2 / 2.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the l2 penalty, which spares the intercept.
    fit_intercept : bool, default=True
        Whether to add a constant to the linear predictor.
    solver : {"lbfgs", "newton-cholesky"}, default="lbfgs"
        Has no effect: the method is chosen by its cost, and all reach the same optimum.
    max_iter : int, default=100
        The most iterations. Each is one Newton step, or up to 25 quasi-Newton steps.
    tol : float, default=1e-4
        The accuracy at which the solver stops. It does not depend on the units of X or y.
    warm_start : bool, default=False
        Whether to start from the last fit.
    verbose : int, default=0
        Whether to show progress.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    _loss = PoissonLoss()

    def _check_range(self, y: Array) -> None:
        if y.min() < 0:
            raise ValueError(f"PoissonRegressor needs a y with no negative value; got {y.min()}.")

    def _half_deviances(self, y: Array, *raws: Array) -> list[Array]:
        own = xlogy(y, y) - y
        return [own - y * raw + np.exp(raw) for raw in raws]


class GammaRegressor(LogLinkRegressor):
    """Regression of positive amounts, whose logarithm is linear and whose spread grows as their mean.

    It minimises half the mean Gamma deviance, plus alpha |w|^2 / 2.

    Parameters
    ----------
    alpha, fit_intercept, solver, max_iter, tol, warm_start, verbose
        As in `PoissonRegressor`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    _loss = GammaLoss()

    def _check_range(self, y: Array) -> None:
        if y.min() <= 0:
            raise ValueError(f"GammaRegressor needs a y with only positive values; got {y.min()}.")

    def _half_deviances(self, y: Array, *raws: Array) -> list[Array]:
        logs = np.log(y)
        return [np.expm1(excess := logs - raw) - excess for raw in raws]
