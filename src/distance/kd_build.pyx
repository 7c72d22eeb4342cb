"""Builds the k-d tree that kd_search.pyx walks.

A node cuts its rows up to four times, into at most FAN children. Each cut is at the mean of the column
with the largest variance, both taken from a sample, and all rows then pass the four cuts in one go
without a branch. The partition is stable, so rows stay in index order within every child.

    nodes[node, FIRST or SIZE, child]   the child's rows, as a range of `order`
    nodes[node, INNER, child]           the child's own node, or 0 for a leaf
    nodes[node, LOWEST, child]          the lowest row index in the child
    boxes[node, 0 or 1, j, child]       the child's least and greatest value in column j
    leaves[first * d + j * size + i]    column j of a leaf's i-th row
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset

from fastml._native.pool cimport checkpoint, parallel_for
from runtime.scratch cimport Scratch, release, take

from distance.kd_layout cimport FAN, FIRST, INNER, LOWEST, N_FIELDS, SIZE


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* p)

ctypedef fused real:
    float
    double

cdef enum:
    SAMPLE_PER_CHILD = 4
    LARGE_NODE = 1 << 13  # from here on, a sample four times as large costs nothing
    NODES_PER_BLOCK = 16
    AHEAD = 16  # rows to prefetch

cdef struct Job:
    const void* X
    Py_ssize_t d
    int32_t* order
    int32_t* nodes
    Py_ssize_t n_nodes
    Py_ssize_t nodes_per_block
    Py_ssize_t leaf_size
    void* boxes
    void* leaves
    bint single

# The cuts of one node, as a binary heap with its root at 1. A row goes right if it exceeds the threshold.
cdef struct Cuts:
    Py_ssize_t columns[FAN]
    double thresholds[FAN]


cdef bint choose_cuts(
    const real* X, Py_ssize_t d, int32_t* sample, Py_ssize_t size, Cuts* cuts, int at, int n_children, double* sums
) noexcept nogil:
    """Fills the heap from `at` down. Returns whether the sample's rows differ."""
    cdef const real* row
    cdef const real* pivot = X + sample[0] * d
    cdef double* squares = sums + d
    cdef double gap, spread, widest = 0
    cdef Py_ssize_t i, j, column = 0, n_left = 0
    cdef int32_t moved
    memset(sums, 0, 2 * d * sizeof(double))
    for i in range(1, size):
        row = X + sample[i] * d
        for j in range(d):
            gap = <double>row[j] - pivot[j]
            sums[j] += gap
            squares[j] += gap * gap
    for j in range(d):
        spread = squares[j] * size - sums[j] * sums[j]
        column, widest = j if spread > widest else column, max(spread, widest)
    if not widest > 0:
        return False
    cuts.columns[at], cuts.thresholds[at] = column, pivot[column] + sums[column] / size
    if 2 * at < n_children:
        for i in range(size):
            moved, sample[i] = sample[i], sample[n_left]
            sample[n_left] = moved
            n_left += X[moved * d + column] <= cuts.thresholds[at]
        if n_left:
            choose_cuts(X, d, sample, n_left, cuts, 2 * at, n_children, sums)
        if n_left < size:
            choose_cuts(X, d, sample + n_left, size - n_left, cuts, 2 * at + 1, n_children, sums)
    return True


cdef void route(
    const real* X, Py_ssize_t d, const int32_t* rows, Py_ssize_t size, const Cuts* cuts, int depth,
    uint8_t* children, int32_t* sizes,
) noexcept nogil:
    cdef const real* row
    cdef Py_ssize_t i, at, _level
    for i in range(size):
        prefetch(X + rows[min(i + AHEAD, size - 1)] * d)
        row, at = X + rows[i] * d, 1
        for _level in range(depth):
            at = 2 * at + (row[cuts.columns[at]] > cuts.thresholds[at])
        children[i] = at - (1 << depth)
    memset(sizes, 0, FAN * sizeof(int32_t))
    for i in range(size):
        sizes[children[i]] += 1


