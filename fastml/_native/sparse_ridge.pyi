from fastml._runtime.types import Array, Matrix

def solve(
    X: Matrix,
    weights: Array,
    mean: Array,
    squares: Array,
    alphas: Array,
    right_sides: Array,
    tol: float,
    max_iter: int,
    precondition: bool,
    n_threads: int,
) -> tuple[Array, Array]: ...
