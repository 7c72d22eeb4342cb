# The upper triangle of a symmetric matrix: weighted sums of x x' over rows, and Cholesky's factorisation.
#
# Both come down to one operation, M[j, k] += sum_i left[i, j] * right[i, k]. All matrices are row-major,
# and their stride and height are padded to whole tiles.

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from distance.tile cimport D_PANEL, TILE_SIZE, round_up
from fastml._native.pool cimport checkpoint, parallel_for
from linear.rows cimport Rows, dense_add, dense_dot, row_add, stored_value
from simd.vector cimport D_LANES, TILE_ROWS, TILE_VECTORS, vd, vd_fma, vd_load, vd_splat, vd_store

cdef enum:
    DEPTH = 8 * TILE_ROWS  # rows i per update
    THREADED_SIZE = 96

cdef struct Symmetric:
    Py_ssize_t size, stride
    double* values
    double* left  # scratch: DEPTH rows each
    double* right
    int n_threads

cdef struct Update:
    const Symmetric* matrix
    const double* right
    Py_ssize_t depth, first  # only rows j from `first` on are updated


cdef inline Py_ssize_t padded_size(Py_ssize_t size) noexcept nogil:
    return round_up(size + TILE_ROWS, D_PANEL)


cdef inline int update_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    """One panel of columns, from the right, where they are tallest."""
    cdef const Update* update = <Update*>context
    cdef Py_ssize_t stride = update.matrix.stride, size = update.matrix.size
    cdef Py_ssize_t i, r, v, j = update.first, k = ((size - 1) // D_PANEL - task) * D_PANEL
    cdef const double* left = update.matrix.left
    cdef double* values = update.matrix.values + k
    cdef vd sums[TILE_SIZE]
    cdef vd panel[DEPTH * TILE_VECTORS]
    for i in range(update.depth):
        for v in range(TILE_VECTORS):
            panel[i * TILE_VECTORS + v] = vd_load(update.right + i * stride + k + v * D_LANES)
    while j < min(k + D_PANEL, size):
        for r in range(TILE_ROWS):
            for v in range(TILE_VECTORS):
                sums[r * TILE_VECTORS + v] = vd_load(values + (j + r) * stride + v * D_LANES)
        for i in range(update.depth):
            for r in range(TILE_ROWS):
                for v in range(TILE_VECTORS):
                    sums[r * TILE_VECTORS + v] = vd_fma(
                        vd_splat(left[i * stride + j + r]),
                        panel[i * TILE_VECTORS + v],
                        sums[r * TILE_VECTORS + v],
                    )
        for r in range(TILE_ROWS):
            for v in range(TILE_VECTORS):
                vd_store(values + (j + r) * stride + v * D_LANES, sums[r * TILE_VECTORS + v])
        j += TILE_ROWS
    return 0


cdef inline int add_products(
    const Symmetric* matrix, const double* right, Py_ssize_t depth, Py_ssize_t first
) except -1 nogil:
    cdef Update update = Update(matrix, right, depth, first)
    cdef Py_ssize_t n_panels = (matrix.size - 1) // D_PANEL + 1 - first // D_PANEL
    return parallel_for(
        update_task, &update, n_panels, matrix.n_threads if matrix.size > THREADED_SIZE else 1
    )


cdef inline void add_sparse_row(
    Symmetric* matrix, const Rows* rows, Py_ssize_t i, double weight
) noexcept nogil:
    cdef Py_ssize_t a, b, stop = rows.starts[i + 1]
    cdef double* line
    cdef double amount
    for a in range(rows.starts[i], stop):
        line, amount = matrix.values + rows.indices[a] * matrix.stride, weight * stored_value(rows, a)
        for b in range(a, stop):
            line[rows.indices[b]] += amount * stored_value(rows, b)
        line[rows.d] += amount * rows.bias
    matrix.values[rows.d * matrix.stride + rows.d] += weight * rows.bias * rows.bias


cdef inline int add_rows(Symmetric* matrix, const Rows* rows, const double* weights) except -1 nogil:
    """Adds weights[i] x_i x_i' for every row whose weight is not 0."""
    cdef Py_ssize_t i, j, depth = 0, stride = matrix.stride
    for i in range(rows.n):
        if weights[i] != 0 and rows.starts != NULL and 4 * (rows.starts[i + 1] - rows.starts[i]) < rows.d:
            add_sparse_row(matrix, rows, i, weights[i])
            if i & 255 == 0:
                checkpoint()
        elif weights[i] != 0:
            memset(matrix.right + depth * stride, 0, stride * sizeof(double))
            row_add(rows, i, 1, matrix.right + depth * stride)
            for j in range(depth * stride, (depth + 1) * stride):
                matrix.left[j] = weights[i] * matrix.right[j]
            depth += 1
        if depth == DEPTH or (depth and i == rows.n - 1):
            add_products(matrix, matrix.right, depth, 0)
            depth = 0
    return 0


cdef inline int factorise(const Symmetric* matrix, const double* ridge, Symmetric* factor) except -1 nogil:
    """factor = U with U'U = diag(ridge) + matrix, which it may overwrite. A NULL ridge is all ones.

    Pivots spoilt by rounding are raised.
    """
    cdef Py_ssize_t i, j, k, stop, first = 0, size = matrix.size, stride = matrix.stride
    cdef double* line
    cdef double scale
    if factor != matrix:
        memcpy(factor.values, matrix.values, stride * stride * sizeof(double))
    while first < size:
        stop = min(first + DEPTH, size)
        for j in range(first, stop):
            line = factor.values + j * stride
            for i in range(first, j):
                dense_add(factor.values + i * stride + j, -factor.values[i * stride + j], line + j, size - j)
            line[j] = max(line[j], 1e-14 * matrix.values[j * stride + j], 0)
            line[j] = sqrt(line[j] + (1 if ridge == NULL else ridge[j]))
            scale = 1 / line[j]
            for k in range(j + 1, size):
                line[k] *= scale
            for k in range(stop, stride):
                factor.left[(j - first) * stride + k] = -line[k]
        if stop < size:
            add_products(factor, factor.values + first * stride, DEPTH, stop)
        first = stop
    return 0


cdef inline void solve_factored(const Symmetric* factor, double* x) noexcept nogil:
    """x = (U'U)^-1 x"""
    cdef Py_ssize_t j, size = factor.size
    cdef const double* diagonal
    for j in range(size):
        diagonal = factor.values + j * (factor.stride + 1)
        x[j] /= diagonal[0]
        dense_add(diagonal + 1, -x[j], x + j + 1, size - j - 1)
    for j in range(size - 1, -1, -1):
        diagonal = factor.values + j * (factor.stride + 1)
        x[j] = (x[j] - dense_dot(diagonal + 1, x + j + 1, size - j - 1)) / diagonal[0]
