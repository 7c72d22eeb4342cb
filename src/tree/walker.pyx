"""Walks rows down many trees at once, and sums the leaves' values or reports the leaves.

A tile of (row, tree) walks advances a few steps at a time without a branch, and those that have not reached
a leaf go round again. The walks are independent, so their cache misses overlap. A leaf steps to itself. One
unordered comparison catches both missing values and categorical splits, whose thresholds are NaN. Each row
adds its trees in order, so neither threads nor batching change a sum.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, isnan
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from fastml._native.pool cimport checkpoint, parallel_for
from runtime.arrays cimport address


cdef extern from * nogil:
    bint unlikely(bint condition)
    bint unordered "__builtin_isunordered"(double a, double b)
    bint greater "__builtin_isgreater"(double a, double b)

cdef enum:
    TILE = 4096  # walks in flight
    MIN_TILE = 512  # fewer rows than this take several trees at a time
    BLOCK_BYTES = 1 << 18  # of X, so that a block stays in cache from tree to tree
    MIN_BLOCK_ROWS = 64
    GROUP = 8  # walks that advance together
    STEPS = 4  # between two looks at which walks have ended
    THREADED_WALKS = 2048

ctypedef fused value_t:
    float
    double

cdef struct Step:
    double threshold
    uint32_t feature
    uint32_t left  # the right child follows it

cdef struct Entry:  # a leaf adds `amount` to `column`, and then the entry `more`, unless that is 0
    double amount
    uint32_t column  # in a split: whether missing values go left
    uint32_t more  # in a categorical split: its set

cdef struct Forest:
    Step* steps
    Entry* entries  # one for each step, and then the further entries of leaves
    int32_t* ids  # each step's number in its own tree
    uint32_t* roots
    int32_t* depths
    int32_t* openings  # steps to take before the first look at which walks have ended
    const uint64_t* sets
    Py_ssize_t n_words

cdef struct Job:
    const Forest* forest
    Py_ssize_t first_tree, last_tree, n_rows, n_features, block_rows, width
    const char* values
    int itemsize
    const int64_t* row_starts  # of sparse X, or NULL
    const int32_t* indices
    char* dense  # zeroed room for a block of sparse X, per worker
    double* sums  # [row][width], or NULL
    Py_ssize_t* leaves  # [row][tree]


cdef uint32_t step_carefully(const Forest* forest, uint32_t at, double x) noexcept nogil:
    cdef const Entry* entry = forest.entries + at
    cdef uint64_t code, goes_left = entry.column
    if forest.steps[at].left == at:
        return at
    if 0 <= x < 64 * forest.n_words and x == <int32_t>x:
        code = <int32_t>x
        goes_left = forest.sets[entry.more * forest.n_words + (code >> 6)] >> (code & 63) & 1
    return forest.steps[at].left + 1 - goes_left


cdef inline size_t advance(const Forest* forest, const Step* steps, size_t at,
                           const value_t* row) noexcept nogil:
    cdef double x = row[steps[at].feature], threshold = steps[at].threshold
    if unlikely(unordered(x, threshold)):
        return step_carefully(forest, at, x)
    return steps[at].left + greater(x, threshold)


cdef inline void advance_group(const Forest* forest, size_t* at, const value_t** rows,
                               int n_steps) noexcept nogil:
    """The walks take turns, since each step waits some twenty cycles for the one before."""
    cdef const Step* steps = forest.steps
    cdef int _, j
    for _ in range(n_steps):
        for j in range(GROUP):
            at[j] = advance(forest, steps, at[j], rows[j])


cdef void walk_from_root(const Forest* forest, size_t root, int n_steps, const value_t* X, Py_ssize_t n_rows,
                         Py_ssize_t n_features, uint32_t* places) noexcept nogil:
    """The first steps of many rows in one tree. Writes whole groups."""
    cdef const value_t* rows[GROUP]
    cdef size_t at[GROUP]
    cdef Py_ssize_t group, j
    for group in range((n_rows + GROUP - 1) // GROUP):
        for j in range(GROUP):
            at[j], rows[j] = root, X + min(group * GROUP + j, n_rows - 1) * n_features
        advance_group(forest, at, rows, n_steps)
        for j in range(GROUP):
            places[group * GROUP + j] = at[j]


cdef void walk_on(const Forest* forest, const value_t* X, Py_ssize_t n_features, uint32_t* walks,
                  Py_ssize_t n_walks, uint32_t* places) noexcept nogil:
    """Takes each walk, row << 16 | place, a few steps further. The last one fills up its group."""
    cdef const value_t* rows[GROUP]
    cdef size_t at[GROUP]
    cdef Py_ssize_t group, j
    for j in range(GROUP):
        walks[n_walks + j] = walks[n_walks - 1]
    for group in range((n_walks + GROUP - 1) // GROUP):
        for j in range(GROUP):
            at[j] = places[walks[group * GROUP + j] & 0xFFFF]
            rows[j] = X + (walks[group * GROUP + j] >> 16) * n_features
        advance_group(forest, at, rows, STEPS)
        for j in range(GROUP):
            places[walks[group * GROUP + j] & 0xFFFF] = at[j]


cdef Py_ssize_t drop_ended(const Step* steps, uint32_t* walks, Py_ssize_t n_walks,
                           const uint32_t* places) noexcept nogil:
    cdef Py_ssize_t i, n_left = 0
    cdef uint32_t walk, at
    for i in range(n_walks):
        walk = walks[i]
        at, walks[n_left] = places[walk & 0xFFFF], walk
        n_left += steps[at].left != at
    return n_left


cdef void walk_tile(const Job* job, const value_t* X, Py_ssize_t n_rows, Py_ssize_t first_tree,
                    Py_ssize_t n_trees, uint32_t* places) noexcept nogil:
    """Leaves each walk's leaf in places[tree][row]."""
    cdef const Forest* forest = job.forest
    cdef uint32_t walks[TILE + GROUP]
    cdef Py_ssize_t t, i, n_walks = 0
    cdef int n_steps
    for t in range(n_trees):
        n_steps = 0
        if n_rows >= GROUP:
            n_steps = forest.openings[first_tree + t]
            walk_from_root(forest, forest.roots[first_tree + t], n_steps, X, n_rows, job.n_features,
                           places + t * n_rows)
        else:
            for i in range(n_rows):
                places[t * n_rows + i] = forest.roots[first_tree + t]
        if n_steps < forest.depths[first_tree + t]:
            for i in range(n_rows):
                walks[n_walks + i] = i << 16 | (t * n_rows + i)
            n_walks += n_rows
    while n_walks:
        walk_on(forest, X, job.n_features, walks, n_walks, places)
        n_walks = drop_ended(forest.steps, walks, n_walks, places)


