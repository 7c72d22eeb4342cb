"""X = L Q for a wide X that is never held whole. Q has orthonormal rows, and L no more columns than rows.

Halves of the columns are factored, and then the two factors side by side. Q would be as large as a dense X, so a
product with it repeats the factorisations, which holds only a few n x n matrices for each halving.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from fastml._runtime.types import Array


@dataclass
class PanelFactors:
    """panel(columns) is a dense copy of at most `width` columns, which should come with the longest first."""

    panel: Callable[[Array], Array]
    width: int

    def _stacked(self, columns: Array) -> list[Array]:
        if len(columns) <= self.width:
            return [self.panel(columns)]
        return [self.left(half) for half in np.array_split(columns, 2)]

    @staticmethod
    def _factored(parts: list[Array], mode: str) -> tuple[Array, ...]:
        """With pivots, and the longest columns first, each column's error is small beside that column."""
        return scipy.linalg.qr(
            np.hstack(parts).T, overwrite_a=True, mode=mode, pivoting=True, check_finite=False
        )

    def left(self, columns: Array) -> Array:
        """L"""
        _, triangle, pivots = self._factored(self._stacked(columns), "raw")
        return triangle.T[pivots.argsort()]

    def times_right(self, amounts: Array, columns: Array) -> Array:
        """amounts @ Q"""
        parts = self._stacked(columns)
        amounts, cut = amounts @ self._factored(parts, "economic")[0].T, parts[0].shape[1]
        del parts
        if len(columns) <= self.width:
            return amounts
        halves = zip(np.split(amounts, [cut], axis=1), np.array_split(columns, 2), strict=True)
        return np.hstack([self.times_right(*half) for half in halves])
