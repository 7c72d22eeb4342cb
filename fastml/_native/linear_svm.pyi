from fastml._runtime.types import Array

ROW_PADDING: int

class Design:
    def __init__(
        self, values: Array, indices: Array | None, starts: Array | None, shape: tuple[int, ...], bias: float
    ) -> None: ...
    def squared_norms(self) -> Array: ...

class MarginSolver:
    def __init__(
        self, design: Design, terms: Array, squared_norms: Array, epsilon: float, w: Array
    ) -> None: ...
    def descend(self, tol: float, max_epochs: int, seed: int) -> int: ...
    def newton(
        self, squared: bool, direct: bool, tol: float, spread: float, max_steps: int, n_threads: int
    ) -> int: ...

def solve_joint(
    design: Design,
    labels: Array,
    bounds: Array,
    squared_norms: Array,
    w: Array,
    tol: float,
    max_epochs: int,
    seed: int,
) -> int: ...
