"""Greedy elimination orders.

Eliminating a variable links its neighbours to each other, and makes a bucket: a table over it and them.
The next to go is the one with the least

    fill_price * (links that it would add) + size_price * log(entries of its bucket) + bias.

Each vertex counts the links among its neighbours as they come and go, so a score costs O(1), and a hub
is never scanned for the sake of a leaf.
"""

from libc.math cimport INFINITY, log
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from fastml._native.pool cimport checkpoint
from graphical.factors cimport Factors, arity, scope_of, unpack
from runtime.arrays cimport address
from runtime.scratch cimport Scratch, release, take

cdef enum:
    SLAB = 1 << 12  # neighbour lists are cut from pieces of at least this many entries

cdef struct Vertex:
    int32_t* neighbours  # eliminated ones linger until the next scan
    int32_t length, capacity, degree
    bint gone, stale
    int64_t triangles
    double log_size, log_bucket, score

cdef struct Graph:
    Scratch scratch
    Py_ssize_t n
    Vertex* vertices
    uint64_t* links  # an open hash set of pairs, with 0 for empty
    Py_ssize_t n_links, n_slots
    int32_t* slab
    Py_ssize_t slab_left
    int32_t* stale  # vertices whose scores have changed
    Py_ssize_t n_stale
    int32_t* winners  # a tournament: the leaves are n .. 2n - 1, and 1 holds the best vertex
    double fill_price, size_price
    const double* bias


cdef inline uint64_t pair(uint64_t a, uint64_t b) noexcept nogil:
    return min(a, b) << 32 | max(a, b)


cdef inline uint64_t* slot(Graph* graph, uint64_t key) noexcept nogil:
    cdef uint64_t k = (key ^ key >> 29) * 0x9E3779B97F4A7C15ULL >> 32
    while graph.links[k & (graph.n_slots - 1)] not in (0, key):
        k += 1
    return graph.links + (k & (graph.n_slots - 1))


cdef int rehash(Graph* graph, Py_ssize_t n_slots) except -1 nogil:
    cdef uint64_t* old = graph.links
    cdef Py_ssize_t k, n_old = graph.n_slots
    graph.links, graph.n_slots = <uint64_t*>memset(take(&graph.scratch, 8 * n_slots), 0, 8 * n_slots), n_slots
    for k in range(n_old):
        if old[k]:
            slot(graph, old[k])[0] = old[k]
    return 0


cdef inline void touch(Graph* graph, int32_t v) noexcept nogil:
    if not graph.vertices[v].stale:
        graph.vertices[v].stale = True
        graph.stale[graph.n_stale] = v
        graph.n_stale += 1


cdef void drop_eliminated(Graph* graph, Vertex* vertex) noexcept nogil:
    cdef int32_t k, kept = 0
    if vertex.length > vertex.degree:
        for k in range(vertex.length):
            vertex.neighbours[kept] = vertex.neighbours[k]
            kept += not graph.vertices[vertex.neighbours[k]].gone
        vertex.length = kept


cdef int add_neighbour(Graph* graph, int32_t v, int32_t neighbour) except -1 nogil:
    cdef Vertex* vertex = graph.vertices + v
    if vertex.length == vertex.capacity:
        vertex.capacity = 2 * vertex.capacity + 8
        if graph.slab_left < vertex.capacity:
            graph.slab_left = max(vertex.capacity, <int32_t>SLAB)
            graph.slab = <int32_t*>take(&graph.scratch, 4 * graph.slab_left)
        if vertex.length:
            memcpy(graph.slab, vertex.neighbours, 4 * <size_t>vertex.length)
        vertex.neighbours = graph.slab
        graph.slab += vertex.capacity
        graph.slab_left -= vertex.capacity
    vertex.neighbours[vertex.length] = neighbour
    vertex.length += 1
    vertex.degree += 1
    vertex.log_bucket += graph.vertices[neighbour].log_size
    touch(graph, v)
    return 0


cdef int link(Graph* graph, int32_t a, int32_t b) except -1 nogil:
    cdef uint64_t* place = slot(graph, pair(a, b))
    cdef int32_t k, common
    if place[0]:
        return 0
    place[0] = pair(a, b)
    graph.n_links += 1
    if 4 * graph.n_links > graph.n_slots:
        rehash(graph, 4 * graph.n_slots)
    if graph.n_links % 1024 == 0:
        checkpoint()
    if graph.vertices[a].degree > graph.vertices[b].degree:
        a, b = b, a
    drop_eliminated(graph, graph.vertices + a)
    for k in range(graph.vertices[a].length):
        common = graph.vertices[a].neighbours[k]
        if slot(graph, pair(b, common))[0]:
            graph.vertices[a].triangles += 1
            graph.vertices[b].triangles += 1
            graph.vertices[common].triangles += 1
            touch(graph, common)
    add_neighbour(graph, a, b)
    return add_neighbour(graph, b, a)


cdef int link_all(Graph* graph, const int32_t* members, int n_members) except -1 nogil:
    cdef int i, j
    for i in range(n_members):
        for j in range(i):
            if not (graph.vertices[members[i]].gone or graph.vertices[members[j]].gone):
                link(graph, members[i], members[j])
    return 0


cdef inline void play(Graph* graph, Py_ssize_t match) noexcept nogil:
    cdef int32_t a = min(graph.winners[2 * match], graph.winners[2 * match + 1])
    cdef int32_t b = max(graph.winners[2 * match], graph.winners[2 * match + 1])
    graph.winners[match] = a if graph.vertices[a].score <= graph.vertices[b].score else b


