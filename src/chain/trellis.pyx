"""Likelihood, posteriors and best paths of a hidden Markov model, on all threads.

The rows come in segments, each a group of whole sequences or one piece of a long sequence. A thread takes a
segment from its observations to its statistics, so no lattice is as long as the data.

A piece needs the messages that enter it from both sides. Most chains forget where they began, so a message
is guessed by walking up to the cut from a little way off. Where two different beginnings do not agree by then,
the message is passed along from the last known one, with the forward and backward sweeps side by side. In
the end each guess is compared with what did leave the neighbouring piece, and if one is off, all messages are
passed along. A step never increases the largest ratio between two messages (Birkhoff 1957), so agreement at
the cuts bounds the error everywhere.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, fabs, log
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy

from chain.recursion cimport (
    Moves, Walk, best_state, fill, product, row_sum, scaled_exit, set_first, set_moves, sum_of_exponentials, trace,
    walk_best, walk_in_logs, walk_scaled,
)
from chain.smoothing cimport Lattice, smooth_in_logs, smooth_scaled
from fastml._native.emissions cimport Emissions
from fastml._native.pool cimport checkpoint, parallel_for
from runtime.arrays cimport address, reserve
from runtime.scratch cimport Scratch, release, take
from simd.lanes cimport get, put
from simd.vector cimport D_LANES, vd, vd_fma

cdef enum Task:
    SCORE
    SMOOTH
    DECODE

cdef enum:
    FORWARD = 0
    BACKWARD = 1
    FIRST_RUN_UP = 32  # rows walked to guess a message
    RUN_UP_GROWTH = 4
    RUN_UP_SHARE = 4  # a run-up is at most a piece's length over this

cdef double GUESS_TOLERANCE = 1e-13  # between logarithms, over their size plus 1
cdef double CHECK_TOLERANCE = 1e-11


cdef struct Bench:  # one thread's memory. The lattices have a spare row at each end
    vd* logs
    vd* evidence  # and then the posteriors
    vd* arriving[2]
    vd* leaving[2]
    vd* pairs
    vd* spare  # two rows
    void* work
    Scratch scratch
    Py_ssize_t rows_walked, rows_in_logs


cdef bint agree(const vd* a, const vd* b, Py_ssize_t n_states, double tolerance) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n_states):
        if get(a, k) != get(b, k) and not fabs(get(a, k) - get(b, k)) <= tolerance * (1 - max(get(a, k), get(b, k))):
            return False
    return True


@cython.final
@cython.no_gc_clear
cdef class Trellis:
    """Serves one call, or one fit.

    Piece p is rows edges[p] to edges[p + 1], and segment s is pieces segments[s] to segments[s + 1]. joined[s]
    says that segment s continues the sequence of segment s - 1, and is false at both ends.
    """

    cdef Emissions emissions
    cdef const Py_ssize_t[::1] edges, segments
    cdef const uint8_t[::1] joined
    cdef Py_ssize_t n_states, width, n_segments, n_slots, slot_size, longest, longest_piece
    cdef int n_threads
    cdef bint is_cut
    cdef Task task
    cdef Moves moves[2]
    cdef Bench* benches
    cdef vd* messages  # for each segment and direction, the entry and the exit
    cdef uint8_t* known  # for each segment and direction, whether the entry is at hand
    cdef double* gains  # each segment's share of the log-probability
    cdef Py_ssize_t* sources  # the state from which each segment's path sets out
    cdef double* slots  # partial sums: first states, moves, and the emissions' statistics
    cdef double* posteriors
    cdef Py_ssize_t* path
    cdef Py_ssize_t* queue
    cdef list memory

    def __init__(self, edges, segments, joined, Emissions emissions, int n_threads):
        cdef Py_ssize_t s, p, n = emissions.n_states, row = emissions.stride * sizeof(double)
        self.edges, self.segments, self.joined, self.memory = edges, segments, joined, []
        self.n_states, self.width, self.n_segments = n, emissions.stride // D_LANES, len(segments) - 1
        self.n_threads = min(n_threads, 2 * self.n_segments)
        for s in range(self.n_segments):
            self.longest, self.is_cut = max(self.longest, self.length(s)), self.is_cut or self.joined[s]
        for p in range(len(edges) - 1):
            self.longest_piece = max(self.longest_piece, self.edges[p + 1] - self.edges[p])
        for p in range(2):
            self.moves[p] = Moves(
                n, self.width, <vd*>self.own(emissions.stride * row), <vd*>self.own(emissions.stride * row),
                <vd*>self.own(row), <vd*>self.own(row), <int32_t*>self.own(self.width * (n + 1) * sizeof(int32_t)),
                <vd*>self.own(row),
            )
        self.messages = <vd*>self.own(4 * self.n_segments * row)
        self.queue = <Py_ssize_t*>self.own(n * sizeof(Py_ssize_t))
        self.known = <uint8_t*>self.own(2 * self.n_segments)
        self.gains = <double*>self.own(self.n_segments * sizeof(double))
        self.sources = <Py_ssize_t*>self.own(self.n_segments * sizeof(Py_ssize_t))
        self.benches = <Bench*>reserve(self.memory, self.n_threads * sizeof(Bench), True)

    def __dealloc__(self):
        for worker in range(self.n_threads if self.benches else 0):
            release(&self.benches[worker].scratch)

    cdef void* own(self, Py_ssize_t n_bytes) except NULL:
        return reserve(self.memory, n_bytes, False)

    cdef Bench* bench(self, int worker) except NULL nogil:
        """Furnished on first use."""
        cdef Bench* bench = self.benches + worker
        cdef Py_ssize_t w = self.width, rows = self.longest * w, lattice = (self.longest_piece + 2) * w
        cdef Py_ssize_t n_vectors = 2 * rows + 4 * lattice + (self.n_states + 2) * w
        if bench.logs == NULL:
            bench.work = self.emissions.open(&bench.scratch, self.longest)
            bench.logs = <vd*>take(&bench.scratch, n_vectors * sizeof(vd))
            bench.evidence, bench.spare = bench.logs + rows, bench.logs + 2 * rows
            bench.pairs = bench.spare + 2 * w
            bench.arriving[FORWARD] = bench.pairs + (self.n_states + 1) * w
            bench.leaving[FORWARD] = bench.arriving[FORWARD] + lattice
            bench.arriving[BACKWARD] = bench.arriving[FORWARD] + 2 * lattice
            bench.leaving[BACKWARD] = bench.arriving[FORWARD] + 3 * lattice
        return bench

    cdef inline Py_ssize_t start(self, Py_ssize_t s) noexcept nogil:
        return self.edges[self.segments[s]]

    cdef inline Py_ssize_t length(self, Py_ssize_t s) noexcept nogil:
        return self.start(s + 1) - self.start(s)

    cdef inline vd* entry(self, Py_ssize_t s, int direction) noexcept nogil:
        """NULL where a sequence begins."""
        return self.messages + (4 * s + direction) * self.width if self.joined[s + direction] else NULL

    cdef inline vd* exit(self, Py_ssize_t s, int direction) noexcept nogil:
        """NULL where a sequence ends."""
        return self.messages + (4 * s + 2 + direction) * self.width if self.joined[s + 1 - direction] else NULL

    cdef double weigh(self, Bench* bench, Py_ssize_t start, Py_ssize_t n_rows) noexcept nogil:
        cdef double* evidence = NULL if self.task == DECODE else <double*>bench.evidence
        return self.emissions.weigh(start, n_rows, <double*>bench.logs, evidence, bench.work)

    cdef Walk walk(
        self, Bench* bench, Py_ssize_t row, Py_ssize_t n_rows, int direction, const vd* entry, bint kept
    ) noexcept nogil:
        """A walk over n_rows of the bench's evidence, from `row` on."""
        cdef Py_ssize_t step = (1 - 2 * direction) * self.width, first = direction * (n_rows - 1) * self.width
        cdef bint arrivals_kept = kept and (direction == BACKWARD or self.task == DECODE)
        bench.rows_walked += n_rows
        row = row * self.width + first
        return Walk(
            &self.moves[direction], entry, bench.logs + row, bench.evidence + row,
            bench.arriving[direction] + first * arrivals_kept, bench.leaving[direction] + first * kept,
            step, step * arrivals_kept, step * kept, 0,
        )

    cdef double finish(self, const Walk* walk, Py_ssize_t n_rows, bint scaled, vd* exit) noexcept nogil:
        """Writes the exit, if there is one, and returns the walk's share of the log-probability."""
        cdef const vd* last = walk.leaving + (n_rows - 1) * walk.leaving_step
        if scaled:
            return scaled_exit(walk, n_rows, exit) if exit else walk.shift + log(row_sum(last, self.width))
        if exit:
            memcpy(exit, last, self.width * sizeof(vd))
        return walk.shift + (0 if exit or self.task == DECODE else log(sum_of_exponentials(last, self.width)))

    cdef double cross(
        self, Bench* bench, Py_ssize_t row, Py_ssize_t n_rows, int direction, const vd* entry, vd* exit
    ) noexcept nogil:
        """Carries a message across rows, and keeps nothing on the way."""
        cdef Walk walk = self.walk(bench, row, n_rows, direction, entry, False)
        cdef bint scaled = self.task != DECODE and walk_scaled(&walk, 1, n_rows, NULL)
        if self.task == DECODE:
            walk_best(&walk, n_rows)
        elif not scaled:
            bench.rows_in_logs += n_rows
            walk_in_logs(&walk, n_rows)
        return self.finish(&walk, n_rows, scaled, exit)

    cdef bint guess(self, Bench* bench, Py_ssize_t s, int direction) noexcept nogil:
        """Sets a piece's entry, and returns whether that seems not to depend on where the run-up began."""
        cdef Py_ssize_t k, n_rows = FIRST_RUN_UP, most = self.length(s - 1 + 2 * direction) // RUN_UP_SHARE
        cdef vd* beginning = bench.spare
        cdef vd* other = bench.spare + self.width
        cdef int trial
        while n_rows <= most:
            self.weigh(bench, self.start(s + 1) if direction == BACKWARD else self.start(s) - n_rows, n_rows)
            for trial in range(2):
                fill(beginning, self.width, -INFINITY)
                for k in range(self.n_states):
                    put(beginning, k, -8.0 * (k if trial else self.n_states - 1 - k) / self.n_states)
                self.cross(bench, 0, n_rows, direction, beginning, other if trial else self.entry(s, direction))
            if agree(self.entry(s, direction), other, self.n_states, GUESS_TOLERANCE):
                return True
            n_rows *= RUN_UP_GROWTH
        return False

    cdef int sweep(self, Bench* bench, Py_ssize_t s, int direction) except -1 nogil:
        """Passes messages from segment s to those beyond it that lack one. A score needs nothing more."""
        cdef Py_ssize_t step = 1 - 2 * direction
        cdef bint passes = True
        while passes:
            passes = self.exit(s, direction) != NULL and not self.known[2 * (s + step) + direction]
            if passes or self.task == SCORE:
                self.sweep_segment(bench, s, direction)
            if passes:
                memcpy(self.entry(s + step, direction), self.exit(s, direction), self.width * sizeof(vd))
                s += step
                checkpoint()
        return 0

    cdef void sweep_segment(self, Bench* bench, Py_ssize_t s, int direction) noexcept nogil:
        cdef double gain = self.weigh(bench, self.start(s), self.length(s))
        cdef Py_ssize_t p
        for p in range(self.segments[s], self.segments[s + 1]):
            gain += self.cross(
                bench, self.edges[p] - self.start(s), self.edges[p + 1] - self.edges[p], direction,
                self.entry(s, direction), self.exit(s, direction),
            )
        if direction == FORWARD:
            self.gains[s] = gain

    cdef double smooth_piece(self, Bench* bench, Py_ssize_t s, Py_ssize_t p, vd* sums) noexcept nogil:
        cdef Py_ssize_t v, row = self.edges[p] - self.start(s), n_rows = self.edges[p + 1] - self.edges[p]
        cdef Lattice lattice = Lattice(
            n_rows, n_rows - 1 + self.joined[s + 1], bench.leaving[FORWARD], bench.arriving[BACKWARD],
            bench.leaving[BACKWARD], bench.evidence + row * self.width,
        )
        cdef Walk walks[2]
        cdef int d
        for d in range(2):
            walks[d] = self.walk(bench, row, n_rows, d, self.entry(s, d), True)
        cdef bint scaled = walk_scaled(walks, 2, n_rows, bench.spare)
        for d in range(0 if scaled else 2):
            bench.rows_in_logs += n_rows
            walk_in_logs(walks + d, n_rows)
        if self.joined[s]:
            self.finish(walks + BACKWARD, n_rows, scaled, self.exit(s, BACKWARD))
        cdef double gain = self.finish(walks + FORWARD, n_rows, scaled, self.exit(s, FORWARD))
        if scaled:
            smooth_scaled(&lattice, self.moves, bench.pairs if sums else NULL)
        else:
            smooth_in_logs(&lattice, self.moves, sums + self.width if sums else NULL)
        for v in range(self.width if sums and not self.joined[s] else 0):
            sums[v] += lattice.posteriors[v]
        return gain

    cdef void smooth_segment(self, Bench* bench, Py_ssize_t s, vd* sums) noexcept nogil:
        """Adds to `sums`, or if that is NULL writes the posteriors."""
        cdef Py_ssize_t p, t, k, start = self.start(s), n_rows = self.length(s), n = self.n_states, w = self.width
        cdef double gain = self.weigh(bench, start, n_rows)
        fill(bench.pairs, n * w, 0)
        for p in range(self.segments[s], self.segments[s + 1]):
            gain += self.smooth_piece(bench, s, p, sums)
        self.gains[s] = gain
        if sums:
            for k in range(n * w):
                sums[w + k] = vd_fma(bench.pairs[k], self.moves[FORWARD].weights[k], sums[w + k])
            self.emissions.tally(start, n_rows, <double*>bench.evidence, <double*>(sums + (n + 1) * w), bench.work)
        else:
            for k in range(n * n_rows if w * D_LANES == n else 0):
                self.posteriors[start * n + k] = get(bench.evidence, k)
            for t in range(0 if w * D_LANES == n else n_rows):
                for k in range(n):
                    self.posteriors[(start + t) * n + k] = get(bench.evidence + t * w, k)

    cdef void decode_segment(self, Bench* bench, Py_ssize_t s, Py_ssize_t last_state) noexcept nogil:
        """The path ends in `last_state`, or if that is negative wherever it is best."""
        cdef double gain = self.weigh(bench, self.start(s), self.length(s))
        cdef Py_ssize_t p, v, n_rows, state
        cdef const vd* ends
        cdef Walk walk
        for p in range(self.segments[s], self.segments[s + 1]):
            n_rows = self.edges[p + 1] - self.edges[p]
            walk = self.walk(bench, self.edges[p] - self.start(s), n_rows, FORWARD, self.entry(s, FORWARD), True)
            walk_best(&walk, n_rows)
            gain += self.finish(&walk, n_rows, False, self.exit(s, FORWARD))
            ends = walk.leaving + (n_rows - 1) * self.width
            if self.joined[s + 1]:
                product(
                    self.entry(s, BACKWARD), self.moves[BACKWARD].logs, self.n_states, self.width, True, bench.spare
                )
                for v in range(self.width):
                    bench.spare[v] += ends[v]
                ends = bench.spare
            state = best_state(ends, self.n_states) if last_state < 0 else last_state
            self.sources[s] = trace(&walk, n_rows, state, self.path + self.edges[p])
        self.gains[s] = gain

    cdef bint messages_hold(self) noexcept nogil:
        """Whether every entry that mattered is what left the piece before."""
        cdef Py_ssize_t s
        cdef int d
        for s in range(self.n_segments):
            for d in range(2 if self.task == SMOOTH else 1):
                if self.joined[s + d] and not agree(
                    self.entry(s, d), self.exit(s - 1 + 2 * d, d), self.n_states, CHECK_TOLERANCE
                ):
                    return False
        return True

    cdef int attempt(self, bint guessing) except -1 nogil:
        cdef Py_ssize_t s, n_walks = self.n_segments * (1 if self.task == SCORE else 2)
        for s in range(2 * self.n_segments):
            self.known[s] = not self.joined[s // 2 + s % 2]
        if self.is_cut and guessing:
            parallel_for(guess_block, <void*>self, n_walks, self.n_threads)
        if self.is_cut or self.task == SCORE:
            parallel_for(sweep_block, <void*>self, n_walks, self.n_threads)
        if self.task == SMOOTH:
            parallel_for(smooth_block, <void*>self, self.n_slots, self.n_threads)
        elif self.task == DECODE:
            parallel_for(decode_block, <void*>self, self.n_segments, self.n_threads)
        return 0

    cdef run(self, Task task, const double[::1] start, const double[:, ::1] matrix, Emissions emissions):
        cdef Py_ssize_t k, n = self.n_states
        cdef int d
        self.task, self.emissions = task, emissions
        for d in range(2 if self.is_cut or task == SMOOTH else 1):
            set_moves(self.moves + d, &matrix[0, 0], 1 if d else n, n if d else 1)
            set_first(self.moves + d, <double*>&start[0] if d == FORWARD else NULL, self.queue)
        with nogil:
            self.attempt(True)
            if self.is_cut and not self.messages_hold():
                self.attempt(False)
        cdef double total = 0
        for k in range(self.n_segments):
            total += self.gains[k]
        return total if total > -INFINITY else -INFINITY

    def score(self, start, matrix, Emissions emissions):
        """The log-likelihood."""
        return self.run(SCORE, start, matrix, emissions)

    def smooth(self, start, matrix, Emissions emissions):
        """The log-likelihood, and the posteriors."""
        posteriors = np.empty((emissions.n_rows, self.n_states))
        self.posteriors, self.slots, self.n_slots = <double*>address(posteriors), NULL, self.n_segments
        return self.run(SMOOTH, start, matrix, emissions), posteriors

    def expect(self, start, matrix, Emissions emissions, Py_ssize_t n_slots):
        """The log-likelihood, and the expected first states, moves and statistics, summed in n_slots parts."""
        cdef Py_ssize_t n = self.n_states
        self.n_slots, self.slot_size = n_slots, (n + 1) * emissions.stride + emissions.n_sums
        cdef list owner = []
        self.slots = <double*>reserve(owner, n_slots * self.slot_size * sizeof(double), False)
        total = self.run(SMOOTH, start, matrix, emissions)
        sums = np.zeros((self.slot_size // emissions.stride, emissions.stride))
        cdef double* out = <double*>address(sums)
        cdef Py_ssize_t slot, k
        for slot in range(n_slots):
            for k in range(self.slot_size):
                out[k] += self.slots[slot * self.slot_size + k]
        return total, sums[0, :n], sums[1 : n + 1, :n], sums[n + 1 :]

    def decode(self, start, matrix, Emissions emissions):
        """The log-probability of the best path, and its states."""
        path = np.empty(emissions.n_rows, np.intp)
        self.path = <Py_ssize_t*>address(path)
        total = self.run(DECODE, start, matrix, emissions)
        cdef Py_ssize_t s
        with nogil:  # where paths tie, two pieces may have chosen different ones
            for s in range(self.n_segments - 1, 0, -1):
                if self.joined[s] and self.path[self.start(s) - 1] != self.sources[s]:
                    self.decode_segment(self.bench(0), s - 1, self.sources[s])
                    checkpoint()
        return total, path

    def work_done(self):
        """The rows walked so far, and how many of those needed logarithms."""
        walked = in_logs = 0
        for worker in range(self.n_threads):
            walked += self.benches[worker].rows_walked
            in_logs += self.benches[worker].rows_in_logs
        return walked, in_logs


cdef int guess_block(void* job, Py_ssize_t block, int worker) except -1 nogil:
    cdef Py_ssize_t s = block % (<Trellis>job).n_segments
    cdef int direction = block // (<Trellis>job).n_segments
    if (<Trellis>job).joined[s + direction]:
        (<Trellis>job).known[2 * s + direction] = (<Trellis>job).guess((<Trellis>job).bench(worker), s, direction)
    return 0


cdef int sweep_block(void* job, Py_ssize_t block, int worker) except -1 nogil:
    cdef Py_ssize_t s = block % (<Trellis>job).n_segments
    cdef int direction = block // (<Trellis>job).n_segments
    if (<Trellis>job).known[2 * s + direction]:
        (<Trellis>job).sweep((<Trellis>job).bench(worker), s, direction)
    return 0


cdef int smooth_block(void* job, Py_ssize_t slot, int worker) except -1 nogil:
    cdef Py_ssize_t s, n_segments = (<Trellis>job).n_segments, n_slots = (<Trellis>job).n_slots
    cdef vd* sums = NULL
    if (<Trellis>job).slots:
        sums = <vd*>((<Trellis>job).slots + slot * (<Trellis>job).slot_size)
        fill(sums, (<Trellis>job).slot_size // D_LANES, 0)
    for s in range(slot * n_segments // n_slots, (slot + 1) * n_segments // n_slots):
        (<Trellis>job).smooth_segment((<Trellis>job).bench(worker), s, sums)
        checkpoint()
    return 0


cdef int decode_block(void* job, Py_ssize_t s, int worker) except -1 nogil:
    (<Trellis>job).decode_segment((<Trellis>job).bench(worker), s, -1)
    return 0
