"""The assignment step of k-means: each row's nearest centre, exactly as exact.pxd would find it.

The float32 screen of screen.pxd scores centre c for row x as (1 - slack) |c|^2 / 2 - x.c, which brackets
their distance. If the best centre's bracket lies below all the others, that settles the row. Otherwise
the centres that overlap it are measured exactly.

Between passes, each row keeps an upper bound on the distance to its centre, and a lower bound for each
group of the other centres (group g holds the centres g, g + n_groups, ...). One group is Hamerly's method,
k groups are Elkan's, and Yinyang lies between. When a centre moves by s, a distance changes by at most s.
Bounds are stored relative to the total distance travelled so far, so a row that passes is only read.
A row with a few failing groups scores just those; one with many joins a panel for the full tile.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport uint16_t

from distance.exact cimport prefetch_row, squared_to_point
from distance.screen cimport TINY, float_slack, shift_values, to_frame
from distance.tile cimport F_PANEL, TILE_SIZE, float_tile, round_up
from fastml._native.pool cimport checkpoint, parallel_for
from fastml._native.rows cimport Frame, Rows, scale_of, stored
from runtime.atomic cimport fetch_add
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport (
    F_LANES, TILE_ROWS, TILE_VECTORS, count_bits, lowest_bit, vf, vf_fma, vf_load, vf_lt,
    vf_max, vf_min, vf_splat, vf_sqrt, vf_store, vf_sum, vi, vi_bits, vi_select, vi_splat, vi_store,
)


cdef extern from *:
    const float ROUNDING "1e-6f"  # 16 u: covers the few float32 operations behind a stored bound
    const float FAR "1e18f"  # lower bounds stop here, to stay finite

cdef enum:
    RESCAN_SHARE = 3  # a row takes the tile if more than 1 / 3 of the centres need scoring
    AHEAD = 4  # rows to prefetch

GROUP_STEP = F_LANES

# One block of rows.
cdef struct Block:
    Assignment* state
    Py_ssize_t first
    Py_ssize_t n_moves
    float slack
    float* row  # one row in the frame, padded with zeros to whole vectors
    float* panel
    float* scores  # padded k x F_PANEL
    int32_t* candidates
    Py_ssize_t n_screened
    Py_ssize_t n_exact


cdef inline Py_ssize_t framed_width(Py_ssize_t d) noexcept nogil:
    return round_up(d, F_LANES)


cdef inline float rounded_up(float x) noexcept nogil:
    return x + <float>fabs(x) * ROUNDING


cdef inline void set_label(Block* block, Py_ssize_t row, int32_t label) noexcept nogil:
    cdef Assignment* state = block.state
    if state.moves.counts:
        state.moves.offsets[block.first + block.n_moves] = <uint16_t>(row - block.first)
        state.moves.previous[block.first + block.n_moves] = state.labels[row]
        block.n_moves += state.labels[row] != label
    state.labels[row] = label


cdef inline void keep_bounds(Bounds* bounds, Py_ssize_t row, int32_t label, float upper, float lower) noexcept nogil:
    """`lower` is to the second-nearest centre, and is used when there is one group."""
    cdef float travelled
    if bounds.n_groups == 1:
        travelled = bounds.travelled[label]
        bounds.upper[row] = (lower + travelled) * (1 - 2 * ROUNDING) - upper * (1 + ROUNDING)
    elif bounds.n_groups:
        travelled = bounds.travelled[label]
        bounds.upper[row] = upper * (1 + ROUNDING) - travelled * (1 - 2 * ROUNDING)


cdef inline vf lower_of(vf score, float square, float slack) noexcept nogil:
    """The lower end of a score's bracket, for a row of this squared length."""
    cdef vf squared = vf_fma(score, vf_splat(2), vf_splat(square * (1 - slack) - <float>TINY))
    return vf_min(vf_sqrt(vf_max(squared, vf_splat(0))), vf_splat(FAR))


cdef inline float upper_square(Block* block, float score, float square, int32_t centre) noexcept nogil:
    """The square of the upper end. It is infinite or NaN where the row or the centre is wild."""
    cdef float centre_square = <float>fabs(block.state.centres.squares[centre])
    return 2 * score + <float>fabs(square) * (1 + block.slack) + 2 * block.slack * centre_square + <float>TINY


