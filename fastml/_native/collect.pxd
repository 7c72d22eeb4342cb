# Collects each query's neighbours: the k nearest, or all within a radius. Ties go to the lowest index.
# A search opens a collector, offers it whatever it cannot rule out against `limit`, and closes it.
# The rest is in src/distance/collect.pyx.

from libc.math cimport INFINITY

cdef enum:
    LONGEST_SORTED = 128  # up to this k, the best so far are kept in order; beyond it, as a heap

cdef struct Found:
    double* values
    Py_ssize_t* indices
    Py_ssize_t size

cdef struct Sink:
    Py_ssize_t k  # 0 in a radius search
    double* values  # k per slot
    Py_ssize_t* indices
    const double* radii  # one per query
    Found* lists
    const Py_ssize_t* skip  # per query, a row that it must not find
    Py_ssize_t n_queries
    Py_ssize_t entries_left
    bint take_root
    bint sort

cdef struct Collector:
    Found found
    Py_ssize_t capacity
    double limit  # (limit, last) is the worst (value, index) that can still enter
    Py_ssize_t last
    Py_ssize_t skip
    Sink* sink
    Py_ssize_t slot


cdef class Neighbors:
    cdef Sink sink
    cdef Sink merged
    cdef readonly Py_ssize_t n_parts
    cdef object arrays


cdef int keep_slowly(Collector* collector, double value, Py_ssize_t index) except -1 nogil
cdef void close_collector(Collector* collector) noexcept nogil


cdef inline void open_collector(Collector* c, Sink* sink, Py_ssize_t query, Py_ssize_t part) noexcept nogil:
    """A top-k search may split the rows into parts. Each (part, query) has a slot of its own."""
    c.sink, c.slot, c.capacity, c.last = sink, part * sink.n_queries + query, sink.k, <size_t>-1 >> 1
    c.skip = sink.skip[query] if sink.skip else -1
    if sink.k:
        c.found, c.limit = Found(sink.values + c.slot * sink.k, sink.indices + c.slot * sink.k, 0), INFINITY
    else:
        c.found, c.limit = Found(NULL, NULL, 0), sink.radii[query]


cdef inline bint after(double value, Py_ssize_t index, double other, Py_ssize_t other_index) noexcept nogil:
    return value > other or (value == other and index > other_index)


cdef inline int offer(Collector* c, double value, Py_ssize_t index) except -1 nogil:
    """Returns whether the row was kept. `value` is not NaN."""
    cdef double* values = c.found.values
    cdef Py_ssize_t* indices = c.found.indices
    cdef Py_ssize_t k = c.sink.k, at = min(c.found.size, k - 1)
    if after(value, index, c.limit, c.last) or index == c.skip:
        return False
    if not 0 < k <= LONGEST_SORTED:
        return keep_slowly(c, value, index)
    c.found.size = at + 1
    while at and values[at - 1] > value:
        values[at], indices[at] = values[at - 1], indices[at - 1]
        at -= 1
    while at and values[at - 1] == value and indices[at - 1] > index:
        values[at], indices[at] = value, indices[at - 1]
        at -= 1
    values[at], indices[at] = value, index
    if c.found.size == k:
        c.limit, c.last = values[k - 1], indices[k - 1]
    return True
