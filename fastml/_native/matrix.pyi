from fastml._native.rows import Rows
from fastml._runtime.types import Array

def fill(
    A: Rows,
    B: Rows,
    kind: int,
    p: float,
    origin: Array,
    finish: tuple[bool, float, bool],
    out: Rows,
    n_threads: int,
) -> None: ...
def fill_to_points(
    A: Rows, B: Rows, squares: Array, finish: tuple[bool, float, bool], out: Rows, n_threads: int
) -> None: ...
