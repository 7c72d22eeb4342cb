# Proximal Newton steps on some sparse columns, without a Hessian (Yuan, Ho and Lin, 2012):
#
#     minimise  sum_i loss(y_i, x_i.w + b) + l1 |w|_1 + l2 |w|^2 / 2
#
# With g and h the rows' first and second derivatives, the quadratic model of a step is the problem of
# quadratic.pxd in column form, for the columns sqrt(h) x and the residual -g / sqrt(h). Centring along
# s = sqrt(h / sum h) takes the place of b. Rows without curvature are left out.
#
# It stops after a step that promises less than `goal`, or only a small share of what the first one did.
# A few sweeps solve a model well enough, unless they crawl along a valley. So it gets all the means of
# descent.pxd if the caller has found the problem hard, or would take a step for convergence while its
# duality gap is wide.

from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from lasso.descent cimport Descent, allocate, descend, duality_gap, objective, sweep
from lasso.quadratic cimport Column, Quadratic, move, squared_residual
from linear.margin_problem cimport shuffle
from linear.rows cimport dense_dot, sparse_add
from loss.sweep cimport Job, single_block
from runtime.scratch cimport Scratch, take

cdef enum:
    MOST_STEPS = 6
    MOST_HALVINGS = 40
    ROUGH_SWEEPS = 6  # over all coordinates, after the first
    REVISITS = 6  # of those that still move, before each
    THOROUGH_SWEEPS = 400

cdef extern from *:
    const double SETTLED "0.05"  # that share
    const double FORCING "0.3"  # a rough solution has slowed the sweeps by this factor
    const double RESTING "0.3"  # of that pace: a coordinate that moves less is not revisited
    const double TRUSTED_GAP "3000"  # times the goal
    const double LEAST_CURVATURE "1e-6"  # per unit of a row's slope, which keeps the residual bounded
    const double SUFFICIENT "0.01"  # of a step's promise
    const double NOISE "1e-12"  # of the loss

cdef struct Reweighted:
    const double* values  # the matrix, as CSC
    const int32_t* indices
    const int64_t* starts
    const Py_ssize_t* features  # the columns that may move. The others' coefficients are 0
    Py_ssize_t size
    bint centred, hard
    double l1, l2, goal
    double* w  # per feature, and then b
    Job loss
    Descent descent
    uint64_t seed
    int n_steps
    double total_loss
    double* raw  # these hold a value per row
    double* change
    double* roots
    double* origin
    Column* columns  # and these describe the model's columns
    double* squares
    double* scaled_values
    int32_t* kept_rows


cdef inline int open_problem(Reweighted* p, Scratch* scratch) except -1 nogil:
    """For a zeroed problem whose fields up to `loss` are set, but for the loss's raw values and outputs."""
    cdef Py_ssize_t a, n = p.loss.n_rows, n_values = 0
    for a in range(p.size):
        n_values += p.starts[p.features[a] + 1] - p.starts[p.features[a]]
    allocate(&p.descent, scratch, p.size, n + 1)
    p.raw = <double*>take(scratch, (6 * n + 4) * sizeof(double))
    p.change, p.roots, p.loss.derivatives = p.raw + n, p.raw + 2 * n, p.raw + 3 * n
    p.origin, p.loss.totals = p.raw + 5 * n, p.raw + 6 * n + 1
    p.loss.block_rows, p.loss.order_stride, p.loss.row_stride = n, n, 1
    p.columns = <Column*>take(scratch, p.size * sizeof(Column))
    p.squares = <double*>take(scratch, 3 * p.size * sizeof(double))
    p.scaled_values = <double*>take(scratch, n_values * sizeof(double))
    p.kept_rows = <int32_t*>take(scratch, n_values * sizeof(int32_t))
    p.descent.w, p.descent.l1, p.descent.l2, p.seed = p.squares + 2 * p.size, p.l1, p.l2, 1
    return 0


cdef inline void combine(const Reweighted* p, const double* w, double b, double* out) noexcept nogil:
    """out = X w + b"""
    cdef Py_ssize_t a, first
    for a in range(p.loss.n_rows):
        out[a] = b
    for a in range(p.size):
        if w[a] != 0:
            first = p.starts[p.features[a]]
            sparse_add(p.values + first, p.indices + first, p.starts[p.features[a] + 1] - first, w[a], out)


cdef inline double evaluate(Reweighted* p, const double* raw) except? -1 nogil:
    """The loss. It leaves the rows' derivatives behind."""
    p.loss.raw = raw
    single_block(&p.loss, 0, 0)
    return p.loss.totals[0]


cdef inline void scale_columns(Reweighted* p, double inverse_length) noexcept nogil:
    cdef double* values = p.scaled_values
    cdef int32_t* rows = p.kept_rows
    cdef const double* roots = p.roots
    cdef Py_ssize_t a, k, count
    cdef int32_t row
    cdef double value, mean
    for a in range(p.size):
        count, mean = 0, 0
        for k in range(p.starts[p.features[a]], p.starts[p.features[a] + 1]):
            row = p.indices[k]
            value = roots[row] * p.values[k]
            mean += roots[row] * value
            values[count], rows[count] = value, row
            count += roots[row] > 0
        mean *= inverse_length
        p.columns[a] = Column(values, rows, count, mean)
        p.squares[a] = max(dense_dot(<const double*>values, values, count) - mean * mean, 0)
        p.squares[p.size + a] = sqrt(p.squares[a])
        values, rows = values + count, rows + count


