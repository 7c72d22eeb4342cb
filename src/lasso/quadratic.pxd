# The smooth part of the lasso, f(w) = |y - Z w|^2 / 2, in either of two forms.
#
# A `state` is a vector that is affine in w, and from which the slopes c = Z'(y - Z w) can be read:
#
#     Gram form      Z'Z is stored, and the state is c itself.
#     column form    Column j of Z is v_j - mean_j s, for a unit vector s, so that centring leaves v_j
#                    sparse. The state is (t, shift), and the residual is t + shift s.

from libc.stdint cimport int32_t
from libc.string cimport memcpy

from linear.rows cimport dense_add, dense_dot, sparse_add, sparse_dot
from simd.vector cimport D_LANES, vd, vd_fma, vd_load, vd_splat, vd_store

cdef enum:  # Costs are counted in dense multiply-adds.
    SPARSE_COST = 5  # of one stored entry
    VISIT_COST = 16  # of looking at one coordinate

cdef struct Column:
    const double* values
    const int32_t* rows  # NULL if it is dense
    Py_ssize_t length
    double mean

cdef struct Quadratic:
    Py_ssize_t size, state_size
    const double* gram  # both triangles, or NULL in column form
    Py_ssize_t stride
    const Column* columns
    const double* squares  # the diagonal of Z'Z
    const double* norms  # its square roots
    const double* origin  # the state at w = 0
    double total  # y'y


cdef inline double slope(const Quadratic* f, Py_ssize_t j, const double* state) noexcept nogil:
    return state[j] if f.gram else column_slope(f.columns + j, state, state[f.state_size - 1])


cdef inline double column_slope(const Column* column, const double* t, double shift) noexcept nogil:
    if column.rows:
        return sparse_dot(column.values, column.rows, column.length, t) + shift * column.mean
    return dense_dot(column.values, t, column.length) + shift * column.mean


cdef inline void move(const Quadratic* f, Py_ssize_t j, double step, double* state) noexcept nogil:
    """Follows w[j] += step."""
    if f.gram:
        dense_add(f.gram + j * f.stride, -step, state, f.size)
        return
    cdef const Column* column = f.columns + j
    if column.rows:
        sparse_add(column.values, column.rows, column.length, -step, state)
    else:
        dense_add(column.values, -step, state, column.length)
    state[f.state_size - 1] += step * column.mean


cdef inline double move_cost(const Quadratic* f, Py_ssize_t j) noexcept nogil:
    if f.gram:
        return f.size
    return f.columns[j].length * (SPARSE_COST if f.columns[j].rows else 1)


cdef inline void compute_state(const Quadratic* f, const double* w, double* state) noexcept nogil:
    """From scratch, which sheds the rounding errors of earlier moves."""
    cdef Py_ssize_t j
    memcpy(state, f.origin, f.state_size * sizeof(double))
    for j in range(f.size):
        if w[j] != 0:
            move(f, j, w[j], state)


cdef inline double squared_residual(const Quadratic* f, const double* w, const double* state) noexcept nogil:
    cdef Py_ssize_t n = f.state_size - 1
    if f.gram:
        return f.total - dense_dot(w, f.origin, f.size) - dense_dot(w, state, f.size)
    return dense_dot(state, state, n) - state[n] * state[n]


cdef inline void subtract_rows(
    const double** rows, const double* amounts, Py_ssize_t n_rows, double* out, Py_ssize_t size
) noexcept nogil:
    """out -= sum_i amounts[i] rows[i], with the sums held in registers."""
    cdef vd sums[8]
    cdef Py_ssize_t i, v, j = 0
    while j + 8 * D_LANES <= size:
        for v in range(8):
            sums[v] = vd_load(out + j + v * D_LANES)
        for i in range(n_rows):
            for v in range(8):
                sums[v] = vd_fma(vd_splat(-amounts[i]), vd_load(rows[i] + j + v * D_LANES), sums[v])
        for v in range(8):
            vd_store(out + j + v * D_LANES, sums[v])
        j += 8 * D_LANES
    if j < size:
        for i in range(n_rows):
            dense_add(rows[i] + j, -amounts[i], out + j, size - j)
