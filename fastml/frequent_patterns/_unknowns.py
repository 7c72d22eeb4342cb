"""Counts for tables with missing values: a basket says nothing about an itemset unless it knows all its items."""

from collections.abc import Iterable
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from fastml._runtime.types import Array
from fastml.frequent_patterns._baskets import Baskets

HELD, UNKNOWN = 1, 2


class Evidence:
    """Sets of baskets, as the bits of integers."""

    def __init__(self, baskets: Baskets) -> None:
        column_of = {label: column for column, label in enumerate(baskets.labels)}
        self.n_baskets = len(baskets.starts) - 1
        states = np.ones(len(baskets.codes), np.int8) + (0 if baskets.unknown is None else baskets.unknown)
        table = csr_array((states, baskets.codes, baskets.starts), (self.n_baskets, len(column_of))).tocsc()

        @cache
        def having(item: object, state: int) -> int:
            flags = table[:, [column_of[item]]].toarray() == state
            return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")

        self._all, self._having = (1 << self.n_baskets) - 1, having

    def count(self, holding: Iterable[object] = (), knowing: Iterable[object] = ()) -> int:
        """The baskets that hold all of some items, and have a value for all of some others."""
        chosen = self._all
        for item in holding:
            chosen &= self._having(item, HELD)
        for item in knowing:
            chosen &= ~self._having(item, UNKNOWN)
        return chosen.bit_count()

    def supports(self, itemsets: Array) -> Array:
        return np.array(
            [self.count(items) / (self.count(knowing=items) or 1) for items in itemsets], np.float64
        )
