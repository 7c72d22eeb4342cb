from fastml._runtime.types import Array, Matrix

def accumulate(
    X: Matrix,
    targets: Array | None,
    weights: Array | None,
    labels: Array | None,
    n_classes: int,
    form: str,
    pooled: bool,
    n_threads: int,
) -> tuple[Array, Array, Array, Array]: ...
