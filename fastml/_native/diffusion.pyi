from fastml._runtime.types import Array

BLOCK_WIDTH: int

def step(
    starts: Array,
    indices: Array,
    values: Array,
    X: Array,
    Z: Array,
    a: float,
    b: float,
    c: float,
    n_threads: int,
) -> None: ...
