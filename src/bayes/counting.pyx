"""The passes of naive Bayes over counts, flags or category codes: totals by class, and scores by class.

Each function returns None if the matrix is malformed, or holds a value that its `reading` does not allow.
The rows are cut into parts by shape alone, and the parts' totals are added in order.
"""

import numpy as np

from bayes.entries cimport Chunk, Entries, describe, open_chunk, read_chunk
from distance.tile cimport D_PANEL, PRODUCTS, TILE_SIZE, inlined_void, round_up, tile
from fastml._native.pool cimport checkpoint, parallel_for
from linear.rows cimport dense_add
from moments.sparse_row cimport times_panel
from runtime.arrays cimport address, reserve
from runtime.scratch cimport Scratch, release
from simd.vector cimport D_LANES, TILE_ROWS, TILE_VECTORS, vd

cdef enum:
    PART_WORK = 1 << 15  # stored values, times panels when scoring, that repay waking a thread
    VALUES_PER_TOTAL = 2  # stored values that repay clearing and merging one more total
    MOST_PARTS = 64
    PARTS_BYTES = 1 << 25

cdef enum Task:
    TOTALS, MAXIMA, SCORES

cdef struct Job:
    Entries entries
    Task task
    Py_ssize_t n_parts, k, width  # `width` columns, which for categories are one-hot
    const Py_ssize_t* labels
    const double* weights
    const double* panels
    const double* intercepts
    double* out
    bint refused


cdef inline Py_ssize_t panel_width(Py_ssize_t k) noexcept nogil:
    return D_LANES if k <= D_LANES else D_PANEL


