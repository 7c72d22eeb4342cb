"""Replaces each column by its ranks, which are exact for float64 and free of units (see columns.pxd).

Whole numbers in a small range are ranked by counting, and other columns by sorting.
"""

import numpy as np

cimport cython
from cpython.buffer cimport PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.math cimport INFINITY, floor, isnan
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastml._native.pool cimport checkpoint, parallel_for
from runtime.arrays cimport reserve
from runtime.atomic cimport fetch_add
from tree.columns cimport Column, RankedData, SparseIndex, rank_t
from tree.sorting cimport argsort, pack_values, unpack_order

cdef enum:
    LINE_COLUMNS = 8  # columns read together, so that a cache line of X is fetched once
    TRANSPOSE_ROWS = 256
    SPARSE_COLUMNS = 64
    MIN_SCRATCH = 256  # so that byte-valued columns are counted however few the rows
    NUMPY_SORT_VALUES = 8192  # from here on it pays to take the GIL for NumPy's sort
    THREADED_VALUES = 4096
    SEARCHES = 16  # binary searches that advance together, so that their cache misses overlap

ctypedef fused value_t:
    float
    double

cdef struct Job:
    RankedData* data
    const char* values
    int itemsize
    Py_ssize_t group  # columns in a block
    Py_ssize_t capacity
    double* scratch  # per worker, `capacity` words each: order, spare, then the block's columns
    double* store  # for all levels and ranks: one allocation, which the system can back with huge pages
    Py_ssize_t n_stored


cdef Py_ssize_t rank_by_counting(double* values, Py_ssize_t n, uint32_t* ranks, uint32_t* table,
                                 Py_ssize_t capacity) noexcept nogil:
    """Fills `ranks`, moves the levels to the front of `values` and counts them. Returns 0 if unsuited."""
    cdef double low = INFINITY, high = -INFINITY
    cdef Py_ssize_t i, n_levels = 0
    cdef int32_t offset, missing
    cdef double gap = values[n // 2] - values[0]
    if floor(gap) < gap:
        return 0
    for i in range(n):
        low = min(values[i], low)
        if values[i] > high and values[i] != INFINITY:
            high = values[i]
    if not 0 <= high - low < capacity - 1:
        return 0
    missing = <int32_t>(high - low) + 1
    memset(table, 0, (missing + 1) * sizeof(uint32_t))
    for i in range(n):
        offset = <int32_t>min(values[i] - low, <double>missing)
        if low + offset != values[i] and values[i] != INFINITY:
            return 0
        ranks[i], table[offset] = offset, 1
    for i in range(missing + 1):
        if table[i]:
            values[n_levels] = low + i if i < missing else INFINITY
            table[i] = n_levels
            n_levels += 1
    for i in range(n):
        ranks[i] = table[ranks[i]]
    return n_levels


cdef int sort_with_numpy(uint64_t* items, Py_ssize_t n) except -1:
    """NumPy's sort is vectorised, and runs without the GIL."""
    np.frombuffer(PyMemoryView_FromMemory(<char*>items, n * sizeof(uint64_t), PyBUF_WRITE), np.uint64).sort()
    return 0


cdef Py_ssize_t rank_by_sorting(double* values, Py_ssize_t n, uint32_t* ranks,
                                uint64_t* order) except -1 nogil:
    """As rank_by_counting, for any values. `ranks` has room for 2 n."""
    cdef double* levels = <double*>ranks
    cdef double previous = -INFINITY
    cdef Py_ssize_t i, n_levels = 0
    if n < NUMPY_SORT_VALUES:
        argsort(values, n, order, <uint64_t*>ranks)
    else:
        pack_values(values, n, order)
        with gil:
            sort_with_numpy(order, n)
        unpack_order(values, n, order, <uint64_t*>ranks)
    for i in range(n):  # apart from the next loop, whose stores would wait for these scattered loads
        levels[i] = values[order[i]]
    for i in range(n):
        n_levels += levels[i] != previous
        previous = levels[i]
        values[n_levels - 1] = previous
        order[i] = order[i] << 32 | (n_levels - 1)
    for i in range(n):
        ranks[order[i] >> 32] = <uint32_t>order[i]
    return n_levels


cdef void narrow(const uint32_t* ranks, Py_ssize_t n, rank_t* out, Py_ssize_t step) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i * step] = <rank_t>ranks[i]


cdef void store_ranks(const uint32_t* ranks, Py_ssize_t n, void* out, int width,
                      Py_ssize_t step) noexcept nogil:
    if width == 1:
        narrow(ranks, n, <uint8_t*>out, step)
    elif width == 2:
        narrow(ranks, n, <uint16_t*>out, step)
    else:
        narrow(ranks, n, <uint32_t*>out, step)


