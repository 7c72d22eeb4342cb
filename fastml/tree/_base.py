"""What trees and forests share: their growth parameters, their targets, and turning sums into predictions."""

import math
import warnings
from abc import ABC, abstractmethod
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_sample_weight

from fastml._runtime import seeds
from fastml._runtime.class_weights import balancing_factors, checked_factors
from fastml._runtime.estimator import Estimator
from fastml._runtime.parameters import ARRAY_LIKE, NONE, RANDOM_STATE, Rule, integer, one_of, real
from fastml._runtime.scores import Classifier, Regressor
from fastml._runtime.targets import encode_labels
from fastml._runtime.types import Array, Data, Matrix
from fastml.tree._categories import CATEGORICAL_FEATURES, predict_features
from fastml.tree._growth import Rules

MAX_SEED = 2**31 - 1
CLASSIFICATION_CRITERIA = one_of("gini", "entropy", "log_loss")
REGRESSION_CRITERIA = one_of("squared_error", "absolute_error", "poisson", "friedman_mse")
_LARGEST = 1e300  # beyond this, sums and differences overflow


def fraction(ends: str, high: float = 1.0) -> Rule:
    """A float above 0. An integer is a count, and so no fraction."""
    within = real(0, high, ends)
    description = within.description.replace("a number", "a float")
    return Rule(
        description, lambda v: isinstance(v, Real) and not isinstance(v, Integral) and within.accepts(v)
    )


GROWTH_RULES = {
    "max_depth": integer(1) | NONE,
    "min_samples_split": integer(2) | fraction("(]"),
    "min_samples_leaf": integer(1) | fraction("()"),
    "min_weight_fraction_leaf": real(0, 0.5, "[]"),
    "max_features": integer(1) | fraction("(]") | one_of("sqrt", "log2") | NONE,
    "max_leaf_nodes": integer(2) | NONE,
    "min_impurity_decrease": real(0),
    "ccp_alpha": real(0),
    "monotonic_cst": ARRAY_LIKE | NONE,
    "categorical_features": CATEGORICAL_FEATURES,
    "random_state": RANDOM_STATE,
}


def seed_of(random_state: Any) -> int:
    return seeds.seed_of(random_state, MAX_SEED)


def counted_rows(weights: Array | None, n_rows: int) -> int:
    return n_rows if weights is None else int(np.count_nonzero(weights))


def _row_count(size: float, n_rows: int) -> int:
    return int(size) if isinstance(size, Integral) else math.ceil(size * n_rows)


def _feature_count(max_features: Any, n_features: int) -> int:
    if max_features is None or isinstance(max_features, Integral):
        return int(max_features or n_features)
    if isinstance(max_features, str):
        return max(1, int({"sqrt": math.sqrt, "log2": math.log2}[max_features](n_features)))
    return max(1, int(max_features * n_features))


def _directions(model: Any) -> Array | None:
    """`monotonic_cst`, checked."""
    if model.monotonic_cst is None:
        return None
    if model.n_outputs_ > 1:
        raise ValueError("monotonic_cst needs a single output.")
    if max(model._class_counts(), default=0) > 2:
        raise ValueError("monotonic_cst has no meaning with more than two classes.")
    directions = checked_directions(model.monotonic_cst, model)
    return directions if directions.any() else None


def checked_directions(constraints: Any, model: Any) -> Array:
    """-1, 0 or 1 for each of the model's features."""
    directions = np.asarray(constraints)
    if directions.shape != (model.n_features_in_,):
        shape = len(directions) if directions.ndim == 1 else directions.shape
        raise ValueError(
            f"monotonic_cst needs an entry for each of {model.n_features_in_} features; its shape is {shape}."
        )
    if not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(f"monotonic_cst may hold only -1, 0 and 1; it holds {np.unique(directions)}.")
    if model.is_categorical_ is not None and directions[model.is_categorical_].any():
        raise ValueError("monotonic_cst must be 0 for a categorical feature, which has no order.")
    return directions.astype(np.int8)


def growth_rules(model: Any, n_rows: int) -> Rules:
    """The rules that a tree's or a forest's parameters mean, once its columns and targets are known."""
    if model.criterion == "friedman_mse":
        message = (
            'criterion="friedman_mse" is an old name for "squared_error", which scikit-learn is dropping.'
        )
        warnings.warn(message, FutureWarning, stacklevel=2)
    return Rules(
        criterion={"log_loss": "entropy", "friedman_mse": "squared_error"}.get(
            model.criterion, model.criterion
        ),
        random_cuts=model._random_cuts(),
        max_depth=model.max_depth,
        max_leaves=model.max_leaf_nodes,
        max_features=_feature_count(model.max_features, model.n_features_in_),
        min_split=max(2, _row_count(model.min_samples_split, n_rows)),
        min_leaf=_row_count(model.min_samples_leaf, n_rows),
        min_leaf_share=float(model.min_weight_fraction_leaf),
        min_decrease=float(model.min_impurity_decrease),
        ccp_alpha=float(model.ccp_alpha),
        monotonic=_directions(model),
    )


