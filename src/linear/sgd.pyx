"""The epochs of stochastic gradient descent (sgd_steps.pxd), and when to stop them.

A machine stalls when an epoch's objective, or minus its score on the held-out rows, is not `tol` below the
best so far. After `patience` stalls in a row it stops, or under the adaptive schedule slows down.
"""

import numpy as np

from libc.math cimport INFINITY, fabs, isfinite
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from fastml._native.pool cimport checkpoint, parallel_for
from linear.design cimport as_rows
from linear.margin_problem cimport shuffle
from linear.rows cimport Rows, row_dot, row_start
from linear.sgd_steps cimport (
    ADAPTIVE, AHEAD, PASSIVE_AGGRESSIVE_1, Chunk, Machine, Settings, descend_chunk, fold,
)
from runtime.arrays cimport address, reserve

cdef enum:
    CHUNK_ROWS = 256
    PADDING = 16  # doubles: a vector, and a cache line between the arrays of two threads
    THREADED_WORK = 1 << 14  # values per epoch

cdef enum State:  # the order of Outcome in fastml/linear_model/_sgd_descent.py
    RUNNING
    STOPPED
    OVERFLOWED

cdef extern from *:
    const double LEAST_RATE "1e-6"  # below which the adaptive schedule stops
    const double SLOWDOWN "5.0"

cdef struct Learner:
    Machine machine  # first, so that a pointer to it is one to the learner
    State state
    double objective, best
    Py_ssize_t n_epochs, n_stalls
    double padding[PADDING]

cdef struct Group:  # the learners that share a thread, and so a pass over the rows
    Machine** running
    Py_ssize_t n_running
    Py_ssize_t* order
    uint64_t seed
    Chunk chunk

cdef struct Job:
    Settings settings
    Rows rows
    const double* targets
    const double* weights  # or NULL
    const Py_ssize_t* held_out
    Py_ssize_t n_training, n_held_out, chunk_rows, n_epochs, patience
    double tol
    bint shuffle
    Group* groups


cdef int run_epoch(const Job* job, Group* group) except -1 nogil:
    cdef Chunk chunk = group.chunk
    cdef Py_ssize_t a, first = 0
    if job.shuffle:
        shuffle(group.order, job.n_training, &group.seed)
    for a in range(group.n_running):
        group.running[a].loss, group.running[a].n_cut = 0, 0
    while first < job.n_training:
        chunk.ids, chunk.n_rows = group.order + first, min(job.chunk_rows, job.n_training - first)
        for a in range(chunk.n_rows):
            chunk.targets[a] = job.targets[chunk.ids[a]]
            chunk.weights[a] = 1 if job.weights == NULL else job.weights[chunk.ids[a]]
        if job.rows.single:
            descend_chunk(job.settings, group.running, group.n_running, job.rows, <float*>job.rows.values, chunk)
        else:
            descend_chunk(job.settings, group.running, group.n_running, job.rows, <double*>job.rows.values, chunk)
        chunk.t += (chunk.n_rows - 1) // job.settings.batch_size + 1
        first += chunk.n_rows
        checkpoint()
    group.chunk.t = chunk.t
    return 0


cdef double penalty(const Settings* s, const double* w, Py_ssize_t d) noexcept nogil:
    """It is not finite if w is not, whatever its strength."""
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(d):
        total += fabs(w[j]) * (s.l1 + 0.5 * s.l2 * fabs(w[j]))
    return 0 * total if s.schedule >= PASSIVE_AGGRESSIVE_1 else total


cdef double held_out_error(const Job* job, const Machine* machine) noexcept nogil:
    """1 less the accuracy, or less R^2."""
    cdef Py_ssize_t a, i
    cdef double y, r, weight, error = 0, total = 0, mean = 0, scatter = 0
    cdef bint regression = machine.label != machine.label
    for a in range(job.n_held_out):
        i = job.held_out[a]
        y, weight = job.targets[i], 1 if job.weights == NULL else job.weights[i]
        r = row_dot(&job.rows, i, machine.v) + machine.intercept
        error += weight * ((r - y) * (r - y) if regression else <double>((r > 0) != (y == machine.label)))
        total += weight
        scatter += weight * (1 - weight / total) * (y - mean) * (y - mean)
        mean += weight / total * (y - mean)
    return error / (scatter if regression and scatter > 0 else total)


cdef void judge(const Job* job, Learner* learner) noexcept nogil:
    cdef Machine* machine = &learner.machine
    fold(machine, job.rows.d)
    learner.n_epochs += 1
    learner.objective = machine.loss / job.n_training + penalty(&job.settings, machine.v, job.rows.d)
    if not isfinite(learner.objective + machine.intercept):
        learner.state = OVERFLOWED
        return
    cdef double value = held_out_error(job, machine) if job.n_held_out else learner.objective
    learner.n_stalls = learner.n_stalls + 1 if value > learner.best - job.tol else 0
    learner.best = min(learner.best, value)
    if learner.n_stalls < job.patience:
        return
    if job.settings.schedule == ADAPTIVE and job.settings.eta0 * machine.slowdown > LEAST_RATE:
        machine.slowdown, learner.n_stalls = machine.slowdown / SLOWDOWN, 0
    else:
        learner.state = STOPPED


