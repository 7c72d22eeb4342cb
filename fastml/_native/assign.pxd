# The assignment step's results, for the update step. The class is in src/kmeans/assign.pyx.

from libc.stdint cimport int32_t

from fastml._native.rows cimport Axes, RowSet
from kmeans.moves cimport Moves

cdef struct Centres:
    const double* exact  # k x d
    Py_ssize_t k
    float* framed  # dense rows: the centres in the frame, padded to whole tiles
    Py_ssize_t stride
    Py_ssize_t n_words
    float* steps  # if set, `framed` holds 16-bit multiples of these
    float slack
    float* half_squares  # (1 - slack) |c|^2 / 2, and infinity in the padding
    double* squares  # |c|^2: in the frame for dense rows, and as they are for sparse ones
    double* transposed  # sparse rows: d x k

cdef struct Bounds:
    Py_ssize_t n_groups  # 0 keeps no bounds
    float* upper  # per row. With one group it holds lower - upper
    float* lower  # n x n_groups
    float* travelled  # per centre. With one group it includes the travel of its rivals
    float* group_travelled
    bint valid

cdef struct Vicinities:  # per centre; see src/kmeans/vicinity.pxd
    const int32_t* members
    const int32_t* own_lanes
    const double* panels
    const double* reaches
    const int32_t* guesses  # per row

cdef struct Assignment:
    const RowSet* rows
    Axes axes
    Centres centres
    Bounds bounds
    Vicinities vicinities
    int32_t* labels
    Moves moves
    Py_ssize_t n_screened
    Py_ssize_t n_exact


cdef class Assigner:
    cdef Assignment state
    cdef readonly object labels
    cdef list arrays
    cdef tuple vicinity_arrays
    cdef double[::1] travelled
    cdef double[::1] group_travelled
    cdef void travel(self, const double[::1] shifts) noexcept
    cdef int load_centres(self, const double[:, ::1] centres, int n_threads) except -1
