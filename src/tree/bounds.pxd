# Finds the bins of a histogram inside which a cut could match the best so far. Only those get sorted.
#
# Rows k - 1 and k of the cumulated table are the left sums before and after bin k. Each function sets
# s.open_lanes[k] to the lanes whose bound reaches `need`. criteria.pxd defines the symbols.

from libc.stdint cimport uint8_t
from libc.string cimport memset

from simd.vector cimport D_LANES, vd, vd_fma, vd_le, vd_load, vd_max, vd_min, vd_splat, vl, vl_bits
from tree.criteria cimport has_constraints, side_product, two_classes, x_log_x
from tree.state cimport ENTROPY, GINI, POISSON, Search, Summary


cdef inline vl corner_reaches(vd a, vd b, vd first, vd second, vd need) noexcept nogil:
    cdef vd skew = a * second - b * first
    return vd_le(need * side_product(a + b, first + second), skew * skew)


cdef inline void bound_two_classes(Search* s, Py_ssize_t n_bins, double need) noexcept nogil:
    """The gain is convex in the left sums, so it peaks where all of one class comes before the other."""
    cdef vd first = vd_splat(s.node.totals[1]), second = vd_splat(s.node.totals[2]), a, b
    cdef vd scaled = vd_splat(need * s.node.totals[0] / 2)
    cdef const double* table = s.table
    cdef uint8_t* open_lanes = s.open_lanes
    cdef vd a0 = vd_load(table + D_LANES), b0 = vd_load(table + 2 * D_LANES)
    cdef Py_ssize_t k, stride = s.node.stride
    cdef vl reached, before = corner_reaches(a0, b0, first, second, scaled), after
    cdef bint ruled = has_constraints(s)
    for k in range(1, n_bins):
        a, b = vd_load(table + k * stride + D_LANES), vd_load(table + k * stride + 2 * D_LANES)
        reached = corner_reaches(a0, b, first, second, scaled) | corner_reaches(a, b0, first, second, scaled)
        if ruled:  # the bin's own ends may be forbidden, and then can exceed the best
            after = corner_reaches(a, b, first, second, scaled)
            reached, before = reached | before | after, after
        open_lanes[k], a0, b0 = vl_bits(reached), a, b


cdef inline vd corner_loss(vd a, vd b, vd first, vd second) noexcept nogil:
    cdef vd c = first - a, d = second - b
    return x_log_x(a + b) - x_log_x(a) - x_log_x(b) + x_log_x(c + d) - x_log_x(c) - x_log_x(d)


cdef inline void bound_entropy(Search* s, Py_ssize_t n_bins, double need) noexcept nogil:
    """No row lowers a side's loss, so leaving the bin's rows out bounds it. Two classes also try corners."""
    cdef vd first = vd_splat(s.node.totals[1]), second = vd_splat(s.node.totals[2]), a0, b0, a, b, loss
    cdef vd most = vd_splat(s.node.loss - need + 1e-13 * s.node.totals[0] * s.node.n_sums)
    cdef bint ruled = has_constraints(s)
    cdef Py_ssize_t k
    cdef const double* row
    for k in range(1, n_bins):
        s.open_lanes[k] = vl_bits(vd_le(vd_load(s.left_losses + (k - 1) * D_LANES), most))
        if s.open_lanes[k] and two_classes(s):
            row = s.table + k * s.node.stride + D_LANES
            a0, b0 = vd_load(row - s.node.stride), vd_load(row - s.node.stride + D_LANES)
            a, b = vd_load(row), vd_load(row + D_LANES)
            loss = vd_min(corner_loss(a0, b, first, second), corner_loss(a, b0, first, second))
            if ruled:
                loss = vd_min(loss, corner_loss(a0, b0, first, second))
                loss = vd_min(loss, corner_loss(a, b, first, second))
            s.open_lanes[k] &= vl_bits(vd_le(loss, most))


cdef inline vd class_skew(const Summary* node, const double* before, const double* after, Py_ssize_t c,
                          double inverse) noexcept nogil:
    """The largest |S_c| within a bin: the class comes first, or last."""
    cdef vd share = vd_splat(node.totals[c] * inverse)
    cdef vd own0 = vd_load(before + c * D_LANES), own1 = vd_load(after + c * D_LANES)
    cdef vd highest = own1 - share * (vd_load(before) + own1 - own0)
    return vd_max(highest, share * (vd_load(after) - own1 + own0) - own0)


cdef inline vd output_skew(const double* before, const double* after, Py_ssize_t output) noexcept nogil:
    """The largest |S_c| within a bin: the positive deviations come first, or last."""
    cdef Py_ssize_t up = (1 + 2 * output) * D_LANES, down = up + D_LANES
    cdef vd highest = vd_load(after + up) + vd_load(before + down)
    return vd_max(highest, -(vd_load(before + up) + vd_load(after + down)))


cdef inline void bound_squares(Search* s, Py_ssize_t n_bins, double need) noexcept nogil:
    """W_L W_R is least at an end of the bin. Near the node's ends, |S_c| <= reach min(W_L, W_R) helps."""
    cdef const Summary* node = &s.node
    cdef double inverse = 1 / node.totals[0]
    cdef vd weight = vd_splat(node.totals[0]), scaled = vd_splat(need * inverse), reach = vd_splat(node.reach)
    cdef vd skew, skews, squares, left0, left1
    cdef bint classes = s.problem.n_classes
    cdef Py_ssize_t c, k, stride = node.stride, n_terms = node.n_sums if classes else node.n_sums // 2
    cdef const double* after
    for k in range(1, n_bins):
        after, skews, squares = s.table + k * stride, vd_splat(0), vd_splat(0)
        for c in range(n_terms):
            if classes:
                skew = class_skew(node, after - stride, after, c + 1, inverse)
            else:
                skew = output_skew(after - stride, after, c)
            skews, squares = skews + skew, vd_fma(skew, skew, squares)
        left0, left1 = vd_load(after - stride), vd_load(after)
        s.open_lanes[k] = vl_bits(
            vd_le(scaled * vd_min(side_product(left0, weight), side_product(left1, weight)), squares)
            & vd_le(scaled * vd_max(left0, weight - left1), skews * reach)
        )


cdef inline unsigned open_bins(Search* s, Py_ssize_t n_bins) noexcept nogil:
    """Fills s.open_lanes, and returns the lanes with any open bin. Bin 0 holds one key, and stays shut."""
    cdef double need = s.best.score - s.node.rounder * (1 + 1e-14)
    cdef int criterion = s.problem.rules.criterion
    cdef unsigned lanes = 0
    cdef Py_ssize_t k
    if criterion == POISSON or need <= 0:
        memset(s.open_lanes, 0xFF, n_bins)
    elif criterion == ENTROPY:
        bound_entropy(s, n_bins, need)
    elif criterion == GINI and two_classes(s):
        bound_two_classes(s, n_bins, need)
    else:
        bound_squares(s, n_bins, need)
    s.open_lanes[0] = 0
    for k in range(n_bins):
        lanes |= s.open_lanes[k]
    return lanes
