from fastml._native.codes import CodedRows
from fastml._native.collect import Neighbors
from fastml._native.rows import Frame, Rows

QUERY_STEP: int

def search(
    rows: Rows,
    frame: Frame,
    coded: CodedRows | None,
    queries: Rows,
    kind: int,
    p: float,
    found: Neighbors,
    block_size: int,
    n_threads: int,
) -> int: ...
