# A Cholesky factor U'U = H[members, members], kept up to date as members come and go at O(size^2) each.
# U is upper triangular and row-major. Its diagonal is stored inverted.

from libc.math cimport sqrt
from libc.string cimport memcpy, memmove

from linear.rows cimport dense_add, dense_dot
from runtime.scratch cimport Scratch, release, take

cdef struct Factor:
    Py_ssize_t size, stride
    double* values
    Py_ssize_t* members
    Scratch storage  # of `values`; the owner releases it


cdef inline int make_room(Factor* factor, Py_ssize_t size) except -1 nogil:
    if size <= factor.stride:
        return 0
    cdef Scratch storage = Scratch(NULL)
    cdef Py_ssize_t i, stride = (size + size // 4 + 16) // 16 * 16 + 8  # never a large power of two
    cdef double* values = <double*>take(&storage, stride * stride * sizeof(double))
    for i in range(factor.size):
        memcpy(values + i * (stride + 1), diagonal(factor, i), (factor.size - i) * sizeof(double))
    release(&factor.storage)
    factor.values, factor.stride, factor.storage = values, stride, storage
    return 0


cdef inline double* diagonal(const Factor* factor, Py_ssize_t i) noexcept nogil:
    return factor.values + i * (factor.stride + 1)


cdef inline void solve_lower(const Factor* factor, double* x) noexcept nogil:
    """x = U'^-1 x"""
    cdef Py_ssize_t i
    for i in range(factor.size):
        x[i] *= diagonal(factor, i)[0]
        dense_add(diagonal(factor, i) + 1, -x[i], x + i + 1, factor.size - i - 1)


cdef inline void solve_upper(const Factor* factor, double* x) noexcept nogil:
    """x = U^-1 x"""
    cdef Py_ssize_t i
    cdef const double* row
    for i in range(factor.size - 1, -1, -1):
        row = diagonal(factor, i)
        x[i] = (x[i] - dense_dot(row + 1, x + i + 1, factor.size - i - 1)) * row[0]


cdef inline double project(const Factor* factor, double* column, double square) noexcept nogil:
    """Turns H[members, j] into U's next column. Returns the squared pivot, given square = H[j, j]."""
    solve_lower(factor, column)
    return square - dense_dot(<const double*>column, column, factor.size)


cdef inline int append(Factor* factor, Py_ssize_t j, const double* column, double pivot) except -1 nogil:
    """Adds member j, from the results of `project`."""
    cdef Py_ssize_t i, last = factor.size
    make_room(factor, last + 1)
    for i in range(last):
        factor.values[i * factor.stride + last] = column[i]
    diagonal(factor, last)[0] = 1 / sqrt(pivot)
    factor.members[last], factor.size = j, last + 1
    return 0


cdef inline void remove(Factor* factor, Py_ssize_t position) noexcept nogil:
    """Closes the gap in every row, and rotates the entries that fall under the diagonal away."""
    cdef Py_ssize_t i, k, size = factor.size - 1
    cdef double* upper
    cdef double* lower
    cdef double above, below, inverse, cosine, sine
    for i in range(position + 1):
        upper = factor.values + i * factor.stride + position
        memmove(upper, upper + 1, (size - position) * sizeof(double))
    for i in range(position, size):
        upper, lower = diagonal(factor, i), diagonal(factor, i + 1)
        below = 1 / lower[0]
        inverse = 1 / sqrt(upper[0] * upper[0] + below * below)
        cosine, sine, upper[0] = upper[0] * inverse, below * inverse, inverse
        for k in range(1, size - i):
            above, below = upper[k], lower[k]
            upper[k], lower[k - 1] = cosine * above + sine * below, cosine * below - sine * above
        factor.members[i] = factor.members[i + 1]
    factor.size = size
