# Adds a block's weighted sums to one component's totals, in one of two ways.
#
# Across: all rows at once, one per lane, which suits few columns or weights that are mostly large.
# Along: only the rows whose weight is not negligible, one at a time.

from libc.math cimport sqrt
from libc.stdint cimport uint64_t

from distance.tile cimport round_up
from fastml._native.gaussians cimport BLOCK_ROWS, Block, TallyPlan
from mixture.density cimport GROUP, GROUP_ROWS, column
from moments.scatter cimport PITCH, add_block as add_scatter
from moments.table cimport padded
from simd.vector cimport (
    D_LANES, count_bits, lowest_bit, vd, vd_fma, vd_load, vd_lt, vd_splat, vd_store, vd_sum, vl_bits,
)

cdef extern from *:
    enum:
        BLOCK_VECTORS "(128 / D_LANES)"

cdef enum:
    WORDS = BLOCK_ROWS >> 6
    WIDEST_ACROSS = 12  # columns, for full products
    SUM_COST = 8  # of adding up a vector's lanes, in vector operations
    ROW_COST = 24  # of finding and visiting one row, likewise


cdef inline double total(const vd* sums) noexcept nogil:
    return vd_sum((sums[0] + sums[1]) + (sums[2] + sums[3]))


cdef inline double dot(const vd* left, const vd* right, Py_ssize_t n_groups) noexcept nogil:
    cdef vd sums[GROUP]
    cdef Py_ssize_t g, v
    for v in range(GROUP):
        sums[v] = vd_splat(0)
    for g in range(n_groups):
        for v in range(GROUP):
            sums[v] = vd_fma(left[g * GROUP + v], right[g * GROUP + v], sums[v])
    return total(sums)


cdef inline void add_across(
    int order, Block* block, const double* origin, const vd* weights, double* sums
) noexcept nogil:
    cdef Py_ssize_t a, b, g, v, at, d = block.d, n_groups = (block.n + GROUP_ROWS - 1) // GROUP_ROWS
    cdef vd firsts[GROUP]
    cdef vd seconds[GROUP]
    cdef vd weighted[BLOCK_VECTORS]
    cdef vd centre, y
    cdef const vd* x
    cdef vd* centred
    for a in range(d):
        x, centred, centre = column(block.columns, a, 0), column(block.work, a, 0), vd_splat(origin[a])
        for v in range(GROUP):
            firsts[v], seconds[v] = vd_splat(0), vd_splat(0)
        for g in range(n_groups):
            for v in range(GROUP):
                at = g * GROUP + v
                y = x[at] - centre
                firsts[v] = firsts[v] + weights[at] * y
                seconds[v] = vd_fma(weights[at] * y, y, seconds[v])
                if order == 2:
                    weighted[at], centred[at] = weights[at] * y, y
        sums[a] += total(firsts)
        if order == 1:
            sums[d + a] += total(seconds)
        elif order == 2:
            sums[d + a * padded(d) + a] += total(seconds)
            for b in range(a):
                sums[d + b * padded(d) + a] += dot(weighted, column(block.work, b, 0), n_groups)


cdef inline void add_row(
    int order, const double* x, const double* origin, double weight, Py_ssize_t d, double* sums, double* scaled
) noexcept nogil:
    """For order 2, the products are left to the caller: `scaled` gets sqrt(weight) (x - origin), in strips."""
    cdef Py_ssize_t step, j, whole = d // D_LANES
    cdef double root = sqrt(weight) if order == 2 else 0, gap
    cdef vd y, weighted
    for step in range(whole):
        j = step * D_LANES
        y = vd_load(x + j) - vd_load(origin + j)
        weighted = vd_splat(weight) * y
        vd_store(sums + j, vd_load(sums + j) + weighted)
        if order == 1:
            vd_store(sums + d + j, vd_fma(weighted, y, vd_load(sums + d + j)))
        elif order == 2:
            vd_store(scaled + step * PITCH, vd_splat(root) * y)
    if order == 2 and d % D_LANES:
        vd_store(scaled + whole * PITCH, vd_splat(0))
    for step in range(D_LANES - 1):
        j = whole * D_LANES + step
        if j < d:
            gap = x[j] - origin[j]
            sums[j] += weight * gap
            if order == 1:
                sums[d + j] += weight * gap * gap
            elif order == 2:
                scaled[whole * PITCH + step] = root * gap


cdef inline void add_along(
    int order, Block* block, const double* origin, const double* weights, const uint64_t* kept, double* totals
) noexcept nogil:
    cdef Py_ssize_t word, i, n_kept = 0, d = block.d
    cdef double weight = 0
    cdef uint64_t bits
    for word in range(WORDS):
        bits = kept[word]
        while bits:
            i, bits = word * 64 + lowest_bit(bits), bits & (bits - 1)
            add_row(order, block.rows + i * d, origin, weights[i], d, totals + 1, block.work + n_kept * D_LANES)
            weight += weights[i]
            n_kept += 1
    totals[0] += weight
    if order == 2:
        add_scatter(block.work, n_kept, totals + 1 + d, padded(d))


cdef inline bint across_is_cheaper(int order, Py_ssize_t d, Py_ssize_t n_vectors, Py_ssize_t n_kept) noexcept nogil:
    cdef Py_ssize_t across = 2 * d * (n_vectors + SUM_COST), along = ROW_COST + 4 * d // D_LANES + 4 * (d % D_LANES)
    if order == 2:
        across += d * (d + 3) // 2 * (2 * n_vectors + SUM_COST)
        along += padded(d) * (padded(d) + D_LANES) // (2 * D_LANES)
    return (order < 2 or d <= WIDEST_ACROSS) and across < along * n_kept


cdef inline void add_component(
    const TallyPlan* plan, Block* block, const double* origin, double* weights, double negligible, double* totals
) noexcept nogil:
    cdef Py_ssize_t i, v, word, n_kept = 0, n_vectors = round_up(block.n, GROUP_ROWS) // D_LANES
    cdef const vd* vectors = <vd*>weights
    cdef uint64_t kept[WORDS]
    cdef uint64_t bits
    cdef vd weight = vd_splat(0)
    for i in range(block.n, BLOCK_ROWS):
        weights[i] = 0
    for word in range(WORDS):
        bits = 0
        for v in range(64 // D_LANES):
            bits |= <uint64_t>vl_bits(vd_lt(vd_splat(negligible), vectors[word * (64 // D_LANES) + v])) << v * D_LANES
        kept[word] = bits
        n_kept += count_bits(bits)
    if across_is_cheaper(plan.order, plan.d, n_vectors, n_kept):
        for v in range(n_vectors):
            weight = weight + vectors[v]
        totals[0] += vd_sum(weight)
        add_across(plan.order, block, origin, vectors, totals + 1)
    elif n_kept:
        add_along(plan.order, block, origin, weights, kept, totals)
