"""Nearest and radius queries against fixed rows, for any metric and storage."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastml._distance.matrices import stored_as
from fastml._distance.metrics import Haversine, Kind, Metric
from fastml._distance.planner import plan
from fastml._distance.searchers import Searcher
from fastml._native.collect import Neighbors, TooManyNeighbors
from fastml._runtime.blocks import BLOCK_VALUES, slices
from fastml._runtime.inputs import check_matrix
from fastml._runtime.memory import ALWAYS_FITS, available_memory, require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix

BYTES_PER_NEIGHBOR = 16
_SETTINGS = ("metric", "algorithm", "k", "kept")
LEAST_BATCH = 256  # queries


class Index:
    """The rows X under a metric. Only those at the positions `kept`, if given, can be found.

    Queries are embedded rows: `metric.embed(Q)`, or `embedded_rows()`. With `leave_self_out` they are the
    latter, and none finds itself. A pickle holds the rows alone, and the searcher is built again on use.
    """

    def __init__(
        self,
        metric: Metric,
        X: Matrix,
        algorithm: str,
        k: int,
        n_threads: int,
        kept: Array | None = None,
        copy: bool = True,
    ) -> None:
        self.metric, self.algorithm, self.k, self.kept = metric, algorithm, k, kept
        self.n_rows, self.width = X.shape
        self.sparse, self.size = issparse(X), self.n_rows if kept is None else len(kept)
        embedded = metric.embed(X)
        copy = copy and embedded is X
        self._rows = None if kept is None else embedded.copy() if copy else embedded
        self.searcher = self._plan(embedded, copy, n_threads)

    def _plan(self, X: Matrix, copy: bool, n_threads: int) -> Searcher:
        if self.kept is not None:
            X, copy = X[self.kept], False
        return plan(self.metric, X, self.algorithm, self.k, copy, n_threads)

    @cached_property
    def searcher(self) -> Searcher:
        return self._plan(self._rows, False, thread_count())

    def embedded_rows(self) -> Matrix:
        return self.searcher.matrix() if self._rows is None else self._rows

    def __getstate__(self) -> dict[str, Any]:
        return {"rows": self.embedded_rows()} | {name: getattr(self, name) for name in _SETTINGS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.metric, self.algorithm, self.k, self.kept = (state[name] for name in _SETTINGS)
        self._rows = check_matrix(
            state["rows"], "rows", sparse="csr", allow_nan=self.metric.kind == Kind.NAN_SQUARED
        )
        (self.n_rows, self.width), self.sparse = self._rows.shape, issparse(self._rows)
        if isinstance(self.metric, Haversine):  # two angles are kept as a point in space
            if self.width != 3:
                raise ValueError("The rows of a haversine index must have 3 coordinates.")
            self.width = 2
        if self.kept is not None:
            self.kept = np.unique(np.arange(self.n_rows)[self.kept])
        self.size = self.n_rows if self.kept is None else len(self.kept)
        if not (self.size > 0 and self.k > 0):
            raise ValueError("An index needs rows to find, and a positive number of neighbours.")

    def _batches(self, queries: Matrix, leave_self_out: bool) -> Iterator[tuple[slice, Matrix, Neighbors]]:
        n_queries, skip = queries.shape[0], None
        if leave_self_out:
            skip = np.full(n_queries, -1)
            skip[slice(None) if self.kept is None else self.kept] = np.arange(self.size)
        if self.metric.kind == Kind.PRECOMPUTED and self.kept is not None:
            queries = queries[:, self.kept]
            queries = queries if issparse(queries) else np.ascontiguousarray(queries)
        sparse = issparse(queries) if self.metric.kind == Kind.PRECOMPUTED else self.sparse
        for rows, batch in stored_as(queries, sparse):
            yield (
                rows,
                batch,
                Neighbors(batch.shape[0], None if skip is None else skip[rows], self.metric.root),
            )

    def _finish(self, values: Array, indices: Array) -> tuple[Array, Array]:
        if self.metric.factor != 1:
            values *= self.metric.factor
        return self.metric.finish(values), indices if self.kept is None else self.kept[indices]

    def nearest(
        self, queries: Matrix, k: int, n_threads: int, leave_self_out: bool = False
    ) -> tuple[Array, Array]:
        """Distances and indices of each query's k nearest rows, nearest first. There must be k to find."""
        n_queries = queries.shape[0]
        require_memory(n_queries * k * BYTES_PER_NEIGHBOR, f"{k} neighbours of {n_queries} rows")
        values, indices = np.empty((n_queries, k)), np.empty((n_queries, k), np.intp)
        for rows, batch, found in self._batches(queries, leave_self_out):
            n_parts = min(self.searcher.n_parts(batch.shape[0], n_threads), 1 + self.size // (8 * k))
            found.want_nearest(values[rows], indices[rows], n_parts)
            self.searcher.search(batch, found, n_threads)
            found.merge_parts()
        if self.metric.kind != Kind.NAN_SQUARED and values[:, -1].max() == np.inf:
            self._explain_infinity(indices)
        return self._finish(values, indices)

    def kth_distances(self, queries: Matrix, k: int, n_threads: int) -> Array:
        """The distance from each query to its k-th nearest row, without holding all the nearer ones."""
        blocks = slices(queries.shape[0], k, max(BLOCK_VALUES, LEAST_BATCH * k))
        return np.concatenate([self.nearest(queries[rows], k, n_threads)[0][:, -1].copy() for rows in blocks])

    def _explain_infinity(self, indices: Array) -> None:
        if indices.min() < 0:
            raise ValueError(
                f"A row of the precomputed graph offers only {(indices >= 0).sum(axis=1).min()} of the "
                f"{indices.shape[1]} neighbours needed. Build the graph with more."
            )
        if self.metric.kind < Kind.COMPUTED:
            raise ValueError("X lies so far from the fitted rows that its distances overflow float64.")

    def within(
        self, queries: Matrix, radii: Array, sort: bool, n_threads: int, leave_self_out: bool = False
    ) -> tuple[Array, Array, Array]:
        """Distances and indices of the rows within each query's radius, and their offsets as in CSR."""
        limits, pieces = self.metric.reduce(radii), []
        for rows, batch, found in self._batches(queries, leave_self_out):
            worst_case = 3 * BYTES_PER_NEIGHBOR * batch.shape[0] * (self.size + 8)
            room = worst_case if worst_case < ALWAYS_FITS else available_memory()
            found.want_within(limits[rows], sort, room // (2 * BYTES_PER_NEIGHBOR))
            try:
                self.searcher.search(batch, found, n_threads)
            except TooManyNeighbors:
                raise MemoryError(
                    f"The neighbours within this radius need more than the {room / 1e9:,.2f} GB of memory "
                    "that is available. Use a smaller radius, or query fewer rows at a time."
                ) from None
            pieces.append(found.gather())
        values, indices, sizes = (
            pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
        )
        distances, indices = self._finish(values, indices)
        indptr = np.concatenate([[0], np.cumsum(sizes)])
        inside = distances <= np.repeat(radii, sizes)  # the kernel's limit had some slack
        if inside.all():
            return distances, indices, indptr
        return distances[inside], indices[inside], np.concatenate([[0], np.cumsum(inside)])[indptr]
