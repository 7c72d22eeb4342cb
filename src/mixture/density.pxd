# Log-densities of a block of rows: peak - |(x - mean) U|^2 / 2, where U U' is the precision and U is upper
# triangular. Rows lie across the lanes, and the mean is subtracted before any product.
#
# U is packed in strips of TILE_ROWS columns, the narrow one first. A strip lists its part of each row of U,
# down to the diagonal, so a strip's sums stay in registers and no zero is multiplied.

from libc.math cimport INFINITY

from distance.tile cimport TILE_SIZE, inlined_void
from fastml._native.gaussians cimport BLOCK_ROWS, DIAGONAL, FULL, TIED, Block, ComponentSet
from simd.vector cimport D_LANES, TILE_ROWS, TILE_VECTORS, vd, vd_fma, vd_min, vd_splat

cdef enum:
    COLUMN_STRIDE = BLOCK_ROWS + 8  # not a power of two, which would crowd a few cache sets
    GROUP = 4  # vectors of rows taken together, to hide the latency of a sum

cdef extern from *:
    enum:
        GROUP_ROWS "(4 * D_LANES)"


cdef inline vd* column(const double* columns, Py_ssize_t j, Py_ssize_t first_row) noexcept nogil:
    return <vd*>(columns + j * COLUMN_STRIDE + first_row)


cdef inline Py_ssize_t first_width(Py_ssize_t d) noexcept nogil:
    return (d - 1) % TILE_ROWS + 1


cdef inline void pack_factor(const double* factor, Py_ssize_t d, double* packed) noexcept nogil:
    cdef Py_ssize_t j, c, first = 0, end = first_width(d)
    while first < d:
        for j in range(end):
            for c in range(max(first, j), end):
                packed[0] = factor[j * d + c]
                packed += 1
        first, end = end, end + TILE_ROWS


cdef inline inlined_void strip(
    const vd* centred, const double* packed, Py_ssize_t first, int width, vd* squares, double* whitened
) noexcept nogil:
    """Columns first .. first + width - 1 of (x - mean) U: stored in `whitened` if given, or else squared."""
    cdef vd sums[TILE_SIZE]
    cdef Py_ssize_t j, c, v, at
    for at in range(width * TILE_VECTORS):
        sums[at] = vd_splat(0)
    for j in range(first):
        for c in range(width):
            for v in range(TILE_VECTORS):
                at = c * TILE_VECTORS + v
                sums[at] = vd_fma(vd_splat(packed[j * width + c]), centred[j * TILE_VECTORS + v], sums[at])
    packed, centred = packed + first * width, centred + first * TILE_VECTORS
    for j in range(width):
        for c in range(width):
            if c >= j:
                for v in range(TILE_VECTORS):
                    at = c * TILE_VECTORS + v
                    sums[at] = vd_fma(vd_splat(packed[0]), centred[j * TILE_VECTORS + v], sums[at])
                packed += 1
    for c in range(width):
        for v in range(TILE_VECTORS):
            if whitened:
                column(whitened, first + c, 0)[v] = sums[c * TILE_VECTORS + v]
            else:
                squares[v] = vd_fma(sums[c * TILE_VECTORS + v], sums[c * TILE_VECTORS + v], squares[v])


cdef inline inlined_void whiten(
    Block* block, Py_ssize_t row, const double* mean, const double* packed, vd* squares, double* whitened
) noexcept nogil:
    """All the strips, for TILE_VECTORS vectors of rows."""
    cdef vd* centred = <vd*>block.work
    cdef const double* columns = block.columns
    cdef Py_ssize_t j, v, d = block.d, first = first_width(d)
    cdef vd centre
    for j in range(d):
        centre = vd_splat(mean[j])
        for v in range(TILE_VECTORS):
            centred[j * TILE_VECTORS + v] = column(columns, j, row)[v] - centre
    if first == 1:
        strip(centred, packed, 0, 1, squares, whitened)
    elif first == 2:
        strip(centred, packed, 0, 2, squares, whitened)
    elif first == 3:
        strip(centred, packed, 0, 3, squares, whitened)
    elif first == 4:
        strip(centred, packed, 0, 4, squares, whitened)
    elif first == 5:
        strip(centred, packed, 0, 5, squares, whitened)
    else:
        first = 0
    while first < d:
        strip(centred, packed + first * (first + 1) // 2, first, TILE_ROWS, squares, whitened)
        first += TILE_ROWS


cdef inline vd log_density(vd square, double scale, double peak) noexcept nogil:
    """An overflow, even one that ended in NaN, gives minus infinity."""
    return vd_fma(vd_min(square, vd_splat(INFINITY)), vd_splat(-0.5 * scale), vd_splat(peak))


cdef inline void full_densities(const ComponentSet* model, Block* block, double* table) noexcept nogil:
    cdef vd squares[TILE_VECTORS]
    cdef Py_ssize_t c, v, row, d = model.d, end = (block.n + GROUP_ROWS - 1) // GROUP_ROWS * GROUP_ROWS
    for c in range(model.k):
        row = 0
        while row < end:
            for v in range(TILE_VECTORS):
                squares[v] = vd_splat(0)
            whiten(block, row, model.means + c * d, model.factors + c * (d * (d + 1) // 2), squares, NULL)
            for v in range(TILE_VECTORS):
                (<vd*>(table + c * BLOCK_ROWS + row))[v] = log_density(squares[v], 1, model.peaks[c])
            row += TILE_VECTORS * D_LANES


cdef inline inlined_void axis_densities(
    const ComponentSet* model, const double* columns, Py_ssize_t n, bint per_axis, double* table
) noexcept nogil:
    """For components whose axes are those of `columns`."""
    cdef vd squares[GROUP]
    cdef vd z
    cdef Py_ssize_t group, c, j, v, row, d = model.d
    cdef double scale = 1
    for group in range((n + GROUP_ROWS - 1) // GROUP_ROWS):
        row = group * GROUP_ROWS
        for c in range(model.k):
            for v in range(GROUP):
                squares[v] = vd_splat(0)
            for j in range(d):
                for v in range(GROUP):
                    z = column(columns, j, row)[v] - vd_splat(model.means[c * d + j])
                    if per_axis:
                        z = z * vd_splat(model.factors[c * d + j])
                    squares[v] = vd_fma(z, z, squares[v])
            if not per_axis and model.form != TIED:
                scale = model.factors[c] * model.factors[c]
            for v in range(GROUP):
                (<vd*>(table + c * BLOCK_ROWS + row))[v] = log_density(squares[v], scale, model.peaks[c])


cdef inline void block_densities(const ComponentSet* model, Block* block, double* table) noexcept nogil:
    cdef vd unused[TILE_VECTORS]
    cdef double* columns = block.columns
    cdef Py_ssize_t row = 0
    if model.form == FULL:
        full_densities(model, block, table)
    elif model.form == DIAGONAL:
        axis_densities(model, columns, block.n, True, table)
    else:
        if model.form == TIED:  # whitened once, the components are unit spheres
            columns = block.work + model.d * GROUP_ROWS
            while row < (block.n + GROUP_ROWS - 1) // GROUP_ROWS * GROUP_ROWS:
                whiten(block, row, model.anchor, model.factors, unused, columns + row)
                row += TILE_VECTORS * D_LANES
        axis_densities(model, columns, block.n, False, table)