cdef int split_node(const real* X, const Job* job, int32_t* node, Scratch* scratch) except -1 nogil:
    """On entry the node's first child holds all of its rows."""
    cdef Py_ssize_t first = node[FIRST], size = node[SIZE], i, n_sample, child
    cdef int32_t* rows = job.order + first
    cdef double* sums = <double*>take(scratch, 2 * job.d * sizeof(double) + 5 * size)
    cdef int32_t* spare = <int32_t*>(sums + 2 * job.d)
    cdef uint8_t* children = <uint8_t*>(spare + size)
    cdef int32_t ends[FAN]
    cdef int depth = 1
    cdef Cuts cuts
    while depth < 4 and size > (job.leaf_size * 2 // 3) << depth:
        depth += 1
    n_sample = min(size, (SAMPLE_PER_CHILD << depth) * (4 if size >= LARGE_NODE else 1))
    while True:
        for i in range(FAN):
            cuts.columns[i], cuts.thresholds[i] = 0, INFINITY
        for i in range(n_sample):
            spare[i] = rows[<Py_ssize_t>(i * (<double>size / n_sample))]
        if choose_cuts(X, job.d, spare, n_sample, &cuts, 1, 1 << depth, sums) or n_sample == size:
            break
        n_sample = size
    route(X, job.d, rows, size, &cuts, depth, children, node + SIZE)
    if node[SIZE + children[0]] == size:  # duplicates: divide them by index
        node[SIZE + children[0]] = 0
        for i in range(size):
            children[i] = (i << depth) // size
            node[SIZE + children[i]] += 1
    for child in range(FAN):
        node[FIRST + child] = ends[child] = first
        first += node[SIZE + child]
    memcpy(spare, rows, size * sizeof(int32_t))
    for i in range(size):
        job.order[ends[children[i]]] = spare[i]
        ends[children[i]] += 1
    for child in range(FAN):
        node[LOWEST + child] = job.order[node[FIRST + child]] if node[SIZE + child] else 0
    return 0


cdef int split_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef Py_ssize_t node
    for node in range(block * job.nodes_per_block, min((block + 1) * job.nodes_per_block, job.n_nodes)):
        if job.single:
            split_node(<const float*>job.X, job, job.nodes + node * N_FIELDS * FAN, &scratch)
        else:
            split_node(<const double*>job.X, job, job.nodes + node * N_FIELDS * FAN, &scratch)
        release(&scratch)
    return 0


cdef void fill_node(const real* X, const Job* job, Py_ssize_t index) noexcept nogil:
    """Copies the node's leaves, and sets its boxes. Those of the nodes below must be set."""
    cdef Py_ssize_t d = job.d, child, first, size, i, j
    cdef const int32_t* node = job.nodes + index * N_FIELDS * FAN
    cdef real* box = <real*>job.boxes + index * 2 * d * FAN
    cdef const real* least
    cdef const real* greatest
    cdef real* leaf
    cdef real low, high
    for i in range(node[FIRST], node[FIRST + FAN - 1] + node[SIZE + FAN - 1] if index else 0):
        if i - node[FIRST] > FAN * job.leaf_size:
            break
        prefetch(X + job.order[i] * d)
    for child in range(FAN):
        first, size = node[FIRST + child], node[SIZE + child]
        leaf = <real*>job.leaves + first * d
        for i in range(0 if node[INNER + child] else size):
            for j in range(d):
                leaf[j * size + i] = X[job.order[first + i] * d + j]
        for j in range(d):
            least = greatest = leaf + j * size
            if node[INNER + child]:
                least = <real*>job.boxes + (node[INNER + child] * 2 * d + j) * FAN
                greatest, size = least + d * FAN, FAN
            low, high = INFINITY, -INFINITY
            for i in range(size):
                low, high = min(low, least[i]), max(high, greatest[i])
            box[j * FAN + child], box[(d + j) * FAN + child] = low, high


cdef struct FillJob:
    Job tree
    Py_ssize_t start


cdef int fill_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef FillJob* job = <FillJob*>context
    cdef Py_ssize_t index, first = job.start + block * NODES_PER_BLOCK
    for index in range(first, min(first + NODES_PER_BLOCK, job.tree.n_nodes)):
        if job.tree.single:
            fill_node(<const float*>job.tree.X, &job.tree, index)
        else:
            fill_node(<const double*>job.tree.X, &job.tree, index)
    return 0


def split(const real[:, ::1] X, int32_t[::1] order, int32_t[:, :, ::1] nodes, Py_ssize_t leaf_size, int n_threads):
    """Splits one level of nodes, each of which has all its rows in its first child."""
    cdef Py_ssize_t n_nodes = nodes.shape[0], per_block = 1 + n_nodes // 256
    cdef Job job = Job(
        &X[0, 0], X.shape[1], &order[0], &nodes[0, 0, 0], n_nodes, per_block, leaf_size, NULL, NULL, real is float
    )
    with nogil:
        parallel_for(split_block, &job, (n_nodes + per_block - 1) // per_block, n_threads)


def fill(
    const real[:, ::1] X, int32_t[::1] order, int32_t[:, :, ::1] nodes, Py_ssize_t start, Py_ssize_t stop,
    Py_ssize_t leaf_size, real[:, :, :, ::1] boxes, real[::1] leaves, int n_threads,
):
    """Sets the leaves and boxes of the level of nodes from start to stop."""
    cdef FillJob job
    job.start, job.tree = start, Job(
        &X[0, 0], X.shape[1], &order[0], &nodes[0, 0, 0], stop, 0, leaf_size, &boxes[0, 0, 0, 0], &leaves[0],
        real is float,
    )
    with nogil:
        parallel_for(fill_block, &job, (stop - start + NODES_PER_BLOCK - 1) // NODES_PER_BLOCK, n_threads)


def restore(const int32_t[::1] order, const int32_t[:, :, ::1] nodes, const real[::1] leaves, real[:, ::1] X):
    """Copies the rows back out of the leaves."""
    cdef Py_ssize_t d = X.shape[1], index, child, first, size, i, j
    cdef const int32_t* node
    with nogil:
        for index in range(nodes.shape[0]):
            node = &nodes[index, 0, 0]
            for child in range(FAN):
                first, size = node[FIRST + child], 0 if node[INNER + child] else node[SIZE + child]
                for i in range(size):
                    for j in range(d):
                        X[order[first + i], j] = leaves[first * d + j * size + i]


cdef void summarise_leaf(
    const double* leaf, const double* weights, Py_ssize_t size, Py_ssize_t d, const double* low, double* moments
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double gap, weighted, first, second
    for i in range(size):
        moments[d * FAN] += weights[i] if weights else 1
    for j in range(d):
        first = second = 0
        for i in range(size):
            gap = leaf[j * size + i] - low[j * FAN]
            weighted = gap * weights[i] if weights else gap
            first += weighted
            second += weighted * gap
        moments[j * FAN] = first
        moments[(d + 1) * FAN] += second


cdef void merge_cell(
    const double* part, const double* part_low, Py_ssize_t d, const double* low, double* moments
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double gap, mass = part[d * FAN]
    for j in range(d):
        gap = part_low[j * FAN] - low[j * FAN]
        moments[j * FAN] += part[j * FAN] + mass * gap
        moments[(d + 1) * FAN] += gap * (2 * part[j * FAN] + mass * gap)
    moments[d * FAN] += mass
    moments[(d + 1) * FAN] += part[(d + 1) * FAN]


def summarise(
    const int32_t[:, :, ::1] nodes, const double[:, :, :, ::1] boxes, const double[::1] leaves,
    const double[::1] weights, double[:, :, ::1] moments,
):
    """Adds each cell's moments (see cells.pxd) to zeros, from the leaves up. `weights` may be None."""
    cdef Py_ssize_t d = boxes.shape[2], index, child, part, first, inner
    cdef const int32_t* node
    cdef const double* weighed = NULL if weights is None else &weights[0]
    with nogil:
        for index in range(nodes.shape[0] - 1, -1, -1):
            node = &nodes[index, 0, 0]
            for child in range(FAN):
                first, inner = node[FIRST + child], node[INNER + child]
                if not inner:
                    summarise_leaf(
                        &leaves[first * d], weighed + first if weighed else NULL, node[SIZE + child], d,
                        &boxes[index, 0, 0, child], &moments[index, 0, child],
                    )
                for part in range(FAN if inner else 0):
                    if moments[inner, d, part]:
                        merge_cell(
                            &moments[inner, 0, part], &boxes[inner, 0, 0, part], d, &boxes[index, 0, 0, child],
                            &moments[index, 0, child],
                        )
            checkpoint()
