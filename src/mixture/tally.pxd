# Adds a block's weighted sums to one component's totals, in one of two ways.
#
# Across: all rows at once, one per lane, which suits few columns or weights that are mostly large.
# Along: only the rows whose weight is not negligible, one at a time.

from libc.stdint cimport uint64_t

from distance.tile cimport round_up
from fastml._native.gaussians cimport BLOCK_ROWS, Block, TallyPlan
from mixture.density cimport COLUMN_STRIDE, GROUP, GROUP_ROWS, column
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


cdef inline Py_ssize_t triangle_stride(Py_ssize_t d) noexcept nogil:
    return round_up(d, 2 * D_LANES)


cdef inline Py_ssize_t tally_work(Py_ssize_t d) noexcept nogil:
    """How many doubles of Block.work it needs."""
    return 2 * COLUMN_STRIDE * triangle_stride(d)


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
            sums[d + a * triangle_stride(d) + a] += total(seconds)
            for b in range(a):
                sums[d + b * triangle_stride(d) + a] += dot(weighted, column(block.work, b, 0), n_groups)


cdef inline void add_triangle(
    const double* left, const double* right, Py_ssize_t n, Py_ssize_t d, double* triangle
) noexcept nogil:
    cdef vd sums[8]
    cdef Py_ssize_t a, b = 0, i, r, v, stride = triangle_stride(d)
    while b < d:
        for a in range(0, min(d, b + 2 * D_LANES), 4):
            for r in range(4):
                for v in range(2):
                    sums[2 * r + v] = vd_load(triangle + (a + r) * stride + b + v * D_LANES)
            for i in range(n):
                for r in range(4):
                    for v in range(2):
                        sums[2 * r + v] = vd_fma(
                            vd_splat(left[i * stride + a + r]),
                            vd_load(right + i * stride + b + v * D_LANES),
                            sums[2 * r + v],
                        )
            for r in range(4):
                for v in range(2):
                    vd_store(triangle + (a + r) * stride + b + v * D_LANES, sums[2 * r + v])
        b += 2 * D_LANES


cdef inline void add_row(
    int order, const double* x, const double* origin, double weight, Py_ssize_t d, double* sums, double* centred,
    double* weighted,
) noexcept nogil:
    """For order 2, the row's products are left to the caller, with their factors in `centred` and `weighted`."""
    cdef Py_ssize_t step, j, whole = d // D_LANES
    cdef vd y, wy
    for step in range(whole):
        j = step * D_LANES
        y = vd_load(x + j) - vd_load(origin + j)
        wy = vd_splat(weight) * y
        vd_store(sums + j, vd_load(sums + j) + wy)
        if order == 1:
            vd_store(sums + d + j, vd_fma(wy, y, vd_load(sums + d + j)))
        elif order == 2:
            vd_store(centred + j, y)
            vd_store(weighted + j, wy)
    for step in range(D_LANES - 1):
        j = whole * D_LANES + step
        if j < d:
            centred[j] = x[j] - origin[j]
            weighted[j] = weight * centred[j]
            sums[j] += weighted[j]
            if order == 1:
                sums[d + j] += weighted[j] * centred[j]


cdef inline void add_along(
    int order, Block* block, const double* origin, const double* weights, const uint64_t* kept, double* totals
) noexcept nogil:
    cdef Py_ssize_t word, i, v, n_kept = 0, d = block.d, stride = triangle_stride(d) if order == 2 else 0
    cdef double* centred = block.work
    cdef double* weighted = block.work + COLUMN_STRIDE * triangle_stride(d)
    cdef double weight = 0
    cdef uint64_t bits
    for word in range(WORDS):
        bits = kept[word]
        while bits:
            i, bits = word * 64 + lowest_bit(bits), bits & (bits - 1)
            if order == 2:  # stale padding could hold subnormals, which are slow
                for v in range(1, 3):
                    vd_store(centred + (n_kept + 1) * stride - v * D_LANES, vd_splat(0))
                    vd_store(weighted + (n_kept + 1) * stride - v * D_LANES, vd_splat(0))
            add_row(
                order, block.rows + i * d, origin, weights[i], d, totals + 1, centred + n_kept * stride,
                weighted + n_kept * stride,
            )
            weight += weights[i]
            n_kept += 1
    totals[0] += weight
    if order == 2:
        add_triangle(weighted, centred, n_kept, d, totals + 1 + d)


cdef inline bint across_is_cheaper(int order, Py_ssize_t d, Py_ssize_t n_vectors, Py_ssize_t n_kept) noexcept nogil:
    cdef Py_ssize_t across = 2 * d * (n_vectors + SUM_COST), along = ROW_COST + 4 * d // D_LANES + 4 * (d % D_LANES)
    if order == 2:
        across += d * (d + 3) // 2 * (2 * n_vectors + SUM_COST)
        along += (d + 4) * triangle_stride(d) * 3 // (4 * D_LANES)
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
