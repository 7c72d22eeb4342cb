"""Finds a model's family, and takes pipelines step by step."""

from copy import copy, deepcopy
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.compose._column_transformer import _is_empty_column_selection
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

from fastml.interop import _decomposition, _kmeans, _linear, _neighbors, _svm, _trees
from fastml.interop._family import Family, copy_fitted, unfitted

_FAMILIES = (
    _svm.KERNEL,
    _svm.LINEAR,
    _trees.TREES,
    _trees.FORESTS,
    _kmeans.FAMILY,
    _neighbors.FAMILY,
    _decomposition.FAMILY,
    _linear.FAMILY,
)
_FAMILY_OF = {name: family for family in _FAMILIES for name in family.names}
_RENAMED = {"SVCCV": "SVC"}
_OTHER = {"fastml": "sklearn", "sklearn": "fastml"}

# The attributes that list (name, step, ...), and whether those steps are the fitted ones.
_STEP_LISTS = {
    Pipeline: {"steps": True},
    FeatureUnion: {"transformer_list": True},
    ColumnTransformer: {"transformers": False, "transformers_": True},
}


def to_sklearn(model: Any) -> Any:
    """The fitted scikit-learn estimator that predicts as `model` does, in memory of its own.

    Parameters
    ----------
    model : fitted estimator
        One of fastml's SVMs, trees, forests, k-means, nearest-neighbour, PCA or linear models. In a
        `Pipeline`, `FeatureUnion` or `ColumnTransformer`, fastml's steps are converted and the rest copied.

    Raises
    ------
    TypeError
        If there is no conversion for the model's class.
    ValueError
        If scikit-learn cannot hold this model, such as a tree that needs more than float32's precision.
    """
    return _convert_whole(model, "sklearn")


def from_sklearn(model: Any) -> Any:
    """The fitted fastml estimator that predicts as the scikit-learn `model` does, in memory of its own.

    It takes the same kinds of model as `to_sklearn`, and raises the same errors. In a pipeline, the steps
    that have no conversion stay scikit-learn's.
    """
    return _convert_whole(model, "fastml")


def _library(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


def _name(model: Any) -> str:
    return _RENAMED.get(type(model).__name__, type(model).__name__)


def _family(model: Any, library: str) -> Family | None:
    """None also for a user's subclass, which may predict in its own way."""
    return _FAMILY_OF.get(_name(model)) if _library(model) == _OTHER[library] else None


def _convert_whole(model: Any, library: str) -> Any:
    if type(model) not in _STEP_LISTS and _family(model, library) is None:
        raise _no_conversion(model, library)
    check_is_fitted(model)
    return _convert(model, library, fitted=True)


def _no_conversion(model: Any, library: str) -> TypeError:
    function, owner = ("to_sklearn", "fastml") if library == "sklearn" else ("from_sklearn", "scikit-learn")
    return TypeError(
        f"{function} cannot convert {type(model).__name__}, from {_library(model)}. It takes {owner}'s own "
        "SVMs, trees, forests, k-means, nearest neighbours, PCA and linear models, and pipelines of them."
    )


def _convert(model: Any, library: str, fitted: bool) -> Any:
    if type(model) in _STEP_LISTS:
        return _convert_steps(model, library, fitted)
    family = _family(model, library)
    if family is None:
        if library == "sklearn" and _holds_fastml(model):
            raise _no_conversion(model, library)
        return deepcopy(model)
    target = unfitted(model, library, family.package, _name(model))
    if fitted:
        check_is_fitted(model)
        copy_fitted(model, target, family.not_shared)
        (family.to_sklearn if library == "sklearn" else family.from_sklearn)(model, target)
    return target


def _holds_fastml(step: Any) -> bool:
    parts = [step, *step.get_params().values()] if isinstance(step, BaseEstimator) else []
    return any(kind.__module__.startswith("fastml.") for part in parts for kind in type(part).__mro__)


def _convert_steps(model: Any, library: str, fitted: bool) -> Any:
    lists = {name: are_fitted for name, are_fitted in _STEP_LISTS[type(model)].items() if name in vars(model)}
    shell = copy(model)
    vars(shell).update(dict.fromkeys(lists))
    target = deepcopy(shell)
    for name, are_fitted in lists.items():
        vars(target)[name] = [
            (label, _convert(step, library, fitted and are_fitted and _is_used(columns)), *deepcopy(columns))
            for label, step, *columns in vars(model)[name]
        ]
    if isinstance(model, ColumnTransformer):
        target.remainder = _convert(model.remainder, library, fitted=False)
        if hasattr(target, "_remainder"):
            target._remainder = ("remainder", target.remainder, target._remainder[2])
    return target


def _is_used(columns: list[Any]) -> bool:
    """A ColumnTransformer does not fit a step for which it selects no column."""
    return not columns or not _is_empty_column_selection(columns[0])
