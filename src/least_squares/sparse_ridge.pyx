"""Conjugate gradients on (S + alpha I) coef = b, where S = (X - 1 mean')' W (X - 1 mean') and X is CSR.

S is never formed. One sweep applies it: each row is multiplied by the direction, and added back while it is
still in cache. With D the diagonal of S + alpha I, a solve stops once the residual g has |g| <= tol |b| in
the norm of 1 / D, in which no column's units count for more than another's.

Several targets go in groups of GROUP, with their vectors interleaved, so that one sweep serves a group.
Threads take a group each. A single group is swept in fixed parts of the rows instead, which merge in order.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from distance.tile cimport inlined_void
from fastml._native.pool cimport checkpoint, parallel_for
from linear.rows cimport dense_add, sparse_add, sparse_dot
from runtime.arrays cimport address
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport vd2, vd2_as_vl2, vd2_load, vd2_splat, vl2_store

cdef enum:
    GROUP = 4
    PART_VALUES = 1 << 14  # a part also has at least 4 values for each of its d sums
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
    Py_ssize_t n, d, n_targets, lanes, n_parts, max_iter
    double tol
    bint precondition
    int n_threads

cdef struct Sweep:
    const Job* job
    const double* direction
    double shifts[GROUP]  # mean . direction
    double* sums  # a vector per part

cdef struct Vectors:  # each has `lanes` values per column
    double* coef
    double* residual
    double* inverse  # 1 / D
    double* direction
    double* image  # (S + alpha I) direction


cdef inline void sweep_group(const Sweep* sweep, Py_ssize_t row, double* sums) noexcept nogil:
    """A group is two pairs of lanes, which every CPU level has."""
    cdef const Job* job = sweep.job
    cdef Py_ssize_t k, half, first = job.indptr[row], end = job.indptr[row + 1]
    cdef const double* values = job.values
    cdef const int32_t* indices = job.indices
    cdef const double* direction = sweep.direction
    cdef double* at
    cdef vd2 amounts[2]
    cdef vd2 value
    for half in range(2):
        amounts[half] = -vd2_load(&sweep.shifts[2 * half])
    for k in range(first, end):
        for half in range(2):
            amounts[half] += vd2_splat(values[k]) * vd2_load(direction + GROUP * <Py_ssize_t>indices[k] + 2 * half)
    for half in range(2):
        amounts[half] *= vd2_splat(job.weights[row])
    for k in range(first, end):
        at, value = sums + GROUP * <Py_ssize_t>indices[k], vd2_splat(values[k])
        for half in range(2):
            vl2_store(<int64_t*>at + 2 * half, vd2_as_vl2(vd2_load(at + 2 * half) + value * amounts[half]))


cdef int sweep_part(void* context, Py_ssize_t part, int worker) except -1 nogil:
    """The centred products sum to 0, so the rows need no centring on the way back."""
    cdef const Sweep* sweep = <Sweep*>context
    cdef const Job* job = sweep.job
    cdef Py_ssize_t i, first, size, length = job.d * job.lanes
    cdef double* sums = <double*>memset(sweep.sums + part * length, 0, length * sizeof(double))
    cdef double amount
    for i in range(job.n * part // job.n_parts, job.n * (part + 1) // job.n_parts):
        if job.lanes == GROUP:
            sweep_group(sweep, i, sums)
        else:
            first, size = job.indptr[i], job.indptr[i + 1] - job.indptr[i]
            amount = sparse_dot(job.values + first, job.indices + first, size, sweep.direction) - sweep.shifts[0]
            sparse_add(job.values + first, job.indices + first, size, job.weights[i] * amount, sums)
    return 0


cdef inline inlined_void turn(const Job* job, Vectors v, const double* keep, Sweep* sweep, int lanes) noexcept nogil:
    """The next direction, which keeps a share of the last."""
    cdef double shares[GROUP]
    cdef double shifts[GROUP]
    cdef Py_ssize_t j, t, at
    cdef bint precondition = job.precondition
    for t in range(lanes):
        shares[t], shifts[t] = keep[t], 0
    for j in range(job.d):
        for t in range(lanes):
            at = j * lanes + t
            v.direction[at] = (v.inverse[at] if precondition else 1) * v.residual[at] + shares[t] * v.direction[at]
            shifts[t] += job.mean[j] * v.direction[at]
    for t in range(lanes):
        sweep.shifts[t] = shifts[t]


cdef inline inlined_void advance(
    const Job* job, Vectors v, const double* alphas, double* rho, double* sizes, int lanes
) noexcept nogil:
    """Steps to the minimum along each direction whose `rho` is not 0, and measures the new residuals."""
    cdef double curvatures[GROUP]
    cdef double steps[GROUP]
    cdef double plain[GROUP]
    cdef double scaled[GROUP]
    cdef Py_ssize_t j, t, at
    cdef double residual
    for t in range(lanes):
        curvatures[t] = plain[t] = scaled[t] = 0
    for j in range(job.d):
        for t in range(lanes):
            at = j * lanes + t
            curvatures[t] += v.direction[at] * (v.image[at] + alphas[t] * v.direction[at])
    for t in range(lanes):
        steps[t] = rho[t] / curvatures[t] if curvatures[t] > 0 else 0
    for j in range(job.d):
        for t in range(lanes):
            at = j * lanes + t
            residual = v.residual[at] - steps[t] * (v.image[at] + alphas[t] * v.direction[at])
            v.coef[at] += steps[t] * v.direction[at]
            v.residual[at] = residual
            plain[t] += residual * residual
            scaled[t] += residual * residual * v.inverse[at]
    for t in range(lanes):
        rho[t], sizes[t] = scaled[t] if job.precondition else plain[t], scaled[t]


cdef int iterate(const Job* job, Vectors v, const double* alphas, int64_t* iterations) except -1 nogil:
    """Writes each lane's iterations over the -1 that it holds, once it converges."""
    cdef double rho[GROUP]
    cdef double previous[GROUP]
    cdef double sizes[GROUP]
    cdef double goals[GROUP]
    cdef double keep[GROUP]
    cdef Py_ssize_t t, part, iteration, n_active, length = job.d * job.lanes
    cdef Sweep sweep
    sweep.job, sweep.direction, sweep.sums = job, v.direction, v.image
    for t in range(GROUP):
        rho[t] = previous[t] = 0
    for iteration in range(job.max_iter + 1):
        if job.lanes == 1:
            advance(job, v, alphas, rho, sizes, 1)
        else:
            advance(job, v, alphas, rho, sizes, GROUP)
        n_active = 0
        for t in range(job.lanes):
            if iteration == 0:
                goals[t] = job.tol * job.tol * sizes[t]
            if iterations[t] < 0 and sizes[t] <= goals[t]:
                iterations[t] = iteration
            n_active += iterations[t] < 0
            rho[t] *= iterations[t] < 0
            keep[t], previous[t] = rho[t] / previous[t] if previous[t] else 0, rho[t]
        if n_active == 0 or iteration == job.max_iter:
            break
        if job.lanes == 1:
            turn(job, v, keep, &sweep, 1)
        else:
            turn(job, v, keep, &sweep, GROUP)
        parallel_for(sweep_part, &sweep, job.n_parts, job.n_threads)
        for part in range(1, job.n_parts):
            dense_add(v.image + part * length, 1.0, v.image, length)
        checkpoint()
    return 0


