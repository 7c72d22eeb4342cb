"""Neighbour search in the k-d tree of kd_build.pyx.

A node measures the query against the boxes of all its children at once, and visits them nearest first,
until the next is beyond the collector's limit. A box is as far as its nearest point, measured by the same
fold as the rows. Rounding is monotonic, so no row inside can come out nearer, and pruning is exact: even
a tie is skipped if the child holds only higher indices.
"""

from libc.stdint cimport int32_t

from distance.fold cimport (
    GROUP, GROUP_VECTORS, MINKOWSKI, SQUARED, Metric, fold_norm, fold_squares, lanes_within, least_of_group,
    store_group, strike_lane,
)
from distance.kd_layout cimport FAN, FIRST, INNER, LOWEST, N_FIELDS, SIZE
from fastml._native.collect cimport Collector, Neighbors, Sink, after, close_collector, offer, open_collector
from fastml._native.pool cimport checkpoint, parallel_for
from fastml._native.rows cimport Rows, RowSet, bytes_of, read_row
from runtime.atomic cimport fetch_add
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport (
    D_LANES, F_LANES, count_bits, lowest_bit, prefetch, real, vd, vd_load, vd_load_real, vd_max, vd_min,
    vd_splat, vd_store, vi, vi_bits, vi_eq, vi_load, vi_lt, vi_splat, vi_store,
)

cdef enum:
    BLOCK = 64
    SORTED_LANES = 5  # so many rows of a group are worth putting in order
    ROWS_PER_CHECKPOINT = 1 << 20

cdef struct Layout:
    const int32_t* order
    const int32_t* nodes
    const void* boxes
    const void* leaves
    Py_ssize_t d
    bint single

cdef struct Job:
    Layout tree
    const RowSet* queries
    const int32_t* sequence
    Metric metric
    Sink* sink
    Py_ssize_t n_measured

cdef struct Walk:
    Layout tree
    Metric metric
    Collector collector
    double* query
    double* corners  # d x FAN: the point of each box that is nearest to the query
    Py_ssize_t n_measured


cdef inline void measure(Walk* walk, const real* columns, Py_ssize_t stride, double* values) noexcept nogil:
    cdef vd vectors[GROUP_VECTORS]
    if walk.metric.kind == SQUARED:
        fold_squares(walk.query, columns, stride, walk.tree.d, vectors)
    else:
        fold_norm(walk.metric, walk.query, columns, stride, walk.tree.d, vectors)
    store_group(vectors, values)
    walk.n_measured += GROUP


