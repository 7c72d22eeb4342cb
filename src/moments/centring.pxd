# Centres a block on its own mean, and merges means (Chan, Golub and LeVeque, 1979).
#
# A mean is a record of doubles: an origin, an offset from it (`width` of each), and the total weight. The
# origin is a heavy row of the data, so the offset is of the size of the spread, and a constant column
# centres to exactly 0. Joining groups a and b adds one more row to their scatter:
#
#     sqrt(Wa Wb / (Wa + Wb)) (mean b - mean a)

from libc.math cimport sqrt

from moments.scatter cimport BLOCK_ROWS, PITCH
from simd.vector cimport D_LANES, vd, vd_fma, vd_load, vd_splat, vd_sqrt, vd_store


cdef inline Py_ssize_t mean_size(Py_ssize_t width) noexcept nogil:
    return 2 * width + 8


cdef inline vd weighted_sum(const double* strip, Py_ssize_t n, const double* weights, vd origin) noexcept nogil:
    """Of the rows less `origin`. NULL weights are 1."""
    cdef vd sums[4]
    cdef vd x
    cdef Py_ssize_t i, k
    for k in range(4):
        sums[k] = vd_splat(0)
    for i in range(0, n - 3, 4):
        for k in range(4):
            x = vd_load(strip + (i + k) * D_LANES) - origin
            sums[k] = vd_fma(vd_splat(weights[i + k]), x, sums[k]) if weights else sums[k] + x
    for i in range(n - n % 4, n):
        sums[0] = vd_fma(vd_splat(weights[i] if weights else 1), vd_load(strip + i * D_LANES) - origin, sums[0])
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline void centre_block(
    double* block, Py_ssize_t width, const Py_ssize_t* rows, Py_ssize_t n, const double* row_weights, double* mean
) noexcept nogil:
    """Turns each row x into sqrt(w) (x - mean), and writes the mean, which any NaN or infinity reaches."""
    cdef double weights[BLOCK_ROWS]
    cdef double roots[BLOCK_ROWS]
    cdef double total = 0 if row_weights else n, top = 0
    cdef Py_ssize_t i, k, s, heaviest = 0
    cdef double* strip
    cdef vd origin, offset
    if row_weights:
        for i in range(BLOCK_ROWS):
            weights[i] = row_weights[rows[i]] if i < n else 0
            total += weights[i]
            if weights[i] > top:
                heaviest, top = i, weights[i]
        for i in range(BLOCK_ROWS // D_LANES):
            vd_store(roots + i * D_LANES, vd_sqrt(vd_load(weights + i * D_LANES)))
    for s in range(width // D_LANES):
        strip = block + s * PITCH
        origin = vd_load(strip + heaviest * D_LANES)
        if row_weights:
            offset = weighted_sum(strip, n, weights, origin) / vd_splat(total if total else 1)
            for i in range(n):
                vd_store(strip + i * D_LANES, (vd_load(strip + i * D_LANES) - origin - offset) * vd_splat(roots[i]))
        else:
            offset = weighted_sum(strip, n, NULL, origin) / vd_splat(total)
            for i in range(0, n, 2):  # a strip has room for one more row
                for k in range(2):
                    vd_store(strip + (i + k) * D_LANES, vd_load(strip + (i + k) * D_LANES) - origin - offset)
        vd_store(mean + s * D_LANES, origin)
        vd_store(mean + width + s * D_LANES, offset)
    mean[2 * width] = total


cdef inline void merge_means(double* mean, const double* other, Py_ssize_t width, double* row) noexcept nogil:
    """Joins `other` to `mean`, and writes the row that this adds to the scatter, as a row of a block."""
    cdef double own = mean[2 * width], added = other[2 * width], total = own + added if own + added else 1
    cdef const double* heavier = mean if own >= added else other
    cdef vd share = vd_splat((added if own >= added else -own) / total), root = vd_splat(sqrt(own / total * added))
    cdef vd gap
    cdef Py_ssize_t s, j
    for s in range(width // D_LANES):
        j = s * D_LANES
        gap = (vd_load(other + j) - vd_load(mean + j)) + (vd_load(other + width + j) - vd_load(mean + width + j))
        vd_store(row + s * PITCH, root * gap)
        vd_store(mean + j, vd_load(heavier + j))
        vd_store(mean + width + j, vd_fma(share, gap, vd_load(heavier + width + j)))
    mean[2 * width] = own + added
