# Trains one two-sided machine: along a path of C, and at each C without each fold in turn.
#
# Its variables are two runs of rows: the first with b >= 0, the second with b <= 0. Every solution starts
# from a neighbouring one, and all share one cache. Leaving a row out closes its bounds, after which its
# residual gives its held-out decision value for nothing.

from libc.math cimport INFINITY, copysign, fabs
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from distance.tile cimport round_up
from simd.vector cimport D_LANES
from smo.calibration cimport Sample, fit_sigmoid
from smo.columns cimport apply_moves
from smo.descent cimport consider_cache
from smo.kernel_block cimport Kernel
from smo.precision cimport Accuracy, converge, margin
from smo.problem cimport (
    Problem, Solver, allocate, measure, multiplier, take_doubles, take_indices,
)

cdef enum:  # solves that repay caching cheap columns: few while those stay in the CPU's cache, else many
    FEW_REPEATS = 5
    MANY_REPEATS = 10
    NEAR_CACHE_SIZE = 3000

cdef enum Formulation:
    C_SVC, NU_SVC, ONE_CLASS, EPSILON_SVR, NU_SVR

cdef struct Side:
    Py_ssize_t start, stop  # within Plan.ids
    Py_ssize_t slot  # the row of Plan.coefficients that receives it

cdef struct Report:
    double intercept, kkt_violation, duality_gap, objective, outcome, n_steps

cdef struct Plan:  # what all machines of a fit share. Arrays "per row" follow `ids`
    Formulation formulation
    const Kernel* fast
    Py_ssize_t n_rows, n_slots, n_machines, n_path, n_folds
    const Py_ssize_t* ids
    const double* weights  # per row
    const double* targets  # per row, for regression
    const double* path  # values of C
    double nu, fold_tol
    double ceiling  # on any coefficient: beyond it, double precision could not resolve the margin
    Accuracy accuracy
    const uint8_t* trains  # [fold, row]: whether the fold trains on the row
    bint keeps_folds  # whether their solutions are output, or only calibrate the sigmoid
    double* coefficients  # [C, solution, slot, row]; on entry, the first holds the starting point
    Report* reports  # [C, solution, machine]
    double* sigmoids  # [machine, 2]

cdef struct Machine:
    const Plan* plan
    Py_ssize_t index
    const Side* sides
    Py_ssize_t n_first
    Py_ssize_t* rows  # per variable
    double* targets
    Problem problem


cdef inline Py_ssize_t cell(const Machine* machine, Py_ssize_t i) noexcept nogil:
    """Where variable i lies within one solution's coefficients."""
    return machine.sides[i >= machine.n_first].slot * machine.plan.n_rows + machine.rows[i]


cdef inline int set_up(Solver* solver, Machine* machine) except -1 nogil:
    cdef const Plan* plan = machine.plan
    cdef const Side* sides = machine.sides
    cdef Problem* problem = &machine.problem
    cdef Py_ssize_t i, n_first = sides[0].stop - sides[0].start, n = n_first + sides[1].stop - sides[1].start
    allocate(solver, problem, n)
    machine.n_first, machine.rows, machine.targets = n_first, take_indices(solver, n), take_doubles(solver, n)
    solver.kernel, solver.cache.owner = plan.fast, NULL
    solver.zigzag_cycles, solver.ill_conditioned = 0, False
    solver.repeated = NULL
    if solver.n_groups == 2:
        problem.bounds[1] = n_first
    for i in range(n):
        machine.rows[i] = sides[0].start + i if i < n_first else sides[1].start + i - n_first
        if plan.formulation == C_SVC:
            machine.targets[i] = 1 if i < n_first else -1
        else:
            machine.targets[i] = plan.targets[machine.rows[i]] if plan.formulation >= EPSILON_SVR else 0
        problem.ids[i] = plan.ids[machine.rows[i]]
        problem.beta[i], problem.residual[i] = 0, machine.targets[i]
    return 0


cdef inline double set_bounds(Machine* machine, double C, const uint8_t* trains) noexcept nogil:
    """Returns the sum of the bounds."""
    cdef const Plan* plan = machine.plan
    cdef Py_ssize_t i, row
    cdef double bound, total = 0
    for i in range(machine.problem.n):
        row = machine.rows[i]
        bound = min(C * plan.weights[row], plan.ceiling) if trains == NULL or trains[row] else 0
        machine.problem.upper[i] = bound if i < machine.n_first else 0
        machine.problem.lower[i] = -bound if i >= machine.n_first or plan.formulation == EPSILON_SVR else 0
        total += bound
    return total


cdef inline double side_room(const Machine* machine, int side) noexcept nogil:
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(machine.problem.n):
        total -= machine.problem.lower[i] if side else -machine.problem.upper[i]
    return total


