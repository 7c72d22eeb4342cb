from fastml._runtime.types import Array

def tally(
    indices: Array,
    indptr: Array,
    weights: Array | None,
    labels: Array,
    n_classes: int,
    shares: Array | None,
    n_threads: int,
) -> Array: ...
def average(
    indices: Array, indptr: Array, weights: Array | None, targets: Array, n_threads: int
) -> Array: ...
def inverse_distances(distances: Array, indptr: Array) -> Array: ...
