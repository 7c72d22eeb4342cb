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
from libc.stdint cimport int8_t, int32_t, uint16_t
from libc.string cimport memset

from distance.exact cimport measured_to_point, prefetch_row
from distance.fold cimport GROUP, GROUP_VECTORS, FusedSquare, fold
from distance.screen cimport CodedQuery, Coding, byte_limit, byte_reach, encode, padded_width
from distance.sparse_points cimport Points, measure_points, transpose
from distance.tile cimport F_PANEL, TILE_SIZE, byte_tile
from fastml._native.codes cimport CodedRows, CodeSet
from fastml._native.pool cimport parallel_for
from fastml._native.rows cimport Axes, Frame, Rows, RowSet, doubles_of, floats_of
from runtime.arrays cimport address, reserve, reserve
from simd.vector cimport (
    BYTE_TILE_ROWS, D_LANES, F_LANES, TILE_VECTORS, lowest_bit, real,
    vd, vd_fma, vd_load, vd_lt, vd_max, vd_min, vd_splat,
    vd_store, vd_sum, vf, vf_fma, vf_load, vf_lt, vf_splat, vi, vi_bits, vi_load, vi_to_vf, vl_bits,
)

cdef enum:
    BLOCK = 1024
    MOST_TRIALS = 16

MAX_TRIALS = min(MOST_TRIALS, F_PANEL)

cdef struct CodedTrials:
    float steps[MOST_TRIALS]
    float errors[MOST_TRIALS]
    float half_squares[MOST_TRIALS]
    int32_t excesses[MOST_TRIALS]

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
    double squares[MOST_TRIALS]  # of sparse trials
    Points points  # those trials, as sparse rows read them
    CodedTrials* coded_trials
    int32_t* trial_panel
    uint16_t* taken  # per group and trial, a bit for each row that the trial would take over. Panels: any bit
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
    cdef const double* trial_row = job.trials + trial * d
    if job.rows.single:
        fold(<FusedSquare*>NULL, trial_row, <const float*>job.panels + group * GROUP * d, GROUP, d, 1, out)
    else:
        fold(<FusedSquare*>NULL, trial_row, <const double*>job.panels + group * GROUP * d, GROUP, d, 1, out)


cdef inline Py_ssize_t end_group(const Job* job, Py_ssize_t block) noexcept nogil:
    return (min((block + 1) * BLOCK, job.rows.n) + GROUP - 1) // GROUP