cdef void rescore(Graph* graph, bint replay) noexcept nogil:
    cdef Vertex* vertex
    cdef Py_ssize_t v, match
    cdef int64_t fill
    while graph.n_stale:
        graph.n_stale -= 1
        v = graph.stale[graph.n_stale]
        vertex = graph.vertices + v
        fill = <int64_t>vertex.degree * (vertex.degree - 1) // 2 - vertex.triangles
        vertex.score = graph.fill_price * fill + graph.size_price * vertex.log_bucket + graph.bias[v]
        if vertex.gone:
            vertex.score = INFINITY
        vertex.stale, match = False, (graph.n + v) // 2
        while replay and match:
            play(graph, match)
            match //= 2


cdef int build(Graph* graph, const Factors* factors, const int32_t* state, const int32_t* active,
               Py_ssize_t n_active, const int32_t* together, int n_together) except -1 nogil:
    cdef Py_ssize_t v, k, n = factors.n_variables
    graph.n = n
    graph.vertices = <Vertex*>memset(take(&graph.scratch, n * sizeof(Vertex)), 0, n * sizeof(Vertex))
    graph.stale = <int32_t*>take(&graph.scratch, 4 * n)
    graph.winners = <int32_t*>take(&graph.scratch, 8 * n)
    rehash(graph, 1024)
    for v in range(n):
        graph.vertices[v].gone = state[v] >= 0
        graph.vertices[v].log_size = graph.vertices[v].log_bucket = log(factors.sizes[v])
        graph.winners[n + v] = v
        touch(graph, v)
    for k in range(n_active):
        link_all(graph, scope_of(factors, active[k]), arity(factors, active[k]))
    link_all(graph, together, n_together)
    rescore(graph, False)
    for k in range(n - 1, 0, -1):
        play(graph, k)
    return 0


cdef double eliminate_all(Graph* graph, const int32_t* sizes, double limit, int32_t* order,
                          Py_ssize_t n_free) except -1 nogil:
    """The entries of all buckets, or of those up to the one that passes the limit."""
    cdef Vertex* vertex
    cdef Vertex* neighbour
    cdef Py_ssize_t step, k
    cdef double entries, total = 0
    for step in range(n_free):
        order[step] = graph.winners[1]
        vertex = graph.vertices + order[step]
        drop_eliminated(graph, vertex)
        entries = sizes[order[step]]
        for k in range(vertex.degree):
            entries *= sizes[vertex.neighbours[k]]
        total += entries
        if total > limit:
            break
        link_all(graph, vertex.neighbours, vertex.degree)
        vertex.gone = True
        touch(graph, order[step])
        for k in range(vertex.degree):
            neighbour = graph.vertices + vertex.neighbours[k]
            neighbour.degree -= 1
            neighbour.triangles -= vertex.degree - 1
            neighbour.log_bucket -= vertex.log_size
            touch(graph, vertex.neighbours[k])
        rescore(graph, True)
        if step % 1024 == 1023:
            checkpoint()
    return total


cdef void write_buckets(Graph* graph, const int32_t* sizes, const int32_t* order, Py_ssize_t n_free,
                        int32_t* position, int64_t* scope_start, int32_t* scope,
                        int64_t* table_start) noexcept nogil:
    """Each bucket's variables are in the order of elimination, so its own comes first."""
    cdef Vertex* vertex
    cdef int32_t* members
    cdef Py_ssize_t step, k, at, entries, total = 0
    for step in range(n_free):
        position[order[step]] = step
    scope_start[0] = 0
    for step in range(n_free):
        vertex, members = graph.vertices + order[step], scope + scope_start[step]
        members[0], entries = order[step], sizes[order[step]]
        for k in range(vertex.degree):
            at = k + 1
            while position[members[at - 1]] > position[vertex.neighbours[k]]:
                members[at] = members[at - 1]
                at -= 1
            members[at] = vertex.neighbours[k]
            entries *= sizes[members[at]]
        scope_start[step + 1], table_start[step] = scope_start[step] + vertex.degree + 1, total
        total += entries


def triangulate(model, state, active, together, bias, double fill_price, double size_price, double limit,
                allocate):
    """Eliminates the variables whose `state` is negative, from the factors `active` and a clique `together`.

    Returns the entries of all buckets, and their layout unless that passes `limit`. The layout is
    allocate(n_buckets, length of all scopes), filled in: position, scope_start, scope and table_start.
    """
    cdef Factors factors = unpack(model)
    cdef Graph graph
    cdef const int32_t* states = <const int32_t*>address(state)
    cdef const int32_t* chosen = <const int32_t*>address(active)
    cdef const int32_t* clique = <const int32_t*>address(together)
    cdef Py_ssize_t v, n_free = 0, n_active = len(active), n_together = len(together)
    cdef int32_t* order
    cdef double total
    memset(&graph, 0, sizeof(graph))
    graph.fill_price, graph.size_price, graph.bias = fill_price, size_price, <const double*>address(bias)
    try:
        with nogil:
            for v in range(factors.n_variables):
                n_free += states[v] < 0
            order = <int32_t*>take(&graph.scratch, 4 * n_free)
            build(&graph, &factors, states, chosen, n_active, clique, n_together)
            total = eliminate_all(&graph, factors.sizes, limit, order, n_free)
        if total > limit:
            return total, None
        layout = allocate(n_free, n_free + graph.n_links)
        write_buckets(&graph, factors.sizes, order, n_free, <int32_t*>address(layout[0]),
                      <int64_t*>address(layout[1]), <int32_t*>address(layout[2]), <int64_t*>address(layout[3]))
        return total, layout
    finally:
        release(&graph.scratch)
