"""The k-d tree: built level by level by src/distance/kd_build.pyx, which describes the arrays."""

import numpy as np

from fastml._distance.metrics import Metric
from fastml._distance.searchers import Searcher
from fastml._native import kd_build
from fastml._native.collect import Neighbors
from fastml._native.kd_search import Walker
from fastml._native.rows import Rows
from fastml._runtime.blocks import slices
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array, Matrix

MAX_ROWS = 2**31 - 1
LEAF_SIZE = 48
FAN = 16
FIRST, SIZE, INNER = range(3)
CACHED_BYTES = 1 << 19  # a tree beyond this is searched with the queries in spatial order
QUERY_CELLS = 1024


def _partition(X: Array, leaf_size: int, n_threads: int) -> tuple[Array, list[Array]]:
    """The rows in tree order, and the nodes of each level from the root down."""
    order = np.arange(len(X), dtype=np.int32)
    firsts, sizes = np.zeros(1, np.int32), np.array([len(X)])
    levels: list[Array] = []
    n_nodes = 0
    while len(sizes):
        nodes = np.zeros((len(sizes), 4, FAN), np.int32)
        nodes[:, FIRST, 0], nodes[:, SIZE, 0] = firsts, sizes
        kd_build.split(X, order, nodes, leaf_size, n_threads)
        inner = nodes[:, SIZE] > leaf_size
        firsts, sizes = nodes[:, FIRST][inner], nodes[:, SIZE][inner]
        n_nodes += len(nodes)
        nodes[:, INNER][inner] = np.arange(n_nodes, n_nodes + len(sizes))
        levels.append(nodes)
    return order, levels


class KDTree(Searcher):
    """Holds the only copy of its rows, in the leaves. They have the type of X, or float64 if `wide`."""

    def __init__(
        self, metric: Metric, X: Array, n_threads: int, leaf_size: int = LEAF_SIZE, wide: bool = False
    ) -> None:
        dtype = np.dtype(np.float64) if wide else X.dtype
        require_memory(1.3 * X.size * dtype.itemsize + 10 * len(X), "A k-d tree of the data")
        self.metric, self.shape = metric, X.shape
        self.order, levels = _partition(X, leaf_size, n_threads)
        self.nodes = np.concatenate(levels)
        self.leaves = np.empty(X.size + FAN, dtype)
        filled = self.leaves.view(X.dtype)[: len(self.leaves)]
        filled[X.size :] = 0
        boxes = np.empty((len(self.nodes), 2, X.shape[1], FAN), X.dtype)
        stop = len(self.nodes)
        for level in reversed(levels):
            start = stop - len(level)
            kd_build.fill(X, self.order, self.nodes, start, stop, leaf_size, boxes, filled, n_threads)
            stop = start
        if dtype != X.dtype:  # from the end, so that no value is overwritten before it is read
            for part in reversed(slices(len(filled), 1)):
                self.leaves[part] = filled[part].copy()
        self.boxes = boxes = boxes.astype(dtype, copy=False)
        self.walker = Walker(
            self.order, self.nodes, Rows(boxes.reshape(1, -1)), Rows(self.leaves[None]), X.shape[1]
        )

    def matrix(self) -> Matrix:
        X = np.empty(self.shape, self.leaves.dtype)
        kd_build.restore(self.order, self.nodes, self.leaves, X)
        return X

    def walk(self, queries: Array, found: Neighbors, n_threads: int) -> int:
        """Searches, and returns the number of rows and boxes that it measured."""
        sequence = None
        if self.leaves.nbytes > CACHED_BYTES and QUERY_CELLS < len(queries) <= MAX_ROWS:
            sequence = _partition(queries, max(64, len(queries) // QUERY_CELLS), n_threads)[0]
        return self.walker.search(Rows(queries), sequence, self.metric.kind, self.metric.p, found, n_threads)

    def search(self, queries: Matrix, found: Neighbors, n_threads: int) -> None:
        count("rows scanned", self.walk(queries, found, n_threads))


class Cells(KDTree):
    """A tree over float64 rows whose cells know their moments, as src/distance/cells.pxd lays them out."""

    def __init__(
        self, metric: Metric, X: Array, n_threads: int, leaf_size: int, weights: Array | None = None
    ) -> None:
        if len(X) > MAX_ROWS:
            raise ValueError(f"X has {len(X)} rows, and at most {MAX_ROWS} are supported.")
        super().__init__(metric, X, n_threads, leaf_size, wide=True)
        self.weights = None if weights is None else np.concatenate([weights[self.order], np.zeros(FAN)])
        self.moments = np.zeros((len(self.nodes), X.shape[1] + 2, FAN))
        kd_build.summarise(self.nodes, self.boxes, self.leaves, self.weights, self.moments)
