"""X'WX of a CSR matrix, at a cost of the squared length of each row, and the sums of its columns.

A thread owns a band of the result's rows, and adds X's rows to it in order, so bands do not change the bits.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from fastml._native.pool cimport checkpoint, parallel_for
from runtime.arrays cimport address

ctypedef fused index:
    int32_t
    int64_t

cdef struct Job:
    const double* values
    const int64_t* indices
    const int64_t* indptr
    const double* weights
    const int64_t* edges
    Py_ssize_t n, d
    double* gram


cdef int fill_band(void* context, Py_ssize_t band, int worker) except -1 nogil:
    cdef Job job = (<Job*>context)[0]
    cdef Py_ssize_t i, a, b, end, low = job.edges[band], high = job.edges[band + 1]
    cdef double amount
    cdef double* row
    for i in range(job.n):
        end = job.indptr[i + 1]
        for a in range(job.indptr[i], end):
            if job.indices[a] >= high:
                break
            if job.indices[a] >= low:
                amount, row = job.values[a] * job.weights[i], job.gram + job.indices[a] * job.d
                for b in range(a, end):
                    row[job.indices[b]] += amount * job.values[b]
        if i % 256 == 255:
            checkpoint()
    for a in range(low, high):
        for b in range(a + 1, job.d):
            job.gram[b * job.d + a] = job.gram[a * job.d + b]
    return 0


def gram(X, weights, int n_threads):
    """X has sorted indices, and `weights` is contiguous float64."""
    values, indices, indptr = np.asarray(X.data, "f8"), np.asarray(X.indices, "i8"), np.asarray(X.indptr, "i8")
    n, d = X.shape
    result = np.zeros((d, d))
    edges = np.round(d * (1 - np.sqrt(np.linspace(1, 0, n_threads + 1)))).astype("i8")  # of equal area
    cdef Job job = Job(
        <double*>address(values), <int64_t*>address(indices), <int64_t*>address(indptr), <double*>address(weights),
        <int64_t*>address(edges), n, d, <double*>address(result),
    )
    with nogil:
        parallel_for(fill_band, &job, n_threads, n_threads)
    return result


cdef void add_sums(
    const double* values, const index* indices, const index* indptr, const double* weights, Py_ssize_t n, double* out
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef double weight, value
    cdef double* sums
    for i in range(n):
        weight = weights[i]
        for k in range(indptr[i], indptr[i + 1]):
            sums, value = out + 3 * <Py_ssize_t>indices[k], values[k]
            sums[0] += weight
            sums[1] += weight * value
            sums[2] += weight * value * value


def column_sums(X, weights):
    """Per column, the sums of w, w x and w x^2 over its stored values."""
    values, result = np.asarray(X.data, "f8"), np.zeros((X.shape[1], 3))
    cdef const double* x = <double*>address(values)
    cdef const double* w = <double*>address(weights)
    cdef double* out = <double*>address(result)
    if X.indices.itemsize == 4:
        add_sums[int32_t](x, <int32_t*>address(X.indices), <int32_t*>address(X.indptr), w, X.shape[0], out)
    else:
        add_sums[int64_t](x, <int64_t*>address(X.indices), <int64_t*>address(X.indptr), w, X.shape[0], out)
    return result.T
