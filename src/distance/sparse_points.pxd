# A sparse row against many dense points at once, by way of their transpose: d rows of whole vectors.

from distance.exact cimport measured_to_point
from fastml._native.pool cimport parallel_for
from fastml._native.rows cimport RowSet, scale_of
from moments.sparse_row cimport times_matrix, transpose_columns
from moments.table cimport padded
from simd.vector cimport D_LANES, real, vd, vd_fma, vd_load_real, vd_splat, vd_sum

cdef enum:
    TRANSPOSED_COLUMNS = 128  # per task

cdef struct Points:
    const double* values  # k x d
    const double* squares
    double* transposed
    Py_ssize_t k, d


cdef inline int transpose_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef const Points* points = <Points*>context
    cdef Py_ssize_t first = task * TRANSPOSED_COLUMNS, stop = min(first + <Py_ssize_t>TRANSPOSED_COLUMNS, points.d)
    transpose_columns(points.values, points.k, points.d, first, stop, points.transposed, padded(points.k))
    return 0


cdef inline int transpose(Points points, int n_threads) except -1 nogil:
    return parallel_for(transpose_task, &points, (points.d + TRANSPOSED_COLUMNS - 1) // TRANSPOSED_COLUMNS, n_threads)


cdef inline double products_as(
    const RowSet* rows, const real* values, Py_ssize_t i, const double* transposed, Py_ssize_t k, double* out
) noexcept nogil:
    cdef Py_ssize_t j, first = rows.indptr[i], count = rows.indptr[i + 1] - first
    cdef double square = 0, scale = scale_of(rows, i)
    cdef vd x, squares = vd_splat(0)
    values += first
    times_matrix(values, rows.indices + first, count, transposed, padded(k), k, out)
    for j in range(k if scale != 1 else 0):
        out[j] *= scale
    for j in range(count // D_LANES):
        x = vd_load_real(values + j * D_LANES) * vd_splat(scale)
        squares = vd_fma(x, x, squares)
    for j in range(count - count % D_LANES, count):
        square += (values[j] * scale) * (values[j] * scale)
    return square + vd_sum(squares)


cdef inline double row_products(
    const RowSet* rows, Py_ssize_t i, const double* transposed, Py_ssize_t k, double* out
) noexcept nogil:
    """Row i's dot products with k points, padded to whole vectors. Returns its own square."""
    if rows.single:
        return products_as(rows, <const float*>rows.values, i, transposed, k, out)
    return products_as(rows, <const double*>rows.values, i, transposed, k, out)


cdef inline void measure_points(const RowSet* rows, Py_ssize_t i, const Points* points, double* out) noexcept nogil:
    """`measured_to_point` for each point. It is called only where the expanded square has lost 3 digits."""
    cdef double square = row_products(rows, i, points.transposed, points.k, out)
    cdef const double* squares = points.squares
    cdef Py_ssize_t c, n_doubtful = 0
    cdef bint directionless = scale_of(rows, i) == 0
    for c in range(points.k):
        out[c] = square + squares[c] - 2 * out[c]
        n_doubtful += not out[c] > 1e-3 * (square + squares[c])
    for c in range(points.k if n_doubtful or directionless else 0):
        if directionless or not out[c] > 1e-3 * (square + squares[c]):
            out[c] = measured_to_point(rows, i, points.values + c * points.d, squares[c])
