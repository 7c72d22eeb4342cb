"""The assignment step of k-means: each row's nearest centre, exactly as exact.pxd would find it.

A low-precision score (scoring.pxd) brackets each distance. If the best centre's bracket lies below all the
others, that settles the row. Otherwise the centres that overlap it are measured exactly.

Between passes, each row keeps an upper bound on the distance to its centre, and a lower bound for each
group of the other centres (group g holds the centres g, g + n_groups, ...). One group is Hamerly's method,
k groups are Elkan's, and Yinyang lies between. When a centre moves by s, a distance changes by at most s.
Bounds are stored relative to the total distance travelled so far, so a row that passes is only read.

A row whose bounds fail tries a short cut, through its failing groups (groups.pxd) or the vicinity of its
centre (vicinity.pxd). If that does not pay, it joins a panel against all centres (panel.pxd).
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY
from libc.stdint cimport uint16_t
from libc.string cimport memcpy, memset

from distance.exact cimport prefetch_row, squared_to_point
from distance.fold cimport GROUP
from distance.screen cimport TINY, shift_values
from distance.sparse_points cimport Points, row_products, transpose
from distance.tile cimport F_PANEL, round_up
from fastml._native.pool cimport checkpoint, parallel_for
from fastml._native.rows cimport Frame, Rows
from kmeans.groups cimport TOGETHER, count_failing, revise_row
from kmeans.panel cimport NARROW, assign_panel
from kmeans.scoring cimport FAR, Block, framed_width, record_exact, rounded_up, score_slack, to_shorts
from kmeans.vicinity cimport walk_row
from runtime.arrays cimport address, reserve
from runtime.atomic cimport fetch_add
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport D_LANES, F_LANES, FAST_SHORT_DOT, TILE_ROWS

GROUP_STEP = F_LANES
VICINITY = GROUP

cdef enum:
    SHORT_CENTRES = 12  # fewer would not repay rounding each row to 16 bits
    SHORT_WIDEST = 1 << 14


cdef void rescan_sparse(Block* block, Py_ssize_t row, double* scores) noexcept nogil:
    """The screen in float64, from the row's non-zeros. Rounding is relative to the uncentred squares."""
    cdef Assignment* state = block.state
    cdef const RowSet* rows = state.rows
    cdef const Centres* centres = &state.centres
    cdef double value, square, slack = (rows.d + 16) * DBL_EPSILON, ceiling = INFINITY
    cdef double best = INFINITY, second = INFINITY
    cdef Py_ssize_t c, k = centres.k, n_close = 0
    cdef int32_t label = 0
    square = row_products(rows, row, centres.transposed, k, scores)
    for c in range(k):
        ceiling = min(ceiling, (square + centres.squares[c]) * (1 + slack) - 2 * scores[c])
        scores[c] = (square + centres.squares[c]) * (1 - slack) - 2 * scores[c]
    for c in range(k):
        n_close += not scores[c] > ceiling
    for c in range(k):
        value = scores[c]
        if not value > ceiling:
            value = ceiling if n_close == 1 else squared_to_point(rows, row, centres.exact + c * rows.d)
            if value < best:
                value, best, label = best, value, c
        second = min(second, value)
    block.n_screened += k
    block.n_exact += n_close if n_close > 1 else 0
    record_exact(block, row, label, best, max(second, 0))


cdef Py_ssize_t list_doubtful(Block* block, Py_ssize_t size, uint16_t* offsets) noexcept nogil:
    """The rows whose bounds no longer prove their label."""
    cdef Bounds bounds = block.state.bounds
    cdef const int32_t* labels = block.state.labels + block.first
    cdef Py_ssize_t i, count = 0
    cdef float upper
    if not bounds.valid:
        for i in range(size):
            offsets[i] = i
        return size
    if bounds.n_groups == 1:
        for i in range(size):
            offsets[count] = i
            count += not bounds.upper[block.first + i] > bounds.travelled[labels[i]]
        return count
    for i in range(size):
        offsets[count], upper = i, bounds.upper[block.first + i] + bounds.travelled[labels[i]]
        count += count_failing(&bounds, block.first + i, rounded_up(upper)) != 0
    return count


