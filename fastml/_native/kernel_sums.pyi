from fastml._distance.kdtree import Cells
from fastml._native.rows import Rows
from fastml._runtime.types import Array

MAX_LEAF: int

class Summer:
    def __init__(
        self,
        shape: int,
        power: int,
        squared: bool,
        arcs: bool,
        width: float,
        log_atol: float,
        rtol: float,
        total_weight: float,
    ) -> None: ...
    def attach(self, tree: Cells, kind: int, p: float, sweep: bool) -> None: ...
    def over_cells(self, queries: Rows, out: Array, n_threads: int) -> int: ...
    def over_distances(self, distances: Rows, weights: Array | None, out: Array) -> None: ...
