# The squared Euclidean distance that decides every close comparison.
#
# It is summed in float64, from direct differences, without FMA, and in one order: feature j joins strand
# j mod 8, and the strands are added left to right. The dense, sparse and vertical (fold.pxd) forms all
# keep that order, so they agree to the bit at every vector level.

from fastml._native.rows cimport RowSet, bytes_of, doubles_of, floats_of, scale_of, stored
from simd.vector cimport D_LANES, prefetch, real, vd, vd_load_real, vd_splat, vd_store

cdef enum:
    STRANDS = 8

ctypedef fused other_real:
    float
    double


cdef inline double join_strands(const double* s) noexcept nogil:
    return s[0] + s[1] + s[2] + s[3] + s[4] + s[5] + s[6] + s[7]


cdef inline double squared_distance(
    const real* a, double a_scale, const other_real* b, double b_scale, Py_ssize_t d
) noexcept nogil:
    cdef vd acc[STRANDS]
    cdef vd step
    cdef double strands[STRANDS]
    cdef double gap, total = 0
    cdef Py_ssize_t j, v, whole = d - d % STRANDS
    if d < STRANDS:
        for j in range(d):
            gap = a[j] * a_scale - b[j] * b_scale
            total += gap * gap
        return total
    for v in range(STRANDS // D_LANES):
        acc[v] = vd_splat(0)
    if a_scale == 1 and b_scale == 1:
        for j in range(0, whole, 8):
            for v in range(STRANDS // D_LANES):
                step = vd_load_real(a + j + v * D_LANES) - vd_load_real(b + j + v * D_LANES)
                acc[v] = acc[v] + step * step
    else:
        for j in range(0, whole, 8):
            for v in range(STRANDS // D_LANES):
                step = vd_load_real(a + j + v * D_LANES) * vd_splat(a_scale)
                step = step - vd_load_real(b + j + v * D_LANES) * vd_splat(b_scale)
                acc[v] = acc[v] + step * step
    for v in range(STRANDS // D_LANES):
        vd_store(strands + v * D_LANES, acc[v])
    for j in range(whole, d):
        gap = a[j] * a_scale - b[j] * b_scale
        strands[j - whole] += gap * gap
    return join_strands(strands)


cdef inline double squared_to_point(const RowSet* rows, Py_ssize_t i, const double* point) noexcept nogil:
    """From row i, dense or sparse, to a dense point."""
    cdef double strands[STRANDS]
    cdef double gap, scale = scale_of(rows, i)
    cdef Py_ssize_t j, at
    if scale == 0:
        return 2
    if not rows.indptr:
        if rows.single:
            return squared_distance(floats_of(rows, i), scale, point, 1.0, rows.d)
        return squared_distance(doubles_of(rows, i), scale, point, 1.0, rows.d)
    for j in range(STRANDS):
        strands[j] = 0
    at = rows.indptr[i]
    for j in range(rows.d):
        gap = point[j]
        if at < rows.indptr[i + 1] and rows.indices[at] == j:
            gap -= stored(rows, at) * scale
            at += 1
        strands[j & 7] += gap * gap
    return join_strands(strands)


cdef inline double measured_to_point(
    const RowSet* rows, Py_ssize_t i, const double* point, double point_square
) noexcept nogil:
    """squared_to_point, to some 12 digits, reading only a sparse row's non-zeros. For sums, not decisions."""
    cdef double gap, near = 0, covered = 0, scale = scale_of(rows, i)
    cdef Py_ssize_t at
    if rows.indptr and scale != 0:
        for at in range(rows.indptr[i], rows.indptr[i + 1]):
            gap = point[rows.indices[at]]
            covered += gap * gap
            gap -= stored(rows, at) * scale
            near += gap * gap
        near += point_square - covered
        if near > 1e-3 * point_square:
            return near
    return squared_to_point(rows, i, point)


cdef inline double squared_between(const RowSet* A, Py_ssize_t i, const RowSet* B, Py_ssize_t j) noexcept nogil:
    """Between two dense rows."""
    cdef double a = scale_of(A, i), b = scale_of(B, j)
    if a == 0 or b == 0:
        return 2
    if A.single and B.single:
        return squared_distance(floats_of(A, i), a, floats_of(B, j), b, A.d)
    if A.single:
        return squared_distance(floats_of(A, i), a, doubles_of(B, j), b, A.d)
    if B.single:
        return squared_distance(floats_of(B, j), b, doubles_of(A, i), a, A.d)
    return squared_distance(doubles_of(A, i), a, doubles_of(B, j), b, A.d)


cdef inline void prefetch_row(const RowSet* rows, Py_ssize_t i) noexcept nogil:
    """Starts loading a dense row. Past its first page, the hardware takes over."""
    cdef Py_ssize_t at
    for at in range(0, min(rows.d * (4 if rows.single else 8), 4096), 64):
        prefetch(bytes_of(rows, i) + at)
