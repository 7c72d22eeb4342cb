from typing import Any

from fastml._native.ranking import Ranks
from fastml._runtime.types import Array

class Grower:
    def __init__(
        self,
        ranks: Ranks,
        rules: dict[str, Any],
        monotonic: Array | None,
        n_outputs: int,
        n_classes: int,
        n_words: int,
        max_nodes: int,
        n_threads: int,
    ) -> None: ...
    def grow(
        self,
        y: Array,
        weights: Array | None,
        seed: int,
        min_leaf_weight: float,
        min_decrease: float,
        n_threads: int,
    ) -> int: ...
    def records(self, every_node: bool, leaf_of_row: Array | None) -> dict[str, Array]: ...
