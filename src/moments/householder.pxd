# Folds a block of rows into an upper triangular factor, as in TSQR: R'R += B'B, without forming either product.
#
# Column j of the block is reflected into R[j, j] by I - tau u u', where u is 1 in row j of R and v in the block.

from libc.math cimport copysign, sqrt

from moments.centring cimport weighted_sum
from moments.scatter cimport PITCH
from simd.vector cimport D_LANES, vd, vd_fma, vd_lane, vd_load, vd_splat, vd_store


cdef inline void reflect_block(double* block, Py_ssize_t n, double* factor, Py_ssize_t width) noexcept nogil:
    """Destroys the block. Below its diagonal the factor is left with rounding errors, which are never read."""
    cdef double column[PITCH]
    cdef double squares, pivot, norm, head
    cdef Py_ssize_t i, j, s
    cdef double* strip
    cdef double* row
    cdef vd amount
    for j in range(width):
        strip, row = block + j // D_LANES * PITCH, factor + j * width
        for i in range(n):
            column[i] = strip[i * D_LANES + j % D_LANES]
        squares = vd_lane(weighted_sum(strip, n, column, vd_splat(0)), j % D_LANES)
        if squares == 0:
            continue
        pivot = row[j]
        norm = -copysign(sqrt(pivot * pivot + squares), pivot)
        head = pivot - norm
        for i in range(n):
            column[i] *= 1 / head
        for s in range((j + 1) // D_LANES, width // D_LANES):
            strip = block + s * PITCH
            amount = (vd_load(row + s * D_LANES) + weighted_sum(strip, n, column, vd_splat(0))) * vd_splat(head / norm)
            vd_store(row + s * D_LANES, vd_load(row + s * D_LANES) + amount)
            for i in range(n):
                vd_store(strip + i * D_LANES, vd_fma(vd_splat(column[i]), amount, vd_load(strip + i * D_LANES)))
        row[j] = norm
