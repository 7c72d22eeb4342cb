from fastml._runtime.types import Array

METHODS: tuple[str, ...]

class Codebook:
    def __init__(self, dictionary: Array, with_gram: bool, n_threads: int) -> None: ...
    def encode(
        self,
        signals: Array,
        codes: Array,
        method: str,
        alpha: float,
        limit: int,
        tol: float,
        positive: bool,
        warm: bool,
        n_threads: int,
    ) -> tuple[int, int]: ...
    def squared_length(self, usage: Array) -> float: ...

def summarise(signals: Array, codes: Array) -> tuple[Array, Array, float, float]: ...
def update_atoms(atoms: Array, usage: Array, pulls: Array, positive: bool) -> None: ...