cdef Py_ssize_t try_short_cuts(Block* block, uint16_t* offsets, Py_ssize_t count) noexcept nogil:
    """Assigns the listed rows that need few centres. Returns how many are left at the head of the list."""
    cdef Assignment* state = block.state
    cdef Py_ssize_t i, row, n_left = 0
    if not (state.vicinities.panels or (state.bounds.valid and state.bounds.n_groups > 1)):
        return count
    for i in range(count):
        row, offsets[n_left] = block.first + offsets[i], offsets[i]
        if state.vicinities.panels:
            n_left += not walk_row(block, row, state.vicinities.guesses[row])
        else:
            prefetch_row(state.rows, block.first + offsets[min(i + 2, count - 1)])
            n_left += not revise_row(block, row)
    return n_left


cdef int assign_rows(Block* block, Py_ssize_t size, Scratch* scratch) except -1 nogil:
    cdef Assignment* state = block.state
    cdef Py_ssize_t i, d = state.rows.d, k = max(round_up(state.centres.k, TILE_ROWS), state.bounds.n_groups)
    cdef uint16_t* offsets = <uint16_t*>take(scratch, size * sizeof(uint16_t))
    cdef Py_ssize_t count = list_doubtful(block, size, offsets)
    block.scores = <float*>take(scratch, (k * F_PANEL + 2 * (k + TOGETHER + 1)) * 4)
    if state.rows.indptr:
        for i in range(count):
            rescan_sparse(block, block.first + offsets[i], <double*>block.scores)
        return 0
    block.candidates = <int32_t*>(block.scores + k * F_PANEL)
    block.groups = block.candidates + k + TOGETHER + 1
    block.row = <float*>take(scratch, (framed_width(d) * (1 + F_PANEL) + 2 * NARROW * F_PANEL) * 4)
    block.panel = block.row + framed_width(d)
    block.gathered = <double*>(block.panel + framed_width(d) * F_PANEL)
    memset(block.row, 0, framed_width(d) * sizeof(float))
    count, i = try_short_cuts(block, offsets, count), 0
    while i < count:
        assign_panel(block, offsets + i, count - i)
        i += F_PANEL
        if k * d > 1 << 20:
            checkpoint()
    return 0


cdef int assign_block(void* context, Py_ssize_t index, int worker) except -1 nogil:
    cdef Assignment* state = <Assignment*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef Block block
    block.state, block.first, block.slack = state, index * state.moves.block_size, state.centres.slack
    block.n_moves = block.n_screened = block.n_exact = 0
    try:
        assign_rows(&block, min(state.moves.block_size, state.rows.n - block.first), &scratch)
    finally:
        release(&scratch)
    if state.moves.counts:
        state.moves.counts[index] = block.n_moves
    fetch_add(&state.n_screened, block.n_screened)
    fetch_add(&state.n_exact, block.n_exact)
    return 0