cdef class Weights:
    """A weight per class and column, with the classes side by side in panels, and an intercept per class."""

    cdef double* panels
    cdef double* intercepts
    cdef list memory
    cdef readonly Py_ssize_t k, width

    def __cinit__(self, const double[:, ::1] weights, const double[::1] intercepts):
        cdef Py_ssize_t c, j, p, k = weights.shape[0], d = weights.shape[1], lanes = panel_width(k)
        if not k or not d or intercepts.shape[0] != k:
            raise ValueError(f"There are {intercepts.shape[0]} class priors for {k} x {d} log probabilities.")
        self.k, self.width, self.memory = k, d, []
        self.panels = <double*>reserve(self.memory, 8 * (round_up(k, lanes) * d + k), False)
        self.intercepts = self.panels + round_up(k, lanes) * d
        for c in range(k):
            self.intercepts[c] = intercepts[c]
        for p in range(round_up(k, lanes) // lanes):
            for j in range(d):
                for c in range(lanes):
                    self.panels[(p * d + j) * lanes + c] = weights[min(p * lanes + c, k - 1), j]


cdef void add_chunk(const Job* job, const Chunk* chunk, double* totals) noexcept nogil:
    cdef Py_ssize_t r, j
    cdef double weight
    cdef double* row
    for r in range(chunk.n_rows):
        row = totals + job.labels[chunk.first + r] * job.width
        weight = job.weights[chunk.first + r] if job.weights else 1
        if chunk.columns:
            for j in range(chunk.starts[r], chunk.starts[r + 1]):
                row[chunk.columns[j]] += weight * chunk.values[j]
        else:
            dense_add(<const double*>chunk.values + chunk.starts[r], weight, row, job.width)


cdef void raise_maxima(const Chunk* chunk, Py_ssize_t d, double* maxima) noexcept nogil:
    cdef Py_ssize_t r, j
    for r in range(chunk.n_rows):
        for j in range(d):
            maxima[j] = max(maxima[j], chunk.values[r * d + j])


cdef inline inlined_void score_chunk(const Job* job, const Chunk* chunk, int n_vectors) noexcept nogil:
    cdef const vd* rows[TILE_ROWS]
    cdef vd sums[TILE_SIZE]
    cdef const vd* panel
    cdef double* out
    cdef Py_ssize_t p, group, r, c, at, top, n_rows, lanes = n_vectors * D_LANES
    for p in range(round_up(job.k, lanes) // lanes):
        panel = <const vd*>(job.panels + p * job.width * lanes)
        for group in range(round_up(chunk.n_rows, TILE_ROWS) // TILE_ROWS):
            top = group * TILE_ROWS
            n_rows = min(<Py_ssize_t>TILE_ROWS, chunk.n_rows - top)
            if chunk.columns:
                for r in range(n_rows):
                    at = chunk.starts[top + r]
                    times_panel(
                        chunk.values + at, chunk.columns + at, chunk.starts[top + r + 1] - at, <const double*>panel,
                        lanes, n_vectors, <double*>&sums[r * n_vectors],
                    )
            else:
                for r in range(TILE_ROWS):
                    rows[r] = <const vd*>(chunk.values + chunk.starts[top + min(r, n_rows - 1)])
                tile(rows, panel, job.width, n_vectors, PRODUCTS, &sums[0], n_vectors)
            for r in range(n_rows):
                out = job.out + (chunk.first + top + r) * job.k + p * lanes
                for c in range(min(lanes, job.k - p * lanes)):
                    out[c] = (<double*>sums)[r * lanes + c] + job.intercepts[p * lanes + c]


cdef int run_part(void* context, Py_ssize_t part, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t n_chunks = 0, end = job.entries.n * (part + 1) // job.n_parts
    cdef Scratch scratch = Scratch(NULL)
    cdef Chunk chunk
    try:
        open_chunk(&job.entries, &chunk, job.entries.n * part // job.n_parts, &scratch)
        while chunk.first + chunk.n_rows < end:
            if not read_chunk(&job.entries, &chunk, end, &scratch):
                job.refused = True
                break
            if job.task == TOTALS:
                add_chunk(job, &chunk, job.out + part * job.k * job.width)
            elif job.task == MAXIMA:
                raise_maxima(&chunk, job.width, job.out + part * job.width)
            elif job.k <= D_LANES:
                score_chunk(job, &chunk, 1)
            else:
                score_chunk(job, &chunk, TILE_VECTORS)
            n_chunks += 1
            if n_chunks % 64 == 0:
                checkpoint()
    finally:
        release(&scratch)
    return 0


cdef Py_ssize_t count_parts(const Job* job) noexcept:
    """A power of two, which shares out evenly."""
    cdef Py_ssize_t n_parts = 1, work = job.entries.size + job.entries.n, size = job.k * job.width
    cdef Py_ssize_t most = min(work * (1 + job.k // D_PANEL) // PART_WORK, job.entries.n)
    if job.task != SCORES:
        most = min(work // PART_WORK, work // (VALUES_PER_TOTAL * size), PARTS_BYTES // (8 * size), job.entries.n)
    while 2 * n_parts <= min(most, <Py_ssize_t>MOST_PARTS):
        n_parts *= 2
    return n_parts


cdef run(Job* job, X, reading, int n_threads):
    """The scores, or a table for each part."""
    if not describe(&job.entries, X, reading):
        return None
    if job.width != (job.entries.first_columns[job.entries.d] if job.entries.first_columns else job.entries.d):
        raise ValueError(f"X has {job.entries.d} features, which does not match the model's probabilities.")
    job.n_parts, job.refused = count_parts(job), False
    out = np.empty((job.entries.n, job.k)) if job.task == SCORES else np.zeros((job.n_parts, job.k, job.width))
    job.out = <double*>address(out)
    with nogil:
        parallel_for(run_part, job, job.n_parts, n_threads)
    return None if job.refused else out


def totals(X, reading, labels, weights, Py_ssize_t k, Py_ssize_t width, int n_threads):
    """The weighted sum of each class's rows. `labels` is contiguous intp in range(k)."""
    cdef Job job
    job.task, job.k, job.width = TOTALS, k, width
    job.labels, job.weights = <const Py_ssize_t*>address(labels), <const double*>address(weights)
    parts = run(&job, X, reading, n_threads)
    return parts if parts is None else parts[0] if job.n_parts == 1 else parts.sum(0)


def maxima(X, reading, int n_threads):
    """The largest value in each column of a dense matrix, or 0."""
    cdef Job job
    job.task, job.k, job.width = MAXIMA, 1, X.shape[1]
    parts = run(&job, X, reading, n_threads)
    return parts if parts is None else parts.max(0)[0]


def scores(X, reading, Weights weights, int n_threads):
    """X @ weights' + intercepts."""
    cdef Job job
    job.task, job.k, job.width = SCORES, weights.k, weights.width
    job.panels, job.intercepts = weights.panels, weights.intercepts
    return run(&job, X, reading, n_threads)
