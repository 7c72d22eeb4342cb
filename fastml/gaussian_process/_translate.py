"""Copies a kernel, putting fastml's classes in the place of scikit-learn's."""

import copy
from typing import Any

from sklearn.base import clone

from fastml.gaussian_process import kernels
from fastml.gaussian_process._algebra import is_kernel

_BUILT_IN = {kernels.__name__, kernels.Kernel.__module__, "sklearn.gaussian_process.kernels"}


def translated(kernel: Any) -> Any:
    """A user's own class stays as it is, whichever library it inherits from."""
    kind = type(kernel)
    if kind.__module__ not in _BUILT_IN or kind.__name__ not in kernels.__all__:
        return clone(kernel)
    arguments = kernel.get_params(deep=False)
    if is_kernel(wrapped := arguments.get("constant_value")):
        return translated(wrapped)  # scikit-learn's `+` and `*` take any kernel but their own for a number
    copies = {name: translated(v) if is_kernel(v) else copy.copy(v) for name, v in arguments.items()}
    return getattr(kernels, kind.__name__)(**copies)
