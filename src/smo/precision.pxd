# Takes a problem to its tolerance, as double precision would measure it.
#
# The descent runs on the fast kernel. Its rounding errors shift each residual by about
# noise = |b * roundoff|_2. Unless that is clearly harmless, the residuals that could decide the gap are
# recomputed with the exact kernel, and the descent goes on from there: it now adds only the errors of its
# further moves, as in iterative refinement. If that does not settle, the exact kernel takes over.

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt

from smo.columns cimport subtract_columns
from smo.descent cimport descend, is_costly
from smo.kernel_block cimport Kernel
from smo.problem cimport STOPPED, Problem, Solver, list_contenders, measure, multiplier, take_doubles, take_indices

cdef enum:
    PROBE_ROWS = 24  # recomputed to see how large the errors really are
    PROBE_SAFETY = 4
    REFINEMENTS = 4  # per precision
    HOPELESS_NOISE = 500  # times tol, or its default: refinement would not settle
    PASS_REDUCTION = 10000  # of the gap between two looks at the noise
    PASS_STEPS = 50  # per variable, likewise
    # A small problem first aims far below tol. That takes microseconds, and the path then leaves no trace.
    SMALL_SIZE = 256
    SMALL_STEPS = 40
    SMALL_REDUCTION = 100000000

cdef enum Outcome:
    CONVERGED, OUT_OF_STEPS, OUT_OF_DIGITS

cdef struct Accuracy:
    double tol
    bint relative  # tol is in units of the margin, half the distance between the groups' multipliers
    Py_ssize_t max_steps
    const double* targets  # per variable
    const double* magnitude  # per row id: a bound on its kernel entries
    const double* roundoff  # per row id: the size of the errors in its fast entries

cdef struct Noise:
    double typical, worst, largest_term
    double floor  # the smallest gap that double precision can show


cdef inline Noise estimate_noise(
    const Solver* solver, const Problem* problem, const Accuracy* accuracy
) noexcept nogil:
    cdef Noise noise = Noise(0, 0, 0, 0)
    cdef Py_ssize_t i
    cdef double term, size, squares = 0, target = 0
    for i in range(problem.n):
        target = max(target, fabs(accuracy.targets[i]))
        if problem.beta[i] == 0:
            continue
        size = fabs(problem.beta[i]) * accuracy.magnitude[problem.ids[i]]
        term = fabs(problem.beta[i]) * accuracy.roundoff[problem.ids[i]] if solver.kernel.single else 0
        noise.typical += term * term
        noise.worst += term + 16 * DBL_EPSILON * size
        noise.largest_term = max(noise.largest_term, term)
        squares += size * size
    noise.floor = 2 * DBL_EPSILON * (sqrt(squares) + target)
    noise.typical = sqrt(noise.typical) + noise.floor
    return noise


cdef inline double recompute(
    Solver* solver, Problem* problem, const double* targets, const Py_ssize_t* members, Py_ssize_t n
) except -1 nogil:
    """Recomputes some residuals with the exact kernel, and returns the largest correction."""
    cdef char* mark = solver.stack
    cdef const Kernel* kernel = solver.kernel
    cdef Py_ssize_t* rows = take_indices(solver, n)
    cdef Py_ssize_t* pivots = take_indices(solver, problem.n)
    cdef double* residuals = take_doubles(solver, n)
    cdef double* weights = take_doubles(solver, problem.n)
    cdef Py_ssize_t a, n_pivots = 0
    cdef double correction = 0
    for a in range(problem.n):
        pivots[n_pivots], weights[n_pivots] = problem.ids[a], problem.beta[a]
        n_pivots += problem.beta[a] != 0
    for a in range(n):
        rows[a], residuals[a] = problem.ids[members[a]], targets[members[a]]
    solver.kernel = solver.exact
    subtract_columns(solver, rows, n, pivots, weights, n_pivots, residuals)
    solver.kernel, solver.stack = kernel, mark
    for a in range(n):
        correction = max(correction, fabs(residuals[a] - problem.residual[members[a]]))
        problem.residual[members[a]] = residuals[a]
    return correction


