"""The training rows of a mixture, and the passes that turn them into statistics."""

from functools import cached_property, partial

import numpy as np

from fastml._gaussian import Gaussians, Statistics, gather, precision_factors, tally_for
from fastml._gaussian.statistics import gather_once, settled
from fastml._native.gaussians import Tally
from fastml._runtime.inputs import largest_magnitude
from fastml._runtime.types import Array
from fastml.cluster import KMeans, kmeans_plusplus

LARGEST_VALUE = 1e150  # whose square can still be summed
RANDOM_CHUNK = 1 << 20  # responsibilities drawn at a time
SUBTRACT_FROM_WORK = 1 << 19  # n k d^2, below which the Python of a subtraction costs more than it saves
LARGEST_CANCELLATION = 1e6


def refuse_overflow(largest: float) -> None:
    if largest > LARGEST_VALUE:
        raise ValueError(f"X has values beyond {LARGEST_VALUE:g}, whose squares overflow. Scale it down.")


class TrainingRows:
    """Rows of positive weight. Variances under `slack` need not be resolved, since that much is added later."""

    def __init__(self, X: Array, weights: Array | None, form: str, slack: float) -> None:
        if weights is not None and not weights.all():
            X, weights = X[weights > 0], weights[weights > 0]
        refuse_overflow(largest_magnitude(X))
        self.X, self.weights, self.form = X, weights, form
        self.slack: float | Array = slack
        self.n, self.d = X.shape
        self.total = float(self.n if weights is None else weights.sum())
        self._subtracts = form == "tied"

    @cached_property
    def whole(self) -> Statistics:
        """Of all the rows as one component."""
        return gather(self.X, self.weights, self.form, self.rough_mean(), np.zeros(self.n, np.int32))

    def rough_mean(self) -> Array:
        return self.X[:: self.n // 32 + 1].mean(axis=0, dtype=np.float64, keepdims=True)

    def spans_less_than(self, width: float) -> bool:
        """Whether the rows differ, but by less than `width` in every column."""
        if abs(self.X[0] - self.X[-1]).max() >= width:
            return False
        return 0 < np.ptp(self.X, axis=0).max() < width

    def sample_covariance(self) -> Array:
        """Unbiased, where the weights can be counts. It has the shape of one component's."""
        covariance = self.whole.covariances() * (self.total / max(self.total - 1, self.total / 2))
        return covariance if self.form == "tied" else covariance[0]

    def start(self, method: str, k: int, rng: np.random.RandomState) -> Statistics:
        """The statistics of first responsibilities. Random numbers are used as scikit-learn uses them."""
        if method == "random":
            return self._random_start(k, rng)
        if method == "kmeans" and k == 1:
            return self.whole
        if method == "kmeans":
            clusters = KMeans(k, n_init=1, random_state=rng).fit(self.X, sample_weight=self.weights)
            return gather(
                self.X, self.weights, self.form, clusters.cluster_centers_, clusters.labels_, self.slack
            )
        if method == "k-means++":
            seeds = kmeans_plusplus(self.X, k, sample_weight=self.weights, random_state=rng)[0]
        else:
            chances = None if self.weights is None else self.weights / self.total
            seeds = self.X[rng.choice(self.n, k, replace=False, p=chances)]
        return gather(seeds, None, self.form, seeds, np.arange(k))

    def _random_start(self, k: int, rng: np.random.RandomState) -> Statistics:
        tally, step = tally_for(self.form, self.whole.means.repeat(k, axis=0)), RANDOM_CHUNK // k + 1

        def part(first: int) -> Statistics:
            rows = slice(first, first + step)
            shares = rng.uniform(size=(len(self.X[rows]), k))
            shares /= shares.sum(axis=1, keepdims=True)
            weights = None if self.weights is None else self.weights[rows]
            return gather_once(self.X[rows], weights, self.form, tally, shares)

        return sum(map(part, range(step, self.n, step)), part(0))

    def expect(self, gaussians: Gaussians, origins: Array) -> Statistics:
        """The E step, and the sums that the M step needs."""
        if self._subtracts and self.n * gaussians.k * self.d**2 > SUBTRACT_FROM_WORK:
            if statistics := self._by_subtraction(gaussians, origins):
                return statistics
            self._subtracts = False
        return settled(partial(self.sums, gaussians), origins, self.slack)

    def sums(self, source: Gaussians | Array, origins: Array, products: bool = True) -> Statistics:
        """One pass. `source` gives the responsibilities, as for `gather_once`."""
        tally = tally_for(self.form, origins) if products else Tally(origins, 0)
        return gather_once(self.X, self.weights, self.form, tally, source)

    def _by_subtraction(self, gaussians: Gaussians, origins: Array) -> Statistics | None:
        """A tied scatter is the total one, which never changes, less that of the means. None if that cancels."""
        statistics, total = self.sums(gaussians, origins, products=False), self.whole.products[0]
        apart = (origins - self.whole.origins + statistics.shifts) * np.sqrt(statistics.weights)[:, None]
        statistics.scatters = (total - np.einsum("ka,kb->ab", apart, apart))[None]
        covariance = statistics.covariances() + np.eye(self.d) * self.slack
        if not covariance.diagonal().min() > 0:
            return None
        cancellation = total.diagonal() @ precision_factors("tied", covariance) ** 2 / self.total
        return statistics if cancellation.max() < LARGEST_CANCELLATION else None
