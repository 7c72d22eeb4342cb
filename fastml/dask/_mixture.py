"""Gaussian mixtures over blocks. Each block sends the statistics of its E step, and these add up."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml import mixture
from fastml._distance.points import Points
from fastml._gaussian import MATRIX_FORMS, Gaussians, Statistics, gather
from fastml._gaussian.statistics import settled
from fastml._runtime.types import Array, Data
from fastml.dask._estimator import Distributed, sharded
from fastml.dask._kmeans import KMeans, random_rows, sampled_plus_plus, space_of
from fastml.dask._shards import Block, Shards, is_lazy
from fastml.mixture._rows import TrainingRows, refuse_overflow

# Of responsibilities. A function gets a block's rows of positive weight.
Source = Gaussians | Array | Callable[[Block, Array], Array]


def _rows_of(form: str, block: Block) -> TrainingRows:
    return block.cached("training rows", form, lambda: TrainingRows(block.X, block.weights, form, 0))


def _random_shares(k: int, seed: int, block: Block, X: Array) -> Array:
    shares = np.random.default_rng([seed, block.index]).uniform(size=(len(X), k))
    return shares / shares.sum(axis=1, keepdims=True)


class ShardedRows(TrainingRows):
    """The X and the weights are on the workers."""

    def __init__(self, shards: Shards, form: str, slack: float) -> None:
        refuse_overflow(shards.largest)
        self.shards, self.form, self.slack, self._subtracts = shards, form, slack, form == "tied"
        self.n, self.d, self.total = shards.n_positive, shards.d, float(shards.weight)

    def sums(self, source: Source, origins: Array, products: bool = True) -> Statistics:
        form = self.form

        def of_block(block: Block) -> Statistics:
            rows = _rows_of(form, block)
            return rows.sums(source(block, rows.X) if callable(source) else source, origins, products)

        return self.shards.weighty().sum(
            of_block, 16 * origins.size * (self.d if form in MATRIX_FORMS else 1)
        )

    @cached_property
    def whole(self) -> Statistics:
        form = self.form
        origin = next(self.shards.weighty().map(lambda block: _rows_of(form, block).rough_mean()))
        return settled(partial(self.sums, lambda block, X: np.zeros(len(X), np.int32)), origin, 0)

    def start(self, method: str, k: int, rng: np.random.RandomState) -> Statistics:
        space = space_of(self.shards)
        if method == "random":
            return self.sums(
                partial(_random_shares, k, rng.randint(2**31 - 1)), self.whole.means.repeat(k, axis=0)
            )
        if method == "kmeans" and k == 1:
            return self.whole
        if method == "kmeans":
            clusters = KMeans(k, n_init=1, random_state=rng)
            clusters.n_features_in_ = self.d
            centres = clusters._fit_shards(self.shards)._fitted_centres()
            nearest = partial(self.sums, lambda block, X: Points.of(X, None, *space).labels(centres))
            return settled(nearest, centres / space.multiplier, self.slack)
        draw = sampled_plus_plus if method == "k-means++" else random_rows
        seeds = draw(self.shards, space, k, rng) / space.multiplier
        return gather(seeds, None, self.form, seeds, np.arange(k))


def _total_score(gaussians: Gaussians, block: Block) -> float:
    scores, weights = gaussians.log_sum(block.X), block.weights
    return float(scores.sum() if weights is None else (scores[weights > 0] * weights[weights > 0]).sum())


class GaussianMixture(Distributed, mixture.GaussianMixture):
    """`fastml.mixture.GaussianMixture` for Dask collections, with the same parameters and attributes.

    From the same first parameters it runs the same iterations. Its random starts are drawn block by block.
    """

    @sharded
    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Fit the mixture to the rows X, in one pass over the blocks per iteration."""
        resumes = self.warm_start and hasattr(self, "converged_")
        shards = Shards(self, X, None, sample_weight, reset=not resumes)
        return self._fit_rows(ShardedRows(shards, self.covariance_type, self.reg_covar), shards.n, resumes)

    def _mean_score(self, X: Data, sample_weight: Data) -> tuple[float, float]:
        if not is_lazy(X):
            return super()._mean_score(X, sample_weight)
        check_is_fitted(self)
        shards = Shards(self, X, None, sample_weight, reset=False)
        return shards.sum(partial(_total_score, self._gaussians)) / shards.weight, shards.weight
