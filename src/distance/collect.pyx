"""Where searches leave their results. collect.pxd has the protocol."""

import numpy as np

from libc.math cimport isnan, sqrt
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy

from fastml._native.pool cimport checkpoint
from fastml._native.rows cimport Rows, RowSet, stored
from runtime.atomic cimport fetch_add

cdef enum:
    SHORT_LIST = 8
    DEEPEST_SORT = 48


class TooManyNeighbors(MemoryError):
    """A radius search has found more than it was allowed to hold."""


cdef inline void sift_down(Found* heap, Py_ssize_t at, Py_ssize_t size, double value, Py_ssize_t index) noexcept nogil:
    """Puts an entry into the hole at `at`, in a heap with its worst entry on top."""
    cdef double* values = heap.values
    cdef Py_ssize_t* indices = heap.indices
    cdef Py_ssize_t child = 2 * at + 1
    while child < size:
        if child + 1 < size:
            if values[child + 1] == values[child]:
                child += indices[child + 1] > indices[child]
            else:
                child += values[child + 1] > values[child]
        if after(value, index, values[child], indices[child]):
            break
        values[at], indices[at] = values[child], indices[child]
        at, child = child, 2 * child + 1
    values[at], indices[at] = value, index


cdef void make_heap(Found* found) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(found.size // 2 - 1, -1, -1):
        sift_down(found, at, found.size, found.values[at], found.indices[at])


cdef void heap_sort(Found* found) noexcept nogil:
    cdef Py_ssize_t end, index
    cdef double value
    make_heap(found)
    for end in range(found.size - 1, 0, -1):
        value, index = found.values[end], found.indices[end]
        found.values[end], found.indices[end] = found.values[0], found.indices[0]
        sift_down(found, 0, end, value, index)


cdef inline void swap(Found found, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    found.values[a], found.values[b] = found.values[b], found.values[a]
    found.indices[a], found.indices[b] = found.indices[b], found.indices[a]


cdef Py_ssize_t partition(Found found) noexcept nogil:
    """Lomuto's, about the median of three and without a branch. Returns where the pivot ends."""
    cdef Py_ssize_t at, index, last = found.size - 1, middle = last // 2, n_before = 0
    cdef double value
    cdef bint before
    if found.values[0] > found.values[middle]:
        swap(found, 0, middle)
    if found.values[0] > found.values[last]:
        swap(found, 0, last)
    if found.values[last] > found.values[middle]:
        swap(found, middle, last)
    value, index = found.values[last], found.indices[last]
    for at in range(last):
        before = found.values[at] < value
        if found.values[at] == value:
            before = found.indices[at] < index
        swap(found, at, n_before)
        n_before += before
    swap(found, n_before, last)
    return n_before


cdef void sort(Found found, int depth) noexcept nogil:
    """Quicksort, which leaves to the heap what `depth` partitions have not finished."""
    cdef Py_ssize_t at, end
    while found.size > SHORT_LIST and depth:
        at, depth = partition(found), depth - 1
        sort(Found(found.values, found.indices, at), depth)
        found = Found(found.values + at + 1, found.indices + at + 1, found.size - at - 1)
    if found.size > SHORT_LIST:
        heap_sort(&found)
        return
    for end in range(1, found.size):
        at = end
        while at and after(found.values[at - 1], found.indices[at - 1], found.values[at], found.indices[at]):
            swap(found, at - 1, at)
            at -= 1


cdef int grow(Collector* c) except -1 nogil:
    cdef Py_ssize_t extra = 8 + c.capacity // 2
    cdef void* values = NULL
    cdef void* indices = NULL
    if fetch_add(&c.sink.entries_left, -extra) >= extra:
        c.capacity += extra
        values = realloc(c.found.values, c.capacity * sizeof(double))
        indices = realloc(c.found.indices, c.capacity * sizeof(Py_ssize_t))
        c.found.values = <double*>values if values else c.found.values
        c.found.indices = <Py_ssize_t*>indices if indices else c.found.indices
        c.sink.lists[c.slot] = c.found  # the sink frees them, however the search ends
    if not (values and indices):
        with gil:
            raise TooManyNeighbors
    return 0


cdef int keep_slowly(Collector* c, double value, Py_ssize_t index) except -1 nogil:
    """The rest of `offer`: for a radius search, and for a large k."""
    cdef Py_ssize_t k = c.sink.k
    if k and c.found.size == k:
        sift_down(&c.found, 0, k, value, index)
    else:
        if c.found.size == c.capacity:
            grow(c)
        c.found.values[c.found.size], c.found.indices[c.found.size] = value, index
        c.found.size += 1
        if c.found.size != k:
            return True
        make_heap(&c.found)
    c.limit, c.last = c.found.values[0], c.found.indices[0]
    return True


cdef void close_collector(Collector* c) noexcept nogil:
    cdef Py_ssize_t at, k = c.sink.k
    cdef double* values = c.found.values
    if k > LONGEST_SORTED or (k == 0 and c.sink.sort):
        sort(c.found, DEEPEST_SORT)
    if c.sink.take_root:
        for at in range(c.found.size):
            values[at] = sqrt(values[at])
    for at in range(c.found.size, k):
        values[at], c.found.indices[at] = INFINITY, -1
    if k == 0:
        c.sink.lists[c.slot] = c.found


cdef class Neighbors:
    """The results of one search. `skip` gives, per query, a row to leave out."""

    def __cinit__(self, Py_ssize_t n_queries, const Py_ssize_t[::1] skip, bint take_root):
        self.sink.n_queries, self.sink.take_root, self.n_parts = n_queries, take_root, 1
        self.sink.skip = NULL if skip is None else &skip[0]
        self.arrays = [skip]

    def want_nearest(self, double[:, ::1] values, Py_ssize_t[:, ::1] indices, Py_ssize_t n_parts=1):
        """Fills a row of k results per query, in order. Index -1 marks a place left empty.

        With several parts, a search fills slots of its own for each, and merge_parts must follow it.
        """
        self.sink.k, self.sink.values, self.sink.indices = values.shape[1], &values[0, 0], &indices[0, 0]
        self.arrays += [values, indices]
        self.n_parts, self.merged = n_parts, self.sink
        if n_parts > 1:
            shape = n_parts * self.sink.n_queries, self.sink.k
            values, indices = np.empty(shape), np.empty(shape, np.intp)
            self.sink.values, self.sink.indices, self.sink.take_root = &values[0, 0], &indices[0, 0], False
            self.arrays += [values, indices]

    def merge_parts(self):
        cdef Collector collector
        cdef Py_ssize_t query, part, at, k = self.sink.k, n = self.sink.n_queries
        for query in range(n if self.n_parts > 1 else 0):
            open_collector(&collector, &self.merged, query, 0)
            for part in range(self.n_parts):
                for at in range((part * n + query) * k, (part * n + query + 1) * k):
                    if self.sink.indices[at] < 0 or not offer(&collector, self.sink.values[at], self.sink.indices[at]):
                        break
            close_collector(&collector)

    def want_within(self, const double[::1] radii, bint sort, Py_ssize_t most_entries):
        self.sink.radii, self.sink.sort, self.sink.entries_left = &radii[0], sort, most_entries
        self.sink.lists = <Found*>calloc(self.sink.n_queries, sizeof(Found))
        if not self.sink.lists:
            raise MemoryError
        self.arrays += [radii]

    def __dealloc__(self):
        cdef Py_ssize_t query
        for query in range(self.sink.n_queries if self.sink.lists else 0):
            free(self.sink.lists[query].values)
            free(self.sink.lists[query].indices)
        free(self.sink.lists)

    def gather(self):
        """The results of a radius search: all values, all indices, and how many each query has."""
        cdef Py_ssize_t query, at = 0
        cdef Py_ssize_t[::1] sizes = np.empty(self.sink.n_queries, np.intp)
        for query in range(self.sink.n_queries):
            sizes[query] = self.sink.lists[query].size
        cdef double[::1] values = np.empty(sizes.base.sum())
        cdef Py_ssize_t[::1] indices = np.empty(values.shape[0], np.intp)
        for query in range(self.sink.n_queries):
            if sizes[query]:
                memcpy(&values[at], self.sink.lists[query].values, sizes[query] * sizeof(double))
                memcpy(&indices[at], self.sink.lists[query].indices, sizes[query] * sizeof(Py_ssize_t))
                at += sizes[query]
        return values.base, indices.base, sizes.base

    def select(self, Rows distances, Py_ssize_t first_query):
        """Collects from computed distances, a row per query. A sparse row offers its stored entries."""
        cdef const RowSet* rows = &distances.view
        cdef Collector collector
        cdef Py_ssize_t i
        cdef int64_t at, start
        cdef double value
        with nogil:
            for i in range(rows.n):
                open_collector(&collector, &self.sink, first_query + i, 0)
                start = rows.indptr[i] if rows.indptr else i * rows.d
                for at in range(start, rows.indptr[i + 1] if rows.indptr else start + rows.d):
                    value = stored(rows, at)
                    if not value > collector.limit:
                        value = INFINITY if isnan(value) else value
                        offer(&collector, value, rows.indices[at] if rows.indptr else at - start)
                close_collector(&collector)
                checkpoint()
