from fastml._runtime.types import Array

class TooManyItemsets(MemoryError): ...

def mine(
    starts: Array,
    items: Array,
    columns: Array,
    min_count: int,
    max_length: int,
    budget: int,
    itemset_bytes: int,
    item_bytes: int,
    n_threads: int,
) -> tuple[list[Array], int]: ...
