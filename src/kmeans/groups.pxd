# Assigns one row by scoring only the groups of centres whose lower bounds have failed.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from fastml._native.assign cimport Bounds, Centres
from kmeans.panel cimport load_row
from kmeans.scoring cimport (
    FAR, ROUNDING, Block, lower_roots, lower_squares, record, rounded_up, settle, upper_squares,
)
from simd.vector cimport (
    F_LANES, count_bits, lowest_bit, vf, vf_fma, vf_lane, vf_load, vf_lt, vf_splat, vf_sqrt, vf_store, vf_sum, vi,
    vi_bits, vi_dot2, vi_load, vi_splat, vi_sum,
)

cdef enum:
    RESCAN_SHARE = 4  # a row takes the tile if more than 1 / 4 of the centres need scoring
    TOGETHER = 4  # centres scored in one pass over the row


cdef inline void score_centres(
    const Block* block, float step, const int32_t* chosen, int count, float* scores
) noexcept nogil:
    cdef const Centres* centres = &block.state.centres
    cdef const float* framed[TOGETHER]
    cdef vf floats[TOGETHER]
    cdef vi shorts[TOGETHER]
    cdef Py_ssize_t c, j = 0
    for c in range(count):
        framed[c], floats[c], shorts[c] = centres.framed + chosen[c] * centres.stride, vf_splat(0), vi_splat(0)
    if centres.steps:
        while j < centres.n_words:
            for c in range(count):
                shorts[c] = vi_dot2(shorts[c], vi_load(<int32_t*>block.row + j), vi_load(<int32_t*>framed[c] + j))
            j += F_LANES
        for c in range(count):
            scores[c] = centres.half_squares[chosen[c]] - <float>vi_sum(shorts[c]) * centres.steps[chosen[c]] * step
    else:
        while j < centres.n_words:
            for c in range(count):
                floats[c] = vf_fma(vf_load(block.row + j), vf_load(framed[c] + j), floats[c])
            j += F_LANES
        for c in range(count):
            scores[c] = centres.half_squares[chosen[c]] - vf_sum(floats[c])


cdef inline unsigned failing_lanes(const Bounds* bounds, Py_ssize_t row, Py_ssize_t g, float upper) noexcept nogil:
    cdef vf reach = vf_load(bounds.group_travelled + g) + vf_splat(upper)
    return vi_bits(~vf_lt(reach, vf_load(bounds.lower + row * bounds.n_groups + g)))


cdef inline Py_ssize_t count_failing(const Bounds* bounds, Py_ssize_t row, float upper) noexcept nogil:
    cdef Py_ssize_t g, count = 0
    for g in range(bounds.n_groups // F_LANES):
        count += count_bits(failing_lanes(bounds, row, g * F_LANES, upper))
    return count


cdef inline bint needs_tile(const Block* block, Py_ssize_t n_failing) noexcept nogil:
    return n_failing * RESCAN_SHARE > min(block.state.bounds.n_groups, block.state.centres.k)


cdef inline Py_ssize_t list_failing(Block* block, Py_ssize_t row, float upper) noexcept nogil:
    """Lists the centres of the failing groups after the row's own, and clears those groups' bounds."""
    cdef Bounds bounds = block.state.bounds
    cdef int32_t* centres = block.candidates
    cdef int32_t* groups = block.groups
    cdef Py_ssize_t i, g, first = 0, count = 1, k = block.state.centres.k
    cdef int32_t own = centres[0]
    cdef unsigned long long lanes
    while first < bounds.n_groups:
        lanes = 0
        for g in range(min(64, bounds.n_groups - first) // F_LANES):
            lanes |= <unsigned long long>failing_lanes(&bounds, row, first + g * F_LANES, upper) << (g * F_LANES)
        while lanes:
            g, lanes = first + lowest_bit(lanes), lanes & (lanes - 1)
            bounds.lower[row * bounds.n_groups + g], i = FAR, g
            while i < k:
                centres[count], groups[count] = i, g
                count, i = count + (i != own), i + bounds.n_groups
        first += 64
    groups[0] = own % bounds.n_groups
    for i in range(TOGETHER):
        centres[count + i] = own
    return count


cdef inline float ceiling_of(const Block* block, float score, float square, int32_t centre) noexcept nogil:
    cdef vf centre_square = vf_splat(<float>block.state.centres.squares[centre])
    return vf_lane(upper_squares(vf_splat(score), vf_splat(square), centre_square, block.slack), 0)


cdef inline float root(float square) noexcept nogil:
    return vf_lane(vf_sqrt(vf_splat(square)), 0)


cdef inline bint revise_row(Block* block, Py_ssize_t row) noexcept nogil:
    """Returns False, having changed nothing, if the tile would be cheaper."""
    cdef Bounds bounds = block.state.bounds
    cdef float* lowers = bounds.lower + row * bounds.n_groups
    cdef float* scores = block.scores
    cdef int32_t* centres = block.candidates
    cdef float step = 0, square = <float>load_row(block, row, &step), upper, least, second = INFINITY
    cdef vf floors
    cdef Py_ssize_t i, g, count, best = 0
    cdef int32_t label = block.state.labels[row]
    centres[0] = label
    score_centres(block, step, centres, 1, scores)
    upper, least = rounded_up(root(ceiling_of(block, scores[0], square, label))), scores[0]
    if needs_tile(block, count_failing(&bounds, row, upper)):
        return False
    count = list_failing(block, row, upper)
    block.n_screened += count
    for i in range((count + TOGETHER - 2) // TOGETHER):
        score_centres(block, step, centres + 1 + i * TOGETHER, TOGETHER, scores + 1 + i * TOGETHER)
    for i in range(1, count):
        best = i if scores[i] < least else best
        second, least = min(second, max(scores[i], least)), min(least, scores[i])
    label, upper = centres[best], ceiling_of(block, least, square, centres[best])
    if upper < vf_lane(lower_squares(vf_splat(second), vf_splat(square), block.slack), 0):
        record(block, row, label, root(upper), 0)
    else:
        label = settle(block, row, square, scores, 1, centres, count, upper)
    for i in range((count + F_LANES - 1) // F_LANES):
        floors = lower_squares(vf_load(scores + i * F_LANES), vf_splat(square), block.slack)
        vf_store(scores + i * F_LANES, lower_roots(floors))
    for i in range(count):
        g = block.groups[i]
        if centres[i] != label:
            lowers[g] = min(lowers[g], (scores[i] + bounds.group_travelled[g]) * (1 - 2 * ROUNDING))
    return True