cdef int run_group(void* context, Py_ssize_t index, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Group group = job.groups[index]
    cdef Py_ssize_t m, n_kept, n_left = job.n_epochs
    while n_left and group.n_running:
        run_epoch(job, &group)
        n_kept = 0
        for m in range(group.n_running):
            judge(job, <Learner*>group.running[m])
            group.running[n_kept] = group.running[m]
            n_kept += (<Learner*>group.running[m]).state == RUNNING
        group.n_running, n_left = n_kept, n_left - 1
    job.groups[index] = group
    return 0


cdef class Descent:
    """Machines on their way. Call `start` for each before `run`.

    `settings` has the fields of Settings. `training` and `held_out` list rows of positive weight.
    """

    cdef Job job
    cdef Learner* learners
    cdef Py_ssize_t n_machines, n_groups
    cdef list owner

    def __init__(
        self, X, targets, weights, training, held_out, dict settings, Py_ssize_t n_machines, double t,
        uint64_t seed, int n_threads,
    ):
        cdef Job* job = &self.job
        cdef Py_ssize_t g, n = len(training)
        self.owner = [targets, weights, held_out]
        job.settings, job.rows = settings, as_rows(X, 0, self.owner)
        job.tol, job.patience, job.shuffle = settings["tol"], settings["patience"], settings["shuffle"]
        job.targets, job.weights = <double*>address(targets), <double*>address(weights)
        job.held_out, job.n_held_out, job.n_training = <Py_ssize_t*>address(held_out), len(held_out), n
        job.chunk_rows = job.settings.batch_size * max(CHUNK_ROWS // job.settings.batch_size, 1)
        self.n_machines, self.n_groups = n_machines, min(n_machines, n_threads)
        if n_machines * (row_start(&job.rows, job.rows.n) + 32 * n) < THREADED_WORK:
            self.n_groups = 1
        self.learners = <Learner*>reserve(self.owner, n_machines * sizeof(Learner), True)
        job.groups = <Group*>reserve(self.owner, self.n_groups * sizeof(Group), True)
        for g in range(self.n_groups):
            job.groups[g].running = <Machine**>self.doubles(n_machines)
            job.groups[g].order = <Py_ssize_t*>self.doubles(n + 2 * AHEAD)
            memcpy(job.groups[g].order, address(training), n * sizeof(Py_ssize_t))
            job.groups[g].seed = seed
            job.groups[g].chunk = Chunk(
                NULL, 0, t, self.doubles(job.chunk_rows), self.doubles(job.chunk_rows), self.doubles(job.chunk_rows)
            )

    cdef double* doubles(self, Py_ssize_t count) except NULL:
        return <double*>reserve(self.owner, 8 * (count + PADDING), True)

    def start(
        self, const double[:, ::1] theta, const double[:, ::1] average, double n_averaged,
        const double[::1] labels, const double[:, ::1] class_weights,
    ):
        """theta and its `average` over `n_averaged` updates are [machine, feature + 1]."""
        cdef Py_ssize_t j, m, d = self.job.rows.d, n = self.job.chunk_rows + PADDING
        cdef Machine* machine
        cdef Group* group
        for m in range(self.n_machines):
            machine, group = &self.learners[m].machine, self.job.groups + m % self.n_groups
            group.running[group.n_running] = machine
            group.n_running += 1
            self.learners[m].best = INFINITY
            machine.v, machine.steps = self.doubles(d), self.doubles(3 * n)
            machine.odds, machine.costs = machine.steps + n, machine.steps + 2 * n
            memcpy(machine.v, &theta[m, 0], d * sizeof(double))
            machine.intercept, machine.scale, machine.slowdown, machine.label = theta[m, d], 1, 1, labels[m]
            machine.weights[0], machine.weights[1] = class_weights[m, 0], class_weights[m, 1]
            if self.job.settings.l1 > 0:
                machine.paid = self.doubles(d)
            if self.job.settings.average_from < INFINITY:
                machine.total, machine.n_averaged = self.doubles(d), n_averaged
                machine.intercept_total = n_averaged * average[m, d]
                for j in range(d):
                    machine.total[j] = n_averaged * average[m, j]

    def run(self, Py_ssize_t n_epochs):
        """Returns, for each machine, its state, epochs, objective, and the steps cut in its last epoch."""
        self.job.n_epochs = n_epochs
        with nogil:
            parallel_for(run_group, &self.job, self.n_groups, self.n_groups)
        cdef Learner* each = self.learners
        return [
            (<int>each[m].state, each[m].n_epochs, each[m].objective, each[m].machine.n_cut)
            for m in range(self.n_machines)
        ]

    def coefficients(self, bint averaged):
        """[machine, feature + 1]. A machine that has averaged nothing yet gives its last iterate."""
        cdef Py_ssize_t j, m, d = self.job.rows.d
        cdef double[:, ::1] out = np.empty((self.n_machines, d + 1))
        cdef const Machine* machine
        for m in range(self.n_machines):
            machine = &self.learners[m].machine
            if averaged and machine.n_averaged > 0:
                for j in range(d):
                    out[m, j] = machine.total[j] / machine.n_averaged
                out[m, d] = machine.intercept_total / machine.n_averaged
            else:
                memcpy(&out[m, 0], machine.v, d * sizeof(double))
                out[m, d] = machine.intercept
        return out.base
