from fastml._native.rows import Rows
from fastml._runtime.types import Array

PANEL_WIDTH: int
HAS_SHORTS: bool

def from_matrix(distances: Rows, first_row: int, factor: float, words: Array, n_threads: int) -> bool: ...
def from_rows(
    rows: Rows,
    origin: Array,
    unit: float,
    shorts: bool,
    root: bool,
    factor: float,
    words: Array,
    n_threads: int,
) -> None: ...
