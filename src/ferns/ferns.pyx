"""Random ferns. A fern asks every row the same few questions, and the answers spell the number of a cell.

Question t of a fern is `x[first[t]] > x[second[t]]`, or `x[first[t]] > threshold[t]` where second[t] < 0.
The first question gives the highest bit. A missing value answers no.
"""

import numpy as np

from libc.stdint cimport uint8_t, uint16_t

from fastml._native.pool cimport parallel_for
from simd.vector cimport D_LANES, real, vd, vd_load, vd_lt, vd_splat, vl, vl_lane, vl_splat


cdef enum:
    VECTORS = 4  # of rows, that hear each question together
    BLOCK_ROWS = 64  # transposed at a time
    EVIDENCE_ROWS = 1024  # that read one fern's table before moving on to the next


cdef struct Questions:
    const char* X
    Py_ssize_t row_bytes, itemsize, n_rows, n_columns, n_ferns, depth
    const Py_ssize_t* columns
    const Py_ssize_t* first
    const Py_ssize_t* second
    const double* thresholds
    double* scratch
    uint16_t* cells


cdef struct Tables:
    Py_ssize_t n_rows, n_ferns, n_cells, n_classes
    const uint16_t* cells
    const Py_ssize_t* labels
    const double* weights
    double* tables
    double* out


cdef inline void copy_row(const real* row, const Questions* job, double* out) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(job.n_columns):
        out[j * BLOCK_ROWS] = row[job.columns[j]]


cdef inline void ask(
    const Questions* job, Py_ssize_t fern, const double* values, uint16_t* out, Py_ssize_t count
) noexcept nogil:
    cdef vl cells[VECTORS]
    cdef vd bar
    cdef Py_ssize_t t, v, lane
    for v in range(VECTORS):
        cells[v] = vl_splat(0)
    for t in range(fern * job.depth, (fern + 1) * job.depth):
        bar = vd_splat(job.thresholds[t])
        for v in range(VECTORS):
            if job.second[t] >= 0:
                bar = vd_load(values + job.second[t] * BLOCK_ROWS + v * D_LANES)
            cells[v] += cells[v] - vd_lt(bar, vd_load(values + job.first[t] * BLOCK_ROWS + v * D_LANES))
    for v in range(VECTORS):
        for lane in range(D_LANES):
            if v * D_LANES + lane < count:
                out[v * D_LANES + lane] = vl_lane(cells[v], lane)


cdef int ask_block(void* argument, Py_ssize_t block, int worker) except -1 nogil:
    cdef Questions job = (<Questions*>argument)[0]
    cdef double* values = job.scratch + worker * job.n_columns * BLOCK_ROWS
    cdef Py_ssize_t i, fern, start = block * BLOCK_ROWS
    cdef Py_ssize_t count = min(<Py_ssize_t>BLOCK_ROWS, job.n_rows - start)
    for i in range(count):
        if job.itemsize == sizeof(float):
            copy_row(<const float*>(job.X + (start + i) * job.row_bytes), &job, values + i)
        else:
            copy_row(<const double*>(job.X + (start + i) * job.row_bytes), &job, values + i)
    for fern in range(job.n_ferns):
        i = 0
        while i < count:
            ask(&job, fern, values + i, job.cells + fern * job.n_rows + start + i, count - i)
            i += VECTORS * D_LANES
    return 0


def find_cells(
    const uint8_t[:, ::1] X,
    Py_ssize_t itemsize,
    const Py_ssize_t[::1] columns,
    const Py_ssize_t[:, ::1] first,
    const Py_ssize_t[:, ::1] second,
    const double[:, ::1] thresholds,
    int n_threads,
):
    """The (ferns, rows) cells of a float matrix viewed as bytes. first and second index `columns`."""
    cells = np.empty((first.shape[0], X.shape[0]), np.uint16)
    cdef uint16_t[:, ::1] out = cells
    cdef Py_ssize_t n_blocks = (X.shape[0] + BLOCK_ROWS - 1) // BLOCK_ROWS
    cdef double[::1] scratch = np.zeros(min(n_threads, n_blocks) * columns.shape[0] * BLOCK_ROWS)
    cdef Questions job = Questions(
        <const char*>&X[0, 0], X.shape[1], itemsize, X.shape[0], columns.shape[0], first.shape[0],
        first.shape[1], &columns[0], &first[0, 0], &second[0, 0], &thresholds[0, 0], &scratch[0], &out[0, 0],
    )
    with nogil:
        parallel_for(ask_block, &job, n_blocks, n_threads)
    return cells


cdef int count_fern(void* argument, Py_ssize_t fern, int worker) except -1 nogil:
    cdef Tables job = (<Tables*>argument)[0]
    cdef double* table = job.tables + fern * job.n_cells * job.n_classes
    cdef Py_ssize_t i
    for i in range(job.n_rows):
        table[job.cells[fern * job.n_rows + i] * job.n_classes + job.labels[i]] += job.weights[i]
    return 0


def count_classes(
    const uint16_t[:, ::1] cells,
    const Py_ssize_t[::1] labels,
    const double[::1] weights,
    double[:, :, ::1] counts,
    int n_threads,
):
    """Adds each row's weight to counts[fern, cell, label]."""
    cdef Tables job = Tables(
        cells.shape[1], counts.shape[0], counts.shape[1], counts.shape[2], &cells[0, 0], &labels[0],
        &weights[0], &counts[0, 0, 0], NULL,
    )
    with nogil:
        parallel_for(count_fern, &job, job.n_ferns, n_threads)


cdef int evidence_block(void* argument, Py_ssize_t block, int worker) except -1 nogil:
    cdef Tables job = (<Tables*>argument)[0]
    cdef const double* evidence
    cdef Py_ssize_t fern, i, k
    for fern in range(job.n_ferns):
        for i in range(block * EVIDENCE_ROWS, min((block + 1) * EVIDENCE_ROWS, job.n_rows)):
            evidence = job.tables + (fern * job.n_cells + job.cells[fern * job.n_rows + i]) * job.n_classes
            for k in range(job.n_classes):
                job.out[i * job.n_classes + k] += evidence[k]
    return 0


def add_evidence(
    const uint16_t[:, ::1] cells, const double[:, :, ::1] tables, double[:, ::1] out, int n_threads
):
    """Adds tables[fern, cell] to each row of `out`, fern after fern."""
    cdef Tables job = Tables(
        cells.shape[1], tables.shape[0], tables.shape[1], tables.shape[2], &cells[0, 0], NULL, NULL,
        <double*>&tables[0, 0, 0], &out[0, 0],
    )
    with nogil:
        parallel_for(evidence_block, &job, (job.n_rows + EVIDENCE_ROWS - 1) // EVIDENCE_ROWS, n_threads)
