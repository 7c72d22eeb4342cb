from fastml._native.gaussians import Components, Tally
from fastml._runtime.types import Array

LANES: int
LOG_OF_ZERO: float

def largest_count(X: Array) -> int: ...
def symbol_tables(probabilities: Array) -> tuple[Array, Array, Array]: ...

class Emissions:
    n_rows: int
    n_states: int
    stride: int
    n_sums: int
    row_cost: int

class Symbols(Emissions):
    def __init__(self, X: Array, n_states: int, tables: tuple[Array, Array, Array]) -> None: ...

class Counts(Emissions):
    def __init__(self, X: Array, n_states: int, rates: Array, log_rates: Array) -> None: ...

class Mixtures(Emissions):
    def __init__(
        self,
        X: Array,
        n_states: int,
        components: Components,
        tally: Tally,
        bells: tuple[Array | None, ...] | None,
    ) -> None: ...