cdef void collect(const Job* job, Py_ssize_t first_row, Py_ssize_t n_rows, Py_ssize_t tree,
                  const uint32_t* places) noexcept nogil:
    cdef const Entry* entries = job.forest.entries
    cdef const Entry* entry
    cdef Py_ssize_t i, width = job.width
    cdef double* sums
    if job.sums == NULL:
        for i in range(n_rows):
            job.leaves[(first_row + i) * width + tree - job.first_tree] = job.forest.ids[places[i]]
        return
    sums = job.sums + first_row * width
    if width == 1:
        for i in range(n_rows):
            sums[i] += entries[places[i]].amount
        return
    for i in range(n_rows):
        entry = entries + places[i]
        sums[i * width + entry.column] += entry.amount
        while entry.more:
            entry = entries + entry.more
            sums[i * width + entry.column] += entry.amount


cdef void scatter(const Job* job, Py_ssize_t first_row, Py_ssize_t n_rows, value_t* dense,
                  bint erase) noexcept nogil:
    cdef Py_ssize_t i, k
    for i in range(n_rows):
        for k in range(job.row_starts[first_row + i], job.row_starts[first_row + i + 1]):
            dense[i * job.n_features + job.indices[k]] = 0 if erase else (<const value_t*>job.values)[k]


