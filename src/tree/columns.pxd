# Training data as ranking.pyx leaves it. A column's levels are its distinct values in increasing order, and
# a row's rank is the position of its value among them. A missing value has the rank n_levels.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t


cdef struct Column:
    void* ranks  # by row; if sparse, by stored entry and then once more for the zeros
    double* levels
    int32_t n_levels
    int width  # bytes in a rank: 1, 2, or 4 as always if sparse
    bint has_missing
    bint categorical  # the levels are category codes

cdef struct SparseIndex:
    const int64_t* starts
    const int32_t* indices

cdef struct RankedData:
    Py_ssize_t n_rows
    Py_ssize_t n_features
    Column* columns
    char* by_row  # dense: the same ranks in row order, `row_width` bytes each
    int row_width
    const char* values  # dense: X itself, `itemsize` bytes a value
    int itemsize
    bint sparse
    SparseIndex rows_of_column
    SparseIndex columns_of_row

ctypedef fused rank_t:
    uint8_t
    uint16_t
    uint32_t


cdef inline int32_t last_rank_below(const double* levels, int32_t low, int32_t high, double threshold) noexcept nogil:
    """The last of the ranks low .. high - 1 whose level is at most the threshold, as that of `low` must be."""
    cdef int32_t half, size = high - low
    while size > 1:
        half = size >> 1
        low, size = low + half * (levels[low + half] <= threshold), size - half
    return low
