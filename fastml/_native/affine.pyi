from enum import IntEnum

from fastml._runtime.types import Array, Matrix

class Output(IntEnum):
    SCORES = 0
    WINNERS = 1
    EXPONENTIALS = 2

def apply(X: Matrix, coef: Array, intercept: Array, output: Output, n_threads: int) -> tuple[Array, bool]: ...
def multiply(X: Matrix, right: Array, intercept: Array, out: Array, n_threads: int) -> bool: ...
