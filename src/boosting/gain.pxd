# The best cut of one feature's histogram, under the second-order model of the loss.
#
# Rows with gradient sum G and hessian sum H that move by v lower twice the penalised loss by
#
#     score = -v (2 G + (H + l2) v),      which is G^2 / (H + l2) at the best step, v = -G / (H + l2).
#
# A cut is worth the scores of its two sides. Monotonic constraints clip v to the node's bounds, and forbid
# cuts whose steps are in the wrong order. A feature's last bin holds its missing values.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from boosting.histogram cimport MAX_BINS, Cumulative, Sums, in_bin, plus, up_to
from simd.vector cimport (
    D_LANES, count_bits, vd, vd_lane, vd_le, vd_load, vd_lt, vd_max, vd_min, vd_select, vd_splat, vd_store,
    vl, vl_bits, vl_iota, vl_lt, vl_splat,
)


cdef enum:
    PADDED_BINS = MAX_BINS + 8  # vector loops run past the last bin
    CATEGORY_SUPPORT = 10  # rows that a category needs to be placed by its own gradients


cdef struct Limits:
    # In fixed-point units.
    double l2
    double min_count
    double min_hessian
    double category_smoothing
    bint bounded  # whether any feature is monotonic


cdef struct Search:
    const Limits* limits
    Sums total
    double lower
    double upper
    int direction  # +1 or -1 if the feature is monotonic


cdef struct Cut:
    double score
    Sums left
    int last_bin  # the last on the left, for a numeric feature


cdef inline double step(Sums sums, const Search* search) noexcept nogil:
    cdef double curvature = sums.hessian + search.limits.l2
    return min(max(-sums.gradient / curvature if curvature > 0 else 0.0, search.lower), search.upper)


cdef inline double uncut_score(const Search* search) noexcept nogil:
    cdef double v = step(search.total, search)
    return -v * (2 * search.total.gradient + (search.total.hessian + search.limits.l2) * v)


cdef inline bint beats(double score, double other) noexcept nogil:
    """Scores that differ by rounding alone are tied."""
    return score > other + 1e-12 * (other if other > 0 else -other)


cdef inline vd bounded_scores(vd g_left, vd h_left, vd g_right, vd h_right, Search search) noexcept nogil:
    cdef vd lower = vd_splat(search.lower), upper = vd_splat(search.upper), zero = vd_splat(0)
    cdef vd left = vd_min(vd_max(-g_left / h_left, lower), upper)
    cdef vd right = vd_min(vd_max(-g_right / h_right, lower), upper)
    cdef vd cost = left * (g_left + g_left + h_left * left) + right * (g_right + g_right + h_right * right)
    return vd_select(vd_le(zero, (right - left) * vd_splat(search.direction)), -cost, vd_splat(-1e300))


cdef inline double score_cuts(
    Cumulative left, Py_ssize_t n_cuts, Sums also_left, Search search, double* scores
) noexcept nogil:
    """Writes the score of each cut, and returns the highest. Forbidden cuts get -1e300."""
    cdef Limits limits = search.limits[0]
    cdef vd l2 = vd_splat(limits.l2), forbidden = vd_splat(-1e300), best = forbidden
    cdef vd g_left, h_left, n_left, g_right, h_right, score
    cdef vl allowed
    cdef double highest = -1e300
    cdef Py_ssize_t b = 0
    while b < n_cuts:
        g_left = vd_load(left.gradient + b) + vd_splat(also_left.gradient)
        h_left = vd_load(left.hessian + b) + vd_splat(also_left.hessian)
        n_left = vd_load(left.count + b) + vd_splat(also_left.count)
        g_right = vd_splat(search.total.gradient) - g_left
        h_right = vd_splat(search.total.hessian) - h_left
        allowed = (
            vl_lt(vl_iota(), vl_splat(n_cuts - b))
            & vd_le(vd_splat(limits.min_count), vd_min(n_left, vd_splat(search.total.count) - n_left))
            & vd_le(vd_splat(limits.min_hessian), vd_min(h_left, h_right))
        )
        h_left, h_right = h_left + l2, h_right + l2
        if limits.bounded:
            score = bounded_scores(g_left, h_left, g_right, h_right, search)
        else:
            score = (g_left * g_left * h_right + g_right * g_right * h_left) / (h_left * h_right)
        score = vd_select(allowed, score, forbidden)
        vd_store(scores + b, score)
        best = vd_max(score, best)
        b += D_LANES
    for b in range(D_LANES):
        highest = max(highest, vd_lane(best, b))
    return highest


