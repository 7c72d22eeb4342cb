"""The descriptions of parameters and attributes that trees and forests share, written once."""

import inspect
import textwrap
from typing import Any, TypeVar

from sklearn.base import ClassifierMixin

Model = TypeVar("Model", bound=type[Any])

_PARAMETERS = {
    "n_estimators": ("int", "The number of trees."),
    "splitter": ('{"best", "random"}', "Whether a drawn feature offers its best cut or a random one."),
    "max_depth": ("int or None", "The most splits above any leaf."),
    "min_samples_split": (
        "int or float",
        "The fewest rows that a node needs to be split; a float is a share.",
    ),
    "min_samples_leaf": ("int or float", "The fewest rows in a leaf; a float is a share."),
    "min_weight_fraction_leaf": ("float", "The least share of the total weight in a leaf."),
    "max_features": (
        'int, float, {"sqrt", "log2"} or None',
        "How many features each node draws; a float is a share, and None is all. Drawing goes on while every "
        "drawn feature is constant.",
    ),
    "max_leaf_nodes": (
        "int or None",
        "If given, the best split anywhere is made first, up to so many leaves.",
    ),
    "min_impurity_decrease": (
        "float",
        "The least decrease of impurity, times the node's share of the weight.",
    ),
    "bootstrap": (
        "bool",
        "Whether each tree draws its rows with replacement, in proportion to their weights.",
    ),
    "oob_score": (
        "bool or callable",
        "Score each row by the trees that did not draw it, by `metric(y, y_pred)`.",
    ),
    "n_jobs": ("int or None", "The most threads to use; None is all. The result does not depend on it."),
    "random_state": (
        "int, RandomState or None",
        "Seeds all draws, and the order in which tied features win.",
    ),
    "verbose": ("int", "If positive, show the progress."),
    "warm_start": ("bool", "Keep the trees of the last fit, and add to them."),
    "class_weight": (
        "dict, list of dicts, str or None",
        'Factors on the weights of the classes, a dict for each output. "balanced" makes their totals equal; '
        'in a forest, "balanced_subsample" does so within each bootstrap sample.',
    ),
    "ccp_alpha": ("float", "The cost of a leaf in minimal cost-complexity pruning; 0 prunes nothing."),
    "max_samples": (
        "int, float or None",
        "Draws in a bootstrap sample; a float is a share of the total weight.",
    ),
    "monotonic_cst": (
        "array of -1, 0 and 1, or None",
        "For each feature, the direction in which the prediction (for two classes, the probability of the "
        "second) may move.",
    ),
    "categorical_features": (
        '"from_dtype", array or None',
        "The features to split by sets of categories: those with a pandas or polars category type, "
        "or a mask, indices or column names.",
    ),
    "keep_targets": ("bool", "Store the targets in each leaf, which `predict_quantiles` needs."),
}
_CRITERIA = {True: '{"gini", "entropy", "log_loss"}', False: '{"squared_error", "absolute_error", "poisson"}'}
_CLASS_ATTRIBUTES = {
    "classes_ : ndarray, or a list with one for each output": "The sorted labels.",
    "n_classes_ : int, or one for each output": "Their number.",
}
_TREE_ATTRIBUTES = {
    "tree_ : Tree": "The nodes, as read-only arrays.",
    "max_features_ : int": "The number of features that each node draws.",
}
_FOREST_ATTRIBUTES = {
    "estimators_ : list": "The fitted trees.",
    "estimator_ : estimator": "An unfitted tree of their kind.",
    "estimators_samples_ : list of ndarray": "The rows that each tree drew.",
    "oob_score_ : float": "The score of `oob_prediction_` or `oob_decision_function_`.",
}
_ATTRIBUTES = {
    "feature_importances_ : ndarray": "Each feature's share of the decrease of impurity.",
    "is_categorical_ : ndarray of bool, or None": "Which features are categorical, if any is.",
    "categories_ : list or None": "For each categorical feature its sorted values, which codes index.",
    "n_outputs_ : int": "The number of outputs.",
    "n_features_in_ : int": "The number of features.",
    "feature_names_in_ : ndarray of str": "Their names, if X had any.",
}


def _section(title: str, entries: dict[str, str]) -> str:
    lines = (f"{head}\n{textwrap.indent(textwrap.fill(text, 96), '    ')}" for head, text in entries.items())
    return "\n".join(["\n", title, "-" * len(title), *lines])


def documented(model: Model) -> Model:
    """Appends numpydoc sections for the constructor's parameters and the fitted attributes."""
    classifies = issubclass(model, ClassifierMixin)
    known = {**_PARAMETERS, "criterion": (_CRITERIA[classifies], "The impurity that splits reduce.")}
    parameters = {
        f"{name} : {known[name][0]}, default={parameter.default!r}": known[name][1]
        for name, parameter in inspect.signature(model).parameters.items()
    }
    own = _FOREST_ATTRIBUTES if hasattr(model, "estimators_samples_") else _TREE_ATTRIBUTES
    attributes = {**own, **(_CLASS_ATTRIBUTES if classifies else {}), **_ATTRIBUTES}
    summary = inspect.cleandoc(model.__doc__ or "")
    model.__doc__ = summary + _section("Parameters", parameters) + _section("Attributes", attributes) + "\n"
    return model
