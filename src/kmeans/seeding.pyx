"""The passes of greedy k-means++ (Arthur and Vassilvitskii, 2007).

`closest` is each row's squared distance to the nearest seed so far, and the potential is their weighted
sum. A step draws some trial rows in proportion to their share of the potential, finds in one pass how much
each would lower it, and keeps the best. The pass marks the rows that each trial would take over, so that
keeping one touches only those.

Narrow rows are measured GROUP at a time from a copy laid side by side. Wide rows are screened by their
8-bit codes, a quarter of the memory traffic, and only those that a trial might take over are measured.
"""

import numpy as np

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int8_t, uint16_t

from distance.exact cimport measured_to_point
from distance.fold cimport GROUP, GROUP_VECTORS, fold_squares
from distance.screen cimport CodedQuery, Coding, byte_limit, byte_reach, coded_dot, encode, padded_width
from fastml._native.codes cimport CodedRows, CodeSet
from fastml._native.pool cimport parallel_for
from fastml._native.rows cimport Axes, Frame, Rows, RowSet, stored
from simd.vector cimport (
    D_LANES, vd, vd_fma, vd_load, vd_lt, vd_max, vd_min, vd_splat, vd_store, vd_sum, vl_bits,
)

cdef enum:
    BLOCK = 1024
    MOST_TRIALS = 16

MAX_TRIALS = MOST_TRIALS

cdef struct Job:
    const RowSet* rows
    const double* weights  # like `closest`, padded with zeros to whole groups
    double* closest
    double* potentials  # per block
    void* panels
    const CodeSet* coded
    Axes axes
    Py_ssize_t n_trials
    const double* trials  # n_trials x d
    const double* squares
    CodedQuery* coded_trials
    int8_t* trial_codes
    uint16_t* taken  # per group and trial, a bit for each row that the trial would take over
    double* gains  # per block and trial
    Py_ssize_t winner


cdef inline double weight_of(const Job* job, Py_ssize_t row) noexcept nogil:
    return job.weights[row] if job.weights else 1.0


cdef inline vd weights_at(const Job* job, Py_ssize_t row) noexcept nogil:
    return vd_load(job.weights + row) if job.weights else vd_splat(1)


cdef inline double measure(const Job* job, Py_ssize_t row, Py_ssize_t trial) noexcept nogil:
    return measured_to_point(job.rows, row, job.trials + trial * job.rows.d, job.squares[trial])


cdef inline void measure_group(const Job* job, Py_ssize_t group, Py_ssize_t trial, vd* out) noexcept nogil:
    cdef Py_ssize_t d = job.rows.d
    if job.rows.single:
        fold_squares(job.trials + trial * d, <const float*>job.panels + group * GROUP * d, GROUP, d, out)
    else:
        fold_squares(job.trials + trial * d, <const double*>job.panels + group * GROUP * d, GROUP, d, out)


cdef inline Py_ssize_t end_group(const Job* job, Py_ssize_t block) noexcept nogil:
    return (min((block + 1) * BLOCK, job.rows.n) + GROUP - 1) // GROUP


