from fastml._runtime.types import Array

SHORTS_ARE_FAST: bool

def quantise(X: Array, centre: Array, step: float, n_threads: int) -> tuple[Array, Array]: ...
def row_moments(X: Array, centre: Array, origin: float, n_threads: int) -> Array: ...
def narrow(X: Array, centre: Array, scale: float, n_threads: int) -> tuple[Array, Array]: ...
def compress(
    values: Array,
    indices: Array | None,
    starts: Array | None,
    n: int,
    d: int,
    centre_indices: Array,
    centre: Array,
    scale: float,
    exact: bool,
    n_threads: int,
) -> tuple[Array, int, Array, Array, Array, int]: ...
