"""What a step of a generalised linear model does to its coefficients, which are [output, feature + 1].

None of it calls BLAS, which would wake threads of its own and round by their number.
"""

import numpy as np

from libc.math cimport copysign, fabs

from fastml._native.pool cimport parallel_for
from linear.normal_matrix cimport DEPTH, Symmetric, factorise, solve_factored
from linear.rows cimport dense_add, dense_dot
from runtime.arrays cimport address, reserve

cdef enum:
    MIRROR_LINES = 32  # transposed at a time


cdef struct Factors:
    Symmetric first
    const double* ridge


cdef inline Symmetric nth(Symmetric matrix, Py_ssize_t k) noexcept nogil:
    matrix.values += k * matrix.stride * matrix.stride
    matrix.left += k * matrix.stride * <Py_ssize_t>DEPTH
    return matrix


cdef int factor_task(void* context, Py_ssize_t k, int worker) except -1 nogil:
    cdef const Factors* job = <Factors*>context
    cdef Symmetric matrix = nth(job.first, k)
    return factorise(&matrix, job.ridge + k * matrix.size, &matrix)


cdef class Cholesky:
    """Factorises matrices[k] + diag(ridge[k]) in place. The matrices are padded, as `grams` makes them."""

    cdef Factors job
    cdef list owner
    cdef Py_ssize_t n_matrices

    def __init__(self, double[:, :, ::1] matrices, const double[:, ::1] ridge, int n_threads):
        cdef Py_ssize_t size = ridge.shape[1], stride = matrices.shape[1]
        self.owner, self.n_matrices = [matrices], matrices.shape[0]
        cdef double* left = <double*>reserve(self.owner, 8 * self.n_matrices * stride * <Py_ssize_t>DEPTH, False)
        self.job = Factors(Symmetric(size, stride, &matrices[0, 0, 0], left, NULL, n_threads), &ridge[0, 0])
        with nogil:
            parallel_for(factor_task, &self.job, self.n_matrices, n_threads if size > DEPTH else 1)

    def solve(self, vectors):
        solution = vectors.copy()
        cdef double* x = <double*>address(solution)
        cdef Symmetric factor
        cdef Py_ssize_t k
        with nogil:
            for k in range(self.n_matrices):
                factor = nth(self.job.first, k)
                solve_factored(&factor, x + k * factor.size)
        return solution


def dot(a, b):
    """Of two contiguous arrays of one shape."""
    cdef const double* first = <double*>address(a)
    cdef Py_ssize_t size = a.size
    return dense_dot(first, <double*>address(b), size)


def two_loops(list pairs, gradient, solve, double gain):
    """L-BFGS's product of its inverse Hessian with `gradient`.

    `pairs` holds (step, change of gradient, their dot product), oldest first, and the initial inverse is
    `gain` times `solve`.
    """
    cdef Py_ssize_t size = gradient.size
    cdef double amount
    cdef list amounts = []
    vector = gradient.copy()
    for step, change, product in reversed(pairs):
        amount = dot(step, vector) / product
        dense_add(<const double*>address(change), -amount, <double*>address(vector), size)
        amounts.append(amount)
    vector = solve(vector)
    vector *= gain
    for step, change, product in pairs:
        amount = amounts.pop() - dot(change, vector) / product
        dense_add(<const double*>address(step), amount, <double*>address(vector), size)
    return vector


def solve_diagonal(gradient, centres, inverses, totals):
    """Divides by a Hessian that is diagonal once each output's columns are moved to its `centres`."""
    cdef Py_ssize_t j, k, n_outputs = len(totals), d = gradient.shape[1] - 1
    cdef const double* slopes = <double*>address(gradient)
    cdef const double* centre = <double*>address(centres)
    cdef const double* inverse = <double*>address(inverses)
    cdef const double* total = <double*>address(totals)
    result = np.empty_like(gradient)
    cdef double* step = <double*>address(result)
    cdef double push
    for k in range(n_outputs):
        push = slopes[d]
        for j in range(d):
            step[j] = (slopes[j] - push * centre[j]) * inverse[j]
        step[d] = push / total[k] - dense_dot(centre, step, d)
        slopes, step, centre, inverse = slopes + d + 1, step + d + 1, centre + d, inverse + d
    return result


def add_penalty(theta, gradient, double l1, double l2):
    """Returns the penalty, and adds the slope of its l2 part to the gradient."""
    cdef Py_ssize_t j, k, n_outputs = len(theta), d = theta.shape[1] - 1
    cdef const double* w = <double*>address(theta)
    cdef double* slopes = <double*>address(gradient)
    cdef double penalty = 0
    for k in range(n_outputs):
        dense_add(w + k * (d + 1), l2, slopes + k * (d + 1), d)
        if l2 > 0:
            penalty += l2 / 2 * dense_dot(w + k * (d + 1), w + k * (d + 1), d)
        for j in range(d if l1 > 0 else 0):
            penalty += l1 * fabs(w[k * (d + 1) + j])
    return penalty


def steepest(theta, gradient, centres, spreads, double l1, out):
    """The largest entry of the least subgradient for standardised columns. `out` is None, or receives them all."""
    cdef Py_ssize_t j, _, n_outputs = len(theta), d = len(centres)
    cdef const double* w = <double*>address(theta)
    cdef const double* slopes = <double*>address(gradient)
    cdef const double* centre = <double*>address(centres)
    cdef const double* spread = <double*>address(spreads)
    cdef double* each = <double*>address(out)
    cdef double slope, largest = 0
    for _ in range(n_outputs):
        for j in range(d):
            slope = slopes[j] - slopes[d] * centre[j]
            if l1 > 0:
                slope += -min(max(slope, -l1), l1) if w[j] == 0 else copysign(l1, w[j])
            if fabs(slope) > largest * spread[j]:
                largest = fabs(slope) / spread[j]
            if each != NULL:
                each[j] = slope / spread[j]
        largest = max(largest, fabs(slopes[d]))
        w, slopes, each = w + d + 1, slopes + d + 1, each if each == NULL else each + d
    return largest


def schur_complement(
    const double[:, ::1] upper, const Py_ssize_t[::1] kept, const double[:, ::1] left, const double[:, ::1] right,
    const double[::1] ridge,
):
    """Both triangles of upper[kept, kept] - left'right + diag(ridge), whose diagonal is at least the ridge."""
    cdef Py_ssize_t a, b, k, first, size = kept.shape[0]
    cdef double[:, ::1] out = np.empty((size, size))
    with nogil:
        for a in range(size):
            for b in range(a, size):
                out[a, b] = upper[kept[a], kept[b]]
            for k in range(left.shape[0]):
                dense_add(&right[k, a], -left[k, a], &out[a, a], size - a)
            out[a, a] = max(out[a, a], 0) + ridge[a]
        for k in range((size + MIRROR_LINES - 1) // MIRROR_LINES):
            first = k * MIRROR_LINES
            for b in range(first + 1, size):
                for a in range(first, min(first + <Py_ssize_t>MIRROR_LINES, b)):
                    out[b, a] = out[a, b]
    return out.base


def symmetric_product(const double[:, ::1] matrix, const double[::1] vector):
    """It skips the zeros of the vector."""
    cdef Py_ssize_t j, size = vector.shape[0]
    cdef double[::1] out = np.zeros(size)
    for j in range(size):
        if vector[j] != 0:
            dense_add(&matrix[j, 0], vector[j], &out[0], size)
    return out.base