cdef inline Py_ssize_t first_tied_with(double highest, const double* scores) noexcept nogil:
    cdef Py_ssize_t b = 0
    while beats(highest, scores[b]):
        b += 1
    return b


cdef inline Cut numeric_cut(Cumulative sums, int n_bins, Search search, uint8_t* goes_left) noexcept nogil:
    """The best threshold. Only the score is set unless `goes_left`, a flag per bin, is asked for."""
    cdef double scores[2][PADDED_BINS]
    cdef Sums missing = in_bin(sums, n_bins - 1), nothing = Sums(0, 0, 0)
    cdef bint missing_left = False
    cdef double score
    cdef Cut cut = Cut(score_cuts(sums, n_bins - 1, nothing, search, scores[0]), nothing, 0)
    if missing.count > 0:
        score = score_cuts(sums, n_bins - 2, missing, search, scores[1])
        if beats(score, cut.score):
            cut.score, missing_left = score, True
    if goes_left != NULL:
        cut.last_bin = first_tied_with(cut.score, scores[missing_left])
        cut.left = plus(up_to(sums, cut.last_bin), missing if missing_left else nothing)
        memset(goes_left, False, MAX_BINS)
        memset(goes_left, True, cut.last_bin + 1)
        goes_left[n_bins - 1] = missing_left
    return cut


cdef inline int order_categories(Cumulative sums, int n_bins, Search search, uint8_t* order) noexcept nogil:
    """Lists the well-supported bins by their smoothed step, and returns their number."""
    cdef double keys[PADDED_BINS]
    cdef uint8_t bins[MAX_BINS]
    cdef int b, rank, other, n = 0
    cdef int64_t bits
    cdef Sums own
    for b in range(n_bins):
        own = in_bin(sums, b)
        keys[n] = own.gradient / (own.hessian + search.limits.category_smoothing) if own.gradient else 1e-300
        memcpy(&bits, &keys[n], sizeof(double))
        bits = bits & ~<int64_t>(MAX_BINS - 1) | b  # so that no two keys are equal
        memcpy(&keys[n], &bits, sizeof(double))
        bins[n] = b
        n += own.hessian * search.total.count >= CATEGORY_SUPPORT * search.total.hessian
    for b in range(D_LANES):
        keys[n + b] = 1e300
    for b in range(n):  # for so few keys, counting the smaller ones beats a sort's mispredicted branches
        rank = 0
        for other in range((n + D_LANES - 1) // D_LANES):
            rank += count_bits(vl_bits(vd_lt(vd_load(keys + other * D_LANES), vd_splat(keys[b]))))
        order[rank] = bins[b]
    return n


cdef inline Cut categorical_cut(
    Cumulative sums, int n_bins, Search search, uint8_t* goes_left
) noexcept nogil:
    """The best run of categories from either end of their order. Rare ones stay with the longer run."""
    cdef double scores[PADDED_BINS]
    cdef double storage[3][PADDED_BINS]
    cdef uint8_t order[MAX_BINS]
    cdef Cumulative runs = Cumulative(&storage[0][0], &storage[1][0], &storage[2][0])
    cdef Cut cut = Cut(-1e300, Sums(0, 0, 0), 0)
    cdef int i, n = order_categories(sums, n_bins, search, order), half = (n + 1) // 2
    if n < 2:
        return cut
    for i in range((n - half) // 2):  # the upper half is taken from the top down
        order[half + i], order[n - 1 - i] = order[n - 1 - i], order[half + i]
    for i in range(2 * half - 1):
        cut.left = plus(in_bin(sums, order[i]), Sums(0, 0, 0) if i == half else cut.left)
        runs.gradient[i], runs.hessian[i], runs.count[i] = cut.left.gradient, cut.left.hessian, cut.left.count
    cut.score = score_cuts(runs, 2 * half - 1, Sums(0, 0, 0), search, scores)
    if goes_left != NULL:
        n = first_tied_with(cut.score, scores)
        cut.left = up_to(runs, n)
        memset(goes_left, False, MAX_BINS)
        for i in range(0 if n < half else half, n + 1):
            goes_left[order[i]] = True
    return cut
