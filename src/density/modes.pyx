"""Mean shift under a flat window: a seed moves to the mean of the rows whose squared distance is within `limit`.

It stops once a move is at most a thousandth of the bandwidth. Cells that lie wholly inside the window are
added from their moments, so only the leaves on its rim are measured. Rows and corners go through the same
fold, whose rounding is monotonic: the window holds exactly the rows that exact.pxd would put in it.
"""

from libc.stdint cimport int32_t, uint8_t

from distance.cells cimport Cells, find_corners, first_lanes, lows_at, moments_at, node_at, view_cells
from distance.fold cimport GROUP, GROUP_VECTORS, fold_squares, lanes_within, store_group
from distance.kd_layout cimport FAN, FIRST, INNER, SIZE
from fastml._native.pool cimport checkpoint, parallel_for
from runtime.arrays cimport address
from runtime.atomic cimport fetch_add
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport (
    D_LANES, count_bits, lowest_bit, vd, vd_fma, vd_le, vd_load, vd_select, vd_splat, vd_sum, vl, vl_bits, vl_iota,
    vl_lt, vl_splat,
)

cdef enum:
    BLOCK = 4  # seeds
    VALUES_PER_CHECKPOINT = 1 << 20

cdef double SETTLED = 1e-6  # a squared move, as a share of `limit`

cdef struct Window:
    const Cells* cells
    double limit
    const double* centre
    double* corners  # 2 x d x FAN
    vd* offsets  # per column, in lanes: the sum of x - centre
    Py_ssize_t count
    Py_ssize_t n_measured

cdef struct Job:
    Cells cells
    double limit
    Py_ssize_t max_iter
    double* seeds
    Py_ssize_t n_seeds
    Py_ssize_t* counts
    Py_ssize_t* n_moves
    Py_ssize_t n_measured


cdef int open_window(Window* window, const Cells* cells, double limit, Scratch* scratch) except -1 nogil:
    window.cells, window.limit, window.n_measured = cells, limit, 0
    window.corners = <double*>take(scratch, (2 * FAN + D_LANES) * cells.d * sizeof(double))
    window.offsets = <vd*>(window.corners + 2 * FAN * cells.d)
    return 0


cdef inline unsigned within(
    const Window* window, const double* columns, Py_ssize_t stride, Py_ssize_t count
) noexcept nogil:
    """A bit for each of the first `count` of a group's points that lies in the window."""
    cdef vd vectors[GROUP_VECTORS]
    cdef double values[GROUP]
    fold_squares(window.centre, columns, stride, window.cells.d, vectors)
    store_group(vectors, values)
    return lanes_within(values, window.limit, count)


cdef inline unsigned touched_children(const Window* window, Py_ssize_t index, unsigned* whole) noexcept nogil:
    """A bit for each child that may reach into the window, and in `whole` for each that lies within it."""
    cdef double* farthest = window.corners + window.cells.d * FAN
    cdef unsigned occupied = find_corners(window.cells, index, window.centre, window.corners, farthest)
    whole[0] = occupied & within(window, farthest, FAN, FAN)
    return occupied & within(window, window.corners, FAN, FAN)


cdef inline void add_cells(Window* window, Py_ssize_t index, unsigned chosen) noexcept nogil:
    cdef const double* moments = moments_at(window.cells, index)
    cdef const double* lows = lows_at(window.cells, index)
    cdef Py_ssize_t j, v, at, d = window.cells.d
    cdef vd counts, offset, zero = vd_splat(0)
    cdef vl mask
    for v in range(GROUP_VECTORS):
        mask = vl_lt(vl_splat(0), (vl_splat(chosen >> (v * D_LANES)) >> vl_iota()) & vl_splat(1))
        counts = vd_select(mask, vd_load(moments + d * FAN + v * D_LANES), zero)
        window.count += <Py_ssize_t>vd_sum(counts)
        for j in range(d):
            at = j * FAN + v * D_LANES
            offset = vd_fma(counts, vd_load(lows + at) - vd_splat(window.centre[j]), vd_load(moments + at))
            window.offsets[j] = window.offsets[j] + vd_select(mask, offset, zero)


cdef inline void add_group(Window* window, const double* columns, Py_ssize_t stride, Py_ssize_t count) noexcept nogil:
    cdef vd squares[GROUP_VECTORS]
    cdef vl masks[GROUP_VECTORS]
    cdef vd total, gap
    cdef Py_ssize_t j, v
    cdef unsigned inside = 0
    fold_squares(window.centre, columns, stride, window.cells.d, squares)
    for v in range(GROUP_VECTORS):
        masks[v] = vd_le(squares[v], vd_splat(window.limit)) & first_lanes(count - v * D_LANES)
        inside |= vl_bits(masks[v]) << (v * D_LANES)
    window.count += count_bits(inside)
    for j in range(window.cells.d if inside else 0):
        total = vd_splat(0)
        for v in range(GROUP_VECTORS):
            gap = vd_load(columns + j * stride + v * D_LANES) - vd_splat(window.centre[j])
            total = total + vd_select(masks[v], gap, vd_splat(0))
        window.offsets[j] = window.offsets[j] + total


