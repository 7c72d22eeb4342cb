from collections.abc import Mapping

from fastml._native.ranking import Ranks
from fastml._runtime.types import Array

class Grower:
    def __init__(
        self,
        ranks: Ranks,
        rules: Mapping[str, float],
        n_bins: Array,
        members: Array,
        first_member: Array,
        lightest: float,
        n_threads: int,
    ) -> None: ...
    def grow(
        self,
        gradients: Array,
        hessians: Array | None,
        weights: Array | None,
        seed: int,
        min_leaf_weight: float,
        min_decrease: float,
    ) -> tuple[Array, ...] | None: ...
    def work(self) -> tuple[int, int]: ...
    def add(self, by_leaf: Array, sums: Array) -> None: ...
