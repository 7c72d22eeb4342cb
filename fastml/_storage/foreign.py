"""scikit-learn's preprocessing steps and splitters, carried by skops."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastml._runtime.sparse import check_structure
from fastml._storage.archive import check_members

MODULES = tuple(
    f"sklearn.{name}"
    for name in (
        *("preprocessing", "impute", "feature_selection", "feature_extraction", "compose"),
        *("random_projection", "kernel_approximation", "dummy", "model_selection._split"),
    )
)
# What a step may hold. skops would also rebuild models such as SVC, whose compiled code trusts their state.
PART_MODULES = (*MODULES, "sklearn.linear_model", "sklearn.pipeline", "sklearn.utils", "sklearn._loss")
MERSENNE_WORDS = 624
_SCORES = ("f_classif", "f_regression", "r_regression", "chi2")
_SPLITTERS = (
    *("KFold", "StratifiedKFold", "GroupKFold", "RepeatedKFold", "RepeatedStratifiedKFold", "LeaveOneOut"),
    *("ShuffleSplit", "StratifiedShuffleSplit", "TimeSeriesSplit", "PredefinedSplit"),
)
# Beyond what skops trusts by itself
TRUSTED = [
    *("numpy.dtype", "numpy.number", "builtins.object", "scipy.interpolate._bsplines.BSpline"),
    "sklearn.compose._column_transformer.make_column_selector",
    *(f"sklearn.feature_selection._univariate_selection.{name}" for name in _SCORES),
    *(f"sklearn.model_selection._split.{name}" for name in _SPLITTERS),
]


def is_carried(value: Any) -> bool:
    return type(value).__module__.startswith(MODULES)


def _skops() -> Any:
    try:
        import skops.io
    except ImportError as error:
        raise ImportError(
            "A model with scikit-learn's steps needs skops: install the extra `pipelines`."
        ) from error
    return skops.io


def check_generator_state(state: Any) -> None:
    if not 0 <= state["state"].get("pos", 0) <= MERSENNE_WORDS:  # NumPy would read there unchecked
        raise ValueError("a random generator's position is out of range")


def _parts(step: Any) -> Iterator[Any]:
    """The step, and everything that it holds."""
    waiting, met = [step], {}
    while waiting:
        if id(value := waiting.pop()) in met or isinstance(value, str | int | float | np.generic | type):
            continue
        met[id(value)] = value
        yield value
        if isinstance(value, Mapping):
            waiting += [*value, *value.values()]
        elif isinstance(value, list | tuple | set | frozenset):
            waiting += value
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            waiting += value.ravel().tolist()
        waiting += getattr(value, "__dict__", {}).values()


def _is_unchecked(part: Any) -> bool:
    module = type(part).__module__
    return module.startswith("sklearn.") and not module.startswith(PART_MODULES)


def _check(part: Any) -> None:
    """Refuses state that would send compiled code out of bounds, or that stands in for a method."""
    kind = type(part)
    if _is_unchecked(part):
        raise ValueError(f"a step holds a {kind.__name__}, whose state cannot be checked")
    if issparse(part):
        check_structure(part, "an attribute")
    elif isinstance(part, np.random.RandomState):
        check_generator_state(part.get_state(legacy=False))
    elif kind.__name__ == "BSpline":
        kind(part.t, part.c, part.k)  # which checks them against each other
    elif kind.__module__.startswith("sklearn."):
        for name in getattr(part, "__dict__", ()):
            if any(callable(vars(base).get(name)) for base in kind.__mro__):
                raise ValueError(f"it would replace {name!r}, which is no part of a {kind.__name__}'s state")


def to_bytes(step: Any) -> tuple[bytes, list[str]]:
    """The step's bytes, and what it holds that would not be loaded again."""
    content = _skops().dumps(step)
    untrusted = [name for name in _skops().get_untrusted_types(data=content) if name not in TRUSTED]
    return content, untrusted or sorted({type(part).__name__ for part in _parts(step) if _is_unchecked(part)})


def from_bytes(content: bytes) -> Any:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_members(archive, len(content))
    step = _skops().loads(content, trusted=TRUSTED)
    if not is_carried(step):
        raise ValueError(f"a {type(step).__name__} is not a preprocessing step")
    for part in _parts(step):
        _check(part)
    return step
