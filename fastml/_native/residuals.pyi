from fastml._runtime.types import Array, Matrix

def residual_sums(
    X: Matrix, targets: Array, weights: Array | None, coef: Array, n_threads: int
) -> tuple[Array, Array]: ...
