# Assigns a panel of rows against all centres, one row in each lane of the register tile.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint16_t

from distance.exact cimport prefetch_row
from distance.screen cimport WILD, to_frame
from distance.tile cimport F_PANEL, PRODUCTS, SHORT_PRODUCTS, TILE_SIZE, strided_tile
from fastml._native.assign cimport Assignment, Bounds, Centres
from kmeans.scoring cimport (
    ROUNDING, Block, framed_width, lower_roots, lower_squares, record, settle, to_shorts, upper_squares,
)
from simd.vector cimport (
    D_LANES, F_LANES, TILE_ROWS, TILE_VECTORS, real, vd, vd_fma, vd_load, vd_lt, vd_splat, vd_store_floats, vf,
    vf_load, vf_lt, vf_max, vf_min, vf_splat, vf_sqrt, vf_store, vi, vi_select, vi_splat, vi_store,
    vl_bits,
)

cdef enum:
    NARROW = 24  # below so many columns, rows are gathered first and framed side by side
    AHEAD = 2  # rows to prefetch

# What is known of each lane's row.
cdef struct Lanes:
    float squares[F_PANEL]
    float steps[F_PANEL]
    float bests[F_PANEL]
    float seconds[F_PANEL]
    int32_t labels[F_PANEL]


cdef inline bint pack_narrow(
    Block* block, const real* X, const uint16_t* offsets, Py_ssize_t count, Lanes* lanes
) noexcept nogil:
    """Returns False if a row is wild."""
    cdef Py_ssize_t lane, j, v, d = block.state.rows.d
    cdef const double* origin = block.state.axes.origin
    cdef double* gathered = block.gathered
    cdef float* panel = block.panel
    cdef const real* rows[F_PANEL]
    cdef vd squares[2 * TILE_VECTORS]
    cdef vd value, unit = vd_splat(block.state.axes.unit)
    cdef unsigned wild = 0
    for lane in range(F_PANEL):
        rows[lane] = X + (block.first + offsets[min(lane, count - 1)]) * d
    for j in range(d):
        for lane in range(F_PANEL):
            gathered[j * F_PANEL + lane] = rows[lane][j]
    for v in range(2 * TILE_VECTORS):
        squares[v] = vd_splat(0)
    for j in range(d):
        for v in range(2 * TILE_VECTORS):
            value = (vd_load(gathered + j * F_PANEL + v * D_LANES) - vd_splat(origin[j])) * unit
            squares[v] = vd_fma(value, value, squares[v])
            vd_store_floats(panel + j * F_PANEL + v * D_LANES, value)
    for v in range(2 * TILE_VECTORS):
        wild |= vl_bits(~vd_lt(squares[v], vd_splat(WILD)))
        vd_store_floats(&lanes.squares[v * D_LANES], squares[v])
    return not wild


cdef inline double load_row(Block* block, Py_ssize_t row, float* step) noexcept nogil:
    """Puts a row into block.row as the centres are held, and returns its square."""
    cdef Assignment* state = block.state
    cdef double square = to_frame(state.rows, row, state.axes, block.row)
    if state.centres.steps:
        step[0] = to_shorts(block.row, framed_width(state.rows.d), square)
    return square


cdef inline void pack_panel(
    Block* block, const uint16_t* offsets, Py_ssize_t count, Py_ssize_t n_waiting, Lanes* lanes
) noexcept nogil:
    cdef Assignment* state = block.state
    cdef Py_ssize_t lane, j, n_words = state.centres.n_words
    cdef const int32_t* words = <int32_t*>block.row
    cdef int32_t* panel = <int32_t*>block.panel
    if state.rows.d < NARROW and not state.rows.scale and not state.centres.steps:
        if (pack_narrow(block, <const float*>state.rows.values, offsets, count, lanes) if state.rows.single
                else pack_narrow(block, <const double*>state.rows.values, offsets, count, lanes)):
            return
    for lane in range(F_PANEL):
        prefetch_row(state.rows, block.first + offsets[min(lane + AHEAD, n_waiting - 1)])
        lanes.squares[lane] = <float>load_row(block, block.first + offsets[min(lane, count - 1)], &lanes.steps[lane])
        for j in range(n_words):
            panel[j * F_PANEL + lane] = words[j]


cdef inline void dot_tile(const Block* block, Py_ssize_t first, const Lanes* lanes, vf* dots) noexcept nogil:
    cdef const Centres* centres = &block.state.centres
    cdef const float* framed = centres.framed + first * centres.stride
    cdef Py_ssize_t r, v
    if not centres.steps:
        strided_tile(framed, centres.stride, block.panel, centres.n_words, PRODUCTS, dots)
        return
    strided_tile(framed, centres.stride, block.panel, centres.n_words, SHORT_PRODUCTS, dots)
    for r in range(TILE_ROWS):
        for v in range(TILE_VECTORS):
            dots[r * TILE_VECTORS + v] *= vf_splat(centres.steps[first + r]) * vf_load(&lanes.steps[v * F_LANES])


