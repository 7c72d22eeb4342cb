# The quadratic program behind every support vector machine, in signed coefficients b:
#
#     minimise  b'Kb / 2 - t'b + epsilon |b|_1     subject to   lower <= b <= upper,   sum(b) fixed
#
# The nu formulations split the variables into two groups, each with a fixed sum of its own.
#
# With the residual r = t - Kb, the objective falls at the rate rise_i = r_i -+ epsilon when b_i grows, and
# at sink_i = -r_i -+ epsilon when it shrinks; a blocked direction has the rate -inf. A step moves one
# variable up and another down, so b is optimal when the gap, max(rise) + max(sink), is at most 0 in every
# group. A fit stops when the gap is at most `tol`.

from libc.math cimport INFINITY

from distance.tile cimport round_up
from simd.vector cimport (
    D_LANES, count_bits, vd, vd_eq, vd_le, vd_load, vd_lt, vd_max, vd_select, vd_splat, vd_store, vl_bits,
)
from smo.kernel_block cimport Kernel, Panel
from simd.lanes cimport largest

cdef struct Problem:
    Py_ssize_t n
    Py_ssize_t bounds[3]  # group g is the variables from bounds[g] to bounds[g + 1]
    Py_ssize_t* ids  # each variable's row in the kernel
    double* beta
    double* lower
    double* upper
    double* residual
    double* rise
    double* sink
    double top_rise[2]
    double top_sink[2]
    Py_ssize_t n_moves  # columns applied so far
    bint cached  # whether columns go through the cache

cdef struct Cache:  # whole columns of one problem; the least recently used makes way
    char* memory
    Py_ssize_t n_bytes
    const Problem* owner
    Py_ssize_t column_bytes, capacity, n_used, clock
    Py_ssize_t* slot_of  # per variable, or -1
    Py_ssize_t* variable_of  # per slot
    Py_ssize_t* last_use  # per slot

cdef enum:
    STOPPED = -1  # the step limit once a callback has ended the fit

cdef struct Work:
    Py_ssize_t n_steps, n_rounds, n_entries

cdef struct Solver:
    const Kernel* kernel  # in use: the fast one, or the exact one
    const Kernel* exact
    double epsilon
    int n_groups
    bint shrinking
    double cache_budget  # of the whole fit, in bytes: choices rest on this, never on a thread's share
    Py_ssize_t step_limit
    Py_ssize_t zigzag_cycles  # of SMO that missed its goal; they pay for the next factorisation
    bint ill_conditioned  # whether the current machine has needed one
    int n_threads
    Panel* panels  # one per thread
    Cache cache
    const Problem* repeated  # a problem that will be solved often enough to keep the cache, or NULL
    char* stack  # scratch space; a function that takes some restores this pointer
    char* stack_end
    Work work
    void* on_round  # NULL, or a Python function of the gap that returns whether to stop


cdef inline void* take(Solver* solver, Py_ssize_t n_bytes) except NULL nogil:
    """Aligned scratch space, padded to whole vectors."""
    cdef char* start = solver.stack
    solver.stack += round_up(n_bytes, 64)
    if solver.stack > solver.stack_end:
        with gil:
            raise MemoryError("The SMO solver has outgrown its scratch space.")
    return start


cdef inline double* take_doubles(Solver* solver, Py_ssize_t n) except NULL nogil:
    return <double*>take(solver, n * sizeof(double))


cdef inline Py_ssize_t* take_indices(Solver* solver, Py_ssize_t n) except NULL nogil:
    return <Py_ssize_t*>take(solver, n * sizeof(Py_ssize_t))


cdef inline int allocate(Solver* solver, Problem* problem, Py_ssize_t n) except -1 nogil:
    cdef Py_ssize_t i
    problem.n, problem.n_moves, problem.cached = n, 0, False
    problem.bounds[0], problem.bounds[1], problem.bounds[2] = 0, n, n
    problem.ids = take_indices(solver, n)
    problem.beta, problem.residual = take_doubles(solver, n), take_doubles(solver, n)
    problem.lower, problem.upper = take_doubles(solver, n), take_doubles(solver, n)
    problem.rise, problem.sink = take_doubles(solver, n), take_doubles(solver, n)
    for i in range(n, round_up(n, D_LANES)):
        problem.beta[i] = problem.residual[i] = problem.lower[i] = problem.upper[i] = 0
    return 0


cdef inline int extract(
    Solver* solver, const Problem* whole, const Py_ssize_t* members, Py_ssize_t n, Problem* part
) except -1 nogil:
    """The problem in `members`, which ascend, with all other variables held where they are."""
    cdef Py_ssize_t a, i
    allocate(solver, part, n)
    part.bounds[1] = 0
    for a in range(n):
        i = members[a]
        part.ids[a], part.beta[a], part.residual[a] = whole.ids[i], whole.beta[i], whole.residual[i]
        part.lower[a], part.upper[a] = whole.lower[i], whole.upper[i]
        part.bounds[1] += i < whole.bounds[1]
    return 0


