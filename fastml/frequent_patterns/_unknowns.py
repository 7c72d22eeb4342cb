"""Counts for tables with missing values: a basket says nothing about an itemset unless it knows all its items."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from fastml._runtime.types import Array, Matrix
from fastml.frequent_patterns._baskets import Baskets


def _column_bits(matrix: Matrix, column: int) -> int:
    flags = np.zeros(matrix.shape[0], bool)
    flags[matrix.indices[matrix.indptr[column] : matrix.indptr[column + 1]]] = True
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


class Evidence:
    """Sets of baskets, as the bits of integers."""

    def __init__(self, baskets: Baskets) -> None:
        column_of = {label: column for column, label in enumerate(baskets.labels)}
        self.n_baskets = baskets.held.shape[0]
        self._all = (1 << self.n_baskets) - 1
        self._held = cache(lambda item: _column_bits(baskets.held, column_of[item]))
        self._unknown = cache(
            lambda item: 0 if baskets.unknown is None else _column_bits(baskets.unknown, column_of[item])
        )

    def count(self, holding: Iterable[object] = (), knowing: Iterable[object] = ()) -> int:
        """The baskets that hold all of some items, and have a value for all of some others."""
        chosen = self._all
        for item in holding:
            chosen &= self._held(item)
        for item in knowing:
            chosen &= ~self._unknown(item)
        return chosen.bit_count()

    def supports(self, itemsets: Array) -> Array:
        return np.array(
            [self.count(items) / (self.count(knowing=items) or 1) for items in itemsets], np.float64
        )
