from fastml._runtime.types import Array

def split(X: Array, order: Array, nodes: Array, leaf_size: int, n_threads: int) -> None: ...
def fill(
    X: Array,
    order: Array,
    nodes: Array,
    start: int,
    stop: int,
    leaf_size: int,
    boxes: Array,
    leaves: Array,
    n_threads: int,
) -> None: ...
def restore(order: Array, nodes: Array, leaves: Array, X: Array) -> None: ...
def summarise(nodes: Array, boxes: Array, leaves: Array, weights: Array | None, moments: Array) -> None: ...
