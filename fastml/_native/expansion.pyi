from fastml._runtime.types import Array

def expand(
    shape: tuple[int, ...],
    unary: Array,
    pairwise: Array,
    weights: Array | None,
    evidence: Array | None,
    labels: Array,
    first_label: int,
    max_moves: int,
    negligible: float,
    n_threads: int,
) -> tuple[bool, int, int]: ...
