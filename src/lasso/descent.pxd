# Coordinate descent for the elastic net:
#
#     minimise  f(w) + l1 |w|_1 + l2 |w|^2 / 2,   optionally over w >= 0,   with f as in quadratic.pxd
#
# Sweeps find the support, but crawl along correlated columns. Three things speed them up:
#
# - Their order is shuffled, from a fixed seed. A fixed order is very slow when columns share a common factor.
# - An active-set step goes to the exact minimum over the support. It is taken once the sweeps have cost as
#   much as it will, so neither method can waste more than the other. Its factor carries over along a path.
# - While that step is too dear, conjugate gradients now and then stand in for it.
#
# It stops when no step of a sweep exceeds tol times the largest coefficient, both measured by their effect
# on Z w, and the duality gap of a freshly computed state is at most tol y'y.
#
# To use it: zero a Descent, `allocate` it, fill in f, w and `positive`, and call `restart`, then `descend`
# for each penalty. Release `factor.storage` at the end.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from fastml._native.pool cimport checkpoint
from lasso.factor cimport Factor, append, make_room, project, remove, solve_lower, solve_upper
from lasso.quadratic cimport VISIT_COST, Quadratic, compute_state, move, move_cost, slope, squared_residual
from linear.margin_problem cimport shuffle
from linear.rows cimport dense_add
from runtime.scratch cimport Scratch, take

cdef enum:
    FREE_COST = 30_000  # an active-set step this cheap is always taken
    LARGEST_FACTOR = 3000
    PATIENCE = 12  # sweeps before conjugate gradients are tried
    CONJUGATE_ROUNDS = 6
    CONJUGATE_STEPS = 60  # per round, which ends sooner if
    CONJUGATE_GAIN = 100  # the squared gradient has shrunk this many times, or
    CROSSING_SHARE = 20  # one coefficient in this many has changed sign
    CHECKPOINT_COST = 1_000_000

cdef extern from *:
    const double DAMPING "1e-12"  # of the factor's diagonal, so that dependent columns can be members
    const double EXACT "1e-10"  # a relative step this small leaves nothing to polish

cdef struct Descent:
    Quadratic f
    double* w
    bint positive
    double l1, l2
    double* state
    double gap
    Py_ssize_t n_sweeps
    double work, credit, next_checkpoint  # credit: work that no active-set step has matched yet
    Factor factor
    double* spare_state  # these two have the size of a state
    double* image
    double* trial  # and the rest an entry per coordinate
    double* gradient
    double* direction
    double* bend
    Py_ssize_t* order
    Py_ssize_t* support
    char* is_member


cdef inline int allocate(Descent* s, Scratch* scratch, Py_ssize_t size, Py_ssize_t state_size) except -1 nogil:
    """For problems of up to these sizes."""
    s.state = <double*>take(scratch, state_size * sizeof(double))
    s.spare_state = <double*>take(scratch, state_size * sizeof(double))
    s.trial = <double*>take(scratch, 4 * size * sizeof(double))
    s.gradient, s.direction, s.bend = s.trial + size, s.trial + 2 * size, s.trial + 3 * size
    s.factor.members = <Py_ssize_t*>take(scratch, size * sizeof(Py_ssize_t))
    s.image = <double*>take(scratch, state_size * sizeof(double))
    s.order = <Py_ssize_t*>take(scratch, size * sizeof(Py_ssize_t))
    s.support = <Py_ssize_t*>take(scratch, size * sizeof(Py_ssize_t))
    s.is_member = <char*>take(scratch, size)
    return 0


cdef inline void restart(Descent* s) noexcept nogil:
    """Begins a new problem, from the present w."""
    s.factor.size, s.credit = 0, 0
    compute_state(&s.f, s.w, s.state)


cdef inline int spend(Descent* s, double work) except -1 nogil:
    s.work += work
    if s.work > s.next_checkpoint + CHECKPOINT_COST:
        s.next_checkpoint = s.work
        checkpoint()
    return 0


cdef inline double excess(double c, double l1, bint positive) noexcept nogil:
    """By how much a slope would pull a coefficient away from zero."""
    return (c if positive else fabs(c)) - l1


