# Rates a table of cuts, D_LANES at a time, and keeps the best.
#
# W is the node's weight, and W_L and W_R are those of the two sides. With S_c the left sum of an output's
# deviations from the node's mean (for Gini: of the indicator of class c), the gain of both the squared error
# and Gini is  W sum_c S_c^2 / (W_L W_R).

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from simd.vector cimport (
    D_LANES, lowest_bit, vd, vd_abs, vd_as_vl, vd_eq, vd_fma, vd_le, vd_load, vd_lt, vd_max, vd_min,
    vd_select, vd_splat, vd_store, vl, vl_as_vd, vl_bits, vl_splat,
)
from tree.state cimport ENTROPY, GINI, MAX_LANES, POISSON, SQUARED_ERROR, Choice, Lane, Search, Summary


cdef inline vd x_log_x(vd x) noexcept nogil:
    """x ln x, and 0 for x <= 0. With x = 2^e m and m near 1, ln m = 2 atanh((m - 1) / (m + 1))."""
    x = vd_max(x, vd_splat(1e-300))
    cdef vl biased = (vd_as_vl(x) + vl_splat(<int64_t>0x00095F619980C433LL)) & vl_splat(<int64_t>0x7FF << 52)
    cdef vd m = vl_as_vd(vd_as_vl(x) - biased + vl_splat(<int64_t>0x3FF << 52))
    cdef vd e = vl_as_vd(biased >> vl_splat(52) | vl_splat(<int64_t>0x433 << 52))
    e = e - vd_splat(4503599627370496.0 + 1023)  # 2^52, and the exponent's bias
    cdef vd z = (m - vd_splat(1)) / (m + vd_splat(1))
    cdef vd z2 = z * z
    cdef vd z4 = z2 * z2
    cdef vd even = vd_splat(2.0 / 17), odd = vd_splat(2.0 / 19)
    cdef int k
    for k in range(4):
        even = vd_fma(even, z4, vd_splat(2.0 / (13 - 4 * k)))
        odd = vd_fma(odd, z4, vd_splat(2.0 / (15 - 4 * k)))
    return x * vd_fma(e, vd_splat(0.6931471805599453), z * vd_fma(odd, z2, even))


cdef inline vd side_product(vd left, vd weight) noexcept nogil:
    """W_L W_R. The subtraction is not trusted below its rounding error."""
    return left * vd_max(weight - left, weight * vd_splat(1e-15))


cdef inline void total_weights(const Summary* node, double* table, Py_ssize_t n_cuts,
                               double n_outputs) noexcept nogil:
    """Classes: fills the weight channel from the others."""
    cdef Py_ssize_t c, k, stride = node.stride, n_sums = node.n_sums
    cdef vd left, share = vd_splat(1 / n_outputs)
    for k in range(n_cuts):
        left = vd_load(table + k * stride + D_LANES)
        for c in range(2, n_sums + 1):
            left = left + vd_load(table + k * stride + c * D_LANES)
        vd_store(table + k * stride, left * share)


cdef inline void rate_two_classes(const Summary* node, double* table, Py_ssize_t n_cuts,
                                  double* gains) noexcept nogil:
    cdef vd first = vd_splat(node.totals[1]), second = vd_splat(node.totals[2]), a, b, skew
    cdef vd weight = vd_splat(node.totals[0]), scale = vd_splat(2 / node.totals[0])
    cdef Py_ssize_t k, stride = node.stride
    for k in range(n_cuts):
        a, b = vd_load(table + k * stride + D_LANES), vd_load(table + k * stride + 2 * D_LANES)
        skew = a * second - b * first
        vd_store(table + k * stride, a + b)
        vd_store(gains + k * D_LANES, skew * skew * scale / side_product(a + b, weight))


cdef inline void rate_gini(const Summary* node, const double* table, Py_ssize_t n_cuts,
                           double* gains) noexcept nogil:
    cdef vd weight = vd_splat(node.totals[0]), inverse = vd_splat(-1 / node.totals[0])
    cdef vd left, share, skew, squares
    cdef Py_ssize_t c, k, stride = node.stride, n_sums = node.n_sums
    cdef const double* totals = node.totals
    for k in range(n_cuts):
        left, squares = vd_load(table + k * stride), vd_splat(0)
        share = left * inverse
        for c in range(1, n_sums + 1):
            skew = vd_fma(share, vd_splat(totals[c]), vd_load(table + k * stride + c * D_LANES))
            squares = squares + skew * skew
        vd_store(gains + k * D_LANES, squares * weight / side_product(left, weight))


