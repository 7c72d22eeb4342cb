"""A grid of bins, and keys for its cells, as src/density/grid.pyx makes them."""

import math

import numpy as np

from fastml._native import grid
from fastml._native.rows import Rows
from fastml._runtime.blocks import slices
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array

WORD_LIMIT = 2**63
BLOCK_VALUES = 1 << 17  # of bin numbers, in hand at once


class Grid:
    """Has a float64 array of edges for each column. A key is one integer, or if that would overflow, bytes."""

    def __init__(self, edges: list[Array]) -> None:
        for column, own in enumerate(edges):
            if own.ndim != 1 or len(own) < 2 or not (own[1:] > own[:-1]).all():
                raise ValueError(f"The bins of column {column} need two or more edges, in rising order.")
            if not math.isfinite(float(own[-1]) - float(own[0])):
                raise ValueError(f"The bins of column {column} must span a finite range.")
        self.sizes = [len(own) - 1 for own in edges]
        self.edges, self.n_cells = np.concatenate(edges), math.prod(self.sizes)
        self.starts = np.cumsum([0, *map(len, edges)], dtype=np.int64)
        words, strides, word, stride = [], [], 0, 1
        for size in reversed(self.sizes):
            if stride * size >= WORD_LIMIT:
                word, stride = word + 1, 1
            words.append(word)
            strides.append(stride)
            stride *= size
        self.n_words = word + 1
        self.words, self.strides = word - np.array(words[::-1], np.int64), np.array(strides[::-1], np.int64)

    def _joined(self, words: Array) -> Array:
        """Big-endian bytes sort as the words do."""
        return words[:, 0] if self.n_words == 1 else words.astype(">i8").view(f"V{8 * self.n_words}")[:, 0]

    def locate(self, X: Array) -> Array:
        """The key of each row's cell. That of a row outside the grid is no cell's, and -1 if an integer."""
        if X.shape[1] != len(self.sizes):
            raise ValueError(f"X has {X.shape[1]} features, but there are bins for {len(self.sizes)}.")
        words = np.empty((len(X), self.n_words), np.int64)
        grid.locate(Rows(X), self.edges, self.starts, self.words, self.strides, words, thread_count())
        return self._joined(words)

    def keys_of(self, cells: Array) -> Array:
        """The keys for rows of bin numbers."""
        firsts = np.searchsorted(self.words, np.arange(self.n_words))
        words = np.empty((len(cells), self.n_words), np.int64)
        for rows in slices(len(cells), len(self.sizes), BLOCK_VALUES):
            words[rows] = np.add.reduceat(cells[rows] * self.strides, firsts, axis=1)
        return self._joined(words)

    def _split(self, keys: Array) -> Array:
        return keys[:, None] if self.n_words == 1 else keys.view(">i8").reshape(len(keys), self.n_words)

    def holds(self, keys: Array) -> Array:
        """Which keys are those of cells."""
        return self._split(keys)[:, 0] >= 0

    def cells_of(self, keys: Array) -> Array:
        """The bin numbers of cells."""
        cells = self._split(keys).astype(np.int64, copy=False).take(self.words, axis=1)
        cells //= self.strides
        cells %= self.sizes
        return cells

    def corners(self, cells: Array) -> tuple[Array, Array]:
        """The lower corners and the widths of cells."""
        at = cells + self.starts[:-1]
        return self.edges[at], self.edges[at + 1] - self.edges[at]
