"""The update step of k-means, and the distances from rows to their own centres.

Each cluster keeps the weighted sum of its rows, and only rows that moved are added or taken away. Sums
carry their rounding error in a second float64 (Knuth's two-sum), so that no drift builds up, and an
outlier that passes through a cluster leaves no trace. A thread owns a range of clusters and takes their
rows in one order, so the bits do not depend on the number of threads.
"""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from distance.exact cimport measured_to_point, prefetch_row, squared_distance
from fastml._native.assign cimport Assigner
from fastml._native.pool cimport checkpoint, parallel_for
from fastml._native.rows cimport Rows, RowSet, doubles_of, floats_of, scale_of, stored
from kmeans.moves cimport Moves
from runtime.atomic cimport fetch_add
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport D_LANES, real, vd, vd_load, vd_load_real, vd_splat, vd_store

cdef enum:
    BLOCK = 1024
    SHARED_WIDTH = 256  # columns from which centres are moved on all threads

# A cluster's line: the sums of its d columns and of its weights, their errors, then its number of rows.
cdef struct Totals:
    const RowSet* rows
    const double* weights
    double* lines
    Py_ssize_t stride
    Py_ssize_t k

cdef struct MoveJob:
    Totals totals
    const Moves* moves
    const int32_t* labels
    Py_ssize_t n_tasks
    Py_ssize_t n_moved

cdef struct Event:
    int32_t offset
    int32_t cluster  # ~cluster for a row that leaves


cdef inline void add_exactly(double* total, double* error, double value) noexcept nogil:
    cdef double joined = total[0] + value, absorbed = joined - total[0]
    error[0] += (total[0] - (joined - absorbed)) + (value - absorbed)
    total[0] = joined


cdef inline void add_dense(const real* x, double factor, Py_ssize_t d, double* sums, double* errors) noexcept nogil:
    cdef vd total, value, joined, absorbed
    cdef Py_ssize_t j = 0
    while j + D_LANES <= d:
        total, value = vd_load(sums + j), vd_load_real(x + j) * vd_splat(factor)
        joined = total + value
        absorbed = joined - total
        vd_store(errors + j, vd_load(errors + j) + ((total - (joined - absorbed)) + (value - absorbed)))
        vd_store(sums + j, joined)
        j += D_LANES
    for j in range(j, d):
        add_exactly(sums + j, errors + j, x[j] * factor)


cdef inline bint add_row(const Totals* totals, Py_ssize_t row, Py_ssize_t cluster, double sign) noexcept nogil:
    """Returns whether the row has any weight."""
    cdef const RowSet* rows = totals.rows
    cdef double weight = sign * totals.weights[row] if totals.weights else sign
    cdef double factor = weight * scale_of(rows, row)
    cdef Py_ssize_t at, d = rows.d
    cdef double* sums = totals.lines + cluster * totals.stride
    cdef double* errors = sums + d + 1
    if weight == 0:
        return False
    if rows.indptr:
        for at in range(rows.indptr[row], rows.indptr[row + 1]):
            add_exactly(sums + rows.indices[at], errors + rows.indices[at], stored(rows, at) * factor)
    elif rows.single:
        add_dense(floats_of(rows, row), factor, d, sums, errors)
    else:
        add_dense(doubles_of(rows, row), factor, d, sums, errors)
    add_exactly(sums + d, errors + d, weight)
    errors[d + 1] += sign
    return True


