from typing import Any

from fastml._runtime.types import Array, Matrix

class Descent:
    def __init__(
        self,
        X: Matrix,
        targets: Array,
        weights: Array | None,
        training: Array,
        held_out: Array,
        settings: dict[str, Any],
        n_machines: int,
        t: float,
        seed: int,
        n_threads: int,
    ) -> None: ...
    def start(
        self, theta: Array, average: Array, n_averaged: float, labels: Array, class_weights: Array
    ) -> None: ...
    def run(self, n_epochs: int) -> list[tuple[int, int, float, int]]: ...
    def coefficients(self, averaged: bool) -> Array: ...
