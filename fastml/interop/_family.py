"""What the conversions of all families share: namesakes, parameters, and attributes that carry over."""

from collections.abc import Callable
from copy import deepcopy
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from fastml._runtime.types import Array

PROBE_ROWS = 32  # on which a converted model is compared with its source
PROBE_TOLERANCE = 1e-3  # of the answers' size: far above rounding, unless digits have cancelled
STANDARDISE = "Centre and scale the columns, and fit again."


class Family(NamedTuple):
    """Classes that have one name in both libraries. Each function completes its second argument, which
    arrives with the parameters of the first and with the fitted attributes that need no translation."""

    package: str
    names: tuple[str, ...]
    to_sklearn: Callable[[Any, Any], None]
    from_sklearn: Callable[[Any, Any], None]
    not_shared: tuple[str, ...] = ()  # public attributes that the other library lacks, or holds otherwise


def unfitted(model: Any, library: str, package: str, name: str) -> Any:
    """An estimator of that library with the parameters of `model` that it takes."""
    target = getattr(import_module(f"{library}.{package}"), name)()
    for key in target.get_params(deep=False).keys() & vars(model).keys():
        value = vars(model)[key]
        if not (isinstance(value, str) and value in ("deprecated", "warn")):  # these stand for the default
            setattr(target, key, deepcopy(value))
    if "_sklearn_output_config" in vars(model):
        target._sklearn_output_config = dict(model._sklearn_output_config)
    return target


def copy_fitted(model: Any, target: Any, leave_out: tuple[str, ...]) -> None:
    for name, value in vars(model).items():
        is_public = name.endswith("_") and not name.startswith("_")
        if is_public and name not in leave_out and not hasattr(type(target), name):
            setattr(target, name, deepcopy(value))


def refusal(model: Any, reason: str) -> ValueError:
    other = "scikit-learn" if type(model).__module__.startswith("fastml.") else "fastml"
    return ValueError(f"{other} cannot hold this {type(model).__name__}: {reason}")


def probe_rows(n_rows: int) -> Array:
    return np.arange(0, n_rows, 1 + n_rows // PROBE_ROWS)


def agree(got: Array, expected: Array, least_size: float = 0.0) -> bool:
    size = max(np.abs(expected).max(initial=0), least_size)
    return bool(np.abs(got - expected).max(initial=0) <= PROBE_TOLERANCE * size)
