"""Puts rows into the forms that kernel_block.pxd reads: shifted, and scaled into single precision."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from fastml._native.pool cimport parallel_for
from simd.vector cimport (
    D_LANES, count_bits, real, vd, vd_eq, vd_fma, vd_load, vd_load_floats, vd_load_real, vd_splat,
    vd_store_floats, vd_sum, vl_bits,
)

cdef enum:
    TASK_VALUES = 1 << 15

ctypedef void (*RowFunction)(const void* job, Py_ssize_t i) noexcept nogil

cdef struct Sweep:
    RowFunction function
    const void* job
    Py_ssize_t n_rows, task_rows


cdef int sweep_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Sweep* sweep = <Sweep*>context
    cdef Py_ssize_t i
    for i in range(task * sweep.task_rows, min((task + 1) * sweep.task_rows, sweep.n_rows)):
        sweep.function(sweep.job, i)
    return 0


cdef int for_each_row(
    RowFunction function, const void* job, Py_ssize_t n, Py_ssize_t size, int n_threads
) except -1:
    cdef Sweep sweep = Sweep(function, job, n, 1 + TASK_VALUES // (1 + size // max(n, 1)))
    with nogil:
        parallel_for(sweep_task, &sweep, (n + sweep.task_rows - 1) // sweep.task_rows, n_threads)
    return 0


cdef struct Dense:
    const void* values
    Py_ssize_t d
    const double* centre
    double number  # the origin of the moments, or the scale
    double* sums  # per row
    float* out


cdef inline void moments_of(const real* x, const Dense* job, double* sums) noexcept nogil:
    cdef vd value, first = vd_splat(0), second = first
    cdef Py_ssize_t j, n_equal = 0
    for j in range(job.d // D_LANES):
        value = vd_load_real(x + j * D_LANES)
        n_equal += count_bits(vl_bits(vd_eq(value, vd_load(job.centre + j * D_LANES))))
        value -= vd_splat(job.number)
        first, second = first + value, vd_fma(value, value, second)
    sums[0], sums[1] = vd_sum(first), vd_sum(second)
    for j in range(job.d - job.d % D_LANES, job.d):
        n_equal += x[j] == job.centre[j]
        sums[0] += x[j] - job.number
        sums[1] += (x[j] - job.number) * (x[j] - job.number)
    sums[2] = job.d - n_equal


cdef void moments_row(const real* job_as, Py_ssize_t i) noexcept nogil:
    cdef const Dense* job = <const Dense*>job_as
    moments_of(<const real*>job.values + i * job.d, job, job.sums + 3 * i)


def row_moments(const real[:, ::1] X, const double[::1] centre, double origin, int n_threads):
    """Per row: the sums of x - origin and of its square, and how many values differ from `centre`."""
    cdef double[:, ::1] sums = np.empty((X.shape[0], 3))
    cdef Dense job = Dense(&X[0, 0], X.shape[1], &centre[0], origin, &sums[0, 0], NULL)
    for_each_row(<RowFunction>moments_row[real], &job, X.shape[0], X.shape[0] * X.shape[1], n_threads)
    return sums.base


cdef void narrow_row(const real* job_as, Py_ssize_t i) noexcept nogil:
    cdef const Dense* job = <const Dense*>job_as
    cdef const real* x = <const real*>job.values + i * job.d
    cdef float* out = job.out + i * job.d
    cdef vd value, squares = vd_splat(0)
    cdef double tail = 0
    cdef Py_ssize_t j
    for j in range(job.d // D_LANES):
        value = vd_load_real(x + j * D_LANES) - vd_load(job.centre + j * D_LANES)
        vd_store_floats(out + j * D_LANES, value * vd_splat(job.number))
        value = vd_load_floats(out + j * D_LANES)
        squares = vd_fma(value, value, squares)
    for j in range(job.d - job.d % D_LANES, job.d):
        out[j] = <float>((x[j] - job.centre[j]) * job.number)
        tail += <double>out[j] * out[j]
    job.sums[i] = (vd_sum(squares) + tail) / 2


def narrow(const real[:, ::1] X, const double[::1] centre, double scale, int n_threads):
    """(X - centre) * scale in single precision, and half of each of its rows' squared norms."""
    cdef float[:, ::1] out = np.empty((X.shape[0], X.shape[1]), np.float32)
    cdef double[::1] half_norms = np.empty(X.shape[0])
    cdef Dense job = Dense(&X[0, 0], X.shape[1], &centre[0], scale, &half_norms[0], &out[0, 0])
    for_each_row(<RowFunction>narrow_row[real], &job, X.shape[0], X.shape[0] * X.shape[1], n_threads)
    return out.base, half_norms.base


