"""Applies a loss (formulas.pxd) to all rows: its total, and each row's weighted derivatives, in one pass."""

import numpy as np

from fastml._native.pool cimport parallel_for
from loss.formulas cimport MULTINOMIAL
from loss.sweep cimport Job, load_some, multinomial_block, single_block
from runtime.arrays cimport address
from simd.elementary cimport vd_exp
from simd.vector cimport D_LANES, vd, vd_abs, vd_lane, vd_splat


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


cdef struct Logistic:
    const double* scores
    double* out
    Py_ssize_t n_rows


cdef int logistic_block(void* argument, Py_ssize_t block, int worker) except -1 nogil:
    cdef Logistic job = (<Logistic*>argument)[0]
    cdef Py_ssize_t lane, i = block * BLOCK_TERMS, end = min(i + BLOCK_TERMS, job.n_rows)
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


def probabilities(const double[::1] log_odds, int n_threads):
    """Those of two classes, from the log-odds of the second."""
    cdef Py_ssize_t n = log_odds.shape[0]
    out = np.empty((n, 2))
    cdef Logistic job = Logistic(&log_odds[0], <double*>address(out), n)
    with nogil:
        parallel_for(logistic_block, &job, (n - 1) // BLOCK_TERMS + 1, n_threads)
    return out
