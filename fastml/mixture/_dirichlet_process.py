"""The infinite Gaussian mixture, by collapsed Gibbs sampling. The sampler is src/mixture/gibbs.pyx."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import gammaln, logsumexp, softmax
from sklearn.base import DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastml._distance.points import Points
from fastml._gaussian import Gaussians, gather, log_determinants, precision_factors
from fastml._moments.bulk import strays, widened_columns
from fastml._native.gibbs import Sampler
from fastml._runtime.blocks import slices
from fastml._runtime.counters import count
from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import fit_input, largest_magnitude, predict_input
from fastml._runtime.memory import check_draw_count, require_memory
from fastml._runtime.parameters import RANDOM_STATE, VERBOSE, Rule, integer
from fastml._runtime.progress import Reporting
from fastml._runtime.types import Array, Data
from fastml.cluster._lloyd import LocalPartition, lloyd
from fastml.cluster._seeding import plus_plus
from fastml.mixture._em import State
from fastml.mixture._prior import PRIOR_RULES, Prior
from fastml.mixture._rows import TrainingRows

QUERY_CHUNK = 1 << 18  # values held at a time
START_ROWS, START_ITERATIONS, MOST_START_CLUSTERS = 3000, 5, 100  # of the k-means runs
LONGEST_REACH = 1e75  # of a row, in the prior's standard deviations


def _independent_columns(covariance: Array) -> Array:
    """Those that are not constant, or linear in earlier ones. If all are constant, the first."""
    varying = np.flatnonzero(covariance.diagonal())
    if not len(varying):
        return np.zeros(1, np.intp)
    floored = covariance[np.ix_(varying, varying)]
    precision_factors("tied", floored)
    return varying[floored.diagonal() == covariance.diagonal()[varying]]


def _without_strays(rows: TrainingRows) -> TrainingRows:
    """One row with a stray value would make the default prior too wide to tell the other clusters apart."""
    variances, kept = rows.sample_covariance().diagonal(), np.ones(rows.n, bool)
    for column in widened_columns(rows.X, np.sqrt(variances)):
        if (stray := strays(rows.X[:, column])) is not None:
            kept &= ~stray
    if kept.all() or kept.sum() <= rows.d:
        return rows
    bulk = TrainingRows(rows.X[kept], None, "full", 0)
    # A column that varies only in the other rows must stay in the likelihood.
    flat = np.flatnonzero(bulk.whole.scatters[0].diagonal() == 0)
    bulk.whole.scatters[0, flat, flat] = variances[flat] * bulk.n
    return bulk


def _seat(
    sampler: Sampler, X: Array, standard: Callable[[Array], Points], rng: np.random.RandomState
) -> None:
    """Starts from the most probable of some k-means partitions of the standardised rows.

    Seating the rows one by one would leave hundreds of them alone in many columns, which sweeps never undo.
    """
    sample = standard(X if len(X) <= START_ROWS else X[rng.randint(len(X), size=START_ROWS)])
    k, best_k, best, best_joint = 1, 1, np.zeros(len(X), np.int32), -math.inf
    while k <= min(sample.n, 4 * best_k + 8, MOST_START_CLUSTERS):
        seeds = sample.rows.read(plus_plus(sample, k, rng))
        centres = lloyd(LocalPartition(sample, k), seeds, START_ITERATIONS, 0, lambda own: own).centres
        labels = np.concatenate(
            [standard(X[rows]).labels(centres) for rows in slices(len(X), X.shape[1], QUERY_CHUNK // 4)]
        )
        if (joint := sampler.start(labels, k)) > best_joint:
            best_k, best, best_joint = k, labels, joint
        k += max(k // 2, 1)
    sampler.start(best, best_k)


class _Predictive:
    """Student's t for a new row in each cluster, and last in a new cluster, with the chance of joining it."""

    def __init__(self, model: "DirichletProcessMixture") -> None:
        prior, columns = Prior.of(model), model._columns
        counts, self.d = np.append(model.counts_, 0), len(columns)
        nu, kappa = prior.nu + counts, prior.kappa + counts
        scatters = np.concatenate([model.covariances_ * nu[:-1, None, None], prior.scatter[None]])
        self.means, self.freedom = np.vstack([model.means_, prior.mean]), nu - model.n_features_in_ + 1
        self.spreads = scatters * (1 + 1 / kappa)[:, None, None]  # the scale matrices, times `freedom`
        self.chances = np.append(model.counts_, prior.alpha) / (counts.sum() + prior.alpha)
        factors = precision_factors("full", np.ascontiguousarray(self.spreads[:, columns[:, None], columns]))
        log_roots, self.power = log_determinants("full", factors, self.d), (self.freedom + self.d) / 2
        self.peaks = gammaln(self.power) - gammaln(self.freedom / 2) - self.d / 2 * math.log(math.pi)
        self.peaks += log_roots + np.log(self.chances)
        cancel_peaks = self.d / 2 * math.log(2 * math.pi) - log_roots
        self.columns, self.distances = (
            columns,
            Gaussians("full", self.means[:, columns], factors, cancel_peaks),
        )

    def reduce(self, X: Array, reduction: Any) -> Array:
        """reduction(the log-densities of some rows, with their chances), over all the rows."""
        parts = []
        for rows in np.array_split(X, min(len(X) * self.distances.k // QUERY_CHUNK + 1, len(X))):
            squares = -2 * self.distances.log_densities(rows.take(self.columns, axis=1))
            if not np.isfinite(squares).all():
                raise ValueError(
                    "A row of X is so far from the clusters that its distances overflow float64."
                )
            parts.append(reduction(self.peaks - self.power * np.log1p(squares)))
        return np.concatenate(parts)


class DirichletProcessMixture(DensityMixin, Reporting, Estimator):
    """A mixture of any number of Gaussians, whose partitions are drawn from the exact posterior.

    The weights, means and covariances are integrated out. Each sweep redraws every row's cluster, and proposes
    a few splits and merges. The fitted clusters are those of the most probable partition that was visited.

    Parameters
    ----------
    weight_concentration_prior : float, optional
        Larger values favour more clusters. 1 by default.
    mean_precision_prior : float, optional
        How many rows the prior mean is worth: 0.01 by default.
    mean_prior : array-like of shape (n_features,), optional
        The mean of X by default. Both it and the default scale leave out rows with a stray value, such as a sentinel.
    degrees_of_freedom_prior : float, optional
        Of the inverse-Wishart prior, above n_features - 1. n_features + 2 by default.
    covariance_prior : array-like of shape (n_features, n_features), optional
        Its scale. By default it is the covariance of X, and columns that are constant or linear in earlier ones
        are then left out of the likelihood.
    n_sweeps : int, default=100
        How many times every row is redrawn.
    n_split_merge : int, default=3
        Proposals per sweep.
    n_draws : int, default=0
        How many of the last sweeps' partitions to keep.
    random_state : int or RandomState, optional
        Seeds the sampler.
    verbose : int, default=0
        Show the progress, with the number of clusters.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        The most probable partition visited, with the largest cluster first.
    n_components_ : int
    counts_, weights_ : array of shape (n_components_,)
        Each cluster's rows, and its share of them.
    means_ : array of shape (n_components_, n_features)
    covariances_ : array of shape (n_components_, n_features, n_features)
        The inverse of the posterior mean of each precision.
    draws_ : array of shape (n_draws, n_samples)
        Labels, numbered in order of first appearance.
    log_joints_, cluster_counts_ : array of shape (n_iter_,)
        After each sweep, log p(X, partition) and the number of clusters.
    weight_concentration_prior_, mean_precision_prior_, mean_prior_, degrees_of_freedom_prior_, covariance_prior_
        The priors used.
    n_iter_, n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = PRIOR_RULES | {
        "n_sweeps": integer(1),
        "n_split_merge": integer(0),
        "n_draws": integer(0),
        "random_state": RANDOM_STATE,
        "verbose": VERBOSE,
    }
    n_sweeps: int
    n_split_merge: int
    n_draws: int
    covariance_prior: Data
    random_state: Any
    labels_: Array
    counts_: Array
    means_: Array
    covariances_: Array

    def __init__(
        self,
        *,
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Data = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Data = None,
        n_sweeps: int = 100,
        n_split_merge: int = 3,
        n_draws: int = 0,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Sample partitions of the rows X."""
        rows = TrainingRows(fit_input(self, X), None, "full", 0)
        if self.n_draws > self.n_sweeps:
            raise ValueError(f"n_draws={self.n_draws} cannot exceed n_sweeps={self.n_sweeps}.")
        require_memory(
            4 * rows.n * (self.n_draws + 2 * rows.d + 16) + 16 * self.n_sweeps, "The sampler and its draws"
        )
        sampler, log_jacobian = self._sampler(rows)
        draws, joints, sizes = np.empty((self.n_draws, rows.n), np.int32), [], []
        best, best_joint, progress = sampler.partition(), -math.inf, self._progress(self.n_sweeps, "sweeps")

        def attributes() -> State:
            return self._clusters(rows, best)

        for sweep in progress.count(self.n_sweeps):
            joints.append(sampler.sweep(self.n_split_merge) + log_jacobian)
            sizes.append(sampler.k)
            if joints[-1] > best_joint:
                best, best_joint = sampler.partition(), joints[-1]
            if (draw := sweep + self.n_draws - self.n_sweeps) >= 0:
                draws[draw] = sampler.partition()
            if progress.step(attributes, clusters=sampler.k, log_joint=joints[-1]):
                break
        count("gaussian densities", rows.n * sum(sizes))
        del sampler  # and its copy of the rows
        self.__dict__.update(attributes())
        self.draws_, self.n_iter_ = draws[: max(draw + 1, 0)], len(joints)
        self.log_joints_, self.cluster_counts_ = np.array(joints), np.array(sizes)
        return self

    def _sampler(self, rows: TrainingRows) -> tuple[Sampler, float]:
        """It works where the prior has mean 0 and scale I. Also returns the log Jacobian of that change."""
        prior = Prior.resolve(self, _without_strays(rows), alpha=1.0, kappa=0.01, nu=rows.d + 2)
        self._columns = columns = (
            _independent_columns(prior.scatter) if self.covariance_prior is None else np.arange(rows.d)
        )
        if not prior.scatter.any():
            prior.scatter[0, 0] = 1
        self.__dict__.update(prior.attributes())
        factor = precision_factors("tied", prior.scatter[np.ix_(columns, columns)])
        whitened = np.empty((rows.n, len(columns)))
        mean, deviations = prior.mean[columns], np.sqrt(prior.scatter.diagonal()[columns])

        def standard(X: Array) -> Points:
            return Points.of((X.take(columns, axis=1) - mean) / deviations, None, False)

        for block in slices(rows.n, rows.d, QUERY_CHUNK):
            np.matmul(rows.X[block, columns] - mean, factor, out=whitened[block])
        if not largest_magnitude(whitened) < LONGEST_REACH:
            raise ValueError("X is too far from mean_prior, on the scale of covariance_prior.")
        rng = check_random_state(self.random_state)
        seed = rng.randint(2**63, dtype=np.int64)
        sampler = Sampler(whitened, prior.alpha, prior.kappa, prior.nu - rows.d + len(columns), seed)
        _seat(sampler, rows.X, standard, rng)
        return sampler, rows.n * float(log_determinants("tied", factor, len(columns)))

    def _clusters(self, rows: TrainingRows, partition: Array) -> State:
        prior, order = Prior.of(self), np.argsort(-np.bincount(partition), kind="stable")
        labels = order.argsort()[partition]
        statistics = gather(rows.X, None, "full", rows.X[np.unique(labels, return_index=True)[1]], labels)
        counts = statistics.weights
        means, scatters = prior.update("full", counts, statistics.means, statistics.covariances())
        return {
            "labels_": labels,
            "n_components_": len(counts),
            "counts_": counts.astype(np.int64),
            "weights_": counts / rows.n,
            "means_": means,
            "covariances_": scatters / (prior.nu + counts)[:, None, None],
        }

    @derived
    def _predictive(self) -> _Predictive:
        return _Predictive(self)

    def fit_predict(self, X: Data, y: Data = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X).labels_

    def predict(self, X: Data) -> Array:
        """The fitted cluster that each new row would most probably join."""
        X = predict_input(self, X)
        return self._predictive.reduce(X, lambda logs: logs[:, :-1].argmax(axis=1))

    def predict_proba(self, X: Data) -> Array:
        """The probability that each row would join each fitted cluster, if it joins one of them."""
        X = predict_input(self, X)
        return self._predictive.reduce(X, lambda logs: softmax(logs[:, :-1], axis=1))

    def score_samples(self, X: Data) -> Array:
        """Each row's predictive log-density given `labels_`, with the chance of a new cluster included."""
        X = predict_input(self, X)
        return self._predictive.reduce(X, lambda logs: logsumexp(logs, axis=1))

    def score(self, X: Data, y: Data = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Random rows from the predictive density, and their clusters. The label n_components_ means a new one."""
        check_is_fitted(self)
        check_draw_count("sample", n_samples, 16 * self.n_features_in_)
        rng, t = check_random_state(self.random_state), self._predictive
        sizes = rng.multinomial(n_samples, t.chances)
        labels = np.arange(len(sizes)).repeat(sizes)
        X = (
            rng.standard_normal((n_samples, self.n_features_in_))
            / np.sqrt(rng.chisquare(t.freedom[labels]))[:, None]
        )
        for mean, spread, part in zip(t.means, t.spreads, np.split(X, sizes.cumsum()[:-1]), strict=True):
            scale = np.sqrt(spread.diagonal()) + (spread.diagonal() == 0)
            values, vectors = np.linalg.eigh(spread / scale / scale[:, None])  # it may be singular
            part[:] = mean + part @ (vectors * np.sqrt(values.clip(0))).T * scale
        return X, labels
