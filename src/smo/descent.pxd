# The decomposition method: rounds on working sets, within ever smaller problems.
#
# A round chooses a working set, solves it, and updates all residuals from the variables that moved.
# Once many variables rest at a bound and cannot be half of a violating pair, the others become a problem
# of their own (shrinking). When that is solved, the resting ones catch up with the net change.
# A cold start works on a sample first, in the same way, so that its false starts touch fewer rows.

from libc.string cimport memset

from distance.tile cimport round_up
from simd.vector cimport vd, vf
from smo.active_set cimport solve_working_set
from smo.columns cimport apply_moves, fill_gram, subtract_columns
from smo.kernel_block cimport BATCH, entry_bytes
from simd.lanes cimport TAG_MASK
from smo.problem cimport (
    STOPPED, Problem, Solver, count_free, extract, list_contenders, measure, take, take_doubles, take_indices,
)
from smo.selection cimport Selection, choose, start_selection

cdef enum:
    SMALLEST_SET = 128
    LARGEST_SET = TAG_MASK + 1
    ROWS_PER_MEMBER = 12  # keeps the block among a set cheap beside the update that follows
    # Factors by which a gap is cut. While few variables are free, solving a set closely only overfits it.
    EARLY_REDUCTION = 3
    LATE_REDUCTION = 15
    WHOLE_REDUCTION = 1000  # where the set is the whole problem
    SHRUNK_REDUCTION = 3000  # before the resting variables catch up
    LATE_PERCENT = 10  # of the variables free
    SHRINK_PERCENT = 75  # shrink when no more than this share of the variables contend
    CACHED_SHRINK_PERCENT = 35
    SAMPLE_PERCENT = 70
    SAMPLED_SIZE = 2000  # smaller problems start on all their rows
    COSTLY_ENTRY = 10  # cycles; dearer columns are cached from the start
    REUSE = 2  # cheaper ones after this many moves per variable
    FEWEST_COLUMNS = 128  # that make a cache worth having


cdef inline bint is_costly(const Solver* solver) noexcept nogil:
    return solver.kernel.cost >= COSTLY_ENTRY


cdef inline double columns_in_budget(const Solver* solver, const Problem* problem) noexcept nogil:
    return solver.cache_budget / round_up(problem.n * entry_bytes(solver.kernel), 64)


cdef inline void consider_cache(const Solver* solver, Problem* problem) noexcept nogil:
    cdef double capacity = columns_in_budget(solver, problem)
    if is_costly(solver):
        problem.cached = capacity >= min(problem.n, <Py_ssize_t>FEWEST_COLUMNS)
    elif solver.repeated != NULL and 2 * columns_in_budget(solver, solver.repeated) >= solver.repeated.n:
        problem.cached = problem == solver.repeated
    else:
        problem.cached = capacity >= problem.n and problem.n_moves > REUSE * problem.n


