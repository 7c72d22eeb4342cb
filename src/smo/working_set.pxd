# Sequential minimal optimisation on a working set, whose whole kernel block is at hand.
#
# SMO steps raise the variable of the highest rate, and lower the partner that promises the largest fall of
# the objective (the second-order rule of Fan, Chen and Lin).
#
# Residuals are centred and in units of the starting gap, so single precision resolves them well. They only
# guide the steps: the coefficients are doubles, and the caller derives true residuals from those.

from libc.math cimport INFINITY, copysign, fabs

from simd.vector cimport vf
from simd.lanes cimport (
    fused_add, get, lanes, larger, largest, put, splat, splat_from, tag_of_largest, tagged, vec,
)
from smo.problem cimport Problem, Solver, ceiling, floor, take

cdef enum:
    STEPS_PER_MEMBER = 4  # in one burst of SMO

cdef struct WorkingSet:
    Solver* solver
    Problem* problem
    Py_ssize_t n_vectors, stride  # per array and per row of `gram`, in vectors
    double unit
    double level[2]
    double top  # the largest diagonal entry
    double flat  # the least curvature
    void* gram
    void* diagonal
    void* residual
    void* up[2]  # per group: rise = residual + up, where a blocked or foreign variable has a huge offset
    void* down[2]  # sink = down - residual


cdef inline double tube_edge(const WorkingSet* ws, Py_ssize_t a, int g) noexcept nogil:
    """The edge, +-epsilon from the group's level, that a's residual is measured from: the nearer one."""
    return copysign(ws.solver.epsilon, ws.problem.residual[a] - ws.level[g])


cdef inline void set_offsets(WorkingSet* ws, Py_ssize_t a, vec* like) noexcept nogil:
    cdef const Problem* problem = ws.problem
    cdef int g = a >= problem.bounds[1]
    cdef double beta = problem.beta[a], epsilon = ws.solver.epsilon, up = 0, down = 0
    if epsilon:
        up = ((epsilon if beta < 0 else -epsilon) + tube_edge(ws, a, g)) / ws.unit
        down = ((epsilon if beta > 0 else -epsilon) - tube_edge(ws, a, g)) / ws.unit
    put(<vec*>ws.up[g], a, up if beta < problem.upper[a] else -1e30)
    put(<vec*>ws.down[g], a, down if beta > problem.lower[a] else -1e30)


cdef inline int prepare(WorkingSet* ws, vec* gram) except -1 nogil:
    cdef const Problem* problem = ws.problem
    cdef Py_ssize_t a, g, padded = ws.n_vectors * lanes(gram), stride = ws.stride * lanes(gram)
    cdef vec* residual = <vec*>take(ws.solver, ws.n_vectors * sizeof(vec))
    cdef vec* diagonal = <vec*>take(ws.solver, ws.n_vectors * sizeof(vec))
    cdef double level, top = 0
    ws.residual, ws.diagonal = residual, diagonal
    residual[ws.n_vectors - 1] = diagonal[ws.n_vectors - 1] = splat(0, gram)
    for g in range(ws.solver.n_groups):
        ws.up[g] = take(ws.solver, ws.n_vectors * sizeof(vec))
        ws.down[g] = take(ws.solver, ws.n_vectors * sizeof(vec))
        for a in range(padded):
            put(<vec*>ws.up[g], a, -1e30)
            put(<vec*>ws.down[g], a, -1e30)
        level = (problem.top_rise[g] - problem.top_sink[g]) / 2
        ws.level[g] = level if fabs(level) < INFINITY else 0
        for a in range(problem.bounds[g], problem.bounds[g + 1]):
            put(residual, a, (problem.residual[a] - ws.level[g] - tube_edge(ws, a, g)) / ws.unit)
            put(diagonal, a, get(gram, a * stride + a))
            top = max(top, fabs(get(diagonal, a)))
            set_offsets(ws, a, gram)
    ws.top = top
    ws.flat = max(1e-12 * top, 1e-25) if vec is vf else max(1e-18 * top, 1e-280)
    return 0


