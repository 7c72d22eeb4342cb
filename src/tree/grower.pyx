"""Grows one tree by exact greedy splits (CART: Breiman, Friedman, Olshen and Stone 1984).

A node's loss is its weight times its impurity, and a split's gain is the loss that it removes. A node takes
the split of greatest gain among its drawn features, unless it is pure or a rule forbids that.

    key       a row's place in one ordering of the node: a rank, or the place of a category (keys.pxd)
    cut       the highest key that goes left
    lane      one ordering. D_LANES of them are searched at once, one in each lane of a vector
    channel   one sum that rating a cut needs: the weight, a class's weight, a target's deviations, the count
    table     the left sums of many cuts, laid out [cut][channel][lane]

A node passes through summary.pxd, search.pxd (over scans, criteria and bounds) and splitting.pxd. Its random
numbers depend only on its path, and nodes are numbered afterwards, so threads never change the tree.
"""

import numpy as np

from libc.math cimport INFINITY, M_LN2, isnan
from libc.stdint cimport int8_t, int32_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

from fastml._native.pool cimport checkpoint, parallel_for
from runtime.arrays cimport address, reserve
from runtime.atomic cimport fetch_add
from simd.vector cimport D_LANES
from tree.columns cimport RankedData
from tree.medians cimport MEDIAN_WORDS
from tree.scans cimport FINE_ROWS, PAIRS_ROWS
from tree.search cimport find_split
from tree.seeds cimport random_bits
from tree.splitting cimport apply_split
from tree.state cimport (
    ABSOLUTE_ERROR, ENTROPY, MAX_BINS, MAX_CATEGORIES, SQUARED_ERROR, Categories, Node, Outcome, Problem,
    Rules, Search, Task,
)
from tree.summary cimport summarise

cdef enum:
    NODE_BATCH = 128  # nodes that a thread claims at a time
    TASKS_PER_THREAD = 8  # a subtree with more than this share of a thread's rows is split further first
    SHARED_WORK = 4096  # rows times features below which a node stays with one thread
    MAX_OPEN = 4096
    TABLE_DOUBLES = 1 << 16

cdef struct Branch:
    Task task
    Outcome outcome

cdef struct Growth:
    Problem problem
    Search* team
    int n_threads
    Node* nodes
    Py_ssize_t n_nodes  # claimed
    double* values  # [node][output]
    uint64_t* sets  # [node][word]: the categories that go left
    Py_ssize_t n_words
    Branch* open  # nodes whose children are still to come
    Py_ssize_t n_open


cdef double impurity(const Search* s) noexcept nogil:
    cdef double mean_loss = s.node.loss / (s.node.totals[0] * s.problem.n_outputs) * s.node.target_unit
    if s.problem.rules.criterion == ENTROPY:
        return mean_loss / M_LN2
    return mean_loss * s.node.target_unit if s.problem.rules.criterion == SQUARED_ERROR else mean_loss


cdef double boundary_between(Search* s, Task task, int32_t middle) noexcept nogil:
    """Halfway between the values of the two children."""
    cdef double left, right
    cdef int32_t end = task.end
    task.end = middle
    summarise(s, &task, &left)
    task.start, task.end = middle, end
    summarise(s, &task, &right)
    return min(max(left / 2 + right / 2, task.lower), task.upper)


cdef int split_node(Growth* g, Search* s, Branch* branch, int n_threads) except -1 nogil:
    """Records a node, and partitions its rows if it should be split."""
    cdef const Rules* rules = &g.problem.rules
    cdef const Task* task = &branch.task
    cdef Node* node = g.nodes + task.node
    cdef double* value = g.values + task.node * g.problem.n_outputs
    cdef double removed  # the share of the loss
    summarise(s, task, value)
    value[0] = min(max(value[0], task.lower), task.upper)
    node.start, node.end, node.left, node.n_classes = task.start, task.end, 0, s.node.n_sums
    node.weight, node.impurity = s.node.totals[0] * s.node.weight_unit, 0 if s.node.pure else impurity(s)
    branch.outcome.middle = 0
    if (s.node.pure or task.depth >= rules.max_depth or s.node.n < rules.min_split
            or node.weight < 2 * rules.min_leaf_weight):
        return 0
    find_split(s, n_threads)
    branch.task.constant = s.node.task.constant
    if s.best.score == -INFINITY:
        return 0
    if rules.min_decrease > 0 or rules.max_leaves:
        removed = (s.best.score - s.node.rounder) / s.node.loss if s.node.loss > 0 else 0
        branch.outcome.decrease = removed * node.impurity * node.weight
        if rules.min_decrease > max(0.0, (removed + 1e-11) * node.impurity * node.weight):
            return 0
    branch.outcome.middle = task.start + apply_split(s, node, g.sets + task.node * g.n_words, g.n_words)
    if g.problem.monotonic != NULL and g.problem.monotonic[node.feature]:
        branch.outcome.boundary = boundary_between(s, task[0], branch.outcome.middle)
    return 0