cdef inline float lower_square(Block* block, float score, float square) noexcept nogil:
    return 2 * score + square * (1 - block.slack) - <float>TINY


cdef int32_t settle(
    Block* block, Py_ssize_t row, float square, const float* scores, Py_ssize_t step, const int32_t* centres,
    Py_ssize_t count, float ceiling, float* upper, float* lower,
) noexcept nogil:
    """Measures the centres whose brackets start under `ceiling`. NULL stands for centres 0 .. count - 1."""
    cdef Assignment* state = block.state
    cdef double value, best = INFINITY, second = INFINITY, unit = state.axes.unit
    cdef float screened = INFINITY, floor
    cdef int32_t centre, label = -1
    cdef Py_ssize_t i
    for i in range(count):
        floor = lower_square(block, scores[i * step], square)
        if floor > ceiling:
            screened = min(screened, floor)
            continue
        centre = centres[i] if centres else i
        value = squared_to_point(state.rows, row, state.centres.exact + centre * state.rows.d)
        block.n_exact += 1
        second = min(second, max(best, value))
        if label < 0 or value < best or (value == best and centre < label):
            best, label = value, centre
    upper[0] = <float>(sqrt(best) * unit + TINY)
    lower[0] = <float>min(sqrt(second) * unit, sqrt(max(screened, 0)), FAR)
    return label


cdef void keep_group_bounds(Block* block, Py_ssize_t row, float square, float* scores, int32_t label) noexcept nogil:
    """From one lane of the tile's scores."""
    cdef Bounds* bounds = &block.state.bounds
    cdef float* lower = bounds.lower + row * bounds.n_groups
    cdef Py_ssize_t g, start = 0, k = block.state.centres.k
    scores[label * F_PANEL] = INFINITY
    for g in range(bounds.n_groups):
        lower[g] = scores[g * F_PANEL] if g < k else INFINITY
    while start + bounds.n_groups < k:
        start += bounds.n_groups
        for g in range(min(bounds.n_groups, k - start)):
            lower[g] = min(lower[g], scores[(start + g) * F_PANEL])
    g = 0
    while g < bounds.n_groups:
        vf_store(
            lower + g,
            (lower_of(vf_load(lower + g), square, block.slack) + vf_load(bounds.group_travelled + g))
            * vf_splat(1 - 2 * ROUNDING),
        )
        g += F_LANES


cdef inline void score_panel(Block* block, float* bests, float* seconds, int32_t* labels) noexcept nogil:
    """Scores every centre against the panel, and finds each lane's two best."""
    cdef const Centres* centres = &block.state.centres
    cdef Py_ssize_t r, v, c = 0, d = block.state.rows.d, width = framed_width(d)
    cdef vf dots[TILE_SIZE]
    cdef vf best[TILE_VECTORS]
    cdef vf second[TILE_VECTORS]
    cdef vi label[TILE_VECTORS]
    cdef vf score
    for v in range(TILE_VECTORS):
        best[v], second[v], label[v] = vf_splat(INFINITY), vf_splat(INFINITY), vi_splat(0)
    while c < centres.k:
        float_tile(centres.framed + c * width, width, block.panel, d, dots)
        for r in range(TILE_ROWS):
            for v in range(TILE_VECTORS):
                score = vf_splat(centres.half_squares[c + r]) - dots[r * TILE_VECTORS + v]
                vf_store(block.scores + (c + r) * F_PANEL + v * F_LANES, score)
                label[v] = vi_select(vf_lt(score, best[v]), vi_splat(c + r), label[v])
                second[v] = vf_min(second[v], vf_max(best[v], score))
                best[v] = vf_min(best[v], score)
        c += TILE_ROWS
    for v in range(TILE_VECTORS):
        vf_store(bests + v * F_LANES, best[v])
        vf_store(seconds + v * F_LANES, second[v])
        vi_store(labels + v * F_LANES, label[v])


