"""Puts rows into the forms that kernel_block.pxd reads: shifted, and then narrowed or compressed."""

import numpy as np

cimport cython
from libc.stdint cimport INT16_MAX, int16_t, int32_t, int64_t, uint64_t

from distance.tile cimport round_up
from fastml._native.pool cimport parallel_for
from simd.vector cimport (
    D_LANES, FAST_SHORT_DOT, count_bits, lowest_bit, real, vd, vd_eq, vd_fma, vd_load, vd_load_floats,
    vd_load_real, vd_max, vd_min, vd_splat, vd_store, vd_store_floats, vd_sum, vl_bits,
)

SHORTS_ARE_FAST = bool(FAST_SHORT_DOT)

cdef enum:
    TASK_VALUES = 1 << 15
    SEGMENT = 256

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


# A row function takes its job as a `real*`, which selects the function's precision.

cdef struct Dense:
    const void* values
    Py_ssize_t d
    const double* centre
    double number  # the origin of the moments, or else the scale
    double* sums  # per row
    void* out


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
    cdef float* out = <float*>job.out + i * job.d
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


cdef void quantise_row(const real* job_as, Py_ssize_t i) noexcept nogil:
    cdef const Dense* job = <const Dense*>job_as
    cdef const real* x = <const real*>job.values + i * job.d
    cdef int16_t* out = <int16_t*>job.out + i * (job.d + job.d % 2)
    cdef double values[SEGMENT]
    cdef vd value, whole, squares = vd_splat(0), errors = squares
    cdef vd limit = vd_splat(INT16_MAX), rounder = vd_splat(1.5 * 2.0**52)
    cdef Py_ssize_t j, count, first = 0
    while first < job.d:
        count = min(<Py_ssize_t>SEGMENT, job.d - first)
        for j in range(count):
            values[j] = (x[first + j] - job.centre[first + j]) * job.number
        for j in range(count, round_up(count, D_LANES)):
            values[j] = 0
        for j in range(round_up(count, D_LANES) // D_LANES):
            value = vd_load(&values[j * D_LANES])
            whole = (vd_min(vd_max(value, -limit), limit) + rounder) - rounder
            squares, errors = vd_fma(whole, whole, squares), vd_fma(value - whole, value - whole, errors)
            vd_store(&values[j * D_LANES], whole)
        for j in range(count + count % 2):
            out[first + j] = <int16_t><int32_t>values[j]
        first += count
    job.sums[2 * i], job.sums[2 * i + 1] = vd_sum(squares), vd_sum(errors)


def quantise(const real[:, ::1] X, const double[::1] centre, double step, int n_threads):
    """(X - centre) / step in pairs of 16-bit integers, and the squared norms of each row and its error."""
    cdef int32_t[:, ::1] out = np.empty((X.shape[0], (X.shape[1] + 1) // 2), np.int32)
    cdef double[:, ::1] sums = np.empty((X.shape[0], 2))
    cdef Dense job = Dense(&X[0, 0], X.shape[1], &centre[0], 1 / step, &sums[0, 0], &out[0, 0])
    for_each_row(<RowFunction>quantise_row[real], &job, X.shape[0], X.shape[0] * X.shape[1], n_threads)
    return out.base, sums.base


cdef struct Compression:
    const void* values
    const int32_t* indices  # of sparse input, like `starts`
    const int64_t* starts
    Py_ssize_t d
    const int32_t* centre_indices  # ascending, and ended by d
    const double* centre
    double scale
    int64_t* out_starts
    int32_t* out_indices  # NULL while counting
    void* out_values
    bint exact  # whether those are doubles
    double* half_norms


cdef inline double emit(
    const Compression* job, Py_ssize_t at, Py_ssize_t column, double value
) noexcept nogil:
    """Writes one scaled value, and returns its square."""
    job.out_indices[at], value = column, value * job.scale
    if job.exact:
        (<double*>job.out_values)[at] = value
    else:
        value = <float>value
        (<float*>job.out_values)[at] = <float>value
    return value * value


cdef void compress_dense_row(const real* job_as, Py_ssize_t i) noexcept nogil:
    """Writes a row's non-zero differences from the centre, or only their number."""
    cdef const Compression* job = <const Compression*>job_as
    cdef const real* x = <const real*>job.values + i * job.d
    cdef Py_ssize_t j, column, n = 0, first = 0
    cdef double total = 0
    cdef uint64_t bits
    while first < job.d:
        bits = 0
        for j in range(min(64, job.d - first) // D_LANES):
            column = first + j * D_LANES
            bits |= <uint64_t>vl_bits(
                ~vd_eq(vd_load_real(x + column), vd_load(job.centre + column))
            ) << j * D_LANES
        for j in range(min(64, job.d - first) // D_LANES * D_LANES, min(64, job.d - first)):
            bits |= <uint64_t>(x[first + j] != job.centre[first + j]) << j
        if job.out_indices == NULL:
            n, bits = n + count_bits(bits), 0
        while bits:
            column, bits = first + lowest_bit(bits), bits & (bits - 1)
            total += emit(job, job.out_starts[i] + n, column, x[column] - job.centre[column])
            n += 1
        first += 64
    close_row(job, i, n, total)


cdef void compress_sparse_row(const real* job_as, Py_ssize_t i) noexcept nogil:
    """The same, by merging a sparse row with the centre."""
    cdef const Compression* job = <const Compression*>job_as
    cdef Py_ssize_t own, column, c = 0, n = 0, k = job.starts[i]
    cdef double value, total = 0
    while True:
        own = job.d if k == job.starts[i + 1] else job.indices[k]
        column, value = min(own, <Py_ssize_t>job.centre_indices[c]), 0
        if column == job.d:
            break
        if own == column:
            value, k = (<const real*>job.values)[k], k + 1
        if job.centre_indices[c] == column:
            value, c = value - job.centre[c], c + 1
        if job.out_indices != NULL and value != 0:
            total += emit(job, job.out_starts[i] + n, column, value)
        n += value != 0
    close_row(job, i, n, total)


cdef inline void close_row(const Compression* job, Py_ssize_t i, Py_ssize_t n, double total) noexcept nogil:
    if job.out_indices == NULL:
        job.out_starts[i + 1] = n
    job.half_norms[i] = total / 2


@cython.boundscheck(False)  # takes the address of an array that may be empty
def compress(
    const real[::1] values, const int32_t[::1] indices, const int64_t[::1] starts, Py_ssize_t n, Py_ssize_t d,
    const int32_t[::1] centre_indices, const double[::1] centre, double scale, bint exact, int n_threads,
):
    """(rows - centre) * scale as CSR, in the first fields of a Table.

    The input is CSR with a sparse centre, or, if `starts` is None, row-major with a dense one.
    """
    cdef int64_t[::1] out_starts = np.zeros(n + 1, np.int64)
    cdef double[::1] half_norms = np.empty(n)
    cdef Py_ssize_t i, longest = 0
    cdef RowFunction function = <RowFunction>compress_dense_row[real]
    cdef Compression job = Compression(
        &values[0], NULL, NULL, d, &centre_indices[0], &centre[0], scale, &out_starts[0], NULL, NULL, exact,
        &half_norms[0],
    )
    if starts is not None:
        job.indices, job.starts, function = &indices[0], &starts[0], <RowFunction>compress_sparse_row[real]
    for_each_row(function, &job, n, values.shape[0], n_threads)
    for i in range(n):
        longest = max(longest, out_starts[i + 1])
        out_starts[i + 1] += out_starts[i]
    out = np.empty(out_starts[n], np.float64 if exact else np.float32)
    cdef int32_t[::1] out_indices = np.empty(out_starts[n] + 1, np.int32)
    cdef unsigned char[::1] raw = out.view(np.uint8)
    job.out_indices, job.out_values = &out_indices[0], &raw[0]
    for_each_row(function, &job, n, values.shape[0], n_threads)
    return out, d, half_norms.base, out_indices.base[:out_starts[n]], out_starts.base, longest
