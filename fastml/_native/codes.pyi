from fastml._native.rows import Frame, Rows
from fastml._runtime.types import Array

WORTHWHILE: bool
MAX_FEATURES: int

class CodedRows:
    def __init__(
        self,
        rows: Rows,
        frame: Frame,
        n_threads: int,
        order: Array | None = None,
        heights: Array | None = None,
    ) -> None: ...

def heights(rows: Rows, frame: Frame, direction: Array, n_threads: int) -> Array: ...
