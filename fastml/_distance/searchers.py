"""The searches that look at every row. The k-d tree, in kdtree.py, has the same interface."""

import math
from abc import ABC, abstractmethod

from fastml._distance.frame import frame_of, main_direction
from fastml._distance.matrices import PAIRS_PER_CALL, computed_block, computed_threads
from fastml._distance.metrics import Computed, Kind, Metric
from fastml._native import codes, scan
from fastml._native.collect import Neighbors
from fastml._native.rows import Rows
from fastml._native.sparse_scan import SparseScanner
from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.counters import count
from fastml._runtime.types import Array, Matrix

CODED_FROM = 24  # columns from which the byte screen beats the float one
ORDERED_FROM = 4096  # rows from which it pays to look for a direction to sort them along
QUERY_BLOCK = 256
QUERY_BLOCK_VALUES = 1 << 20
PART_VALUES = 1 << 19  # the least work that is worth a thread


def codes_pay(rows: Rows) -> bool:
    """Whether the byte screen would repay coding these rows."""
    return codes.WORTHWHILE and not rows.sparse and CODED_FROM <= rows.width <= codes.MAX_FEATURES


class Searcher(ABC):
    """Finds neighbours among embedded rows."""

    @abstractmethod
    def matrix(self) -> Matrix:
        """The rows."""

    @abstractmethod
    def search(self, queries: Matrix, found: Neighbors, n_threads: int) -> None:
        """Fills `found` for embedded queries that are stored as the rows are, dense or sparse."""

    def n_parts(self, n_queries: int, n_threads: int) -> int:
        """Into how many parts to divide the rows, so that few queries still occupy all threads."""
        return 1


class DenseScan(Searcher):
    def __init__(self, metric: Metric, X: Matrix, n_threads: int) -> None:
        self.metric, self.rows = metric, metric.rows(X)
        self.frame = frame_of(self.rows)
        self.coded: codes.CodedRows | None = None
        self.direction: Array | None = None
        if metric.kind == Kind.SQUARED and codes_pay(self.rows):
            if len(self.rows) >= ORDERED_FROM and self.rows.scale is None:
                self.direction = main_direction(self.rows, self.frame)
            order, heights = self._by_height(self.rows, n_threads)
            ascending = None if heights is None else heights[0, order]
            self.coded = codes.CodedRows(self.rows, self.frame, n_threads, order, ascending)

    def _by_height(self, rows: Rows, n_threads: int) -> tuple[Array | None, Array | None]:
        """The order of rows along the main direction, and their heights and margins."""
        if self.direction is None:
            return None, None
        heights = codes.heights(rows, self.frame, self.direction, n_threads)
        return heights[0].argsort(), heights

    def matrix(self) -> Matrix:
        return self.rows.matrix

    def n_parts(self, n_queries: int, n_threads: int) -> int:
        idle = n_threads // math.ceil(n_queries / (2 * scan.QUERY_STEP))
        return max(1, min(idle, len(self.rows) * self.rows.width // PART_VALUES))

    def search(self, queries: Matrix, found: Neighbors, n_threads: int) -> None:
        n_queries, width = queries.shape
        sharing = max(1, n_threads // found.n_parts)
        largest = max(scan.QUERY_STEP, min(QUERY_BLOCK, QUERY_BLOCK_VALUES // width))
        n_blocks = math.ceil(n_queries / (largest * sharing)) * sharing
        block_size = math.ceil(n_queries / (n_blocks * scan.QUERY_STEP)) * scan.QUERY_STEP
        metric, rows = self.metric, self.metric.rows(queries)
        n_exact = scan.search(
            self.rows,
            self.frame,
            self.coded,
            rows,
            metric.kind,
            metric.p,
            found,
            block_size,
            n_threads,
            *self._by_height(rows, n_threads),
        )
        count("exact distances", n_exact)


class SparseScan(Searcher):
    def __init__(self, metric: Metric, X: Matrix) -> None:
        self.metric, self.X = metric, X
        self.scanner = SparseScanner(metric.rows(X), metric.kind == Kind.SQUARED)

    def matrix(self) -> Matrix:
        return self.X

    def search(self, queries: Matrix, found: Neighbors, n_threads: int) -> None:
        self.scanner.search(self.metric.rows(queries), found, n_threads)


class BlockScan(Searcher):
    """Selects from blocks of distances that a function computes, or that the queries already are."""

    def __init__(self, metric: Metric, X: Matrix) -> None:
        self.metric, self.X = metric, X

    def matrix(self) -> Matrix:
        return self.X

    def search(self, queries: Matrix, found: Neighbors, n_threads: int) -> None:
        metric = self.metric
        if isinstance(metric, Computed):
            blocks = slices(queries.shape[0], self.X.shape[0], PAIRS_PER_CALL)
            n_threads = computed_threads(metric, n_threads)
        else:
            blocks = slices(queries.shape[0], 1 + queries.size // queries.shape[0])

        def select(rows: slice) -> None:
            distances = queries[rows]
            if isinstance(metric, Computed):
                distances = computed_block(metric, distances, self.X)
            found.select(Rows(distances), rows.start)

        map_slices(select, blocks, n_threads)
