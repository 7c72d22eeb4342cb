"""Loops over tables whose rows are probability distributions."""

import numpy as np


def dirichlet_modes(const double[:, :] counts, const double[:, :] concentrations, const double[:, ::1] old):
    """The most probable rows. A zero stays zero, and a row with no counts stays as it was."""
    modes = np.empty((old.shape[0], old.shape[1]))
    cdef double[:, ::1] out = modes
    cdef Py_ssize_t i, k
    cdef double total
    for i in range(old.shape[0]):
        total = 0
        for k in range(old.shape[1]):
            out[i, k] = max(counts[i, k] + (concentrations[i, k] - 1), 0.0) if old[i, k] > 0 else 0
            total += out[i, k]
        for k in range(old.shape[1]):
            out[i, k] = out[i, k] / total if total > 0 else old[i, k]
    return modes


cdef Py_ssize_t draw(const double* cumulative, Py_ssize_t n, double uniform) noexcept nogil:
    cdef Py_ssize_t middle, low = 0, high = n - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] <= uniform:
            low = middle + 1
        else:
            high = middle
    return low


def draw_from_rows(const double[:, ::1] cumulative, const Py_ssize_t[::1] rows, const double[::1] uniforms):
    """A draw from each of cumulative[rows], which end in 1."""
    draws = np.empty(rows.shape[0], np.intp)
    cdef Py_ssize_t[::1] out = draws
    cdef Py_ssize_t t
    for t in range(rows.shape[0]):
        out[t] = draw(&cumulative[rows[t], 0], cumulative.shape[1], uniforms[t])
    return draws


def draw_path(const double[:, ::1] cumulative, const double[::1] uniforms, Py_ssize_t state):
    """`state`, and then one more state of a Markov chain for each uniform number."""
    path = np.empty(uniforms.shape[0] + 1, np.intp)
    cdef Py_ssize_t[::1] out = path
    cdef Py_ssize_t t
    out[0] = state
    for t in range(uniforms.shape[0]):
        out[t + 1] = draw(&cumulative[out[t], 0], cumulative.shape[1], uniforms[t])
    return path
