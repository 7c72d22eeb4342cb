# The register tiles: dot products of a few rows with a panel of other rows.
#
# A panel stores its rows side by side, one per vector lane, feature after feature:
#
#     panel[j * WIDTH + lane] = feature j of row `lane`      WIDTH = F_PANEL (float) or D_PANEL (double)
#
# The other operand stays row-major and is broadcast. dots[r * TILE_VECTORS + v] receives row r against
# the lanes of vector v. Each sum runs over j in order, so its bits do not depend on the row's position.
# A byte panel has the same layout, with a 32-bit word of four features in place of a float.

from libc.stdint cimport int32_t

from simd.vector cimport (
    BYTE_TILE_ROWS, D_LANES, F_LANES, TILE_ROWS, TILE_VECTORS, vd, vd_fma, vd_load, vd_splat, vf, vf_fma,
    vf_load, vf_splat, vi, vi_dot8, vi_load, vi_splat,
)


cdef extern from *:
    enum:
        F_PANEL "(TILE_VECTORS * F_LANES)"
        D_PANEL "(TILE_VECTORS * D_LANES)"
        TILE_SIZE "(TILE_ROWS * TILE_VECTORS)"


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t step) noexcept nogil:
    return (n + step - 1) // step * step


cdef inline void float_tile(
    const float* rows, Py_ssize_t stride, const float* panel, Py_ssize_t d, vf* dots
) noexcept nogil:
    """TILE_ROWS rows, `stride` floats apart, against one panel of d features."""
    cdef vf acc[TILE_SIZE]
    cdef Py_ssize_t j, r, v
    for r in range(TILE_SIZE):
        acc[r] = vf_splat(0)
    for j in range(d):
        for r in range(TILE_ROWS):
            for v in range(TILE_VECTORS):
                acc[r * TILE_VECTORS + v] = vf_fma(
                    vf_splat(rows[r * stride + j]),
                    vf_load(panel + j * F_PANEL + v * F_LANES),
                    acc[r * TILE_VECTORS + v],
                )
    for r in range(TILE_SIZE):
        dots[r] = acc[r]


cdef inline void double_tile(
    const double* rows, Py_ssize_t stride, const double* panel, Py_ssize_t d, vd* dots
) noexcept nogil:
    """float_tile in double precision."""
    cdef vd acc[TILE_SIZE]
    cdef Py_ssize_t j, r, v
    for r in range(TILE_SIZE):
        acc[r] = vd_splat(0)
    for j in range(d):
        for r in range(TILE_ROWS):
            for v in range(TILE_VECTORS):
                acc[r * TILE_VECTORS + v] = vd_fma(
                    vd_splat(rows[r * stride + j]),
                    vd_load(panel + j * D_PANEL + v * D_LANES),
                    acc[r * TILE_VECTORS + v],
                )
    for r in range(TILE_SIZE):
        dots[r] = acc[r]


cdef inline void byte_tile(
    const int32_t* rows, Py_ssize_t stride, const int32_t* panel, Py_ssize_t n_words, vi* dots
) noexcept nogil:
    """BYTE_TILE_ROWS rows of unsigned bytes against a panel of signed ones. n_words is even."""
    cdef vi acc[TILE_SIZE]
    cdef Py_ssize_t j, r, v
    for r in range(BYTE_TILE_ROWS * TILE_VECTORS):
        acc[r] = vi_splat(0)
    for j in range(0, n_words, 2):
        for r in range(BYTE_TILE_ROWS):
            for v in range(TILE_VECTORS):
                acc[r * TILE_VECTORS + v] = vi_dot8(
                    acc[r * TILE_VECTORS + v],
                    vi_splat(rows[r * stride + j]),
                    vi_load(panel + j * F_PANEL + v * F_LANES),
                    vi_splat(rows[r * stride + j + 1]),
                    vi_load(panel + (j + 1) * F_PANEL + v * F_LANES),
                )
    for r in range(BYTE_TILE_ROWS * TILE_VECTORS):
        dots[r] = acc[r]
