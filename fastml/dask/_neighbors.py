"""Exact search in rows that stay on the workers. Each block answers every query, and the client merges."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from fastml import neighbors
from fastml._distance.index import BYTES_PER_NEIGHBOR, Index
from fastml._distance.metrics import Metric
from fastml._distance.resolve import resolve
from fastml._runtime.inputs import predict_input
from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array, Data
from fastml.dask._estimator import sharded
from fastml.dask._moments import merged_moments
from fastml.dask._shards import Block, Shards, is_lazy

QUERY_BYTES = 1 << 26  # of the queries in one message, or of all blocks' answers to them


@dataclass
class Queries:
    """Rows that come a part at a time."""

    shape: tuple[int, int]
    parts: Callable[[], Iterator[Array]]

    @classmethod
    def of(cls, shards: Shards) -> "Queries":
        return cls((shards.n, shards.d), lambda: (block.result().X for block in shards.blocks))

    def batches(self, row_bytes: int) -> Iterator[tuple[Array, Array]]:
        """Positions and rows."""
        step, start = max(1, QUERY_BYTES // max(row_bytes, 8 * self.shape[1])), 0
        for part in self.parts():
            for first in range(0, len(part), step):
                rows = part[first : first + step]
                yield start + first + np.arange(len(rows)), rows
            start += len(part)


@dataclass
class Search:
    """Runs on the workers."""

    metric: Metric
    algorithm: str
    k: int

    def index(self, block: Block) -> Index:
        return block.cached(
            "index", None, lambda: Index(self.metric, block.X, self.algorithm, self.k, 1, copy=False)
        )

    def nearest(self, queries: Array, k: int, block: Block) -> tuple[Array, Array]:
        distances, indices = self.index(block).nearest(self.metric.embed(queries), min(k, len(block.X)), 1)
        return distances, indices + block.start

    def within(self, queries: Array, radii: Array, block: Block) -> tuple[Array, Array, Array]:
        """Distances, indices, and the query of each."""
        distances, indices, indptr = self.index(block).within(self.metric.embed(queries), radii, False, 1)
        return distances, indices + block.start, np.arange(len(queries)).repeat(np.diff(indptr))


class ShardedIndex:
    """The interface of Index."""

    kept = None

    def __init__(self, shards: Shards, search: Search) -> None:
        self.shards, self.search, self.size, self.n_rows = shards, search, shards.n, shards.n

    def __reduce__(self) -> Any:
        raise TypeError("A sharded search cannot be copied or pickled: its rows are on the cluster.")

    def _best(self, rows: Array, k: int) -> tuple[Array, Array]:
        """Blocks come in order and the sort is stable, so ties go to the lowest index."""
        distances, indices = np.empty((len(rows), 0)), np.empty((len(rows), 0), np.intp)
        for found in self.shards.map(
            partial(self.search.nearest, rows, k), BYTES_PER_NEIGHBOR * k * len(rows)
        ):
            distances, indices = np.hstack([distances, found[0]]), np.hstack([indices, found[1]])
            order = distances.argsort(axis=1, kind="stable")[:, :k]
            distances = np.take_along_axis(distances, order, 1)
            indices = np.take_along_axis(indices, order, 1)
        return distances, indices

    def nearest(self, queries: Queries, k: int, n_threads: int, leave_self_out: bool) -> tuple[Array, Array]:
        n = queries.shape[0]
        require_memory(n * k * BYTES_PER_NEIGHBOR, f"{k} neighbours of {n} rows")
        distances, indices = np.empty((n, k)), np.empty((n, k), np.intp)
        for positions, rows in queries.batches(BYTES_PER_NEIGHBOR * k * len(self.shards.blocks)):
            values, found = self._best(rows, k + leave_self_out)
            if leave_self_out:
                others = np.argsort(found == positions[:, None], axis=1, kind="stable")[:, :k]
                values, found = np.take_along_axis(values, others, 1), np.take_along_axis(found, others, 1)
            distances[positions], indices[positions] = values, found
        return distances, indices

    def within(
        self, queries: Queries, radii: Array, sort: bool, n_threads: int, leave_self_out: bool
    ) -> tuple[Array, Array, Array]:
        pieces = [
            (distances, indices, positions[owners])
            for positions, rows in queries.batches(0)
            for distances, indices, owners in self.shards.map(
                partial(self.search.within, rows, radii[positions])
            )
        ]
        require_memory(3 * BYTES_PER_NEIGHBOR * sum(len(piece[0]) for piece in pieces), "The neighbours")
        distances, indices, owners = map(np.concatenate, zip(*pieces, strict=True))
        order = np.lexsort((indices, distances, owners) if sort else (indices, owners))
        if leave_self_out:
            order = order[indices[order] != owners[order]]
        return distances[order], indices[order], owners[order].searchsorted(np.arange(queries.shape[0] + 1))


class NearestNeighbors(neighbors.NearestNeighbors):
    """`fastml.neighbors.NearestNeighbors` over rows that stay on the cluster, with the same parameters.

    Queries may be in memory or a Dask collection, and the answers come to the client. The model lives only as
    long as its client, and cannot be saved.
    """

    _ordinary = neighbors.NearestNeighbors
    _index: Any

    @sharded
    def fit(self, X: Data, y: Data = None) -> Self:
        """Keep the blocks of X on the workers. Each is indexed at its first query."""
        if self.metric == "precomputed":
            raise ValueError('metric="precomputed" cannot be sharded. Use fastml.neighbors.NearestNeighbors.')
        shards = Shards(self, X, allow_nan=self.metric == "nan_euclidean")
        name, given = self.effective_metric_, self.effective_metric_params_ = self._effective_metric()
        if name in ("seuclidean", "mahalanobis") and all(given.get(key) is None for key in ("V", "VI")):
            given = given | {
                "V": merged_moments(shards, "diagonal" if name == "seuclidean" else "full").covariance(1)
            }
        typical = np.concatenate(list(shards.map(lambda block: block.X[:1])))
        extreme = [] if self.metric == "nan_euclidean" else [np.array([[shards.largest]])]
        metric = resolve(name, given, typical, *extreme)
        metric.embed(typical)  # refuses columns that it cannot take
        self._index = ShardedIndex(shards, Search(metric, self.algorithm, self.n_neighbors or 1))
        self.n_samples_fit_ = shards.n
        return self

    def _queries(self, X: Data) -> Any:
        if not isinstance(vars(self).get("_index"), ShardedIndex):
            return super()._queries(X)
        allow_nan = self.effective_metric_ == "nan_euclidean"
        if X is None or is_lazy(X):
            return Queries.of(
                self._index.shards if X is None else Shards(self, X, reset=False, allow_nan=allow_nan)
            )
        rows = predict_input(self, X, allow_nan=allow_nan)
        return Queries(rows.shape, lambda: iter([rows]))
