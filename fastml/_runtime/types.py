"""Names for the types that pass between the layers."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Data: TypeAlias = Any  # as the user holds it: a list, an array, a frame or a sparse matrix
Matrix: TypeAlias = Any  # checked: a C-ordered float array, or a canonical SciPy sparse matrix
