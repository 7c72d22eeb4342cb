# Finds a node's best split: draws features, loads their variants into lanes, and scans each full set.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t

from fastml._native.pool cimport checkpoint, parallel_for
from simd.vector cimport D_LANES
from tree.columns cimport Column, RankedData, last_rank_below
from tree.criteria cimport offer
from tree.keys cimport BY_MEAN, BY_RANK, MISSING_FIRST, SHUFFLED, apply_variant, load_ranks, tally_categories
from tree.medians cimport scan_medians
from tree.scans cimport PAIRS_ROWS, scan_given_cuts, scan_histogram, scan_pairs, scan_sparse
from tree.seeds cimport random_below, random_bits, random_fraction, shuffle_step
from tree.state cimport ABSOLUTE_ERROR, Lane, Problem, Search

cdef enum:
    SUBSET_CATEGORIES = 6  # where no one order is sure to hold the best subset, so many are tried in full
    LOOKUP_ROWS = 24  # up to here, reading each row's level beats a binary search of the levels
    VALUE_ROWS = 128  # up to here, reading X beats searching more levels than stay in cache
    CACHED_LEVELS = 4096
    CHECKPOINT_WORK = 1 << 18  # rows times channels between two looks for Ctrl-C

cdef struct SharedDraws:
    Search* team  # the first has drawn the features
    Py_ssize_t block_size


cdef inline int account(Search* s, Py_ssize_t work) except -1 nogil:
    s.unchecked_work += work
    if s.unchecked_work > CHECKPOINT_WORK:
        s.unchecked_work = 0
        checkpoint()
    return 0


cdef inline int scan_lanes(Search* s) except -1 nogil:
    cdef int k
    if s.n_lanes == 0:
        return 0
    for k in range(D_LANES):
        s.limits[k] = s.lanes[k].high if k < s.n_lanes else -INFINITY
    if s.problem.rules.criterion == ABSOLUTE_ERROR:
        for k in range(s.n_lanes):
            scan_medians(s, s.lanes + k, s.keys + k * s.node.n)
            account(s, s.node.n * s.node.stride)
    elif s.problem.rules.random_cuts:
        scan_given_cuts(s)
    elif s.node.n <= PAIRS_ROWS:
        scan_pairs(s)
    else:
        scan_histogram(s)
    s.n_lanes = 0
    return account(s, s.node.n * s.node.stride)


cdef inline int commit_lane(Search* s) except -1 nogil:
    s.n_lanes += 1
    if s.n_lanes == D_LANES or s.node.n == 2:  # any cut of two rows is perfect, and ends the search
        scan_lanes(s)
    return 0


cdef inline int add_variant(Search* s, Py_ssize_t draw, int32_t feature, int32_t variant,
                            int rank) except -1 nogil:
    cdef Lane* lane = s.lanes + s.n_lanes
    cdef int32_t* keys = s.keys + s.n_lanes * s.node.n
    lane.feature, lane.variant, lane.priority = feature, variant, <int64_t>draw << 32 | rank
    if rank:  # otherwise the ranks are there already
        load_ranks(s, lane, keys)
    apply_variant(s, lane, keys)
    return commit_lane(s)


cdef inline int add_categorical(Search* s, Py_ssize_t draw, int32_t feature) except -1 nogil:
    """The order by mean holds the best subset for two classes or one target (Fisher 1958; Breiman 1984)."""
    cdef Problem* p = s.problem
    cdef int k, n_orders = s.node.n_sums if p.n_classes else p.n_outputs
    if s.node.two_sums and p.rules.criterion != ABSOLUTE_ERROR:
        return add_variant(s, draw, feature, BY_MEAN, 0)
    tally_categories(s, s.keys + s.n_lanes * s.node.n, -1)
    if s.categories.n_present <= SUBSET_CATEGORIES:
        for k in range((1 << (s.categories.n_present - 1)) - 1):
            add_variant(s, draw, feature, -1 - k, k)
    else:
        for k in range(n_orders):
            add_variant(s, draw, feature, BY_MEAN + k, k)
    return 0