cdef inline double sweep(Descent* s) except -1 nogil:
    """Minimises over each coordinate in turn. Returns the largest step, relative to the largest coefficient."""
    cdef const Quadratic* f = &s.f
    cdef double pull, best, largest_step = 0, work = f.size * VISIT_COST
    cdef double largest = 8 * DBL_EPSILON / EXACT * sqrt(f.total)  # so that rounding alone is no step
    cdef Py_ssize_t i, j
    for i in range(f.size):
        j = s.order[i]
        pull = slope(f, j, s.state) + f.squares[j] * s.w[j]
        best = excess(pull, s.l1, s.positive)
        if not f.gram:
            work += move_cost(f, j)
        if best <= 0 and s.w[j] == 0:
            continue
        best = copysign(best / (f.squares[j] + s.l2), pull) if best > 0 and f.squares[j] > 0 else 0
        move(f, j, best - s.w[j], s.state)
        largest_step = max(largest_step, fabs(best - s.w[j]) * f.norms[j])
        largest = max(largest, fabs(best) * f.norms[j])
        s.w[j] = best
        work += move_cost(f, j) + VISIT_COST
    s.credit += work
    spend(s, work)
    return largest_step / largest if largest_step > 0 else 0


cdef inline double slope_error(const Quadratic* f, const double* w) noexcept nogil:
    """A bound on the rounding error in the slope of a column of norm 1."""
    cdef double reach = sqrt(f.total)
    cdef Py_ssize_t j
    for j in range(f.size):
        reach += fabs(w[j]) * f.norms[j]
    return 32 * DBL_EPSILON * reach


cdef inline double duality_gap(Descent* s) noexcept nogil:
    """The smaller gap of two dual points: the residual, shrunk until it is feasible, and as it is if l2 > 0.

    A slope within rounding error of its optimal value counts as optimal. Otherwise a column on a large
    scale, whose error exceeds l1, could never be certified.
    """
    cdef const Quadratic* f = &s.f
    cdef double c, w, over, error = slope_error(f, s.w)
    cdef double steepest = s.l1, mismatch = 0, length = 0, ridge = 0, ridge_gap = 0
    cdef Py_ssize_t j
    compute_state(f, s.w, s.state)
    for j in range(f.size):
        w = s.w[j]
        c = slope(f, j, s.state) - s.l2 * w
        length, ridge = length + fabs(w), ridge + s.l2 * w * w
        if (fabs(c - copysign(s.l1, w)) if w != 0 else excess(c, s.l1, s.positive)) <= error * f.norms[j]:
            continue
        steepest = max(steepest, excess(c, 0, s.positive))
        mismatch += s.l1 * fabs(w) - w * c
        if s.l2 > 0:
            over = max(excess(c + s.l2 * w, s.l1, s.positive), 0)
            ridge_gap += s.l1 * fabs(w) - w * c + (over * over / s.l2 - s.l2 * w * w) / 2
    cdef double cut = 1 - s.l1 / steepest if steepest > s.l1 else 0
    cdef double gap = cut * cut * (squared_residual(f, s.w, s.state) + ridge) / 2
    gap += (1 - cut) * mismatch + cut * s.l1 * length
    return max(min(gap, ridge_gap if s.l2 > 0 else INFINITY), 0)


cdef inline double active_set_cost(Descent* s) noexcept nogil:
    cdef double size = 0, kept = 0, reading = 0
    cdef Py_ssize_t i
    for i in range(s.f.size):
        if s.w[i] != 0:
            size, reading = size + 1, reading + move_cost(&s.f, i)
    for i in range(s.factor.size):
        kept += s.w[s.factor.members[i]] != 0
    if size > LARGEST_FACTOR:
        return INFINITY
    cdef double cost = (size * size * size - kept * kept * kept) / 6 + (1 + s.factor.size - kept) * size * size
    if not s.f.gram:
        cost += (size - kept) * (reading * (size + kept) / (2 * size + 1) + s.f.state_size)
    return cost + reading


