# Rows and frames as the distance kernels see them. The classes are in src/distance/rows.pyx.

from libc.stdint cimport int64_t

# n rows of d features: row-major, or CSR with sorted indices if indptr is set.
# With `scale`, row i stands for its values times scale[i], rounded to float64.
cdef struct RowSet:
    const void* values
    const int64_t* indices
    const int64_t* indptr
    const double* scale
    Py_ssize_t n
    Py_ssize_t d
    bint single

# Coordinates (x - origin) * unit, in which typical rows are near 1, so that float32 holds them well.
cdef struct Axes:
    const double* origin
    double unit


cdef class Rows:
    cdef RowSet view
    cdef readonly object matrix
    cdef readonly object scale
    cdef object parts


cdef class Frame:
    cdef Axes axes
    cdef readonly object origin


cdef inline double scale_of(const RowSet* rows, Py_ssize_t i) noexcept nogil:
    return rows.scale[i] if rows.scale else 1.0


cdef inline double stored(const RowSet* rows, Py_ssize_t position) noexcept nogil:
    return (<const float*>rows.values)[position] if rows.single else (<const double*>rows.values)[position]


cdef inline const float* floats_of(const RowSet* rows, Py_ssize_t i) noexcept nogil:
    return <const float*>rows.values + i * rows.d


cdef inline const double* doubles_of(const RowSet* rows, Py_ssize_t i) noexcept nogil:
    return <const double*>rows.values + i * rows.d


cdef inline const char* bytes_of(const RowSet* rows, Py_ssize_t i) noexcept nogil:
    return <const char*>rows.values + i * rows.d * (4 if rows.single else 8)


cdef inline void read_row(const RowSet* rows, Py_ssize_t i, double* out, Py_ssize_t step) noexcept nogil:
    """Row i as d doubles, `step` apart."""
    cdef double scale = scale_of(rows, i)
    cdef Py_ssize_t j
    if rows.indptr:
        for j in range(rows.d):
            out[j * step] = 0
        for j in range(rows.indptr[i], rows.indptr[i + 1]):
            out[rows.indices[j] * step] = stored(rows, j) * scale
    elif rows.single:
        for j in range(rows.d):
            out[j * step] = floats_of(rows, i)[j] * scale
    else:
        for j in range(rows.d):
            out[j * step] = doubles_of(rows, i)[j] * scale
