"""What the two kinds of gradient boosting share (Friedman 2001).

A model is a first guess plus a sum of trees, one per output in each stage. Each stage is fitted to the
derivatives of the loss at the raw predictions so far.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags

from fastml._loss import ClassLoss, Loss, RobustLoss, Totals
from fastml._runtime.estimator import Estimator, derived
from fastml._runtime.memory import require_memory
from fastml._runtime.progress import Reporting
from fastml._runtime.scores import Classifier, Regressor
from fastml._runtime.targets import check_target, encode_labels, positions_among
from fastml._runtime.types import Array, Data, Matrix
from fastml.tree._categories import fit_features, predict_features
from fastml.tree._structure import Tree
from fastml.tree._walk import Walker

EXTREME_WEIGHT = 1e250


class Sample:
    """Rows being boosted: their targets and weights, and their raw predictions, (outputs, rows)."""

    def __init__(self, y: Array, weights: Array | None, raw: Array) -> None:
        self.y, self.weights, self.raw = y, weights, raw
        self.total_weight = len(y) if weights is None else weights.sum()

    def mean_loss(self, loss: Loss) -> float:
        return loss.evaluate(self.y, self.raw, self.weights).loss / self.total_weight

    def best_shifts(self, loss: RobustLoss, leaves: Array, n_nodes: int, average: bool) -> Array:
        """By node: the step that suits a leaf's rows best, for a loss that has no Newton step."""
        order = np.argsort(leaves.astype(np.min_scalar_type(n_nodes)), kind="stable")  # a radix sort
        if self.weights is not None:
            order = order[self.weights[order] > 0]
        residuals, shifts = (self.y - self.raw[0])[order], np.zeros(n_nodes)
        edges = leaves[order].searchsorted(np.arange(n_nodes + 1, dtype=leaves.dtype))
        for leaf in np.flatnonzero(np.diff(edges)):
            rows = slice(edges[leaf], edges[leaf + 1])
            shifts[leaf] = loss.best_shift(residuals[rows], take(self.weights, order[rows]), average)
        return shifts


def take(weights: Array | None, rows: Array) -> Array | None:
    return None if weights is None else weights[rows]


def counted(weights: Array | None, n_rows: int) -> Array:
    """The rows of positive weight. The others take no part in a fit."""
    if weights is None:
        return np.arange(n_rows)
    if not 1 / EXTREME_WEIGHT < weights.max() < EXTREME_WEIGHT:
        raise ValueError(
            f"The largest sample_weight is {weights.max():g}, too extreme to sum. Rescale the weights."
        )
    return np.flatnonzero(weights)


def plain(weights: Array | None) -> Array | None:
    """None for weights that are all 1."""
    return None if weights is None or (weights == 1).all() else weights


def require_finite(totals: Totals) -> Totals:
    if not math.isfinite(totals.absolute_gradients.sum() + totals.hessians.sum()):
        raise ValueError("The gradients overflowed. Lower learning_rate, or rescale y and sample_weight.")
    return totals


def hold_out(rows: Array, labels: Array | None, size: float, seed: int) -> tuple[Array, Array]:
    """Training and validation rows, in order. Each class keeps its share, and at least one training row."""
    n_train = len(rows) - (int(size) if isinstance(size, Integral) else math.ceil(size * len(rows)))
    groups = [np.arange(len(rows))]
    if labels is not None:
        codes = labels[rows].astype(np.min_scalar_type(int(labels.max())))
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    quotas, remainders = np.divmod([len(group) * n_train for group in groups], len(rows))
    quotas[np.argsort(-remainders, kind="stable")[: n_train - quotas.sum()]] += 1
    rng, held = np.random.RandomState(seed), np.zeros(len(rows), bool)
    for group, quota in zip(groups, quotas, strict=True):
        shuffled = rng.permutation(len(group))
        held[group[(shuffled[::-1] if labels is None else shuffled)[max(quota, 1) :]]] = True
    if n_train < 1 or not held.any():
        raise ValueError(
            f"validation_fraction={size} cannot divide n_samples={len(rows)} into training and validation "
            "rows. Change it, or turn early stopping off."
        )
    return rows[~held], rows[held]


