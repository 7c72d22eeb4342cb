cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t

from boosting.histogram cimport MAX_BINS, FixedPoint, Rows


cdef struct Range:
    Py_ssize_t begin
    Py_ssize_t end


cdef struct Division:
    Py_ssize_t node
    Py_ssize_t left  # the right child is left + 1
    Py_ssize_t feature
    uint8_t goes_left[MAX_BINS]


cdef struct Tally:
    Py_ssize_t node
    const double* derivatives  # gradient and hessian, row after row
    const FixedPoint* fixed


@cython.final
cdef class Shards:
    cdef Py_ssize_t n_features, n_panels, n_training, n_shards
    cdef const uint8_t[::1] by_row
    cdef const uint8_t[:, ::1] by_column
    cdef const Py_ssize_t[::1] starts, panel_edges
    cdef uint16_t[::1] index
    cdef int32_t[:, :, ::1] spans  # node, shard, (begin, count)
    cdef uint16_t[:, ::1] spare
    cdef int64_t[:, ::1] batches

    cdef void reset(self, Py_ssize_t shard) noexcept nogil
    cdef Rows rows(self, Py_ssize_t node, Py_ssize_t shard) noexcept nogil
    cdef void partition(self, const Division* division, Py_ssize_t shard, int worker) noexcept nogil
    cdef int count(self, Tally tally, Range shards, Range panels, int64_t* cells, int worker) except -1 nogil
    cdef int count_slab(
        self, Tally tally, Range shards, Range panels, int64_t* cells, int worker
    ) except -1 nogil
