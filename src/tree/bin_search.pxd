# One node's best cut of one binned feature: first among the edges of the bins, then in those runs of
# sorted rows, inside those bins, that could hold a better one.
# criteria.pxd defines the gain, and shallow.pyx the cells.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from boosting.histogram cimport MAX_BINS
from simd.vector cimport (
    D_LANES, prefetch, unlikely, vd, vd_abs, vd_lane, vd_le, vd_load, vd_lt, vd_max, vd_min, vd_select,
    vd_splat, vd_store, vl, vl2, vl2_load, vl2_splat, vl2_store,
)
from tree.bins cimport Feature, key_of
from tree.criteria cimport side_product
from tree.state cimport MAX_LANES
from tree.summary cimport highest_lane

cdef enum:
    RUN_ROWS = 32
    PREFETCH_RUNS = 6

cdef struct Units:  # of the fixed point, and the limits on a side
    double amount, mass, weight
    int count_shift
    bint weighted  # otherwise the count is the weight
    double min_count, min_weight

cdef struct Sums:
    int64_t amount, count, weight

cdef struct Cut:
    double score  # gain + rounder, as in the general grower
    Sums left
    int32_t feature
    bint missing_first
    Py_ssize_t place  # how many bins lie left of it or, for a coarse feature, how many rows of `order`

cdef struct Scan:  # one feature at one node
    const Feature* feature
    const Units* units
    const int64_t* cells  # entry b holds the sums over the bins before b
    const int64_t* weights  # likewise
    double* bounds  # by bin: no cut inside gains more
    double rounder
    Cut* best

cdef struct Members:  # which rows are in the node, and what each adds
    const uint8_t* tags
    uint8_t tag
    const int64_t* cells  # by row; row -1 is empty
    const int64_t* weights

cdef struct Refinement:
    const Scan* scan
    const Members* members
    int64_t count  # this and the next two are the node's
    double weight, mean
    double need  # the gain that would match the best so far

cdef struct Edges:  # the left sums at each edge, as real numbers
    double amount[MAX_BINS + MAX_LANES + 1]
    double mass[MAX_BINS + MAX_LANES + 1]
    double count[MAX_BINS + MAX_LANES + 1]
    double weight[MAX_BINS + MAX_LANES + 1]


cdef inline Sums plus(Sums a, Sums b) noexcept nogil:
    return Sums(a.amount + b.amount, a.count + b.count, a.weight + b.weight)


cdef inline Sums minus(Sums a, Sums b) noexcept nogil:
    return Sums(a.amount - b.amount, a.count - b.count, a.weight - b.weight)


cdef inline double mass_of(const Units* units, int64_t packed) noexcept nogil:
    return (packed & ((<int64_t>1 << units.count_shift) - 1)) * units.mass


cdef inline Sums before(const Scan* s, Py_ssize_t bin_) noexcept nogil:
    cdef int64_t count = s.cells[2 * bin_ + 1] >> s.units.count_shift
    return Sums(s.cells[2 * bin_], count, s.weights[2 * bin_] if s.units.weighted else count)


cdef inline Sums missing(const Scan* s) noexcept nogil:
    cdef Py_ssize_t n_bins = s.feature.n_bins
    return minus(before(s, n_bins), before(s, n_bins - s.feature.ranked.has_missing))


cdef inline void offer(const Scan* s, Sums left, bint missing_first, Py_ssize_t place) noexcept nogil:
    """Scores a cut alike whichever side is left. In a tie missing values go last, and the lower cut wins."""
    cdef Cut* best = s.best
    cdef Sums right = minus(before(s, s.feature.n_bins), left)
    cdef double weight = s.units.weight * (<double>left.weight * right.weight / (left.weight + right.weight))
    cdef double gap = (<double>left.amount / left.weight - <double>right.amount / right.weight) * (
        s.units.amount / s.units.weight
    )
    cdef double score = weight * gap * gap + s.rounder
    if score > best.score or (score == best.score and (
        place < best.place if missing_first == best.missing_first else best.missing_first
    )):
        best.score, best.left, best.missing_first, best.place = score, left, missing_first, place


cdef inline void read_edges(const Scan* s, Edges* edges) noexcept nogil:
    cdef Units units = s.units[0]
    cdef const int64_t* cells = s.cells
    cdef Py_ssize_t b, n_bins = s.feature.n_bins
    for b in range(n_bins + 1):
        edges.amount[b] = cells[2 * b] * units.amount
        edges.mass[b] = mass_of(&units, cells[2 * b + 1])
        edges.weight[b] = edges.count[b] = cells[2 * b + 1] >> units.count_shift
    for b in range(n_bins + 1 if units.weighted else 0):
        edges.weight[b] = s.weights[2 * b] * units.weight
    for b in range(n_bins + 1, n_bins + 1 + D_LANES):
        edges.amount[b], edges.mass[b] = edges.amount[n_bins], edges.mass[n_bins]
        edges.count[b], edges.weight[b] = edges.count[n_bins], edges.weight[n_bins]


