"""Sums many small trees by testing every split on a whole vector of rows, where walking would test one.

A block of rows is first coded into byte columns (fastml/tree/_sieve.py makes the tables), on which every
split is the test (code & mask) > cut. Each row carries the number of the first leaf that it can still reach.
Splits come in preorder, so a row is at a split exactly when that number is the split's own first leaf, and
going right raises it by the number of leaves on the left. The sums are those of walker.pyx, to the bit.
"""

import numpy as np

from libc.stdint cimport int8_t, int32_t, uint8_t

from fastml._native.pool cimport checkpoint, parallel_for
from runtime.scratch cimport Scratch, release, take
from simd.elementary cimport vu
from simd.vector cimport VECTOR_BYTES, real, vb, vb_eq, vb_load, vb_lt, vb_splat, vb_store

cdef enum:
    BLOCK = 256
    VECTORS = 4  # of rows, kept in registers through a whole tree
    SEARCHES = 8  # binary searches that advance together

cdef struct Split:
    int32_t column
    int8_t mask
    int8_t cut
    int8_t first_leaf
    int8_t left_leaves

# A feature, cut into intervals. Each of its columns has a table with a code per interval; missing is last.
cdef struct Source:
    int32_t feature
    int32_t n_intervals  # numeric: a power of two, with as many edges, of which the last is infinity
    int32_t first_edge  # or -1 if the intervals are the categories 0, 1, ...
    int32_t n_columns

cdef struct Job:
    const Source* sources
    Py_ssize_t n_sources
    Py_ssize_t n_columns
    const double* edges
    const int8_t* tables
    const Split* splits
    const int32_t* n_splits  # by tree
    const int32_t* outputs
    const double* leaf_values
    Py_ssize_t n_trees
    const void* X
    bint single
    Py_ssize_t n_rows
    Py_ssize_t n_features
    double* sums
    Py_ssize_t width