class TreeModel(MultiOutputMixin, Estimator, ABC):
    """A model whose prediction is the mean of its trees' values."""

    _rules: ClassVar[dict[str, Rule]] = GROWTH_RULES
    criterion: str
    n_outputs_: int
    is_categorical_: Array | None
    categories_: list[Array | None] | None

    def _class_counts(self) -> tuple[int, ...]:
        return ()

    @abstractmethod
    def _learn_targets(self, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
        """Sets the attributes that describe a checked y. Returns what the grower takes, and its weights."""

    @abstractmethod
    def _mean_values(self, X: Matrix) -> Array:
        """(n_rows, width) for a checked X."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _check_total(weights: Array | None) -> None:
    if weights is not None and not 0 < weights.max() < _LARGEST / len(weights):
        raise ValueError(
            "The weights, from sample_weight and class_weight, must have a positive and finite sum."
        )


class ClassifyingModel(Classifier, TreeModel):
    class_weight: Any
    classes_: Any
    n_classes_: Any

    def _class_counts(self) -> tuple[int, ...]:
        return tuple(self.n_classes_) if self.n_outputs_ > 1 else (self.n_classes_,)

    def _class_weighting(self) -> Any:
        return self.class_weight

    def _learn_targets(self, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
        y = y.reshape(len(y), -1)
        classes, columns = zip(*map(encode_labels, y.T), strict=True)
        self.n_outputs_ = len(classes)
        self.classes_ = list(classes) if len(classes) > 1 else classes[0]
        self.n_classes_ = (
            np.array([len(c) for c in classes], np.intp) if len(classes) > 1 else len(classes[0])
        )
        labels = np.column_stack(columns) if len(classes) > 1 else columns[0][:, None]
        if (weighting := self._class_weighting()) is not None:
            factors = (
                balancing_factors(labels, weights)
                if isinstance(weighting, str)
                else checked_factors(compute_sample_weight(weighting, y), weighting)
            )
            weights = factors.astype(np.float64) if weights is None else weights * factors
        _check_total(weights)
        return labels, weights

    def _by_output(self, shares: Array) -> list[Array]:
        return np.split(shares, np.cumsum(self._class_counts())[:-1], axis=1)

    def _labels(self, shares: Array) -> Array:
        if self.n_outputs_ == 1:
            return self.classes_.take(shares.argmax(axis=1))
        parts = zip(self.classes_, self._by_output(shares), strict=True)
        return np.column_stack([classes.take(part.argmax(axis=1)) for classes, part in parts])

    def _probabilities(self, X: Data) -> Any:
        shares = self._mean_values(predict_features(self, X))
        return shares if self.n_outputs_ == 1 else self._by_output(shares)

    def predict(self, X: Data) -> Array:
        """The most probable class of each row, and of each output. Ties go to the first class."""
        return self._labels(self._mean_values(predict_features(self, X)))

    def predict_proba(self, X: Data) -> Any:
        """The classes' probabilities, (n_samples, n_classes); for several outputs, a list of those."""
        return self._probabilities(X)

    def predict_log_proba(self, X: Data) -> Any:
        """The logarithm of `predict_proba`."""
        probabilities = self._probabilities(X)
        with np.errstate(divide="ignore"):
            return np.log(probabilities) if self.n_outputs_ == 1 else [np.log(part) for part in probabilities]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class RegressingModel(Regressor, TreeModel):
    def _learn_targets(self, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
        self.n_outputs_ = y[0].size
        _check_total(weights)
        if max(y.max(), -y.min()) > _LARGEST:
            raise ValueError(f"Input y contains a value beyond {_LARGEST:g} in magnitude. Rescale y.")
        if self.criterion == "poisson":
            counted = y if weights is None else y[weights > 0]
            if counted.min() < 0:
                raise ValueError("The Poisson criterion needs counts or rates, but y has negative values.")
            if not counted.any(axis=0).all():
                raise ValueError(
                    "Sum of y is not positive, and Poisson regression needs that in every output."
                )
        return y, weights

    def _targets(self, values: Array) -> Array:
        return values[:, 0] if self.n_outputs_ == 1 else values

    def predict(self, X: Data) -> Array:
        """The predicted targets: (n_samples,), or (n_samples, n_outputs)."""
        return self._targets(self._mean_values(predict_features(self, X)))
