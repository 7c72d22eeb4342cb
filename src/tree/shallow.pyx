"""Grows the shallow trees of gradient boosting: grower.pyx's exact least-squares splits, at a histogram's cost.

The columns are binned once (bins.pxd), and a tree grows a level at a time. The smaller child of each split
is counted into the bins, and the larger one is what its parent has left. The gain is rated at the edges of
the bins and bounded inside them, and only bins that could win are read row by row (bin_search.pxd).

    amount   a row's weight times its gradient, in fixed point
    mass     its positive part, rounded up to a coarser unit
    cell     two integers that one addition updates: the amount, and count << count_shift | mass
    plane    a set of cells. Unequal weights take a second one
    table    a node's cells, cumulated over the bins of each feature

Integer sums are exact, and real ones are added shard by shard, so threads never change the tree. Where the
fixed point is too coarse to tell a node's cuts apart, the tree is declined, and left to grower.pyx.
"""

import numpy as np

from libc.math cimport INFINITY, ldexp, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from boosting.histogram cimport CELL_STRIDE, MAX_BINS, drain, fixed_point, scale_below
from boosting.partition cimport Picks, fill_picks
from fastml._native.pool cimport parallel_for
from runtime.arrays cimport address, reserve
from runtime.atomic cimport fetch_add
from simd.vector cimport vl2, vl2_load, vl2_splat, vl2_store
from tree.bin_search cimport Cut, Members, Scan, Sums, before, minus, missing, nearest_key, refine, scan_edges
from tree.bins cimport PANEL_COLUMNS, SPARE_COLUMNS, Bins, Feature, code_panel
from tree.columns cimport Column, RankedData, last_rank_below
from tree.levels cimport (
    ABSENT, LEAF, OPEN, SPLIT, Growth, Node, cells_of, centre_of, counts_of, gain_of, loss_of, members_of,
    moments_of, scan_of, table_of,
)
from tree.row_passes cimport (
    SHARD_ROWS, Derivatives, Moments, Shard, count_node, divide_rows, list_rows, take_moments,
)
from tree.seeds cimport random_bits, shuffle_step
from tree.splitting cimport midpoint
from tree.state cimport MAX_LANES, Rules

cdef enum:
    SUM_BITS = 62  # the magnitudes of all amounts add up to less than 2^62
    SPREAD_BITS = 30  # a node's gradients must spread over 2^30 units for a row of mean weight
    LIGHTEST_BITS = 16  # and over 2^16 for the lightest, whose weight must be as many units too
    FEW_SHARDS = 8  # small data is cut into this many, if each then has LEAST_SHARD_ROWS
    LEAST_SHARD_ROWS = 512

cdef double LEAST_LOSS = 1e-9  # of the squares that a loss was got from: a smaller one may be rounding error

cdef Picks PICKS
fill_picks(&PICKS)


# Passes over the rows