cdef inline void rate_edges(const Scan* s, const Edges* edges, Sums ahead) noexcept nogil:
    """Offers the best edge. `ahead` is what goes left before any bin: the missing values, or nothing."""
    cdef Py_ssize_t k, b, n_bins = s.feature.n_bins
    cdef vd weight = vd_splat(edges.weight[n_bins]), mean = vd_splat(edges.amount[n_bins]) / weight
    cdef vd rows = vd_splat(edges.count[n_bins]), none = vd_splat(-INFINITY), top = none, left, count, skew, score
    cdef vl allowed
    cdef double scores[MAX_BINS + MAX_LANES]
    for k in range((n_bins + D_LANES - 1) // D_LANES):
        b = k * D_LANES
        left = vd_load(edges.weight + b) + vd_splat(ahead.weight * s.units.weight)
        skew = vd_load(edges.amount + b) + vd_splat(ahead.amount * s.units.amount) - mean * left
        count = vd_load(edges.count + b) + vd_splat(ahead.count)
        allowed = vd_lt(vd_splat(ahead.count), count) & vd_le(vd_splat(s.units.min_count), vd_min(count, rows - count))
        allowed &= vd_le(vd_splat(s.units.min_weight), vd_min(left, vd_abs(weight - left)))
        score = vd_select(allowed, skew * skew * weight / side_product(left, weight) + vd_splat(s.rounder), none)
        vd_store(scores + b, score)
        top = vd_max(score, top)
    cdef double highest = highest_lane(top)
    if highest > -INFINITY:
        b = 0
        while scores[b] != highest:
            b += 1
        k = b if s.feature.order == NULL else s.feature.starts[b]
        offer(s, plus(before(s, b), ahead), ahead.count > 0, k)


cdef inline vd gain_bound(vd left0, vd left1, vd amount0, vd amount1, vd mass, vd weight, vd mean) noexcept nogil:
    """For cuts among rows of this mass, which take the left weight and amount from one value to another.

    The skew rises by at most their mass, plus what taking off a negative mean adds. Seen backwards from their
    end, it falls by no more than that. W_L W_R is least at one of the ends.
    """
    cdef vd rise = mass + vd_max(-mean, vd_splat(0)) * (left1 - left0)
    cdef vd skew = rise + vd_max(amount0 - mean * left0, mean * left1 - amount1)
    return skew * skew * weight / vd_min(side_product(left0, weight), side_product(left1, weight))


cdef inline void bound_bins(const Scan* s, const Edges* edges, Sums ahead) noexcept nogil:
    cdef Py_ssize_t k, b, n_bins = s.feature.n_bins
    cdef vd weight = vd_splat(edges.weight[n_bins]), mean = vd_splat(edges.amount[n_bins]) / weight, bound
    cdef vd amount = vd_splat(ahead.amount * s.units.amount), left = vd_splat(ahead.weight * s.units.weight)
    for k in range((n_bins + D_LANES - 1) // D_LANES):
        b = k * D_LANES
        bound = gain_bound(
            left + vd_load(edges.weight + b), left + vd_load(edges.weight + b + 1),
            amount + vd_load(edges.amount + b), amount + vd_load(edges.amount + b + 1),
            vd_load(edges.mass + b + 1) - vd_load(edges.mass + b), weight, mean,
        )
        vd_store(s.bounds + b, vd_max(bound, vd_load(s.bounds + b)) if ahead.count else bound)


cdef inline void scan_edges(const Scan* s) noexcept nogil:
    cdef Edges edges
    cdef Sums ahead = Sums(0, 0, 0)
    cdef int _variant
    read_edges(s, &edges)
    for _variant in range(1 + (missing(s).count > 0)):
        rate_edges(s, &edges, ahead)
        if s.feature.order != NULL:
            bound_bins(s, &edges, ahead)
        ahead = missing(s)


cdef inline double gain_to_match(double score, double rounder) noexcept nogil:
    return score - rounder * (1 + 1e-14)


cdef inline Sums sum_rows(const Members* members, const Units* units, const uint32_t* rows, Py_ssize_t n,
                          double* mass) noexcept nogil:
    """Of those among n rows that are in the node. The others add the empty cell, which takes no branch."""
    cdef vl2 cell = vl2_splat(0)
    cdef int64_t sums[2]
    cdef int64_t weight = 0
    cdef Py_ssize_t i, at
    for i in range(n):
        at = (2 * <Py_ssize_t>rows[i] + 2) & -<Py_ssize_t>(members.tags[rows[i]] == members.tag)
        cell = cell + vl2_load(members.cells + at - 2)
        if units.weighted:
            weight += members.weights[at - 2]
    vl2_store(sums, cell)
    mass[0] = mass_of(units, sums[1])
    return Sums(sums[0], sums[1] >> units.count_shift, weight if units.weighted else sums[1] >> units.count_shift)


cdef inline bint may_win(const Refinement* r, Sums left0, Sums left1, double mass) noexcept nogil:
    cdef const Units* units = r.scan.units
    return r.need <= vd_lane(gain_bound(
        vd_splat(left0.weight * units.weight), vd_splat(left1.weight * units.weight),
        vd_splat(left0.amount * units.amount), vd_splat(left1.amount * units.amount),
        vd_splat(mass), vd_splat(r.weight), vd_splat(r.mean),
    ), 0)


cdef inline void scan_run(Refinement* r, Py_ssize_t start, Py_ssize_t end, Sums left, Sums ahead) noexcept nogil:
    """Tries the cut after each of these places. `left` sums what precedes them, `ahead` included."""
    cdef const Scan* s = r.scan
    cdef const uint32_t* order = s.feature.order
    cdef double weight, skew, unused
    cdef Py_ssize_t place
    for place in range(start, end):
        left = plus(left, sum_rows(r.members, s.units, order + place, 1, &unused))
        weight = left.weight * s.units.weight
        skew = left.amount * s.units.amount - r.mean * weight
        if (unlikely(skew * skew * r.weight >= r.need * weight * (r.weight - weight))
                and left.count > ahead.count and min(left.count, r.count - left.count) >= s.units.min_count
                and min(weight, r.weight - weight) >= s.units.min_weight
                and key_of(s.feature.ranked, order[place]) != key_of(s.feature.ranked, order[place + 1])):
            offer(s, left, ahead.count > 0, place + 1)
            r.need = max(r.need, gain_to_match(s.best.score, s.rounder))


cdef inline void scan_bin(Refinement* r, Py_ssize_t bin_) noexcept nogil:
    cdef const uint32_t* order = r.scan.feature.order
    cdef Py_ssize_t end, start = r.scan.feature.starts[bin_], last = r.scan.feature.starts[bin_ + 1] - 1
    cdef Sums run, left = before(r.scan, bin_), ahead = missing(r.scan)
    cdef double mass
    while start < last:
        end = min(start + RUN_ROWS, last)
        prefetch(order + start + PREFETCH_RUNS * RUN_ROWS)
        prefetch(order + start + PREFETCH_RUNS * RUN_ROWS + RUN_ROWS // 2)
        run = sum_rows(r.members, r.scan.units, order + start, end - start, &mass)
        if may_win(r, left, plus(left, run), mass):
            scan_run(r, start, end, left, Sums(0, 0, 0))
        if ahead.count and may_win(r, plus(left, ahead), plus(plus(left, ahead), run), mass):
            scan_run(r, start, end, plus(left, ahead), ahead)
        start, left = end, plus(left, run)


cdef inline Py_ssize_t refine(const Scan* s, const Members* members, double score) noexcept nogil:
    """Tries every cut inside the bins that could match `score`. Returns the number of rows that it read."""
    cdef const Feature* feature = s.feature
    cdef Sums total = before(s, feature.n_bins)
    cdef double weight = total.weight * s.units.weight
    cdef Refinement r = Refinement(
        s, members, total.count, weight, total.amount * s.units.amount / weight, gain_to_match(score, s.rounder)
    )
    cdef Py_ssize_t b, n_read = 0
    for b in range(feature.n_bins):
        if s.bounds[b] >= r.need and feature.mixed[b] and before(s, b + 1).count - before(s, b).count > 1:
            scan_bin(&r, b)
            n_read += feature.starts[b + 1] - feature.starts[b]
    return n_read


cdef inline uint32_t nearest_key(const Scan* s, const Members* members, Py_ssize_t place,
                                 Py_ssize_t step) noexcept nogil:
    """The first key that the node has, from a place of a Cut onwards."""
    cdef const uint32_t* order = s.feature.order
    if order == NULL:
        while before(s, place).count == before(s, place + 1).count:
            place += step
        return place
    while members.tags[order[place]] != members.tag:
        place += step
    return key_of(s.feature.ranked, order[place])
