from fastml._native.codes import CodedRows
from fastml._native.rows import Frame, Rows
from fastml._runtime.types import Array

MAX_TRIALS: int

class Seeder:
    def __init__(
        self,
        rows: Rows,
        weights: Array | None,
        side_by_side: bool,
        coded: CodedRows | None,
        frame: Frame | None,
        n_threads: int,
    ) -> None: ...
    def draw(self, uniforms: Array) -> Array | None: ...
    def attempt(self, positions: Array) -> list[float]: ...
    def keep(self, trial: int) -> None: ...
    def start(self, row: int) -> None: ...
    def add(self, row: int) -> None: ...
