from fastml._runtime.types import Array

class Packed:
    def __init__(
        self,
        sources: Array,
        edges: Array,
        tables: Array,
        tests: Array,
        is_leaf: Array,
        n_splits: Array,
        outputs: Array,
        leaf_values: Array,
    ) -> None: ...
    def add(self, X: Array, sums: Array, n_threads: int) -> None: ...