class Boosting(Reporting, Estimator, ABC):
    """Input checks and raw predictions."""

    warm_start: bool
    n_trees_per_iteration_: int
    is_categorical_: Array | None
    categories_: list[Array | None] | None
    _loss: Loss
    _input_options: ClassVar[dict[str, Any]] = {}

    @abstractmethod
    def _stages(self) -> list[list[Tree]]:
        """The trees, whose leaves hold what they add to the raw predictions."""

    @abstractmethod
    def _n_stages(self) -> int: ...

    @abstractmethod
    def _first_guess(self, X: Matrix) -> Array:
        """New raw predictions before any tree: (rows, outputs)."""

    @abstractmethod
    def _targets(self, y: Data, n_rows: int, learn: bool) -> Array:
        """y as the loss takes it."""

    def _continues(self) -> bool:
        """Whether `fit` adds to the trees of an earlier fit."""
        return self.warm_start and "_loss" in self.__dict__

    def _features(self, X: Data, learn: bool = False) -> Matrix:
        return (fit_features if learn else predict_features)(self, X, **self._input_options)

    def _constant(self, baseline: Array, n_rows: int) -> Array:
        require_memory(24 * n_rows * len(baseline), "The raw predictions")
        return np.full((n_rows, len(baseline)), baseline, np.float64)

    @derived
    def _walker(self) -> Walker:
        stages = self._stages()
        return Walker(
            [tree for stage in stages for tree in stage], [k for s in stages for k in range(len(s))]
        )

    def _raw(self, X: Matrix) -> Array:
        """(outputs, rows) for a checked X."""
        raw = self._first_guess(X)
        return (self._walker.sums(X, out=raw) if self._n_stages() else raw).T

    def _raw_predict(self, X: Data) -> Array:
        return self._raw(self._features(X))

    def _staged_raw_predict(self, X: Data) -> Iterator[Array]:
        X = self._features(X)
        walker, raw = self._walker, self._first_guess(X)
        for start in range(0, walker.n_trees, walker.width):
            yield walker.sums(X, start=start, stop=start + walker.width, out=raw).copy().T

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self._input_options.get("sparse") is not False
        return tags


class BoostingRegressor(Regressor, Boosting):
    def _targets(self, y: Data, n_rows: int, learn: bool) -> Array:
        return check_target(self, y, n_rows, numeric=True)

    def predict(self, X: Data) -> Array:
        """The predicted target of each row."""
        raw = self._raw_predict(X)
        return self._loss.mean(raw)

    def staged_predict(self, X: Data) -> Iterator[Array]:
        """`predict` after each stage."""
        return (self._loss.mean(raw) for raw in self._staged_raw_predict(X))


class BoostingClassifier(Classifier, Boosting):
    classes_: Array
    _loss: ClassLoss

    def _targets(self, y: Data, n_rows: int, learn: bool) -> Array:
        classes, labels = encode_labels(check_target(self, y, n_rows))
        if not learn:
            return positions_among(self.classes_, classes, "y").astype(np.float64)[labels]
        self.classes_ = classes
        return labels.astype(np.float64)

    def _probabilities(self, raw: Array) -> Array:
        return self._loss.mean(raw) if len(self.classes_) > 1 else np.ones((raw.shape[1], 1))

    def _labels(self, raw: Array) -> Array:
        return self.classes_.take(self._loss.labels(raw))

    def decision_function(self, X: Data) -> Array:
        """The raw predictions: (n_samples,) for two classes, and otherwise (n_samples, n_classes)."""
        raw = self._raw_predict(X)
        return raw[0] if len(raw) == 1 else raw.T

    def predict(self, X: Data) -> Array:
        """The likeliest class of each row. Ties go to the first class."""
        return self._labels(self._raw_predict(X))

    def predict_proba(self, X: Data) -> Array:
        """The classes' probabilities: (n_samples, n_classes)."""
        return self._probabilities(self._raw_predict(X))

    def staged_predict(self, X: Data) -> Iterator[Array]:
        """`predict` after each stage."""
        return (self._labels(raw) for raw in self._staged_raw_predict(X))

    def staged_predict_proba(self, X: Data) -> Iterator[Array]:
        """`predict_proba` after each stage."""
        return (self._probabilities(raw) for raw in self._staged_raw_predict(X))