cdef inline int32_t last_rank_within(const double* levels, const int32_t* keys, Py_ssize_t n, int32_t low,
                                     int32_t high, double threshold) noexcept nogil:
    """A rank that parts the keys as the threshold parts their levels."""
    cdef Py_ssize_t i
    if n <= LOOKUP_ROWS:
        for i in range(n):
            low = max(low, keys[i] * (levels[keys[i]] <= threshold))
        return low
    return last_rank_below(levels, low, high, threshold)


cdef inline double threshold_between(double lowest, double highest, double fraction) noexcept nogil:
    cdef double threshold = lowest * (1 - fraction) + highest * fraction
    return threshold if lowest <= threshold < highest else lowest


cdef inline void cut_by_values(Search* s, Lane* lane, const int32_t* keys, double fraction) noexcept nogil:
    """A random cut from the rows of X, which a small node has in cache, unlike a long list of levels."""
    cdef const RankedData* data = s.problem.data
    cdef const int32_t* rows = s.node.rows
    cdef double values[VALUE_ROWS]
    cdef double lowest = INFINITY, highest = -INFINITY
    cdef Py_ssize_t i, at, n = s.node.n, d = data.n_features
    cdef int32_t cut = 0
    for i in range(n):
        at = rows[i] * d + lane.feature
        values[i] = (<const float*>data.values)[at] if data.itemsize == 4 else (<const double*>data.values)[at]
        lowest, highest = min(lowest, values[i]), max(highest, values[i])
    lane.threshold = highest = threshold_between(lowest, highest, fraction)
    for i in range(n):
        cut = max(cut, keys[i] * (values[i] <= highest))
    lane.cut = cut


cdef inline void draw_cut(Search* s, Lane* lane, int32_t* keys) noexcept nogil:
    """A threshold uniform over the node's range and a side for the missing, or a set of categories."""
    cdef const Column* column = s.problem.data.columns + lane.feature
    cdef uint64_t seed = s.node.task.seed + 1
    cdef int32_t high = lane.high
    cdef Py_ssize_t i
    if column.categorical:
        lane.variant = SHUFFLED
        apply_variant(s, lane, keys)
        lane.cut = random_below(seed, lane.feature, lane.high)
        return
    cdef double fraction = random_fraction(seed, lane.feature)
    if s.node.n <= VALUE_ROWS and column.n_levels > CACHED_LEVELS and high < column.n_levels and s.problem.data.values:
        cut_by_values(s, lane, keys, fraction)
        return
    if high == column.n_levels:
        high = lane.low
        for i in range(s.node.n):
            high = max(high, keys[i] * (keys[i] != column.n_levels))
        if high == lane.low:
            lane.cut, lane.threshold = high, column.levels[high]
            return
    lane.threshold = threshold_between(column.levels[lane.low], column.levels[high], fraction)
    lane.cut = last_rank_within(column.levels, keys, s.node.n, lane.low, high, lane.threshold)
    if high != lane.high and random_bits(seed, lane.feature) & 1:
        lane.variant, lane.cut = MISSING_FIRST, lane.cut + 1
        apply_variant(s, lane, keys)


cdef inline int add_feature(Search* s, Py_ssize_t draw, int32_t feature) except -1 nogil:
    cdef Problem* p = s.problem
    cdef const Column* column = p.data.columns + feature
    cdef Lane* lane = s.lanes + s.n_lanes
    cdef int32_t* keys = s.keys + s.n_lanes * s.node.n
    cdef const int64_t* column_starts = p.data.rows_of_column.starts
    cdef uint64_t bit = <uint64_t>(feature < 64) << (feature & 63)
    if s.node.task.constant & bit:
        return 0
    lane.feature, lane.variant, lane.priority = feature, BY_RANK, <int64_t>draw << 32
    if p.data.sparse:
        if s.marked and s.seen_at[feature] != s.visit:
            return 0
        if not (p.rules.random_cuts or column.categorical or p.rules.criterion == ABSOLUTE_ERROR):
            scan_sparse(s, lane)
            return account(s, 1 + column_starts[feature + 1] - column_starts[feature])
    load_ranks(s, lane, keys)
    if lane.low == lane.high:
        s.node.task.constant |= bit
        return account(s, s.node.n)
    s.varies = True
    if p.rules.random_cuts:
        draw_cut(s, lane, keys)
    elif column.categorical:
        return add_categorical(s, draw, feature)
    elif lane.high == column.n_levels:
        commit_lane(s)
        return add_variant(s, draw, feature, MISSING_FIRST, 1)
    return commit_lane(s)