cdef inline Py_ssize_t advance(
    const WorkingSet* ws, int g, const vec* raised, const vec* lowered, double step
) noexcept nogil:
    """Applies a step to the residuals, and returns the variable of the highest rise in group g."""
    cdef vec* residual = <vec*>ws.residual
    cdef const vec* up = <const vec*>ws.up[g]
    cdef vec r, amount = splat(step / ws.unit, up), top = splat(-INFINITY, up)
    cdef Py_ssize_t v
    for v in range(ws.n_vectors):
        r = fused_add(amount, lowered[v] - raised[v], residual[v])
        residual[v] = r
        top = larger(tagged(r + up[v], v), top)
    return tag_of_largest(top)


cdef inline Py_ssize_t partner(
    const WorkingSet* ws, int g, Py_ssize_t i, const vec* row, double goal
) noexcept nogil:
    """The variable to lower against i, or -1 if no pair with i violates by more than `goal`."""
    cdef const vec* residual = <const vec*>ws.residual
    cdef const vec* diagonal = <const vec*>ws.diagonal
    cdef const vec* down = <const vec*>ws.down[g]
    cdef vec rise = splat_from(residual, i) + splat_from(<const vec*>ws.up[g], i)
    cdef vec slope, curvature, own = splat_from(diagonal, i), flat = splat(ws.flat, row)
    cdef vec zero = splat(0, row), steepest = zero, best = zero
    cdef Py_ssize_t v
    for v in range(ws.n_vectors):
        slope = larger(rise + (down[v] - residual[v]), zero)
        curvature = larger(fused_add(splat(-2, row), row[v], own + diagonal[v]), flat)
        steepest = larger(slope, steepest)
        best = larger(tagged(slope * slope / curvature, v), best)
    return tag_of_largest(best) if largest(steepest) > goal else -1


cdef inline double move_pair(WorkingSet* ws, int g, Py_ssize_t i, Py_ssize_t j, vec* row) noexcept nogil:
    """Raises i and lowers j by the best amount, which it returns."""
    cdef Problem* problem = ws.problem
    cdef const vec* residual = <const vec*>ws.residual
    cdef const vec* diagonal = <const vec*>ws.diagonal
    cdef double rise = get(residual, i) + get(<vec*>ws.up[g], i)
    cdef double slope = rise + get(<vec*>ws.down[g], j) - get(residual, j)
    if not slope > 0:
        return 0
    cdef double curvature = max(get(diagonal, i) + get(diagonal, j) - 2 * get(row, j), ws.flat)
    cdef double high = ceiling(problem, i), low = floor(problem, j)
    cdef double room_up = high - problem.beta[i], room_down = problem.beta[j] - low
    cdef double step = min(slope * ws.unit / curvature, room_up, room_down)
    cdef double reach = step * (1 + 1e-13)  # a bound missed by rounding alone counts as met
    problem.beta[i] = high if reach >= room_up else min(problem.beta[i] + step, high)
    problem.beta[j] = low if reach >= room_down else max(problem.beta[j] - step, low)
    set_offsets(ws, i, row)
    set_offsets(ws, j, row)
    return step


cdef inline bint smo_burst(WorkingSet* ws, double goal, vec* gram) noexcept nogil:
    """Takes steps in each group by turns. Returns whether all have met the goal."""
    cdef Solver* solver = ws.solver
    cdef Py_ssize_t i, j, limit = min(
        solver.step_limit, solver.work.n_steps + STEPS_PER_MEMBER * ws.problem.n
    )
    cdef vec* raised = gram
    cdef vec* lowered = gram
    cdef double step = 0
    cdef int g = 0, n_settled = 0
    while True:
        i = advance(ws, g, raised, lowered, step)
        if n_settled == solver.n_groups or solver.work.n_steps >= limit:
            return n_settled == solver.n_groups
        j = partner(ws, g, i, gram + i * ws.stride, goal) if i < ws.problem.n else -1
        step = move_pair(ws, g, i, j, gram + i * ws.stride) if j >= 0 else 0
        if step > 0:
            raised, lowered, n_settled = gram + i * ws.stride, gram + j * ws.stride, 0
            solver.work.n_steps += 1
        else:
            n_settled += 1
        g = solver.n_groups - 1 - g