cdef int follow_moves(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef MoveJob* job = <MoveJob*>context
    cdef const Moves* moves = job.moves
    cdef Scratch scratch = Scratch(NULL)
    cdef Event* events = <Event*>take(&scratch, (2 * moves.block_size + 1) * sizeof(Event))
    cdef unsigned low = job.totals.k * task // job.n_tasks, span = job.totals.k * (task + 1) // job.n_tasks - low
    cdef Py_ssize_t block, first, i, count, n_moved = 0
    cdef int32_t offset, label
    try:
        for block in range(moves.n_blocks):
            first, count = block * moves.block_size, 0
            for i in range(first, first + moves.counts[block]):
                offset, label = moves.offsets[i], moves.previous[i]
                events[count] = Event(offset, ~label)
                count += <unsigned>label - low < span
                label = job.labels[first + offset]
                events[count] = Event(offset, label)
                count += <unsigned>label - low < span
            for i in range(count):
                if not job.totals.rows.indptr:
                    prefetch_row(job.totals.rows, first + events[min(i + 4, count - 1)].offset)
                label = events[i].cluster
                n_moved += add_row(&job.totals, first + events[i].offset, max(label, ~label), 1 - 2 * (label < 0))
            if block % 64 == 63:
                checkpoint()
    finally:
        release(&scratch)
    fetch_add(&job.n_moved, n_moved)
    return 0


cdef struct CentreJob:
    Totals totals
    double* centres
    double* shifts
    double* history


cdef int recentre_one(void* context, Py_ssize_t c, int worker) except -1 nogil:
    cdef const CentreJob* job = <CentreJob*>context
    cdef Py_ssize_t j, d = job.totals.rows.d
    cdef double* sums = job.totals.lines + c * job.totals.stride
    cdef double* errors = sums + d + 1
    cdef double* centre = job.centres + c * d
    cdef double square = 0, past = job.history[c] if job.history else 0, weight = past + (sums[d] + errors[d])
    cdef Scratch scratch = Scratch(NULL)
    job.shifts[c] = 0
    if errors[d + 1] == 0:
        memset(sums, 0, job.totals.stride * sizeof(double))
        return 0
    cdef double* mean = <double*>take(&scratch, d * sizeof(double))
    for j in range(d):
        mean[j] = (past * centre[j] + (sums[j] + errors[j])) / weight
    if job.totals.rows.scale:
        for j in range(d):
            square += mean[j] * mean[j]
        for j in range(d):  # where the directions cancel, any centre is as good
            mean[j] = mean[j] / sqrt(square) if square else centre[j]
    job.shifts[c] = sqrt(squared_distance(mean, 1.0, centre, 1.0, d))
    memcpy(centre, mean, d * sizeof(double))
    if job.history:
        job.history[c] = weight
    release(&scratch)
    return 0


cdef class Centroids:
    """The weighted sums of k clusters of rows. `sizes` counts each one's rows of positive weight."""

    cdef Totals totals
    cdef object arrays
    cdef readonly object lines
    cdef readonly object sizes

    def __cinit__(self, Rows rows, const double[::1] weights, Py_ssize_t k):
        cdef Py_ssize_t d = rows.view.d, stride = (2 * d + 3 + 7) // 8 * 8
        cdef double[:, ::1] lines = np.zeros((k, stride))
        self.arrays, self.lines, self.sizes = (rows, weights), lines.base, lines.base[:, 2 * d + 2]
        self.totals = Totals(&rows.view, NULL, &lines[0, 0], stride, k)
        if weights is not None:
            self.totals.weights = &weights[0]

    def follow(self, Assigner assigner, int n_threads):
        """Applies the moves of the assigner's last pass. Returns whether a row with weight moved."""
        cdef MoveJob job = MoveJob(self.totals, &assigner.state.moves, assigner.state.labels, n_threads, 0)
        cdef Py_ssize_t block, n_moves = 0
        for block in range(job.moves.n_blocks):
            n_moves += job.moves.counts[block]
        job.n_tasks = min(job.n_tasks, job.totals.k, 1 + n_moves * (job.totals.rows.d + 16) // 16384)
        with nogil:
            parallel_for(follow_moves, &job, job.n_tasks, n_threads)
        return job.n_moved > 0

    def move(self, const Py_ssize_t[::1] rows, Py_ssize_t source, Py_ssize_t target):
        cdef Py_ssize_t i
        for i in range(rows.shape[0]):
            add_row(&self.totals, rows[i], source, -1)
            add_row(&self.totals, rows[i], target, 1)

    def add(self, const double[:, ::1] lines):
        """Adds the `lines` of the same clusters over other rows."""
        cdef Py_ssize_t c, j, width = self.totals.rows.d + 1
        cdef double* own
        if lines.shape[0] != self.totals.k or lines.shape[1] != self.totals.stride:
            raise ValueError("Only the totals of the same clusters and columns can be added.")
        for c in range(self.totals.k):
            own = self.totals.lines + c * self.totals.stride
            for j in range(width):
                add_exactly(own + j, own + width + j, lines[c, j])
                own[width + j] += lines[c, width + j]
            own[2 * width] += lines[c, 2 * width]

    def sums(self):
        """k x (d + 1): the weighted sums of the columns, then the total weight."""
        width = self.totals.rows.d + 1
        return self.lines[:, :width] + self.lines[:, width:2 * width]

    def recentre(self, double[:, ::1] centres, double[::1] shifts, double[::1] history, int n_threads):
        """Moves each centre that has rows to their mean, and sets how far it moved.

        With `history`, a centre also counts as a row of that weight, which then grows by the rows' own.
        """
        cdef CentreJob job = CentreJob(self.totals, &centres[0, 0], &shifts[0], NULL)
        if history is not None:
            job.history = &history[0]
        with nogil:
            parallel_for(recentre_one, &job, self.totals.k, n_threads if self.totals.rows.d >= SHARED_WIDTH else 1)


cdef struct CostJob:
    const RowSet* rows
    const double* weights
    const int32_t* labels
    const double* centres
    const double* squares
    double* distances
    double* block_costs


cdef int measure_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef CostJob* job = <CostJob*>context
    cdef Py_ssize_t row, label
    cdef double distance, cost = 0
    for row in range(block * BLOCK, min((block + 1) * BLOCK, job.rows.n)):
        label = job.labels[row] if job.labels else 0
        distance = measured_to_point(job.rows, row, job.centres + label * job.rows.d, job.squares[label])
        if job.weights and job.weights[row] == 0:
            distance = 0
        cost += distance * job.weights[row] if job.weights else distance
        if job.distances:
            job.distances[row] = distance
    job.block_costs[block] = cost
    return 0


def cost(
    Rows rows, const double[::1] weights, const double[:, ::1] centres, const int32_t[::1] labels, int n_threads,
    double[::1] distances=None,
):
    """The weighted sum of squared distances to the labelled centres, or to the first if `labels` is None.

    `distances` receives each row's own, or 0 if it has no weight.
    """
    cdef double[::1] block_costs = np.empty((rows.view.n + BLOCK - 1) // BLOCK)
    cdef const double[::1] squares = np.einsum("ij,ij->i", centres.base, centres.base)
    cdef CostJob job = CostJob(&rows.view, NULL, NULL, &centres[0, 0], &squares[0], NULL, &block_costs[0])
    job.weights = NULL if weights is None else &weights[0]
    job.labels = NULL if labels is None else &labels[0]
    job.distances = NULL if distances is None else &distances[0]
    with nogil:
        parallel_for(measure_block, &job, block_costs.shape[0], n_threads)
    return float(block_costs.base.sum())
