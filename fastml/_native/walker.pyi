from fastml._runtime.types import Array

class Packed:
    def __init__(self, n_trees: int, n_nodes: int, n_entries: int, n_features: int, sets: Array) -> None: ...
    def pack(
        self,
        tree: int,
        root: int,
        next_entry: int,
        next_set: int,
        feature: Array,
        threshold: Array,
        missing_left: Array,
        count: Array,
        n_entries: Array,
        column: Array,
        amount: Array,
    ) -> None: ...
    def walk(
        self,
        values: Array,
        pattern: tuple[Array, Array] | None,
        first_tree: int,
        last_tree: int,
        out: Array,
        n_threads: int,
    ) -> None: ...
