"""The entry points of the elastic net. Each solves a whole path in one call."""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from fastml._native.pool cimport checkpoint
from lasso.descent cimport Descent, allocate, descend, restart
from lasso.design cimport Design, correlate, measure
from lasso.multitask cimport Tasks, descend_blocks, refresh_tasks
from lasso.quadratic cimport Quadratic
from lasso.reweighted cimport Reweighted, open_problem, take_steps
from lasso.working_set cimport WorkingSet, close_set, descend_in_sets, join, open_set, resume
from runtime.arrays cimport address
from runtime.scratch cimport Scratch, release, take


cdef class Path:
    """A row (l1, l2) of `penalties` per step, and the coefficients to `start` from, or None.

    A solver sets `coefs`, whose columns belong to `features`: the others are 0 at every step. Each row of
    `outcomes` receives the duality gap, the number of sweeps, and whether it converged.
    """

    cdef const double[:, ::1] penalties
    cdef double[:, ::1] report
    cdef readonly object features, coefs, outcomes
    cdef const double* start
    cdef object references
    cdef bint positive
    cdef double tol
    cdef Py_ssize_t max_sweeps
    cdef readonly double work  # in multiply-adds

    def __init__(self, penalties, start, bint positive, double tol, Py_ssize_t max_sweeps):
        self.penalties = penalties
        self.report = self.outcomes = np.empty((len(penalties), 3))
        self.start, self.references = <const double*>address(start), start
        self.positive, self.tol, self.max_sweeps = positive, tol, max_sweeps

    cdef void record(self, Py_ssize_t k, double gap, Py_ssize_t n_sweeps, bint converged) noexcept nogil:
        self.report[k, 0], self.report[k, 1], self.report[k, 2] = gap, n_sweeps, converged

    cdef double* open_coefs(self, Py_ssize_t size) except? NULL:
        self.features, self.coefs = np.arange(size), np.zeros((self.penalties.shape[0], size))
        return <double*>address(self.coefs)


def gram_path(const double[:, :] gram, const double[::1] correlations, double total, Path path):
    """From Z'Z, whose rows are contiguous, Z'y and y'y."""
    cdef Py_ssize_t j, k, size = gram.shape[0]
    cdef Scratch scratch = Scratch(NULL)
    cdef Descent s
    cdef double* coefs = path.open_coefs(size)
    cdef double* squares
    cdef bint converged
    memset(&s, 0, sizeof(s))
    try:
        with nogil:
            allocate(&s, &scratch, size, size)
            squares = <double*>take(&scratch, 3 * size * sizeof(double))
            s.w, s.positive = squares + 2 * size, path.positive
            for j in range(size):
                squares[j], squares[size + j] = gram[j, j], sqrt(gram[j, j])
                s.w[j] = path.start[j] if path.start else 0
            s.f = Quadratic(
                size, size, &gram[0, 0], gram.strides[0] // 8, NULL, squares, squares + size, &correlations[0], total
            )
            restart(&s)
            for k in range(path.penalties.shape[0]):
                s.n_sweeps = 0
                converged = descend(&s, path.penalties[k, 0], path.penalties[k, 1], path.tol, path.max_sweeps)
                path.record(k, s.gap, s.n_sweeps, converged)
                memcpy(coefs + k * size, s.w, size * sizeof(double))
        path.work = s.work
    finally:
        release(&scratch)
        release(&s.factor.storage)


def newton_steps(
    tuple matrix, features, int formula, y, weights, bint centred, double l1, double l2, double goal, bint hard, w
):
    """The problem of reweighted.pxd, for a matrix of (values, indices, starts). Returns its steps and its work."""
    cdef Scratch scratch = Scratch(NULL)
    cdef Reweighted p
    memset(&p, 0, sizeof(p))
    p.values, p.indices = <double*>address(matrix[0]), <int32_t*>address(matrix[1])
    p.starts, p.features, p.size = <int64_t*>address(matrix[2]), <Py_ssize_t*>address(features), len(features)
    p.centred, p.l1, p.l2, p.goal, p.hard, p.w = centred, l1, l2, goal, hard, <double*>address(w)
    p.loss.formula, p.loss.n_rows = formula, len(y)
    p.loss.y, p.loss.weights = <double*>address(y), <double*>address(weights)
    try:
        with nogil:
            open_problem(&p, &scratch)
            take_steps(&p)
    finally:
        release(&scratch)
        release(&p.descent.factor.storage)
    return p.n_steps, int(p.descent.work)


