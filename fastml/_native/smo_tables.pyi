from fastml._runtime.types import Array

def row_moments(X: Array, centre: Array, origin: float, n_threads: int) -> Array: ...
def narrow(X: Array, centre: Array, scale: float, n_threads: int) -> tuple[Array, Array]: ...
def compress(
    values: Array,
    indices: Array | None,
    starts: Array | None,
    n: int,
    d: int,
    centre_indices: Array,
    centre_values: Array,
    scale: float,
    n_threads: int,
) -> tuple[Array, Array, Array, Array, Array, int]: ...