cdef void make_children(Growth* g, Search* s, Branch parent, Task* left, Task* right) noexcept nogil:
    cdef Node* node = g.nodes + parent.task.node
    if s.next_node == s.last_node:
        s.next_node = fetch_add(&g.n_nodes, NODE_BATCH)
        s.last_node = s.next_node + NODE_BATCH
    node.left = s.next_node
    s.next_node += 2
    s.n_splits += 1
    parent.task.depth += 1
    left[0] = right[0] = parent.task
    left.node, right.node = node.left, node.left + 1
    left.end = right.start = parent.outcome.middle
    left.seed, right.seed = random_bits(parent.task.seed, 0), random_bits(parent.task.seed, 1)
    if g.problem.monotonic != NULL and g.problem.monotonic[node.feature] > 0:
        left.upper = right.lower = parent.outcome.boundary
    elif g.problem.monotonic != NULL and g.problem.monotonic[node.feature] < 0:
        left.lower = right.upper = parent.outcome.boundary


cdef inline Py_ssize_t size(const Branch* branch) noexcept nogil:
    return branch.task.end - branch.task.start


cdef int grow_subtree(void* context, Py_ssize_t block, int worker) except -1 nogil:
    """Depth first, the smaller child before the larger, so that the stack stays short."""
    cdef Growth* g = <Growth*>context
    cdef Branch stack[40]
    cdef Branch* top = stack
    cdef bint left_first
    stack[0] = g.open[block]
    while top >= stack:
        split_node(g, g.team + worker, top, 1)
        if top.outcome.middle:
            left_first = 2 * (top.outcome.middle - top.task.start) <= size(top)
            make_children(g, g.team + worker, top[0], &top[left_first].task, &top[1 - left_first].task)
            top += 1
        else:
            top -= 1
    return 0