cdef inline void rate_squared_error(const Summary* node, const double* table, Py_ssize_t n_cuts,
                                    Py_ssize_t n_outputs, double* gains) noexcept nogil:
    cdef vd weight = vd_splat(node.totals[0]), skew, squares
    cdef Py_ssize_t output, k, stride = node.stride
    cdef const double* row
    for k in range(n_cuts):
        row = table + k * stride
        skew = vd_load(row + D_LANES) + vd_load(row + 2 * D_LANES)
        squares = skew * skew
        for output in range(1, n_outputs):
            skew = vd_load(row + (1 + 2 * output) * D_LANES) + vd_load(row + (2 + 2 * output) * D_LANES)
            squares = squares + skew * skew
        vd_store(gains + k * D_LANES, squares * weight / side_product(vd_load(row), weight))


cdef inline void rate_entropy(Search* s, const double* table, Py_ssize_t n_cuts,
                              double* gains) noexcept nogil:
    cdef const Summary* node = &s.node
    cdef vd n_outputs = vd_splat(s.problem.n_outputs), part, left, right
    cdef Py_ssize_t c, k
    for k in range(n_cuts):
        part = vd_load(table + k * node.stride)
        left, right = n_outputs * x_log_x(part), n_outputs * x_log_x(vd_splat(node.totals[0]) - part)
        for c in range(1, node.n_sums + 1):
            part = vd_load(table + k * node.stride + c * D_LANES)
            left, right = left - x_log_x(part), right - x_log_x(vd_splat(node.totals[c]) - part)
        vd_store(s.left_losses + k * D_LANES, left)
        vd_store(gains + k * D_LANES, vd_splat(node.loss) - left - right)


cdef inline vd divergence(vd ratio) noexcept nogil:
    return x_log_x(ratio) - (ratio - vd_splat(1))


