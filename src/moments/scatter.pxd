# Adds the outer products of a block of rows to a scatter matrix: S += B'B.
#
# A block holds up to BLOCK_ROWS + 1 rows, cut into strips that are one vector wide:
#
#     block[s * PITCH + i * D_LANES + lane] = column s * D_LANES + lane of row i
#
# Both operands of a tile are strips of that one copy, and the triangle is followed to within a vector.
# S is row-major, `width` = padded(d) square. Only its upper triangle is meaningful.
#
# For mixtures and Hessians, `add_weighted_rows` does everything:
#
#     block = <double*>take(&scratch, block_bytes(d))
#     add_weighted_rows(rows, d, n, d, centre, weights, block, S)

from libc.math cimport sqrt

from distance.tile cimport inlined_void
from moments.table cimport Layout, padded
from simd.vector cimport D_LANES, prefetch, real, vd, vd_fma, vd_load, vd_load_real, vd_splat, vd_store

cdef extern from *:
    enum:
        BLOCK_ROWS "128"
        PITCH "(130 * D_LANES)"  # not a power of two, so that strips fall in different cache sets
        TILE_STRIPS "(D_LANES == 2 ? 6 : 3)"  # with D_LANES sums per strip, these fill the registers
        TILE_SUMS "(D_LANES == 2 ? 12 : 3 * D_LANES)"

cdef struct Span:  # of strips
    Py_ssize_t begin, end

cdef struct Lookahead:  # memory to fetch behind the arithmetic: `step` bytes for each row of each tile
    const char* address
    Py_ssize_t step


cdef inline Py_ssize_t block_bytes(Py_ssize_t d) noexcept nogil:
    return padded(d) // D_LANES * PITCH * sizeof(double)


cdef inline Layout strips(double* block) noexcept nogil:
    return Layout(block, D_LANES, PITCH)


cdef inline inlined_void strip_tile(
    const double* left, const double* right, int n_strips, Py_ssize_t n, double* out, Py_ssize_t width, Lookahead ahead
) noexcept nogil:
    cdef vd sums[TILE_SUMS]
    cdef Py_ssize_t i, r, s
    for r in range(D_LANES * n_strips):
        sums[r] = vd_splat(0)
    for i in range(n):
        prefetch(ahead.address + i * ahead.step)
        for r in range(D_LANES):
            for s in range(n_strips):
                sums[r * n_strips + s] = vd_fma(
                    vd_splat(left[i * D_LANES + r]), vd_load(right + s * PITCH + i * D_LANES), sums[r * n_strips + s]
                )
    for r in range(D_LANES):
        for s in range(n_strips):
            vd_store(out + r * width + s * D_LANES, vd_load(out + r * width + s * D_LANES) + sums[r * n_strips + s])


cdef inline Py_ssize_t count_tiles(Py_ssize_t n_strips) noexcept nogil:
    """In a whole triangle, or slightly fewer."""
    return max(n_strips, n_strips * (n_strips + TILE_STRIPS) // (2 * TILE_STRIPS))


cdef inline void add_products(
    const double* block, Py_ssize_t n, Span down, Span across, double* scatter, Py_ssize_t width, Lookahead ahead
) noexcept nogil:
    """Adds n rows to one rectangle of S, as far as it lies in the upper triangle."""
    cdef Py_ssize_t a, first, size, end = across.end
    cdef double* out
    while end > across.begin:  # the strips of `across` stay in L1 while those of `down` pass
        for a in range(down.begin, min(down.end, end)):
            first = max(a, across.begin, end - TILE_STRIPS)
            while first < end:
                size, out = end - first, scatter + (a * width + first) * D_LANES
                if size == TILE_STRIPS:
                    strip_tile(block + a * PITCH, block + first * PITCH, TILE_STRIPS, n, out, width, ahead)
                elif size >= 2:
                    size = 2
                    strip_tile(block + a * PITCH, block + first * PITCH, 2, n, out, width, ahead)
                else:
                    strip_tile(block + a * PITCH, block + first * PITCH, 1, n, out, width, ahead)
                first += size
                ahead.address += n * ahead.step
        end -= TILE_STRIPS


cdef inline void add_block(const double* block, Py_ssize_t n, double* scatter, Py_ssize_t width) noexcept nogil:
    cdef Span whole = Span(0, width // D_LANES)
    add_products(block, n, whole, whole, scatter, width, Lookahead(<const char*>block, 0))


cdef inline void add_weighted_rows(
    const real* rows, Py_ssize_t stride, Py_ssize_t n, Py_ssize_t d, const double* centre, const double* weights,
    double* block, double* scatter,
) noexcept nogil:
    """S += sum of w (x - centre)(x - centre)' over any number of rows, `stride` values apart.

    Weights are not negative, and NULL means 1. Rows of weight 0 cost nothing. `block` is scratch space.
    """
    cdef Py_ssize_t i, j, s, filled = 0, whole = d // D_LANES
    cdef double root = 1
    cdef double* out
    for i in range(n):
        if weights == NULL or weights[i] != 0:
            if weights:
                root = sqrt(weights[i])
            out = block + filled * D_LANES
            for s in range(whole):
                j = s * D_LANES
                vd_store(out + s * PITCH, (vd_load_real(rows + i * stride + j) - vd_load(centre + j)) * vd_splat(root))
            if d % D_LANES:
                vd_store(out + whole * PITCH, vd_splat(0))
                for j in range(whole * D_LANES, d):
                    out[whole * (PITCH - D_LANES) + j] = (rows[i * stride + j] - centre[j]) * root
            filled += 1
        if filled == BLOCK_ROWS or (filled and i == n - 1):
            add_block(block, filled, scatter, padded(d))
            filled = 0
