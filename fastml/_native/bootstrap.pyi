from fastml._runtime.types import Array

def draw_rows(
    seed: int, n_draws: int, shares: Array | None, guide: Array | None, counts: Array, drawn: Array | None
) -> None: ...
