from fastml._runtime.types import Array
from fastml.graphical._factors import FactorGraph

def collect(
    model: FactorGraph, active: Array, state: Array, buckets: FactorGraph, position: Array, maximise: bool
) -> float: ...
def distribute(
    buckets: FactorGraph, position: Array, first: int, state_start: Array, marginals: Array
) -> None: ...
