"""Quantises rows for the byte screen, and measures their heights along a direction."""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport sqrt
from libc.stdint cimport int8_t
from libc.string cimport memcpy

from distance.exact cimport prefetch_row
from distance.screen cimport coded_width, encode, padded_width
from fastml._native.pool cimport parallel_for
from fastml._native.rows cimport Axes, Frame, Rows, RowSet, doubles_of, floats_of
from runtime.arrays cimport address
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport (
    BYTE_RANGE, BYTE_TILE_ROWS, D_LANES, FAST_BYTE_DOT, real, vd, vd_fma, vd_load, vd_load_real, vd_splat, vd_sum,
)

WORTHWHILE = bool(FAST_BYTE_DOT)
MAX_FEATURES = 1 << 15  # dot products stay within 32 bits

cdef enum:
    BLOCK = 256

cdef struct Job:
    const RowSet* rows
    Axes axes
    CodeSet out


cdef int encode_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef Py_ssize_t i, row, width = padded_width(job.rows.d)
    cdef float* work = <float*>take(&scratch, 5 * width)
    cdef int8_t* codes = <int8_t*>(work + width)
    for i in range(block * BLOCK, min((block + 1) * BLOCK, job.rows.n)):
        row = job.out.order[i] if job.out.order else i
        if job.out.order:
            prefetch_row(job.rows, job.out.order[min(i + 1, job.rows.n - 1)])
        job.out.codings[i] = encode(job.rows, row, job.axes, work, BYTE_RANGE + 1, codes).coding
        memcpy(job.out.codes + i * job.out.stride, codes, job.out.stride)
    release(&scratch)
    return 0


cdef class CodedRows:
    """If given, `heights` ascend and belong to the rows in `order`."""

    def __cinit__(self, Rows rows, Frame frame, int n_threads, order=None, heights=None):
        cdef Py_ssize_t n = rows.view.n, stride = coded_width(rows.view.d)
        cdef uint8_t[::1] codes = np.empty((n + BYTE_TILE_ROWS) * stride + padded_width(stride), np.uint8)
        cdef float[:, ::1] codings = np.empty((n + BYTE_TILE_ROWS, 3), np.float32)
        codes[n * stride:] = 0
        codings[n:] = 1  # not 0: times an infinite reach, that would put NaN in the last tile
        self.storage = codes, codings, order, heights
        self.view = CodeSet(
            &codes[0], <Coding*>&codings[0, 0], stride, <Py_ssize_t*>address(order), <double*>address(heights)
        )
        cdef Job job = Job(&rows.view, frame.axes, self.view)
        with nogil:
            parallel_for(encode_block, &job, (n + BLOCK - 1) // BLOCK, n_threads)


cdef struct HeightJob:
    const RowSet* rows
    const double* origin
    const double* direction
    double* heights
    double* margins


cdef inline void measure_height(const HeightJob* job, const real* x, Py_ssize_t i) noexcept nogil:
    cdef vd gap, heights = vd_splat(0), squares = vd_splat(0)
    cdef Py_ssize_t j = 0, d = job.rows.d
    while j + D_LANES <= d:
        gap = vd_load_real(x + j) - vd_load(job.origin + j)
        heights, squares = vd_fma(gap, vd_load(job.direction + j), heights), vd_fma(gap, gap, squares)
        j += D_LANES
    cdef double height = vd_sum(heights), square = vd_sum(squares)
    for j in range(j, d):
        height += (x[j] - job.origin[j]) * job.direction[j]
        square += (x[j] - job.origin[j]) ** 2
    job.heights[i], job.margins[i] = height, 4 * (d + 2) * DBL_EPSILON * sqrt(square)


cdef int height_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const HeightJob* job = <HeightJob*>context
    cdef Py_ssize_t i
    for i in range(block * BLOCK, min((block + 1) * BLOCK, job.rows.n)):
        if job.rows.single:
            measure_height(job, floats_of(job.rows, i), i)
        else:
            measure_height(job, doubles_of(job.rows, i), i)
    return 0


def heights(Rows rows, Frame frame, const double[::1] direction, int n_threads):
    """Each unscaled row's height above the origin along a unit vector, and a margin for rounding.

    A row is at least |difference of heights| - its margin from any other, but for a relative 1e-9.
    """
    cdef double[:, ::1] out = np.empty((2, rows.view.n))
    cdef HeightJob job = HeightJob(&rows.view, frame.axes.origin, &direction[0], &out[0, 0], &out[1, 0])
    with nogil:
        parallel_for(height_block, &job, (rows.view.n + BLOCK - 1) // BLOCK, n_threads)
    return out.base
