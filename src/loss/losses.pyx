"""Applies a loss (formulas.pxd) to all rows: its total, and each row's weighted derivatives, in one pass."""

import numpy as np

from libc.math cimport INFINITY

from fastml._native.pool cimport parallel_for
from loss.formulas cimport MULTINOMIAL
from loss.sweep cimport Job, load_some, multinomial_block, single_block
from runtime.arrays cimport address
from simd.elementary cimport vd_exp
from simd.vector cimport D_LANES, vd, vd_abs, vd_lane, vd_load, vd_splat, vd_store


cdef enum:
    BLOCK_TERMS = 4096  # rows times outputs


def evaluate(
    int formula,
    double parameter,
    const double[::1] y,
    const double[:, :] raw,
    const double[::1] weights,
    double[:, :, :] derivatives,
    int n_threads,
):
    """The total loss, then for each output the sums of its absolute gradients and of its hessians.

    raw is (outputs, rows) with contiguous rows. derivatives is None, or (outputs, rows, 2) in any layout.
    """
    cdef Job job
    job.formula, job.parameter = formula, parameter
    job.n_outputs, job.n_rows = raw.shape[0], raw.shape[1]
    job.block_rows = max(BLOCK_TERMS // job.n_outputs // 64, 1) * 64
    job.y, job.raw, job.raw_stride = &y[0], &raw[0, 0], raw.strides[0] // 8
    job.weights, job.derivatives = NULL, NULL
    if weights is not None:
        job.weights = &weights[0]
    if derivatives is not None:
        job.derivatives, job.output_stride = &derivatives[0, 0, 0], derivatives.strides[0] // 8
        job.row_stride, job.order_stride = derivatives.strides[1] // 8, derivatives.strides[2] // 8
    cdef Py_ssize_t n_blocks = (job.n_rows + job.block_rows - 1) // job.block_rows
    totals = np.empty((n_blocks, 1 + 2 * job.n_outputs))
    cdef double[:, ::1] block_totals = totals
    cdef double[:, ::1] scratch = np.empty((n_threads, 3 * job.n_outputs * D_LANES + 16))
    job.totals, job.scratch, job.scratch_stride = &block_totals[0, 0], &scratch[0, 0], scratch.shape[1]
    with nogil:
        parallel_for(multinomial_block if formula == MULTINOMIAL else single_block, &job, n_blocks, n_threads)
    return totals.sum(axis=0)


cdef struct Softmax:
    const double* scores
    double* out
    Py_ssize_t n_rows, n_classes, block_rows


cdef inline void exponentiate(double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count // D_LANES):
        vd_store(values + i * D_LANES, vd_exp(vd_load(values + i * D_LANES)))
    for i in range(count - count % D_LANES, count):
        values[i] = vd_lane(vd_exp(vd_splat(values[i])), 0)


cdef int softmax_block(void* argument, Py_ssize_t block, int worker) except -1 nogil:
    cdef Softmax job = (<Softmax*>argument)[0]
    cdef Py_ssize_t i, k, n = job.n_classes, first = block * job.block_rows
    cdef Py_ssize_t end = min(first + job.block_rows, job.n_rows)
    cdef double top, total
    for i in range(first, end):
        top = -INFINITY
        for k in range(i * n, (i + 1) * n):
            top = max(job.scores[k], top)
        for k in range(i * n, (i + 1) * n):
            job.out[k] = 0 if job.scores[k] == top else job.scores[k] - top
    exponentiate(job.out + first * n, (end - first) * n)
    for i in range(first, end):
        total = 0
        for k in range(i * n, (i + 1) * n):
            total += job.out[k]
        total = 1 / total
        for k in range(i * n, (i + 1) * n):
            job.out[k] *= total
    return 0


cdef int logistic_block(void* argument, Py_ssize_t block, int worker) except -1 nogil:
    cdef Softmax job = (<Softmax*>argument)[0]
    cdef Py_ssize_t lane, i = block * job.block_rows, end = min(i + job.block_rows, job.n_rows)
    cdef vd odds, likely
    cdef bint positive
    while i < end:
        odds = vd_exp(-vd_abs(load_some(job.scores + i, end - i)))
        likely = vd_splat(1) / (vd_splat(1) + odds)
        for lane in range(min(<Py_ssize_t>D_LANES, end - i)):
            positive = job.scores[i + lane] > 0
            job.out[2 * (i + lane) + positive] = vd_lane(likely, lane)
            job.out[2 * (i + lane) + 1 - positive] = vd_lane(odds * likely, lane)
        i += D_LANES
    return 0


def probabilities(const double[:, ::1] scores, int n_threads):
    """The softmax of each row. A single column holds the log-odds of the second of two classes."""
    cdef Py_ssize_t n = scores.shape[0], k = scores.shape[1], block_rows = max(BLOCK_TERMS // k, 1)
    out = np.empty((n, max(k, 2)))
    cdef Softmax job = Softmax(&scores[0, 0], <double*>address(out), n, k, block_rows)
    with nogil:
        parallel_for(softmax_block if k > 1 else logistic_block, &job, (n - 1) // block_rows + 1, n_threads)
    return out