cdef int rank_column(Job* job, Column* column, double* values, Py_ssize_t n, double* scratch) except -1 nogil:
    """Ranks values in which infinity stands for a missing one."""
    cdef uint32_t* ranks = <uint32_t*>(scratch + job.capacity)
    cdef Py_ssize_t n_levels = rank_by_counting(values, n, ranks, <uint32_t*>scratch, 2 * n + MIN_SCRATCH)
    if n_levels == 0:
        n_levels = rank_by_sorting(values, n, ranks, <uint64_t*>scratch)
    column.has_missing = values[n_levels - 1] == INFINITY
    column.n_levels = n_levels - column.has_missing
    column.width = 4 if job.data.sparse or n_levels > 1 << 16 else 2 if n_levels > 1 << 8 else 1
    column.levels = job.store + fetch_add(&job.n_stored, n_levels + (n * column.width + 7) // 8)
    column.ranks = column.levels + n_levels
    memcpy(column.levels, values, n_levels * sizeof(double))
    store_ranks(ranks, n, column.ranks, column.width, 1)
    return checkpoint()


cdef void read_columns(const value_t* X, Py_ssize_t n, Py_ssize_t step, Py_ssize_t n_columns, double* out,
                       Py_ssize_t capacity) noexcept nogil:
    cdef Py_ssize_t block, i, j
    cdef double value
    for block in range((n + 63) // 64):
        for j in range(n_columns):
            for i in range(64 * block, min(n, 64 * block + 64)):
                value = X[i * step + j]
                out[j * capacity + i] = INFINITY if isnan(value) else value


cdef void read_values(Job* job, Py_ssize_t first, Py_ssize_t n, Py_ssize_t step, Py_ssize_t n_columns,
                      double* out) noexcept nogil:
    if job.itemsize == 4:
        read_columns(<const float*>job.values + first, n, step, n_columns, out, job.capacity)
    else:
        read_columns(<const double*>job.values + first, n, step, n_columns, out, job.capacity)


cdef int rank_dense(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef RankedData* data = job.data
    cdef double* scratch = job.scratch + worker * (job.group + 2) * job.capacity
    cdef Py_ssize_t j, first = block * job.group, n_columns = min(job.group, data.n_features - first)
    read_values(job, first, data.n_rows, data.n_features, n_columns, scratch + 2 * job.capacity)
    for j in range(n_columns):
        rank_column(job, data.columns + first + j, scratch + (2 + j) * job.capacity, data.n_rows, scratch)
    return 0


cdef int rank_sparse(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef const int64_t* starts = job.data.rows_of_column.starts
    cdef double* scratch = job.scratch + worker * 3 * job.capacity
    cdef double* values = scratch + 2 * job.capacity
    cdef Py_ssize_t j, n
    for j in range(block * SPARSE_COLUMNS, min((block + 1) * SPARSE_COLUMNS, job.data.n_features)):
        n = starts[j + 1] - starts[j]
        read_values(job, starts[j], n, 1, 1, values)
        values[n] = 0
        rank_column(job, job.data.columns + j, values, n + 1, scratch)
    return 0


cdef void widen(const rank_t* ranks, Py_ssize_t n, uint32_t* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = ranks[i]


cdef int transpose(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef RankedData* data = <RankedData*>context
    cdef Py_ssize_t j, first = block * TRANSPOSE_ROWS
    cdef Py_ssize_t n = min(<Py_ssize_t>TRANSPOSE_ROWS, data.n_rows - first)
    cdef uint32_t ranks[TRANSPOSE_ROWS]
    cdef char* out = data.by_row + first * data.n_features * data.row_width
    for j in range(data.n_features):
        if data.columns[j].width == 1:
            widen(<uint8_t*>data.columns[j].ranks + first, n, ranks)
        elif data.columns[j].width == 2:
            widen(<uint16_t*>data.columns[j].ranks + first, n, ranks)
        else:
            widen(<uint32_t*>data.columns[j].ranks + first, n, ranks)
        store_ranks(ranks, n, out + j * data.row_width, data.row_width, data.n_features)
    return 0


@cython.boundscheck(False)  # takes the address of an array that may be empty
cdef SparseIndex sparse_index(const int64_t[::1] starts, const int32_t[::1] indices):
    return SparseIndex(&starts[0], &indices[0])


cdef void find_close_sides(const Column** columns, const double* thresholds, Py_ssize_t n,
                           uint8_t* sides) noexcept nogil:
    """Ranks.close_sides for up to SEARCHES splits."""
    cdef const double* at[SEARCHES]
    cdef Py_ssize_t sizes[SEARCHES]
    cdef Py_ssize_t k, half, longest = 0
    cdef const double* level
    for k in range(n):
        at[k], sizes[k] = columns[k].levels, columns[k].n_levels
        longest = max(longest, sizes[k])
    while longest > 1:
        longest -= longest >> 1
        for k in range(n):
            half = sizes[k] >> 1
            at[k] += half * (at[k][half] <= thresholds[k])
            sizes[k] -= half
    for k in range(n):
        sides[k] = 0
        for half in range(min(2, columns[k].levels + columns[k].n_levels - at[k])):
            level = at[k] + half
            if <float>level[0] == <float>thresholds[k]:
                sides[k] |= 1 if level[0] <= thresholds[k] else 2


cdef class Ranks:
    """Owns a RankedData, which the grower finds at `address`."""

    cdef RankedData data
    cdef list arrays

    def __cinit__(self, Py_ssize_t n_rows, const uint8_t[::1] categorical):
        cdef Py_ssize_t j
        self.arrays = []
        self.data.columns = <Column*>reserve(self.arrays, categorical.shape[0] * sizeof(Column), False)
        self.data.n_rows, self.data.n_features = n_rows, categorical.shape[0]
        for j in range(self.data.n_features):
            self.data.columns[j].categorical = categorical[j]

    cdef double* reserve_store(self, Py_ssize_t n_values) except NULL:
        """Room for the worst case. Only what is used takes memory."""
        return <double*>reserve(self.arrays, 12 * n_values + 24 * self.data.n_features, False)

    @property
    def address(self):
        return <size_t>&self.data

    def n_keys(self):
        """By column: its distinct values, of which missing is one."""
        cdef Column* columns = self.data.columns
        return [columns[j].n_levels + columns[j].has_missing for j in range(self.data.n_features)]

    def fit_float32(self):
        """Whether float32 holds every value exactly."""
        cdef Py_ssize_t j, i
        for j in range(self.data.n_features):
            for i in range(self.data.columns[j].n_levels):
                if <float>self.data.columns[j].levels[i] != self.data.columns[j].levels[i]:
                    return False
        return True

    def close_sides(self, const int32_t[::1] feature, const double[::1] threshold):
        """By split of a tree that was grown on these columns: on which sides of its threshold the column has
        a value that rounds to the same float32. 1 is left, 2 is right, and 3 is both."""
        result = np.empty(threshold.shape[0], np.uint8)
        cdef uint8_t[::1] sides = result
        cdef const Column* columns[SEARCHES]
        cdef Py_ssize_t n, node = 0, first = 0
        with nogil:
            while first < threshold.shape[0]:
                n = 0
                while n < SEARCHES and first + n < threshold.shape[0]:
                    columns[n] = self.data.columns + max(feature[node], 0)
                    n += feature[node] >= 0
                    node += 1
                find_close_sides(columns, &threshold[first], n, &sides[first])
                first += n
        return result

    def fill_dense(self, const uint8_t[::1] raw, int itemsize, int n_threads):
        """Ranks the bytes of a C-ordered float32 or float64 matrix."""
        cdef RankedData* data = &self.data
        cdef Py_ssize_t j, d = data.n_features
        n_threads = min(n_threads, 1 + data.n_rows * d // THREADED_VALUES)
        cdef Py_ssize_t group = max(1, min(d // (2 * n_threads), <Py_ssize_t>LINE_COLUMNS))
        cdef Py_ssize_t capacity = data.n_rows + MIN_SCRATCH
        cdef double[::1] scratch = np.empty(min(n_threads, d) * (group + 2) * capacity)
        cdef double* store = self.reserve_store(raw.shape[0] // itemsize)
        cdef Job job = Job(data, <const char*>&raw[0], itemsize, group, capacity, &scratch[0], store, 0)
        with nogil:
            parallel_for(rank_dense, &job, (d + group - 1) // group, n_threads)
        scratch = None
        self.arrays.append(raw)
        data.values, data.itemsize = <const char*>&raw[0], itemsize
        for j in range(d):
            data.row_width = max(data.row_width, data.columns[j].width)
        data.by_row = <char*>reserve(self.arrays, data.n_rows * d * data.row_width, False)
        with nogil:
            parallel_for(transpose, data, (data.n_rows + TRANSPOSE_ROWS - 1) // TRANSPOSE_ROWS, n_threads)

    @cython.boundscheck(False)  # takes the address of an array that may be empty
    def fill_sparse(self, const uint8_t[::1] raw, int itemsize, tuple csc, tuple csr, int n_threads):
        """Ranks the bytes of a CSC matrix's values. `csc` and `csr` are (indptr, indices) of its pattern."""
        cdef RankedData* data = &self.data
        cdef Py_ssize_t capacity = data.n_rows + MIN_SCRATCH
        cdef double[::1] scratch = np.empty(n_threads * 3 * capacity)
        cdef double* store = self.reserve_store(raw.shape[0] // itemsize)
        cdef Job job = Job(data, <const char*>&raw[0], itemsize, 1, capacity, &scratch[0], store, 0)
        self.arrays.append((csc, csr))
        data.sparse = True
        data.rows_of_column, data.columns_of_row = sparse_index(csc[0], csc[1]), sparse_index(csr[0], csr[1])
        with nogil:
            parallel_for(rank_sparse, &job, (data.n_features - 1) // SPARSE_COLUMNS + 1, n_threads)