cdef void rescan_panel(Block* block, const uint16_t* offsets, Py_ssize_t count, Py_ssize_t n_waiting) noexcept nogil:
    """Assigns up to F_PANEL rows against all centres."""
    cdef Assignment* state = block.state
    cdef Py_ssize_t lane, j, row, d = state.rows.d, k = state.centres.k
    cdef float squares[F_PANEL]
    cdef float bests[F_PANEL]
    cdef float seconds[F_PANEL]
    cdef int32_t labels[F_PANEL]
    cdef float ceiling, floor, upper, lower
    cdef int32_t label
    for lane in range(F_PANEL):
        if lane < count:
            prefetch_row(state.rows, block.first + offsets[min(lane + AHEAD, n_waiting - 1)])
            squares[lane] = <float>to_frame(state.rows, block.first + offsets[lane], state.axes, block.row)
        for j in range(d):
            block.panel[j * F_PANEL + lane] = block.row[j]
    score_panel(block, bests, seconds, labels)
    block.n_screened += count * k
    for lane in range(count):
        row, label = block.first + offsets[lane], labels[lane]
        ceiling = upper_square(block, bests[lane], squares[lane], label)
        floor = lower_square(block, seconds[lane], squares[lane])
        if ceiling < floor:
            upper, lower = <float>sqrt(ceiling), min(<float>sqrt(floor), FAR)
        else:
            label = settle(block, row, squares[lane], block.scores + lane, F_PANEL, NULL, k, ceiling, &upper, &lower)
        set_label(block, row, label)
        keep_bounds(&state.bounds, row, label, upper, lower)
        if state.bounds.n_groups > 1:
            keep_group_bounds(block, row, squares[lane], block.scores + lane, label)


cdef inline float score_centre(Block* block, int32_t centre) noexcept nogil:
    cdef Py_ssize_t v, j = 0, width = framed_width(block.state.rows.d)
    cdef const float* framed = block.state.centres.framed + centre * width
    cdef vf acc[4]
    for v in range(4):
        acc[v] = vf_splat(0)
    while j + 4 * F_LANES <= width:
        for v in range(4):
            acc[v] = vf_fma(vf_load(block.row + j + v * F_LANES), vf_load(framed + j + v * F_LANES), acc[v])
        j += 4 * F_LANES
    while j < width:
        acc[0] = vf_fma(vf_load(block.row + j), vf_load(framed + j), acc[0])
        j += F_LANES
    return block.state.centres.half_squares[centre] - vf_sum((acc[0] + acc[1]) + (acc[2] + acc[3]))


cdef inline unsigned failing_lanes(const Bounds* bounds, Py_ssize_t row, Py_ssize_t g, float upper) noexcept nogil:
    cdef vf reach = vf_load(bounds.group_travelled + g) + vf_splat(upper)
    return vi_bits(~vf_lt(reach, vf_load(bounds.lower + row * bounds.n_groups + g)))


