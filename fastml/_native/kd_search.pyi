from fastml._native.collect import Neighbors
from fastml._native.rows import Rows
from fastml._runtime.types import Array

class Walker:
    def __init__(self, order: Array, nodes: Array, boxes: Rows, leaves: Rows, d: int) -> None: ...
    def search(
        self, queries: Rows, sequence: Array | None, kind: int, p: float, found: Neighbors, n_threads: int
    ) -> int: ...
