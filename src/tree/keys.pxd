# Fills a lane with the node's keys for one variant of one feature.
#
# A numeric feature's keys are its ranks, which puts missing values last; the variant MISSING_FIRST moves
# them to the front. A categorical feature's variants are orders of its categories, missing among them.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from simd.vector cimport D_LANES
from tree.columns cimport Column, RankedData, rank_t
from tree.seeds cimport random_bits
from tree.sorting cimport ordered_bits, sort_items
from tree.state cimport MAX_CATEGORIES, Categories, Lane, Problem, Search

cdef enum:
    ROW_ORDER_SHARE = 32  # a node with under 1/32 of the rows reads the copy that is in row order
    VECTOR_RANGE_ROWS = 48  # from here on, a second loop that is vectorised finds the range sooner

cdef enum:  # variants; one from BY_MEAN on is an order by the mean of channel or output `variant - BY_MEAN`
    BY_RANK = 0
    MISSING_FIRST = 1
    SHUFFLED = 2
    BY_MEAN = 3  # and a negative variant is minus the bit mask of the categories that go left


cdef inline void find_range(const int32_t* keys, Py_ssize_t n, Lane* lane) noexcept nogil:
    cdef int32_t low = keys[0], high = keys[0]
    cdef Py_ssize_t i
    for i in range(n):
        low, high = min(low, keys[i]), max(high, keys[i])
    lane.low, lane.high = low, high


cdef inline void gather(const rank_t* ranks, Py_ssize_t step, const int32_t* rows, Py_ssize_t n,
                        int32_t* keys, Lane* lane) noexcept nogil:
    cdef int32_t key, low = 0x7FFFFFFF, high = 0
    cdef Py_ssize_t i, j
    if n < VECTOR_RANGE_ROWS:
        for i in range(n):
            key = ranks[rows[i] * step]
            keys[i], low, high = key, min(low, key), max(high, key)
        lane.low, lane.high = low, high
    else:
        if rows[n - 1] == n - 1 and step == 1:  # every row, as at the root of a boosted tree
            for i in range(n):
                keys[i] = ranks[i]
        else:
            for i in range(n // 4):
                for j in range(4):
                    keys[4 * i + j] = ranks[rows[4 * i + j] * step]
            for i in range(n - 3, n):
                keys[i] = ranks[rows[i] * step]
        find_range(keys, n, lane)


cdef inline Py_ssize_t stored_items(const Search* s, Py_ssize_t feature, int32_t* zero_rank) noexcept nogil:
    """Sparse data: puts rank << 32 | position into s.items for the node's non-zeros, and counts them."""
    cdef const RankedData* data = s.problem.data
    cdef int64_t first = data.rows_of_column.starts[feature]
    cdef Py_ssize_t k, n_items = 0, n_stored = data.rows_of_column.starts[feature + 1] - first
    cdef const int32_t* rows = data.rows_of_column.indices + first
    cdef const int32_t* positions = s.problem.positions
    cdef const uint32_t* ranks = <uint32_t*>data.columns[feature].ranks
    cdef uint32_t position, n = s.node.n, start = s.node.task.start, zero = ranks[n_stored]
    cdef uint64_t* items = s.items
    for k in range(n_stored):
        position = <uint32_t>positions[rows[k]] - start
        items[n_items] = <uint64_t>ranks[k] << 32 | position
        n_items += (position < n) & (ranks[k] != zero)
    zero_rank[0] = zero
    return n_items


cdef inline void load_ranks(const Search* s, Lane* lane, int32_t* keys) noexcept nogil:
    cdef const RankedData* data = s.problem.data
    cdef const int32_t* rows = s.node.rows
    cdef const char* ranks = <char*>data.columns[lane.feature].ranks
    cdef Py_ssize_t i, n_items, n = s.node.n, step = 1
    cdef int width = data.columns[lane.feature].width
    cdef int32_t zero
    if data.sparse:
        n_items = stored_items(s, lane.feature, &zero)
        for i in range(n):
            keys[i] = zero
        for i in range(n_items):
            keys[<uint32_t>s.items[i]] = s.items[i] >> 32
        find_range(keys, n, lane)
        return
    if n * ROW_ORDER_SHARE < data.n_rows:
        width, step = data.row_width, data.n_features
        ranks = data.by_row + <Py_ssize_t>lane.feature * width
    if width == 1:
        gather(<const uint8_t*>ranks, step, rows, n, keys, lane)
    elif width == 2:
        gather(<const uint16_t*>ranks, step, rows, n, keys, lane)
    else:
        gather(<const uint32_t*>ranks, step, rows, n, keys, lane)


cdef inline void tally_categories(Search* s, const int32_t* ranks, Py_ssize_t term) noexcept nogil:
    """Lists the categories present by rank, with their weights and the sums of one channel or output."""
    cdef Problem* p = s.problem
    cdef Categories* found = s.categories
    cdef Py_ssize_t i, output, offset, n_present = 0
    cdef const double* weights = s.node.weights
    for i in range(found.n_present):
        found.keys[found.present[i]] = -1
    for i in range(s.node.n):
        if found.keys[ranks[i]] < 0:
            found.keys[ranks[i]], found.weights[ranks[i]], found.sums[ranks[i]] = 0, 0, 0
            s.items[n_present] = ranks[i]
            n_present += 1
        found.weights[ranks[i]] += weights[i]
    sort_items(s.items, s.spare, n_present, 0)
    found.n_present = n_present
    for i in range(n_present):
        found.present[i] = s.items[i]
    for output in range(p.n_outputs if term >= 0 else 0):
        offset = output * s.node.span
        if p.n_classes:
            for i in range(s.node.n):
                found.sums[ranks[i]] += weights[i] * (s.node.channels[offset + i] == (term + 1) * D_LANES)
        elif output == term:
            for i in range(s.node.n):
                found.sums[ranks[i]] += s.node.amounts[offset + i]


cdef inline void order_categories(Search* s, const Lane* lane) noexcept nogil:
    """Gives each category that is present its key."""
    cdef Categories* found = s.categories
    cdef const Column* column = s.problem.data.columns + lane.feature
    cdef uint64_t key, code, seed = random_bits(~s.node.task.seed, lane.feature)
    cdef Py_ssize_t k, rank
    for k in range(found.n_present):
        rank = found.present[k]
        if lane.variant < 0:
            found.keys[rank] = 1 - (-lane.variant >> k & 1)
            continue
        code = <uint64_t>min(column.levels[rank], <double>MAX_CATEGORIES)
        if lane.variant == SHUFFLED:
            key = random_bits(seed, code)
        else:
            key = ordered_bits(found.sums[rank] / found.weights[rank])
        s.items[k] = key >> 11 << 11 | rank
    if lane.variant >= 0:
        sort_items(s.items, s.spare, found.n_present, 11)
        for k in range(found.n_present):
            found.keys[s.items[k] & 2047] = k


cdef inline void apply_variant(Search* s, Lane* lane, int32_t* keys) noexcept nogil:
    """Turns ranks into the keys of lane.variant."""
    cdef int32_t missing = s.problem.data.columns[lane.feature].n_levels
    cdef Py_ssize_t i, n = s.node.n
    if lane.variant == BY_RANK:
        return
    if lane.variant == MISSING_FIRST:
        for i in range(n):
            keys[i] = 0 if keys[i] == missing else keys[i] + 1
    else:
        tally_categories(s, keys, lane.variant - BY_MEAN)
        order_categories(s, lane)
        for i in range(n):
            keys[i] = s.categories.keys[keys[i]]
    find_range(keys, n, lane)
