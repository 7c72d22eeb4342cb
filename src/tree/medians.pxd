# The absolute error, which sums cannot rate. Rows enter a Fenwick tree over the ranks of their targets, and
# one descent gives the weighted median of those so far with the weight and the sum below it.

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memset

from tree.criteria cimport offer
from tree.sorting cimport bit_length, sort_items
from tree.state cimport Lane, Problem, Search

cdef enum:
    MEDIAN_WORDS = 6  # per row: two in the Fenwick tree, and a Cut

cdef struct Cut:  # between sorted rows k and k + 1
    double loss
    double medians[2]
    double left_weight


cdef inline Py_ssize_t descend(const double* sums, Py_ssize_t n, double wanted, double* below) noexcept nogil:
    """The first rank at which the weight reaches `wanted`. `below` gets both sums before it."""
    cdef Py_ssize_t at = 0, stride = 1 << (bit_length(n) - 1)
    cdef Py_ssize_t following
    cdef double weight = 0, amount = 0
    while stride:  # without a branch: a step that is not taken adds entry 0, which holds zeros
        following = min(at + stride, n)
        following &= -<Py_ssize_t>((following < n) & (weight + sums[2 * following] < wanted))
        at, weight, amount = max(at, following), weight + sums[2 * following], amount + sums[2 * following + 1]
        stride >>= 1
    below[0], below[1] = weight, amount
    return at


cdef inline void sweep(Search* s, Py_ssize_t output, bint backward, Cut* cuts) noexcept nogil:
    """Adds one side's loss to each cut between distinct keys."""
    cdef Problem* p = s.problem
    cdef Py_ssize_t step, i, k, at, n = s.node.n, offset = output * s.node.span
    cdef double* sums = s.medians
    cdef double weight = 0, amount = 0, median
    cdef double below[2]
    memset(sums, 0, 2 * (n + 1) * sizeof(double))
    for step in range(n - 1):
        i = <uint32_t>s.items[n - 1 - step if backward else step]
        weight, amount = weight + s.node.weights[i], amount + s.node.amounts[offset + i]
        at = s.node.channels[offset + i] + 1
        while at <= n:
            sums[2 * at] += s.node.weights[i]
            sums[2 * at + 1] += s.node.amounts[offset + i]
            at += at & -at
        k = n - 2 - step if backward else step
        if s.items[k] >> 32 == s.items[k + 1] >> 32:
            continue
        median = s.node.sorted_targets[offset + descend(sums, n, weight / 2 * (1 - 1e-13), below)]
        cuts[k].loss += (amount - 2 * below[1]) - median * (weight - 2 * below[0])
        if p.monotonic != NULL:  # the very value that the child would predict
            at = descend(sums, n, weight / 2 * (1 + 1e-13), below)
            median = (median + s.node.sorted_targets[offset + at]) / 2
        cuts[k].medians[backward] = median
        cuts[k].left_weight = s.node.totals[0] - weight if backward else weight


cdef inline bint cut_is_allowed(const Search* s, const Lane* lane, const Cut* cut,
                                Py_ssize_t n_left) noexcept nogil:
    cdef Problem* p = s.problem
    cdef double lighter = min(cut.left_weight, s.node.totals[0] - cut.left_weight) * s.node.weight_unit
    if min(n_left, s.node.n - n_left) < p.rules.min_leaf or max(lighter, 0.0) < p.rules.min_leaf_weight:
        return False
    if p.monotonic == NULL or p.monotonic[lane.feature] == 0:
        return True
    cdef double left = s.node.centre + cut.medians[0] * s.node.target_unit
    cdef double right = s.node.centre + cut.medians[1] * s.node.target_unit
    return (s.node.task.lower <= min(left, right) and max(left, right) <= s.node.task.upper
            and (left - right) * p.monotonic[lane.feature] <= 0)


cdef inline void scan_medians(Search* s, const Lane* lane, const int32_t* keys) noexcept nogil:
    cdef Py_ssize_t k, output, n = s.node.n
    cdef double score, imbalance, least_imbalance = INFINITY
    cdef Cut* cuts = <Cut*>(s.medians + 2 * (n + 1))
    cdef int32_t key, even_key = 0
    for k in range(n):
        key = keys[k] > lane.cut if s.problem.rules.random_cuts else keys[k]
        s.items[k], cuts[k].loss = <uint64_t>key << 32 | k, 0
    sort_items(s.items, s.spare, n, 32)
    for output in range(s.problem.n_outputs):
        sweep(s, output, True, cuts)
        sweep(s, output, False, cuts)
    for k in range(n - 1):
        key = s.items[k] >> 32
        if key != <int32_t>(s.items[k + 1] >> 32) and cut_is_allowed(s, lane, cuts + k, k + 1):
            key = lane.cut if s.problem.rules.random_cuts else key
            score = s.node.loss - cuts[k].loss + s.node.rounder
            imbalance = fabs(2 * cuts[k].left_weight / s.node.totals[0] - 1)
            if score > s.node.rounder:
                offer(&s.best, score, lane, key)
            elif imbalance < least_imbalance - 1e-12:
                even_key, least_imbalance = key, imbalance
    # With tied targets, often no cut gains anything. The lowest would then peel off one row per level.
    if least_imbalance < INFINITY:
        offer(&s.best, s.node.rounder, lane, even_key)