cdef int solve_group(void* context, Py_ssize_t group, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t j, t, d = job.d, lanes = job.lanes, first = group * lanes, length = d * lanes
    cdef Py_ssize_t n_used = min(lanes, job.n_targets - first)
    cdef double alphas[GROUP]
    cdef int64_t iterations[GROUP]
    cdef Scratch scratch = Scratch(NULL)
    cdef double* memory = <double*>take(&scratch, (4 + job.n_parts) * length * sizeof(double))
    cdef Vectors v = Vectors(memory, memory + length, memory + 2 * length, memory + 3 * length, memory + 4 * length)
    memset(memory, 0, 5 * length * sizeof(double))
    for t in range(lanes):
        alphas[t], iterations[t] = job.alphas[first + t] if t < n_used else 0, -1
    for j in range(d):
        for t in range(n_used if job.squares[j] else 0):
            v.inverse[j * lanes + t] = 1 / (job.squares[j] + alphas[t])
            v.residual[j * lanes + t] = job.right_sides[(first + t) * d + j]
    try:
        iterate(job, v, alphas, iterations)
        for t in range(n_used):
            job.iterations[first + t] = iterations[t]
            for j in range(d):
                job.coef[(first + t) * d + j] = v.coef[j * lanes + t]
    finally:
        release(&scratch)
    return 0


def solve(X, weights, mean, squares, alphas, right_sides, double tol, Py_ssize_t max_iter, bint precondition,
          int n_threads):
    """The coefficients and the iterations for each row of `right_sides`. All values are C-ordered float64."""
    indices, indptr = np.asarray(X.indices, np.int32), np.asarray(X.indptr, np.int64)
    coef, iterations = np.zeros_like(right_sides), np.zeros(len(alphas), np.int64)
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], n_targets = len(alphas), n_parts = 1
    cdef Py_ssize_t lanes = 1 if n_targets == 1 else GROUP, n_groups = (n_targets + lanes - 1) // lanes
    while n_groups == 1 and n_parts < MOST_PARTS and 2 * n_parts * max(4 * d, <Py_ssize_t>PART_VALUES) <= X.nnz:
        n_parts *= 2
    cdef Job job = Job(
        <double*>address(X.data), <int32_t*>address(indices), <int64_t*>address(indptr), <double*>address(weights),
        <double*>address(mean), <double*>address(squares), <double*>address(alphas), <double*>address(right_sides),
        <double*>address(coef), <int64_t*>address(iterations), n, d, n_targets, lanes, n_parts, max_iter, tol,
        precondition, n_threads,
    )
    with nogil:
        parallel_for(solve_group, &job, n_groups, n_threads)
    return coef, iterations
