"""Replaces values by bin numbers, in the two layouts that histogram boosting reads."""

cimport cython
from libc.stdint cimport uint8_t

from fastml._native.pool cimport parallel_for


ctypedef fused real:
    float
    double

cdef enum:
    MAX_BINS = 256
    BLOCK_ROWS = 512  # the block's cache lines are reused by neighbouring features
    SEARCHES = 8  # binary searches in flight at once


cdef struct Job:
    const char* X
    Py_ssize_t itemsize, n_features, n_rows, n_by_row, column_stride
    const Py_ssize_t* rows
    const double* thresholds
    const Py_ssize_t* n_bins
    uint8_t* by_row
    uint8_t* by_column


cdef inline void bin_values(
    const double* values, const double* thresholds, Py_ssize_t n_bins, uint8_t* bins
) noexcept nogil:
    """Counts the thresholds below each of SEARCHES values. NaN goes to the last bin."""
    cdef Py_ssize_t below[SEARCHES]
    cdef Py_ssize_t i, step = MAX_BINS // 2
    for i in range(SEARCHES):
        below[i] = 0
    while step > n_bins - 2:
        step >>= 1
    while step:
        for i in range(SEARCHES):
            below[i] += step & -<Py_ssize_t>(values[i] > thresholds[below[i] + step - 1])
        step >>= 1
    for i in range(SEARCHES):
        bins[i] = below[i] if values[i] == values[i] else n_bins - 1


cdef inline void read_column(
    const real* column, const Job* job, Py_ssize_t first, Py_ssize_t count, double* values
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        values[i] = column[job.rows[first + i] * job.n_features]
    for i in range(SEARCHES):
        values[count + i] = 0


cdef int bin_block(void* argument, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job job = (<Job*>argument)[0]
    cdef double values[BLOCK_ROWS + SEARCHES]
    cdef uint8_t bins[BLOCK_ROWS]
    cdef Py_ssize_t i, f, first = block * BLOCK_ROWS, count = min(<Py_ssize_t>BLOCK_ROWS, job.n_rows - first)
    for f in range(job.n_features):
        if job.itemsize == sizeof(float):
            read_column(<const float*>job.X + f, &job, first, count, values)
        else:
            read_column(<const double*>job.X + f, &job, first, count, values)
        i = 0
        while i < count:
            bin_values(values + i, job.thresholds + f * MAX_BINS, job.n_bins[f], bins + i)
            i += SEARCHES
        for i in range(count):
            job.by_column[f * job.column_stride + first + i] = bins[i]
        for i in range(min(count, job.n_by_row - first)):
            job.by_row[(first + i) * job.n_features + f] = bins[i]
    return 0


@cython.boundscheck(False)  # takes the address of an array that may be empty
def fill_bins(
    const uint8_t[:, ::1] X,
    const Py_ssize_t[::1] rows,
    const double[:, ::1] thresholds,
    const Py_ssize_t[::1] n_bins,
    uint8_t[::1] by_row,
    uint8_t[:, :] by_column,
    int n_threads,
):
    """Bins the listed rows of X, a float matrix viewed as bytes.

    Each feature has MAX_BINS ascending thresholds, padded with infinity. by_column (features, rows) has
    contiguous rows. by_row receives as many of the rows as it can hold.
    """
    cdef Job job
    job.n_features, job.n_rows = n_bins.shape[0], rows.shape[0]
    job.X, job.itemsize = <const char*>&X[0, 0], X.shape[1] // job.n_features
    job.rows, job.thresholds, job.n_bins = &rows[0], &thresholds[0, 0], &n_bins[0]
    job.by_row, job.n_by_row = &by_row[0], by_row.shape[0] // job.n_features
    job.by_column, job.column_stride = &by_column[0, 0], by_column.strides[0]
    with nogil:
        parallel_for(bin_block, &job, (job.n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS, n_threads)
