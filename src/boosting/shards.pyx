"""The binned rows, sorted by the node they have reached.

Rows are cut into shards of at most 65,536. Each shard partitions its own 16-bit row numbers, so threads
never exchange rows, and a node owns one span in every shard. Training shards come first. Passenger shards
(the validation rows) follow the same splits, but are never counted.
"""

import numpy as np

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint16_t

from boosting.histogram cimport (
    BATCH_ROWS, CELL_STRIDE, PANEL_BINS, PANEL_WIDTH, PREFETCH_ROWS, SLAB_PANELS, Batch, Rows,
    count_batch, count_rows, fetch_rows,
)
from boosting.partition cimport Listed, Picks, fill_picks, partition_rows
from fastml._native.pool cimport checkpoint


cdef enum:
    MIN_SHARD = 2048
    MAX_SHARD = 65536
    WANTED_SHARDS = 32

ROW_SLACK = PANEL_WIDTH  # bytes that fetch_rows may read past the last row


cdef Picks PICKS
fill_picks(&PICKS)


def plan_panels(n_bins):
    """The edges of the fewest panels of nearly equal width whose cells each fit the cache."""
    totals = np.concatenate([[0], np.cumsum(n_bins)])
    n_panels = max(-(-len(n_bins) // PANEL_WIDTH), -(-int(totals[len(n_bins)]) // PANEL_BINS))
    while True:
        edges = np.arange(n_panels + 1, dtype=np.intp) * len(n_bins) // n_panels
        if np.diff(totals[edges]).max() <= PANEL_BINS:
            return edges
        n_panels += 1 + n_panels // 16


def plan_shards(Py_ssize_t first, Py_ssize_t n_rows, Py_ssize_t wanted):
    """Where each shard of these rows ends."""
    n_shards = max(min(wanted, n_rows // MIN_SHARD), (n_rows + MAX_SHARD - 1) // MAX_SHARD)
    return first + np.arange(1, n_shards + 1, dtype=np.intp) * n_rows // max(n_shards, 1)


@cython.final
cdef class Shards:
    def __init__(self, by_row, by_column, n_bins, Py_ssize_t n_train, Py_ssize_t max_nodes, int n_threads):
        """by_row: the training rows' bins, then ROW_SLACK bytes. by_column: (features, all rows)."""
        self.by_row, self.by_column = by_row, by_column
        self.n_features, n_rows = by_column.shape
        training = plan_shards(0, n_train, WANTED_SHARDS)
        passengers = plan_shards(n_train, n_rows - n_train, WANTED_SHARDS // 4)
        self.starts = np.concatenate([[0], training, passengers]).astype(np.intp)
        self.n_training, self.n_shards = len(training), len(training) + len(passengers)
        self.panel_edges = plan_panels(n_bins)
        self.n_panels = self.panel_edges.shape[0] - 1
        self.index = np.zeros(n_rows + PREFETCH_ROWS, np.uint16)
        self.spare = np.empty((n_threads, MAX_SHARD), np.uint16)
        self.spans = np.empty((max_nodes, self.n_shards, 2), np.int32)
        self.batches = np.empty((n_threads, sizeof(Batch) // 64 * 8 + 16), np.int64)

    cdef void reset(self, Py_ssize_t shard) noexcept nogil:
        """Gives all of the shard's rows to the root."""
        cdef uint16_t* index = &self.index[self.starts[shard]]
        cdef int i, count = self.starts[shard + 1] - self.starts[shard]
        for i in range(count):
            index[i] = i
        self.spans[0, shard, 0], self.spans[0, shard, 1] = 0, count

    cdef Rows rows(self, Py_ssize_t node, Py_ssize_t shard) noexcept nogil:
        cdef Py_ssize_t start = self.starts[shard] + self.spans[node, shard, 0]
        return Rows(&self.index[start], self.spans[node, shard, 1], NULL, 0, NULL)

    cdef void partition(self, const Division* division, Py_ssize_t shard, int worker) noexcept nogil:
        """Hands a node's rows to its children, keeping their order."""
        cdef int begin = self.spans[division.node, shard, 0], count = self.spans[division.node, shard, 1]
        cdef const uint8_t* bins = &self.by_column[division.feature, self.starts[shard]]
        cdef uint16_t* index = &self.index[self.starts[shard] + begin]
        cdef Listed test = Listed(&division.goes_left[0])  # given an array, Cython would copy through the pointer
        cdef int n_left = partition_rows(index, count, bins, test, &self.spare[worker, 0], &PICKS)
        self.spans[division.left, shard, 0], self.spans[division.left, shard, 1] = begin, n_left
        self.spans[division.left + 1, shard, 0] = begin + n_left
        self.spans[division.left + 1, shard, 1] = count - n_left

    cdef int count(self, Tally tally, Range shards, Range panels, int64_t* cells, int worker) except -1 nogil:
        """Adds a node's rows to `cells`, which start at the first feature of the panels."""
        cdef Py_ssize_t first = panels.begin, origin = self.panel_edges[first]
        while first < panels.end:
            self.count_slab(
                tally, shards, Range(first, min(first + SLAB_PANELS, panels.end)),
                cells + (self.panel_edges[first] - origin) * CELL_STRIDE, worker,
            )
            first += SLAB_PANELS
        return 0

    cdef int count_slab(
        self, Tally tally, Range shards, Range panels, int64_t* cells, int worker
    ) except -1 nogil:
        cdef const Py_ssize_t* edges = &self.panel_edges[panels.begin]
        cdef Batch* batch = <Batch*>&self.batches[worker, 0]
        cdef int n_panels = panels.end - panels.begin
        cdef Py_ssize_t shard, remaining
        cdef Rows rows
        batch.count = 0
        for shard in range(shards.begin, shards.end):
            rows = self.rows(tally.node, shard)
            rows.bins, rows.stride = &self.by_row[self.starts[shard] * self.n_features], self.n_features
            rows.derivatives = tally.derivatives + 2 * self.starts[shard]
            if rows.count > BATCH_ROWS:
                checkpoint()
            if n_panels == 1:
                rows.bins += edges[0]
                count_rows(cells, rows, edges[1] - edges[0], tally.fixed)
                continue
            remaining = rows.count
            while remaining:
                rows.count = min(remaining, BATCH_ROWS - batch.count)
                fetch_rows(batch, rows, edges, n_panels, tally.fixed)
                rows.index += rows.count
                remaining -= rows.count
                if batch.count == BATCH_ROWS:
                    empty_batch(batch, edges, n_panels, cells)
        empty_batch(batch, edges, n_panels, cells)
        return 0


cdef void empty_batch(Batch* batch, const Py_ssize_t* edges, int n_panels, int64_t* cells) noexcept nogil:
    cdef int p, width
    for p in range(n_panels):
        width = edges[p + 1] - edges[p]
        if width == 8:  # the widths of continuous features get loops with no test inside
            count_batch(cells, batch, p, 8)
        elif width == 7:
            count_batch(cells, batch, p, 7)
        else:
            count_batch(cells, batch, p, width)
        cells += width * CELL_STRIDE
    batch.count = 0
