from fastml._runtime.types import Array
from fastml.gaussian_process._program import Program

class Columns:
    n: int
    d: int
    squares: Array | None
    def __init__(self, X: Array) -> None: ...

def fill_own(
    program: Program,
    X: Array,
    columns: Columns,
    matrix: Array,
    gradient: Array | None,
    triangle: bool,
    n_threads: int,
) -> None: ...
def fill_cross(
    program: Program,
    X: Array,
    columns: Columns,
    matrix: Array | None,
    dual: Array | None,
    means: Array | None,
    n_threads: int,
) -> None: ...
def contract(
    program: Program, X: Array, columns: Columns, inverse: Array, dual: Array, jitter: float, n_threads: int
) -> Array: ...
