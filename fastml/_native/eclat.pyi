from collections.abc import Callable

from fastml._runtime.types import Array

class TooManyItemsets(MemoryError): ...

def mine(
    starts: Array,
    codes: Array,
    ranks: Array,
    columns: Array,
    min_count: int,
    max_length: int,
    room: Callable[[], int],
    itemset_bytes: int,
    item_bytes: int,
    n_threads: int,
) -> tuple[list[Array], int]: ...