cdef inline int admit(Descent* s, Py_ssize_t j) except -1 nogil:
    """Adds coordinate j to the factor."""
    cdef const Quadratic* f = &s.f
    cdef const double* products = s.spare_state
    cdef double square = f.squares[j] + s.l2, work = s.factor.size * s.factor.size / 2.0
    cdef Py_ssize_t i
    if f.gram:
        products = f.gram + j * f.stride
    else:
        memset(s.spare_state, 0, f.state_size * sizeof(double))
        move(f, j, -1, s.spare_state)
    for i in range(s.factor.size):
        s.direction[i] = slope(f, s.factor.members[i], products)
        work += 0 if f.gram else move_cost(f, s.factor.members[i])
    append(&s.factor, j, s.direction, max(project(&s.factor, s.direction, square), 0) + DAMPING * square)
    return spend(s, work)


cdef inline int factor_support(Descent* s) except -1 nogil:
    """Makes the factor's members the non-zero coordinates."""
    cdef Py_ssize_t i, size = 0
    memset(s.is_member, 0, s.f.size)
    for i in range(s.factor.size - 1, -1, -1):
        if s.w[s.factor.members[i]] == 0:
            remove(&s.factor, i)
            spend(s, s.factor.size * (s.factor.size - i))
        else:
            s.is_member[s.factor.members[i]] = True
    for i in range(s.f.size):
        size += s.w[i] != 0
    make_room(&s.factor, size)
    for i in range(s.f.size):
        if s.w[i] != 0 and not s.is_member[i]:
            admit(s, i)
    return 0


cdef inline bint has_crossed(const Descent* s, Py_ssize_t j) noexcept nogil:
    """Whether the trial has left w's side of zero, where the objective has a kink or a wall."""
    return (s.trial[j] > 0) != (s.w[j] > 0) and (s.l1 > 0 or s.positive)


cdef inline int active_set_step(Descent* s) except -1 nogil:
    """Newton's step with the signs held. A coefficient that reaches zero leaves, and the rest go on."""
    cdef Factor* factor = &s.factor
    cdef Py_ssize_t i, j, blocker = 0
    cdef double share, work_before = s.work
    factor_support(s)
    memcpy(s.trial, s.w, s.f.size * sizeof(double))
    for i in range(factor.size):
        j = factor.members[i]
        s.gradient[j] = slope(&s.f, j, s.state) - s.l2 * s.w[j] - copysign(s.l1, s.w[j])
    while blocker >= 0:
        for i in range(factor.size):
            s.direction[i] = s.gradient[factor.members[i]]
        solve_lower(factor, s.direction)
        solve_upper(factor, s.direction)
        share, blocker = 1, -1
        for i in range(factor.size if s.l1 > 0 or s.positive else 0):
            j = factor.members[i]
            if (s.direction[i] < 0) == (s.w[j] > 0) and fabs(s.trial[j]) < share * fabs(s.direction[i]):
                share, blocker = fabs(s.trial[j] / s.direction[i]), i
        for i in range(factor.size):
            j = factor.members[i]
            s.trial[j] += share * s.direction[i]
            s.gradient[j] *= 1 - share
            if i == blocker or has_crossed(s, j):
                s.trial[j] = 0
        spend(s, factor.size * factor.size)
        if blocker >= 0:
            remove(factor, blocker)
    for j in range(s.f.size):
        if s.trial[j] != s.w[j]:
            move(&s.f, j, s.trial[j] - s.w[j], s.state)
            s.w[j] = s.trial[j]
    s.credit -= s.work - work_before
    return 0


cdef inline double objective(const Descent* s, const double* w, const double* state) noexcept nogil:
    cdef double penalty = 0
    cdef Py_ssize_t j
    for j in range(s.f.size):
        penalty += fabs(w[j]) * (s.l1 + s.l2 * fabs(w[j]) / 2)
    return squared_residual(&s.f, w, state) / 2 + penalty


cdef inline double apply_hessian(Descent* s, Py_ssize_t size) except? -1 nogil:
    """bend = H direction over the support, by way of `image`. Returns the curvature along the direction."""
    cdef const Quadratic* f = &s.f
    cdef Py_ssize_t i, j
    cdef double curvature = 0, work = size * VISIT_COST
    memset(s.image, 0, f.state_size * sizeof(double))
    for i in range(size):
        move(f, s.support[i], -s.direction[i], s.image)
        work += move_cost(f, s.support[i]) * (1 if f.gram else 2)
    for i in range(size):
        j = s.support[i]
        s.bend[i] = slope(f, j, s.image) + s.l2 * s.direction[i]
        curvature += s.bend[i] * s.direction[i]
    s.credit += work
    spend(s, work)
    return curvature


