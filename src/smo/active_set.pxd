# Solves a working set: by bursts of SMO, and where those zigzag, by Newton steps on the free variables.
#
# A Newton step that meets a bound fixes that variable, and goes on with the others; SMO frees variables
# again. The kernel block may be singular, so it is factorised with a small ridge. The direction then runs
# along the null space, where the objective is linear, as far as the next bound.

from libc.math cimport INFINITY, fabs, hypot
from libc.string cimport memcpy, memmove, memset

from fastml._native.pool cimport checkpoint
from linear.normal_matrix cimport DEPTH, Symmetric, factorise, padded_size, solve_factored
from linear.rows cimport dense_add
from simd.vector cimport vf
from simd.lanes cimport fused_add, get, lanes, splat, vec
from smo.problem cimport (
    Problem, Solver, ceiling, count_free, floor, is_free, take, take_doubles, take_indices,
)
from smo.working_set cimport STEPS_PER_MEMBER, WorkingSet, prepare, set_offsets, smo_burst

cdef enum:
    BURSTS = 4
    FREE_STEPS = 2  # Newton steps that meet no bound; the second makes up for the ridge
    CUBE_PER_CYCLE = 4  # of the number of free variables, for a factorisation and its updates

cdef struct Face:  # the free variables, and a search direction among them
    Py_ssize_t n
    Py_ssize_t* members
    double* slope
    double* direction
    double* pulls[2]  # per group: how its multiplier acts on the direction
    Symmetric factor


cdef inline void project(const WorkingSet* ws, const Face* face, double* values) noexcept nogil:
    """Removes each group's mean, so that a move along `values` keeps the sums."""
    cdef Py_ssize_t k, g, stop, start = 0
    cdef double total
    for g in range(ws.solver.n_groups):
        total, stop = 0, start
        while stop < face.n and face.members[stop] < ws.problem.bounds[g + 1]:
            total += values[stop]
            stop += 1
        for k in range(start, stop):
            values[k] -= total / (stop - start)
        start = stop


cdef inline Py_ssize_t move_along(WorkingSet* ws, const Face* face, vec* gram, vec* change) noexcept nogil:
    """Goes to the lowest point in the direction. Returns the member that met a bound, or -1."""
    cdef Problem* problem = ws.problem
    cdef Py_ssize_t k, a, v, blocker = -1
    cdef double p, room, slope = 0, curvature = 0
    cdef vec amount
    memset(change, 0, ws.n_vectors * sizeof(vec))
    for k in range(face.n):
        amount, a = splat(face.direction[k], gram), face.members[k]
        for v in range(ws.n_vectors):
            change[v] = fused_add(amount, gram[a * ws.stride + v], change[v])
    for k in range(face.n):
        slope += face.direction[k] * face.slope[k]
        curvature += face.direction[k] * get(change, face.members[k])
    if not (0 < slope < INFINITY and fabs(curvature) < INFINITY):
        return -1
    cdef double length = slope * ws.unit / curvature if curvature > 0 else INFINITY
    for k in range(face.n):
        a, p = face.members[k], face.direction[k]
        room = (ceiling(problem, a) if p > 0 else floor(problem, a)) - problem.beta[a]
        if fabs(room) < length * fabs(p):
            length, blocker = room / p, k
    for k in range(face.n):
        a, p = face.members[k], face.direction[k]
        if k == blocker:
            problem.beta[a] = ceiling(problem, a) if p > 0 else floor(problem, a)
        else:
            problem.beta[a] = min(max(problem.beta[a] + length * p, floor(problem, a)), ceiling(problem, a))
        set_offsets(ws, a, gram)
    amount = splat(-length / ws.unit, gram)
    for v in range(ws.n_vectors):
        (<vec*>ws.residual)[v] = fused_add(amount, change[v], (<vec*>ws.residual)[v])
    return blocker


cdef inline bint group_of(const WorkingSet* ws, const Face* face, Py_ssize_t k) noexcept nogil:
    return face.members[k] >= ws.problem.bounds[1]


cdef inline int open_face(WorkingSet* ws, Face* face, const vec* gram) except -1 nogil:
    """Factorises K + ridge I, plus a constant within each group, which no feasible move can feel."""
    cdef Solver* solver = ws.solver
    cdef Py_ssize_t a, j, k, n = ws.problem.n
    cdef double top = ws.top + 1e-280, scale = (1e6 if vec is vf else 1e13) / top
    face.n, face.members = 0, take_indices(solver, n + 1)
    face.slope, face.direction = take_doubles(solver, n), take_doubles(solver, n)
    face.pulls[0], face.pulls[1] = take_doubles(solver, n), take_doubles(solver, n)
    for a in range(n):
        face.members[face.n] = a
        face.n += is_free(ws.problem, a)
    cdef Py_ssize_t stride = padded_size(face.n)
    cdef double* values = take_doubles(solver, (stride + DEPTH) * stride)
    memset(values, 0, (stride + DEPTH) * stride * sizeof(double))
    face.factor = Symmetric(face.n, stride, values, &values[stride * stride], NULL, solver.n_threads)
    for j in range(face.n):
        for k in range(j, face.n):
            values[j * stride + k] = scale * (
                get(gram + face.members[j] * ws.stride, face.members[k])
                + top * (group_of(ws, face, j) == group_of(ws, face, k))
            )
    return factorise(&face.factor, NULL, &face.factor)