cdef void try_on_panels(const Job* shared, Py_ssize_t block, double* gains) noexcept nogil:
    cdef Job job = shared[0]  # a copy, which the stores below cannot be taken to change
    cdef vd distances[GROUP_VECTORS]
    cdef vd totals[MOST_TRIALS]
    cdef vd saved, zero = vd_splat(0), gain = zero
    cdef Py_ssize_t group, trial, v, at
    for trial in range(job.n_trials):
        totals[trial] = zero
    for group in range(block * (BLOCK // GROUP), end_group(&job, block)):
        for trial in range(job.n_trials):
            measure_group(&job, group, trial, distances)
            for v in range(GROUP_VECTORS):
                at = group * GROUP + v * D_LANES
                saved = vd_max(vd_load(job.closest + at) - distances[v], zero)
                saved = saved * vd_load(job.weights + at) if job.weights else saved
                gain = gain + saved if v else saved
            totals[trial] = totals[trial] + gain
            job.taken[group * MOST_TRIALS + trial] = vl_bits(vd_lt(zero, gain))
    for trial in range(job.n_trials):
        gains[trial] = vd_sum(totals[trial])


cdef inline void screen_rows(const Job* job, Py_ssize_t first, Py_ssize_t count, uint16_t* possible) noexcept nogil:
    """For each row, a bit for each trial that the byte test cannot rule out. Here the row sets the radius."""
    cdef const CodedTrials* trials = job.coded_trials
    cdef const Coding* coding
    cdef const int32_t* codes = <int32_t*>job.coded.codes
    cdef Py_ssize_t r, at, lane = 0, n_words = job.coded.stride // 4
    cdef vi dots[TILE_SIZE]
    cdef vf bound
    cdef float reach
    while lane < job.n_trials:
        for at in range((count + BYTE_TILE_ROWS - 1) // BYTE_TILE_ROWS):
            at *= BYTE_TILE_ROWS
            byte_tile(codes + (first + at) * n_words, n_words, job.trial_panel + lane, n_words, 1, dots)
            for r in range(BYTE_TILE_ROWS):
                coding = &job.coded.codings[first + at + r]
                reach = byte_reach(coding, sqrt(job.closest[first + at + r]) * job.axes.unit)
                bound = vi_to_vf(dots[r * TILE_VECTORS] - vi_load(&trials.excesses[lane])) * vf_splat(-coding.step)
                bound = vf_fma(bound, vf_load(&trials.steps[lane]), vf_load(&trials.half_squares[lane]))
                bound = vf_fma(vf_splat(-reach), vf_load(&trials.errors[lane]), bound)
                possible[at + r] |= vi_bits(~vf_lt(vf_splat(byte_limit(coding, reach)), bound)) << lane
        lane += F_LANES


cdef void try_on_rows(const Job* job, Py_ssize_t block, double* gains) noexcept nogil:
    cdef Py_ssize_t i, row, trial, first = block * BLOCK, size = min(<Py_ssize_t>BLOCK, job.rows.n - first), count = 0
    cdef uint16_t possible[BLOCK + GROUP]
    cdef uint16_t listed[BLOCK + 1]
    cdef unsigned trials, all_trials = (1u << job.n_trials) - 1
    cdef double gain
    cdef double distances[MOST_TRIALS]
    memset(job.taken + first // GROUP * MOST_TRIALS, 0, (size + GROUP - 1) // GROUP * MOST_TRIALS * sizeof(uint16_t))
    memset(gains, 0, MOST_TRIALS * sizeof(double))
    memset(possible, 0 if job.coded else 0xFF, sizeof(possible))
    if job.coded:
        screen_rows(job, first, size, possible)
    for i in range(size):
        listed[count] = i
        count += (possible[i] & all_trials) != 0
    for i in range(count):
        if job.coded:
            prefetch_row(job.rows, first + listed[min(i + 3, count - 1)])
        row, trials = first + listed[i], possible[listed[i]] & all_trials
        if job.points.transposed:
            measure_points(job.rows, row, &job.points, distances)
        while trials:
            trial, trials = lowest_bit(trials), trials & (trials - 1)
            gain = max(job.closest[row] - (distances[trial] if job.points.transposed else measure(job, row, trial)), 0)
            gains[trial] += gain * weight_of(job, row)
            job.taken[row // GROUP * MOST_TRIALS + trial] |= (gain > 0) << row % GROUP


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
            taken &= (1u << min(<Py_ssize_t>GROUP, job.rows.n - group * GROUP)) - 1
            while taken:
                row, taken = lowest_bit(taken), taken & (taken - 1)
                closest[row] = min(closest[row], measure(job, group * GROUP + row, trial))
    if changed:
        sum_potential(job, block)
    return 0


cdef inline void pack_rows(const real* rows, Py_ssize_t n, Py_ssize_t d, real* panels) noexcept nogil:
    cdef Py_ssize_t group, j, lane, whole = n // GROUP * GROUP
    for group in range(n // GROUP):
        for j in range(d):
            for lane in range(GROUP):
                panels[(group * d + j) * GROUP + lane] = rows[(group * GROUP + lane) * d + j]
    for j in range(d if whole < n else 0):
        for lane in range(GROUP):
            panels[whole * d + j * GROUP + lane] = rows[(whole + lane) * d + j] if whole + lane < n else 0


cdef int start_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    """Takes the first seed, while the block that it has laid side by side is still in cache."""
    cdef Job* job = <Job*>context
    cdef Py_ssize_t row, first = block * BLOCK, n = min(<Py_ssize_t>BLOCK, job.rows.n - first), d = job.rows.d
    if job.panels and job.rows.single:
        pack_rows(floats_of(job.rows, first), n, d, <float*>job.panels + first * d)
    elif job.panels:
        pack_rows(doubles_of(job.rows, first), n, d, <double*>job.panels + first * d)
    for row in range(first, first + n):
        job.closest[row] = INFINITY
    return keep_block(job, block, worker)


cdef class Seeder:
    """One run of k-means++. `side_by_side` needs dense, unscaled rows."""

    cdef Job job
    cdef Py_ssize_t n_blocks
    cdef int n_threads
    cdef Rows rows
    cdef list arrays
    cdef object trials
    cdef float* work

    cdef void* own(self, array) except NULL:
        self.arrays.append(array)
        return address(array)

    def __cinit__(self, Rows rows, weights, bint side_by_side, CodedRows coded, Frame frame, int n_threads):
        cdef Job* job = &self.job
        cdef Py_ssize_t n = rows.view.n, d = rows.view.d, padded = (n + GROUP - 1) // GROUP * GROUP
        self.rows, self.arrays, self.n_threads = rows, [coded, frame], n_threads
        self.n_blocks = (n + BLOCK - 1) // BLOCK
        job.rows, job.gains = &rows.view, <double*>self.own(np.empty((self.n_blocks, MOST_TRIALS)))
        job.closest = <double*>reserve(self.arrays, 8 * (padded + GROUP), False)
        memset(job.closest + n, 0, 8 * (padded + GROUP - n))
        job.potentials = <double*>self.own(np.zeros(self.n_blocks))
        job.taken = <uint16_t*>self.own(np.empty(padded // GROUP * MOST_TRIALS, np.uint16))
        if weights is not None:
            job.weights = <double*>self.own(np.concatenate([weights, np.zeros(padded - n)]))
        if job.rows.indptr and job.rows.indptr[n] >= d:  # or else the transposes would cost more than the rows
            job.points.transposed = <double*>reserve(self.arrays, 8 * MOST_TRIALS * d, False)
        if side_by_side:
            job.panels = reserve(self.arrays, padded * d * rows.matrix.itemsize, False)
        elif coded is not None:
            job.coded, job.axes = &coded.view, frame.axes
            job.coded_trials = <CodedTrials*>self.own(np.zeros(sizeof(CodedTrials), np.uint8))
            job.trial_panel = <int32_t*>self.own(np.zeros(F_PANEL * padded_width(d), np.int8))
            self.work = <float*>self.own(np.empty(5 * padded_width(d), np.uint8))

    cdef int load_trials(self, const Py_ssize_t[::1] positions) except -1:
        cdef Job* job = &self.job
        cdef const double[:, ::1] trials = self.rows.read(positions)
        cdef int32_t* words = <int32_t*>(self.work + padded_width(job.rows.d))
        cdef CodedQuery coded
        cdef Py_ssize_t trial, j
        self.trials, job.n_trials, job.trials = trials, trials.shape[0], &trials[0, 0]
        for trial in range(job.n_trials if job.rows.indptr else 0):
            job.squares[trial] = 0
            for j in range(job.rows.indptr[positions[trial]], job.rows.indptr[positions[trial] + 1]):
                job.squares[trial] += trials[trial, job.rows.indices[j]] ** 2
        if job.points.transposed:
            job.points = Points(job.trials, &job.squares[0], job.points.transposed, job.n_trials, job.rows.d)
            transpose(job.points, 1)
        for trial in range(job.n_trials if job.coded else 0):
            coded = encode(job.rows, positions[trial], job.axes, self.work, 0, <int8_t*>words)
            job.coded_trials.steps[trial], job.coded_trials.errors[trial] = coded.coding.step, coded.coding.error
            job.coded_trials.half_squares[trial] = coded.coding.half_square
            job.coded_trials.excesses[trial] = coded.excess
            for j in range(job.coded.stride // 4):
                job.trial_panel[j * F_PANEL + trial] = words[j]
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
        cdef double* gains = self.job.gains
        cdef Py_ssize_t block, trial
        self.load_trials(positions)
        with nogil:
            parallel_for(try_block, &self.job, self.n_blocks, self.n_threads)
        for block in range(1, self.n_blocks):
            for trial in range(self.job.n_trials):
                gains[trial] += gains[block * MOST_TRIALS + trial]
        return [gains[trial] for trial in range(self.job.n_trials)]

    def keep(self, Py_ssize_t trial):
        """Makes one trial of the last attempt a seed."""
        self.job.winner = trial
        with nogil:
            parallel_for(keep_block, &self.job, self.n_blocks, self.n_threads)

    def start(self, Py_ssize_t row):
        """Makes a row the first seed."""
        self.load_trials(np.array([row], np.intp))
        self.job.winner = -1
        with nogil:
            parallel_for(start_block, &self.job, self.n_blocks, self.n_threads)

    def add(self, Py_ssize_t row):
        """Makes any row a seed."""
        self.load_trials(np.array([row], np.intp))
        self.keep(-1)
