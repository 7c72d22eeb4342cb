from fastml._runtime.types import Array

def all_pairs(
    starts: Array, heads: Array, lengths: Array, row_of: Array, out: Array, n_threads: int
) -> None: ...
def project(
    distances: Array, starts: Array, entries: Array, lengths: Array, unit: float, axes: Array, n_threads: int
) -> Array: ...
