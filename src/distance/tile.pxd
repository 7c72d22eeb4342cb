# The register tiles: dot products of a few rows with a panel of other rows.
#
# A panel stores its rows side by side, one per vector lane, feature after feature:
#
#     panel[j * WIDTH + lane] = feature j of row `lane`      WIDTH = F_PANEL (float) or D_PANEL (double)
#
# The other operand stays row-major and is broadcast. dots[r * TILE_VECTORS + v] receives row r against
# the lanes of vector v. Each sum runs over j in order, so its bits do not depend on the row's position.
# An integer panel has the same layout, with a 32-bit word of two or four features in place of a float.

from libc.stdint cimport int32_t

from simd.lanes cimport fused_add, lanes, splat, splat_from, vec
from simd.vector cimport (
    BYTE_TILE_ROWS, F_LANES, TILE_ROWS, TILE_VECTORS, VECTOR_BYTES, vf, vi, vi_dot2, vi_dot8,
    vi_load, vi_splat, vi_to_vf,
)

cdef enum Operation:
    PRODUCTS
    SHORT_PRODUCTS  # of pairs of 16-bit integers, summed exactly and then converted
    DIFFERENCES  # squared


cdef extern from *:
    # A tile must be compiled for its constant arguments, whatever the compiler thinks of its size.
    ctypedef void inlined_void "__attribute__((always_inline)) void"
    enum:
        F_PANEL "(TILE_VECTORS * F_LANES)"
        D_PANEL "(TILE_VECTORS * D_LANES)"
        TILE_SIZE "(TILE_ROWS * TILE_VECTORS)"


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t step) noexcept nogil:
    return (n + step - 1) // step * step


cdef inline inlined_void tile(
    const vec** rows, const vec* packed, Py_ssize_t d, int n_vectors, Operation operation, vec* out, Py_ssize_t stride
) noexcept nogil:
    """TILE_ROWS rows, wherever they lie, against an aligned panel that is n_vectors wide."""
    cdef vec sums[TILE_SIZE]
    cdef vi whole_sums[TILE_SIZE]
    cdef vec x, z
    cdef Py_ssize_t j, r, v, at
    cdef bint shorts = vec is vf and operation == SHORT_PRODUCTS
    for at in range(TILE_ROWS * n_vectors):
        sums[at], whole_sums[at] = splat(0, out), vi_splat(0)
    for j in range(d):
        for r in range(TILE_ROWS):
            for v in range(n_vectors):
                at, x, z = r * n_vectors + v, splat_from(rows[r], j), packed[j * n_vectors + v]
                if shorts:
                    whole_sums[at] = vi_dot2(
                        whole_sums[at], vi_splat((<const int32_t*>rows[r])[j]), (<const vi*>packed)[j * n_vectors + v]
                    )
                elif operation == DIFFERENCES:
                    sums[at] = fused_add(x - z, x - z, sums[at])
                else:
                    sums[at] = fused_add(x, z, sums[at])
    for r in range(TILE_ROWS):
        for v in range(n_vectors):
            out[r * stride + v] = sums[r * n_vectors + v]
            if vec is vf:
                if shorts:
                    out[r * stride + v] = vi_to_vf(whole_sums[r * n_vectors + v])


cdef inline inlined_void strided_tile(
    const void* first_row, Py_ssize_t stride, const void* panel, Py_ssize_t d, Operation operation, vec* out
) noexcept nogil:
    """The tile for a whole panel, and for rows that are `stride` values apart."""
    cdef const vec* rows[TILE_ROWS]
    cdef Py_ssize_t r
    for r in range(TILE_ROWS):
        rows[r] = <const vec*>(<const char*>first_row + r * stride * (VECTOR_BYTES // lanes(out)))
    tile(rows, <const vec*>panel, d, TILE_VECTORS, operation, out, TILE_VECTORS)


cdef inline inlined_void byte_tile(
    const int32_t* rows, Py_ssize_t stride, const int32_t* panel, Py_ssize_t n_words, int n_vectors, vi* dots
) noexcept nogil:
    """BYTE_TILE_ROWS rows of unsigned bytes against n_vectors of a panel of signed ones. n_words is even."""
    cdef vi acc[TILE_SIZE]
    cdef Py_ssize_t j, r, v
    for r in range(BYTE_TILE_ROWS * TILE_VECTORS):
        acc[r] = vi_splat(0)
    for j in range(0, n_words, 2):
        for r in range(BYTE_TILE_ROWS):
            for v in range(n_vectors):
                acc[r * TILE_VECTORS + v] = vi_dot8(
                    acc[r * TILE_VECTORS + v],
                    vi_splat(rows[r * stride + j]),
                    vi_load(panel + j * F_PANEL + v * F_LANES),
                    vi_splat(rows[r * stride + j + 1]),
                    vi_load(panel + (j + 1) * F_PANEL + v * F_LANES),
                )
    for r in range(BYTE_TILE_ROWS * TILE_VECTORS):
        dots[r] = acc[r]
