"""Quantises rows for the byte screen."""

import numpy as np

from libc.stdint cimport int8_t
from libc.string cimport memcpy

from distance.screen cimport coded_width, encode, padded_width
from fastml._native.pool cimport parallel_for
from fastml._native.rows cimport Axes, Frame, Rows, RowSet
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport BYTE_RANGE, BYTE_TILE_ROWS, FAST_BYTE_DOT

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
    cdef Py_ssize_t i, width = padded_width(job.rows.d)
    cdef float* work = <float*>take(&scratch, 5 * width)
    cdef int8_t* codes = <int8_t*>(work + width)
    for i in range(block * BLOCK, min((block + 1) * BLOCK, job.rows.n)):
        job.out.codings[i] = encode(job.rows, i, job.axes, work, BYTE_RANGE + 1, codes).coding
        memcpy(job.out.codes + i * job.out.stride, codes, job.out.stride)
    release(&scratch)
    return 0


cdef class CodedRows:
    def __cinit__(self, Rows rows, Frame frame, int n_threads):
        cdef Py_ssize_t n = rows.view.n, stride = coded_width(rows.view.d)
        cdef uint8_t[::1] codes = np.empty((n + BYTE_TILE_ROWS) * stride + padded_width(stride), np.uint8)
        cdef float[:, ::1] codings = np.empty((n + BYTE_TILE_ROWS, 3), np.float32)
        codes[n * stride:] = 0
        codings[n:] = 1  # not 0: times an infinite reach, that would put NaN in the last tile
        self.storage = codes, codings
        self.view = CodeSet(&codes[0], <Coding*>&codings[0, 0], stride)
        cdef Job job = Job(&rows.view, frame.axes, self.view)
        with nogil:
            parallel_for(encode_block, &job, (n + BLOCK - 1) // BLOCK, n_threads)