cdef inline int select_members(
    Solver* solver, Problem* problem, Py_ssize_t n_free, Selection* chosen
) except -1 nogil:
    """The set grows with the free variables. Where columns are dear, few are let in at a time."""
    cdef Py_ssize_t a, size = min(problem.n // ROWS_PER_MEMBER + n_free // 4, SMALLEST_SET + 2 * n_free)
    if solver.ill_conditioned:
        size = max(size, BATCH + 2 * n_free)
    size = min(max(round_up(size, BATCH), <Py_ssize_t>SMALLEST_SET), <Py_ssize_t>LARGEST_SET)
    if problem.n > size:
        return choose(
            solver, problem, chosen, size, max(<Py_ssize_t>BATCH, size // 4) if is_costly(solver) else size
        )
    chosen.n = problem.n
    for a in range(problem.n):
        chosen.members[a], chosen.ages[a] = a, 0
    return 0


cdef inline int solve_members(
    Solver* solver, const Problem* problem, const Selection* chosen, double goal, double reduction,
    Problem* part,
) except -1 nogil:
    extract(solver, problem, chosen.members, chosen.n, part)
    cdef double gap = measure(solver, part)
    cdef Py_ssize_t stride = round_up(part.n, 16) | 16  # an odd number of cache lines spreads the columns
    cdef Py_ssize_t a, item = entry_bytes(solver.kernel)
    cdef char* gram = <char*>take(solver, part.n * stride * item)
    for a in range(part.n):
        memset(gram + (a * stride + part.n) * item, 0, (stride - part.n) * item)
    fill_gram(solver, problem, chosen.members, part.n, gram, stride)
    if solver.kernel.single:
        return solve_working_set(solver, part, gap, max(goal, gap / reduction), <vf*>gram, stride)
    return solve_working_set(solver, part, gap, max(goal, gap / reduction), <vd*>gram, stride)


cdef inline int improve(Solver* solver, Problem* problem, Selection* chosen, double goal) except -1 nogil:
    """One round on a measured problem. Returns whether anything moved."""
    cdef Py_ssize_t a, i, n_free = count_free(problem), n_moved = 0
    cdef char* mark = solver.stack
    cdef Problem part
    cdef double reduction = EARLY_REDUCTION if 100 * n_free < LATE_PERCENT * problem.n else LATE_REDUCTION
    select_members(solver, problem, n_free, chosen)
    solve_members(
        solver, problem, chosen, 0.8 * goal, WHOLE_REDUCTION if chosen.n == problem.n else reduction, &part
    )
    cdef Py_ssize_t* moved = take_indices(solver, part.n)
    cdef double* moves = take_doubles(solver, part.n)
    for a in range(part.n):
        i = chosen.members[a]
        moved[n_moved], moves[n_moved], problem.beta[i] = i, part.beta[a] - problem.beta[i], part.beta[a]
        n_moved += moves[n_moved] != 0
    apply_moves(solver, problem, moved, moves, n_moved)
    solver.stack = mark
    solver.work.n_rounds += 1
    return n_moved > 0


cdef inline bint should_shrink(
    const Solver* solver, const Problem* problem, Py_ssize_t n_kept
) noexcept nogil:
    """A shrunk problem cannot use the cached columns, so it must then save much more."""
    if 100 * n_kept > SHRINK_PERCENT * problem.n:
        return False
    if not problem.cached:
        return True
    if not is_costly(solver):
        return 100 * n_kept < CACHED_SHRINK_PERCENT * problem.n
    return count_free(problem) > columns_in_budget(solver, problem)


cdef inline Py_ssize_t list_sample(const Problem* problem, Py_ssize_t* members) noexcept nogil:
    """Lists evenly spread variables to start on, or none if that would not pay."""
    cdef Py_ssize_t i, n = problem.n * SAMPLE_PERCENT // 100
    if problem.n <= SAMPLED_SIZE or problem.cached:
        return 0
    for i in range(problem.n):
        if problem.beta[i] != 0:
            return 0
    for i in range(n):
        members[i] = i * 100 // SAMPLE_PERCENT
    return n


cdef inline int update_resting(
    Solver* solver, Problem* whole, const Py_ssize_t* members, Py_ssize_t n_members, Py_ssize_t* moved,
    const double* moves, Py_ssize_t n_moved,
) except -1 nogil:
    """apply_moves for the variables that are not members. It overwrites `moved`."""
    cdef Py_ssize_t a, n_resting = 0, n = whole.n
    cdef Py_ssize_t* resting = take_indices(solver, n - n_members + 1)
    cdef Py_ssize_t* ids = take_indices(solver, n - n_members)
    cdef double* changes = take_doubles(solver, n - n_members)
    cdef char* rests = <char*>memset(take(solver, n), True, n)
    for a in range(n_members):
        rests[members[a]] = False
    for a in range(n):
        resting[n_resting] = a
        n_resting += rests[a]
    for a in range(n_resting):
        ids[a], changes[a] = whole.ids[resting[a]], 0
    for a in range(n_moved):
        moved[a] = whole.ids[moved[a]]
    subtract_columns(solver, ids, n_resting, moved, moves, n_moved, changes)
    for a in range(n_resting):
        whole.residual[resting[a]] += changes[a]
    return 0


cdef inline int catch_up(
    Solver* solver, Problem* whole, const Problem* part, const Py_ssize_t* members
) except -1 nogil:
    """Writes a shrunk problem's progress back, and updates the residuals that it left out."""
    cdef Py_ssize_t a, n_moved = 0
    cdef Py_ssize_t* moved = take_indices(solver, part.n)
    cdef double* moves = take_doubles(solver, part.n)
    for a in range(part.n):
        moved[n_moved], moves[n_moved] = members[a], part.beta[a] - whole.beta[members[a]]
        n_moved += moves[n_moved] != 0
    if whole.cached and solver.cache.owner == whole:
        apply_moves(solver, whole, moved, moves, n_moved)
    else:
        update_resting(solver, whole, members, part.n, moved, moves, n_moved)
    for a in range(part.n):
        whole.beta[members[a]], whole.residual[members[a]] = part.beta[a], part.residual[a]
    return n_moved > 0


cdef inline double descend(Solver* solver, Problem* problem, double goal) except -1 nogil:
    """Works until the gap is at most `goal`, the steps run out or nothing moves. Returns the gap."""
    cdef char* mark = solver.stack
    cdef Selection chosen
    start_selection(solver, problem, LARGEST_SET, &chosen)
    cdef Py_ssize_t* members = take_indices(solver, problem.n + 1)
    cdef char* own_mark = solver.stack
    consider_cache(solver, problem)
    cdef Py_ssize_t n_kept = list_sample(problem, members)
    cdef Problem part
    cdef double gap = measure(solver, problem)
    cdef bint moving = True, sampling = n_kept > 0
    while gap > goal and moving and solver.work.n_steps < solver.step_limit:
        consider_cache(solver, problem)
        if not sampling:
            n_kept = problem.n
            if solver.shrinking and problem.n > SMALLEST_SET:
                n_kept = list_contenders(solver, problem, 0, NULL)
        if sampling or should_shrink(solver, problem, n_kept):
            if not sampling:
                list_contenders(solver, problem, 0, members)
            extract(solver, problem, members, n_kept, &part)
            descend(solver, &part, max(goal, gap / (EARLY_REDUCTION if sampling else SHRUNK_REDUCTION)))
            moving, sampling = catch_up(solver, problem, &part, members) or sampling, False
            if solver.cache.owner == &part:
                solver.cache.owner = NULL
            solver.stack = own_mark
        else:
            moving = improve(solver, problem, &chosen, goal)
            if solver.on_round != NULL:
                with gil:
                    if (<object>solver.on_round)(gap):
                        solver.step_limit = STOPPED
        gap = measure(solver, problem)
    solver.stack = mark
    return gap
