# Block coordinate descent for several targets that share one support:
#
#     minimise  sum_t f_t(W[t]) + l1 sum_j |W[:, j]| + l2 |W|^2 / 2
#
# The f_t differ only in their origin. The stopping rule is that of descent.pxd.

from libc.math cimport sqrt

from fastml._native.pool cimport checkpoint
from lasso.quadratic cimport Quadratic, compute_state, move, slope, squared_residual

cdef struct Tasks:
    Quadratic f  # with the origin of the first task, and the total of all
    Py_ssize_t count
    double* w  # a row per task, as have the origins and the states
    double* states
    double* pulls  # a value per task
    double gap
    Py_ssize_t n_sweeps


cdef inline double sweep_blocks(Tasks* s, double l1, double l2) noexcept nogil:
    """Returns the largest step, relative to the largest block."""
    cdef const Quadratic* f = &s.f
    cdef double length, scale, step, largest_step = 0, largest = 0
    cdef Py_ssize_t j, t
    for j in range(f.size):
        length = 0
        for t in range(s.count):
            s.pulls[t] = slope(f, j, s.states + t * f.state_size) + f.squares[j] * s.w[t * f.size + j]
            length += s.pulls[t] * s.pulls[t]
        length = sqrt(length)
        scale = (1 - l1 / length) / (f.squares[j] + l2) if length > l1 and f.squares[j] > 0 else 0
        largest = max(largest, scale * length * f.norms[j])
        for t in range(s.count):
            step = scale * s.pulls[t] - s.w[t * f.size + j]
            if step != 0:
                move(f, j, step, s.states + t * f.state_size)
                s.w[t * f.size + j] = scale * s.pulls[t]
                largest_step = max(largest_step, abs(step) * f.norms[j])
    return largest_step / largest if largest_step > 0 else 0


cdef inline double refresh_tasks(Tasks* s) noexcept nogil:
    """Computes the states from scratch. Returns the sum of the squared residuals."""
    cdef Quadratic f = s.f
    cdef double total = 0
    cdef Py_ssize_t t
    for t in range(s.count):
        compute_state(&f, s.w + t * f.size, s.states + t * f.state_size)
        total += squared_residual(&f, s.w + t * f.size, s.states + t * f.state_size)
        f.origin += f.state_size
        f.total = 0
    return total


cdef inline double block_gap(Tasks* s, double l1, double l2) noexcept nogil:
    cdef double c, w, c_square, w_square, squares = refresh_tasks(s)
    cdef double steepest = l1, length = 0, product = 0, slope_squares = 0
    cdef Py_ssize_t j, t
    for j in range(s.f.size):
        c_square = w_square = 0
        for t in range(s.count):
            w = s.w[t * s.f.size + j]
            c = slope(&s.f, j, s.states + t * s.f.state_size) - l2 * w
            c_square, w_square, product = c_square + c * c, w_square + w * w, product + c * w
        steepest, length = max(steepest, sqrt(c_square)), length + sqrt(w_square)
        squares, slope_squares = squares + l2 * w_square, slope_squares + c_square
    if l1 == 0 and l2 > 0:
        return slope_squares / (2 * l2)
    cdef double cut = 1 - l1 / steepest if steepest > l1 else 0
    return max(cut * cut * squares / 2 + l1 * length - (1 - cut) * product, 0)


cdef inline int descend_blocks(Tasks* s, double l1, double l2, double tol, Py_ssize_t max_sweeps) except -1 nogil:
    """Returns whether it converged. Sets `gap` and `n_sweeps`."""
    s.n_sweeps = 0
    while s.n_sweeps < max_sweeps:
        s.n_sweeps += 1
        if sweep_blocks(s, l1, l2) <= tol or s.n_sweeps == max_sweeps:
            s.gap = block_gap(s, l1, l2)
            if s.gap <= tol * s.f.total:
                return True
        checkpoint()
    return False
