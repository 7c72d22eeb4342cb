"""Drives src/tree/shallow.pyx, which grows a Grower's least-squares trees from bins, where that costs less."""

import math

import numpy as np

from fastml._native import shallow
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array
from fastml.tree._growth import Grower
from fastml.tree._records import Records

MAX_DEPTH = 7  # a node's number is a byte
MAX_BINS = 256
BINS_PER_ROOT = 2  # n rows get 2 sqrt(n) coarse bins

# Cycles
GENERAL_VALUE = 9  # for a drawn feature of a row, at each level of the general grower
COUNTED_CODE = 1.5  # for adding a row to one byte column
RATED_BIN = 12  # at each node
REFINED_VALUE = 0.1  # at each node, on average over all values of the coarse features
SMALLER_SHARE = 0.35  # of a level's rows, in the smaller children


def _share_bytes(n_bins: list[int], coarse: list[bool]) -> list[list[int]]:
    """The features of each byte column. The one with most bins takes in those with fewest, while they fit."""
    columns = [[j] for j, alone in enumerate(coarse) if alone]
    waiting = sorted((j for j, alone in enumerate(coarse) if not alone), key=n_bins.__getitem__)
    first = 0
    while first < len(waiting):
        column = [waiting.pop()]
        n_codes = n_bins[column[0]]
        while first < len(waiting) and n_codes * n_bins[waiting[first]] <= MAX_BINS:
            column.append(waiting[first])
            n_codes, first = n_codes * n_bins[waiting[first]], first + 1
        columns.append(column)
    return columns


class Layout:
    """How many bins each feature gets, and which features share a byte."""

    def __init__(self, n_rows: int, n_keys: list[int]) -> None:
        coarse = [keys > MAX_BINS for keys in n_keys]
        coarse_bins = min(int(BINS_PER_ROOT * math.sqrt(n_rows)), MAX_BINS)
        self.n_rows, self.n_coarse = n_rows, sum(coarse)
        self.n_bins = [coarse_bins if keys > MAX_BINS else keys for keys in n_keys]
        self.columns = _share_bytes(self.n_bins, coarse)

    def cycles(self, depth: int, drawn_share: float, n_planes: int) -> float:
        """For one tree. Every feature is counted, whether drawn or not."""
        counted = self.n_rows * len(self.columns) * (1 + SMALLER_SHARE * (depth - 1))
        codes = sum(len(column) * math.prod(self.n_bins[j] for j in column) for column in self.columns)
        per_node = RATED_BIN * sum(self.n_bins) + REFINED_VALUE * drawn_share * self.n_rows * self.n_coarse
        return n_planes * COUNTED_CODE * counted + (2**depth - 1) * (per_node + n_planes * codes / 2)

    def nbytes(self, depth: int, n_planes: int, n_threads: int) -> int:
        per_row = 3 + 16 * n_planes + 5 * n_threads + len(self.columns) + 4 * self.n_coarse
        per_node = 20 * n_planes * sum(self.n_bins) + 1200 * n_planes * n_threads * len(self.columns)
        return self.n_rows * per_row + (per_node << depth) + 1400 * len(self.n_bins)


def shallow_grower(general: Grower, weights: Array | None) -> "ShallowGrower | None":
    """A faster way to `general`'s trees for one target, if there is one. `weights` must be positive."""
    columns, rules, depth = general.columns, general.rules, int(general.limits["max_depth"])
    if (
        not isinstance(columns.X, np.ndarray)
        or columns.n_words
        or depth > MAX_DEPTH
        or rules.criterion != "squared_error"
        or rules.random_cuts
        or rules.max_leaves
        or rules.ccp_alpha
        or rules.monotonic is not None
    ):
        return None
    layout, n_planes = Layout(columns.n_rows, columns.ranks.n_keys()), 1 if weights is None else 2
    n_drawn = general.limits["max_features"]
    general_cycles = GENERAL_VALUE * columns.n_rows * depth * (n_drawn + 1)
    if layout.cycles(depth, n_drawn / columns.n_features, n_planes) > general_cycles:
        return None
    require_memory(layout.nbytes(depth, n_planes, general.n_threads), "The bins of X")
    return ShallowGrower(general, layout, 0.0 if weights is None else weights.min())


class ShallowGrower:
    """`lightest` is the least weight, or 0 without weights. Each tree may set some weights to 0."""

    def __init__(self, general: Grower, layout: Layout, lightest: float) -> None:
        self.general = general
        self._no_sets = np.empty((0, 0), np.uint64)
        self._kernel = shallow.Grower(
            general.columns.ranks,
            general.limits,
            np.array(layout.n_bins, np.int32),
            np.array([j for column in layout.columns for j in column], np.int32),
            np.cumsum([0, *map(len, layout.columns)], dtype=np.int32),
            lightest,
            general.n_threads,
        )

    def grow(
        self, gradients: Array, hessians: Array | None, weights: Array | None, seed: int
    ) -> tuple[Records, Array] | None:
        """The tree for the negative gradients, and its leaves' mean hessians. Arrays are float64, by row.

        None if a node's gradients differ by too little, beside those of the other rows, for the fixed point.
        """
        columns = self.general.columns
        arrays = self._kernel.grow(gradients, hessians, weights, seed, *self.general.floors(weights))
        counted, refined = self._kernel.work()
        count("tree rows binned", counted)
        count("tree rows refined", refined)
        if arrays is None:
            return None
        feature, threshold, missing_left, sizes, weight, impurity, value, curvatures = arrays
        sides = columns.close_sides(feature, threshold)
        records = Records(
            feature, threshold, missing_left, self._no_sets, sizes, weight, impurity, value, close_sides=sides
        )
        return records, curvatures

    def add(self, by_leaf: Array, sums: Array) -> None:
        """Adds to each row's sum the value of its leaf in the last tree, also for rows of weight 0."""
        self._kernel.add(by_leaf, sums)
