"""Fits AdaBoost's members, round after round on the same rows.

Each round returns the member, and what it predicts for those rows: a target, or a position in `classes_`.
"""

from typing import Any

import numpy as np
from sklearn.base import clone

from fastml import tree
from fastml._runtime.types import Array, Matrix
from fastml.ensemble._bagging import Bootstrap
from fastml.tree._base import MAX_SEED, counted_rows
from fastml.tree._classes import BaseDecisionTree
from fastml.tree._growth import Columns
from fastml.tree._structure import Tree


def as_own_tree(estimator: Any) -> Any:
    """fastml's tree in place of scikit-learn's of the same name and parameters. Others stay as they are."""
    kind = type(estimator)
    if kind.__module__.startswith("sklearn.tree.") and kind.__name__ in tree.__all__:
        return getattr(tree, kind.__name__)(**estimator.get_params())
    return estimator


def is_own_tree(estimator: Any) -> bool:
    """A subclass may fit in a way of its own, so it does not count."""
    return (
        isinstance(estimator, BaseDecisionTree) and type(estimator).__module__ == BaseDecisionTree.__module__
    )


def node_predictions(grown: Tree) -> Array:
    return grown.value[:, 0].argmax(axis=1) if grown.class_counts else grown.value[:, 0, 0]


class TreeLearner:
    """Trees grown on columns that are ranked once. `template` already describes the columns."""

    def __init__(self, template: Any, X: Matrix, y: Array, weights: Array) -> None:
        self.template, self.class_factors = template, None
        targets, scaled = template._learn_targets(y, weights)
        if scaled is not weights:
            self.class_factors = np.divide(scaled, weights, out=np.zeros(len(y)), where=weights > 0)
        self.grower = template._grower(Columns(X, template.is_categorical_), counted_rows(weights, len(y)))
        self.targets = self.grower.prepare(targets)
        self.leaves = np.empty(len(y), np.int32)

    def fit_weighted(self, weights: Array, seed: int) -> tuple[Any, Array]:
        if self.class_factors is not None:
            weights = weights * self.class_factors
        grown = self.grower.grow(self.targets, weights, seed, leaves=self.leaves, prepared=True)
        return self.template._holding(grown, seed), node_predictions(grown).take(self.leaves)

    def fit_resampled(self, sample: Bootstrap, seed: int) -> tuple[Any, Array]:
        return self.fit_weighted(sample.counts(seed), seed)


class AnyLearner:
    """Clones of any estimator."""

    def __init__(self, template: Any, X: Matrix, y: Array, classes: Array | None) -> None:
        self.template, self.X, self.y, self.classes = template, X, y, classes

    def _seeded(self, seed: int) -> Any:
        member = clone(self.template)
        names = sorted(name for name in member.get_params() if name.rpartition("__")[2] == "random_state")
        seeds = np.random.RandomState(seed).randint(MAX_SEED, size=len(names)).tolist()
        return member.set_params(**dict(zip(names, seeds, strict=True))) if names else member

    def fit_weighted(self, weights: Array, seed: int) -> tuple[Any, Array]:
        member = self._seeded(seed)
        member.fit(self.X, self.y, sample_weight=weights.copy())
        return member, member_predictions(member, self.X, self.classes)

    def fit_resampled(self, sample: Bootstrap, seed: int) -> tuple[Any, Array]:
        member, rows = self._seeded(seed), sample.rows(seed)
        member.fit(self.X[rows], self.y[rows])
        return member, member_predictions(member, self.X, self.classes)


def member_predictions(member: Any, X: Matrix, classes: Array | None) -> Array:
    predicted = np.ravel(member.predict(X))
    if classes is None:
        return predicted
    positions = classes.searchsorted(predicted)
    if (classes.take(positions, mode="clip") != predicted).any():
        raise ValueError(
            f"estimator must predict the classes of y, and {type(member).__name__} predicts others."
        )
    return positions