cdef int survey_shard(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Growth* g = <Growth*>context
    list_rows(g.shards + block, g.rows.weights)
    take_moments(g.shards + block, 1, Derivatives(g.rows.gradients, NULL, g.rows.weights), 0)
    return 0


cdef void make_cells(Growth* g, const Shard* shard) noexcept nogil:
    cdef Derivatives rows = g.rows
    cdef int64_t* cells = cells_of(g, 0)
    cdef uint8_t* tags = g.tags
    cdef double scale = 1 / g.units.amount
    cdef int drop = SUM_BITS + 1 - g.units.count_shift
    cdef int64_t amount, one = (<int64_t>1 << g.units.count_shift) + 1
    cdef Py_ssize_t row, first = shard.first, end = first + shard.n_rows
    for row in range(first, end):
        amount = <int64_t>((rows.weights[row] if rows.weights != NULL else 1) * rows.gradients[row] * scale)
        cells[2 * row], cells[2 * row + 1] = amount, one + (max(amount, 0) >> drop)
    if rows.weights == NULL:
        memset(tags + first, 1, shard.n_rows)
    else:
        for row in range(first, end):
            tags[row] = rows.weights[row] > 0
    cells, scale = cells_of(g, g.n_planes - 1), 1 / g.units.weight
    for row in range(first, end if g.units.weighted else first):
        cells[2 * row] = <int64_t>(rows.weights[row] * scale)


cdef void descend(Growth* g, Shard* shard) noexcept nogil:
    """Carries out the splits of the level above."""
    cdef const Node* node
    cdef Py_ssize_t k
    for k in range(max(g.level // 2, 1), g.level):
        node = g.nodes + k
        if node.state == SPLIT:
            divide_rows(shard, k, g.bins.data.columns + node.cut.feature, node.last_left, node.missing_left, &PICKS)


cdef int count_shard(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Growth* g = <Growth*>context
    cdef Shard* shard = g.shards + block
    cdef const uint16_t* index = shard.index
    cdef uint8_t* tags = g.tags + shard.first
    cdef Py_ssize_t slot, node, plane, i
    if g.level == 1:
        make_cells(g, shard)
    descend(g, shard)
    for slot in range(g.n_counted):
        node = g.counted[slot]
        if node > 1:
            take_moments(shard, node, Derivatives(g.rows.gradients, NULL, g.rows.weights), centre_of(g, g.nodes + node))
            for i in range(shard.spans[node][0].start, shard.spans[node][0].end):
                tags[index[i]] = node
        for plane in range(g.n_planes):
            count_node(shard, node, &g.bins, cells_of(g, plane), counts_of(g, worker, slot, plane))
    return 0


cdef int finish_shard(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Growth* g = <Growth*>context
    cdef Py_ssize_t node
    descend(g, g.shards + block)
    for node in range(1, 2 * g.level):
        if g.nodes[node].state == LEAF:
            take_moments(g.shards + block, node, g.rows, centre_of(g, g.nodes + node))
    return 0


cdef int add_to_rows(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Growth* g = <Growth*>context
    cdef const Shard* shard = g.shards + block
    cdef const uint16_t* index = shard.index
    cdef double* sums = g.sums + shard.first
    cdef double value
    cdef Py_ssize_t node, kind, i
    for node in range(1, 2 * g.level):
        value = g.by_node[node]
        for kind in range(2 if g.nodes[node].state == LEAF else 0):
            for i in range(shard.spans[node][kind].start, shard.spans[node][kind].end):
                sums[index[i]] += value
    return 0


cdef bint is_pure(const Growth* g, Py_ssize_t node) noexcept nogil:
    cdef const double* previous = NULL
    cdef const double* gradient
    cdef Py_ssize_t k, i
    for k in range(g.n_shards):
        for i in range(g.shards[k].spans[node][0].start, g.shards[k].spans[node][0].end):
            gradient = g.rows.gradients + g.shards[k].first + g.shards[k].index[i]
            if previous != NULL and gradient[0] != previous[0]:
                return False
            previous = gradient
    return True


# Passes over the features

cdef void tabulate(const Feature* feature, const int64_t* counts, Py_ssize_t n_codes, int64_t* table) noexcept nogil:
    """Cumulates a byte column's counts over one feature's bins."""
    cdef Py_ssize_t b, low, code, step = feature.step, n_bins = feature.n_bins
    cdef vl2 running = vl2_splat(0)
    if n_codes == n_bins:
        for b in range(n_bins):
            running = running + vl2_load(counts + 2 * b)
            vl2_store(table + 2 * (b + 1), running)
        return
    for b in range(n_bins):
        code = b * step
        while code < n_codes:
            for low in range(step):
                running = running + vl2_load(counts + 2 * (code + low))
            code += step * n_bins
        vl2_store(table + 2 * (b + 1), running)


cdef void subtract(const int64_t* whole, const int64_t* part, int64_t* rest, Py_ssize_t n_bins) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(2 * (n_bins + 1)):
        rest[k] = whole[k] - part[k]


cdef int rate_column(void* context, Py_ssize_t block, int worker) except -1 nogil:
    """Makes the tables of one byte column for a counted node and its sibling, and rates their edges."""
    cdef Growth* g = <Growth*>context
    cdef Py_ssize_t slot = block // g.bins.n_columns, column = block % g.bins.n_columns, node = g.counted[slot]
    cdef Py_ssize_t first = g.bins.first_member[column], end = g.bins.first_member[column + 1], plane, k, j, child
    cdef const Feature* feature = g.bins.features + g.bins.members[end - 1]
    cdef Py_ssize_t n_codes = feature.step * feature.n_bins
    cdef int64_t counts[2 * MAX_BINS]
    cdef Scan scan
    for plane in range(g.n_planes):
        memset(counts, 0, 2 * n_codes * sizeof(int64_t))
        for k in range(g.n_threads):
            drain(counts_of(g, k, slot, plane) + column * CELL_STRIDE, counts, n_codes)
        for k in range(first, end):
            j = g.bins.members[k]
            tabulate(g.bins.features + j, counts, n_codes, table_of(g, node, plane, j))
            if node > 1:
                subtract(table_of(g, node // 2, plane, j), table_of(g, node, plane, j),
                         table_of(g, node ^ 1, plane, j), g.bins.features[j].n_bins)
    for child in range(max(node & ~1, 1), (node | 1) + 1):
        for k in range(first, end if g.nodes[child].state == OPEN else first):
            scan = scan_of(g, child, g.bins.members[k])
            if scan.best.feature >= 0:
                scan_edges(&scan)
    return 0


cdef int refine_feature(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Growth* g = <Growth*>context
    cdef Py_ssize_t node = g.level + block % g.level, j = block // g.level, n_read
    if g.nodes[node].state != OPEN or g.bins.features[j].order == NULL:
        return 0
    cdef Scan scan = scan_of(g, node, j)
    cdef Members members = members_of(g, node)
    if scan.best.feature >= 0:
        n_read = refine(&scan, &members, g.nodes[node].cut.score)
        fetch_add(&g.rows_refined, n_read)
    return 0


# Nodes

cdef bint plant(Growth* g, uint64_t seed) noexcept nogil:
    """Makes the root, and chooses the units. The magnitudes add up to at most sqrt(weight squares)."""
    cdef Moments sums = moments_of(g, 1)
    cdef Node* root = g.nodes + 1
    cdef Py_ssize_t k
    if not (1e-150 < sums.square < 1e150 and 1e-50 < sums.weight < 1e50):
        return False
    g.units.amount = 1 / scale_below(sqrt(sums.weight * sums.square), SUM_BITS)
    g.units.mass = ldexp(g.units.amount, SUM_BITS + 1 - g.units.count_shift)
    g.units.weight = 1 / scale_below(sums.weight, SUM_BITS) if g.units.weighted else 1
    memset(g.nodes, 0, (2 << g.rules.max_depth) * sizeof(Node))
    root.state, root.seed, root.tag, root.loss, root.source = LEAF, seed, 1, loss_of(sums), sums.square
    root.sums = Sums(<int64_t>(sums.deviation / g.units.amount), 0, <int64_t>(sums.weight / g.units.weight))
    for k in range(g.n_shards):
        root.sums.count += g.shards[k].spans[1][0].end
    g.level = g.n_counted = g.counted[0] = 1
    return not g.units.weighted or g.lightest >= ldexp(g.units.weight, LIGHTEST_BITS)


cdef void share_losses(Growth* g) noexcept nogil:
    """A split's gain and its children's losses add up to its own loss."""
    cdef Py_ssize_t slot, node
    cdef const Node* parent
    cdef Moments sums
    for slot in range(g.n_counted if g.level > 1 else 0):
        node = g.counted[slot]
        parent, sums = g.nodes + node // 2, moments_of(g, node)
        g.nodes[node].loss, g.nodes[node].source = loss_of(sums), sums.square
        g.nodes[node ^ 1].loss = parent.loss - gain_of(parent) - g.nodes[node].loss
        g.nodes[node ^ 1].source = parent.source


cdef bint is_resolved(const Growth* g, const Node* node) noexcept nogil:
    """Whether rounding, to the fixed point or in taking off the mean, is negligible beside the node's loss."""
    cdef double mean = centre_of(g, node), weight = node.sums.weight * g.units.weight
    cdef double spread = g.units.amount * max(
        ldexp(node.sums.count / weight, SPREAD_BITS), ldexp(1 / g.lightest, LIGHTEST_BITS)
    )
    return node.loss > max(LEAST_LOSS * (node.source + weight * mean * mean), weight * spread * spread)


cdef bint open_node(Growth* g, Py_ssize_t k) noexcept nogil:
    """Draws a node's features, unless it stays a leaf. Returns False if the fixed point cannot resolve it."""
    cdef Node* node = g.nodes + k
    cdef Py_ssize_t j, n_features = g.bins.data.n_features
    cdef Cut* cuts = g.cuts + (k - g.level) * n_features
    cdef int32_t* draws = g.draws + (k - g.level) * n_features
    if node.state == ABSENT or node.sums.count < g.rules.min_split:
        return True
    if not is_resolved(g, node):
        return is_pure(g, k)
    node.state = OPEN
    for j in range(n_features):
        draws[j], cuts[j].feature, cuts[j].score = j, -1, -INFINITY
    for j in range(g.rules.max_features):
        shuffle_step(draws, n_features, node.seed, j)
        cuts[draws[j]].feature = draws[j]
    return True


cdef void choose_cuts(Growth* g) noexcept nogil:
    """Among equal scores, the feature that was drawn first wins."""
    cdef Py_ssize_t k, draw, at
    cdef Cut* best
    for k in range(g.level):
        best, at = &g.nodes[g.level + k].cut, k * g.bins.data.n_features
        best.score = -INFINITY
        for draw in range(g.rules.max_features if g.nodes[g.level + k].state == OPEN else 0):
            if g.cuts[at + g.draws[at + draw]].score > best.score:
                best[0] = g.cuts[at + g.draws[at + draw]]


cdef void split(Growth* g, Py_ssize_t k) noexcept nogil:
    """Places the threshold, and makes the children."""
    cdef Node* node = g.nodes + k
    cdef Scan scan = scan_of(g, k, node.cut.feature)
    cdef Members members = members_of(g, k)
    cdef const Column* column = scan.feature.ranked
    cdef uint32_t below = nearest_key(&scan, &members, node.cut.place - 1, -1)
    cdef uint32_t above = nearest_key(&scan, &members, node.cut.place, 1)
    cdef Sums left = node.cut.left, right = minus(node.sums, left)
    cdef Py_ssize_t child, smaller = 2 * k + (right.count < left.count)
    node.state, node.threshold = SPLIT, midpoint(column.levels[below], column.levels[above])
    node.last_left = last_rank_below(column.levels, below, above, node.threshold)
    node.missing_left = node.cut.missing_first if missing(&scan).count else left.weight > right.weight
    g.nodes[2 * k].sums, g.nodes[2 * k + 1].sums = left, right
    for child in range(2 * k, 2 * k + 2):
        g.nodes[child].state, g.nodes[child].seed = LEAF, random_bits(node.seed, child % 2)
        g.nodes[child].tag = child if child == smaller else node.tag
    g.counted[g.n_counted] = smaller
    g.n_counted += 1


cdef int grow_level(Growth* g) except -1 nogil:
    """Returns False to decline the tree."""
    cdef Py_ssize_t k
    cdef bint resolved = True
    cdef Node* node
    cdef Scan scan
    parallel_for(count_shard, g, g.n_shards, g.n_threads)
    share_losses(g)
    for k in range(g.level, 2 * g.level):
        resolved &= open_node(g, k)
    parallel_for(rate_column, g, g.n_counted * g.bins.n_columns, g.search_threads)  # also clears the counts
    if not resolved:
        return False
    if g.level == 1:  # the root's sums were only near
        scan = scan_of(g, 1, 0)
        g.nodes[1].sums = before(&scan, scan.feature.n_bins)
    for k in range(g.n_counted):
        g.rows_counted += g.nodes[g.counted[k]].sums.count
    choose_cuts(g)
    parallel_for(refine_feature, g, g.level * g.bins.data.n_features, g.search_threads)
    choose_cuts(g)
    g.n_counted = 0
    for k in range(g.level, 2 * g.level):
        node = g.nodes + k
        if node.state != OPEN:
            continue
        node.state = LEAF
        if node.cut.score == -INFINITY:
            if g.rules.max_features < g.bins.data.n_features:  # more features may have to be drawn
                return False
        elif g.rules.min_decrease <= gain_of(node) + 1e-11 * node.loss:
            split(g, k)
    g.level *= 2
    return True


cdef int grow_tree(Growth* g, uint64_t seed) except -1 nogil:
    parallel_for(survey_shard, g, g.n_shards, g.n_threads)
    if not plant(g, seed):
        return False
    while g.n_counted and g.level < 1 << g.rules.max_depth:
        if not grow_level(g):
            return False
    parallel_for(finish_shard, g, g.n_shards, g.n_threads)
    return True


cdef Py_ssize_t following(const Growth* g, Py_ssize_t node) noexcept nogil:
    """The next node in preorder, or 0."""
    if g.nodes[node].state == SPLIT:
        return 2 * node
    while node % 2:
        node //= 2
    return node + 1 if node else 0


cdef tuple write_tree(const Growth* g):
    cdef Py_ssize_t k, at = 1, n_splits = 0, n_leaves = 0
    for k in range(1, 2 * g.level):
        n_leaves += g.nodes[k].state == LEAF
    arrays = (
        np.empty(2 * n_leaves - 1, np.int32), np.empty(n_leaves - 1), np.empty(n_leaves - 1, np.uint8),
        np.empty(n_leaves, np.int32), np.empty(n_leaves), np.empty(n_leaves), np.empty((n_leaves, 1)),
        np.empty(n_leaves),
    )
    cdef void* out[8]
    cdef const Node* node
    cdef Moments sums
    for k in range(8):
        out[k] = address(arrays[k])
    for k in range(2 * n_leaves - 1):
        node = g.nodes + at
        (<int32_t*>out[0])[k] = node.cut.feature if node.state == SPLIT else -2
        if node.state == SPLIT:
            (<double*>out[1])[n_splits], (<uint8_t*>out[2])[n_splits] = node.threshold, node.missing_left
            n_splits += 1
        else:
            sums = moments_of(g, at)
            (<int32_t*>out[3])[k - n_splits], (<double*>out[4])[k - n_splits] = node.sums.count, sums.weight
            (<double*>out[5])[k - n_splits] = loss_of(sums) / sums.weight
            (<double*>out[6])[k - n_splits] = -(centre_of(g, node) + sums.deviation / sums.weight)
            (<double*>out[7])[k - n_splits] = sums.hessian / sums.weight
        at = following(g, at)
    return arrays


cdef class Grower:
    """The bins of one set of dense ranks, and the workspace for growing trees on them.

    `members` lists the features by byte column, and `first_member` says where each column begins. A feature
    with fewer `n_bins` than keys is coarse, and has a column to itself. `lightest` is the least positive
    weight, or 0 if every weight will be 0 or 1.
    """

    cdef Growth growth
    cdef list memory

    def __init__(self, ranks, Rules rules, const int32_t[::1] n_bins, const int32_t[::1] members,
                 const int32_t[::1] first_member, double lightest, int n_threads):
        cdef Growth* g = &self.growth
        self.memory = [ranks, members, first_member]
        g.bins.data, g.rules = <const RankedData*><size_t>ranks.address, rules
        g.bins.members, g.bins.first_member, g.bins.n_columns = &members[0], &first_member[0], len(first_member) - 1
        cdef Py_ssize_t n = g.bins.data.n_rows, d = g.bins.data.n_features, widest = 1 << (rules.max_depth - 1)
        g.units.weighted, g.lightest, g.n_planes = lightest > 0, lightest or 1, 1 + (lightest > 0)
        g.units.count_shift, g.units.min_count = fixed_point(1, 1, n).count_shift, rules.min_leaf
        self.make_bins(&n_bins[0], n_threads)
        self.make_shards(n)
        g.n_threads, g.most_counted = min(n_threads, g.n_shards), max(widest // 2, 1)
        g.search_threads = min(n_threads, g.n_shards * g.bins.n_panels)
        g.tags = <uint8_t*>reserve(self.memory, n, False)
        g.cells = <int64_t*>reserve(self.memory, 16 * g.n_planes * (n + 1), True)
        g.counts = <int64_t*>reserve(
            self.memory, 8 * g.n_threads * g.most_counted * g.n_planes * g.bins.n_columns * CELL_STRIDE, True
        )
        g.tables = <int64_t*>reserve(self.memory, 32 * widest * g.n_planes * g.bins.n_entries, True)
        g.bounds = <double*>reserve(self.memory, 8 * widest * g.bins.n_entries, False)
        g.cuts = <Cut*>reserve(self.memory, widest * d * sizeof(Cut), True)
        g.draws = <int32_t*>reserve(self.memory, 4 * widest * d, False)

    cdef int make_bins(self, const int32_t* n_bins, int n_threads) except -1:
        cdef Bins* bins = &self.growth.bins
        cdef Py_ssize_t column, k, j, step, n = bins.data.n_rows
        cdef Feature* feature
        cdef uint32_t* orders = <uint32_t*>reserve(self.memory, 4 * n * bins.n_columns, False)
        bins.features = <Feature*>reserve(self.memory, bins.data.n_features * sizeof(Feature), True)
        bins.codes = <uint8_t*>reserve(self.memory, n * bins.n_columns, True)
        bins.n_panels = max(1, (bins.n_columns + PANEL_COLUMNS - 1 - SPARE_COLUMNS) // PANEL_COLUMNS)
        for column in range(bins.n_columns):
            step = 1
            for k in range(bins.first_member[column], bins.first_member[column + 1]):
                j = bins.members[k]
                feature = bins.features + j
                feature.ranked, feature.step, feature.n_bins = bins.data.columns + j, step, n_bins[j]
                feature.first_entry, step = bins.n_entries, step * n_bins[j]
                bins.n_entries += n_bins[j] + 1
                if n_bins[j] < feature.ranked.n_levels + feature.ranked.has_missing:
                    feature.order, orders = orders, orders + n
                    bins.n_entries += MAX_LANES  # its bounds are written a vector at a time
        with nogil:
            parallel_for(code_panel, bins, bins.n_panels, n_threads)
        return 0

    cdef int make_shards(self, Py_ssize_t n) except -1:
        cdef Growth* g = &self.growth
        cdef uint16_t* index = <uint16_t*>reserve(self.memory, 2 * n, False)
        cdef Py_ssize_t k
        g.n_shards = FEW_SHARDS * ((n - 1) // (FEW_SHARDS * SHARD_ROWS) + 1)
        while g.n_shards > 1 and g.n_shards * LEAST_SHARD_ROWS > n:
            g.n_shards //= 2
        g.shards = <Shard*>reserve(self.memory, g.n_shards * sizeof(Shard), False)
        for k in range(g.n_shards):
            g.shards[k].first = k * n // g.n_shards
            g.shards[k].n_rows = (k + 1) * n // g.n_shards - g.shards[k].first
            g.shards[k].index = index + g.shards[k].first
        return 0

    def grow(self, gradients, hessians, weights, uint64_t seed, double min_leaf_weight, double min_decrease):
        """The tree for the negative gradients, or None if it is declined. The arrays are contiguous float64.

        Returns feature, threshold, missing_left, count, weight, impurity and value as in _structure.Records,
        and each leaf's mean hessian.
        """
        cdef Growth* g = &self.growth
        cdef bint grown
        g.rows = Derivatives(<double*>address(gradients), <double*>address(hessians), <double*>address(weights))
        g.units.min_weight, g.rules.min_decrease = min_leaf_weight, min_decrease
        g.rows_counted = g.rows_refined = 0
        with nogil:
            grown = grow_tree(g, random_bits(seed, 0))
        return write_tree(g) if grown else None

    def work(self):
        """The rows that the last tree counted into bins, and those that it read inside bins."""
        return self.growth.rows_counted, self.growth.rows_refined

    def add(self, const double[::1] by_leaf, double[::1] sums):
        """Adds to each row's sum the value of its leaf in the last tree."""
        cdef Growth* g = &self.growth
        cdef Py_ssize_t node = 1, leaf = 0
        while node:
            if g.nodes[node].state == LEAF:
                g.by_node[node], leaf = by_leaf[leaf], leaf + 1
            node = following(g, node)
        g.sums = &sums[0]
        with nogil:
            parallel_for(add_to_rows, g, g.n_shards, g.n_threads)
