from fastml._native.rows import Rows
from fastml._runtime.types import Array

ROWS_PER_BLOCK: int

def locate(
    rows: Rows, edges: Array, starts: Array, words: Array, strides: Array, keys: Array, n_threads: int
) -> None: ...
def span(rows: Rows, extremes: Array, n_threads: int) -> None: ...