cdef inline void score_panel(Block* block, Lanes* lanes) noexcept nogil:
    """Scores every centre, and finds each lane's two best."""
    cdef const float* half_squares = block.state.centres.half_squares
    cdef float* scores = block.scores
    cdef Py_ssize_t r, v, c = 0, k = block.state.centres.k
    cdef vf dots[TILE_SIZE]
    cdef vf best[TILE_VECTORS]
    cdef vf second[TILE_VECTORS]
    cdef vi label[TILE_VECTORS]
    cdef vi centre = vi_splat(0)
    cdef vf score
    for v in range(TILE_VECTORS):
        best[v], second[v], label[v] = vf_splat(INFINITY), vf_splat(INFINITY), vi_splat(0)
    while c < k:
        dot_tile(block, c, lanes, dots)
        for r in range(TILE_ROWS):
            for v in range(TILE_VECTORS):
                score = vf_splat(half_squares[c + r]) - dots[r * TILE_VECTORS + v]
                vf_store(scores + (c + r) * F_PANEL + v * F_LANES, score)
                label[v] = vi_select(vf_lt(score, best[v]), centre, label[v])
                second[v] = vf_min(second[v], vf_max(best[v], score))
                best[v] = vf_min(best[v], score)
            centre = centre + vi_splat(1)
        c += TILE_ROWS
    for v in range(TILE_VECTORS):
        vf_store(&lanes.bests[v * F_LANES], best[v])
        vf_store(&lanes.seconds[v * F_LANES], second[v])
        vi_store(&lanes.labels[v * F_LANES], label[v])


cdef inline void keep_group_bounds(
    Block* block, const uint16_t* offsets, Py_ssize_t count, Lanes* lanes
) noexcept nogil:
    """Each group's lower bound, from the scores of its centres other than the row's own."""
    cdef Bounds bounds = block.state.bounds
    cdef float* scores = block.scores
    cdef float* lower
    cdef Py_ssize_t g, c, v, lane, k = block.state.centres.k
    cdef vf least
    for lane in range(count):
        scores[lanes.labels[lane] * F_PANEL + lane] = INFINITY
    for g in range(bounds.n_groups):
        for v in range(TILE_VECTORS):
            least, c = vf_splat(INFINITY), g
            while c < k:
                least, c = vf_min(vf_load(scores + c * F_PANEL + v * F_LANES), least), c + bounds.n_groups
            least = lower_roots(lower_squares(least, vf_load(&lanes.squares[v * F_LANES]), block.slack))
            least = (least + vf_splat(bounds.group_travelled[g])) * vf_splat(1 - 2 * ROUNDING)
            vf_store(scores + g * F_PANEL + v * F_LANES, least)
    for lane in range(count):
        lower = bounds.lower + (block.first + offsets[lane]) * bounds.n_groups
        for g in range(bounds.n_groups):
            lower[g] = scores[g * F_PANEL + lane]


cdef inline void assign_panel(Block* block, const uint16_t* offsets, Py_ssize_t n_waiting) noexcept nogil:
    """Takes the first F_PANEL of the waiting rows."""
    cdef Assignment* state = block.state
    cdef Py_ssize_t lane, v, row, k = state.centres.k, count = min(<Py_ssize_t>F_PANEL, n_waiting)
    cdef Lanes lanes
    cdef float ceilings[F_PANEL]
    cdef float uppers[F_PANEL]
    cdef float lowers[F_PANEL]
    cdef vf squares, ceiling
    pack_panel(block, offsets, count, n_waiting, &lanes)
    score_panel(block, &lanes)
    block.n_screened += count * k
    for lane in range(F_PANEL):
        ceilings[lane] = <float>state.centres.squares[lanes.labels[lane]]
    for v in range(TILE_VECTORS):
        lane = v * F_LANES
        squares = vf_load(&lanes.squares[lane])
        ceiling = upper_squares(vf_load(&lanes.bests[lane]), squares, vf_load(ceilings + lane), block.slack)
        vf_store(ceilings + lane, ceiling)
        vf_store(uppers + lane, vf_sqrt(ceiling))
        vf_store(lowers + lane, lower_roots(lower_squares(vf_load(&lanes.seconds[lane]), squares, block.slack)))
    for lane in range(count):
        row = block.first + offsets[lane]
        if uppers[lane] < lowers[lane]:
            record(block, row, lanes.labels[lane], uppers[lane], lowers[lane])
        else:
            lanes.labels[lane] = settle(
                block, row, lanes.squares[lane], block.scores + lane, F_PANEL, NULL, k, ceilings[lane]
            )
    if state.bounds.n_groups > 1:
        keep_group_bounds(block, offsets, count, &lanes)
