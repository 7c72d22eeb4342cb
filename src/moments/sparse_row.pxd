# A sparse row times a dense matrix. The sums stay in registers, some vectors of columns at a time.
#
# Each sum has two strands, for the row's even and odd entries, so a column's bits do not depend on the others.

from libc.stdint cimport int32_t, int64_t

from distance.tile cimport inlined_void
from simd.vector cimport D_LANES, real, vd, vd_fma, vd_lane, vd_load, vd_splat, vd_store

cdef enum:
    WIDEST = 6  # vectors: both strands of so many fit in 16 registers
    TRANSPOSED_TOGETHER = 8  # lines, which fill a cache line of the result

ctypedef fused sparse_index:
    int32_t
    int64_t


cdef inline double times_column(
    const real* values, const sparse_index* columns, Py_ssize_t count, const double* right
) noexcept nogil:
    """In a vector only for the sake of its FMA."""
    cdef vd even = vd_splat(0), odd = even
    cdef Py_ssize_t j = 0
    while j + 1 < count:
        even = vd_fma(vd_splat(values[j]), vd_splat(right[columns[j]]), even)
        odd = vd_fma(vd_splat(values[j + 1]), vd_splat(right[columns[j + 1]]), odd)
        j += 2
    if j < count:
        even = vd_fma(vd_splat(values[j]), vd_splat(right[columns[j]]), even)
    return vd_lane(even + odd, 0)


cdef inline inlined_void times_panel(
    const real* values, const sparse_index* columns, Py_ssize_t count, const double* right, Py_ssize_t stride,
    int n_vectors, double* out,
) noexcept nogil:
    cdef vd even[WIDEST]
    cdef vd odd[WIDEST]
    cdef Py_ssize_t v, j = 0
    for v in range(n_vectors):
        even[v] = odd[v] = vd_splat(0)
    while j + 1 < count:
        for v in range(n_vectors):
            even[v] = vd_fma(vd_splat(values[j]), vd_load(right + columns[j] * stride + v * D_LANES), even[v])
            odd[v] = vd_fma(vd_splat(values[j + 1]), vd_load(right + columns[j + 1] * stride + v * D_LANES), odd[v])
        j += 2
    if j < count:
        for v in range(n_vectors):
            even[v] = vd_fma(vd_splat(values[j]), vd_load(right + columns[j] * stride + v * D_LANES), even[v])
    for v in range(n_vectors):
        vd_store(out + v * D_LANES, even[v] + odd[v])


cdef inline void times_matrix(
    const real* values, const sparse_index* columns, Py_ssize_t count, const double* right, Py_ssize_t stride,
    Py_ssize_t k, double* out,
) noexcept nogil:
    """Against k columns of rows that are `stride` apart. It reads and writes on to the end of the last vector."""
    cdef Py_ssize_t n_left = (k + D_LANES - 1) // D_LANES
    while n_left >= WIDEST:
        times_panel(values, columns, count, right, stride, WIDEST, out)
        right, out, n_left = right + WIDEST * D_LANES, out + WIDEST * D_LANES, n_left - WIDEST
    if n_left == 1:
        times_panel(values, columns, count, right, stride, 1, out)
    elif n_left == 2:
        times_panel(values, columns, count, right, stride, 2, out)
    elif n_left == 3:
        times_panel(values, columns, count, right, stride, 3, out)
    elif n_left == 4:
        times_panel(values, columns, count, right, stride, 4, out)
    elif n_left == 5:
        times_panel(values, columns, count, right, stride, 5, out)


cdef inline void transpose_columns(
    const double* lines, Py_ssize_t k, Py_ssize_t d, Py_ssize_t first, Py_ssize_t stop, double* right,
    Py_ssize_t stride,
) noexcept nogil:
    """right[first:stop] = lines[:, first:stop]' for k lines of d values, with zeros up to the stride."""
    cdef Py_ssize_t c, j, group, whole = k - k % TRANSPOSED_TOGETHER
    for group in range(k // TRANSPOSED_TOGETHER):
        for j in range(first, stop):
            for c in range(TRANSPOSED_TOGETHER):
                right[j * stride + group * TRANSPOSED_TOGETHER + c] = lines[(group * TRANSPOSED_TOGETHER + c) * d + j]
    for c in range(whole, stride):
        for j in range(first, stop):
            right[j * stride + c] = lines[c * d + j] if c < k else 0
