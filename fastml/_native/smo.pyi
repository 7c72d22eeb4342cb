from collections.abc import Callable
from typing import Any

from fastml._runtime.types import Array

CHUNK_ROWS: int
COSTLY_CYCLES: int
FEWEST_CACHED_COLUMNS: int

class BoundKernel:
    def __init__(self, formula: Any, rows: Any, pivots: Any) -> None: ...

class Evaluator:
    def __init__(
        self,
        ids: Array,
        first_run: Array,
        runs: Array,
        term_rows: Array,
        coefficients: Array,
        intercepts: Array,
    ) -> None: ...
    def __call__(self, kernel: BoundKernel, n_queries: int, n_threads: int) -> Array: ...

def train_machines(
    task: Any,
    result: Any,
    fast: BoundKernel,
    exact: BoundKernel,
    magnitude: Array,
    roundoff: Array,
    machines: Array,
    largest: int,
    n_solvers: int,
    threads_each: int,
    on_round: Callable[[float], bool] | None = None,
    on_machine: Callable[[], object] | None = None,
) -> list[dict[str, int]]: ...
def probabilities(decisions: Array, sigmoids: Array, k: int, n_threads: int) -> Array: ...
