"""The stages of gradient boosting with exact trees.

A tree is fitted to the negative gradients by least squares, on columns that were ranked once. Its leaves
then take the step that suits the loss: Friedman (2001), algorithms 2 to 6.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastml._loss import HuberLoss, Loss, RobustLoss, SquaredError, weighted_quantiles
from fastml._runtime.types import Array
from fastml.ensemble._boosting import Sample, require_finite
from fastml.tree._growth import Grower
from fastml.tree._records import Records
from fastml.tree._shallow import shallow_grower
from fastml.tree._structure import Tree

FLAT = 1e-150  # a leaf with less curvature per unit of weight takes no step


@dataclass
class StageLosses:
    """Mean losses around one stage."""

    in_bag: float
    out_of_bag_before: float = np.nan
    out_of_bag: float = np.nan


class _Grown(NamedTuple):
    """A least-squares tree, whichever grower made it."""

    records: Records
    means: Array  # by leaf: the mean negative gradient
    curvatures: Array  # by leaf: the mean hessian, if the loss takes Newton steps
    add: Callable[[Array, Array], None]  # (by leaf, by row): adds to each row the value of its leaf


class ExactBooster:
    """Adds stages to the raw predictions of `train`, whose rows are the grower's and all count."""

    def __init__(
        self, grower: Grower, loss: Loss, train: Sample, subsample: float, huber_level: float
    ) -> None:
        self.grower, self.loss, self.train = grower, loss, train
        self.n_in_bag = max(1, int(subsample * len(train.y))) if subsample < 1 else None
        self.huber_level = huber_level
        self.gradients, self.hessians = by_order = np.empty((2, *train.raw.shape))
        self.derivatives = np.moveaxis(by_order, 0, 2)
        self.curved = not isinstance(loss, RobustLoss | SquaredError)
        self.shallow = shallow_grower(grower, train.weights)
        self._differentiate()

    def _differentiate(self) -> float:
        """Sets the derivatives, and returns the mean loss. Both leave the weights out."""
        totals = require_finite(self.loss.evaluate(self.train.y, self.train.raw, None, self.derivatives))
        return totals.loss / len(self.train.y)

    def _draw_bag(self, seed: int) -> tuple[Sample, Sample | None]:
        train = self.train
        if self.n_in_bag is None:
            return train, None
        drawn = np.zeros(len(train.y))
        drawn[np.random.default_rng(seed).choice(len(drawn), self.n_in_bag, replace=False, shuffle=False)] = 1
        weights = 1 if train.weights is None else train.weights
        left_out = Sample(train.y, (1 - drawn) * weights, train.raw) if self.n_in_bag < len(drawn) else None
        return Sample(train.y, drawn * weights, train.raw), left_out

    def add_stage(self, learning_rate: float, seeds: list[int]) -> tuple[list[Tree], StageLosses]:
        """One tree for each seed and output. Their values are not yet multiplied by the learning rate."""
        bag, left_out = self._draw_bag(seeds[0])
        if isinstance(self.loss, HuberLoss):
            errors = np.abs(bag.y - bag.raw[0])
            self.loss.delta = float(
                weighted_quantiles(errors, self.train.weights, self.huber_level, average=False)
            )
            self._differentiate()
        before = left_out.mean_loss(self.loss) if left_out else np.nan
        trees = []
        for k, seed in enumerate(seeds):
            grown = self._grow(bag.weights, k, seed)
            steps = self.loss.trusted(self._steps(grown, bag), learning_rate)
            grown.add(learning_rate * steps, bag.raw[k])
            records = grown.records._replace(replaced=steps[:, np.newaxis])
            trees.append(Tree(records, self.grower.columns.n_features, (), "squared_error"))
        unweighted = self._differentiate()
        in_bag = unweighted if bag.weights is None else bag.mean_loss(self.loss)
        return trees, StageLosses(in_bag, before, left_out.mean_loss(self.loss) if left_out else np.nan)

    def _grow(self, weights: Array | None, k: int, seed: int) -> _Grown:
        hessians = self.hessians[k] if self.curved else None
        if self.shallow and (found := self.shallow.grow(self.gradients[k], hessians, weights, seed)):
            records, curvatures = found
            return _Grown(records, records.value[:, 0], curvatures, self.shallow.add)
        nodes = np.empty(len(self.train.y), np.int32)
        tree = self.grower.grow(-self.gradients[k], weights, seed, leaves=nodes, prepared=True)
        leaves, curvatures = (np.cumsum(tree.is_leaf) - 1).take(nodes), np.zeros(tree.n_leaves)
        if hessians is not None:
            sums = np.bincount(leaves, hessians if weights is None else hessians * weights, tree.n_leaves)
            curvatures = sums / tree.of_leaves(tree.records.weight)

        def add(by_leaf: Array, by_row: Array) -> None:
            by_row += by_leaf.take(leaves)

        return _Grown(tree.records, tree.leaf_entries()[2], curvatures, add)

    def _steps(self, grown: _Grown, bag: Sample) -> Array:
        """By leaf."""
        if isinstance(self.loss, RobustLoss):
            leaves, n_leaves = np.zeros(len(bag.y)), len(grown.means)
            grown.add(np.arange(n_leaves, dtype=np.float64), leaves)
            return bag.best_shifts(self.loss, leaves.astype(np.intp), n_leaves, average=False)
        if not self.curved:
            return grown.means
        share = (self.loss.n_outputs - 1) / self.loss.n_outputs or 1
        pairs = zip(grown.means.tolist(), grown.curvatures.tolist(), strict=True)
        return np.array([share * mean / curvature if curvature > FLAT else 0.0 for mean, curvature in pairs])
