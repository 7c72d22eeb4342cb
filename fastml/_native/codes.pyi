from fastml._native.rows import Frame, Rows

WORTHWHILE: bool
MAX_FEATURES: int

class CodedRows:
    def __init__(self, rows: Rows, frame: Frame, n_threads: int) -> None: ...
