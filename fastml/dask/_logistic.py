"""Logistic regression over blocks. The solver runs on the client, and sees all of them as one Shard.

A request says how to make a block's own Shard and at which coefficients, so a lost cache is rebuilt. Samples
of the rows run on from block to block: they are those of one machine, and so are the solver's steps.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast
from uuid import uuid4

import numpy as np

from fastml import linear_model
from fastml._glm import Penalty, Shard
from fastml._loss import Loss, Totals, log_loss
from fastml._runtime.class_weights import weigh_classes
from fastml._runtime.types import Array, Data
from fastml.dask._estimator import Distributed, sharded
from fastml.dask._shards import Block, Shards


class Positioned:
    """A block's Shard, and the coefficients that its curvatures are for."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.theta: Array | None = None

    def gradient(self, theta: Array) -> tuple[float, Array]:
        self.theta = None
        result, self.theta = self.shard.gradient(theta), theta
        return result

    def at(self, theta: Array) -> Shard:
        if self.theta is None or not np.array_equal(self.theta, theta):
            self.gradient(theta)
        return self.shard


@dataclass(frozen=True)
class Recipe:
    """How a block becomes a Shard."""

    classes: Array
    class_weights: Array | None  # None if nothing is weighted
    loss: Loss
    intercept: bool
    origin: Array | None = None
    step: int = 1
    firsts: Array | None = None  # per block, the first of its rows of positive weight to take
    version: str = field(default_factory=lambda: uuid4().hex, init=False)

    def targets(self, block: Block) -> tuple[Array, Array | None]:
        labels = block.labels(self.classes)
        if self.class_weights is None:
            return labels, None
        return labels, self.class_weights[labels] * (1 if block.weights is None else block.weights)

    def survey(self, block: Block) -> tuple[int, float, Array]:
        """The number of rows of positive weight, the largest weight, and its row."""
        weights = self.targets(block)[1]
        weights = np.ones(len(block.X)) if weights is None else weights
        return (
            int(np.count_nonzero(weights)),
            float(weights.max()),
            block.X[weights.argmax()].astype(np.float64),
        )

    def _build(self, block: Block) -> Positioned:
        X, (labels, weights) = block.X, self.targets(block)
        if weights is not None and not (kept := weights > 0).all():
            X, labels, weights = X[kept], labels[kept], weights[kept]
        shard = Shard(X, labels.astype(np.float64), weights, self.loss, self.intercept)
        if self.firsts is not None:
            shard = shard.every(self.step, int(self.firsts[block.index]))
        return Positioned(shard if self.origin is None else shard.moved(self.origin))

    def of(self, block: Block) -> Positioned:
        return block.cached("shard", self.version, lambda: self._build(block))


