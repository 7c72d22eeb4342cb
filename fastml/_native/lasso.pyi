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
