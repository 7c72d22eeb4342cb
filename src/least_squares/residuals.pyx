"""The residuals r = y - X coef - intercept of a fit, and X'Wr, in twice the working precision.

A number is the unevaluated sum of two doubles. Sums and products keep their rounding errors by the
transformations of Knuth and Dekker, as in Ogita, Rump and Oishi's "Accurate sum and dot product" (2005).
"""

import numpy as np

from libc.string cimport memcpy, memset

from fastml._native.pool cimport checkpoint, parallel_for
from moments.table cimport Layout, Table, describe, padded, read_rows
from runtime.arrays cimport address, reserve
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport D_LANES, vd, vd_fma, vd_lane, vd_load, vd_splat, vd_store

cdef enum:
    CHUNK_ROWS = 32
    PART_VALUES = 1 << 14
    MOST_PARTS = 64

cdef struct Pair:
    vd high, low

cdef struct Job:
    Table table
    const double* targets
    Py_ssize_t n_targets, n_parts
    Py_ssize_t width  # of a row, which ends in a 1 for the intercept
    double* coef  # a row per target
    double* sums  # per part and target: `width` high halves, then the low ones, then a vector with r'Wr


cdef inline Pair add(Pair a, Pair b) noexcept nogil:
    cdef vd total = a.high + b.high, share = total - a.high
    return Pair(total, a.low + (b.low + ((a.high - (total - share)) + (b.high - share))))


cdef inline Pair halves(vd a) noexcept nogil:
    cdef vd stretched = a * vd_splat(134217729.0), high = stretched - (stretched - a)
    return Pair(high, a - high)


cdef inline Pair product(vd a, vd b) noexcept nogil:
    cdef vd rounded = a * b
    if D_LANES > 2:  # the narrowest level may have no true FMA
        return Pair(rounded, vd_fma(a, b, -rounded))
    cdef Pair x = halves(a), z = halves(b)
    return Pair(rounded, ((x.high * z.high - rounded) + x.high * z.low + x.low * z.high) + x.low * z.low)


cdef inline Pair times(vd a, Pair b) noexcept nogil:
    cdef Pair result = product(a, b.high)
    return Pair(result.high, vd_fma(a, b.low, result.low))


cdef inline void add_to(double* high, double* low, Pair amount) noexcept nogil:
    cdef Pair total = add(Pair(vd_load(high), vd_load(low)), amount)
    vd_store(high, total.high)
    vd_store(low, total.low)


cdef inline Pair residual(const double* x, const double* coef, Py_ssize_t width, double target) noexcept nogil:
    """In every lane."""
    cdef vd zero = vd_splat(0)
    cdef Pair lanes = Pair(zero, zero), total = Pair(vd_splat(target), zero)
    cdef Py_ssize_t v
    for v in range(width // D_LANES):
        lanes = add(lanes, product(vd_load(x + v * D_LANES), vd_load(coef + v * D_LANES)))
    for v in range(D_LANES):
        total = add(total, Pair(vd_splat(-vd_lane(lanes.high, v)), vd_splat(-vd_lane(lanes.low, v))))
    return add(Pair(total.high, zero), Pair(total.low, zero))


cdef inline double* sums_of(const Job* job, Py_ssize_t part, Py_ssize_t target) noexcept nogil:
    return job.sums + (part * job.n_targets + target) * (2 * job.width + D_LANES)


cdef void add_row(const Job* job, Py_ssize_t part, Py_ssize_t row, const double* x) noexcept nogil:
    cdef Py_ssize_t t, j, width = job.width
    cdef double weight = job.table.weights[row] if job.table.weights else 1
    cdef double* sums
    cdef Pair r, weighted
    for t in range(job.n_targets if weight else 0):
        r, sums = residual(x, job.coef + t * width, width, job.targets[row * job.n_targets + t]), sums_of(job, part, t)
        weighted = times(vd_splat(weight), r)
        sums[2 * width] += vd_lane(weighted.high * r.high, 0)
        for j in range(width // D_LANES):
            add_to(sums + j * D_LANES, sums + width + j * D_LANES, times(vd_load(x + j * D_LANES), weighted))


cdef int sum_part(void* context, Py_ssize_t part, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t i, n, first = job.table.n * part // job.n_parts, end = job.table.n * (part + 1) // job.n_parts
    cdef Py_ssize_t size = CHUNK_ROWS * job.width * sizeof(double)
    cdef Py_ssize_t rows[CHUNK_ROWS]
    cdef Scratch scratch = Scratch(NULL)
    cdef double* copy = <double*>memset(take(&scratch, size), 0, size)
    try:
        while first < end:
            n = min(<Py_ssize_t>CHUNK_ROWS, end - first)
            for i in range(n):
                rows[i] = first + i
            read_rows(&job.table, rows, n, Layout(copy, job.width, D_LANES))
            for i in range(n):
                copy[i * job.width + job.table.d] = 1
                add_row(job, part, first + i, copy + i * job.width)
            first += n
            checkpoint()
    finally:
        release(&scratch)
    return 0


def residual_sums(X, targets, weights, const double[:, ::1] coef, int n_threads):
    """Per target: [X 1]'Wr as its high and low halves, and r'Wr. Each row of `coef` ends in its intercept."""
    cdef Job job
    cdef list memory = []
    describe(&job.table, X, None, weights)
    cdef Py_ssize_t t, j, part, p = job.table.d + 1, width = padded(p)
    job.targets, job.n_targets, job.width = <double*>address(targets), coef.shape[0], width
    job.n_parts = max(1, min(<Py_ssize_t>MOST_PARTS, job.table.n * p // PART_VALUES, job.table.n // job.n_targets))
    job.coef = <double*>reserve(memory, job.n_targets * width * sizeof(double), True)
    job.sums = <double*>reserve(memory, job.n_parts * job.n_targets * (2 * width + D_LANES) * sizeof(double), True)
    for t in range(job.n_targets):
        memcpy(job.coef + t * width, &coef[t, 0], p * sizeof(double))
    with nogil:
        parallel_for(sum_part, &job, job.n_parts, n_threads)

    halves_out, squares = np.empty((2, job.n_targets, p)), np.empty(job.n_targets)
    cdef double* out = <double*>address(halves_out)
    cdef double* total
    cdef double* other
    for t in range(job.n_targets):
        total = sums_of(&job, 0, t)
        for part in range(1, job.n_parts):
            other = sums_of(&job, part, t)
            total[2 * width] += other[2 * width]
            for j in range(0, width, D_LANES):
                add_to(total + j, total + width + j, Pair(vd_load(other + j), vd_load(other + width + j)))
        memcpy(out + t * p, total, p * sizeof(double))
        memcpy(out + (job.n_targets + t) * p, total + width, p * sizeof(double))
        squares[t] = total[2 * width]
    return halves_out, squares