cdef int walk_rows(const Job* job, Py_ssize_t first_row, value_t* X) except -1 nogil:
    cdef uint32_t places[TILE + GROUP]
    cdef Py_ssize_t t, n_trees, done, count, tree = job.first_tree, n_rows = min(job.block_rows, job.n_rows - first_row)
    if job.row_starts != NULL:
        scatter(job, first_row, n_rows, X, False)
    while tree < job.last_tree:
        n_trees = min(max(1, MIN_TILE // n_rows), job.last_tree - tree)
        done = 0
        while done < n_rows:
            count = min(<Py_ssize_t>TILE, n_rows - done)
            walk_tile(job, X + done * job.n_features, count, tree, n_trees, places)
            for t in range(n_trees):
                collect(job, first_row + done, count, tree + t, places + t * count)
            done += count
        tree += n_trees
        if tree % 64 == 0 or n_rows > TILE:
            checkpoint()
    if job.row_starts != NULL:
        scatter(job, first_row, n_rows, X, True)
    return 0


cdef int walk_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t block_bytes = job.block_rows * job.n_features * job.itemsize
    cdef char* X = <char*>job.values + block * block_bytes
    if job.row_starts != NULL:
        X = job.dense + worker * block_bytes
    if job.itemsize == 4:
        return walk_rows(job, block * job.block_rows, <float*>X)
    return walk_rows(job, block * job.block_rows, <double*>X)


cdef class Packed:
    """Trees laid out for walking. The driver checks their records, and packs each before any walk."""

    cdef Forest forest
    cdef tuple memory
    cdef Py_ssize_t n_features, tree_bytes

    @cython.boundscheck(False)  # takes the address of an array that may be empty
    def __init__(self, Py_ssize_t n_trees, Py_ssize_t n_nodes, Py_ssize_t n_entries, Py_ssize_t n_features,
                 const uint64_t[:, ::1] sets):
        cdef uint64_t[::1] wide = np.empty(2 * (n_nodes + n_entries) + 2, np.uint64)
        cdef int32_t[::1] narrow = np.empty(n_nodes + 3 * n_trees + 1, np.int32)
        cdef Step* steps = <Step*>&wide[0]
        self.memory, self.n_features = (wide, narrow, sets), n_features
        self.tree_bytes = n_nodes // n_trees * sizeof(Step)
        self.forest = Forest(steps, <Entry*>(steps + n_nodes), &narrow[0], <uint32_t*>&narrow[n_nodes],
                             &narrow[n_nodes + n_trees], &narrow[n_nodes + 2 * n_trees],
                             &sets[0, 0], sets.shape[1])

    def pack(self, Py_ssize_t tree, uint32_t root, uint32_t next_entry, uint32_t next_set,
             const int32_t[::1] feature, const double[::1] threshold, const uint8_t[::1] missing_left,
             const int32_t[::1] count, const int32_t[::1] n_entries, const int32_t[::1] column,
             const double[::1] amount):
        """Lays one tree out from step `root` on, with siblings side by side."""
        cdef Forest* f = &self.forest
        cdef uint32_t[:, ::1] waiting = np.empty((threshold.shape[0] + 1, 2), np.uint32)
        cdef uint32_t at = root, free = root + 1, depth = 0
        cdef Py_ssize_t node, _, split = 0, leaf = 0, k = 0, n_waiting = 0
        cdef double total_depth = 0, total_rows = 0
        with nogil:
            f.roots[tree], f.depths[tree] = root, 0
            for node in range(feature.shape[0]):
                f.ids[at] = node
                if feature[node] >= 0:
                    f.steps[at] = Step(threshold[split], feature[node], free)
                    f.entries[at] = Entry(0, missing_left[split] != 0, next_set)
                    next_set += isnan(threshold[split]) != 0
                    waiting[n_waiting, 0], waiting[n_waiting, 1] = free + 1, depth + 1
                    at, free, depth, split, n_waiting = free, free + 2, depth + 1, split + 1, n_waiting + 1
                    continue
                f.steps[at], f.entries[at] = Step(INFINITY, 0, at), Entry(amount[k], column[k], 0)
                f.depths[tree] = max(f.depths[tree], <int32_t>depth)
                total_depth, total_rows = total_depth + depth * <double>count[leaf], total_rows + count[leaf]
                for _ in range(n_entries[leaf] - 1):
                    f.entries[at].more = next_entry
                    at, next_entry, k = next_entry, next_entry + 1, k + 1
                    f.entries[at] = Entry(amount[k], column[k], 0)
                leaf, k, n_waiting = leaf + 1, k + 1, n_waiting - 1
                if n_waiting >= 0:
                    at, depth = waiting[n_waiting, 0], waiting[n_waiting, 1]
            f.openings[tree] = <int>min(max(total_depth / max(total_rows, 1.0) - STEPS, 0.0), f.depths[tree])
            if f.depths[tree] <= f.openings[tree] + 2 * STEPS:
                f.openings[tree] = f.depths[tree]

    @cython.boundscheck(False)  # takes the address of an array that may be empty
    def walk(self, values, tuple pattern, Py_ssize_t first_tree, Py_ssize_t last_tree, out, int n_threads):
        """Adds to a float64 `out`, or fills an intp one with leaves. `pattern` is that of a CSR."""
        cdef Job job
        cdef const int64_t[::1] row_starts
        cdef const int32_t[::1] indices
        cdef uint8_t[::1] dense
        job.forest, job.first_tree, job.last_tree = &self.forest, first_tree, last_tree
        job.n_rows, job.width = out.shape
        if job.n_rows == 0:
            return
        job.n_features, job.itemsize, job.row_starts = self.n_features, values.itemsize, NULL
        n_threads = min(n_threads, 1 + job.n_rows * (last_tree - first_tree) // THREADED_WALKS)
        # Each block fetches every tree again, so large trees call for blocks as large.
        cdef Py_ssize_t most = max(<Py_ssize_t>BLOCK_BYTES, self.tree_bytes) // (job.n_features * job.itemsize)
        most = min(max(most, MIN_BLOCK_ROWS if pattern is None else 1), max(<Py_ssize_t>TILE, self.tree_bytes // 64))
        cdef Py_ssize_t n_blocks = ((job.n_rows - 1) // (most * n_threads) + 1) * n_threads
        job.block_rows = max(1, (job.n_rows + n_blocks - 1) // n_blocks)
        if pattern is not None:
            row_starts, indices = pattern
            dense = np.zeros(n_threads * job.block_rows * job.n_features * job.itemsize, np.uint8)
            job.row_starts, job.indices, job.dense = &row_starts[0], &indices[0], <char*>&dense[0]
        cdef bint sums = out.dtype.kind == "f"
        job.values, job.leaves = <const char*>address(values), <Py_ssize_t*>address(out)
        job.sums = <double*>job.leaves if sums else NULL
        with nogil:
            parallel_for(walk_block, &job, (job.n_rows + job.block_rows - 1) // job.block_rows, n_threads)