cdef inline double sweep_some(Descent* s, Py_ssize_t count, uint64_t* seed) except? -1 nogil:
    """Visits the first `count` coordinates of the order. Leaves the sizes of their steps in `trial`.

    Returns the largest.
    """
    cdef Py_ssize_t a, j, size = s.f.size
    cdef double largest = 0
    shuffle(s.order, count, seed)
    memcpy(s.trial, s.w, size * sizeof(double))
    s.f.size = count
    sweep(s)
    s.f.size = size
    for a in range(count):
        j = s.order[a]
        s.trial[j] = fabs(s.w[j] - s.trial[j]) * s.f.norms[j]
        largest = max(largest, s.trial[j])
    return largest


cdef inline int minimise_roughly(Descent* s, uint64_t* seed) except -1 nogil:
    """The slow coordinates are mostly short columns that share their rows, so those are revisited alone."""
    cdef Py_ssize_t a, j, _, __, count, n_moving
    cdef double step = sweep_some(s, s.f.size, seed), tol = FORCING * step
    for _ in range(ROUGH_SWEEPS):
        count = s.f.size
        for __ in range(REVISITS):
            n_moving = 0
            for a in range(count):
                j = s.order[a]
                s.order[a], s.order[n_moving] = s.order[n_moving], j
                n_moving += s.trial[j] > RESTING * tol
            count = n_moving
            sweep_some(s, count, seed)
        if sweep_some(s, s.f.size, seed) <= tol:
            break
    return 0


cdef inline int minimise(Reweighted* p) except -1 nogil:
    cdef Descent* s = &p.descent
    cdef double gain = objective(s, s.w, s.state)
    minimise_roughly(s, &p.seed)
    gain -= objective(s, s.w, s.state)
    cdef bint decisive = p.n_steps == 0 and gain <= p.goal
    if not (p.hard or (decisive and duality_gap(s) > TRUSTED_GAP * p.goal)):
        return 0
    return descend(s, p.l1, p.l2, max(max(p.goal, gain) / (s.f.total + 1e-300), NOISE), THOROUGH_SWEEPS)


cdef inline double solve_model(Reweighted* p) except? -1 nogil:
    """Leaves the model's minimum in the descent's w, and returns the step of b."""
    cdef Descent* s = &p.descent
    cdef Py_ssize_t i, n = p.loss.n_rows
    cdef const double* slopes = p.loss.derivatives
    cdef double* residual = s.state
    cdef double* roots = p.roots
    for i in range(n):
        roots[i] = sqrt(slopes[n + i] + LEAST_CURVATURE * fabs(slopes[i]))
        residual[i] = -slopes[i] / (roots[i] + 1e-300)
    cdef double length = sqrt(dense_dot(<const double*>roots, roots, n))
    cdef double inverse_length = 1 / length if p.centred and length > 0 else 0
    residual[n] = -dense_dot(<const double*>residual, roots, n) * inverse_length
    scale_columns(p, inverse_length)
    s.f = Quadratic(p.size, n + 1, NULL, 0, p.columns, p.squares, p.squares + p.size, p.origin, 0)
    memcpy(p.origin, residual, (n + 1) * sizeof(double))
    for i in range(p.size):
        s.w[i], s.order[i] = p.w[i], i
        if p.w[i] != 0:
            move(&s.f, i, -p.w[i], p.origin)
    s.f.total, s.factor.size, s.credit = max(squared_residual(&s.f, s.w, p.origin), 0), 0, 0
    minimise(p)
    return -s.state[n] * inverse_length


cdef inline double penalty_growth(const Reweighted* p, const double* step, double length, double l2) noexcept nogil:
    """With `l2` for the curvature of the l2 penalty, which is 0 to first order."""
    cdef double moved, growth = 0
    cdef Py_ssize_t a
    for a in range(p.size):
        moved = length * step[a]
        growth += p.l1 * (fabs(p.w[a] + moved) - fabs(p.w[a])) + moved * (p.l2 * p.w[a] + l2 * moved / 2)
    return growth


cdef inline double newton_step(Reweighted* p) except? -1 nogil:
    """Returns the step's promise, or 0 if further steps would be lost in rounding."""
    cdef Py_ssize_t _, i, n = p.loss.n_rows
    cdef double loss, length = 1, b_step = solve_model(p), noise = NOISE * fabs(p.total_loss)
    cdef double* step = p.descent.w
    cdef double* trial = p.roots
    p.n_steps += 1
    for i in range(p.size):
        step[i] -= p.w[i]
    combine(p, step, b_step, p.change)
    cdef double promise = -dense_dot(<const double*>p.change, p.loss.derivatives, n) - penalty_growth(p, step, 1, 0)
    for _ in range(MOST_HALVINGS):
        for i in range(n):
            trial[i] = p.raw[i] + length * p.change[i]
        loss = evaluate(p, trial)
        if p.total_loss - loss - penalty_growth(p, step, length, p.l2) >= SUFFICIENT * length * promise - noise:
            for i in range(p.size):
                p.w[i] += length * step[i]
            p.w[p.size] += length * b_step
            p.raw, p.roots, p.total_loss = trial, p.raw, loss
            return promise if promise > noise else 0
        length /= 2
    return 0


cdef inline int take_steps(Reweighted* p) except -1 nogil:
    """Improves w in place."""
    combine(p, p.w, p.w[p.size], p.raw)
    p.total_loss = evaluate(p, p.raw)
    cdef double promise = newton_step(p), goal = max(p.goal, SETTLED * promise)
    while promise > goal and p.n_steps < MOST_STEPS:
        promise = newton_step(p)
    return 0
