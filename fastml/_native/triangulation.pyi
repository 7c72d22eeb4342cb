from collections.abc import Callable

from fastml._runtime.types import Array
from fastml.graphical._factors import FactorGraph

def triangulate(
    model: FactorGraph,
    state: Array,
    active: Array,
    together: Array,
    bias: Array,
    fill_price: float,
    size_price: float,
    limit: float,
    allocate: Callable[[int, int], tuple[Array, ...]],
) -> tuple[float, tuple[Array, ...] | None]: ...
