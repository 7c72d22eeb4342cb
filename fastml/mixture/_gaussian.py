"""The maximum-likelihood Gaussian mixture."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fastml._gaussian import (
    Statistics,
    covariance_shape,
    factors_of_precisions,
    precision_factors,
    precisions_of,
)
from fastml._gaussian.statistics import TINY
from fastml._runtime.parameters import ARRAY_LIKE, NONE, Rule
from fastml._runtime.tables import finite_table
from fastml._runtime.types import Array, Data
from fastml.mixture._em import Mixture, State
from fastml.mixture._rows import TrainingRows


class GaussianMixture(Mixture):
    """A mixture of Gaussians, fitted by expectation-maximisation.

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix per component, one matrix for all, a variance per component and column, or one per component.
    tol : float, default=1e-3
        Stop once the mean log-likelihood changes by less.
    reg_covar : float, default=1e-6
        Added to every variance, in the squared units of X.
    max_iter : int, default=100
        The most iterations of EM, for each start.
    n_init : int, default=1
        How many starts to run, keeping the most likely.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        Start from k-means' clusters, from its seeds, from random responsibilities, or from random rows.
    weights_init, means_init, precisions_init : array-like, optional
        Replace that part of the start. They have the shapes of the attributes.
    random_state : int or RandomState, optional
        For the starts, and for `sample`.
    warm_start : bool, default=False
        Continue from the previous fit.
    verbose : int, default=0
        Show the progress, with the log-likelihood.
    verbose_interval : int, default=10
        Accepted for compatibility. The display sets its own pace.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
    means_ : array of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : array
        Of shape (k, d, d), (d, d), (k, d) or (k,), by `covariance_type`. The last is an upper triangular U with
        U U' the precision, and is what predictions use.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The mean log-likelihood before the last M step.
    lower_bounds_ : list of float
        The same for each iteration.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = Mixture._rules | dict.fromkeys(
        ("weights_init", "means_init", "precisions_init"), NONE | ARRAY_LIKE
    )
    weights_init: Data
    means_init: Data
    precisions_init: Data

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Data = None,
        means_init: Data = None,
        precisions_init: Data = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._store(locals())

    def _prepare(self, rows: TrainingRows) -> State:
        given, form, k = State(), self.covariance_type, self.n_components
        if self.weights_init is not None:
            weights = finite_table(self.weights_init, "weights_init", (k,))
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                raise ValueError(
                    f"weights_init must be non-negative and sum to 1; its sum is {weights.sum():g}."
                )
            given["weights_"] = weights / weights.sum()
        if self.means_init is not None:
            given["means_"] = finite_table(self.means_init, "means_init", (k, rows.d))
        if self.precisions_init is not None:
            precisions = finite_table(
                self.precisions_init, "precisions_init", covariance_shape(form, k, rows.d)
            )
            given["precisions_cholesky_"] = factors_of_precisions(form, precisions, "precisions_init")
            given["covariances_"] = precisions_of(form, precision_factors(form, precisions))
        return given

    def _maximise(self, statistics: Statistics) -> State:
        covariances = statistics.covariances(self.reg_covar)
        if not self.reg_covar and self.covariance_type != "tied":  # an empty component still needs a density
            covariances[statistics.weights == 0] = np.average(covariances, 0, statistics.weights)
        return {
            "weights_": statistics.weights / statistics.weights.sum() + TINY,
            "means_": statistics.means,
            "precisions_cholesky_": precision_factors(self.covariance_type, covariances),
            "covariances_": covariances,
        }

    def _log_weights(self, state: Mapping[str, Any]) -> Array:
        return np.log(state["weights_"])

    def _bound(self, statistics: Statistics, state: State, total_weight: float) -> float:
        return statistics.log_likelihood / total_weight

    def _n_parameters(self) -> int:
        k, d = self.means_.shape
        spreads = {"full": k * d * (d + 1) // 2, "tied": d * (d + 1) // 2, "diag": k * d, "spherical": k}
        return k - 1 + k * d + spreads[self.covariance_type]

    def bic(self, X: Data, sample_weight: Data = None) -> float:
        """The Bayesian information criterion on the rows X. Lower is better."""
        score, n = self._mean_score(X, sample_weight)
        return self._n_parameters() * math.log(n) - 2 * n * score

    def aic(self, X: Data, sample_weight: Data = None) -> float:
        """Akaike's information criterion on the rows X. Lower is better."""
        score, n = self._mean_score(X, sample_weight)
        return 2 * self._n_parameters() - 2 * n * score
