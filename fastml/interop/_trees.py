"""Trees and forests.

scikit-learn sends x left if float32(x) <= t, and fastml if x <= t. The two differ only within the cell of t:
the numbers that round to the same float32 as t does. scikit-learn can send that cell either way, but only as
a whole. So an export sends it where its training values went, and is refused if they went both ways. An
import moves t to the edge of a cell, which is exact for every x.
"""

from typing import Any

import numpy as np
from sklearn.tree import _tree

from fastml._runtime.types import Array
from fastml.interop._family import Family, copy_fitted, refusal, unfitted
from fastml.tree._structure import Tree

LEFT, RIGHT, BOTH = 1, 2, 3  # in Records.close_sides
DECIMAL_DIGITS = 6  # float32 tells all decimals of this length apart
DECIMAL_TOLERANCE = 1e-13  # relative, for the rounding of a midpoint

_NOT_SHARED = ("tree_", "estimators_", "estimator_", "is_categorical_", "categories_")
_HAS_CATEGORIES = "split_kind" in _tree.NODE_DTYPE.names  # from scikit-learn 1.10
_CHILDREN = {"left_child": "children_left", "right_child": "children_right"}
_CRITERIA = {"log_loss": "entropy", "friedman_mse": "squared_error"}


def _rounded(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _decimal_sides(thresholds: Array) -> Array:
    """The side of the short decimal that each threshold all but equals, or 0 if there is none.

    Halfway between 0.1 and 0.3 lies 0.2, which a query may well hold although no training row did.
    """
    with np.errstate(all="ignore"):
        scale = 10 ** (DECIMAL_DIGITS - 1 - np.floor(np.log10(abs(thresholds))))
        decimals = np.round(thresholds * scale) / scale
        close = abs(decimals - thresholds) < DECIMAL_TOLERANCE * abs(thresholds)
    return np.where(close, np.where(decimals <= thresholds, LEFT, RIGHT), 0)


def _thresholds_for_float32(tree: Tree, model: Any) -> Array:
    """By split. One moves only if its cell would go the wrong way, and then no further than it must."""
    thresholds, sides = tree.records.threshold, tree.records.close_sides
    if sides is None:
        return thresholds
    cells = _rounded(thresholds).astype(np.float64)
    if (lost := (sides == BOTH) | (np.isinf(cells) & np.isfinite(thresholds))).any():
        split = lost.argmax()
        feature = tree.feature[~tree.is_leaf][split]
        name = repr(model.feature_names_in_[feature]) if hasattr(model, "feature_names_in_") else feature
        raise refusal(
            model,
            f"its trees round X to float32, which merges training values of feature {name} on both sides of "
            f"the threshold {float(thresholds[split])!r}. Shift or scale that feature if it is a timestamp "
            "or the like. Otherwise fit on X.astype(np.float32), which always converts.",
        )
    sides = np.where(sides, sides, _decimal_sides(thresholds))
    moved = [np.maximum(thresholds, cells), np.minimum(thresholds, np.nextafter(cells, -np.inf))]
    return np.select([sides == LEFT, sides == RIGHT], moved, thresholds)


def _thresholds_for_float64(thresholds: Array) -> Array:
    """For each t, the largest x with float32(x) <= t."""
    below = _rounded(thresholds)
    with np.errstate(over="ignore"):
        below = np.where(below > thresholds, np.nextafter(below, np.float32(-np.inf)), below)
        edges = below.astype(np.float64) / 2 + np.nextafter(below, np.float32(np.inf)).astype(np.float64) / 2
    return np.where(_rounded(edges) > thresholds, np.nextafter(edges, -np.inf), edges)


def _exported(tree: Tree, model: Any) -> Any:
    tree = Tree(tree.records, tree.n_features, tree.class_counts, tree.criterion)  # the model's stays compact
    if model.is_categorical_ is not None:
        raise refusal(model, "its trees have no categorical features. Encode those columns as numbers.")
    nodes = np.zeros(tree.node_count, _tree.NODE_DTYPE)
    shape = [tree.n_features, tree.n_classes, tree.n_outputs]
    if _HAS_CATEGORIES:
        nodes["split_kind"] = np.where(tree.is_leaf, -1, 0)  # a leaf, or a numeric split
        shape.append(np.full(tree.n_features, -1, np.intp))  # no feature has categories
    for field in set(_tree.NODE_DTYPE.names) - {"split_kind", "left_cat_bitset"}:
        nodes[field] = getattr(tree, _CHILDREN.get(field, field))
    nodes["threshold"][~tree.is_leaf] = _thresholds_for_float32(tree, model)
    exported = _tree.Tree(*shape)
    sizes = {"max_depth": tree.max_depth, "node_count": tree.node_count}
    exported.__setstate__(sizes | {"nodes": nodes, "values": np.array(tree.value)})
    return exported


def _mark_numeric(*targets: Any) -> None:
    for target in targets if _HAS_CATEGORIES else ():
        target.is_categorical_ = target._preprocessor = target._categorical_encoder = None
        target._categorical_counts = None


def _export_tree(model: Any, target: Any) -> None:
    _mark_numeric(target)
    target.tree_ = _exported(model.tree_, model)


def _import_tree(model: Any, target: Any) -> None:
    tree = model.tree_
    if getattr(model, "is_categorical_", None) is not None:
        raise ValueError(
            "scikit-learn's categorical features cannot be converted. Fit fastml's tree instead."
        )
    target.is_categorical_ = target.categories_ = None
    target.tree_ = Tree.from_arrays(
        tree.n_features,
        tree.children_left,
        tree.children_right,
        tree.feature,
        _thresholds_for_float64(tree.threshold),
        tree.value,
        missing_go_to_left=tree.missing_go_to_left,
        impurity=tree.impurity,
        n_node_samples=tree.n_node_samples,
        weighted_n_node_samples=tree.weighted_n_node_samples,
        class_counts=target._class_counts(),
        criterion=_CRITERIA.get(model.criterion, model.criterion),
    )


def _member(member: Any, library: str) -> Any:
    target = unfitted(member, library, "tree", type(member).__name__)
    copy_fitted(member, target, _NOT_SHARED)
    return target


def _export_forest(model: Any, target: Any) -> None:
    target.estimator_ = type(target.estimator)()
    target.estimators_ = [_member(member, "sklearn") for member in model.estimators_]
    _mark_numeric(target, *target.estimators_)
    for member, exported in zip(model.estimators_, target.estimators_, strict=True):
        exported.tree_ = _exported(member.tree_, model)


def _import_forest(model: Any, target: Any) -> None:
    target.is_categorical_ = target.categories_ = None
    target.estimator_ = target.estimator
    target.estimators_ = [_member(member, "fastml") for member in model.estimators_]
    for member, imported in zip(model.estimators_, target.estimators_, strict=True):
        _import_tree(member, imported)


TREES = Family(
    "tree",
    ("DecisionTreeClassifier", "DecisionTreeRegressor", "ExtraTreeClassifier", "ExtraTreeRegressor"),
    _export_tree,
    _import_tree,
    _NOT_SHARED,
)
FORESTS = Family(
    "ensemble",
    ("RandomForestClassifier", "RandomForestRegressor", "ExtraTreesClassifier", "ExtraTreesRegressor"),
    _export_forest,
    _import_forest,
    _NOT_SHARED,
)