cdef int split_one(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Growth* g = <Growth*>context
    return split_node(g, g.team + worker, g.open + block, 1)


cdef int larger_first(const void* a, const void* b) noexcept nogil:
    return size(<const Branch*>b) - size(<const Branch*>a)


cdef int threads_for(const Growth* g, const Branch* branch) noexcept nogil:
    cdef bint large = size(branch) > PAIRS_ROWS and size(branch) * g.problem.rules.max_features >= SHARED_WORK
    return g.n_threads if large else 1


cdef int grow_depth_first(Growth* g) except -1 nogil:
    """Large nodes are split side by side, or by all threads where one dominates. Subtrees follow."""
    cdef Py_ssize_t k, n_large, large_rows, limit = size(g.open) // (TASKS_PER_THREAD * g.n_threads)
    while g.n_threads > 1 and 0 < g.n_open <= MAX_OPEN // 2:
        qsort(g.open, g.n_open, sizeof(Branch), larger_first)
        n_large, large_rows = 0, 0
        while n_large < g.n_open and size(g.open + n_large) > limit and threads_for(g, g.open + n_large) > 1:
            n_large, large_rows = n_large + 1, large_rows + size(g.open + n_large)
        if n_large == 0:
            break
        if 3 * size(g.open) * g.n_threads > 4 * large_rows:
            n_large = 1
            split_node(g, g.team, g.open, g.n_threads)
        else:
            parallel_for(split_one, g, n_large, g.n_threads)
        for k in range(n_large - 1, -1, -1):
            if g.open[k].outcome.middle:
                make_children(g, g.team, g.open[k], &g.open[k].task, &g.open[g.n_open].task)
                g.n_open += 1
            else:
                g.n_open -= 1
                g.open[k] = g.open[g.n_open]
    return parallel_for(grow_subtree, g, g.n_open, g.n_threads)


cdef inline bint outranks(const Branch* a, const Branch* b) noexcept nogil:
    if a.outcome.decrease != b.outcome.decrease:
        return a.outcome.decrease > b.outcome.decrease
    return a.task.start < b.task.start


cdef void push(Growth* g, Branch branch) noexcept nogil:
    cdef Py_ssize_t at = g.n_open
    g.n_open += 1
    while at and outranks(&branch, g.open + (at - 1) // 2):
        g.open[at] = g.open[(at - 1) // 2]
        at = (at - 1) // 2
    g.open[at] = branch


cdef Branch pop(Growth* g) noexcept nogil:
    cdef Branch first = g.open[0]
    cdef Py_ssize_t at = 0, child = 1
    g.n_open -= 1
    while child < g.n_open:
        child += child + 1 < g.n_open and outranks(g.open + child + 1, g.open + child)
        if not outranks(g.open + child, g.open + g.n_open):
            break
        g.open[at] = g.open[child]
        at, child = child, 2 * child + 1
    g.open[at] = g.open[g.n_open]
    return first


cdef int grow_best_first(Growth* g) except -1 nogil:
    """`open` is a heap of the leaves that could be split, by decrease."""
    cdef Branch fresh[2]
    cdef Py_ssize_t k, n_fresh = 1, n_leaves = 1
    fresh[0], g.n_open = g.open[0], 0
    while True:
        for k in range(n_fresh):
            if n_leaves == g.problem.rules.max_leaves:
                fresh[k].task.depth = g.problem.rules.max_depth  # no search is needed
            split_node(g, g.team, fresh + k, threads_for(g, fresh + k))
            if fresh[k].outcome.middle:
                push(g, fresh[k])
        if g.n_open == 0 or n_leaves == g.problem.rules.max_leaves:
            return 0
        make_children(g, g.team, pop(g), &fresh[0].task, &fresh[1].task)
        n_fresh, n_leaves = 2, n_leaves + 1


cdef Py_ssize_t collect_rows(Problem* p) noexcept nogil:
    """Lists the rows of positive weight."""
    cdef Py_ssize_t row, n = 0, n_rows = p.data.n_rows
    cdef int32_t* rows = p.rows
    cdef const double* weights = p.row_weights
    if weights == NULL:
        for row in range(n_rows):
            rows[row] = row
        n = n_rows
    else:
        for row in range(n_rows):
            rows[n] = row
            n += weights[row] > 0
    if p.positions != NULL:
        memset(p.positions, 0xFF, n_rows * sizeof(int32_t))
        for row in range(n):
            p.positions[rows[row]] = row
    return n


include "records.pxi"


cdef class Grower:
    """The workspace for growing trees on one set of ranks, one tree at a time."""

    cdef Growth growth
    cdef list memory
    cdef object ranks
    cdef int max_threads

    def __init__(self, ranks, Rules rules, const int8_t[::1] monotonic, Py_ssize_t n_outputs,
                 Py_ssize_t n_classes, Py_ssize_t n_words, Py_ssize_t max_nodes, int n_threads):
        cdef Growth* g = &self.growth
        cdef Problem* p = &g.problem
        self.ranks, self.memory, self.max_threads = ranks, [monotonic], n_threads
        p.data, p.rules = <const RankedData*><size_t>ranks.address, rules
        p.n_outputs, p.n_classes, g.n_words = n_outputs, n_classes, n_words
        p.monotonic = &monotonic[0] if monotonic is not None else NULL
        cdef Py_ssize_t k, n = p.data.n_rows, stride = (max(n_classes, 2 * n_outputs) + 2) * D_LANES
        p.table_size = max((PAIRS_ROWS + 2) * stride, min(<Py_ssize_t>TABLE_DOUBLES, (MAX_BINS + 2) * stride))
        p.rows = <int32_t*>reserve(self.memory, 4 * n + 4, False)
        if p.data.sparse:
            p.positions = <int32_t*>reserve(self.memory, 4 * n, False)
        max_nodes += NODE_BATCH * (n_threads + 1)
        g.nodes = <Node*>reserve(self.memory, max_nodes * sizeof(Node), False)
        g.values = <double*>reserve(self.memory, 8 * max_nodes * n_outputs, False)
        g.sets = <uint64_t*>reserve(self.memory, 8 * max_nodes * n_words, False)
        g.open = <Branch*>reserve(self.memory, (min(rules.max_leaves, n) + MAX_OPEN + 1) * sizeof(Branch), False)
        g.team = <Search*>reserve(self.memory, n_threads * sizeof(Search), True)
        for k in range(n_threads):
            self.equip(g.team + k, stride)

    cdef int equip(self, Search* s, Py_ssize_t stride) except -1:
        cdef Problem* p = &self.growth.problem
        cdef Py_ssize_t n = p.data.n_rows, d = p.data.n_features, column = (MAX_BINS + 2) * D_LANES
        cdef Py_ssize_t per_output = 2 if p.rules.criterion == ABSOLUTE_ERROR else 1
        cdef Py_ssize_t n_gathered = 2 if p.n_classes else 1 + p.n_outputs * per_output
        s.problem = p
        s.gathered = <double*>reserve(self.memory, 8 * (n + D_LANES) * n_gathered, False)
        s.channels = <int32_t*>reserve(self.memory, 4 * (n + D_LANES) * p.n_outputs, False)
        s.keys = <int32_t*>reserve(self.memory, 4 * (D_LANES * n + 64), True)
        s.items = <uint64_t*>reserve(self.memory, 16 * (n + 1), False)
        s.spare = s.items + n + 1
        s.table = <double*>reserve(self.memory, 8 * (p.table_size + 3 * column), False)
        s.cuts = s.table + p.table_size
        s.scores, s.left_losses = s.cuts + column, s.cuts + 2 * column
        memset(s.cuts, 0, 8 * (PAIRS_ROWS + 2) * D_LANES)
        s.fine_table = <double*>reserve(self.memory, 8 * ((FINE_ROWS + 3) * stride + FINE_ROWS * D_LANES), True)
        s.running = s.fine_table + FINE_ROWS * stride
        s.totals, s.lane_totals = s.running + stride, s.running + 2 * stride
        s.fine_cuts = s.running + 3 * stride
        s.features = <int32_t*>reserve(self.memory, 4 * (3 * d + 2 * (p.n_classes + 2)), True)
        s.picks, s.seen_at = s.features + d, <uint32_t*>s.features + 2 * d
        s.channel_of_class = s.features + 3 * d
        s.class_of_channel = s.channel_of_class + p.n_classes + 2
        if p.rules.criterion == ABSOLUTE_ERROR:
            s.medians = <double*>reserve(self.memory, 8 * MEDIAN_WORDS * (n + 1), False)
        if self.growth.n_words:
            s.categories = <Categories*>reserve(self.memory, sizeof(Categories), True)
            memset(s.categories.keys, 0xFF, (MAX_CATEGORIES + 1) * sizeof(int32_t))
        return 0

    def grow(self, const uint8_t[::1] y, const double[::1] weights, uint64_t seed, double min_leaf_weight,
             double min_decrease, int n_threads):
        """Grows a tree, and returns the number of rows scanned.

        y holds the bytes of [output][row] float64 targets, or of int32 classes numbered through the outputs.
        """
        cdef Growth* g = &self.growth
        cdef Problem* p = &g.problem
        cdef Py_ssize_t k, j, n
        p.targets, p.labels = <const double*>&y[0], <const int32_t*>&y[0]
        p.row_weights = &weights[0] if weights is not None else NULL
        p.rules.min_leaf_weight, p.rules.min_decrease = min_leaf_weight, min_decrease
        g.n_threads, g.n_nodes, g.n_open = min(n_threads, self.max_threads), 2, 1
        for k in range(self.max_threads):
            g.team[k].next_node = g.team[k].last_node = g.team[k].n_splits = g.team[k].rows_scanned = 0
            for j in range(p.data.n_features):
                g.team[k].features[j] = j
        with nogil:
            n = collect_rows(p)
            if n:
                g.open[0].task = Task(random_bits(seed, 0), 0, -INFINITY, INFINITY, 0, 0, n, 0)
                if p.rules.max_leaves:
                    grow_best_first(g)
                else:
                    grow_depth_first(g)
                checkpoint()
        if n == 0:
            raise ValueError("A tree needs at least one row of positive weight.")
        return sum([g.team[k].rows_scanned for k in range(g.n_threads)])

    def records(self, bint every_node, int32_t[::1] leaf_of_row):
        """The tree just grown, as the arrays of _structure.Records. Its inputs must still live."""
        return write_records(&self.growth, every_node, leaf_of_row)
