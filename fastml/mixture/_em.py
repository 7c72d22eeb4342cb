"""Expectation-maximisation, plain or variational.

An iteration is one pass over the rows (src/mixture/expectation.pyx), which gives the statistics of the
responsibilities, and then a step from those to new parameters. It stops when the bound moves by less than `tol`.
"""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastml._gaussian import FORMS, MATRIX_FORMS, Gaussians, Statistics, precisions_of
from fastml._runtime.counters import count
from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.memory import check_draw_count
from fastml._runtime.parameters import (
    BOOLEAN,
    RANDOM_STATE,
    VERBOSE,
    Rule,
    integer,
    one_of,
    real,
)
from fastml._runtime.progress import Progress, Reporting
from fastml._runtime.targets import check_weights
from fastml._runtime.types import Array, Data
from fastml.mixture._rows import TrainingRows

State = dict[str, Any]  # fitted attributes, by name


class Run(NamedTuple):
    state: State
    bounds: list[float]
    converged: bool

    @property
    def bound(self) -> float:
        return self.bounds[-1] if self.bounds else -math.inf


class Mixture(DensityMixin, Reporting, Estimator, ABC):
    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": integer(1, 2**31 - 1),
        "covariance_type": one_of(*FORMS),
        "tol": real(0),
        "reg_covar": real(0),
        "max_iter": integer(0),
        "n_init": integer(1),
        "init_params": one_of("kmeans", "k-means++", "random", "random_from_data"),
        "random_state": RANDOM_STATE,
        "warm_start": BOOLEAN,
        "verbose": VERBOSE,
        "verbose_interval": integer(1),
    }
    n_components: int
    covariance_type: str
    tol: float
    reg_covar: float
    max_iter: int
    n_init: int
    init_params: str
    random_state: Any
    warm_start: bool
    weights_: Array
    means_: Array
    covariances_: Array
    lower_bound_: float

    @abstractmethod
    def _prepare(self, rows: TrainingRows) -> State:
        """Checks the parameters that depend on the data. Returns the attributes given for the start."""

    @abstractmethod
    def _maximise(self, statistics: Statistics) -> State:
        """The M step."""

    @abstractmethod
    def _log_weights(self, state: Mapping[str, Any]) -> Array:
        """What the E step adds to each component's Gaussian log-density."""

    @abstractmethod
    def _bound(self, statistics: Statistics, state: State, total_weight: float) -> float:
        """The objective, after `statistics` have led to `state`."""

    def _gaussians_of(self, state: Mapping[str, Any]) -> Gaussians:
        with np.errstate(divide="ignore"):
            offsets = self._log_weights(state)
        return Gaussians(self.covariance_type, state["means_"], state["precisions_cholesky_"], offsets)

    @derived
    def _gaussians(self) -> Gaussians:
        return self._gaussians_of(vars(self))

    def _published(self, state: State) -> State:
        return state | {"precisions_": precisions_of(self.covariance_type, state["precisions_cholesky_"])}

    @fitting
    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Fit the mixture to the rows X. A weight counts as that many copies of its row."""
        resumes = self.warm_start and hasattr(self, "converged_")
        X = (predict_input if resumes else fit_input)(self, X)
        rows = TrainingRows(X, check_weights(sample_weight, len(X)), self.covariance_type, self.reg_covar)
        if rows.spans_less_than(math.sqrt(self.reg_covar)):
            message = f"reg_covar={self.reg_covar:g} exceeds every variance in X. Lower it, or scale X up."
            warnings.warn(message, stacklevel=3)
        return self._fit_rows(rows, len(X), resumes)

    def _fit_rows(self, rows: TrainingRows, n_given: int, resumes: bool) -> Self:
        if rows.n < self.n_components or n_given < 2:
            raise ValueError(
                f"n_components={self.n_components} needs at least {max(self.n_components, 2)} rows of positive "
                f"weight; got n_samples={rows.n}."
            )
        given = self._prepare(rows)
        progress = self._progress((1 if resumes else self.n_init) * self.max_iter, "iterations")
        best = self._resume(rows, progress) if resumes else self._best_start(rows, given, progress)
        if self.max_iter and not (best.converged or progress.stopped):
            message = (
                f"EM had not converged after max_iter={self.max_iter} iterations. Raise max_iter or tol."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        self.__dict__.update(self._published(best.state))
        self.converged_, self.n_iter_ = best.converged, len(best.bounds)
        self.lower_bound_, self.lower_bounds_ = best.bound, best.bounds
        return self

    def _resume(self, rows: TrainingRows, progress: Progress) -> Run:
        if len(self.means_) != self.n_components:
            raise ValueError(f"warm_start cannot change n_components from {len(self.means_)}.")
        state = {name: value for name, value in vars(self).items() if name.endswith("_")}
        return self._climb(rows, state, self.lower_bound_, progress)

    def _best_start(self, rows: TrainingRows, given: State, progress: Progress) -> Run:
        if given.keys() >= {"weights_", "means_", "covariances_"}:
            return self._climb(rows, given, -math.inf, progress)
        best, rng = None, check_random_state(self.random_state)
        for _ in range(self.n_init):
            state = self._maximise(rows.start(self.init_params, self.n_components, rng)) | given
            run = self._climb(rows, state, -math.inf, progress)
            best = run if best is None or run.bound > best.bound else best
            if progress.stopped:
                break
        assert best is not None
        return best

    def _climb(self, rows: TrainingRows, state: State, bound: float, progress: Progress) -> Run:
        bounds, converged, origins = list[float](), False, np.ascontiguousarray(state["means_"], np.float64)

        def attributes() -> State:
            return self._published(state)

        for _ in progress.count(self.max_iter):
            statistics = rows.expect(self._gaussians_of(state), origins)
            if not math.isfinite(statistics.log_likelihood):
                raise ValueError("The log-likelihood overflows float64. Scale X down, or raise reg_covar.")
            state, origins, previous = self._maximise(statistics), statistics.means, bound
            bounds.append(bound := self._bound(statistics, state, rows.total))
            converged = abs(bound - previous) < self.tol
            if progress.step(attributes, lower_bound=bound) or converged:
                break
        count("iterations", len(bounds))
        return Run(state, bounds, converged)

    def fit_predict(self, X: Data, y: Data = None, sample_weight: Data = None) -> Array:
        """Fit, and return each row's most probable component."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Data) -> Array:
        """Each row's most probable component."""
        X = predict_input(self, X)
        return self._gaussians.best(X)

    def predict_proba(self, X: Data) -> Array:
        """The probability that each component produced each row."""
        X = predict_input(self, X)
        return self._gaussians.responsibilities(X).astype(X.dtype, copy=False)

    def score_samples(self, X: Data) -> Array:
        """Each row's log-density."""
        X = predict_input(self, X)
        return self._gaussians.log_sum(X)

    def score(self, X: Data, y: Data = None, sample_weight: Data = None) -> float:
        """The mean log-density of the rows."""
        return self._mean_score(X, sample_weight)[0]

    def _mean_score(self, X: Data, sample_weight: Data) -> tuple[float, float]:
        """With the total weight."""
        scores = self.score_samples(X)
        if (weights := check_weights(sample_weight, len(scores))) is None:
            return float(scores.mean()), len(scores)
        return float(np.average(scores[weights > 0], weights=weights[weights > 0])), float(weights.sum())

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Random rows from the mixture, grouped by component, and their components."""
        check_is_fitted(self)
        d = self.means_.shape[1]
        check_draw_count("sample", n_samples, 16 * d)
        rng, form = check_random_state(self.random_state), self.covariance_type
        sizes = rng.multinomial(n_samples, self.weights_)
        X = rng.standard_normal((n_samples, d))
        roots = np.linalg.cholesky(self.covariances_) if form in MATRIX_FORMS else np.sqrt(self.covariances_)
        for c, rows in enumerate(np.split(X, sizes.cumsum()[:-1])):
            root = roots if form == "tied" else roots[c]
            rows[:] = self.means_[c] + (rows @ root.T if root.ndim == 2 else rows * root)
        return X, np.arange(len(sizes)).repeat(sizes)
