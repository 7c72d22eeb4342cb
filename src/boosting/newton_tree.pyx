"""Grows one tree of histogram boosting, leaf by leaf.

The open leaf with the highest gain (gain.pxd) is split, until the tree has max_leaves leaves or no cut
gains. Only the smaller child's rows are counted: the larger takes over its parent's histogram and subtracts.
Threads share a large node by rows, counting into cells of their own, and a small one by features. The sums
are exact (histogram.pxd), so both ways give the same tree.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, ceil
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from boosting.gain cimport Cut, Limits, Search, beats, categorical_cut, numeric_cut, step, uncut_score
from boosting.histogram cimport (
    CELL_STRIDE, MAX_BINS, PANEL_WIDTH, SLAB_PANELS, Cumulative, FixedPoint, Rows, Sums, cumulate, drain,
    fixed_point, in_bin, minus, subtract, up_to,
)
from fastml._native.pool cimport parallel_for
from fastml._native.shards cimport Division, Range, Shards, Tally
from tree.seeds cimport random_below


cdef enum:
    MIN_SHARED_ROWS = 2048  # a pass over fewer rows is not worth sharing among threads
    MAX_ROW_SHARED_FEATURES = 512  # beyond this, cells for every feature on every thread take too much memory
    TASKS_PER_THREAD = 4
    LEAF = -2  # in place of a feature


cdef struct Node:
    int32_t parent
    int32_t left  # 0 for a leaf; the right child is left + 1
    int32_t feature
    int32_t last_bin
    int32_t depth
    int32_t histogram  # its slot while the node is open
    int32_t size  # of its subtree
    int32_t place  # in preorder
    int32_t saw_missing
    int32_t missing_left
    uint8_t left_bins[32]  # a bit per bin
    double value
    double gain
    double weight
    double lower
    double upper
    Sums sums
    Sums left_sums


cdef Node one_node
NODE = np.asarray(<Node[:1]>&one_node).dtype


cdef inline Range share(Py_ssize_t n, Py_ssize_t task, Py_ssize_t n_tasks) noexcept nogil:
    return Range(n * task // n_tasks, n * (task + 1) // n_tasks)


@cython.final
cdef class NewtonGrower:
    cdef Shards shards
    cdef int n_threads
    cdef Py_ssize_t n_features, n_train, total_bins, max_leaves, max_depth, max_interaction
    cdef double l2, min_hessian, category_smoothing, feature_fraction
    cdef const Py_ssize_t[::1] n_bins, first_bin
    cdef const uint8_t[::1] categorical
    cdef const int8_t[::1] monotonic
    cdef const uint8_t[:, ::1] groups  # features that may interact, a row of flags per group
    cdef const double[::1] weights

    # The tree so far.
    cdef Node[::1] nodes
    cdef Py_ssize_t n_nodes, n_open, n_free
    cdef int32_t[::1] open_leaves, free_slots
    cdef double[:, :, ::1] histograms  # slot, (gradient, hessian, count), bin
    cdef double[:, ::1] shard_weights
    cdef FixedPoint fixed
    cdef Limits limits
    cdef uint64_t seed
    cdef readonly Py_ssize_t rows_counted

    # The split in progress. tally.node is the smaller child, or the root.
    cdef Division division
    cdef Tally tally
    cdef Py_ssize_t sibling, n_tasks
    cdef bint counted
    cdef int64_t[:, ::1] cells  # per worker, and all zero between splits
    cdef uint8_t[::1] has_counts
    cdef uint8_t[:, ::1] searched  # per side (smaller, larger) and feature
    cdef double[:, ::1] scores

    # Where finished trees are applied.
    cdef const double* leaf_values
    cdef double* raw
    cdef int32_t* leaf_of

    def __init__(self, table, rules, weights, int n_threads):
        """`table` is a BinnedTable and `rules` a GrowthRules, both from fastml.ensemble."""
        self.n_threads, self.weights = n_threads, weights
        self.n_features, self.n_train = len(table.n_bins), table.n_train
        self.n_bins, self.categorical = table.n_bins, table.categorical
        self.first_bin = np.cumsum(table.n_bins) - table.n_bins
        self.total_bins = table.n_bins.sum()
        self.max_leaves, self.max_depth, self.l2 = rules.max_leaves, rules.max_depth, rules.l2
        self.min_hessian, self.category_smoothing = rules.min_hessian, rules.category_smoothing
        self.monotonic, self.feature_fraction = rules.monotonic, rules.feature_fraction
        self.groups, self.max_interaction = rules.groups, rules.max_interaction
        self.limits.min_count, self.limits.bounded = rules.min_rows, rules.monotonic.any()
        self.shards = Shards(
            table.by_row, table.by_column, table.n_bins, self.n_train, 2 * self.max_leaves, n_threads
        )
        self.nodes = np.empty(2 * self.max_leaves, NODE)
        self.shard_weights = np.empty((self.shards.n_training, 0 if weights is None else 2 * self.max_leaves))
        self.open_leaves = np.empty(self.max_leaves, np.int32)
        self.free_slots = np.empty(rules.n_histograms, np.int32)
        self.histograms = np.empty((rules.n_histograms, 3, self.total_bins + 8))
        n_cells = CELL_STRIDE * (self.n_features if self.can_share_rows() else SLAB_PANELS * PANEL_WIDTH)
        self.cells = np.zeros((n_threads, n_cells), np.int64)
        self.has_counts = np.zeros(n_threads, np.uint8)
        self.searched = np.empty((2, self.n_features), np.uint8)
        self.scores = np.empty((2, self.n_features))

    def grow(self, const double[:, ::1] derivatives, double gradients, double hessians, uint64_t seed):
        """The nodes of a tree, in preorder, for each row's (gradient, hessian) and their absolute sums."""
        self.fixed = fixed_point(gradients, hessians, self.n_train)
        self.limits.l2 = min(self.l2 * self.fixed.scales[1], 1e100)
        self.limits.min_hessian = max(self.min_hessian * self.fixed.scales[1], 1.0)
        self.limits.category_smoothing = min(self.category_smoothing * self.fixed.scales[1] + 1, 1e100)
        self.tally.derivatives, self.tally.fixed, self.seed = &derivatives[0, 0], &self.fixed, seed
        with nogil:
            self.plant()
            while self.n_open and self.n_nodes < 2 * self.max_leaves - 1:
                self.split(self.take_open_leaf())
            self.finish()
        return self.in_preorder()

    def add_values(self, const double[::1] values, double[::1] raw):
        """Adds to each row of `raw`, passengers included, the value of its leaf in the last tree."""
        self.leaf_values, self.raw, self.leaf_of = &values[0], &raw[0], NULL
        with nogil:
            parallel_for(apply_shard, <void*>self, self.shards.n_shards, self.n_threads)

    def find_leaves(self, int32_t[::1] leaves):
        """Writes each training row's leaf in the last tree."""
        self.leaf_of = &leaves[0]
        with nogil:
            parallel_for(apply_shard, <void*>self, self.shards.n_training, self.n_threads)

    cdef int plant(self) except -1 nogil:
        cdef Py_ssize_t slot
        self.n_nodes, self.n_open, self.n_free = 0, 0, self.free_slots.shape[0]
        for slot in range(self.n_free):
            self.free_slots[slot] = self.n_free - 1 - slot
        self.add_node(-1, Sums(0, 0, self.n_train))
        self.division.node, self.tally.node, self.sibling = -1, 0, -1
        return self.search_children(self.n_train)

    cdef Node* add_node(self, Py_ssize_t parent, Sums sums) noexcept nogil:
        cdef Node* node = &self.nodes[self.n_nodes]
        memset(node, 0, sizeof(Node))
        node.parent, node.sums, node.lower, node.upper = parent, sums, -INFINITY, INFINITY
        if parent >= 0:
            node.depth = self.nodes[parent].depth + 1
            node.lower, node.upper = self.nodes[parent].lower, self.nodes[parent].upper
        self.n_nodes += 1
        self.set_value(node)
        return node

    cdef void set_value(self, Node* node) noexcept nogil:
        cdef Search search = Search(&self.limits, node.sums, node.lower, node.upper, 0)
        node.value = step(node.sums, &search) if node.sums.hessian >= self.limits.min_hessian else 0

    cdef Py_ssize_t take_open_leaf(self) noexcept nogil:
        """The leaf of highest gain. With fewer histograms than leaves, max_leaves cannot bind and the order
        is free: the smallest leaf goes first, which keeps at most log2(rows) of them open."""
        cdef Py_ssize_t i, leaf, best = self.n_open - 1
        if self.free_slots.shape[0] >= self.max_leaves:
            for i in range(self.n_open - 2, -1, -1):
                if not beats(self.nodes[self.open_leaves[best]].gain, self.nodes[self.open_leaves[i]].gain):
                    best = i
        leaf = self.open_leaves[best]
        self.n_open -= 1
        for i in range(best, self.n_open):
            self.open_leaves[i] = self.open_leaves[i + 1]
        return leaf

    cdef int split(self, Py_ssize_t at) except -1 nogil:
        cdef Node* node = &self.nodes[at]
        node.left = self.n_nodes
        cdef Node* left = self.add_node(at, node.left_sums)
        cdef Node* right = self.add_node(at, minus(node.sums, node.left_sums))
        cdef bint right_is_smaller = right.sums.count < left.sums.count
        if self.monotonic[node.feature] > 0:
            left.upper = right.lower = (left.value + right.value) / 2
        elif self.monotonic[node.feature] < 0:
            left.lower = right.upper = (left.value + right.value) / 2
        self.describe(at, &self.division)
        self.tally.node, self.sibling = node.left + right_is_smaller, node.left + 1 - right_is_smaller
        self.nodes[self.sibling].histogram = node.histogram
        if self.may_split(self.sibling):
            return self.search_children(node.sums.count)
        self.release(self.sibling)
        return self.divide_rows(node.sums.count)

    cdef void describe(self, Py_ssize_t at, Division* division) noexcept nogil:
        cdef Node* node = &self.nodes[at]
        cdef Py_ssize_t b
        division.node, division.left, division.feature = at, node.left, node.feature
        for b in range(self.n_bins[node.feature]):
            division.goes_left[b] = node.left_bins[b >> 3] >> (b & 7) & 1

    cdef bint may_split(self, Py_ssize_t at) noexcept nogil:
        return (
            self.n_nodes < 2 * self.max_leaves - 1
            and self.nodes[at].depth < self.max_depth
            and self.nodes[at].sums.count >= 2 * self.limits.min_count
        )

    cdef void release(self, Py_ssize_t at) noexcept nogil:
        self.free_slots[self.n_free] = self.nodes[at].histogram
        self.n_free += 1

    cdef bint can_share_rows(self) noexcept nogil:
        return self.n_threads > 1 and self.n_features <= MAX_ROW_SHARED_FEATURES

    cdef Py_ssize_t row_tasks(self, double n_rows) noexcept nogil:
        """Tasks for a pass over so many rows: as many for each thread."""
        cdef Py_ssize_t n = min(<Py_ssize_t>(n_rows / MIN_SHARED_ROWS) + 1, TASKS_PER_THREAD * self.n_threads)
        return min(n - n % self.n_threads if n > self.n_threads else n, self.shards.n_training)

    cdef int divide_rows(self, double n_rows) except -1 nogil:
        self.counted, self.n_tasks = False, self.row_tasks(n_rows / 4)
        return parallel_for(divide_shards, <void*>self, self.n_tasks, self.n_threads)

    cdef int search_children(self, double parent_rows) except -1 nogil:
        """Hands out the parent's rows, and finds the best cut of each child."""
        cdef Py_ssize_t n_rows = <Py_ssize_t>self.nodes[self.tally.node].sums.count
        cdef Py_ssize_t n_panels = self.shards.n_panels, n_slabs = (n_panels + SLAB_PANELS - 1) // SLAB_PANELS
        self.n_free -= 1
        self.nodes[self.tally.node].histogram = self.free_slots[self.n_free]
        self.rows_counted += n_rows
        self.choose_features(self.tally.node, &self.searched[0, 0])
        self.choose_features(self.sibling, &self.searched[1, 0])
        # Merging the threads' cells costs about as much per bin as counting does per row.
        if self.can_share_rows() and n_rows >= max(<Py_ssize_t>MIN_SHARED_ROWS, self.total_bins):
            self.counted, self.n_tasks = True, self.row_tasks(n_rows)
            parallel_for(divide_shards, <void*>self, self.n_tasks, self.n_threads)
        else:
            self.divide_rows(parent_rows)
        self.n_tasks = min(n_panels, (n_slabs + self.n_threads - 1) // self.n_threads * self.n_threads)
        parallel_for(search_panels, <void*>self, self.n_tasks, self.n_threads)
        memset(&self.has_counts[0], False, self.n_threads)
        if self.sibling >= 0:
            self.settle(self.sibling, 1)
        self.settle(self.tally.node, 0)
        return 0

    cdef void choose_features(self, Py_ssize_t at, uint8_t* chosen) noexcept nogil:
        """Flags the features that the node may be split on."""
        cdef Py_ssize_t f, wanted, remaining = 0
        if at < 0 or not self.may_split(at):
            memset(chosen, False, self.n_features)
            return
        self.allow_interactions(at, chosen)
        if self.feature_fraction < 1:
            for f in range(self.n_features):
                remaining += chosen[f]
            wanted = <Py_ssize_t>ceil(self.feature_fraction * remaining)
            for f in range(self.n_features):
                if chosen[f]:
                    chosen[f] = random_below(self.seed, at * self.n_features + f, remaining) < wanted
                    wanted -= chosen[f]
                    remaining -= 1

    cdef void allow_interactions(self, Py_ssize_t at, uint8_t* allowed) noexcept nogil:
        """Flags the features that share a group with all of those above the node."""
        cdef Py_ssize_t f, group, n_used = 0, above = self.nodes[at].parent
        memset(allowed, False, self.n_features)
        if self.groups is None:
            while above >= 0 and n_used < self.max_interaction:
                n_used += not allowed[self.nodes[above].feature]
                allowed[self.nodes[above].feature] = True
                above = self.nodes[above].parent
            if n_used < self.max_interaction:
                memset(allowed, True, self.n_features)
            return
        for group in range(self.groups.shape[0]):
            above = self.nodes[at].parent
            while above >= 0 and self.groups[group, self.nodes[above].feature]:
                above = self.nodes[above].parent
            if above < 0:
                for f in range(self.n_features):
                    allowed[f] |= self.groups[group, f]

    cdef Cumulative histogram(self, Py_ssize_t at, Py_ssize_t f) noexcept nogil:
        cdef Py_ssize_t slot = self.nodes[at].histogram, b = self.first_bin[f]
        return Cumulative(
            &self.histograms[slot, 0, b], &self.histograms[slot, 1, b], &self.histograms[slot, 2, b]
        )

    cdef Cut best_cut(self, Py_ssize_t at, Py_ssize_t f, uint8_t* goes_left) noexcept nogil:
        cdef Cumulative sums = self.histogram(at, f)
        cdef Search search = Search(
            &self.limits, up_to(sums, self.n_bins[f] - 1), self.nodes[at].lower, self.nodes[at].upper,
            self.monotonic[f],
        )
        if self.categorical[f]:
            return categorical_cut(sums, self.n_bins[f], search, goes_left)
        return numeric_cut(sums, self.n_bins[f], search, goes_left)

    cdef void search_feature(self, Py_ssize_t f, int64_t* cells) noexcept nogil:
        cumulate(cells, self.n_bins[f], self.fixed.count_shift, self.histogram(self.tally.node, f))
        if self.searched[0, f]:
            self.scores[0, f] = self.best_cut(self.tally.node, f, NULL).score
        if self.sibling >= 0:
            subtract(self.histogram(self.sibling, f), self.histogram(self.tally.node, f), self.n_bins[f])
        if self.searched[1, f]:
            self.scores[1, f] = self.best_cut(self.sibling, f, NULL).score

    cdef int64_t* merged_cells(self, Py_ssize_t f, int worker) noexcept nogil:
        cdef int64_t* own = &self.cells[worker, f * CELL_STRIDE]
        cdef int other
        for other in range(self.n_threads):
            if self.has_counts[other] and other != worker:
                drain(&self.cells[other, f * CELL_STRIDE], own, self.n_bins[f])
        return own

    cdef void settle(self, Py_ssize_t at, int side) noexcept nogil:
        """Opens the node with its best cut, or leaves it a leaf."""
        cdef Node* node = &self.nodes[at]
        cdef uint8_t goes_left[MAX_BINS]
        cdef Py_ssize_t f, b
        if at == 0:
            node.sums = up_to(self.histogram(0, 0), self.n_bins[0] - 1)
            self.set_value(node)
        cdef Search search = Search(&self.limits, node.sums, node.lower, node.upper, 0)
        cdef double uncut = uncut_score(&search), best = uncut
        node.feature = -1
        for f in range(self.n_features):
            if self.searched[side, f] and beats(self.scores[side, f], best):
                best, node.feature = self.scores[side, f], f
        if node.feature < 0:
            self.release(at)
            return
        cdef Cut cut = self.best_cut(at, node.feature, goes_left)
        node.gain, node.last_bin, node.left_sums = cut.score - uncut, cut.last_bin, cut.left
        for b in range(self.n_bins[node.feature]):
            node.left_bins[b >> 3] |= goes_left[b] << (b & 7)
        node.saw_missing = in_bin(self.histogram(at, node.feature), self.n_bins[node.feature] - 1).count > 0
        self.open_leaves[self.n_open] = at
        self.n_open += 1

    cdef int finish(self) except -1 nogil:
        """Weighs the nodes, and sends missing values that a split never saw to its heavier side."""
        cdef Py_ssize_t at, shard, b
        cdef Node* node
        cdef Node* left
        if self.weights is not None:
            parallel_for(weigh_shard, <void*>self, self.shards.n_training, self.n_threads)
        for at in range(self.n_nodes - 1, -1, -1):
            node = &self.nodes[at]
            node.size = 1
            if node.left:
                left, b = &self.nodes[node.left], self.n_bins[node.feature] - 1
                node.weight, node.size = left[0].weight + left[1].weight, 1 + left[0].size + left[1].size
                if not node.saw_missing and left[0].weight > left[1].weight:
                    node.left_bins[b >> 3] |= 1 << (b & 7)
                node.missing_left = node.left_bins[b >> 3] >> (b & 7) & 1
            elif self.weights is None:
                node.weight = node.sums.count
            else:
                for shard in range(self.shards.n_training):
                    node.weight += self.shard_weights[shard, at]
        return 0

    cdef in_preorder(self):
        ordered = np.empty(self.n_nodes, NODE)
        cdef Node[::1] out = ordered
        cdef Py_ssize_t at
        cdef Node node
        for at in range(self.n_nodes):
            node = self.nodes[at]
            if node.left:
                self.nodes[node.left].place = node.place + 1
                self.nodes[node.left + 1].place = node.place + 1 + self.nodes[node.left].size
            else:
                node.feature = LEAF
            node.value = node.value / self.fixed.scales[0] * self.fixed.scales[1]
            out[node.place] = node
        return ordered

    cdef int divide_shards(self, Py_ssize_t task, int worker) except -1 nogil:
        cdef Range shards = share(self.shards.n_training, task, self.n_tasks)
        cdef Py_ssize_t shard
        for shard in range(shards.begin, shards.end):
            if self.division.node < 0:
                self.shards.reset(shard)
            else:
                self.shards.partition(&self.division, shard, worker)
        if self.counted:
            self.has_counts[worker] = True
            self.shards.count(
                self.tally, shards, Range(0, self.shards.n_panels), &self.cells[worker, 0], worker
            )
        return 0

    cdef int search_panels(self, Py_ssize_t task, int worker) except -1 nogil:
        cdef Range panels = share(self.shards.n_panels, task, self.n_tasks)
        cdef Py_ssize_t f, first = self.shards.panel_edges[panels.begin]
        cdef int64_t* cells = &self.cells[worker, 0]
        if not self.counted:
            self.shards.count(self.tally, Range(0, self.shards.n_training), panels, cells, worker)
        for f in range(first, self.shards.panel_edges[panels.end]):
            self.search_feature(
                f, self.merged_cells(f, worker) if self.counted else cells + (f - first) * CELL_STRIDE
            )
        return 0

    cdef int weigh_shard(self, Py_ssize_t shard, int worker) except -1 nogil:
        cdef const double* weights = &self.weights[self.shards.starts[shard]]
        cdef Py_ssize_t at, i
        cdef double total
        cdef Rows rows
        for at in range(self.n_nodes):
            if not self.nodes[at].left:
                rows, total = self.shards.rows(at, shard), 0
                for i in range(rows.count):
                    total += weights[rows.index[i]]
                self.shard_weights[shard, at] = total
        return 0

    cdef int apply_shard(self, Py_ssize_t shard, int worker) except -1 nogil:
        cdef Py_ssize_t at, i, start = self.shards.starts[shard]
        cdef bint passengers = shard >= self.shards.n_training
        cdef Division division
        cdef double* raw
        cdef double value
        cdef Rows rows
        if passengers:
            self.shards.reset(shard)
        for at in range(self.n_nodes):
            rows = self.shards.rows(at, shard)
            if self.nodes[at].left:
                if passengers:
                    self.describe(at, &division)
                    self.shards.partition(&division, shard, worker)
            elif self.leaf_of != NULL:
                for i in range(rows.count):
                    self.leaf_of[start + rows.index[i]] = self.nodes[at].place
            else:
                raw, value = self.raw + start, self.leaf_values[self.nodes[at].place]
                for i in range(rows.count):
                    raw[rows.index[i]] += value
        return 0


cdef int divide_shards(void* grower, Py_ssize_t block, int worker) except -1 nogil:
    return (<NewtonGrower>grower).divide_shards(block, worker)


cdef int search_panels(void* grower, Py_ssize_t block, int worker) except -1 nogil:
    return (<NewtonGrower>grower).search_panels(block, worker)


cdef int weigh_shard(void* grower, Py_ssize_t block, int worker) except -1 nogil:
    return (<NewtonGrower>grower).weigh_shard(block, worker)


cdef int apply_shard(void* grower, Py_ssize_t block, int worker) except -1 nogil:
    return (<NewtonGrower>grower).apply_shard(block, worker)