cdef inline void rate_poisson(const Summary* node, const double* table, Py_ssize_t n_cuts,
                              double* gains) noexcept nogil:
    """A side with r times its expected count E gains E (r ln r - r + 1). No side may count 0."""
    cdef vd share, rest, count, left, gain, one = vd_splat(1)
    cdef vl counted
    cdef Py_ssize_t output, k
    for k in range(n_cuts):
        share, gain = vd_load(table + k * node.stride) / vd_splat(node.totals[0]), vd_splat(0)
        rest = vd_max(one - share, vd_splat(1e-15))
        for output in range(node.n_sums // 2):
            count = vd_splat(node.totals[1 + 2 * output])
            left = vd_load(table + k * node.stride + (1 + 2 * output) * D_LANES) / count
            counted = vd_lt(vd_splat(1e-12), vd_min(left, one - left))
            gain = gain + count * (share * divergence(left / share) + rest * divergence((one - left) / rest))
            gain = vd_select(counted, gain, vd_splat(-INFINITY))
        vd_store(gains + k * D_LANES, gain)


cdef inline bint two_classes(const Search* s) noexcept nogil:
    return s.problem.n_classes and s.node.two_sums


cdef inline void rate(Search* s, double* table, Py_ssize_t n_cuts, double* gains) noexcept nogil:
    cdef int criterion = s.problem.rules.criterion
    if criterion == SQUARED_ERROR:
        rate_squared_error(&s.node, table, n_cuts, s.problem.n_outputs, gains)
    elif criterion == POISSON:
        rate_poisson(&s.node, table, n_cuts, gains)
    elif criterion == GINI and two_classes(s):
        rate_two_classes(&s.node, table, n_cuts, gains)
    else:
        total_weights(&s.node, table, n_cuts, s.problem.n_outputs)
        if criterion == GINI:
            rate_gini(&s.node, table, n_cuts, gains)
        else:
            rate_entropy(s, table, n_cuts, gains)


cdef inline vl keeps_order(const Search* s, const double* row, vd direction) noexcept nogil:
    """Where the two sides' values run in the lane's direction, within the node's bounds."""
    cdef const Summary* node = &s.node
    cdef Py_ssize_t c = node.positive_channel if s.problem.n_classes else 1
    cdef vd amount = vd_load(row + c * D_LANES), weight = vd_load(row)
    if not s.problem.n_classes:
        amount = amount + vd_load(row + 2 * D_LANES)
    cdef vd left = amount / weight
    cdef vd right = (vd_splat(node.totals[c]) - amount) / (vd_splat(node.totals[0]) - weight)
    cdef double slack = 1e-13 * node.reach
    cdef vd lower = vd_splat((node.task.lower - node.centre) / node.target_unit - slack)
    cdef vd upper = vd_splat((node.task.upper - node.centre) / node.target_unit + slack)
    cdef vl inside = vd_le(lower, vd_min(left, right)) & vd_le(vd_max(left, right), upper)
    return vd_eq(direction, vd_splat(0)) | (inside & vd_le((left - right) * direction, vd_splat(slack)))


cdef inline bint has_constraints(const Search* s) noexcept nogil:
    return s.problem.rules.min_leaf > 1 or s.problem.rules.min_leaf_weight > 0 or s.problem.monotonic != NULL


cdef inline void forbid(Search* s, const double* table, Py_ssize_t n_cuts, const Lane* lanes,
                        int step) noexcept nogil:
    """Strikes out the cuts that break a rule."""
    cdef const Summary* node = &s.node
    cdef double directions[MAX_LANES]
    cdef vd min_leaf = vd_splat(s.problem.rules.min_leaf), none = vd_splat(-INFINITY), part
    cdef vd min_weight = vd_splat(s.problem.rules.min_leaf_weight / node.weight_unit)
    cdef vl allowed
    cdef Py_ssize_t k
    if s.problem.monotonic != NULL:
        for k in range(D_LANES):
            directions[k] = s.problem.monotonic[lanes[k * step].feature]
    for k in range(n_cuts):
        part = vd_load(table + k * node.stride)
        allowed = vd_le(min_weight, vd_min(part, vd_abs(vd_splat(node.totals[0]) - part)))
        if s.problem.rules.min_leaf > 1:
            part = vd_load(table + (k + 1) * node.stride - D_LANES)
            allowed &= vd_le(min_leaf, vd_min(part, vd_splat(node.n) - part))
        if s.problem.monotonic != NULL:
            allowed &= keeps_order(s, table + k * node.stride, vd_load(directions))
        vd_store(s.scores + k * D_LANES, vd_select(allowed, vd_load(s.scores + k * D_LANES), none))


cdef inline void offer(Choice* best, double score, const Lane* lane, int cut) noexcept nogil:
    """Keeps the higher score, then the lower priority, then the lower cut: a total order."""
    if score > best.score or (score == best.score and (
        lane.priority < best.lane.priority or (lane.priority == best.lane.priority and cut < best.lane.cut)
    )):
        best.score, best.lane = score, lane[0]
        best.lane.cut = cut


cdef inline void choose(Search* s, const double* cuts, Py_ssize_t n_cuts, const Lane* lanes,
                        int step) noexcept nogil:
    """Offers each lane's best cut, from the gains in s.scores. A cut that leaves no row right has none."""
    cdef double tops[MAX_LANES]
    cdef double lowest[MAX_LANES]
    cdef const double* gains = s.scores
    cdef Py_ssize_t k
    cdef vd none = vd_splat(-INFINITY), rounder = vd_splat(s.node.rounder)
    cdef vd top = none, cut = vd_splat(INFINITY)
    cdef vd limit = vd_splat(lanes[0].high) if step == 0 else vd_load(s.limits)
    cdef vl usable
    for k in range(n_cuts):
        usable = vd_lt(vd_load(cuts + k * D_LANES), limit)
        top = vd_max(vd_select(usable, vd_load(gains + k * D_LANES), none), top)
    top = top + rounder
    cdef unsigned contenders = vl_bits(vd_le(vd_splat(s.best.score), top) & vd_lt(none, top))
    if not contenders:
        return
    for k in range(n_cuts):
        usable = vd_eq(vd_load(gains + k * D_LANES) + rounder, top)
        cut = vd_min(vd_select(usable, vd_load(cuts + k * D_LANES), limit), cut)
    vd_store(tops, top)
    vd_store(lowest, cut)
    cdef double highest = -INFINITY
    for k in range(D_LANES):
        highest = max(tops[k], highest)
    contenders = vl_bits(vd_eq(top, vd_splat(highest)))
    while contenders:
        k = lowest_bit(contenders)
        offer(&s.best, highest, lanes + k * step, <int>lowest[k])
        contenders &= 0 if step else contenders - 1  # lanes are filled in order of priority


cdef inline void bracket_losses(Search* s, Py_ssize_t n_cuts) noexcept nogil:
    """Entropy: adds the right loss of cut k + 1 to left_losses[k], for bounds.pxd."""
    cdef Py_ssize_t k
    for k in range((n_cuts - 1) * D_LANES):
        s.left_losses[k] += s.node.loss - s.scores[k + D_LANES] - s.left_losses[k + D_LANES]


cdef inline void consider(Search* s, double* table, const double* cuts, Py_ssize_t n_cuts, const Lane* lanes,
                          int step) noexcept nogil:
    """Rates a table and offers its best. Column k of the table belongs to lanes[k * step]."""
    rate(s, table, n_cuts, s.scores)
    if s.problem.rules.criterion == ENTROPY and step:
        bracket_losses(s, n_cuts)
    if has_constraints(s):
        forbid(s, table, n_cuts, lanes, step)
    choose(s, cuts, n_cuts, lanes, step)
