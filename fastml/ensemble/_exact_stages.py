"""The stages of gradient boosting with exact trees.

A tree is fitted to the negative gradients by least squares, on columns that were ranked once. Its leaves
then take the step that suits the loss: Friedman (2001), algorithms 2 to 6.
"""

from dataclasses import dataclass

import numpy as np

from fastml._loss import HuberLoss, Loss, RobustLoss, SquaredError, weighted_quantiles
from fastml._runtime.types import Array
from fastml.ensemble._boosting import Sample, require_finite
from fastml.tree._growth import Grower
from fastml.tree._structure import Tree

FLAT = 1e-150  # a leaf with less curvature per unit of weight takes no step


@dataclass
class StageLosses:
    """Mean losses around one stage."""

    in_bag: float
    out_of_bag_before: float = np.nan
    out_of_bag: float = np.nan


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
        self.leaves = np.empty(len(train.y), np.int32)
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
            tree = self.grower.grow(-self.gradients[k], bag.weights, seed, leaves=self.leaves)
            leaves = self.leaves.astype(np.intp)
            steps = self.loss.trusted(self._steps(tree, bag, leaves, k), learning_rate)
            bag.raw[k] += (learning_rate * steps).take(leaves)
            trees.append(tree.with_leaf_values(steps))
        unweighted = self._differentiate()
        in_bag = unweighted if bag.weights is None else bag.mean_loss(self.loss)
        return trees, StageLosses(in_bag, before, left_out.mean_loss(self.loss) if left_out else np.nan)

    def _steps(self, tree: Tree, bag: Sample, leaves: Array, k: int) -> Array:
        """By node: each leaf's step."""
        if isinstance(self.loss, RobustLoss):
            return bag.best_shifts(self.loss, leaves, tree.node_count, average=False)
        steps = np.zeros(tree.node_count)
        steps[tree.is_leaf] = tree.leaf_entries()[2]  # the mean negative gradient
        if isinstance(self.loss, SquaredError):
            return steps
        hessians = self.hessians[k] if bag.weights is None else self.hessians[k] * bag.weights
        curvatures = np.bincount(leaves, hessians, tree.node_count) / tree.weighted_n_node_samples
        n_outputs = self.loss.n_outputs
        steps *= (n_outputs - 1) / n_outputs or 1
        return np.divide(steps, curvatures, out=np.zeros_like(steps), where=curvatures > FLAT)
