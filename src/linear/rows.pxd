# The two operations on a row that linear models need, for dense and for sparse matrices.
#
# Every row ends in one more feature, the constant `bias`, so a weight vector has d + 1 entries.

from libc.stdint cimport int32_t, int64_t

from distance.tile cimport inlined_void
from simd.vector cimport (
    D_LANES, prefetch, real, vd, vd_fma, vd_load, vd_load_real, vd_splat, vd_store, vd_sum,
)

cdef struct Rows:  # row-major, or CSR if it has `starts`
    const void* values
    const int32_t* indices
    const int64_t* starts
    Py_ssize_t n, d
    bint single
    double bias


cdef inline double dense_dot(const real* x, const double* w, Py_ssize_t d) noexcept nogil:
    cdef vd sums[4]
    cdef double tail = 0
    cdef Py_ssize_t v, j = 0
    for v in range(4):
        sums[v] = vd_splat(0)
    while j + 4 * D_LANES <= d:
        for v in range(4):
            sums[v] = vd_fma(vd_load_real(x + j + v * D_LANES), vd_load(w + j + v * D_LANES), sums[v])
        j += 4 * D_LANES
    while j + D_LANES <= d:
        sums[0] = vd_fma(vd_load_real(x + j), vd_load(w + j), sums[0])
        j += D_LANES
    for v in range(d % D_LANES):
        tail += x[j + v] * w[j + v]
    return vd_sum((sums[0] + sums[1]) + (sums[2] + sums[3])) + tail


cdef inline void dense_add(const real* x, double amount, double* w, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(d // D_LANES):
        vd_store(
            w + j * D_LANES, vd_fma(vd_splat(amount), vd_load_real(x + j * D_LANES), vd_load(w + j * D_LANES))
        )
    for j in range(d - d % D_LANES, d):
        w[j] += amount * x[j]


cdef inline double sparse_dot(
    const real* x, const int32_t* columns, Py_ssize_t n, const double* w
) noexcept nogil:
    cdef double even = 0, odd = 0
    cdef Py_ssize_t k
    for k in range(n // 2):
        even += x[2 * k] * w[columns[2 * k]]
        odd += x[2 * k + 1] * w[columns[2 * k + 1]]
    return even + odd + (x[n - 1] * w[columns[n - 1]] if n % 2 else 0)


cdef inline void sparse_add(
    const real* x, const int32_t* columns, Py_ssize_t n, double amount, double* w
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n):
        w[columns[k]] += amount * x[k]


cdef inline Py_ssize_t row_start(const Rows* rows, Py_ssize_t i) noexcept nogil:
    return i * rows.d if rows.starts == NULL else rows.starts[i]


cdef inline double dot_as(const Rows* rows, const real* values, Py_ssize_t i, const double* w) noexcept nogil:
    cdef Py_ssize_t first = row_start(rows, i)
    if rows.starts == NULL:
        return dense_dot(values + first, w, rows.d)
    return sparse_dot(values + first, rows.indices + first, rows.starts[i + 1] - first, w)


cdef inline void add_as(
    const Rows* rows, const real* values, Py_ssize_t i, double amount, double* w
) noexcept nogil:
    cdef Py_ssize_t first = row_start(rows, i)
    if rows.starts == NULL:
        dense_add(values + first, amount, w, rows.d)
    else:
        sparse_add(values + first, rows.indices + first, rows.starts[i + 1] - first, amount, w)


cdef inline double row_dot(const Rows* rows, Py_ssize_t i, const double* w) noexcept nogil:
    """x_i . w"""
    if rows.single:
        return dot_as(rows, <const float*>rows.values, i, w) + rows.bias * w[rows.d]
    return dot_as(rows, <const double*>rows.values, i, w) + rows.bias * w[rows.d]


cdef inline void row_add(const Rows* rows, Py_ssize_t i, double amount, double* w) noexcept nogil:
    """w += amount * x_i"""
    if rows.single:
        add_as(rows, <const float*>rows.values, i, amount, w)
    else:
        add_as(rows, <const double*>rows.values, i, amount, w)
    w[rows.d] += amount * rows.bias


cdef inline double stored_value(const Rows* rows, Py_ssize_t k) noexcept nogil:
    return (<const float*>rows.values)[k] if rows.single else (<const double*>rows.values)[k]


cdef inline inlined_void prefetch_row(const Rows* rows, Py_ssize_t i) noexcept nogil:
    cdef Py_ssize_t first = row_start(rows, i)
    cdef const char* values = <const char*>rows.values + first * (4 if rows.single else 8)
    prefetch(values)
    prefetch(values + 64)
    if rows.starts != NULL:
        prefetch(rows.indices + first)
