"""The entry points of the linear machines. A solver returns its iterations, or -1 if they ran out."""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t

from linear.coordinate_descent cimport JointProblem, descend_dual, descend_joint
from linear.margin_problem cimport MarginProblem
from linear.newton cimport (
    FEATURE_ARRAYS, ROW_ARRAYS, Newton, lay_out, minimise, minimise_proximally, multiply,
)
from linear.normal_matrix cimport DEPTH, Symmetric, padded_size
from linear.rows cimport Rows, row_start, stored_value

ROW_PADDING = 8  # the doubles in the widest vector


cdef class Design:
    """A checked matrix, dense or CSR, followed by a constant column."""

    cdef Rows rows
    cdef object references

    @cython.boundscheck(False)  # takes the address of an array that may be empty
    def __init__(self, values, const int32_t[::1] indices, const int64_t[::1] starts, shape, double bias):
        cdef const unsigned char[::1] raw = values.reshape(-1).view(np.uint8)
        self.references = values, indices, starts
        self.rows = Rows(&raw[0], NULL, NULL, shape[0], shape[1], values.itemsize == 4, bias)
        if starts is not None:
            self.rows.indices, self.rows.starts = &indices[0], &starts[0]

    def squared_norms(self):
        cdef double[::1] norms = np.empty(self.rows.n)
        cdef double total
        cdef Py_ssize_t i, k
        with nogil:
            for i in range(self.rows.n):
                total = self.rows.bias * self.rows.bias
                for k in range(row_start(&self.rows, i), row_start(&self.rows, i + 1)):
                    total += stored_value(&self.rows, k) * stored_value(&self.rows, k)
                norms[i] = total
        return norms.base


cdef class MarginSolver:
    """The problem of margin_problem.pxd. `terms` holds its targets, lower and upper bounds, and softness."""

    cdef MarginProblem problem
    cdef Py_ssize_t n_padded
    cdef object references

    def __init__(
        self, Design design, const double[:, ::1] terms, const double[::1] squared_norms, double epsilon,
        double[::1] w,
    ):
        cdef double[::1] beta = np.zeros(terms.shape[1])
        self.references, self.n_padded = (design, terms, squared_norms, beta, w), terms.shape[1]
        self.problem = MarginProblem(
            &design.rows, &terms[0, 0], &terms[1, 0], &terms[2, 0], &terms[3, 0], &squared_norms[0], epsilon,
            &beta[0], &w[0],
        )

    def descend(self, double tol, Py_ssize_t max_epochs, uint64_t seed):
        cdef Py_ssize_t[::1] order = np.empty(self.problem.rows.n, np.intp)
        cdef Py_ssize_t n_epochs
        with nogil:
            n_epochs = descend_dual(&self.problem, tol, max_epochs, &order[0], seed)
        return n_epochs if n_epochs <= max_epochs else -1

    def newton(
        self, bint squared, bint direct, double tol, double spread, Py_ssize_t max_steps, int n_threads
    ):
        cdef MarginProblem* problem = &self.problem
        cdef Py_ssize_t i, size = problem.rows.d + 1, stride = padded_size(size) if direct else 0
        cdef Py_ssize_t block = stride * <Py_ssize_t>DEPTH
        cdef double[::1] per_row = np.zeros(ROW_ARRAYS * self.n_padded)
        cdef double[::1] per_feature = np.zeros(FEATURE_ARRAYS * size)
        cdef double[::1] matrices = np.zeros(2 * (block + stride * stride) + 8)
        cdef double* left = <double*>((<size_t>&matrices[0] + 63) & ~<size_t>63)
        cdef double* hessian = left + 2 * block
        cdef Newton state
        cdef bint converged
        state.problem, state.n_threads, state.n_steps = problem, n_threads, 0
        state.direct = direct
        state.hessian = state.factor = Symmetric(size, stride, hessian, left, &left[block], n_threads)
        state.factor.values += stride * stride
        lay_out(&state, &per_row[0], self.n_padded, &per_feature[0])
        with nogil:
            multiply(problem.rows, problem.w, 1, NULL, state.residual, n_threads)
            for i in range(problem.rows.n):
                state.residual[i] = problem.targets[i] - state.residual[i]
                state.stiffness[i] = 1 / problem.softness[i] if problem.softness[i] > 0 else 0
            if squared:
                converged = minimise(&state, tol, max_steps)
            else:
                converged = minimise_proximally(&state, tol, spread, max_steps)
        return state.n_steps if converged else -1


def solve_joint(
    Design design, const Py_ssize_t[::1] labels, const double[::1] bounds, const double[::1] squared_norms,
    double[:, ::1] w, double tol, Py_ssize_t max_epochs, uint64_t seed,
):
    """Crammer and Singer's machine, into the zeroed w[class, feature]."""
    cdef Py_ssize_t n_epochs, n = design.rows.n, k = w.shape[0]
    cdef double[:, ::1] beta = np.zeros((n + 1, k))
    cdef Py_ssize_t[::1] order = np.empty(n, np.intp)
    cdef JointProblem problem = JointProblem(
        &design.rows, &labels[0], &bounds[0], &squared_norms[0], k, &beta[0, 0], &w[0, 0], &beta[n, 0]
    )
    with nogil:
        n_epochs = descend_joint(&problem, tol, max_epochs, &order[0], seed)
    return n_epochs if n_epochs <= max_epochs else -1
