"""Conjugate gradients on (S + alpha I) coef = b, where S = (X - 1 mean')' W (X - 1 mean') and X is CSR.

S is never formed. One sweep applies it: each row is multiplied by the direction, and added back while it is
still in cache. With D the diagonal of S + alpha I, a solve stops once the residual g has |g| <= tol |b| in
the norm of 1 / D, in which no column's units count for more than another's.

Threads take a target each. A single target is swept in fixed parts instead, which merge in order.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastml._native.pool cimport checkpoint, parallel_for
from linear.rows cimport dense_add, dense_dot, sparse_add, sparse_dot
from runtime.arrays cimport address
from runtime.scratch cimport Scratch, release, take

cdef enum:
    PART_VALUES = 1 << 14  # a part also has at least 8 values for each of its d sums
    MOST_PARTS = 32

cdef struct Job:
    const double* values
    const int32_t* indices
    const int64_t* indptr
    const double* weights
    const double* mean
    const double* squares
    const double* alphas
    const double* right_sides
    double* coef
    int64_t* iterations
    Py_ssize_t n, d, n_parts, max_iter
    double tol
    bint precondition
    int n_threads

cdef struct Sweep:
    const Job* job
    const double* direction
    double shift  # mean . direction
    double* sums  # d per part


cdef int sweep_part(void* context, Py_ssize_t part, int worker) except -1 nogil:
    """The centred products sum to 0, so the rows need no centring on the way back."""
    cdef const Sweep* sweep = <Sweep*>context
    cdef const Job* job = sweep.job
    cdef double* sums = <double*>memset(sweep.sums + part * job.d, 0, job.d * sizeof(double))
    cdef Py_ssize_t i, first, size
    cdef double amount
    for i in range(job.n * part // job.n_parts, job.n * (part + 1) // job.n_parts):
        first, size = job.indptr[i], job.indptr[i + 1] - job.indptr[i]
        amount = sparse_dot(job.values + first, job.indices + first, size, sweep.direction) - sweep.shift
        sparse_add(job.values + first, job.indices + first, size, job.weights[i] * amount, sums)
    return 0


cdef int multiply(const Job* job, const double* direction, double alpha, double* out) except -1 nogil:
    cdef Sweep sweep = Sweep(job, direction, dense_dot(job.mean, direction, job.d), out)
    cdef Py_ssize_t part
    parallel_for(sweep_part, &sweep, job.n_parts, job.n_threads)
    for part in range(1, job.n_parts):
        dense_add(out + part * job.d, 1.0, out, job.d)
    dense_add(direction, alpha, out, job.d)
    return 0


cdef Py_ssize_t iterate(const Job* job, Py_ssize_t target, double* memory) except -2 nogil:
    """The number of iterations, or -1 if there were too few."""
    cdef Py_ssize_t j, iteration, d = job.d
    cdef double* coef = job.coef + target * d
    cdef double* residual = memory
    cdef double* scaled = memory + d
    cdef double* inverse = memory + 2 * d
    cdef double* direction = memory + 3 * d
    cdef double* image = memory + 4 * d
    cdef double* descent = scaled if job.precondition else residual
    cdef double alpha = job.alphas[target], size, goal = 0, rho, previous = 1, curvature
    for j in range(d):
        inverse[j] = 1 / (job.squares[j] + alpha) if job.squares[j] else 0
        residual[j], direction[j] = job.right_sides[target * d + j], 0
    for iteration in range(job.max_iter + 1):
        for j in range(d):
            scaled[j] = inverse[j] * residual[j]
        size = dense_dot(scaled, residual, d)
        if iteration == 0:
            goal = job.tol * job.tol * size
        if size <= goal:
            return iteration
        if iteration == job.max_iter:
            break
        rho = size if job.precondition else dense_dot(residual, residual, d)
        previous = rho / previous
        for j in range(d):
            direction[j] = descent[j] + previous * direction[j]
        multiply(job, direction, alpha, image)
        curvature, previous = dense_dot(direction, image, d), rho
        if not curvature > 0:
            break
        dense_add(direction, rho / curvature, coef, d)
        dense_add(image, -rho / curvature, residual, d)
        checkpoint()
    return -1


cdef int solve_target(void* context, Py_ssize_t target, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef double* memory = <double*>take(&scratch, (4 + job.n_parts) * job.d * sizeof(double))
    try:
        job.iterations[target] = iterate(job, target, memory)
    finally:
        release(&scratch)
    return 0


def solve(X, weights, mean, squares, alphas, right_sides, double tol, Py_ssize_t max_iter, bint precondition,
          int n_threads):
    """The coefficients and the iterations for each row of `right_sides`. All values are C-ordered float64."""
    indices, indptr = np.asarray(X.indices, np.int32), np.asarray(X.indptr, np.int64)
    coef, iterations = np.zeros_like(right_sides), np.zeros(len(alphas), np.int64)
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], n_targets = len(alphas), n_parts = 1
    while n_targets == 1 and n_parts < MOST_PARTS and 2 * n_parts * max(8 * d, <Py_ssize_t>PART_VALUES) <= X.nnz:
        n_parts *= 2
    cdef Job job = Job(
        <double*>address(X.data), <int32_t*>address(indices), <int64_t*>address(indptr), <double*>address(weights),
        <double*>address(mean), <double*>address(squares), <double*>address(alphas), <double*>address(right_sides),
        <double*>address(coef), <int64_t*>address(iterations), n, d, n_parts, max_iter, tol, precondition, n_threads,
    )
    with nogil:
        parallel_for(solve_target, &job, n_targets, n_threads)
    return coef, iterations
