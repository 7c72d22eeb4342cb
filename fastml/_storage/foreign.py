"""scikit-learn's preprocessing steps and splitters, carried by skops."""

import io
import zipfile
from typing import Any

from fastml._storage.archive import check_members

MODULES = tuple(
    f"sklearn.{name}"
    for name in (
        *("preprocessing", "impute", "feature_selection", "feature_extraction", "compose"),
        *("random_projection", "kernel_approximation", "dummy", "model_selection._split"),
    )
)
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


def to_bytes(step: Any) -> tuple[bytes, list[str]]:
    """The step's bytes, and what it holds that would not be loaded again."""
    content = _skops().dumps(step)
    return content, [name for name in _skops().get_untrusted_types(data=content) if name not in TRUSTED]


def from_bytes(content: bytes) -> Any:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_members(archive, len(content))
    step = _skops().loads(content, trusted=TRUSTED)
    if not is_carried(step):
        raise ValueError(f"a {type(step).__name__} is not a preprocessing step")
    return step
