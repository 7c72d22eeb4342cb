# Linear support vector machines with the l2 penalty, in the signed dual coefficients b of smo/problem.pxd:
#
#     minimise  |w|^2 / 2 + sum(softness b^2 / 2 - t b + epsilon |b|),   w = X'b,   lower <= b <= upper
#
# The squared losses have softness 1 / (2 C weight) and no outer bounds; the others have softness 0 and
# bounds C weight. There is no constraint on sum(b), since the intercept is the weight of a constant feature.

from libc.stdint cimport uint64_t

from linear.rows cimport Rows

cdef struct MarginProblem:  # arrays per row are padded to whole vectors, with closed bounds
    const Rows* rows
    const double* targets
    const double* lower
    const double* upper
    const double* softness
    const double* squared_norms
    double epsilon
    double* beta
    double* w


cdef inline void shuffle(Py_ssize_t* order, Py_ssize_t n, uint64_t* state) noexcept nogil:
    """Fisher and Yates, on the high bits of a linear congruential generator."""
    cdef Py_ssize_t i, j
    for i in range(n - 1, 0, -1):
        state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
        j = <Py_ssize_t>(<double><Py_ssize_t>(state[0] >> 16) * (1.0 / (1ULL << 48)) * (i + 1))
        order[i], order[j] = order[j], order[i]
