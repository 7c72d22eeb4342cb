from fastml._native.rows import Rows
from fastml._runtime.types import Array

class Swaps:
    n_swaps: int
    n_scored: int
    n_measured: int
    def __init__(
        self,
        rows: Rows,
        kind: int,
        root: bool,
        factor: float,
        words: Array,
        weights: Array | None,
        medoids: Array,
        n_threads: int,
    ) -> None: ...
    def start(self, uniforms: Array | None) -> None: ...
    def sweep(self, order: Array) -> bool: ...