cdef inline void rebalance(const Problem* problem, int g, double total, double* beta) noexcept nogil:
    """Makes a group's `beta` add up to `total`, with few changes.

    Free variables give way first, then the others that can move towards 0, and last any that have room.
    """
    cdef Py_ssize_t i, attempt
    cdef double limit, excess = -total, size = 0
    cdef bint free
    for i in range(problem.bounds[g], problem.bounds[g + 1]):
        excess += beta[i]
        size += fabs(beta[i])
    for attempt in range(3):
        for i in range(problem.bounds[g], problem.bounds[g + 1]):
            if fabs(excess) <= 1e-14 * size:
                return
            free = problem.lower[i] < beta[i] < problem.upper[i]
            if attempt == 2:
                limit = problem.lower[i] if excess > 0 else problem.upper[i]
            elif beta[i] * excess > 0 and (free or attempt == 1):
                limit = 0
            else:
                continue
            if fabs(beta[i] - limit) > fabs(excess):
                beta[i] -= excess
                return
            excess, beta[i] = excess - (beta[i] - limit), limit


cdef inline int start_from(
    Solver* solver, Machine* machine, double* beta, double C, const uint8_t* trains
) except -1 nogil:
    """Sets new bounds, and moves to a feasible point near `beta`, which it overwrites."""
    cdef Problem* problem = &machine.problem
    cdef Formulation formulation = machine.plan.formulation
    cdef double total = machine.plan.nu * set_bounds(machine, C, trains)
    cdef char* mark = solver.stack
    cdef Py_ssize_t* moved = take_indices(solver, problem.n)
    cdef Py_ssize_t i, g, n_moved = 0
    cdef double move
    if formulation == NU_SVC:  # a fold, or a class of no weight, may leave one side short
        total = min(total / 2, side_room(machine, 0), side_room(machine, 1))
    elif formulation == NU_SVR:
        total /= 4
    for i in range(problem.n):
        if beta[i] > problem.upper[i] * (1 - 1e-12):
            beta[i] = problem.upper[i]
        elif beta[i] < problem.lower[i] * (1 - 1e-12):
            beta[i] = problem.lower[i]
    for g in range(solver.n_groups):
        rebalance(problem, g, -total if g else total, beta)
    for i in range(problem.n):
        move, problem.beta[i] = beta[i] - problem.beta[i], beta[i]
        moved[n_moved], beta[n_moved] = i, move
        n_moved += move != 0
    consider_cache(solver, problem)
    apply_moves(solver, problem, moved, beta, n_moved)
    solver.stack = mark
    return 0


cdef inline void rescale(Machine* machine, double old_C, double C) noexcept nogil:
    """Scales a solution along with C, if that lowers the objective. Residuals follow without the kernel."""
    cdef Problem* problem = &machine.problem
    cdef double linear = 0, quadratic = 0, factor = C / old_C
    cdef Py_ssize_t i
    for i in range(problem.n):
        linear += problem.beta[i] * machine.targets[i]
        quadratic += problem.beta[i] * (machine.targets[i] - problem.residual[i])
    if not (factor < 1 or (factor + 1) * quadratic < 2 * linear):
        return
    for i in range(problem.n):
        problem.residual[i] = machine.targets[i] - factor * (machine.targets[i] - problem.residual[i])
        if problem.beta[i] != 0 and fabs(problem.beta[i]) == old_C * machine.plan.weights[machine.rows[i]]:
            problem.beta[i] = copysign(C * machine.plan.weights[machine.rows[i]], problem.beta[i])  # exactly
        else:
            problem.beta[i] *= factor


cdef inline double output_scale(const Machine* machine) noexcept nogil:
    """nu-SVC is reported with its margin at +-1, where it has one."""
    if machine.plan.formulation == NU_SVC and margin(&machine.problem) > 0:
        return 1 / margin(&machine.problem)
    return 1


cdef inline void undo_output_scale(Machine* machine, double* beta) noexcept nogil:
    cdef double size = 0, total = machine.plan.nu * set_bounds(machine, 1, NULL)
    cdef Py_ssize_t i
    for i in range(machine.problem.n):
        size += fabs(beta[i])
    for i in range(machine.problem.n if size else 0):
        beta[i] *= total / size


cdef inline Report summarise(const Solver* solver, Machine* machine) noexcept nogil:
    cdef Problem* problem = &machine.problem
    cdef Report report = Report(0, measure(solver, problem), 0, 0, 0, 0)
    cdef double level, beta, top = 0, scale = output_scale(machine)
    cdef Py_ssize_t g, i
    for i in range(problem.n):
        top = max(top, fabs(problem.beta[i]))
    for g in range(solver.n_groups):
        level = multiplier(problem, g)
        report.intercept += scale * level / solver.n_groups
        for i in range(problem.bounds[g], problem.bounds[g + 1]):
            beta = problem.beta[i]
            report.objective += solver.epsilon * fabs(beta)
            report.objective -= beta * (machine.targets[i] + problem.residual[i]) / 2
            report.duality_gap += (
                best_gain(problem, i, problem.residual[i] - level, solver.epsilon, machine.plan.ceiling, top)
                - beta * (problem.residual[i] - level) + solver.epsilon * fabs(beta)
            )
    report.kkt_violation *= scale
    report.duality_gap *= scale * scale
    return report


