"""Shortest paths between all nodes of an undirected graph, and from new points through it.

SOURCES neighbouring nodes are searched from at once, one per vector lane. Their shortest paths run nearly
alike, so the nodes are visited in Dijkstra's order from one of them. Sweeps up and down that order revisit
each node that has come nearer in any lane, and end when none has. Every distance is then the least
left-to-right sum along a path, as Dijkstra's algorithm would give it.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from fastml._native.pool cimport checkpoint, parallel_for
from runtime.arrays cimport address
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport (
    D_LANES, real, vd, vd_fma, vd_load, vd_load_real, vd_lt, vd_min, vd_splat, vd_sum, vl, vl_bits, vl_splat,
)

cdef enum:
    SOURCES = 32
    VECTORS = SOURCES // 2  # at the narrowest level
    CHUNK = 512  # columns of the distances that a query keeps in L1
    CHUNK_VECTORS = CHUNK // 2
    QUERY_BLOCK = 8

cdef struct Graph:  # numbered so that consecutive nodes are close
    Py_ssize_t n
    const int64_t* starts
    const int32_t* heads
    const double* lengths
    const Py_ssize_t* row_of  # per node: its row and column in the result
    const Py_ssize_t* node_of  # per row
    double* out

cdef struct Entry:
    double distance
    Py_ssize_t node


cdef inline void sift_up(Entry* heap, int32_t* place, Py_ssize_t at, Entry entry) noexcept nogil:
    while at and entry.distance < heap[(at - 1) // 2].distance:
        heap[at] = heap[(at - 1) // 2]
        place[heap[at].node], at = at, (at - 1) // 2
    heap[at], place[entry.node] = entry, at


cdef inline Entry pop(Entry* heap, int32_t* place, Py_ssize_t size) noexcept nogil:
    """The hole sinks to a leaf without a branch on the data, and the last entry then rises from there."""
    cdef Entry least = heap[0], last = heap[size - 1]
    cdef Py_ssize_t child, at = 0
    heap[size - 1].distance = INFINITY
    while 2 * at + 2 < size:
        child = 2 * at + 1 + (heap[2 * at + 2].distance < heap[2 * at + 1].distance)
        heap[at] = heap[child]
        place[heap[at].node], at = at, child
    sift_up(heap, place, at, last)
    return least


cdef int order_from(const Graph* graph, Py_ssize_t source, int32_t* order, Scratch* scratch) except -1 nogil:
    """Lists the nodes by their distance from `source`. The graph is connected."""
    cdef Entry* heap = <Entry*>take(scratch, graph.n * sizeof(Entry))
    cdef int32_t* place = <int32_t*>take(scratch, graph.n * sizeof(int32_t))
    cdef double* best = <double*>take(scratch, graph.n * sizeof(double))
    cdef Py_ssize_t i, edge, head, size = 1
    cdef Entry near
    for i in range(graph.n):
        best[i] = INFINITY
    heap[0], best[source] = Entry(0, source), 0
    for i in range(graph.n):
        if not size:
            with gil:
                raise ValueError("The graph is not connected.")
        near, size = pop(heap, place, size), size - 1
        order[i] = near.node
        for edge in range(graph.starts[near.node], graph.starts[near.node + 1]):
            head = graph.heads[edge]
            if near.distance + graph.lengths[edge] < best[head]:
                if best[head] == INFINITY:
                    place[head], size = size, size + 1
                best[head] = near.distance + graph.lengths[edge]
                sift_up(heap, place, place[head], Entry(best[head], head))
    return 0


cdef inline void relax(const Graph* graph, Py_ssize_t node, vd* distances, uint8_t* pending) noexcept nogil:
    """Takes the node's distances from its neighbours'. If any falls, the neighbours must be looked at again."""
    cdef Py_ssize_t edge, v, n_vectors = SOURCES // D_LANES
    cdef vd* own = distances + node * n_vectors
    cdef const vd* other
    cdef vd best[VECTORS]
    cdef vd length
    cdef vl fallen = vl_splat(0)
    for v in range(n_vectors):
        best[v] = own[v]
    for edge in range(graph.starts[node], graph.starts[node + 1]):
        other, length = distances + graph.heads[edge] * n_vectors, vd_splat(graph.lengths[edge])
        for v in range(n_vectors):
            best[v] = vd_min(best[v], other[v] + length)
    for v in range(n_vectors):
        fallen |= vd_lt(best[v], own[v])
        own[v] = best[v]
    if vl_bits(fallen):
        for edge in range(graph.starts[node], graph.starts[node + 1]):
            pending[graph.heads[edge]] = True


cdef int settle(const Graph* graph, const int32_t* order, vd* distances, uint8_t* pending) except -1 nogil:
    cdef Py_ssize_t i, node, sweep = 0
    cdef bint busy = True
    while busy:
        busy = False
        for i in range(graph.n):
            node = order[graph.n - 1 - i if sweep % 4 == 1 else i]
            if pending[node]:
                pending[node], busy = False, True
                relax(graph, node, distances, pending)
        sweep += 1
        checkpoint()
    return 0


cdef int search_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef const Graph* graph = <Graph*>context
    cdef Py_ssize_t i, lane, column, n = graph.n, first = task * SOURCES
    cdef Py_ssize_t n_sources = min(<Py_ssize_t>SOURCES, n - first)
    cdef Scratch scratch = Scratch(NULL)
    cdef double* distances
    cdef int32_t* order
    try:
        order = <int32_t*>take(&scratch, n * sizeof(int32_t))
        order_from(graph, first + n_sources // 2, order, &scratch)
        distances = <double*>take(&scratch, n * SOURCES * sizeof(double))
        for i in range(n * SOURCES):
            distances[i] = INFINITY
        for lane in range(n_sources):
            distances[(first + lane) * SOURCES + lane] = 0
        settle(graph, order, <vd*>distances, <uint8_t*>memset(take(&scratch, n), True, n))
        for column in range(0, n, 64):
            for lane in range(n_sources):
                for i in range(column, min(column + 64, n)):
                    graph.out[graph.row_of[first + lane] * n + i] = distances[graph.node_of[i] * SOURCES + lane]
    finally:
        release(&scratch)
    return 0


def all_pairs(
    const int64_t[::1] starts, const int32_t[::1] heads, const double[::1] lengths, const Py_ssize_t[::1] row_of,
    double[:, ::1] out, int n_threads,
):
    """Fills `out` for a connected, symmetric CSR graph, whose node i has row and column row_of[i]."""
    cdef const Py_ssize_t[::1] node_of = np.argsort(row_of)
    cdef Graph graph = Graph(out.shape[0], &starts[0], &heads[0], &lengths[0], &row_of[0], &node_of[0], &out[0, 0])
    with nogil:
        parallel_for(search_task, &graph, (graph.n + SOURCES - 1) // SOURCES, n_threads)


cdef struct Queries:
    Py_ssize_t n, n_queries, n_outputs
    const void* distances
    bint single
    const int64_t* starts
    const Py_ssize_t* entries
    const double* lengths
    double unit
    const double* axes  # [output, column], padded with zeros to whole chunks
    double* out


cdef inline void project_query(const Queries* job, const real* distances, Py_ssize_t query) noexcept nogil:
    cdef vd nearest[CHUNK_VECTORS]
    cdef Py_ssize_t chunk, first, width, edge, v, j, output, padded = (job.n + CHUNK - 1) // CHUNK * CHUNK
    cdef const real* row
    cdef vd total, length
    for chunk in range(padded // CHUNK):
        first = chunk * CHUNK
        width = min(<Py_ssize_t>CHUNK, job.n - first)
        for v in range(CHUNK // D_LANES):
            nearest[v] = vd_splat(INFINITY)
        for edge in range(job.starts[query], job.starts[query + 1]):
            row, length = distances + job.entries[edge] * job.n + first, vd_splat(job.lengths[edge])
            for v in range(width // D_LANES):
                nearest[v] = vd_min(nearest[v], vd_load_real(row + v * D_LANES) + length)
            for j in range(width // D_LANES * D_LANES, width):
                (<double*>nearest)[j] = min((<double*>nearest)[j], row[j] + job.lengths[edge])
        memset(<double*>nearest + width, 0, (CHUNK - width) * sizeof(double))
        for v in range(CHUNK // D_LANES):
            length = nearest[v] * vd_splat(job.unit)
            nearest[v] = length * length
        for output in range(job.n_outputs):
            total = vd_splat(0)
            for v in range(CHUNK // D_LANES):
                total = vd_fma(nearest[v], vd_load(job.axes + output * padded + first + v * D_LANES), total)
            job.out[query * job.n_outputs + output] += vd_sum(total)


cdef int query_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef const Queries* job = <Queries*>context
    cdef Py_ssize_t query
    for query in range(task * QUERY_BLOCK, min((task + 1) * QUERY_BLOCK, job.n_queries)):
        if job.single:
            project_query(job, <const float*>job.distances, query)
        else:
            project_query(job, <const double*>job.distances, query)
    return 0


def project(
    distances, const int64_t[::1] starts, const Py_ssize_t[::1] entries, const double[::1] lengths, double unit, axes,
    int n_threads,
):
    """(unit * each query's distances to all nodes)^2 @ axes. A query enters the graph by its CSR row of edges."""
    n, n_outputs = axes.shape
    padded, out = np.zeros((n_outputs, (n + CHUNK - 1) // CHUNK * CHUNK)), np.zeros((len(starts) - 1, n_outputs))
    padded[:, :n] = axes.T
    cdef Queries job = Queries(
        n, len(out), n_outputs, address(distances), distances.itemsize == 4, &starts[0], &entries[0], &lengths[0],
        unit, <double*>address(padded), <double*>address(out),
    )
    with nogil:
        parallel_for(query_task, &job, (job.n_queries + QUERY_BLOCK - 1) // QUERY_BLOCK, n_threads)
    return out