cdef inline bint is_free(const Problem* problem, Py_ssize_t i) noexcept nogil:
    cdef double beta = problem.beta[i]
    return (problem.lower[i] < beta) & (beta < problem.upper[i]) & (beta != 0)


cdef inline Py_ssize_t count_free(const Problem* problem) noexcept nogil:
    cdef Py_ssize_t n = 0, i = 0
    cdef vd beta
    while i < problem.n:
        beta = vd_load(problem.beta + i)
        n += count_bits(vl_bits(
            vd_lt(vd_load(problem.lower + i), beta) & vd_lt(beta, vd_load(problem.upper + i))
            & ~vd_eq(beta, vd_splat(0))
        ))
        i += D_LANES
    return n


cdef inline unsigned lanes_before(Py_ssize_t stop, Py_ssize_t i) noexcept nogil:
    """A bit for each lane of the vector at i that comes before `stop`."""
    return (1 << min(stop - i, <Py_ssize_t>D_LANES)) - 1


cdef inline Py_ssize_t append_lanes(
    Py_ssize_t* found, Py_ssize_t n, Py_ssize_t i, unsigned bits
) noexcept nogil:
    """Appends the places of the vector at i whose bits are set. It may write one entry more."""
    cdef Py_ssize_t lane
    for lane in range(D_LANES):
        found[n] = i + lane
        n += bits >> lane & 1
    return n


cdef inline double ceiling(const Problem* problem, Py_ssize_t i) noexcept nogil:
    """How far a variable can grow at one slope: |b| has a kink at 0."""
    return 0 if problem.beta[i] < 0 else problem.upper[i]


cdef inline double floor(const Problem* problem, Py_ssize_t i) noexcept nogil:
    return 0 if problem.beta[i] > 0 else problem.lower[i]


cdef inline double maximum(const double* values, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef vd top = vd_splat(-INFINITY), other = top
    cdef Py_ssize_t i
    while start + 2 * D_LANES <= stop:
        top, other = vd_max(vd_load(values + start), top), vd_max(vd_load(values + start + D_LANES), other)
        start += 2 * D_LANES
    for i in range(start, stop):
        top = vd_max(vd_splat(values[i]), top)
    return largest(vd_max(top, other))


cdef inline double measure(const Solver* solver, Problem* problem) noexcept nogil:
    """Brings the rates up to date, and returns the gap."""
    cdef vd beta, r, rise, sink, zero = vd_splat(0), blocked = vd_splat(-INFINITY)
    cdef vd epsilon = vd_splat(solver.epsilon)
    cdef Problem own = problem[0]  # a copy, which the stores below cannot be taken to change
    cdef Py_ssize_t g, i = 0
    cdef double gap = 0
    while i < own.n:
        beta, r = vd_load(own.beta + i), vd_load(own.residual + i)
        rise = vd_select(vd_lt(beta, zero), epsilon, -epsilon) + r
        sink = vd_select(vd_lt(zero, beta), epsilon, -epsilon) - r
        vd_store(own.rise + i, vd_select(vd_lt(beta, vd_load(own.upper + i)), rise, blocked))
        vd_store(own.sink + i, vd_select(vd_lt(vd_load(own.lower + i), beta), sink, blocked))
        i += D_LANES
    for g in range(solver.n_groups):
        problem.top_rise[g] = maximum(problem.rise, problem.bounds[g], problem.bounds[g + 1])
        problem.top_sink[g] = maximum(problem.sink, problem.bounds[g], problem.bounds[g + 1])
        gap = max(gap, problem.top_rise[g] + problem.top_sink[g])
    return gap


cdef inline Py_ssize_t list_contenders(
    const Solver* solver, const Problem* problem, double margin, Py_ssize_t* members
) noexcept nogil:
    """Counts the variables within `margin` of being half of a violating pair, which include the free ones.

    Unless it is NULL, `members` receives them, and has room for one more.
    """
    cdef Py_ssize_t g, i, stop, n = 0
    cdef vd least_rise, least_sink
    cdef unsigned bits
    for g in range(solver.n_groups):
        i, stop = problem.bounds[g], problem.bounds[g + 1]
        least_rise = vd_splat(-margin - problem.top_sink[g])
        least_sink = vd_splat(-margin - problem.top_rise[g])
        while i < stop:
            bits = lanes_before(stop, i) & vl_bits(
                vd_le(least_rise, vd_load(problem.rise + i)) | vd_le(least_sink, vd_load(problem.sink + i))
            )
            n = n + count_bits(bits) if members == NULL else append_lanes(members, n, i, bits)
            i += D_LANES
    return n


cdef inline double multiplier(const Problem* problem, int g) noexcept nogil:
    """The Lagrange multiplier of a group's sum: the level of its free variables, or else mid-range."""
    cdef Py_ssize_t i, n_free = 0
    cdef double total = 0, low = problem.top_rise[g], high = -problem.top_sink[g]
    for i in range(problem.bounds[g], problem.bounds[g + 1]):
        if is_free(problem, i):
            total += problem.rise[i] - low
            n_free += 1
    if n_free:
        return low + total / n_free
    if low == -INFINITY:
        return 0 if high == INFINITY else high
    return low if high == INFINITY else (low + high) / 2
