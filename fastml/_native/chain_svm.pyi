from fastml._runtime.types import Array

class Decoder:
    def __init__(self, weights: Array, n_labels: int, n_features: int, is_chain: bool) -> None: ...
    def weights(self) -> Array: ...
    def decode(
        self,
        X: Array,
        edges: Array,
        n_threads: int,
        labels: Array | None = None,
        hinges: Array | None = None,
        scores: Array | None = None,
    ) -> Array: ...

class Trainer(Decoder):
    n_bytes: int
    def __init__(
        self,
        X: Array,
        edges: Array,
        labels: Array,
        costs: Array,
        n_labels: int,
        is_chain: bool,
        fit_intercept: bool,
        batch_size: int,
        n_threads: int,
    ) -> None: ...
    def run(self, order: Array, gaps: Array, losses: Array) -> None: ...
