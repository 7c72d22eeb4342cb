from fastml._runtime.types import Array

class Path:
    features: Array
    coefs: Array
    outcomes: Array
    work: float
    def __init__(
        self, penalties: Array, start: Array | None, positive: bool, tol: float, max_sweeps: int
    ) -> None: ...

def gram_path(gram: Array, correlations: Array, total: float, path: Path) -> None: ...
def newton_steps(
    matrix: tuple[Array, Array, Array],
    features: Array,
    formula: int,
    y: Array,
    weights: Array | None,
    centred: bool,
    l1: float,
    l2: float,
    goal: float,
    hard: bool,
    w: Array,
) -> tuple[int, int]: ...

class Columns:
    means: Array
    norms: Array
    def __init__(
        self,
        values: Array,
        rows: Array | None,
        indices: Array | None,
        starts: Array | None,
        roots: Array,
        p: int,
        centred: bool,
        n_threads: int,
    ) -> None: ...
    def correlations(self, target: Array) -> Array: ...
    def path(self, target: Array, path: Path) -> int: ...
    def joint_path(self, targets: Array, path: Path) -> None: ...
