"""A polynomial in one variable, by Horner's rule."""

import numpy as np

from libc.math cimport isfinite

from fastml._native.pool cimport parallel_for
from runtime.arrays cimport address

cdef enum:
    BLOCK_ROWS = 1 << 13
    GROUP = 16  # rows whose sums stay in registers

cdef struct Job:
    const double* x
    const double* coef
    Py_ssize_t n, degree
    double centre, scale
    double* out
    bint overflowed


cdef int evaluate_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t i, power, first = block * BLOCK_ROWS, stop = min(first + BLOCK_ROWS, job.n)
    cdef double variables[GROUP]
    cdef double sums[GROUP]
    while first < stop:
        for i in range(GROUP):
            variables[i], sums[i] = (job.x[min(first + i, stop - 1)] - job.centre) * job.scale, job.coef[job.degree]
        for power in range(job.degree - 1, -1, -1):
            for i in range(GROUP):
                sums[i] = sums[i] * variables[i] + job.coef[power]
        for i in range(min(<Py_ssize_t>GROUP, stop - first)):
            job.out[first + i] = sums[i]
            if not isfinite(sums[i]):
                job.overflowed = True
        first += GROUP
    return 0


def evaluate(const double[::1] x, double centre, double scale, const double[::1] coef, int n_threads):
    """The sum of coef[p] ((x - centre) scale)^p for each x, or None if any is not finite."""
    out = np.empty(x.shape[0])
    cdef Job job = Job(&x[0], &coef[0], x.shape[0], coef.shape[0] - 1, centre, scale, <double*>address(out), False)
    with nogil:
        parallel_for(evaluate_block, &job, (job.n + BLOCK_ROWS - 1) // BLOCK_ROWS, n_threads)
    return None if job.overflowed else out