cdef inline void fix_member(Face* face, Py_ssize_t k) noexcept nogil:
    """Removes member k. Rotations make the factor triangular again."""
    cdef Py_ssize_t i, j, stride = face.factor.stride, n = face.n - 1
    cdef double* upper
    cdef double* lower
    cdef double c, s, length
    memmove(face.members + k, face.members + k + 1, (n - k) * sizeof(Py_ssize_t))
    for i in range(n + 1):
        upper = face.factor.values + i * stride + max(k, i - 1)
        memmove(upper, upper + 1, (n - max(k, i - 1)) * sizeof(double))
    for i in range(k, n):
        upper, lower = face.factor.values + i * stride, face.factor.values + (i + 1) * stride
        length = hypot(upper[i], lower[i])
        c, s = upper[i] / length, lower[i] / length
        for j in range(i, n):
            upper[j], lower[j] = c * upper[j] + s * lower[j], c * lower[j] - s * upper[j]
    face.n = face.factor.size = n


cdef inline double group_sum(
    const WorkingSet* ws, const Face* face, const double* values, int g
) noexcept nogil:
    cdef Py_ssize_t k
    cdef double total = 0
    for k in range(face.n):
        total += values[k] if group_of(ws, face, k) == g else 0
    return total


cdef inline void find_direction(const WorkingSet* ws, Face* face, const vec* residual) noexcept nogil:
    """The Newton direction that keeps each group's sum."""
    cdef Py_ssize_t k, a
    cdef int g
    cdef double own
    for k in range(face.n):
        a = face.members[k]
        face.slope[k] = get(residual, a) + get(<const vec*>ws.up[group_of(ws, face, k)], a)
    project(ws, face, face.slope)
    memcpy(face.direction, face.slope, face.n * sizeof(double))
    solve_factored(&face.factor, face.direction)
    for g in range(ws.solver.n_groups):
        for k in range(face.n):
            face.pulls[g][k] = group_of(ws, face, k) == g
        solve_factored(&face.factor, face.pulls[g])
        if g and own > 0:  # so that correcting the second sum leaves the first alone
            dense_add(face.pulls[0], -group_sum(ws, face, face.pulls[1], 0) / own, face.pulls[1], face.n)
        own = group_sum(ws, face, face.pulls[g], g)
        if own > 0:
            dense_add(face.pulls[g], -group_sum(ws, face, face.direction, g) / own, face.direction, face.n)
    project(ws, face, face.direction)


cdef inline int descend_face(WorkingSet* ws, vec* gram) except -1 nogil:
    cdef Solver* solver = ws.solver
    cdef char* mark = solver.stack
    cdef vec* change = <vec*>take(solver, ws.n_vectors * sizeof(vec))
    cdef Py_ssize_t blocker, free_steps = 0
    cdef Face face
    open_face(ws, &face, gram)
    while free_steps < FREE_STEPS and face.n > 1 and solver.work.n_steps < solver.step_limit:
        find_direction(ws, &face, <vec*>ws.residual)
        blocker = move_along(ws, &face, gram, change)
        if blocker >= 0:
            fix_member(&face, blocker)
        free_steps += blocker < 0
        solver.work.n_steps += 1
        checkpoint()
    solver.stack = mark
    return 0


cdef inline int solve_working_set(
    Solver* solver, Problem* problem, double gap, double goal, vec* gram, Py_ssize_t stride
) except -1 nogil:
    """Works on a measured problem until its gap is down to `goal`, or for a bounded time.

    Only `beta` is changed. `stride` counts entries, and rows of `gram` are padded with zeros.
    """
    cdef WorkingSet ws
    cdef Py_ssize_t n_free
    ws.solver, ws.problem, ws.gram, ws.unit = solver, problem, gram, gap
    ws.n_vectors, ws.stride = (problem.n + lanes(gram) - 1) // lanes(gram), stride // lanes(gram)
    prepare(&ws, gram)
    for _ in range(BURSTS):
        if smo_burst(&ws, goal / gap, gram):
            break
        solver.zigzag_cycles += STEPS_PER_MEMBER * problem.n * (problem.n + 100)
        n_free = count_free(problem)
        if n_free > 2 and CUBE_PER_CYCLE * solver.zigzag_cycles > n_free * n_free * n_free:
            descend_face(&ws, gram)
            solver.zigzag_cycles, solver.ill_conditioned = 0, True
    return checkpoint()
