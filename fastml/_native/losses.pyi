from fastml._runtime.types import Array

def evaluate(
    formula: int,
    parameter: float,
    y: Array,
    raw: Array,
    weights: Array | None,
    derivatives: Array | None,
    n_threads: int,
) -> Array: ...
def probabilities(log_odds: Array, n_threads: int) -> Array: ...
