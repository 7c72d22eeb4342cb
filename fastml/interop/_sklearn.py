"""fastml's fitted models as scikit-learn's. Only this package may use that library's private names."""

import copy
from functools import singledispatch
from typing import Any

import numpy as np
import sklearn.tree
from sklearn.tree import _tree
from sklearn.utils.validation import check_is_fitted

from fastml.tree._classes import BaseDecisionTree
from fastml.tree._structure import Tree

_TREE_ATTRIBUTES = (
    "n_features_in_",
    "feature_names_in_",
    "n_outputs_",
    "max_features_",
    "classes_",
    "n_classes_",
)


@singledispatch
def to_sklearn(model: Any) -> Any:
    """A fitted scikit-learn estimator with the same parameters and structure, in memory of its own.

    Decision trees and extra trees can be converted. scikit-learn rounds X to float32 before it predicts, so
    its tree may send a row the other way if the row is within that rounding of a threshold.
    """
    raise TypeError(
        f"to_sklearn converts fastml's single trees, and cannot convert a {type(model).__name__}."
    )


@to_sklearn.register
def _(model: BaseDecisionTree) -> Any:
    check_is_fitted(model)
    if model.is_categorical_ is not None:
        raise ValueError(
            "scikit-learn's trees have no categorical features. Encode those columns as numbers."
        )
    name = next(kind.__name__ for kind in type(model).__mro__ if kind.__name__ in sklearn.tree.__all__)
    converted = getattr(sklearn.tree, name)()
    for key in (*converted.get_params(), *_TREE_ATTRIBUTES):
        if hasattr(model, key):
            setattr(converted, key, copy.deepcopy(getattr(model, key)))
    converted.tree_ = _converted_tree(model.tree_)
    return converted


def _converted_tree(tree: Tree) -> Any:
    renamed = {"left_child": "children_left", "right_child": "children_right"}
    nodes = np.zeros(tree.node_count, _tree.NODE_DTYPE)
    for field in _tree.NODE_DTYPE.names:
        nodes[field] = getattr(tree, renamed.get(field, field))
    converted = _tree.Tree(tree.n_features, tree.n_classes, tree.n_outputs)
    converted.__setstate__(
        {
            "max_depth": tree.max_depth,
            "node_count": tree.node_count,
            "nodes": nodes,
            "values": np.array(tree.value),
        }
    )
    return converted
