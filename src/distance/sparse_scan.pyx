"""Squared Euclidean and Manhattan distances between sparse rows.

Both sum a term over the features, so with size(x) the distance from x to zero,

    distance(q, x) = size(q) + size(x) - 2 * sum over the shared columns of overlap(q_j, x_j).

The sum comes from the columns that the query touches. It can cancel, so it only screens: what it cannot
rule out is measured by merging the two rows, in the order of the dense kernels.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.string cimport memset

from fastml._native.collect cimport Collector, Neighbors, Sink, close_collector, offer, open_collector
from fastml._native.pool cimport checkpoint, parallel_for
from fastml._native.rows cimport Rows, RowSet, scale_of, stored
from runtime.scratch cimport Scratch, release, take

cdef enum:
    BLOCK = 16
    ROWS_PER_MERGED_ENTRY = 48  # that a further pass could bound for what it saves, per neighbour

cdef double TRUSTED_SHARE = 1e-3  # an estimate above this share of the sizes has lost at most 3 digits

cdef struct Job:
    const RowSet* rows
    const RowSet* columns
    const double* sizes
    bint squared
    const RowSet* queries
    Sink* sink


cdef inline double term(double gap, bint squared) noexcept nogil:
    return gap * gap if squared else fabs(gap)


cdef double size_of(const RowSet* rows, Py_ssize_t i, bint squared) noexcept nogil:
    cdef double size = 0, scale = scale_of(rows, i)
    cdef int64_t at
    for at in range(rows.indptr[i], rows.indptr[i + 1]):
        size += term(stored(rows, at) * scale, squared)
    return size if scale else 1  # a row of zeros among unit rows is orthogonal to all


cdef double merged(const RowSet* A, Py_ssize_t i, const RowSet* B, Py_ssize_t j, bint squared) noexcept nogil:
    """Which row is next cannot be predicted, so the other's value is multiplied by 0."""
    cdef int64_t a = A.indptr[i], b = B.indptr[j], a_end = A.indptr[i + 1], b_end = B.indptr[j + 1]
    cdef int64_t a_column, b_column, strand = 7 if squared else 0
    cdef double gap, total = 0, a_scale = scale_of(A, i), b_scale = scale_of(B, j)
    cdef double strands[8]
    cdef double a_factors[2]
    cdef double b_factors[2]
    if a_scale == 0 or b_scale == 0:
        return 2
    memset(strands, 0, sizeof(strands))
    a_factors[0], a_factors[1], b_factors[0], b_factors[1] = 0, a_scale, 0, b_scale
    while a < a_end and b < b_end:
        a_column, b_column = A.indices[a], B.indices[b]
        gap = stored(A, a) * a_factors[a_column <= b_column] - stored(B, b) * b_factors[b_column <= a_column]
        strands[min(a_column, b_column) & strand] += term(gap, squared)
        a, b = a + (a_column <= b_column), b + (b_column <= a_column)
    for a in range(a, a_end):
        strands[A.indices[a] & strand] += term(stored(A, a) * a_scale, squared)
    for b in range(b, b_end):
        strands[B.indices[b] & strand] += term(stored(B, b) * b_scale, squared)
    for strand in range(8):
        total += strands[strand]
    return total


cdef void sum_overlaps(const Job* job, Py_ssize_t query, double* overlaps) noexcept nogil:
    cdef const RowSet* columns = job.columns
    cdef const double* values = <const double*>columns.values
    cdef int64_t entry, at, column
    cdef double q
    memset(overlaps, 0, job.rows.n * sizeof(double))
    for entry in range(job.queries.indptr[query], job.queries.indptr[query + 1]):
        column, q = job.queries.indices[entry], stored(job.queries, entry) * scale_of(job.queries, query)
        if job.squared:
            for at in range(columns.indptr[column], columns.indptr[column + 1]):
                overlaps[columns.indices[at]] += q * values[at]
        else:
            for at in range(columns.indptr[column], columns.indptr[column + 1]):
                overlaps[columns.indices[at]] += (fabs(q) + fabs(values[at]) - fabs(q - values[at])) / 2


cdef void fill_row(const Job* job, Py_ssize_t query, double* row) noexcept nogil:
    """Turns a query's overlaps into its distances."""
    cdef double size = size_of(job.queries, query, job.squared)
    cdef Py_ssize_t j
    for j in range(job.rows.n):
        row[j] = size + job.sizes[j] - 2 * row[j]
        if not row[j] > TRUSTED_SHARE * (size + job.sizes[j]):
            row[j] = merged(job.queries, query, job.rows, j, job.squared)


cdef int scan_query(const Job* job, Py_ssize_t query, double* overlaps) except -1 nogil:
    cdef double bound, size = size_of(job.queries, query, job.squared), slack = 4 * (job.rows.d + 8) * DBL_EPSILON
    cdef Py_ssize_t row, n_entries = job.queries.indptr[query + 1] - job.queries.indptr[query]
    cdef Collector collector
    sum_overlaps(job, query, overlaps)
    open_collector(&collector, job.sink, query, 0)
    if ROWS_PER_MERGED_ENTRY * job.sink.k * n_entries > job.rows.n:  # upper bounds first find the final limit
        for row in range(job.rows.n):
            bound = (size + job.sizes[row]) * (1 + slack) - 2 * overlaps[row] + 1e-300
            if 0 <= bound <= collector.limit:
                offer(&collector, bound, row)
        bound = collector.limit
        open_collector(&collector, job.sink, query, 0)
        collector.limit = bound
    for row in range(job.rows.n):
        if not (size + job.sizes[row]) * (1 - slack) - 2 * overlaps[row] - 1e-300 > collector.limit:
            offer(&collector, merged(job.queries, query, job.rows, row, job.squared), row)
    close_collector(&collector)
    return 0


cdef int scan_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef double* overlaps = <double*>take(&scratch, job.rows.n * sizeof(double))
    cdef Py_ssize_t query
    try:
        for query in range(block * BLOCK, min((block + 1) * BLOCK, job.queries.n)):
            scan_query(job, query, overlaps)
            checkpoint()
    finally:
        release(&scratch)
    return 0


cdef class SparseScanner:
    """Sparse rows, with their transpose and their sizes."""

    cdef Job job
    cdef object arrays

    def __cinit__(self, Rows rows, bint squared):
        transposed = rows.matrix.T.tocsr().astype(np.float64, copy=False)
        if rows.scale is not None:
            transposed.data *= rows.scale[transposed.indices]
        cdef Rows columns = Rows(transposed)
        cdef double[::1] sizes = np.empty(rows.view.n)
        cdef Py_ssize_t i
        for i in range(rows.view.n):
            sizes[i] = size_of(&rows.view, i, squared)
        self.arrays = rows, columns, sizes
        self.job = Job(&rows.view, &columns.view, &sizes[0], squared, NULL, NULL)

    def search(self, Rows queries, Neighbors found, int n_threads):
        cdef Job job = self.job
        job.queries, job.sink = &queries.view, &found.sink
        with nogil:
            parallel_for(scan_block, &job, (job.queries.n + BLOCK - 1) // BLOCK, n_threads)

    def fill(self, Rows queries, Py_ssize_t first, double[:, ::1] out, bint products):
        """out[i, j] = the distance from query first + i to row j, or the sum of their overlaps. On this thread."""
        cdef Job job = self.job
        cdef Py_ssize_t i
        job.queries = &queries.view
        with nogil:
            for i in range(out.shape[0]):
                sum_overlaps(&job, first + i, &out[i, 0])
                if not products:
                    fill_row(&job, first + i, &out[i, 0])
