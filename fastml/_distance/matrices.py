"""Full matrices of distances."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix, issparse

from fastml._distance.frame import frame_of
from fastml._distance.metrics import Computed, Kind, Metric
from fastml._distance.resolve import BOOLEAN_NAMES
from fastml._native import matrix
from fastml._native.rows import Rows
from fastml._native.sparse_scan import SparseScanner
from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.jit import block_filler, is_compiled
from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array, Matrix

CACHED_VALUES = 1 << 15
PAIRS_PER_CALL = 1 << 16  # of a function that cannot be interrupted


def stored_as(X: Matrix, sparse: bool) -> Iterator[tuple[slice, Matrix]]:
    """X in blocks of rows that are sparse or dense, as asked."""
    if issparse(X) == sparse:
        yield slice(0, X.shape[0]), X
        return
    for rows in slices(*X.shape):
        yield rows, X[rows].toarray() if issparse(X) else csr_array(X[rows])


def new_matrix(n_rows: int, n_columns: int, dtype: Any) -> Array:
    advice = "Work on blocks of rows, or use fastml.neighbors, which never stores the matrix."
    require_memory(n_rows * n_columns * np.dtype(dtype).itemsize, f"A {n_rows} x {n_columns} matrix", advice)
    return np.empty((n_rows, n_columns), dtype)


def computed_threads(metric: Computed, n_threads: int) -> int:
    """Plain Python functions hold the GIL, so threads would only get in each other's way."""
    return 1 if callable(metric.function) and not is_compiled(metric.function) else n_threads


def computed_block(metric: Computed, A: Matrix, B: Matrix) -> Array:
    """The float64 distances from a few rows A to all rows B."""
    if callable(metric.function):
        fill = block_filler(metric.function, metric.keywords)
        A, B = (csr_matrix(X) if issparse(X) else X for X in (A, B))  # whose rows are 1 x d matrices
    else:
        from scipy.spatial.distance import cdist

        def fill(A: Array, B: Array, out: Array) -> None:
            if metric.function in BOOLEAN_NAMES:
                A, B = A != 0, B != 0
            out[:] = cdist(A, B, metric.function, **metric.keywords)

    out = np.empty((A.shape[0], B.shape[0]))
    for columns in slices(B.shape[0], A.shape[0], PAIRS_PER_CALL):
        fill(A, B[columns], out[:, columns])
    return out


def _fill_computed(metric: Computed, A: Matrix, B: Matrix, out: Array, n_threads: int) -> None:
    def fill(rows: slice) -> None:
        out[rows] = computed_block(metric, A[rows], B)

    map_slices(fill, slices(A.shape[0], B.shape[0], PAIRS_PER_CALL), computed_threads(metric, n_threads))


def fill_from_sparse(
    scanner: SparseScanner, rows: Rows, out: Array, finish: Callable[[Array], None] | None, n_threads: int
) -> None:
    """The distances, which `finish` changes in place while a block is in cache. Without it, the products."""
    in_place = out.dtype == np.float64

    def fill(part: slice) -> None:
        block = out[part] if in_place else np.empty(out[part].shape)
        scanner.fill(rows, part.start, block, finish is None)
        if finish is not None:
            finish(block)
        if not in_place:
            out[part] = block

    map_slices(fill, slices(len(out), out.shape[1], CACHED_VALUES), n_threads)


def _fill_sparse(
    metric: Metric, A: Matrix, B: Matrix, out: Array, decay: float | None, n_threads: int
) -> None:
    scanner = SparseScanner(metric.rows(B), metric.kind == Kind.SQUARED)
    factor = metric.factor if decay is None else -decay * metric.factor

    def finish(block: Array) -> None:
        if metric.root:
            np.sqrt(block, out=block)
        if factor != 1:
            block *= factor
        if decay is not None:
            np.exp(block, out=block)

    for part, rows in stored_as(A, sparse=True):
        fill_from_sparse(scanner, metric.rows(rows), out[part], finish, n_threads)


def distance_matrix(
    metric: Metric, A: Matrix, B: Matrix, dtype: Any, n_threads: int, decay: float | None = None
) -> Array:
    """The distances from each checked row of A to each of B, or with `decay`, exp(-decay * distance)."""
    out = new_matrix(A.shape[0], B.shape[0], dtype)
    A, B = (metric.embed(A),) * 2 if A is B else (metric.embed(A), metric.embed(B))
    finish = (metric.root, metric.factor * (1 if decay is None else -decay), decay is not None)
    if isinstance(metric, Computed):
        _fill_computed(metric, A, B, out, n_threads)
    elif issparse(A) and not issparse(B) and metric.is_euclidean:
        require_memory(16 * B.size, "The transpose of the dense rows")
        B = B.astype(np.float64, copy=False)
        matrix.fill_to_points(Rows(A), Rows(B), np.einsum("ij,ij->i", B, B), finish, Rows(out), n_threads)
    elif issparse(A) or issparse(B):
        _fill_sparse(metric, A, B if issparse(B) else csr_array(B), out, decay, n_threads)
    else:
        rows = metric.rows(A)
        columns = rows if A is B else metric.rows(B)
        matrix.fill(
            rows, columns, metric.kind, metric.p, frame_of(columns).origin, finish, Rows(out), n_threads
        )
    return metric.finish(out)
