from fastml._runtime.types import Array
from fastml.graphical._factors import FactorGraph

def propagate(
    model: FactorGraph,
    evidence: Array,
    state_start: Array,
    marginals: Array,
    max_iter: int,
    tol: float,
    damping: float,
    n_threads: int,
) -> tuple[int, float, bool]: ...
def gibbs(
    model: FactorGraph, evidence: Array, seed: int, burn_in: int, thin: int, samples: Array, n_threads: int
) -> bool: ...