cdef inline int verify(
    Solver* solver, Problem* problem, const Accuracy* accuracy, Noise noise, double slack, Py_ssize_t* members
) except -1 nogil:
    """Recomputes the residuals that matter, unless a sample shows that errors stay within `slack`."""
    cdef Py_ssize_t a, n = list_contenders(solver, problem, 2 * noise.typical, members)
    cdef Py_ssize_t sample[PROBE_ROWS]
    cdef double error = 0
    if n > 2 * PROBE_ROWS:
        for a in range(PROBE_ROWS):
            sample[a] = members[a * n // PROBE_ROWS]
        error = PROBE_SAFETY * recompute(solver, problem, accuracy.targets, sample, PROBE_ROWS)
        if max(error, noise.largest_term) <= slack:
            return 0
    while True:
        n = list_contenders(solver, problem, 2 * max(error, noise.typical), members)
        noise.typical = max(error, noise.typical)
        error = recompute(solver, problem, accuracy.targets, members, n)
        if error <= noise.typical:
            return 0
        measure(solver, problem)


cdef inline int switch_to_exact(
    Solver* solver, Problem* problem, const double* targets, Py_ssize_t* members
) except -1 nogil:
    cdef Py_ssize_t i
    solver.kernel, solver.cache.owner = solver.exact, NULL
    for i in range(problem.n):
        members[i] = i
    recompute(solver, problem, targets, members, problem.n)
    return 0


cdef inline double margin(const Problem* problem) noexcept nogil:
    return (multiplier(problem, 1) - multiplier(problem, 0)) / 2


cdef inline double tolerance(const Problem* problem, const Accuracy* accuracy, double gap) noexcept nogil:
    if not accuracy.relative:
        return accuracy.tol
    return accuracy.tol * max(margin(problem), gap)


cdef inline int converge(Solver* solver, Problem* problem, const Accuracy* accuracy) except -1 nogil:
    """Returns an Outcome, and leaves the problem measured."""
    cdef char* mark = solver.stack
    cdef Py_ssize_t* members = take_indices(solver, problem.n + 1)
    cdef Py_ssize_t before, last_step = solver.work.n_steps + accuracy.max_steps
    if problem.n <= SMALL_SIZE and not solver.kernel.single:
        solver.step_limit = min(last_step, solver.work.n_steps + SMALL_STEPS * problem.n)
        descend(solver, problem, accuracy.tol / SMALL_REDUCTION)
    cdef double gap = measure(solver, problem), tol = tolerance(problem, accuracy, gap), goal
    cdef Noise noise = estimate_noise(solver, problem, accuracy)
    cdef Outcome outcome = OUT_OF_STEPS
    cdef int n_refinements = 0
    while True:
        before = solver.work.n_steps
        solver.step_limit = min(last_step, before + PASS_STEPS * max(problem.n, 1000))
        goal = tol * (0.5 if n_refinements or is_costly(solver) else 0.8)  # what is left is room for noise
        goal = max(goal, noise.floor)
        gap = descend(solver, problem, max(goal, gap / PASS_REDUCTION))
        if solver.step_limit == STOPPED:
            break
        noise, tol = estimate_noise(solver, problem, accuracy), tolerance(problem, accuracy, gap)
        if gap + 2 * noise.worst <= tol:
            outcome = CONVERGED
            break
        if gap <= max(0.9 * tol, noise.floor) or solver.work.n_steps == before or (
            solver.kernel.single and not n_refinements and gap < noise.typical / 8
        ):
            verify(solver, problem, accuracy, noise, (tol - gap) / 2, members)
            gap, n_refinements = measure(solver, problem), n_refinements + 1
            if gap <= tol:
                outcome = CONVERGED
                break
        if solver.kernel.single:
            if n_refinements == REFINEMENTS or noise.typical > HOPELESS_NOISE * max(accuracy.tol, 1e-3):
                switch_to_exact(solver, problem, accuracy.targets, members)
                gap, n_refinements = measure(solver, problem), 0
        elif n_refinements == REFINEMENTS:
            outcome = OUT_OF_DIGITS
            break
        if solver.work.n_steps >= last_step:
            break
    solver.stack = mark
    return outcome
