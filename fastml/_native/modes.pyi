from fastml._distance.kdtree import Cells
from fastml._runtime.types import Array

def climb(
    tree: Cells, limit: float, max_iter: int, seeds: Array, counts: Array, n_moves: Array, n_threads: int
) -> int: ...
def thin(tree: Cells, limit: float, modes: Array, flags: Array) -> None: ...