cdef void try_on_panels(const Job* job, Py_ssize_t block, double* gains) noexcept nogil:
    cdef vd distances[GROUP_VECTORS]
    cdef vd gain, total, zero = vd_splat(0)
    cdef Py_ssize_t group, trial, v, at
    cdef unsigned taken
    for trial in range(job.n_trials):
        total = zero
        for group in range(block * (BLOCK // GROUP), end_group(job, block)):
            measure_group(job, group, trial, distances)
            taken = 0
            for v in range(GROUP_VECTORS):
                distances[v] = vd_load(job.closest + group * GROUP + v * D_LANES) - distances[v]
                taken |= vl_bits(vd_lt(zero, distances[v])) << (v * D_LANES)
            gain = zero
            for v in range(GROUP_VECTORS):
                at = group * GROUP + v * D_LANES
                gain = vd_fma(vd_max(distances[v], zero), weights_at(job, at), gain)
            total = total + gain
            job.taken[group * MOST_TRIALS + trial] = taken
        gains[trial] = vd_sum(total)


cdef inline unsigned screen_trials(const Job* job, Py_ssize_t row) noexcept nogil:
    """A bit for each trial that the byte screen cannot rule out."""
    cdef const Coding* coding = &job.coded.codings[row]
    cdef const CodedQuery* query
    cdef double radius = sqrt(job.closest[row]) * job.axes.unit
    cdef Py_ssize_t trial, width = padded_width(job.rows.d)
    cdef unsigned possible = 0
    cdef float dot, reach
    for trial in range(job.n_trials):
        query = &job.coded_trials[trial]
        dot = coded_dot(query, job.trial_codes + trial * width, coding, job.coded.codes + row * job.coded.stride, width)
        reach = byte_reach(query, radius)
        possible |= <unsigned>(not coding.half_square - dot - reach * coding.error > byte_limit(query, reach)) << trial
    return possible


cdef void try_on_rows(const Job* job, Py_ssize_t block, double* gains) noexcept nogil:
    cdef Py_ssize_t row, trial
    cdef unsigned possible = ~0u
    cdef double gain
    for row in range(block * BLOCK // GROUP * MOST_TRIALS, end_group(job, block) * MOST_TRIALS):
        job.taken[row] = 0
    for trial in range(job.n_trials):
        gains[trial] = 0
    for row in range(block * BLOCK, min((block + 1) * BLOCK, job.rows.n)):
        if job.coded:
            possible = screen_trials(job, row)
        for trial in range(job.n_trials if possible else 0):
            gain = job.closest[row] - measure(job, row, trial) if possible >> trial & 1 else 0
            if gain > 0:
                gains[trial] += gain * weight_of(job, row)
                job.taken[row // GROUP * MOST_TRIALS + trial] |= 1 << row % GROUP


cdef int try_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    if job.panels:
        try_on_panels(job, block, job.gains + block * MOST_TRIALS)
    else:
        try_on_rows(job, block, job.gains + block * MOST_TRIALS)
    return 0


cdef void sum_potential(const Job* job, Py_ssize_t block) noexcept nogil:
    cdef vd totals[GROUP_VECTORS]
    cdef Py_ssize_t group, v, at
    for v in range(GROUP_VECTORS):
        totals[v] = vd_splat(0)
    for group in range(block * (BLOCK // GROUP), end_group(job, block)):
        for v in range(GROUP_VECTORS):
            at = group * GROUP + v * D_LANES
            totals[v] = vd_fma(vd_load(job.closest + at), weights_at(job, at), totals[v])
    job.potentials[block] = 0
    for v in range(GROUP_VECTORS):
        job.potentials[block] += vd_sum(totals[v])


cdef int keep_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    """A winner of -1 stands for trial 0, not tried: any row may be nearer to it."""
    cdef Job* job = <Job*>context
    cdef vd distances[GROUP_VECTORS]
    cdef Py_ssize_t group, row, v, trial = max(job.winner, 0)
    cdef double* closest
    cdef unsigned taken
    cdef bint changed = False
    for group in range(block * (BLOCK // GROUP), end_group(job, block)):
        taken = job.taken[group * MOST_TRIALS + trial] if job.winner >= 0 else 0xFFFF
        if not taken:
            continue
        changed, closest = True, job.closest + group * GROUP
        if job.panels:
            measure_group(job, group, trial, distances)
            for v in range(GROUP_VECTORS):
                vd_store(closest + v * D_LANES, vd_min(distances[v], vd_load(closest + v * D_LANES)))
        else:
            for row in range(min(<Py_ssize_t>GROUP, job.rows.n - group * GROUP)):
                if taken >> row & 1:
                    closest[row] = min(closest[row], measure(job, group * GROUP + row, trial))
    if changed:
        sum_potential(job, block)
    return 0


cdef int pack_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t row, j, at, d = job.rows.d
    for row in range(block * BLOCK, min((block + 1) * BLOCK, job.rows.n)):
        at = (row - row % GROUP) * d + row % GROUP
        for j in range(d):
            if job.rows.single:
                (<float*>job.panels)[at + j * GROUP] = <float>stored(job.rows, row * d + j)
            else:
                (<double*>job.panels)[at + j * GROUP] = stored(job.rows, row * d + j)
    return 0


cdef class Seeder:
    """One run of k-means++. `side_by_side` needs dense, unscaled rows."""

    cdef Job job
    cdef Py_ssize_t n_blocks
    cdef int n_threads
    cdef Rows rows
    cdef list arrays
    cdef object gains
    cdef object trials
    cdef float* work

    cdef void* own(self, array) except NULL:
        cdef unsigned char[::1] memory = array.reshape(-1).view(np.uint8)
        self.arrays.append(memory)
        return &memory[0]

    def __cinit__(self, Rows rows, weights, bint side_by_side, CodedRows coded, Frame frame, int n_threads):
        cdef Job* job = &self.job
        cdef Py_ssize_t n = rows.view.n, d = rows.view.d, padded = (n + GROUP - 1) // GROUP * GROUP
        self.rows, self.arrays, self.n_threads = rows, [coded, frame], n_threads
        self.n_blocks = (n + BLOCK - 1) // BLOCK
        self.gains, closest = np.empty((self.n_blocks, MOST_TRIALS)), np.zeros(padded)
        closest[:n] = INFINITY
        job.rows, job.closest, job.gains = &rows.view, <double*>self.own(closest), <double*>self.own(self.gains)
        job.potentials = <double*>self.own(np.zeros(self.n_blocks))
        job.taken = <uint16_t*>self.own(np.empty(padded // GROUP * MOST_TRIALS, np.uint16))
        if weights is not None:
            job.weights = <double*>self.own(np.concatenate([weights, np.zeros(padded - n)]))
        if side_by_side:
            job.panels = self.own(np.zeros(padded * d, rows.matrix.dtype))
            with nogil:
                parallel_for(pack_block, job, self.n_blocks, n_threads)
        elif coded is not None:
            job.coded, job.axes = &coded.view, frame.axes
            job.coded_trials = <CodedQuery*>self.own(np.empty(MOST_TRIALS * sizeof(CodedQuery), np.uint8))
            job.trial_codes = <int8_t*>self.own(np.empty(MOST_TRIALS * padded_width(d), np.int8))
            self.work = <float*>self.own(np.empty(padded_width(d), np.float32))

    cdef int load_trials(self, const Py_ssize_t[::1] positions) except -1:
        cdef Job* job = &self.job
        cdef const double[:, ::1] trials = self.rows.read(positions)
        cdef const double[::1] squares = np.einsum("ij,ij->i", trials.base, trials.base)
        cdef Py_ssize_t trial
        self.trials = trials, squares
        job.n_trials, job.trials, job.squares = trials.shape[0], &trials[0, 0], &squares[0]
        for trial in range(job.n_trials if job.coded else 0):
            job.coded_trials[trial] = encode(
                job.rows, positions[trial], job.axes, self.work, 0, job.trial_codes + trial * padded_width(job.rows.d)
            )
        return 0

    def draw(self, const double[::1] uniforms):
        """For each number in [0, 1), the row at that share of the potential. None if the potential is 0."""
        cdef const Job* job = &self.job
        cdef Py_ssize_t[::1] drawn = np.empty(uniforms.shape[0], np.intp)
        cdef Py_ssize_t i, at, block = 0
        cdef double left, share, total = 0
        for at in range(self.n_blocks):
            total += job.potentials[at]
        if total == 0:
            return None
        for i in range(uniforms.shape[0]):
            left = uniforms[i] * total
            for at in range(self.n_blocks):
                if job.potentials[at] > 0:
                    block = at
                    if left < job.potentials[at]:
                        break
                    left -= job.potentials[at]
            else:
                left = INFINITY
            for at in range(block * BLOCK, min((block + 1) * BLOCK, job.rows.n)):
                share = job.closest[at] * weight_of(job, at)
                if share > 0:
                    drawn[i], left = at, left - share
                    if left < 0:
                        break
        return drawn.base

    def attempt(self, positions):
        """How much each of up to MAX_TRIALS rows would lower the potential as the next seed."""
        self.load_trials(positions)
        with nogil:
            parallel_for(try_block, &self.job, self.n_blocks, self.n_threads)
        return self.gains[:, :self.job.n_trials].sum(axis=0)

    def keep(self, Py_ssize_t trial):
        """Makes one trial of the last attempt a seed."""
        self.job.winner = trial
        with nogil:
            parallel_for(keep_block, &self.job, self.n_blocks, self.n_threads)

    def add(self, Py_ssize_t row):
        """Makes any row a seed."""
        self.load_trials(np.array([row], np.intp))
        self.keep(-1)
