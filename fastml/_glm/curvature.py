"""Approximate inverses of the Hessian, from the cheapest to the best, and their costs.

Costs are in cycles at AVX2's width. They choose among methods, so they are the same on every CPU.
"""

from collections.abc import Callable
from enum import IntEnum
from math import inf

import numpy as np

from fastml._glm.scales import Scales
from fastml._glm.shard import Shard
from fastml._native.glm_algebra import Cholesky, solve_diagonal
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array

Inverse = Callable[[Array], Array]

STEP_OVERHEAD = 100_000  # of the Python around one pass
ROWS_PER_COEFFICIENT = 12  # the smallest sample that gives a useful Hessian
ROWS_PER_BLOCK_COEFFICIENT = 4  # likewise for one class of several, whose curvature lies in few rows
SWEEPS_PER_STEP = 10  # of coordinate descent on sparse columns
SPARE_BYTES = 64 << 20  # a Hessian may take this, or as much as the data


class Detail(IntEnum):
    DIAGONAL = 0  # of centred columns
    BLOCKS = 1  # one per output, if there are several
    FULL = 2


class Costs:
    def __init__(self, shard: Shard) -> None:
        self.shard, k = shard, shard.n_outputs
        self.length = shard.n_values / shard.n_rows + 1
        per_value = (2 if shard.sparse else 0.5) * (1 + k // 4 / 2) + (k > 1) / 4
        self.reading = shard.n_rows * (self.length * per_value + 12 * k)
        self.step = self.reading + 60 * k * shard.n_features + STEP_OVERHEAD

    def gram(self, size: float, n_matrices: int, least_rows: float) -> tuple[float, float]:
        """The cost of making and factorising such matrices, and the share of the rows that they take."""
        shard = self.shard
        if 8 * n_matrices * size**2 > max(SPARE_BYTES, 4 * shard.n_values):
            return inf, 1
        entries = size * self.length / (shard.n_features + 1)
        per_row = n_matrices * (min(size**2 / 14 + 2 * size, entries**2) + 3 * max(entries, self.length) + 20)
        n_rows = max(least_rows, self.step / per_row)
        share = 1 if 2 * n_rows > shard.n_rows else n_rows / shard.n_rows
        factorising = n_matrices * size**2 * (size / 30 + 8)
        preparing = self.reading if share < 1 and not shard.has_sampled else 0
        return preparing + shard.n_rows * (share * per_row + 4 * shard.n_outputs) + factorising, share

    def columns(self, features: Array) -> float:
        """The cost of a Newton step by coordinate descent on these columns, with no Hessian."""
        shard = self.shard
        if not shard.sparse or shard.n_outputs > 1 or shard.n_rows >= 2**31:
            return inf
        sweep = 2.5 * float(shard.column_lengths[features].sum()) + 40 * len(features)
        return SWEEPS_PER_STEP * sweep + 30 * shard.n_rows

    def of(self, detail: Detail, richness: float) -> tuple[float, float]:
        """`richness` multiplies the sample."""
        k, size = self.shard.n_outputs, self.shard.n_features + 1
        if detail == Detail.DIAGONAL:
            return 2 * self.step, 1
        if detail == Detail.FULL:
            return self.gram(k * size, 1, richness * ROWS_PER_COEFFICIENT * k * size)
        return self.gram(size, k, richness * ROWS_PER_BLOCK_COEFFICIENT * size) if k > 1 else (inf, 1)


class Diagonal:
    """The exact inverse for columns that are uncorrelated about their centres."""

    def __init__(self, centres: Array, scatters: Array, totals: Array, scales: Scales) -> None:
        self.centres, self.inverses = centres, 1 / (scatters + scales.ridge[:-1])
        self.totals = totals + scales.ridge[-1]

    @classmethod
    def of_constant_model(cls, scales: Scales) -> "Diagonal":
        centres = scales.centre[np.newaxis].repeat(len(scales.curvatures), axis=0)
        return cls(centres, scales.curvatures[:, np.newaxis] * scales.variance, scales.curvatures, scales)

    @classmethod
    def measured(cls, shard: Shard, scales: Scales) -> "Diagonal":
        sums, squares = shard.curved_moments()
        centres = sums[:, :-1] / (sums[:, -1:] + scales.ridge[-1]) * shard.intercept
        return cls(centres, np.maximum(squares[:, :-1] - centres * sums[:, :-1], 0), sums[:, -1], scales)

    def __call__(self, gradient: Array) -> Array:
        return solve_diagonal(gradient, self.centres, self.inverses, self.totals)

    def restricted(self, free: Array) -> Inverse:
        """The inverse under which only the `free` coefficients move."""
        inverses = self.inverses * free
        return lambda gradient: solve_diagonal(gradient, self.centres, inverses, self.totals)


def measure(detail: Detail, share: float, shard: Shard, scales: Scales) -> Inverse:
    """At the coefficients of the shard's last gradient."""
    if detail == Detail.DIAGONAL:
        return Diagonal.measured(shard, scales)
    ridge = scales.ridge[np.newaxis].repeat(shard.n_outputs, axis=0)
    if detail == Detail.BLOCKS:
        matrices = shard.blocks(share, scales.centre, scales.spread)
    else:
        matrices = shard.hessian(np.ones(ridge.shape, bool), share, scales.centre, scales.spread)
    return Cholesky(matrices, ridge.reshape(len(matrices), -1), thread_count()).solve