class AllShards:
    """The interface of Shard. `counts` has each block's number of rows of positive weight."""

    sparse = has_sampled = False
    least_loss = 0.0

    def __init__(self, shards: Shards, recipe: Recipe, counts: Array, typical: Array) -> None:
        self.everything, self.recipe, self.counts, self.typical = shards, recipe, counts, typical
        taken = counts if recipe.firsts is None else -((recipe.firsts - counts) // recipe.step)
        self.shards, self.indices = shards.only(taken > 0), np.flatnonzero(taken > 0).tolist()
        self.loss, self.intercept, self.n_outputs = recipe.loss, recipe.intercept, recipe.loss.n_outputs
        self.n_rows, self.n_features = int(taken.sum()), shards.d
        self.n_values = self.n_rows * self.n_features
        self.class_totals = self.shards.sum(lambda block: recipe.of(block).shard.target_sums())
        self.weight = float(self.class_totals.sum())

    def every(self, step: int) -> "AllShards":
        step *= self.recipe.step
        recipe = replace(self.recipe, step=step, firsts=(self.counts - self.counts.cumsum()) % step)
        return AllShards(self.everything, recipe, self.counts, self.typical)

    def typical_row(self) -> Array:
        return self.typical

    def moved(self, origin: Array) -> "AllShards":
        return AllShards(
            self.everything, replace(self.recipe, origin=origin), self.counts, self.typical - origin
        )

    def target_sums(self) -> Array:
        return self.class_totals

    def constant_model(self, intercepts: Array) -> Totals:
        k = len(self.class_totals)
        return self.loss.evaluate(
            np.arange(float(k)), intercepts[:, None].repeat(k, axis=1), self.class_totals
        )

    def moments(self) -> Array:
        recipe = self.recipe
        return self.shards.sum(lambda block: recipe.of(block).shard.moments())

    def gradient(self, theta: Array) -> tuple[float, Array]:
        recipe, self.theta = self.recipe, theta.copy()
        loss, gradient = 0.0, np.zeros_like(theta)
        for own_loss, own_gradient in self.shards.map(
            lambda block: recipe.of(block).gradient(theta), theta.nbytes
        ):
            loss += own_loss
            gradient += own_gradient
        return loss, gradient

    def _curved(
        self, task: Callable[[Shard], Any], plans: dict[int, Array], n_bytes: float = 1
    ) -> Iterator[Any]:
        """`task` on each shard at the last coefficients, and under its sampling plan."""
        recipe, theta = self.recipe, self.theta

        def run(block: Block) -> Any:
            with np.errstate(all="ignore"):
                shard = recipe.of(block).at(theta)
                shard.sampling_plan = plans.get(block.index)
                return task(shard)

        return self.shards.map(run, n_bytes)

    def _plans(self, joint: bool, share: float, centre: Array, spread: Array) -> dict[int, Array]:
        """Per block, the rate of the systematic sample, and the credit that the earlier blocks leave."""
        if share >= 1:
            return {}
        self.has_sampled = True
        totals: Any = sum(
            self._curved(lambda shard: shard.sampling_masses(joint, centre, spread).sum(axis=1), {})
        )
        rates = share * self.n_rows / np.where(totals > 0, totals, np.inf)

        def credit(shard: Shard) -> Array:
            chances = shard.sampling_masses(joint, centre, spread) * rates[:, None]
            return chances.sum(axis=1, where=chances < 1)

        credits = np.cumsum([np.full(len(rates), 0.5), *self._curved(credit, {})], axis=0)[:-1] % 1
        return {i: np.column_stack([rates, own]) for i, own in zip(self.indices, credits, strict=True)}

    def curved_moments(self) -> Any:
        return sum(self._curved(Shard.curved_moments, {}, 2 * self.theta.nbytes))

    def blocks(self, share: float, centre: Array, spread: Array) -> Any:
        plans, n_bytes = self._plans(False, share, centre, spread), self.theta.nbytes * self.n_features
        return sum(self._curved(lambda shard: shard.blocks(share, centre, spread), plans, n_bytes))

    def hessian(self, chosen: Array, share: float, centre: Array, spread: Array) -> Any:
        plans, n_bytes = self._plans(True, share, centre, spread), 8 * int(chosen.sum()) ** 2
        return sum(self._curved(lambda shard: shard.hessian(chosen, share, centre, spread), plans, n_bytes))


class LogisticRegression(Distributed, linear_model.LogisticRegression):
    """`fastml.linear_model.LogisticRegression` for Dask collections, with the same parameters and attributes."""

    @sharded
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit to the rows X and their labels y, in one pass over the blocks per trial step."""
        penalty, shards = self._penalty(), Shards(self, X, y, sample_weight, target="labels")
        self.classes_, totals = shards.classes()
        factors = weigh_classes(self, self.classes_, totals)
        plain = sample_weight is None and self.class_weight is None
        recipe = Recipe(
            self.classes_, None if plain else factors, log_loss(len(totals)), bool(self.fit_intercept)
        )
        counts, heaviest, rows = zip(*shards.map(recipe.survey), strict=True)
        unit = max(heaviest)
        recipe = recipe if plain else replace(recipe, class_weights=factors / unit)
        whole = AllShards(shards, recipe, np.array(counts), rows[heaviest.index(unit)])
        self._descend(cast(Shard, whole), Penalty(penalty.l1 / unit, penalty.l2 / unit))
        return self
