"""Kernel machines with one output: regression, and the estimation of a distribution's support."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin

from fastml._runtime.estimator import fitting
from fastml._runtime.parameters import Rule, real
from fastml._runtime.scores import Regressor
from fastml._runtime.targets import check_target, check_weights
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml.svm._expansion import evaluator
from fastml.svm._kernels import Gram
from fastml.svm._machine import NU, PENALTY, KernelMachine
from fastml.svm._training import Formulation, Task, train

PILOT_ROWS = 128  # whose kernel columns rank the rows for a one-class machine's starting point


class SingleMachine(KernelMachine):
    def _weighted_rows(self, X: Matrix, sample_weight: Data) -> tuple[Array, Array]:
        """The rows of positive weight, and their weights."""
        weights = check_weights(sample_weight, X.shape[0])
        weights = np.ones(X.shape[0]) if weights is None else weights
        return np.flatnonzero(weights), weights[weights > 0]

    def _train(self, X: Matrix, task: Task, gram: Gram, offset: float = 0.0) -> None:
        result = train(task, gram)
        coefficients = result.coefficients[0, 0].sum(axis=0, keepdims=True)
        self.n_support_ = np.array([np.count_nonzero(coefficients)], np.int32)
        self._set_model(X, gram, task.ids, coefficients, result.reports[0, 0]["intercept"] + offset)
        self._report(task, result)
        self.n_iter_, self.kkt_violation_ = self.n_iter_.item(), self.kkt_violation_.item()
        self.duality_gap_ = self.duality_gap_.item()

    def _values(self, X: Data) -> Array:
        X = self._queries(X)
        return self._expansion.values(X)[:, 0]


class KernelRegressor(Regressor, SingleMachine, ABC):
    C: float

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit to the rows X and their targets y. A weight counts as that many repeats of its row."""
        X = self._training_input(X)
        y = check_target(self, y, X.shape[0], numeric=True)
        ids, weights = self._weighted_rows(X, sample_weight)
        offset = float(y[ids].min() / 2 + y[ids].max() / 2)
        task = self._tube_task(ids, weights, self._previous_coefficients(1, ids, X.shape[0]))
        task.targets, task.path = y[ids] - offset, np.array([self.C], float)
        task.tol *= min(1.0, float(np.ptp(task.targets)) or 1.0)  # or tiny targets would all pass as fitted
        self._train(X, task, self._gram(X, ids, weights), offset)
        return self

    @abstractmethod
    def _tube_task(self, ids: Array, weights: Array, start: Array | None) -> Task: ...

    def predict(self, X: Data) -> Array:
        """The fitted value of each row."""
        return self._values(X)


class SVR(KernelRegressor):
    """Support vector regression: errors within epsilon are free, and larger ones cost C per unit.

    Parameters
    ----------
    C : float, default=1.0
        The cost of each unit by which a row lies outside the tube.
    epsilon : float, default=0.1
        The half-width of the tube, in the units of y.
    kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter, warm_start
        As in `SVC`. `tol` is in the units of y, or a share of y's range if that is below 1.

    Attributes
    ----------
    support_ : ndarray of shape (n_SV,)
        The positions in X of the support vectors.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
    dual_coef_ : ndarray or sparse matrix of shape (1, n_SV)
    intercept_, n_support_ : ndarray of shape (1,)
    coef_ : ndarray or sparse matrix of shape (1, n_features), with the linear kernel
    n_iter_ : int
    kkt_violation_, duality_gap_ : float
    fit_status_, shape_fit_, n_features_in_, feature_names_in_
        As in `SVC`.
    """

    _rules: ClassVar[dict[str, Rule]] = KernelMachine._rules | {"C": PENALTY, "epsilon": real(0)}
    _formulation = Formulation.EPSILON_SVR
    epsilon: float

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _tube_task(self, ids: Array, weights: Array, start: Array | None) -> Task:
        sides = [[(0, len(ids), 0), (0, 0, 0)]]
        return self._task(ids, weights, sides, epsilon=float(self.epsilon), start=start)


class NuSVR(KernelRegressor):
    """Support vector regression that finds the width of its tube.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this share of the weight lies outside the tube, and at least this share in support vectors.
    C : float, default=1.0
        The cost of each unit by which a row lies outside the tube.
    kernel, degree, gamma, coef0, shrinking, tol, cache_size, verbose, max_iter, warm_start
        As in `SVR`.

    Attributes
    ----------
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As in `SVR`.
    n_iter_, kkt_violation_, duality_gap_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        Likewise.
    """

    _rules: ClassVar[dict[str, Rule]] = KernelMachine._rules | {"C": PENALTY, "nu": NU}
    _formulation = Formulation.NU_SVR
    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _tube_task(self, ids: Array, weights: Array, start: Array | None) -> Task:
        """Each row has two variables: one pulls up, and one down."""
        sides = [[(0, len(ids), 0), (0, len(ids), 1)]]
        start = None if start is None else np.vstack([start.clip(min=0), start.clip(max=0)])
        return self._task(ids, weights, sides, nu=float(self.nu), start=start)


class OneClassSVM(OutlierMixin, SingleMachine):
    """Finds a region that holds most of the rows, to tell inliers from outliers.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this share of the weight lies outside, and at least this share in support vectors.
    kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter, warm_start
        As in `SVC`.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        The level of `score_samples` at the region's edge, which is `-intercept_`.
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As in `SVR`.
    n_iter_, kkt_violation_, duality_gap_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        Likewise.
    """

    _rules: ClassVar[dict[str, Rule]] = KernelMachine._rules | {"nu": NU}
    _formulation = Formulation.ONE_CLASS
    nu: float

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Fit to the rows X; y is not used. A weight counts as that many repeats of its row."""
        X = self._training_input(X)
        ids, weights = self._weighted_rows(X, sample_weight)
        start = self._previous_coefficients(1, ids, X.shape[0])
        task = self._task(ids, weights, [[(0, len(ids), 0), (0, 0, 0)]], nu=float(self.nu))
        gram = self._gram(X, ids, weights)
        largest_term = float(weights.max() * gram.magnitude[ids].max())
        task.tol *= min(1.0, largest_term or 1.0)
        task.start = self._outermost_rows(gram, ids, weights) if start is None else start
        self._train(X, task, gram)
        self.offset_ = -self.intercept_
        return self

    def _outermost_rows(self, gram: Gram, ids: Array, weights: Array) -> Array:
        """A starting point: the share nu of the rows that a sample finds least typical."""
        pilots = ids[:: -(-len(ids) // PILOT_ROWS)].copy()
        shape = 1, len(pilots)
        similarity = evaluator(pilots, np.ones(shape), np.zeros(shape, np.intp), np.zeros(1))
        order = np.argsort(similarity(gram.fast, len(gram.magnitude), thread_count())[ids, 0], kind="stable")
        start = np.zeros(len(ids))
        start[order] = np.diff(np.minimum(weights[order].cumsum(), self.nu * weights.sum()), prepend=0)
        return np.where(start > weights * (1 - 1e-9), weights, start)

    def decision_function(self, X: Data) -> Array:
        """Positive inside the region, and negative outside."""
        return self._values(X)

    def score_samples(self, X: Data) -> Array:
        """The decision function without its offset. Lower is more unusual."""
        return self._values(X) + self.offset_

    def predict(self, X: Data) -> Array:
        """1 for an inlier, and -1 for an outlier."""
        X = self._queries(X)
        return 1 - 2 * self._expansion.winners(X, 2)