cdef class Columns:
    """The matrix of design.pxd. A target is a column of y, scaled by the roots and followed by a 0."""

    cdef Design design
    cdef object references
    cdef readonly object means, norms

    def __init__(self, values, rows, indices, starts, roots, Py_ssize_t p, bint centred, int n_threads):
        cdef Design* d = &self.design
        self.references, self.means, self.norms = (values, rows, indices, starts, roots), np.empty(p), np.empty(p)
        d.values, d.single, d.centred, d.n, d.p = address(values), values.itemsize == 4, centred, len(roots), p
        d.rows, d.roots, d.n_threads = <Py_ssize_t*>address(rows), <double*>address(roots), n_threads
        d.indices, d.starts = <int32_t*>address(indices), <int64_t*>address(starts)
        d.means, d.norms = <double*>address(self.means), <double*>address(self.norms)
        with nogil:
            measure(d)

    def correlations(self, target):
        """Z'y"""
        cdef double[::1] state = target.copy(), slopes = np.empty(self.design.p)
        with nogil:
            correlate(&self.design, &state[0], &slopes[0])
        return slopes.base

    def path(self, const double[::1] target, Path path):
        """Returns the number of passes over the matrix."""
        cdef WorkingSet ws
        cdef Descent* s = &ws.descent
        cdef Py_ssize_t k, n_steps = path.penalties.shape[0]
        cdef Py_ssize_t* sizes
        cdef void** steps
        cdef double* coefs
        cdef bint converged
        memset(&ws, 0, sizeof(ws))
        try:
            with nogil:
                open_set(&ws, &self.design, &target[0])
                s.positive = path.positive
                sizes = <Py_ssize_t*>take(&ws.scratch, n_steps * sizeof(Py_ssize_t))
                steps = <void**>take(&ws.scratch, n_steps * sizeof(void*))
                resume(&ws, path.start)
                for k in range(n_steps):
                    s.n_sweeps = 0
                    converged = descend_in_sets(
                        &ws, path.penalties[k, 0], path.penalties[k, 1], path.tol, path.max_sweeps
                    )
                    path.record(k, s.gap, s.n_sweeps, converged)
                    sizes[k] = s.f.size * sizeof(double)
                    steps[k] = memcpy(take(&ws.scratch, sizes[k]), s.w, sizes[k])
                    checkpoint()
            path.work, coefs = s.work, path.open_coefs(s.f.size)
            memcpy(address(path.features), ws.features, s.f.size * sizeof(Py_ssize_t))
            for k in range(n_steps):
                memcpy(coefs + k * s.f.size, steps[k], sizes[k])
        finally:
            close_set(&ws)
        return ws.n_passes

    def joint_path(self, const double[:, ::1] targets, Path path):
        """The problem of multitask.pxd. A row of coefficients holds one task after another."""
        cdef Py_ssize_t j, k, p = self.design.p, count = targets.shape[0]
        cdef WorkingSet ws
        cdef Tasks s
        cdef double* coefs = path.open_coefs(count * p)
        cdef bint converged
        cdef double[:, ::1] origins = np.array(targets)
        cdef double total = np.vdot(origins.base, origins.base)
        memset(&ws, 0, sizeof(ws))
        try:
            with nogil:
                open_set(&ws, &self.design, &targets[0, 0])
                for j in range(p):
                    ws.features[j] = j
                join(&ws, p, NULL)
            if ws.descent.f.gram:
                origins = np.array([self.correlations(target) for target in origins.base])
            with nogil:
                s.f, s.count = ws.descent.f, count
                s.f.origin, s.f.total = &origins[0, 0], total
                s.pulls = <double*>take(&ws.scratch, count * (1 + s.f.state_size) * sizeof(double))
                s.states, s.w = s.pulls + count, <double*>path.start
                for k in range(path.penalties.shape[0]):
                    if s.w:
                        memcpy(coefs + k * count * p, s.w, count * p * sizeof(double))
                    s.w = coefs + k * count * p
                    refresh_tasks(&s)
                    converged = descend_blocks(
                        &s, path.penalties[k, 0], path.penalties[k, 1], path.tol, path.max_sweeps
                    )
                    path.record(k, s.gap, s.n_sweeps, converged)
        finally:
            close_set(&ws)