cdef inline int conjugate_gradients(Descent* s) except -1 nogil:
    """Moves `trial`, and its state `spare_state`, towards the minimum over its support with the signs held.

    Coefficients that end on the wrong side are set to zero. Returns whether there were any.
    """
    cdef const Quadratic* f = &s.f
    cdef Py_ssize_t i, j, step, size = 0, n_crossed = 0
    cdef double length, curvature, steepness, previous = INFINITY, goal = 0
    for j in range(f.size):
        if s.trial[j] != 0:
            s.gradient[size] = slope(f, j, s.spare_state) - s.l2 * s.trial[j] - copysign(s.l1, s.w[j])
            s.support[size], s.direction[size] = j, 0
            size += 1
    for step in range(CONJUGATE_STEPS):
        steepness = 0
        for i in range(size):
            s.bend[i] = s.gradient[i] / (f.squares[s.support[i]] + s.l2)
            steepness += s.bend[i] * s.gradient[i]
        if not steepness > goal or n_crossed * CROSSING_SHARE > f.size:
            break
        for i in range(size):
            s.direction[i] = s.bend[i] + steepness / previous * s.direction[i]
        curvature = apply_hessian(s, size)
        if not curvature > 0:
            break
        length, previous, n_crossed = steepness / curvature, steepness, 0
        goal = goal if step else steepness / CONJUGATE_GAIN
        dense_add(<const double*>s.image, -length, s.spare_state, f.state_size)
        for i in range(size):
            s.trial[s.support[i]] += length * s.direction[i]
            s.gradient[i] -= length * s.bend[i]
            n_crossed += has_crossed(s, s.support[i])
    for i in range(size):
        j = s.support[i]
        if has_crossed(s, j):
            move(f, j, -s.trial[j], s.spare_state)
            s.trial[j] = 0
    return n_crossed > 0


cdef inline int iterative_step(Descent* s) except -1 nogil:
    """Conjugate gradients on shrinking supports. Returns whether they found a better w."""
    cdef Py_ssize_t _
    cdef double before = objective(s, s.w, s.state)
    cdef bint shrunk
    memcpy(s.trial, s.w, s.f.size * sizeof(double))
    memcpy(s.spare_state, s.state, s.f.state_size * sizeof(double))
    for _ in range(CONJUGATE_ROUNDS):
        shrunk = conjugate_gradients(s)
        if objective(s, s.trial, s.spare_state) < before:
            memcpy(s.w, s.trial, s.f.size * sizeof(double))
            s.state, s.spare_state = s.spare_state, s.state
            return True
        if not shrunk:
            break
    return False


cdef inline int descend(Descent* s, double l1, double l2, double tol, Py_ssize_t max_sweeps) except -1 nogil:
    """Returns whether it converged. Sets `gap`, and adds to `n_sweeps`."""
    cdef Py_ssize_t _, j, patience = PATIENCE, waited = 0
    cdef uint64_t seed = 1
    cdef double step
    cdef bint affordable
    if l2 != s.l2:
        s.factor.size = 0
    s.l1, s.l2 = l1, l2
    for j in range(s.f.size):
        s.order[j] = j
    for _ in range(max_sweeps):
        step = sweep(s)
        s.n_sweeps, waited = s.n_sweeps + 1, waited + 1
        affordable = active_set_cost(s) <= max(s.credit, <double>FREE_COST)
        if step <= EXACT or (step <= tol and not affordable):
            s.gap = duality_gap(s)
            if s.gap <= tol * s.f.total:
                return True
        if affordable:
            active_set_step(s)
            waited = 0
            continue
        if waited >= patience:
            patience, waited = PATIENCE if iterative_step(s) else 2 * patience, 0
        shuffle(s.order, s.f.size, &seed)
    s.gap = duality_gap(s)
    return s.gap <= tol * s.f.total