cdef inline Py_ssize_t count_failing(const Bounds* bounds, Py_ssize_t row, float upper) noexcept nogil:
    cdef Py_ssize_t g, count = 0
    for g in range(bounds.n_groups // F_LANES):
        count += count_bits(failing_lanes(bounds, row, g * F_LANES, upper))
    return count


cdef bint revise_row(Block* block, Py_ssize_t row) noexcept nogil:
    """Scores the row's own centre and its failing groups. Returns False if the tile would be cheaper."""
    cdef Assignment* state = block.state
    cdef Bounds* bounds = &state.bounds
    cdef float* lowers = bounds.lower + row * bounds.n_groups
    cdef float* scores = block.scores
    cdef int32_t* centres = block.candidates
    cdef float square = <float>to_frame(state.rows, row, state.axes, block.row), upper, lower, second = INFINITY
    cdef Py_ssize_t i, g, centre, best = 0, count = 1, k = state.centres.k
    cdef int32_t label = state.labels[row]
    cdef unsigned lanes
    centres[0], scores[0] = label, score_centre(block, label)
    upper = rounded_up(<float>sqrt(upper_square(block, scores[0], square, label)))
    if count_failing(bounds, row, upper) * RESCAN_SHARE > min(bounds.n_groups, k):
        return False
    for g in range(bounds.n_groups // F_LANES):
        lanes = failing_lanes(bounds, row, g * F_LANES, upper)
        while lanes:
            centre = g * F_LANES + lowest_bit(lanes)
            lowers[centre] = FAR
            while centre < k:
                centres[count] = centre
                count += centre != label
                centre += bounds.n_groups
            lanes &= lanes - 1
    for i in range(1, count):
        scores[i] = score_centre(block, centres[i])
    for i in range(1, count):
        second = min(second, max(scores[i], scores[best]))
        best = i if scores[i] < scores[best] else best
    block.n_screened += count
    label, upper = centres[best], upper_square(block, scores[best], square, centres[best])
    if upper < lower_square(block, second, square):
        upper = <float>sqrt(upper)
    else:
        label = settle(block, row, square, scores, 1, centres, count, upper, &upper, &lower)
    for i in range((count + F_LANES - 1) // F_LANES):
        vf_store(scores + i * F_LANES, lower_of(vf_load(scores + i * F_LANES), square, block.slack))
    for i in range(count):
        g = centres[i] if bounds.n_groups >= k else <unsigned>centres[i] % <unsigned>bounds.n_groups
        if centres[i] != label:
            lowers[g] = min(lowers[g], (scores[i] + bounds.group_travelled[g]) * (1 - 2 * ROUNDING))
    set_label(block, row, label)
    keep_bounds(bounds, row, label, upper, 0)
    return True


cdef void rescan_sparse(Block* block, Py_ssize_t row, double* scores) noexcept nogil:
    """The screen in float64, from the row's non-zeros. Rounding is relative to the uncentred squares."""
    cdef Assignment* state = block.state
    cdef const RowSet* rows = state.rows
    cdef const Centres* centres = &state.centres
    cdef double value, square = 0, slack = (rows.d + 16) * DBL_EPSILON, ceiling = INFINITY
    cdef double best = INFINITY, second = INFINITY, unit = state.axes.unit
    cdef Py_ssize_t at, c, k = centres.k, n_close = 0
    cdef int32_t label = 0
    for c in range(k):
        scores[c] = 0
    for at in range(rows.indptr[row], rows.indptr[row + 1]):
        value = stored(rows, at) * scale_of(rows, row)
        square += value * value
        for c in range(k):
            scores[c] += value * centres.transposed[rows.indices[at] * k + c]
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
    set_label(block, row, label)
    keep_bounds(&state.bounds, row, label, <float>(sqrt(best) * unit + TINY), <float>min(sqrt(second) * unit, FAR))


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


cdef int assign_rows(Block* block, Py_ssize_t size, Scratch* scratch) except -1 nogil:
    cdef Assignment* state = block.state
    cdef Py_ssize_t i, d = state.rows.d, k = round_up(state.centres.k, TILE_ROWS), n_left = 0
    cdef uint16_t* offsets = <uint16_t*>take(scratch, size * sizeof(uint16_t))
    cdef Py_ssize_t count = list_doubtful(block, size, offsets)
    block.scores = <float*>take(scratch, k * F_PANEL * sizeof(float))
    if state.rows.indptr:
        for i in range(count):
            rescan_sparse(block, block.first + offsets[i], <double*>block.scores)
        return 0
    block.row = <float*>take(scratch, (framed_width(d) + d * F_PANEL + k + 1) * 4)
    block.panel = block.row + framed_width(d)
    block.candidates = <int32_t*>(block.panel + d * F_PANEL)
    for i in range(d, framed_width(d)):
        block.row[i] = 0
    if state.bounds.valid and state.bounds.n_groups > 1:
        for i in range(count):
            prefetch_row(state.rows, block.first + offsets[min(i + 2, count - 1)])
            offsets[n_left] = offsets[i]
            n_left += not revise_row(block, block.first + offsets[i])
        count = n_left
    i = 0
    while i < count:
        rescan_panel(block, offsets + i, min(<Py_ssize_t>F_PANEL, count - i), count - i)
        i += F_PANEL
        if k * d > 1 << 20:
            checkpoint()
    return 0


cdef int assign_block(void* context, Py_ssize_t index, int worker) except -1 nogil:
    cdef Assignment* state = <Assignment*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef Block block
    block.state, block.first, block.slack = state, index * state.moves.block_size, <float>float_slack(state.rows.d)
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


cdef void* allocate(dict arrays, str name, Py_ssize_t n_bytes) except NULL:
    """Zeroed bytes on a cache line, kept alive by `arrays`."""
    cdef unsigned char[::1] memory = np.zeros(n_bytes + 64, np.uint8)
    arrays[name] = memory
    return <void*>((<size_t>&memory[0] + 63) & ~<size_t>63)


cdef class Assigner:
    """Labels rows, pass after pass.

    n_groups is 0 for a single pass, 1, or (for dense rows) a multiple of GROUP_STEP. `labels` starts at -1.
    """

    def __cinit__(self, Rows rows, Frame frame, Py_ssize_t k, Py_ssize_t n_groups, Py_ssize_t block_size):
        cdef Assignment* state = &self.state
        cdef Py_ssize_t c, n = rows.view.n, d = rows.view.d, padded = round_up(k, TILE_ROWS)
        cdef int32_t[::1] labels = np.full(n, -1, np.int32)
        self.labels = labels.base
        self.arrays = arrays = {"rows": rows, "frame": frame}
        state.rows, state.axes, state.labels, state.centres.k = &rows.view, frame.axes, &labels[0], k
        state.moves.block_size, state.moves.n_blocks = block_size, (n + block_size - 1) // block_size
        state.centres.squares = <double*>allocate(arrays, "squares", k * 8)
        if rows.view.indptr:
            state.centres.transposed = <double*>allocate(arrays, "transposed", d * k * 8)
        else:
            state.centres.framed = <float*>allocate(arrays, "framed", padded * (framed_width(d) + 1) * 4)
            state.centres.half_squares = state.centres.framed + padded * framed_width(d)
            for c in range(k, padded):
                state.centres.half_squares[c] = INFINITY
        state.bounds.n_groups = n_groups
        if n_groups:
            self.travelled, self.group_travelled = np.zeros(k), np.zeros(n_groups)
            state.bounds.upper = <float*>allocate(arrays, "upper", n * 4)
            state.bounds.lower = <float*>allocate(arrays, "lower", n * n_groups * 4 if n_groups > 1 else 0)
            state.bounds.travelled = <float*>allocate(arrays, "travelled", k * 4)
            state.bounds.group_travelled = <float*>allocate(arrays, "group_travelled", n_groups * 4)
            state.moves.counts = <int32_t*>allocate(arrays, "counts", state.moves.n_blocks * 4)
            state.moves.offsets = <uint16_t*>allocate(arrays, "offsets", n * 2)
            state.moves.previous = <int32_t*>allocate(arrays, "previous", n * 4)

    cdef int load_centres(self, const double[:, ::1] centres) except -1:
        cdef Centres* own = &self.state.centres
        cdef Py_ssize_t c, j, d = centres.shape[1]
        own.exact = &centres[0, 0]
        for c in range(own.k):
            if own.transposed:
                own.squares[c] = 0
                for j in range(d):
                    own.transposed[j * own.k + c] = centres[c, j]
                    own.squares[c] += centres[c, j] * centres[c, j]
            else:
                own.squares[c] = shift_values(&centres[c, 0], 1.0, self.state.axes, d, own.framed + c * framed_width(d))
                own.half_squares[c] = <float>(own.squares[c] * (1 - float_slack(d)) / 2)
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

    def assign(self, const double[:, ::1] centres, const double[::1] shifts, int n_threads):
        """One pass. Each centre is at most `shifts` from where it was; None forgets the bounds.

        Returns the numbers of distances screened and computed exactly.
        """
        self.load_centres(centres)
        if shifts is None:
            self.state.bounds.valid = False
        else:
            self.travel(shifts)
        self.state.n_screened = self.state.n_exact = 0
        with nogil:
            parallel_for(assign_block, &self.state, self.state.moves.n_blocks, n_threads)
        self.state.bounds.valid = self.state.bounds.n_groups > 0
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
