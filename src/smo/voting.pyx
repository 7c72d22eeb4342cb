"""One-vs-one voting. Pairs (i, j), i < j, are in lexical order, and a decision of 0 or more is for i."""

import numpy as np

from libc.math cimport fabs


cdef Py_ssize_t winner(
    const double* decisions, const double* margins, Py_ssize_t k, Py_ssize_t* sure, Py_ssize_t* lost
) noexcept nogil:
    cdef Py_ssize_t i, j, won, beaten, best = 0
    cdef bint first, second
    for i in range(k):
        sure[i] = lost[i] = 0
    for i in range(k):
        won = beaten = 0
        for j in range(i + 1, k):
            first, second = decisions[0] >= margins[0], decisions[0] < -margins[0]
            won, beaten, decisions, margins = won + first, beaten + second, decisions + 1, margins + 1
            sure[j] += second
            lost[j] += first
        sure[i] += won
        lost[i] += beaten
        if sure[i] > sure[best]:
            best = i
    for i in range(k):
        if i != best and k - 1 - lost[i] + (i < best) > sure[best]:
            return -1
    return best


def winners(const double[:, ::1] decisions, const double[::1] margins, Py_ssize_t k):
    """Each row's class of the most votes, the lowest among equals.

    A decision within its margin of 0, or NaN, could go either way. Where that matters, the class is -1.
    """
    cdef Py_ssize_t row, n = decisions.shape[0]
    out = np.empty(n + 2 * k, np.intp)
    cdef Py_ssize_t[::1] classes = out
    with nogil:
        for row in range(n):
            classes[row] = winner(&decisions[row, 0], &margins[0], k, &classes[n], &classes[n + k])
    return out[:n]


def class_scores(const double[:, ::1] decisions, Py_ssize_t k):
    """[row, class]: its votes, plus the sum of its decisions squeezed into (-1/3, 1/3) to break ties."""
    cdef double[:, ::1] scores = np.zeros((decisions.shape[0], k))
    cdef double[::1] sums = np.zeros(k)
    cdef Py_ssize_t row, i, j, pair
    with nogil:
        for row in range(decisions.shape[0]):
            pair = 0
            for i in range(k):
                for j in range(i + 1, k):
                    scores[row, i if decisions[row, pair] >= 0 else j] += 1
                    sums[i] += decisions[row, pair]
                    sums[j] -= decisions[row, pair]
                    pair += 1
                scores[row, i] += sums[i] / (3 * (fabs(sums[i]) + 1))
                sums[i] = 0
    return scores.base
