from fastml._native.assign import Assigner
from fastml._native.rows import Rows
from fastml._runtime.types import Array

class Centroids:
    sizes: Array
    def __init__(self, rows: Rows, weights: Array | None, k: int) -> None: ...
    def follow(self, assigner: Assigner, n_threads: int) -> bool: ...
    def move(self, rows: Array, source: int, target: int) -> None: ...
    def sums(self) -> Array: ...
    def recentre(self, centres: Array, shifts: Array, history: Array | None, n_threads: int) -> None: ...

def cost(
    rows: Rows,
    weights: Array | None,
    centres: Array,
    labels: Array | None,
    n_threads: int,
    distances: Array | None = None,
) -> float: ...
