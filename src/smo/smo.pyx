"""The entry points of the kernel machines. problem.pxd states the problem, and machine.pxd is the top."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from distance.tile cimport round_up
from fastml._native.pool cimport parallel_for
from runtime.arrays cimport address, reserve
from simd.elementary cimport vd_logistic
from simd.vector cimport D_LANES, F_LANES, TILE_ROWS, vd, vd_splat
from smo.calibration cimport couple
from smo.descent cimport COSTLY_ENTRY, FEWEST_COLUMNS, LARGEST_SET
from smo.expansion cimport CHUNK, Expansion, Run, evaluate
from smo.kernel_block cimport BATCH, PRECOMPUTED, Kernel, Panel, Table, block_width, entry_bytes
from smo.machine cimport NU_SVC, NU_SVR, Plan, Report, Side, train
from smo.problem cimport Solver

CHUNK_ROWS = CHUNK
COSTLY_CYCLES = COSTLY_ENTRY
FEWEST_CACHED_COLUMNS = FEWEST_COLUMNS

cdef enum:
    STACK_PER_VARIABLE = 512  # bytes: the arrays of the problem, and of all its shrunk forms together
    STACK_BASE = 1 << 20
    COUPLING_ROWS = 256


cdef Table read_table(table) except *:
    return Table(
        address(table.values), <int32_t*>address(table.indices), <int64_t*>address(table.starts),
        <double*>address(table.half_norms), table.n_features, table.values.itemsize == 4,
    )


cdef class BoundKernel:
    """A kernel function between two tables, as the fields of kernel_block.Kernel describe."""

    cdef Kernel kernel
    cdef Py_ssize_t longest_pivot
    cdef object references

    def __init__(self, formula, rows, pivots):
        self.references, self.longest_pivot = (formula, rows, pivots), pivots.longest_row
        self.kernel = Kernel(
            formula.kind, formula.single, formula.degree, formula.gamma, formula.coef0,
            rows.step * pivots.step, <double*>address(formula.centre), read_table(rows), read_table(pivots),
            <void*>formula.callback, formula.cost,
        )

    cdef Panel* panels(self, list scratch, Py_ssize_t n, Py_ssize_t width) except NULL:
        """n panels of up to `width` pivots, which serve either precision."""
        cdef bint sparse = self.kernel.pivots.starts != NULL
        cdef Py_ssize_t w, d = 0 if self.kernel.kind >= PRECOMPUTED else self.kernel.pivots.n_features
        cdef Py_ssize_t depth = min(d, width * self.longest_pivot) + 1 if sparse else d
        cdef Py_ssize_t values = depth * width * sizeof(double)
        cdef Py_ssize_t size = round_up(values + (depth if sparse else TILE_ROWS * d) * sizeof(double), 64)
        cdef char* memory = <char*>reserve(scratch, n * (size + sizeof(Panel)), False)
        cdef int32_t* slots = <int32_t*>reserve(scratch, n * d * sizeof(int32_t), True) if sparse else NULL
        cdef Panel* panels = <Panel*>(memory + n * size)
        for w in range(n):
            panels[w].values, panels[w].n_slots = memory + w * size, 0
            panels[w].gathered = <double*>(memory + w * size + values)
            panels[w].feature_of, panels[w].slot_of = <int32_t*>panels[w].gathered, slots + w * d * sparse
        return panels


cdef struct Training:
    Plan plan
    const Side* sides  # two per machine
    const Py_ssize_t* machines
    Solver* solvers
    void* on_machine  # NULL, or a Python function


cdef int train_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Training* job = <Training*>context
    cdef Solver solver = job.solvers[worker]  # on this thread's stack, away from the others' cache lines
    train(&solver, &job.plan, job.machines[task], job.sides + 2 * job.machines[task])
    job.solvers[worker].work = solver.work
    if job.on_machine != NULL:
        with gil:
            (<object>job.on_machine)()
    return 0


cdef int read_plan(Plan* plan, task, result) except -1:
    plan.formulation, plan.nu, plan.ceiling = task.formulation, task.nu, task.ceiling
    plan.n_path, _, plan.n_slots, plan.n_rows = result.coefficients.shape
    plan.n_machines, plan.n_folds = len(task.sides), 0 if task.trains is None else len(task.trains)
    plan.ids, plan.path = <Py_ssize_t*>address(task.ids), <double*>address(task.path)
    plan.weights, plan.targets = <double*>address(task.weights), <double*>address(task.targets)
    plan.trains = <uint8_t*>address(task.trains)
    plan.keeps_folds, plan.fold_tol = task.keeps_folds, task.fold_tol
    plan.accuracy.tol, plan.accuracy.max_steps = task.tol, task.max_steps
    plan.accuracy.relative = plan.formulation == NU_SVC
    plan.coefficients, plan.reports = <double*>address(result.coefficients), <Report*>address(result.reports)
    plan.sigmoids = <double*>address(result.sigmoids)
    return 0


cdef int equip(Solver* solver, list scratch, task, Py_ssize_t n, Py_ssize_t cache_bytes) except -1:
    """Gives a solver its settings, and memory for problems of up to n variables."""
    cdef Py_ssize_t members = min(n, <Py_ssize_t>LARGEST_SET) + 64  # with room for padding
    cdef Py_ssize_t linear_weights = min(solver.exact.rows.n_features, n * n)
    cdef Py_ssize_t size = STACK_BASE + STACK_PER_VARIABLE * n + 8 * (2 * members * members + linear_weights)
    solver.epsilon, solver.shrinking, solver.cache_budget = task.epsilon, task.shrinking, task.cache_bytes
    solver.n_groups = 2 if task.formulation in (NU_SVC, NU_SVR) else 1
    solver.stack = <char*>reserve(scratch, size, False)
    solver.stack_end = solver.stack + size
    solver.cache.n_bytes = min(cache_bytes, n * round_up(8 * n, 64))
    solver.cache.memory = <char*>reserve(scratch, solver.cache.n_bytes, False)
    solver.cache.slot_of = <Py_ssize_t*>reserve(scratch, 3 * n * sizeof(Py_ssize_t), False)
    solver.cache.variable_of, solver.cache.last_use = solver.cache.slot_of + n, solver.cache.slot_of + 2 * n
    return 0


def train_machines(
    task, result, BoundKernel fast, BoundKernel exact, const double[::1] magnitude,
    const double[::1] roundoff, const Py_ssize_t[::1] machines, Py_ssize_t largest, int n_solvers,
    int threads_each, on_round=None, on_machine=None,
):
    """Trains some machines of `task` into `result`, n_solvers at a time. Returns the counts of work."""
    cdef list scratch = []
    cdef Training job
    cdef int w
    read_plan(&job.plan, task, result)
    job.plan.fast = &fast.kernel
    job.plan.accuracy.magnitude, job.plan.accuracy.roundoff = &magnitude[0], &roundoff[0]
    job.sides, job.machines = <Side*>address(task.sides), &machines[0]
    job.on_machine = NULL if on_machine is None else <void*>on_machine
    job.solvers = <Solver*>reserve(scratch, n_solvers * sizeof(Solver), True)
    cdef Panel* panels = exact.panels(scratch, n_solvers * threads_each, BATCH)
    for w in range(n_solvers):
        job.solvers[w].exact, job.solvers[w].n_threads = &exact.kernel, threads_each
        job.solvers[w].on_round = NULL if on_round is None else <void*>on_round
        job.solvers[w].panels = panels + w * threads_each
        equip(&job.solvers[w], scratch, task, largest, task.cache_bytes // n_solvers)
    with nogil:
        parallel_for(train_task, &job, machines.shape[0], n_solvers)
    return [job.solvers[w].work for w in range(n_solvers)]


cdef class Evaluator:
    """The terms of some kernel expansions, as the fields of expansion.Expansion describe."""

    cdef Expansion terms
    cdef object references

    def __init__(self, ids, first_run, runs, term_rows, coefficients, intercepts):
        self.references = ids, first_run, runs, term_rows, coefficients, intercepts
        self.terms.ids, self.terms.n_vectors = <Py_ssize_t*>address(ids), len(ids)
        self.terms.first_run, self.terms.runs = <Py_ssize_t*>address(first_run), <Run*>address(runs) + 1
        self.terms.term_rows = <int32_t*>address(term_rows)
        self.terms.coefficients = <double*>address(coefficients)
        self.terms.intercepts, self.terms.n_outputs = <double*>address(intercepts), len(intercepts)

    def __call__(self, BoundKernel kernel, Py_ssize_t n_queries, int n_threads):
        """The [query, output] values, where the kernel's pivots are the queries."""
        cdef list scratch = []
        cdef Expansion job = self.terms
        out = np.empty((n_queries, job.n_outputs))
        job.kernel, job.n_queries, job.out = &kernel.kernel, n_queries, <double*>address(out)
        job.batch = min(<Py_ssize_t>BATCH, block_width((n_queries + n_threads - 1) // n_threads))
        if n_queries <= F_LANES and n_threads > 1:
            job.blocks = <char*>reserve(
                scratch, round_up(job.n_vectors, CHUNK) * F_LANES * entry_bytes(job.kernel), False
            )
            n_threads = min(n_threads, 1 + job.n_vectors // (4 * CHUNK))
        else:
            n_threads = min(n_threads, (n_queries + job.batch - 1) // job.batch)
        job.panels = kernel.panels(scratch, n_threads, job.batch)
        job.totals = <vd*>reserve(scratch, n_threads * job.n_outputs * job.batch * sizeof(double), False)
        with nogil:
            evaluate(&job, n_threads)
        return out


cdef struct Coupling:
    const double* decisions
    const double* sigmoids
    Py_ssize_t n_rows, n_classes, n_pairs
    vd* scratch
    double* out


cdef int coupling_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Coupling* job = <Coupling*>context
    cdef Py_ssize_t j, lane, count, k = job.n_classes, first = task * COUPLING_ROWS
    cdef vd* pairs = job.scratch + worker * 2 * k * (k + 1)
    cdef vd* p = pairs + job.n_pairs
    while first < min((task + 1) * COUPLING_ROWS, job.n_rows):
        count = min(<Py_ssize_t>D_LANES, job.n_rows - first)
        memset(pairs, 0, job.n_pairs * sizeof(vd))
        for lane in range(count):
            for j in range(job.n_pairs):
                (<double*>pairs)[j * D_LANES + lane] = job.decisions[(first + lane) * job.n_pairs + j]
        for j in range(job.n_pairs):
            pairs[j] = vd_logistic(
                -vd_splat(job.sigmoids[2 * j]) * pairs[j] - vd_splat(job.sigmoids[2 * j + 1])
            )
        couple(pairs, k, p + k, p)
        for lane in range(count):
            for j in range(k):
                job.out[(first + lane) * k + j] = (<double*>p)[j * D_LANES + lane]
        first += D_LANES
    return 0


def probabilities(const double[:, ::1] decisions, const double[:, ::1] sigmoids, Py_ssize_t k, int n_threads):
    """[row, class] from the [row, pair] decisions and each pair's (A, B)."""
    cdef list scratch = []
    cdef Py_ssize_t n = decisions.shape[0], n_tasks = (n + COUPLING_ROWS - 1) // COUPLING_ROWS
    out = np.empty((n, k))
    n_threads = min(n_threads, n_tasks)
    cdef Coupling job = Coupling(
        &decisions[0, 0], &sigmoids[0, 0], n, k, decisions.shape[1],
        <vd*>reserve(scratch, n_threads * 2 * k * (k + 1) * sizeof(vd), False), <double*>address(out),
    )
    with nogil:
        parallel_for(coupling_task, &job, n_tasks, n_threads)
    return out