cdef void gather(Window* window, Py_ssize_t index) noexcept nogil:
    cdef const int32_t* node = node_at(window.cells, index)
    cdef const double* leaf
    cdef unsigned whole, rim = touched_children(window, index, &whole)
    cdef Py_ssize_t child, group, size
    if whole:
        add_cells(window, index, whole)
    rim &= ~whole
    window.n_measured += 2 * FAN
    while rim:
        child = lowest_bit(rim)
        rim &= rim - 1
        if node[INNER + child]:
            gather(window, node[INNER + child])
            continue
        leaf, size = window.cells.leaves + node[FIRST + child] * window.cells.d, node[SIZE + child]
        for group in range((size + GROUP - 1) // GROUP):
            add_group(window, leaf + group * GROUP, size, size - group * GROUP)
        window.n_measured += size


cdef bint shift(Window* window, double* seed) noexcept nogil:
    """Moves the seed once. Returns whether it has come to rest."""
    cdef double before, moved = 0
    cdef Py_ssize_t j
    window.centre, window.count = seed, 0
    for j in range(window.cells.d):
        window.offsets[j] = vd_splat(0)
    gather(window, 0)
    for j in range(window.cells.d if window.count else 0):
        before = seed[j]
        seed[j] += vd_sum(window.offsets[j]) / window.count
        moved += (seed[j] - before) * (seed[j] - before)
    return moved <= SETTLED * window.limit


cdef int climb_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef Py_ssize_t i, n_moves, checked = 0
    cdef Window window
    open_window(&window, &job.cells, job.limit, &scratch)
    try:
        for i in range(block * BLOCK, min((block + 1) * BLOCK, job.n_seeds)):
            n_moves = 0
            while n_moves <= job.max_iter and not shift(&window, job.seeds + i * job.cells.d):
                n_moves += 1
                if (window.n_measured - checked) * job.cells.d > VALUES_PER_CHECKPOINT:
                    checked = window.n_measured
                    checkpoint()
            job.counts[i], job.n_moves[i] = window.count, n_moves
    finally:
        release(&scratch)
    fetch_add(&job.n_measured, window.n_measured)
    return 0


def climb(tree, double limit, Py_ssize_t max_iter, seeds, counts, n_moves, int n_threads):
    """Moves the float64 seeds in place, up to max_iter + 1 times. Returns the number of rows and corners measured.

    Writes how many rows each last window held, and how many moves came before the one that settled the seed.
    """
    cdef Job job
    view_cells(tree, &job.cells)
    job.limit, job.max_iter, job.n_seeds, job.n_measured = limit, max_iter, len(seeds), 0
    job.seeds, job.counts = <double*>address(seeds), <Py_ssize_t*>address(counts)
    job.n_moves = <Py_ssize_t*>address(n_moves)
    with nogil:
        parallel_for(climb_block, &job, (job.n_seeds + BLOCK - 1) // BLOCK, n_threads)
    return job.n_measured


cdef void strike(const Window* window, Py_ssize_t index, uint8_t* kept) noexcept nogil:
    cdef const Cells* cells = window.cells
    cdef const int32_t* node = node_at(cells, index)
    cdef unsigned lanes, whole, touched = touched_children(window, index, &whole)
    cdef Py_ssize_t child, first, size, group
    while touched:
        child = lowest_bit(touched)
        touched &= touched - 1
        first, size = node[FIRST + child], node[SIZE + child]
        if node[INNER + child]:
            strike(window, node[INNER + child], kept)
            continue
        for group in range((size + GROUP - 1) // GROUP):
            lanes = within(window, cells.leaves + first * cells.d + group * GROUP, size, size - group * GROUP)
            while lanes:
                kept[cells.order[first + group * GROUP + lowest_bit(lanes)]] = False
                lanes &= lanes - 1


def thin(tree, double limit, modes, flags):
    """Goes through the tree's rows, `modes`, in order. One whose flag is set clears all others in its window."""
    cdef const double* rows = <double*>address(modes)
    cdef uint8_t* kept = <uint8_t*>address(flags)
    cdef Scratch scratch = Scratch(NULL)
    cdef Cells cells
    cdef Window window
    cdef Py_ssize_t i
    view_cells(tree, &cells)
    open_window(&window, &cells, limit, &scratch)
    try:
        with nogil:
            for i in range(cells.n):
                if kept[i]:
                    window.centre = rows + i * cells.d
                    strike(&window, 0, kept)
                    kept[i] = True
                    checkpoint()
    finally:
        release(&scratch)
