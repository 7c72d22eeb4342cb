from fastml._runtime.types import Array

class Splitter:
    def __init__(
        self, starts: Array, items: Array, supports: Array, n_items: int, min_confidence: float
    ) -> None: ...
    def fill(self, out: Array) -> int: ...
