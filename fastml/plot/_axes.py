"""What the plots share: new axes, names that stay text, and checks of their arguments."""

from numbers import Integral
from typing import Any

import numpy as np

from fastml._runtime.types import Array, Data

AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError("fastml.plot needs Matplotlib, which is in fastml's `plot` extra.") from error


def new_axes(inches: Any = None) -> Any:
    require_matplotlib()
    from matplotlib.pyplot import subplots

    return subplots(figsize=inches, layout="constrained")[1]


def check_levels(levels: Data) -> Array:
    """Probabilities, from the greatest to the least."""
    array = np.atleast_1d(levels)
    if array.ndim > 1 or array.dtype.kind != "f" or not (array.size and ((array > 0) & (array < 1)).all()):
        raise ValueError(f"levels must be one or more probabilities between 0 and 1; got {levels!r}.")
    return np.unique(array)[::-1]


def column_number(model: Any, feature: int | str, n_features: int) -> int:
    names = list(getattr(model, "feature_names_in_", ()))
    if isinstance(feature, str) and feature in names:
        return names.index(feature)
    if isinstance(feature, Integral) and 0 <= int(feature) < n_features:
        return int(feature)
    raise ValueError(f"The feature {feature!r} is neither a column's name nor a number below {n_features}.")


def column_of(X: Data, number: int) -> Array:
    return np.asarray(X.iloc[:, number] if hasattr(X, "iloc") else X[:, number], np.float64)


def name_axis(axis: Any, model: Any, number: int) -> None:
    if hasattr(model, "feature_names_in_"):
        axis.set_label_text(model.feature_names_in_[number], **AS_TEXT)