cdef void find_intervals(const Job* job, const Source* source, const double* x, int32_t* intervals) noexcept nogil:
    cdef const double* edges = job.edges + source.first_edge
    cdef Py_ssize_t group, i, step, n = source.n_intervals
    cdef Py_ssize_t at[SEARCHES]
    if source.first_edge < 0:
        for i in range(BLOCK):
            intervals[i] = <int32_t>x[i] if 0 <= x[i] < n and x[i] == <int32_t>x[i] else n
        return
    for group in range(BLOCK // SEARCHES):
        for i in range(SEARCHES):
            at[i] = 0
        step = n // 2
        while step:
            for i in range(SEARCHES):
                at[i] += step & -<Py_ssize_t>(x[group * SEARCHES + i] > edges[at[i] + step - 1])
            step //= 2
        for i in range(SEARCHES):
            intervals[group * SEARCHES + i] = at[i] if x[group * SEARCHES + i] == x[group * SEARCHES + i] else n


cdef void encode(const Job* job, const real* X, Py_ssize_t n_rows, int8_t* codes) noexcept nogil:
    cdef const int8_t* table = job.tables
    cdef const Source* source
    cdef double x[BLOCK]
    cdef int32_t intervals[BLOCK]
    cdef Py_ssize_t s, i, _column
    for i in range(n_rows, BLOCK):
        x[i] = 0
    for s in range(job.n_sources):
        source = job.sources + s
        for i in range(n_rows):
            x[i] = X[i * job.n_features + source.feature]
        find_intervals(job, source, x, intervals)
        for _column in range(source.n_columns):
            for i in range(BLOCK):
                codes[i] = table[intervals[i]]
            codes, table = codes + BLOCK, table + source.n_intervals + 1


cdef inline void sift(const Split* splits, Py_ssize_t n_splits, const int8_t* codes, int8_t* leaves) noexcept nogil:
    """The leaves of VECTORS vectors of rows in one tree."""
    cdef vb leaf[VECTORS]
    cdef vb right
    cdef Split split
    cdef Py_ssize_t s, v
    for v in range(VECTORS):
        leaf[v] = vb_splat(0)
    for s in range(n_splits):
        split = splits[s]
        for v in range(VECTORS):
            right = vb_load(codes + split.column * BLOCK + v * VECTOR_BYTES) & vb_splat(split.mask)
            right = vb_lt(vb_splat(split.cut), right) & vb_splat(split.left_leaves)
            right = right & vb_eq(leaf[v], vb_splat(split.first_leaf))
            leaf[v] = <vb>(<vu>leaf[v] + <vu>right)  # unsigned, for leaves past 127; no byte carries
    for v in range(VECTORS):
        vb_store(leaves + v * VECTOR_BYTES, leaf[v])


cdef int add_trees(const Job* job, const int8_t* codes, Py_ssize_t n_rows, double* sums) except -1 nogil:
    cdef const Split* splits = job.splits
    cdef const double* values = job.leaf_values
    cdef uint8_t leaves[BLOCK]
    cdef Py_ssize_t tree, i, width = job.width
    cdef double* column
    for tree in range(job.n_trees):
        i = 0
        while i < n_rows:
            sift(splits, job.n_splits[tree], codes + i, <int8_t*>leaves + i)
            i += VECTORS * VECTOR_BYTES
        column = sums + job.outputs[tree]
        if width == 1:
            for i in range(n_rows):
                column[i] += values[leaves[i]]
        else:
            for i in range(n_rows):
                column[i * width] += values[leaves[i]]
        splits, values = splits + job.n_splits[tree], values + job.n_splits[tree] + 1
        if tree % 4096 == 4095:
            checkpoint()
    return 0


cdef int sum_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef int8_t* codes = <int8_t*>take(&scratch, job.n_columns * BLOCK)
    cdef Py_ssize_t first = block * BLOCK, n_rows = min(<Py_ssize_t>BLOCK, job.n_rows - first)
    try:
        if job.single:
            encode(job, <const float*>job.X + first * job.n_features, n_rows, codes)
        else:
            encode(job, <const double*>job.X + first * job.n_features, n_rows, codes)
        add_trees(job, codes, n_rows, job.sums + first * job.width)
    finally:
        release(&scratch)
    return 0


cdef class Packed:
    """Trees of up to 256 leaves with one value each. `tests` holds each split's column, mask and cut."""

    cdef Job job
    cdef tuple memory

    def __cinit__(
        self, const int32_t[:, ::1] sources, const double[::1] edges, const int8_t[::1] tables,
        const int32_t[:, ::1] tests, const uint8_t[::1] is_leaf, const int32_t[::1] n_splits,
        const int32_t[::1] outputs, const double[::1] leaf_values,
    ):
        cdef uint8_t[::1] room = np.empty(tests.shape[0] * sizeof(Split), np.uint8)
        cdef Split* splits = <Split*>&room[0]
        cdef Py_ssize_t waiting[256]
        cdef Py_ssize_t node, s = 0, leaf = 0, n_waiting = 0
        for node in range(is_leaf.shape[0]):
            if not is_leaf[node]:
                splits[s] = Split(tests[s, 0], tests[s, 1], tests[s, 2], <int8_t>leaf, 0)
                waiting[n_waiting], n_waiting, s = s, n_waiting + 1, s + 1
            elif n_waiting:  # this leaf ends the left side of the latest split that is waiting
                leaf, n_waiting = leaf + 1, n_waiting - 1
                splits[waiting[n_waiting]].left_leaves = <int8_t>(leaf - splits[waiting[n_waiting]].first_leaf)
            else:
                leaf = 0
        self.memory = sources, edges, tables, room, n_splits, outputs, leaf_values
        self.job.sources, self.job.n_sources = <const Source*>&sources[0, 0], sources.shape[0]
        self.job.n_columns, self.job.edges, self.job.tables = sources.base[:, 3].sum(), &edges[0], &tables[0]
        self.job.splits, self.job.n_splits, self.job.n_trees = splits, &n_splits[0], n_splits.shape[0]
        self.job.outputs, self.job.leaf_values = &outputs[0], &leaf_values[0]

    def add(self, const real[:, ::1] X, double[:, ::1] sums, int n_threads):
        cdef Job job = self.job
        job.X, job.single, job.n_rows, job.n_features = &X[0, 0], real is float, X.shape[0], X.shape[1]
        job.sums, job.width = &sums[0, 0], sums.shape[1]
        with nogil:
            parallel_for(sum_block, &job, (job.n_rows + BLOCK - 1) // BLOCK, n_threads)
