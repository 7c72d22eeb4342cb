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


def given_class_weights(class_weight: dict[Any, float] | None, classes: Array) -> Array:
    if class_weight is None:
        return np.ones(len(classes))
    weights: Array = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError(f"class_weight must be finite and not negative; got {class_weight}.")
    return weights


def check_labelled(estimator: Any, y: Data, sample_weight: Data, n_rows: int) -> Labelled:
    classes, labels = encode_labels(check_target(estimator, y, n_rows))
    weights = check_weights(sample_weight, n_rows)
    weights = np.ones(n_rows) if weights is None else weights
    class_weights = weigh_classes(estimator, classes, np.bincount(labels, weights, len(classes)))
    return Labelled(classes, labels, class_weights, weights)


def weigh_classes(estimator: Any, classes: Array, totals: Array) -> Array:
    """The factor on each class, given the total weight of its rows."""
    if len(classes) < 2:
        raise ValueError("y has only 1 class, and a classifier needs two.")
    if estimator.class_weight == "balanced":
        class_weights = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    else:
        class_weights = given_class_weights(estimator.class_weight, classes)
    if np.count_nonzero(totals * class_weights) < 2:
        raise ValueError("All samples with positive weights belong to the same class; two are needed.")
    return class_weights