cdef struct Compression:
    const void* values
    const int32_t* indices  # of sparse input, like `starts`
    const int64_t* starts
    Py_ssize_t d
    const int32_t* centre_indices  # ascending, and ended by d
    const double* centre_values
    double scale
    int64_t* out_starts
    int32_t* out_indices  # NULL while counting
    double* out_exact
    float* out_fast
    double* half_norms  # [precision, row]
    Py_ssize_t n_rows


cdef void compress_row(const real* job_as, Py_ssize_t i) noexcept nogil:
    """Merges a row with the centre. It writes the non-zero differences, or only their number."""
    cdef const Compression* job = <const Compression*>job_as
    cdef bint sparse = job.starts != NULL, counting = job.out_indices == NULL
    cdef Py_ssize_t first = job.starts[i] if sparse else i * job.d
    cdef Py_ssize_t k = first, stop = job.starts[i + 1] if sparse else first + job.d
    cdef Py_ssize_t own, column, c = 0, at = 0 if counting else job.out_starts[i]
    cdef double value, exact = 0, fast = 0
    while True:
        own = job.d if k == stop else job.indices[k] if sparse else k - first
        column, value = min(own, <Py_ssize_t>job.centre_indices[c]), 0
        if column == job.d:
            break
        if own == column:
            value, k = (<const real*>job.values)[k], k + 1
        if job.centre_indices[c] == column:
            value, c = value - job.centre_values[c], c + 1
        if not counting and value != 0:
            job.out_indices[at], job.out_exact[at] = column, value
            job.out_fast[at] = <float>(value * job.scale)
            exact += value * value
            fast += <double>job.out_fast[at] * job.out_fast[at]
        at += value != 0
    if counting:
        job.out_starts[i + 1] = at
    else:
        job.half_norms[i], job.half_norms[job.n_rows + i] = exact / 2, fast / 2


def compress(
    const real[::1] values, const int32_t[::1] indices, const int64_t[::1] starts, Py_ssize_t n, Py_ssize_t d,
    const int32_t[::1] centre_indices, const double[::1] centre_values, double scale, int n_threads,
):
    """Rows less a sparse centre, as CSR. The input is CSR, or row-major if `starts` is None.

    Returns starts, indices, double values, scaled single values, the half norms of both, and the longest row.
    """
    cdef int64_t[::1] out_starts = np.zeros(n + 1, np.int64)
    cdef double[:, ::1] half_norms = np.empty((2, n))
    cdef Py_ssize_t i, longest = 0
    cdef Compression job = Compression(
        &values[0], NULL, NULL, d, &centre_indices[0], &centre_values[0], scale, &out_starts[0], NULL, NULL,
        NULL, &half_norms[0, 0], n,
    )
    if starts is not None:
        job.indices, job.starts = &indices[0], &starts[0]
    for_each_row(<RowFunction>compress_row[real], &job, n, values.shape[0], n_threads)
    for i in range(n):
        longest = max(longest, out_starts[i + 1])
        out_starts[i + 1] += out_starts[i]
    cdef int32_t[::1] out_indices = np.empty(out_starts[n] + 1, np.int32)
    cdef double[::1] exact = np.empty(out_starts[n] + 1)
    cdef float[::1] fast = np.empty(out_starts[n] + 1, np.float32)
    job.out_indices, job.out_exact, job.out_fast = &out_indices[0], &exact[0], &fast[0]
    for_each_row(<RowFunction>compress_row[real], &job, n, values.shape[0], n_threads)
    return out_starts.base, out_indices.base, exact.base, fast.base, half_norms.base, longest
