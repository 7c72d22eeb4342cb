from fastml._native.codes import CodedRows
from fastml._native.collect import Neighbors
from fastml._native.rows import Frame, Rows
from fastml._runtime.types import Array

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
    sequence: Array | None,
    heights: Array | None,
) -> int: ...
