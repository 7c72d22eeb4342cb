from fastml._runtime.types import Array
from fastml.graphical._factors import FactorGraph

def draw(conditionals: FactorGraph, order: Array, seed: int, codes: Array, n_threads: int) -> None: ...
def count_rows(families: FactorGraph, codes: Array, weights: Array | None, n_threads: int) -> None: ...
def score_parents(
    codes: Array,
    weights: Array | None,
    sizes: Array,
    bundle_start: Array,
    total: float,
    price: float,
    family: Array,
    wanted: Array,
    scores: Array,
    n_threads: int,
) -> None: ...
