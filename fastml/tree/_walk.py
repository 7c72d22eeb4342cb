"""Drives the walker: packs trees once, then sums their values or finds their leaves."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fastml._native import pool, sieve, walker
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix
from fastml.tree._sieve import build_sieve

if TYPE_CHECKING:
    from fastml.tree._structure import Tree

_THREADED_NODES = 50_000
_SIEVE_ROWS = 512  # smaller batches would not repay building the sieve
_SIEVE_TREES = 16


def sparse_pattern(X: Matrix) -> tuple[Array, Array]:
    """indptr and indices in the types that the kernels take."""
    return X.indptr.astype(np.int64, copy=False), X.indices.astype(np.int32, copy=False)


def _joined_sets(trees: Sequence["Tree"]) -> Array:
    """All sets of categories at one width. Codes past a tree's own width go with its missing values."""
    n_words = max(tree.records.left_sets.shape[1] for tree in trees)
    parts = [np.empty((0, n_words), np.uint64)]
    for records in (tree.records for tree in trees if len(tree.records.left_sets)):
        padding = records.missing_left[np.isnan(records.threshold), None] * np.uint64(2**64 - 1)
        parts.append(np.hstack([records.left_sets, padding.repeat(n_words - records.left_sets.shape[1], 1)]))
    return np.concatenate(parts)


class Walker:
    """Trees that are walked together. X is a checked matrix, dense or CSR, with categories as codes.

    Tree t adds its `width` values to the columns from `first_columns[t]` on (by default from 0). A tree's
    values are its outputs, or its class shares with one output after another. It is safe in many threads.
    """

    def __init__(self, trees: Sequence["Tree"], first_columns: Sequence[int] | Array | None = None) -> None:
        self.n_trees, self.n_features = len(trees), max(tree.n_features for tree in trees)
        firsts = [0] * len(trees) if first_columns is None else [int(first) for first in first_columns]
        if min(firsts) < 0:
            raise ValueError("first_columns must not be negative.")
        self.width = max(first + tree.width for first, tree in zip(firsts, trees, strict=True))
        sizes = [(0, 0, 0)] + [
            (tree.node_count, tree.n_entries - tree.n_leaves, len(tree.records.left_sets)) for tree in trees
        ]
        starts = np.cumsum(sizes, axis=0).tolist()
        n_nodes, n_further, _ = starts[-1]
        if 2 * n_nodes + n_further >= 2**32:
            raise ValueError(f"These trees have {n_nodes} nodes, which is more than can be walked together.")
        require_memory(36 * n_nodes + 16 * n_further, "Packing the trees for prediction")
        self._trees, self._firsts, self._sets = list(trees), firsts, _joined_sets(trees)
        self._packed = walker.Packed(len(trees), n_nodes, n_nodes + n_further, self.n_features, self._sets)

        def pack(t: int) -> None:
            (root, further, first_set), records = starts[t], trees[t].records
            count, (n_entries, column, amount) = trees[t].of_leaves(records.count), trees[t].leaf_entries()
            splits = records.feature, records.threshold, records.missing_left
            self._packed.pack(
                t, root, n_nodes + further, first_set, *splits, count, n_entries, column + firsts[t], amount
            )

        pool.run(pack, len(trees), thread_count() if n_nodes > _THREADED_NODES else 1)

    @cached_property
    def _sieve(self) -> sieve.Packed | None:
        return build_sieve(self._trees, self._firsts, self._sets)

    def _walk(self, X: Matrix, out: Array, start: int, stop: int, n_threads: int | None) -> Array:
        if X.shape[1] != self.n_features:
            raise ValueError(f"X has {X.shape[1]} features, but the trees were grown on {self.n_features}.")
        values, pattern = (X, None) if isinstance(X, np.ndarray) else (X.data, sparse_pattern(X.tocsr()))
        if values.dtype.char not in "fd" or (pattern is not None and X.format != "csr"):
            raise TypeError("X must be a float32 or float64 array or CSR matrix.")
        batch = X.shape[0] >= _SIEVE_ROWS and stop - start == self.n_trees >= _SIEVE_TREES
        if batch and pattern is None and out.dtype == np.float64 and self._sieve is not None:
            self._sieve.add(X, out, n_threads or thread_count())
        else:
            self._packed.walk(values, pattern, start, stop, out, n_threads or thread_count())
        return out

    def sums(
        self,
        X: Matrix,
        n_threads: int | None = None,
        *,
        start: int = 0,
        stop: int | None = None,
        out: Array | None = None,
    ) -> Array:
        """Adds the values of trees start .. stop - 1, in order, to zeros or to `out`: (n_rows, width)."""
        shape = X.shape[0], self.width
        if out is None:
            require_memory(8 * shape[0] * shape[1], "The predictions")
            out = np.zeros(shape)
        elif out.shape != shape or out.dtype != np.float64:
            raise ValueError(f"out must be a float64 array of shape {shape}.")
        start, stop, _ = slice(start, stop).indices(self.n_trees)
        return self._walk(X, out, start, max(start, stop), n_threads)

    def leaves(self, X: Matrix, n_threads: int | None = None) -> Array:
        """The leaf of each row in each tree: (n_rows, n_trees)."""
        require_memory(8 * X.shape[0] * self.n_trees, "The leaf indices")
        return self._walk(X, np.empty((X.shape[0], self.n_trees), np.intp), 0, self.n_trees, n_threads)
