from fastml._runtime.types import Array

class Components:
    def __init__(self, form: int, means: Array, factors: Array, offsets: Array) -> None: ...

class Tally:
    origins: Array
    size: int
    def __init__(self, origins: Array, order: int) -> None: ...
    def unpack(self, totals: Array) -> tuple[Array, Array, Array]: ...
