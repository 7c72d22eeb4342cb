from fastml._native.rows import Frame, Rows
from fastml._runtime.types import Array

GROUP_STEP: int
VICINITY: int

class Assigner:
    labels: Array
    def __init__(self, rows: Rows, frame: Frame, k: int, n_groups: int, block_size: int) -> None: ...
    def set_vicinities(
        self, members: Array, own_lanes: Array, panels: Array, reaches: Array, guesses: Array
    ) -> None: ...
    def assign(self, centres: Array, shifts: Array | None, n_threads: int) -> tuple[int, int]: ...

def nearest(rows: Rows, centres: Array) -> Array: ...
