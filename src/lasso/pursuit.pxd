# Methods that code one signal x by admitting an atom at a time. They see only the Gram matrix G of the
# atoms and the slopes c = D (x - D'w), as a Descent holds them, and begin at w = 0.
#
# Every vector over the atoms, and each row of G, is padded with zeros to `width`.

from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.string cimport memcpy, memset

from lasso.descent cimport DAMPING, Descent, excess, spend
from lasso.factor cimport append, project, remove, solve_lower, solve_upper
from lasso.quadratic cimport subtract_rows
from linear.rows cimport dense_add
from simd.lanes cimport largest
from simd.vector cimport (
    D_LANES, lowest_bit, vd, vd_abs, vd_eq, vd_load, vd_max, vd_splat, vd_store, vl_bits,
)

cdef enum Ending:
    SOLVED
    DEGENERATE  # an atom was refused for depending on the members
    UNFINISHED

cdef struct Pursuit:
    Descent descent
    Py_ssize_t width
    double* closed  # -inf for an atom that may not join, else 0
    double* scores
    double* drift
    double* signs  # of the members
    const double** rows
    double* basis  # a row per member, for matching pursuit


cdef inline Py_ssize_t find(const double* scores, Py_ssize_t width, double score) noexcept nogil:
    """The first position of `score`, or -1."""
    cdef Py_ssize_t v
    cdef unsigned hits
    for v in range(width // D_LANES):
        hits = vl_bits(vd_eq(vd_load(scores + v * D_LANES), vd_splat(score)))
        if hits:
            return v * D_LANES + lowest_bit(hits)
    return -1


cdef inline Py_ssize_t steepest(Pursuit* p) noexcept nogil:
    """The open atom of the largest slope, or -1 if none is above 0."""
    cdef vd c, top = vd_splat(0)
    cdef Py_ssize_t v
    for v in range(p.width // D_LANES):
        c = vd_load(p.descent.state + v * D_LANES)
        c = (c if p.descent.positive else vd_abs(c)) + vd_load(p.closed + v * D_LANES)
        vd_store(p.scores + v * D_LANES, c)
        top = vd_max(c, top)
    return find(p.scores, p.width, largest(top)) if largest(top) > 0 else -1


cdef inline void open_outsiders(Pursuit* p) noexcept nogil:
    cdef Py_ssize_t i
    memset(p.closed, 0, p.width * sizeof(double))
    for i in range(p.descent.factor.size):
        p.closed[p.descent.factor.members[i]] = -INFINITY


cdef inline int match(Pursuit* p, Py_ssize_t n_atoms) except -1 nogil:
    """Orthogonal matching pursuit. It ends early once nothing of x is left within the atoms' span.

    Row i of `basis` holds the atoms' products with the i-th orthonormalised member. Column j of it is then
    what the Cholesky factor needs to admit atom j, so only the last step solves a system.
    """
    cdef Descent* s = &p.descent
    cdef Py_ssize_t i, j, k
    cdef double pivot, scale, floor = 8 * DBL_EPSILON * sqrt(s.f.total)
    cdef double* row
    open_outsiders(p)
    for k in range(n_atoms):
        j = steepest(p)
        if j < 0 or fabs(s.state[j]) <= floor * s.f.norms[j]:
            break
        pivot = s.f.squares[j]
        for i in range(k):
            s.direction[i] = p.rows[i][j]
            pivot -= s.direction[i] * s.direction[i]
        if not pivot > DAMPING * s.f.squares[j]:
            break
        append(&s.factor, j, s.direction, pivot)
        scale = 1 / sqrt(pivot)
        s.gradient[k], p.closed[j] = s.state[j] * scale, -INFINITY
        if k + 1 < n_atoms:
            p.rows[k] = row = p.basis + k * p.width
            memcpy(row, s.f.gram + j * s.f.stride, p.width * sizeof(double))
            subtract_rows(p.rows, s.direction, k, row, p.width)
            for i in range(p.width):
                row[i] *= scale
                s.state[i] -= s.gradient[k] * row[i]
        spend(s, (k + 3) * p.width)
    solve_upper(&s.factor, s.gradient)
    for i in range(s.factor.size):
        s.w[s.factor.members[i]] = s.gradient[i]
    return 0


cdef inline int enter(Pursuit* p, Py_ssize_t j) except -1 nogil:
    """Makes atom j a member, unless it depends on the others. Returns whether it did."""
    cdef Descent* s = &p.descent
    cdef Py_ssize_t i
    for i in range(s.factor.size):
        s.direction[i] = s.f.gram[j * s.f.stride + s.factor.members[i]]
    cdef double pivot = project(&s.factor, s.direction, s.f.squares[j])
    p.closed[j] = -INFINITY
    if not pivot > DAMPING * s.f.squares[j]:
        return False
    append(&s.factor, j, s.direction, pivot)
    p.signs[j] = copysign(1, s.state[j])
    return True


cdef inline void aim(Pursuit* p) noexcept nogil:
    """The direction that shrinks every member's slope at rate 1, and the drift of all slopes along it."""
    cdef Descent* s = &p.descent
    cdef Py_ssize_t i
    for i in range(s.factor.size):
        s.direction[i], p.rows[i] = p.signs[s.factor.members[i]], s.f.gram + s.factor.members[i] * s.f.stride
    solve_lower(&s.factor, s.direction)
    solve_upper(&s.factor, s.direction)
    memset(p.drift, 0, p.width * sizeof(double))
    subtract_rows(p.rows, s.direction, s.factor.size, p.drift, p.width)


cdef inline Py_ssize_t first_to_arrive(Pursuit* p, double level, double* step) noexcept nogil:
    """The open atom whose slope first meets the members' falling `level` within `step`, which it shortens."""
    cdef vd c, drift, rate, top = vd_splat(0), one = vd_splat(1), height = vd_splat(level)
    cdef vd least = vd_splat(max(DBL_EPSILON * level, DBL_MIN))
    cdef Py_ssize_t v
    for v in range(p.width // D_LANES):
        c, drift = vd_load(p.descent.state + v * D_LANES), vd_load(p.drift + v * D_LANES)
        rate = (one + drift) / vd_max(height - c, least)
        if not p.descent.positive:
            rate = vd_max(rate, (one - drift) / vd_max(height + c, least))
        rate = rate + vd_load(p.closed + v * D_LANES)
        vd_store(p.scores + v * D_LANES, rate)
        top = vd_max(rate, top)
    if not largest(top) * step[0] > 1 + DAMPING:
        return -1
    step[0] = 1 / largest(top)
    return find(p.scores, p.width, largest(top))


cdef inline int follow_path(Pursuit* p, double l1, Py_ssize_t max_steps, bint lasso) except -1 nogil:
    """Least angle regression (Efron et al. 2004), until the members' slopes have fallen to l1.

    With `lasso`, a member leaves when its coefficient reaches zero. Returns an Ending.
    """
    cdef Descent* s = &p.descent
    cdef Py_ssize_t i, j, leaving, n_steps = 0
    cdef Ending ending = SOLVED
    open_outsiders(p)
    cdef Py_ssize_t entering = steepest(p)
    cdef double step, level = excess(s.state[entering], 0, s.positive) if entering >= 0 else 0
    while level > l1:
        if n_steps >= max_steps:
            return UNFINISHED
        if entering < 0 or enter(p, entering):
            n_steps += 1
        else:
            ending = DEGENERATE
        aim(p)
        step, leaving = level - l1, -1
        entering = first_to_arrive(p, level, &step)
        for i in range(s.factor.size if lasso else 0):
            j = s.factor.members[i]
            if fabs(s.w[j]) < -step * s.direction[i] * p.signs[j]:
                step, entering, leaving = fabs(s.w[j] / s.direction[i]), -1, i
        for i in range(s.factor.size):
            s.w[s.factor.members[i]] += step * s.direction[i]
        if entering < 0 and leaving < 0:
            break
        dense_add(<const double*>p.drift, step, s.state, p.width)
        level -= step
        if leaving >= 0:
            s.w[s.factor.members[leaving]] = 0
            remove(&s.factor, leaving)
            open_outsiders(p)
        spend(s, (s.factor.size + 8) * p.width)
    return ending