cdef inline void mark_stored_features(Search* s) noexcept nogil:
    """Sparse data: notes the features that the node's rows store, if that beats reading the drawn columns."""
    cdef const RankedData* data = s.problem.data
    cdef Py_ssize_t i, k, row
    s.marked = s.node.n * data.n_features < 2 * data.n_rows * s.problem.rules.max_features
    if s.marked:
        s.visit += 1
        for i in range(s.node.n):
            row = s.node.rows[i]
            for k in range(data.columns_of_row.starts[row], data.columns_of_row.starts[row + 1]):
                s.seen_at[data.columns_of_row.indices[k]] = s.visit


cdef inline int32_t draw_feature(Search* s, Py_ssize_t draw) noexcept nogil:
    s.picks[draw] = shuffle_step(s.features, s.problem.data.n_features, s.node.task.seed, draw)
    return s.features[draw]


cdef inline void begin_search(Search* s) noexcept nogil:
    s.best.score, s.best.lane.priority = -INFINITY, -1
    s.varies, s.marked, s.n_lanes, s.n_fine = False, False, 0, 0


cdef inline int search_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef SharedDraws* job = <SharedDraws*>context
    cdef Py_ssize_t draw, end = min((block + 1) * job.block_size, job.team.problem.rules.max_features)
    for draw in range(block * job.block_size, end):
        add_feature(job.team + worker, draw, job.team.features[draw])
    return scan_lanes(job.team + worker)


cdef inline int search_together(Search* team, int n_threads) except -1 nogil:
    """Shares the first max_features draws. The best of all is the same whoever finds it."""
    cdef Py_ssize_t k, n_draws = team.problem.rules.max_features
    cdef Py_ssize_t n_blocks = n_threads * max(1, n_draws // (2 * n_threads * D_LANES))
    cdef SharedDraws job = SharedDraws(team, (n_draws + n_blocks - 1) // n_blocks)
    for k in range(n_draws):
        draw_feature(team, k)
    for k in range(1, n_threads):
        team[k].node = team.node
        begin_search(team + k)
    parallel_for(search_block, &job, (n_draws + job.block_size - 1) // job.block_size, n_threads)
    for k in range(1, n_threads):
        team.varies |= team[k].varies
        team.node.task.constant |= team[k].node.task.constant
        offer(&team.best, team[k].best.score, &team[k].best.lane, team[k].best.lane.cut)
    return 0


cdef inline int find_split(Search* s, int n_threads) except -1 nogil:
    """Sets s.best. With several threads, s is the first of that many workspaces.

    Drawing goes on past max_features only while every feature has been constant.
    """
    cdef Py_ssize_t k, draw = 0, n_features = s.problem.data.n_features, wanted = s.problem.rules.max_features
    cdef double perfect = INFINITY
    if s.node.n <= PAIRS_ROWS and s.node.loss > 0:  # small nodes are never shared, so all threads stop alike
        perfect = s.node.loss + s.node.rounder
    begin_search(s)
    if s.problem.data.sparse:
        mark_stored_features(s)
    if n_threads > 1:
        search_together(s, n_threads)
        draw = wanted
    while draw < n_features and (draw < wanted or not s.varies) and s.best.score < perfect:
        add_feature(s, draw, draw_feature(s, draw))
        draw += 1
    scan_lanes(s)
    s.rows_scanned += s.node.n * wanted
    for k in range(draw):
        s.features[s.picks[k]] = s.picks[k]
        s.features[k] = k
    return account(s, draw)
