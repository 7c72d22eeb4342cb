# Carries out the chosen split: a stable partition of the node's rows, and the test that predicts it.

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from tree.columns cimport Column
from tree.keys cimport MISSING_FIRST, apply_variant, load_ranks
from tree.state cimport Categories, Lane, Node, Problem, Search


cdef inline Py_ssize_t partition(Search* s, int32_t cut, int32_t* below, int32_t* above) noexcept nogil:
    """Moves the rows with keys up to the cut to the front. Also finds the nearest key on each side."""
    cdef int32_t* rows = s.node.rows
    cdef int32_t* right = <int32_t*>s.spare
    cdef const int32_t* keys = s.keys
    cdef Py_ssize_t i, n = s.node.n, n_left = 0
    cdef uint32_t gap_below = 0xFFFFFFFFU, gap_above = 0xFFFFFFFFU
    cdef int32_t row
    for i in range(n):  # a key on the wrong side wraps round to a huge gap
        gap_below = min(gap_below, <uint32_t>(cut - keys[i]))
        gap_above = min(gap_above, <uint32_t>(keys[i] - cut - 1))
    below[0], above[0] = cut - gap_below, cut + 1 + gap_above
    for i in range(n):
        row = rows[i]
        rows[n_left] = row
        right[i - n_left] = row
        n_left += keys[i] <= cut
    memcpy(rows + n_left, right, (n - n_left) * sizeof(int32_t))
    if s.problem.positions != NULL:
        for i in range(n):
            s.problem.positions[rows[i]] = s.node.task.start + i
    return n_left


cdef inline double midpoint(double below, double above) noexcept nogil:
    """A threshold t with below <= t < above."""
    cdef double middle = below / 2 + above / 2
    return middle if below <= middle < above or above == INFINITY else below


cdef inline void record_categories(const Search* s, const Lane* lane, Node* node, uint64_t* left_set,
                                   Py_ssize_t n_words) noexcept nogil:
    """Categories that the node did not see go where missing values go."""
    cdef const Column* column = s.problem.data.columns + lane.feature
    cdef const Categories* found = s.categories
    cdef double balance = 0
    cdef Py_ssize_t k, rank, code
    for k in range(found.n_present):
        rank = found.present[k]
        balance += found.weights[rank] if found.keys[rank] <= lane.cut else -found.weights[rank]
    node.threshold, node.missing_left = NAN, balance > 0
    if found.present[found.n_present - 1] == column.n_levels:
        node.missing_left = found.keys[column.n_levels] <= lane.cut
    memset(left_set, 0xFF * node.missing_left, n_words * sizeof(uint64_t))
    for k in range(found.n_present):
        rank = found.present[k]
        if (found.keys[rank] <= lane.cut) != node.missing_left:
            code = <Py_ssize_t>column.levels[rank]
            left_set[code >> 6] ^= <uint64_t>1 << (code & 63)


cdef inline Py_ssize_t apply_split(Search* s, Node* node, uint64_t* left_set,
                                   Py_ssize_t n_words) noexcept nogil:
    """Splits by s.best, and returns the number of rows that go left."""
    cdef Problem* p = s.problem
    cdef Lane lane = s.best.lane
    cdef const Column* column = p.data.columns + lane.feature
    cdef int32_t below, above
    load_ranks(s, &lane, s.keys)
    node.feature = lane.feature
    node.missing_left = lane.variant == MISSING_FIRST if lane.high == column.n_levels else -1
    apply_variant(s, &lane, s.keys)
    cdef Py_ssize_t n_left = partition(s, lane.cut, &below, &above)
    if column.categorical:
        record_categories(s, &lane, node, left_set, n_words)
    elif p.rules.random_cuts:
        node.threshold = lane.threshold
    elif lane.variant != MISSING_FIRST:
        node.threshold = midpoint(column.levels[below], column.levels[above])
    else:
        node.threshold = midpoint(column.levels[below - 1], column.levels[above - 1]) if below else -INFINITY
    return n_left
