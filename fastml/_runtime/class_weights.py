"""What the classifiers make of labels and weights."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from fastml._runtime.parameters import DICT, NONE, one_of
from fastml._runtime.targets import check_target, check_weights, encode_labels
from fastml._runtime.types import Array, Data

CLASS_WEIGHT = one_of("balanced") | DICT | NONE


class Labelled(NamedTuple):
    classes: Array
    labels: Array  # per row, its position in `classes`
    class_weights: Array
    sample_weights: Array


def checked_factors(factors: Array, class_weight: Any) -> Array:
    if not (np.isfinite(factors).all() and factors.min() >= 0):
        raise ValueError(f"class_weight must be finite and not negative; got {class_weight}.")
    return factors


def given_class_weights(class_weight: dict[Any, float] | None, classes: Array) -> Array:
    if class_weight is None:
        return np.ones(len(classes))
    return checked_factors(compute_class_weight(class_weight, classes=classes, y=classes), class_weight)


def balanced(totals: Array) -> Array:
    """Factors by class that make these total weights equal. An empty class gets 0."""
    return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)


def balancing_factors(labels: Array, weights: Array | None) -> Array:
    """Factors by row that give each class of each output the same total weight."""
    factors = np.ones(len(labels))
    for column in labels.T:
        factors *= balanced(np.bincount(column, weights))[column]
    return factors


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    """The factor on each class, given the total weight of its rows."""
    return balanced(totals) if class_weight == "balanced" else given_class_weights(class_weight, classes)


def check_labelled(estimator: Any, y: Data, sample_weight: Data, n_rows: int) -> Labelled:
    classes, labels = encode_labels(check_target(estimator, y, n_rows))
    weights = check_weights(sample_weight, n_rows)
    weights = np.ones(n_rows) if weights is None else weights
    class_weights = weigh_classes(estimator, classes, np.bincount(labels, weights, len(classes)))
    return Labelled(classes, labels, class_weights, weights)


def weigh_classes(estimator: Any, classes: Array, totals: Array) -> Array:
    """`class_factors`, for a classifier that needs weight in two classes."""
    if len(classes) < 2:
        raise ValueError("y has only 1 class, and a classifier needs two.")
    class_weights = class_factors(estimator.class_weight, classes, totals)
    if np.count_nonzero(totals * class_weights) < 2:
        raise ValueError("All samples with positive weights belong to the same class; two are needed.")
    return class_weights
