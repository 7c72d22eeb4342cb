"""Finds each row's cell in a grid of bins. A bin holds its lower edge, and a column's last also its upper one.

A cell's key is its bin numbers in mixed radix, the first column weighing most. Where that would overflow,
the columns are spread over several 64-bit words. The first word of a row outside the grid is -1.
"""

from libc.stdint cimport int64_t

from fastml._native.pool cimport parallel_for
from fastml._native.rows cimport Rows, RowSet, stored
from runtime.arrays cimport address

cdef enum:
    BLOCK = 2048

ROWS_PER_BLOCK = BLOCK

cdef struct Job:
    const RowSet* rows
    const double* edges  # of all columns, one after another
    const int64_t* starts  # where each column's begin
    const int64_t* words
    const int64_t* strides
    int64_t* keys
    double* extremes


cdef inline Py_ssize_t bin_of(double x, const double* edges, Py_ssize_t n_bins, double per_unit) noexcept nogil:
    """For x within the edges. It tries the bin that equal widths would give, and then bisects."""
    cdef double guess = (x - edges[0]) * per_unit
    cdef Py_ssize_t half, at = <Py_ssize_t>guess if guess < n_bins else n_bins - 1
    if edges[at] <= x < edges[at + 1]:
        return at
    at = 0
    while n_bins > 1:
        half = n_bins // 2
        at += half * (edges[at + half] <= x)
        n_bins -= half
    return at


cdef int locate_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef RowSet rows = job.rows[0]
    cdef Py_ssize_t i, j, n_bins, stride, n_words = job.words[rows.d - 1] + 1
    cdef Py_ssize_t first = block * BLOCK, count = min(<Py_ssize_t>BLOCK, rows.n - first)
    cdef int64_t* keys = job.keys + first * n_words
    cdef int64_t* word
    cdef const double* edges
    cdef double x, low, high, per_unit
    cdef char outside[BLOCK]
    for i in range(count * n_words):
        keys[i] = 0
    for i in range(count):
        outside[i] = False
    for j in range(rows.d):
        edges, n_bins = job.edges + job.starts[j], job.starts[j + 1] - job.starts[j] - 1
        low, high, word, stride = edges[0], edges[n_bins], keys + job.words[j], job.strides[j]
        per_unit = n_bins / (high - low)
        for i in range(count):
            x = stored(&rows, (first + i) * rows.d + j)
            if low <= x <= high:
                word[i * n_words] += stride * bin_of(x, edges, n_bins, per_unit)
            else:
                outside[i] = True
    for i in range(count):
        if outside[i]:
            keys[i * n_words] = -1
    return 0


def locate(Rows rows, edges, starts, words, strides, keys, int n_threads):
    """Writes a row of `keys` for each row. Column j adds its bin times strides[j] to word words[j]."""
    cdef Job job = Job(
        &rows.view, <double*>address(edges), <int64_t*>address(starts), <int64_t*>address(words),
        <int64_t*>address(strides), <int64_t*>address(keys), NULL,
    )
    with nogil:
        parallel_for(locate_block, &job, (job.rows.n + BLOCK - 1) // BLOCK, n_threads)


cdef int span_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef RowSet rows = job.rows[0]
    cdef Py_ssize_t i, j
    cdef double x, low, high
    for j in range(rows.d):
        low = high = stored(&rows, block * BLOCK * rows.d + j)
        for i in range(block * BLOCK, min((block + 1) * BLOCK, rows.n)):
            x = stored(&rows, i * rows.d + j)
            low, high = min(low, x), max(high, x)
        job.extremes[2 * block * rows.d + j], job.extremes[(2 * block + 1) * rows.d + j] = low, high
    return 0


def span(Rows rows, extremes, int n_threads):
    """Writes two rows of `extremes` per ROWS_PER_BLOCK rows: their least and greatest value in each column."""
    cdef Job job
    job.rows, job.extremes = &rows.view, <double*>address(extremes)
    with nogil:
        parallel_for(span_block, &job, (job.rows.n + BLOCK - 1) // BLOCK, n_threads)
