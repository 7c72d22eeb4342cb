from fastml._native.gaussians import Components, Tally
from fastml._runtime.types import Array

def accumulate(
    X: Array,
    weights: Array | None,
    tally: Tally,
    components: Components | None,
    labels: Array | None,
    shares: Array | None,
    n_threads: int,
) -> tuple[Array, float, float]: ...
def query(
    X: Array,
    components: Components,
    n_threads: int,
    densities: Array | None = None,
    shares: Array | None = None,
    scores: Array | None = None,
    labels: Array | None = None,
) -> bool: ...
