import numpy as np

from fastml._runtime.types import Array
from fastml.ensemble._binning import BinnedTable
from fastml.ensemble._newton import GrowthRules

NODE: np.dtype[np.void]

class NewtonGrower:
    rows_counted: int
    def __init__(
        self, table: BinnedTable, rules: GrowthRules, weights: Array | None, n_threads: int
    ) -> None: ...
    def grow(self, derivatives: Array, gradients: float, hessians: float, seed: int) -> Array: ...
    def add_values(self, values: Array, raw: Array) -> None: ...
    def find_leaves(self, leaves: Array) -> None: ...