cdef class Assigner:
    """Labels rows, pass after pass.

    n_groups is 0 for a single pass, 1, or (for dense rows) a multiple of GROUP_STEP. `labels` starts at -1.
    """

    def __cinit__(self, Rows rows, Frame frame, Py_ssize_t k, Py_ssize_t n_groups, Py_ssize_t block_size):
        cdef Assignment* state = &self.state
        cdef Py_ssize_t c, n = rows.view.n, d = rows.view.d, padded = round_up(k, TILE_ROWS)
        cdef bint shorts
        cdef int32_t[::1] labels = np.full(n, -1, np.int32)
        self.labels = labels.base
        self.arrays = [rows, frame]
        state.rows, state.axes, state.labels, state.centres.k = &rows.view, frame.axes, &labels[0], k
        state.moves.block_size, state.moves.n_blocks = block_size, (n + block_size - 1) // block_size
        state.centres.squares = <double*>reserve(self.arrays, k * 8, True)
        if rows.view.indptr:
            state.centres.transposed = <double*>reserve(self.arrays, d * round_up(k, D_LANES) * 8, False)
        else:
            shorts = FAST_SHORT_DOT and k >= SHORT_CENTRES and NARROW <= d <= SHORT_WIDEST and 2 * d > framed_width(d)
            state.centres.stride, state.centres.slack = framed_width(d) >> shorts, score_slack(d, shorts)
            state.centres.n_words = state.centres.stride if shorts else d
            state.centres.half_squares = <float*>reserve(self.arrays, 2 * padded * 4, True)
            state.centres.steps = state.centres.half_squares + padded if shorts else NULL
            state.centres.framed = <float*>reserve(self.arrays, (padded + 1) * state.centres.stride * 4, True)
            for c in range(k, padded):
                state.centres.half_squares[c] = INFINITY
        state.bounds.n_groups = n_groups
        if n_groups:
            self.travelled, self.group_travelled = np.zeros(k), np.zeros(n_groups)
            state.bounds.upper = <float*>reserve(self.arrays, n * 4, True)
            state.bounds.lower = <float*>reserve(self.arrays, n * n_groups * 4 if n_groups > 1 else 0, True)
            state.bounds.travelled = <float*>reserve(self.arrays, k * 4, True)
            state.bounds.group_travelled = <float*>reserve(self.arrays, n_groups * 4, True)
            state.moves.counts = <int32_t*>reserve(self.arrays, state.moves.n_blocks * 4, True)
            state.moves.offsets = <uint16_t*>reserve(self.arrays, n * 2, True)
            state.moves.previous = <int32_t*>reserve(self.arrays, n * 4, True)

    cdef int load_centres(self, const double[:, ::1] centres, int n_threads) except -1:
        cdef Centres* own = &self.state.centres
        cdef Py_ssize_t c, d = centres.shape[1]
        cdef float* framed
        own.exact = &centres[0, 0]
        if own.transposed:
            squares = np.einsum("ij,ij->i", centres.base, centres.base)
            memcpy(own.squares, address(squares), own.k * sizeof(double))
            with nogil:
                return transpose(Points(own.exact, own.squares, own.transposed, own.k, d), n_threads)
        for c in range(own.k):
            framed = own.framed + c * own.stride  # floats overrun into the next centre's room, then shrink
            memset(framed + d, 0, (framed_width(d) - d) * sizeof(float))
            own.squares[c] = shift_values(&centres[c, 0], 1.0, self.state.axes, d, framed)
            own.half_squares[c] = <float>(own.squares[c] * (1 - own.slack) / 2)
            if own.steps:
                own.steps[c] = to_shorts(framed, framed_width(d), own.squares[c])
        return 0

    cdef void travel(self, const double[::1] shifts) noexcept:
        """Adds the centres' latest moves to the totals, rounded up."""
        cdef Bounds* bounds = &self.state.bounds
        cdef Py_ssize_t c, g, k = self.state.centres.k
        cdef double largest = 0, second = 0, unit = self.state.axes.unit
        for c in range(k):
            second, largest = max(second, min(largest, shifts[c])), max(largest, shifts[c])
        for c in range(k):
            self.travelled[c] += unit * shifts[c]
            if bounds.n_groups == 1:
                self.travelled[c] += unit * (second if shifts[c] == largest else largest)
            bounds.travelled[c] = rounded_up(<float>(self.travelled[c] + TINY))
            bounds.valid = bounds.valid and bounds.travelled[c] < FAR
        for g in range(min(bounds.n_groups, k)):
            largest, c = 0, g
            while c < k:
                largest, c = max(largest, shifts[c]), c + bounds.n_groups
            self.group_travelled[g] += unit * largest
            bounds.group_travelled[g] = rounded_up(<float>(self.group_travelled[g] + TINY))

    def set_vicinities(
        self, const int32_t[:, ::1] members, const int32_t[::1] own_lanes, const double[:, :, ::1] panels,
        const double[::1] reaches, const int32_t[::1] guesses,
    ):
        """For the next pass over narrow, dense, unscaled rows. `guesses` holds a centre near each row."""
        self.vicinity_arrays = members, own_lanes, panels, reaches, guesses
        self.state.vicinities = Vicinities(&members[0, 0], &own_lanes[0], &panels[0, 0, 0], &reaches[0], &guesses[0])

    def assign(self, const double[:, ::1] centres, const double[::1] shifts, int n_threads):
        """One pass. Each centre is at most `shifts` from where it was; None forgets the bounds.

        Returns the numbers of distances screened and computed exactly.
        """
        self.load_centres(centres, n_threads)
        if shifts is None:
            self.state.bounds.valid = False
        else:
            self.travel(shifts)
        self.state.n_screened = self.state.n_exact = 0
        with nogil:
            parallel_for(assign_block, &self.state, self.state.moves.n_blocks, n_threads)
        self.state.bounds.valid, self.state.vicinities.panels = self.state.bounds.n_groups > 0, NULL
        return self.state.n_screened, self.state.n_exact


def nearest(Rows rows, const double[:, ::1] centres):
    """Labels by exact distances alone, for jobs too small to repay any preparation."""
    cdef int32_t[::1] labels = np.zeros(rows.view.n, np.int32)
    cdef Py_ssize_t i, c
    cdef double value, best
    for i in range(rows.view.n):
        best = INFINITY
        for c in range(centres.shape[0]):
            value = squared_to_point(&rows.view, i, &centres[c, 0])
            if value < best:
                best, labels[i] = value, c
    return labels.base
