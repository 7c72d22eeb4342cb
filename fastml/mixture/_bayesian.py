"""The variational Gaussian mixture: Bishop's chapter 10.2, with Blei and Jordan's stick-breaking weights."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy.special import betaln, digamma, gammaln

from fastml._gaussian import Statistics, log_determinants, precision_factors
from fastml._gaussian.covariances import diagonal
from fastml._runtime.estimator import derived
from fastml._runtime.parameters import Rule, one_of
from fastml._runtime.types import Array, Data
from fastml.mixture._em import Mixture, State
from fastml.mixture._prior import PRIOR_RULES, Prior
from fastml.mixture._rows import TrainingRows

LEAST_COUNT = 2e-15  # so that reg_covar reaches an empty component whose prior has a constant column
PRIOR_SLACK = 1e-3  # of the prior's variances: next to those, rounding in a smaller scatter does not show


class BayesianGaussianMixture(Mixture):
    """A mixture of Gaussians with conjugate priors, fitted by variational inference. Unneeded components fade.

    Parameters
    ----------
    n_components : int, default=1
        The most components that may be used.
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}, default="dirichlet_process"
        The prior on the weights: stick-breaking, or a symmetric Dirichlet.
    weight_concentration_prior : float, optional
        Larger values favour more components. 1 / n_components by default.
    mean_precision_prior : float, optional
        How many rows the prior mean is worth: 1 by default.
    mean_prior : array-like of shape (n_features,), optional
        The mean of X by default.
    degrees_of_freedom_prior : float, optional
        Of the Wishart prior, above n_features - 1. n_features by default.
    covariance_prior : float or array-like, optional
        The inverse of its scale, shaped like one component's covariance. That of X by default.
    tol : float, default=1e-3
        Stop once the lower bound, which is a sum over the rows, changes by less.
    covariance_type, reg_covar, max_iter, n_init, init_params, random_state, warm_start, verbose, verbose_interval
        As in `GaussianMixture`.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : array
        As in `GaussianMixture`, from the posterior means of the weights, the means and the precisions.
    weight_concentration_ : array of shape (n_components,), or a pair of them
        The posterior Dirichlet, or the Beta distribution of each break of the stick.
    mean_precision_, degrees_of_freedom_ : array of shape (n_components,)
        The latter is a float if tied.
    weight_concentration_prior_, mean_precision_prior_, mean_prior_, degrees_of_freedom_prior_, covariance_prior_
        The priors used.
    lower_bound_ : float
        The evidence lower bound, up to a constant.
    lower_bounds_, converged_, n_iter_, n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = (
        Mixture._rules
        | PRIOR_RULES
        | {"weight_concentration_prior_type": one_of("dirichlet_process", "dirichlet_distribution")}
    )
    weight_concentration_prior_type: str

    def __init__(
        self,
        *,
        n_components: int = 1,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Data = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Data = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._store(locals())

    @property
    def _breaks_sticks(self) -> bool:
        return self.weight_concentration_prior_type == "dirichlet_process"

    @derived
    def _prior(self) -> Prior:
        return Prior.of(self)

    def _prepare(self, rows: TrainingRows) -> State:
        prior = Prior.resolve(self, rows, alpha=1 / self.n_components, kappa=1.0, nu=rows.d)
        self.__dict__.update(prior.attributes())
        if rows.form != "tied":
            rows.slack += PRIOR_SLACK * diagonal(rows.form, prior.scatter)
        return {}

    def _maximise(self, statistics: Statistics) -> State:
        prior, form, counts = self._prior, self.covariance_type, statistics.weights + LEAST_COUNT
        means, covariances = prior.update(
            form, counts, statistics.means, statistics.covariances(self.reg_covar)
        )
        nu = prior.nu + (counts.mean() if form == "tied" else counts)
        covariances.T[...] /= nu
        concentration: Any = prior.alpha + counts
        if self._breaks_sticks:
            concentration = 1 + counts, np.full(len(counts), float(prior.alpha))
            concentration[1][:-1] += counts[:0:-1].cumsum()[::-1]
        return {
            "weight_concentration_": concentration,
            "mean_precision_": prior.kappa + counts,
            "degrees_of_freedom_": nu,
            "means_": means,
            "precisions_cholesky_": precision_factors(form, covariances),
            "covariances_": covariances,
        }

    def _log_weights(self, state: Mapping[str, Any]) -> Array:
        """E[log weight], and what the uncertain mean and precision add to the expected log-density."""
        concentration = state["weight_concentration_"]
        nu = state["degrees_of_freedom_"]
        d = self.n_features_in_
        if self._breaks_sticks:
            taken, left = digamma(concentration) - digamma(concentration[0] + concentration[1])
            taken[1:] += left[:-1].cumsum()
        else:
            taken = digamma(concentration) - digamma(concentration.sum())
        spread = digamma(_halves(nu, d)).sum(axis=-1) - d * (np.log(nu / 2) + 1 / state["mean_precision_"])
        return taken + spread / 2

    def _bound(self, statistics: Statistics, state: State, total_weight: float) -> float:
        """Straight after an M step, only the entropy and the posterior's normalising constants remain."""
        concentration = state["weight_concentration_"]
        nu = state["degrees_of_freedom_"]
        d = self.n_features_in_
        if self._breaks_sticks:
            weights = betaln(*concentration).sum()
        else:
            weights = gammaln(concentration).sum() - math.lgamma(concentration.sum())
        log_roots = log_determinants(self.covariance_type, state["precisions_cholesky_"], d)
        wisharts = nu * (log_roots - d / 2 * np.log(nu / 2)) + gammaln(_halves(nu, d)).sum(axis=-1)
        return float(
            statistics.entropy + weights + (wisharts - d / 2 * np.log(state["mean_precision_"])).sum()
        )

    def _published(self, state: State) -> State:
        weights = state["weight_concentration_"]
        if self._breaks_sticks:
            weights, left = weights / (weights[0] + weights[1])
            weights[1:] *= left[:-1].cumprod()
        return super()._published(state) | {"weights_": weights / weights.sum()}


def _halves(nu: Array, d: int) -> Array:
    """The arguments of the d factors of the multivariate gamma function at nu / 2."""
    return np.subtract.outer(nu, np.arange(d)) / 2