cdef int offer_ascending(
    Collector* collector, const double* values, const int32_t* rows, unsigned lanes
) except -1 nogil:
    """Offers rows in about their order, ranked without a branch, so that few displace each other."""
    cdef int32_t keys[GROUP]
    cdef int32_t ranks[GROUP]
    cdef int32_t ascending[GROUP]
    cdef vi rank, own
    cdef Py_ssize_t lane, v
    for lane in range(GROUP):  # the leading bits of each value, and then its lane
        keys[lane] = (<const int32_t*>values)[2 * lane + 1] & 0x7FFFFFF0 | lane | (~lanes >> lane & 1) * 0x7FFFFFF0
    for v in range(GROUP // F_LANES):
        own, rank = vi_load(keys + v * F_LANES), vi_splat(0)
        for lane in range(GROUP):
            rank = rank - vi_lt(vi_splat(keys[lane]), own)
        vi_store(ranks + v * F_LANES, rank)
    for lane in range(GROUP):
        ascending[ranks[lane]] = lane
    for lane in range(count_bits(lanes)):
        offer(collector, values[ascending[lane]], rows[ascending[lane]])
    return 0


cdef inline int scan_leaf(Walk* walk, const real* leaves, Py_ssize_t first, Py_ssize_t size) except -1 nogil:
    cdef double values[GROUP]
    cdef Py_ssize_t done = 0
    cdef unsigned lanes
    while done < size:
        measure(walk, leaves + first * walk.tree.d + done, size, values)
        lanes = lanes_within(values, walk.collector.limit, size - done)
        if count_bits(lanes) >= SORTED_LANES and walk.collector.sink.k:
            offer_ascending(&walk.collector, values, walk.tree.order + first + done, lanes)
            lanes = 0
        while lanes:
            offer(&walk.collector, values[lowest_bit(lanes)], walk.tree.order[first + done + lowest_bit(lanes)])
            lanes &= lanes - 1
        done += GROUP
    return 0


cdef inline unsigned measure_boxes(Walk* walk, const real* box, const int32_t* node, double* bounds) noexcept nogil:
    """Returns a bit for each child that has rows."""
    cdef Py_ssize_t j, v, d = walk.tree.d
    cdef unsigned empty = 0
    cdef vd corner
    for j in range(d):
        for v in range(GROUP_VECTORS):
            corner = vd_min(vd_splat(walk.query[j]), vd_load_real(box + (d + j) * FAN + v * D_LANES))
            corner = vd_max(corner, vd_load_real(box + j * FAN + v * D_LANES))
            vd_store(walk.corners + j * FAN + v * D_LANES, corner)
    measure(walk, walk.corners, FAN, bounds)
    if walk.metric.kind == MINKOWSKI:  # its powers are not monotonic to the last bit
        for j in range(FAN):
            bounds[j] *= 1 - 1e-11
    for v in range(FAN // F_LANES):
        empty |= vi_bits(vi_eq(vi_load(node + SIZE + v * F_LANES), vi_splat(0))) << (v * F_LANES)
    return ~empty


cdef int visit(Walk* walk, const real* boxes, Py_ssize_t index) except -1 nogil:
    cdef const int32_t* node = walk.tree.nodes + index * N_FIELDS * FAN
    cdef double bounds[FAN]
    cdef unsigned waiting = measure_boxes(walk, boxes + index * 2 * walk.tree.d * FAN, node, bounds)
    cdef vd unvisited[GROUP_VECTORS]
    cdef Py_ssize_t child, v
    for v in range(GROUP_VECTORS):
        unvisited[v] = vd_load(bounds + v * D_LANES)
    while True:
        waiting &= lanes_within(bounds, walk.collector.limit, FAN)
        if not waiting:
            return 0
        child = lowest_bit(waiting & lanes_within(bounds, least_of_group(unvisited), FAN))
        waiting &= ~(1u << child)
        strike_lane(unvisited, child)
        if after(bounds[child], node[LOWEST + child], walk.collector.limit, walk.collector.last):
            continue
        if node[INNER + child]:
            visit(walk, boxes, node[INNER + child])
        else:
            scan_leaf(walk, <const real*>walk.tree.leaves, node[FIRST + child], node[SIZE + child])


cdef int search_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef Py_ssize_t at, query, ahead, line, checked = 0, stop = min((block + 1) * BLOCK, job.queries.n)
    cdef Walk walk
    walk.tree, walk.metric, walk.n_measured = job.tree, job.metric, 0
    walk.corners = <double*>take(&scratch, (FAN + 1) * job.tree.d * sizeof(double))
    walk.query = walk.corners + FAN * job.tree.d
    try:
        for at in range(block * BLOCK, stop):
            query = job.sequence[at] if job.sequence else at
            if job.sequence:
                ahead = job.sequence[min(at + 2, stop - 1)]
                prefetch(bytes_of(job.queries, ahead))
                for line in range(0, min(job.sink.k + 7, 128), 8):
                    prefetch(job.sink.values + ahead * job.sink.k + line)
                    prefetch(job.sink.indices + ahead * job.sink.k + line)
            read_row(job.queries, query, walk.query, 1)
            open_collector(&walk.collector, job.sink, query, 0)
            if job.tree.single:
                visit(&walk, <const float*>job.tree.boxes, 0)
            else:
                visit(&walk, <const double*>job.tree.boxes, 0)
            close_collector(&walk.collector)
            if walk.n_measured > checked + ROWS_PER_CHECKPOINT:
                checked = walk.n_measured
                checkpoint()
    finally:
        release(&scratch)
    fetch_add(&job.n_measured, walk.n_measured)
    return 0


cdef class Walker:
    """Searches a built tree. `boxes` and `leaves` are single rows, and `leaves` runs on for GROUP values."""

    cdef Layout tree
    cdef object arrays

    def __cinit__(self, const int32_t[::1] order, const int32_t[:, :, ::1] nodes, Rows boxes, Rows leaves, d):
        self.arrays = order, nodes, boxes, leaves
        self.tree = Layout(&order[0], &nodes[0, 0, 0], boxes.view.values, leaves.view.values, d, leaves.view.single)

    def search(self, Rows queries, const int32_t[::1] sequence, int kind, double p, Neighbors found, int n_threads):
        """Takes the queries in the order of `sequence`. Returns the number of rows and boxes measured."""
        cdef Job job = Job(self.tree, &queries.view, NULL, Metric(kind, p), &found.sink, 0)
        if sequence is not None:
            job.sequence = &sequence[0]
        with nogil:
            parallel_for(search_block, &job, (job.queries.n + BLOCK - 1) // BLOCK, n_threads)
        return job.n_measured