cdef inline double best_gain(
    const Problem* problem, Py_ssize_t i, double slope, double epsilon, double ceiling, double top
) noexcept nogil:
    """Row i's loss in the primal. A hard margin is priced as the least C that has the same solution."""
    cdef double bound = problem.upper[i] if slope > 0 else -problem.lower[i]
    return max(fabs(slope) - epsilon, 0) * (top if bound >= ceiling else bound)


cdef inline int solve(Solver* solver, Machine* machine, double tol, Report* report) except -1 nogil:
    cdef Accuracy accuracy = machine.plan.accuracy
    cdef Py_ssize_t before = solver.work.n_steps
    accuracy.tol, accuracy.targets = tol, machine.targets
    cdef int outcome = converge(solver, &machine.problem, &accuracy)
    report[0] = summarise(solver, machine)
    if machine.plan.formulation == ONE_CLASS and machine.problem.top_rise[0] > -INFINITY:
        # The rows on the boundary, which `tol` scatters around it, all count as inside.
        report.intercept = machine.problem.top_rise[0] + tol / 10
    if machine.plan.formulation == NU_SVC and not (side_room(machine, 0) and side_room(machine, 1)):
        report.intercept = 1 if side_room(machine, 0) else -1
    report.outcome, report.n_steps = outcome, solver.work.n_steps - before
    return 0


cdef inline void write(const Machine* machine, Py_ssize_t solution, Report report) noexcept nogil:
    cdef const Plan* plan = machine.plan
    cdef double* out = plan.coefficients + solution * plan.n_slots * plan.n_rows
    cdef double scale = output_scale(machine)
    cdef Py_ssize_t i
    plan.reports[solution * plan.n_machines + machine.index] = report
    for i in range(machine.problem.n):
        out[cell(machine, i)] = scale * machine.problem.beta[i]


cdef inline int solve_folds(Solver* solver, Machine* machine, double C, Py_ssize_t solution) except -1 nogil:
    """Solves each fold from the current solution, to which it then returns."""
    cdef const Plan* plan = machine.plan
    cdef Problem* problem = &machine.problem
    cdef Py_ssize_t i, fold, n = problem.n
    cdef char* mark = solver.stack
    cdef double* beta = take_doubles(solver, n)
    cdef double* residual = take_doubles(solver, n)
    cdef double* start = take_doubles(solver, n)
    cdef Sample sample = Sample(n, take_doubles(solver, n), take_doubles(solver, n), take_doubles(solver, n))
    cdef const uint8_t* trains
    cdef Report report
    cdef double scale
    if plan.n_path * plan.n_folds >= (FEW_REPEATS if n <= NEAR_CACHE_SIZE else MANY_REPEATS):
        solver.repeated = problem
    memcpy(beta, problem.beta, n * sizeof(double))
    memcpy(residual, problem.residual, n * sizeof(double))
    for i in range(round_up(n, D_LANES)):
        sample.decisions[i] = sample.labels[i] = 0
        sample.weights[i] = plan.weights[machine.rows[i]] if i < n else 0
    for fold in range(plan.n_folds):
        trains = plan.trains + fold * plan.n_rows
        memcpy(start, beta, n * sizeof(double))
        start_from(solver, machine, start, C, trains)
        solve(solver, machine, plan.fold_tol, &report)
        if plan.keeps_folds:
            write(machine, solution + 1 + fold, report)
        scale = output_scale(machine)
        for i in range(n):
            if not trains[machine.rows[i]]:
                sample.decisions[i] = scale * (machine.targets[i] - problem.residual[i]) + report.intercept
        memcpy(problem.beta, beta, n * sizeof(double))
        memcpy(problem.residual, residual, n * sizeof(double))
    set_bounds(machine, C, NULL)
    if not plan.keeps_folds:
        fit_sigmoid(&sample, machine.n_first, plan.sigmoids + 2 * machine.index)
    solver.stack = mark
    return 0


cdef inline int train(Solver* solver, const Plan* plan, Py_ssize_t index, const Side* sides) except -1 nogil:
    cdef char* mark = solver.stack
    cdef Machine machine
    cdef Report report
    cdef Py_ssize_t i, step, solutions = 1 + plan.n_folds * plan.keeps_folds
    machine.plan, machine.index, machine.sides = plan, index, sides
    set_up(solver, &machine)
    cdef double* start = take_doubles(solver, machine.problem.n)
    for step in range(plan.n_path):
        if step:
            rescale(&machine, plan.path[step - 1], plan.path[step])
        for i in range(machine.problem.n):
            start[i] = machine.problem.beta[i] if step else plan.coefficients[cell(&machine, i)]
        if plan.formulation == NU_SVC:
            undo_output_scale(&machine, start)
        start_from(solver, &machine, start, plan.path[step], NULL)
        solve(solver, &machine, plan.accuracy.tol, &report)
        write(&machine, step * solutions, report)
        if plan.n_folds:
            solve_folds(solver, &machine, plan.path[step], step * solutions)
    solver.stack = mark
    return 0
