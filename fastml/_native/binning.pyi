from fastml._runtime.types import Array

def fill_bins(
    X: Array, rows: Array, thresholds: Array, n_bins: Array, by_row: Array, by_column: Array, n_threads: int
) -> None: ...
