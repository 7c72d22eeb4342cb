"""From sums to covariances, and to the precision factors of matrices that may be singular to working precision.

Column j of the factor U holds the regression of variable j on the earlier ones: (-b, 1) / sqrt(p), where p
is the residual variance. Rounding leaves an error in p of a few eps (C_jj + sum b_i^2 C_ii), so a smaller p
means nothing. It is raised to a floor of that kind, which is free of units and steady from one EM iteration
to the next. A matrix that needs no floor gets its plain inverse Cholesky factor.
"""

import numpy as np

from libc.math cimport INFINITY, sqrt

from fastml._native.pool cimport checkpoint, parallel_for
from runtime.scratch cimport Scratch, release, take

cdef double FLOOR = 2.0 ** -44
cdef Py_ssize_t THREADED_WORK = 1 << 17  # k d^3

cdef struct Job:
    double* covariances
    double* factors
    Py_ssize_t d
    bint failed


cdef inline void subtract_multiple(double* row, const double* other, double times, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        row[i] -= times * other[i]


cdef int factorise(double* covariance, Py_ssize_t d, double* rows, double* factor) except -1 nogil:
    """Gaussian elimination of [C | I], one row at a time. Returns whether every pivot was usable.

    Row j of `rows` ends as U's column j in places 0 .. j, and then the Cholesky factor's column j.
    """
    cdef Py_ssize_t i, j
    cdef double pivot, floor, times
    cdef double* row
    for j in range(d):
        row, pivot = rows + j * d, covariance[j * d + j]
        for i in range(d):
            row[i] = covariance[j * d + i] if i > j else 0
        for i in range(j):
            times = rows[i * d + j]
            pivot -= times * times
            subtract_multiple(row, rows + i * d, times, i + 1)
            subtract_multiple(row + j + 1, rows + i * d + j + 1, times, d - j - 1)
        row[j], floor = 1, 0
        for i in range(j + 1):
            floor += FLOOR * row[i] * row[i] * covariance[i * d + i]
        if pivot < floor:
            covariance[j * d + j] += floor - pivot
            pivot = floor
        if not 0 < pivot < INFINITY:
            return False
        times = 1 / sqrt(pivot)
        for i in range(d):
            row[i] *= times
            factor[i * d + j] = row[i] if i <= j else 0
        if j % 64 == 63:
            checkpoint()
    return True


cdef int factorise_one(void* context, Py_ssize_t c, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef Py_ssize_t size = job.d * job.d
    try:
        if not factorise(job.covariances + c * size, job.d, <double*>take(&scratch, 8 * size), job.factors + c * size):
            job.failed = True
    finally:
        release(&scratch)
    return 0


def precision_factors(double[:, :, ::1] covariances, double[:, :, ::1] factors, int n_threads):
    """Fills `factors`, and adds any floor to the covariances. False if a variance is zero or not finite."""
    cdef Py_ssize_t k = covariances.shape[0], d = covariances.shape[1]
    cdef Job job = Job(&covariances[0, 0, 0], &factors[0, 0, 0], d, False)
    with nogil:
        parallel_for(factorise_one, &job, k, n_threads if k * d * d * d > THREADED_WORK else 1)
    return not job.failed


def recentre(double[:, ::1] products, const double[:, :] sums, const double[:, :] shifts, double longest_drift):
    """Moves each component's d squares, or d x d products, from its origin to its mean. Variances stay >= 0.

    Returns None if no shift exceeds `longest_drift` standard deviations, and otherwise by how much each sum of
    squares would have to grow for that to hold.
    """
    cdef Py_ssize_t c, a, b, at, k = sums.shape[0], d = sums.shape[1]
    cdef bint whole = products.shape[1] > d
    cdef double shortfall
    cdef double[:, ::1] excess = None
    if products.shape[0] != k or products.shape[1] not in (d, d * d) or shifts.shape[0] != k or shifts.shape[1] != d:
        raise ValueError("The sums and the products do not describe the same components.")
    for c in range(k):
        for a in range(d):
            for b in range(a if whole else 0):
                products[c, a * d + b] = products[c, b * d + a] = products[c, a * d + b] - sums[c, a] * shifts[c, b]
            at = a * d + a if whole else a
            products[c, at] -= sums[c, a] * shifts[c, a]
            if products[c, at] < 0:
                products[c, at] = 0
            shortfall = sums[c, a] * shifts[c, a] / (longest_drift * longest_drift) - products[c, at]
            if shortfall > 0:
                if excess is None:
                    excess = np.zeros((k, d))
                excess[c, a] = shortfall
    return None if excess is None else excess.base
