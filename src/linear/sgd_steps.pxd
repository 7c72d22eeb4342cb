# Stochastic gradient descent on  mean(weight loss(y, x.w + b)) + l2 |w|^2 / 2 + l1 |w|_1,  for several machines
# that visit the rows in one order. No machine's arithmetic depends on which others share its pass.
#
# An update touches only its rows' features:
#
# - w = scale v, so that the l2 penalty shrinks one number.
# - The sum of the iterates is total + mass v.
# - The l1 penalty is owed until a feature turns up, and then paid as far as zero (Tsuruoka, Tsujii and
#   Ananiadou 2009).
#
# A step on a squared loss that would leave its own row's error larger than it was is cut to the step that
# removes that error. Such steps are what makes plain descent diverge on unscaled features.

from libc.math cimport INFINITY

from distance.tile cimport inlined_void
from linear.rows cimport Rows, add_as, dot_as, row_start
from loss.formulas cimport HINGE, HUBER, LOGISTIC, SQUARED, Terms, huber, logistic, margin_terms, power, terms
from simd.elementary cimport vd_exp, vd_log1p
from simd.logarithm cimport vd_log
from simd.vector cimport (
    D_LANES, prefetch, real, vd, vd_fma, vd_lane, vd_load, vd_load_real, vd_lt, vd_min, vd_select,
    vd_splat, vd_store, vd_sum,
)

cdef enum:  # the order of SCHEDULES in fastml/linear_model/_sgd_descent.py
    CONSTANT, OPTIMAL, INVERSE_SCALING, ADAPTIVE, PASSIVE_AGGRESSIVE_1, PASSIVE_AGGRESSIVE_2

cdef enum:
    AHEAD = 8  # rows between a prefetch and its use
    PREFETCH_BYTES = 1024  # of a row; the CPU finds the rest

cdef extern from *:
    const double LEAST_SCALE "1e-4"  # at which it is folded into v; the running sum loses as many digits

cdef struct Settings:
    int formula, schedule
    double parameter
    double stiffness  # the second derivative of a squared loss, else 0
    double alpha, l1, l2, eta0, power_t
    double intercept_rate  # relative to the coefficients'
    double average_from  # the first update that is averaged
    Py_ssize_t batch_size

cdef struct Machine:
    double* v
    double* total
    double* paid  # per feature: the signed change that the l1 penalty has made
    double scale, mass, owed, intercept, intercept_total, n_averaged
    double label  # of its class, or NaN in a regression
    double weights[2]  # of the rows outside and inside its class
    double slowdown  # of the adaptive schedule
    double loss  # of this epoch
    Py_ssize_t n_cut  # steps likewise
    # per row of a chunk
    double* steps
    double* odds
    double* costs

cdef struct Chunk:  # whole batches of the shuffled rows. Arrays may be overrun by one vector.
    const Py_ssize_t* ids  # readable for 2 AHEAD more
    Py_ssize_t n_rows
    double t  # the number of the first update
    double* targets
    double* weights
    double* rates  # per batch


cdef inline void set_rates(const Settings* s, Chunk* chunk, Py_ssize_t n_batches) noexcept nogil:
    cdef Py_ssize_t i
    cdef vd t, rate
    for i in range(n_batches + D_LANES):
        chunk.rates[i] = chunk.t + i
    for i in range((n_batches - 1) // D_LANES + 1):
        t, rate = vd_load(chunk.rates + i * D_LANES), vd_splat(s.eta0)
        if s.schedule == OPTIMAL:
            rate = rate / vd_fma(vd_splat(s.alpha * s.eta0), t - vd_splat(1), vd_splat(1))
        elif s.schedule == INVERSE_SCALING:
            rate = rate * vd_exp(vd_min(vd_splat(-s.power_t) * vd_log(t), vd_splat(700)))
        vd_store(chunk.rates + i * D_LANES, rate)


cdef inline inlined_void fetch(const Rows* rows, const real* values, const Py_ssize_t* ids) noexcept nogil:
    """Unless it is inlined at once, GCC finds that it has no effect and drops it."""
    cdef Py_ssize_t line, first = row_start(rows, ids[AHEAD])
    cdef Py_ssize_t length = min(row_start(rows, ids[AHEAD] + 1) - first, <Py_ssize_t>(PREFETCH_BYTES // sizeof(real)))
    for line in range((length * sizeof(real) + 119) >> 6):
        prefetch(<const char*>(values + first) + 64 * line)
    if rows.starts != NULL:
        prefetch(rows.starts + ids[2 * AHEAD])
        for line in range((length + 30) >> 4):
            prefetch(rows.indices + first + 16 * line)


cdef inline double squared_norm(const real* x, Py_ssize_t count) noexcept nogil:
    cdef vd even = vd_splat(0), odd = vd_splat(0)
    cdef double rest = 0
    cdef Py_ssize_t j = 0, k
    while j + 2 * D_LANES <= count:
        even = vd_fma(vd_load_real(x + j), vd_load_real(x + j), even)
        odd = vd_fma(vd_load_real(x + j + D_LANES), vd_load_real(x + j + D_LANES), odd)
        j += 2 * D_LANES
    for k in range(count % (2 * D_LANES)):
        rest += <double>x[j + k] * x[j + k]
    return vd_sum(even + odd) + rest


cdef inline void plan_step(
    const Settings* s, Machine* machine, const Chunk* chunk, Py_ssize_t a, double margin, double rate, double share,
    double norm,
) noexcept nogil:
    """Sets the multiple of row `a` to add to w, and books its loss. `share` is the row's part of its batch."""
    cdef double y = chunk.targets[a], cost = chunk.weights[a], step
    cdef bint inside = y == machine.label
    cdef Terms row
    cdef vd odds
    if machine.label == machine.label:
        y, cost = inside if s.formula == LOGISTIC else 2 * inside - 1, cost * machine.weights[inside]
    if s.formula >= HINGE:
        row = margin_terms(s.formula, s.parameter, vd_splat(y), vd_splat(margin))
    elif s.formula == LOGISTIC:
        odds = power(LOGISTIC, vd_splat(y), vd_splat(margin))
        row = logistic(vd_splat(y), vd_splat(margin), odds)
        machine.odds[a], machine.costs[a] = vd_lane(odds, 0), cost
    elif s.formula == HUBER:
        row = huber(vd_splat(y), vd_splat(margin), s.parameter)
    else:
        row = terms(SQUARED, 0, vd_splat(y), vd_splat(margin), vd_splat(0))
    cdef double loss = vd_lane(row.value, 0)
    machine.loss += cost * loss
    if s.schedule == PASSIVE_AGGRESSIVE_1:
        step = min(rate, loss / norm) * cost * share if norm > 0 else 0
    elif s.schedule == PASSIVE_AGGRESSIVE_2:
        step = loss / (norm + 0.5 / rate) * cost * share
    else:
        step = rate * machine.slowdown * cost * share
        if step * s.stiffness * (norm + s.intercept_rate) > 2:
            step = 1 / (s.stiffness * (norm + s.intercept_rate))
            machine.n_cut += 1
            machine.loss = machine.loss if step > 0 else INFINITY  # the norm has overflowed
    machine.steps[a] = -step * vd_lane(row.gradient, 0)


cdef inline void fold(Machine* machine, Py_ssize_t d) noexcept nogil:
    """Makes v the coefficients, and `total` the sum of the iterates."""
    cdef Py_ssize_t j
    cdef double mass = machine.mass, scale = machine.scale
    for j in range(d if mass != 0 else 0):
        machine.total[j] += mass * machine.v[j]
    for j in range(d if scale != 1 else 0):
        machine.v[j] *= scale
    machine.mass, machine.scale = 0, 1


cdef inline vd payment(vd v, vd paid, double inverse, double owed) noexcept nogil:
    """The change of v that settles the l1 penalty, or takes v to exactly 0."""
    cdef vd zero = vd_splat(0), down = vd_min(v, (vd_splat(owed) + paid) * vd_splat(inverse))
    cdef vd up = vd_min(-v, (vd_splat(owed) - paid) * vd_splat(inverse))
    return vd_select(vd_lt(zero, v), -down, vd_select(vd_lt(v, zero), up, zero))


cdef inline void pay_l1(Machine* machine, const Rows* rows, const Py_ssize_t* ids, Py_ssize_t n_rows) noexcept nogil:
    cdef Py_ssize_t a, k, j
    cdef double scale = machine.scale, inverse = 1 / scale, owed = machine.owed, mass = machine.mass, change
    cdef double* v = machine.v
    cdef double* paid = machine.paid
    cdef vd changes
    for k in range((rows.d - 1) // D_LANES + 1 if rows.starts == NULL else 0):
        j = k * D_LANES
        changes = payment(vd_load(v + j), vd_load(paid + j), inverse, owed)
        vd_store(v + j, vd_load(v + j) + changes)
        vd_store(paid + j, vd_fma(vd_splat(scale), changes, vd_load(paid + j)))
        if mass != 0:
            vd_store(machine.total + j, vd_fma(vd_splat(-mass), changes, vd_load(machine.total + j)))
    for a in range(n_rows if rows.starts != NULL else 0):
        for k in range(rows.starts[ids[a]], rows.starts[ids[a] + 1]):
            j = rows.indices[k]
            change = vd_lane(payment(vd_splat(v[j]), vd_splat(paid[j]), inverse, owed), 0)
            v[j] += change
            paid[j] += scale * change
            if mass != 0:
                machine.total[j] -= mass * change


cdef inline void update(
    const Settings* s, Machine* machine, const Rows* rows, const real* values, const Py_ssize_t* ids,
    const double* steps, Py_ssize_t n_rows, double rate, bint averaged,
) noexcept nogil:
    """One batch's penalties and steps."""
    cdef Py_ssize_t a
    cdef double amount
    rate *= machine.slowdown
    machine.scale *= max(1 - rate * s.l2, 0)
    if machine.scale < LEAST_SCALE:
        fold(machine, rows.d)
    for a in range(n_rows):
        if steps[a] != 0:
            amount = steps[a] * (1 / machine.scale)  # so that the division need not wait for the step
            add_as(rows, values, ids[a], amount, machine.v)
            machine.intercept += s.intercept_rate * steps[a]
            if machine.mass != 0:
                add_as(rows, values, ids[a], -machine.mass * amount, machine.total)
    if s.l1 > 0:
        machine.owed += rate * s.l1
        pay_l1(machine, rows, ids, n_rows)
    if averaged:
        machine.mass += machine.scale
        machine.intercept_total += machine.intercept
        machine.n_averaged += 1


cdef inline void book_logarithms(Machine* machine, Py_ssize_t n_rows) noexcept nogil:
    """The part of the logistic loss that no step waits for."""
    cdef vd total = vd_splat(0)
    cdef Py_ssize_t i
    vd_store(machine.costs + n_rows, total)
    vd_store(machine.odds + n_rows, total)
    for i in range((n_rows - 1) // D_LANES + 1):
        total = vd_fma(vd_load(machine.costs + i * D_LANES), vd_log1p(vd_load(machine.odds + i * D_LANES)), total)
    machine.loss += vd_sum(total)


cdef inline void descend_chunk(
    Settings s, Machine** machines, Py_ssize_t n_machines, Rows rows, const real* values, Chunk chunk
) noexcept nogil:
    cdef Py_ssize_t a, m, i, batch, first = 0, count, n_batches = (chunk.n_rows - 1) // s.batch_size + 1
    cdef bint needs_norms = s.stiffness > 0 or s.schedule >= PASSIVE_AGGRESSIVE_1
    cdef double margin, norm = 0, share = 1.0 / s.batch_size
    cdef Machine* machine
    set_rates(&s, &chunk, n_batches)
    for batch in range(n_batches):
        count = min(s.batch_size, chunk.n_rows - first)
        for a in range(first, first + count):
            i = chunk.ids[a]
            fetch(&rows, values, chunk.ids + a)
            if needs_norms:
                norm = squared_norm(values + row_start(&rows, i), row_start(&rows, i + 1) - row_start(&rows, i))
            for m in range(n_machines):
                machine = machines[m]
                margin = machine.scale * dot_as(&rows, values, i, machine.v) + machine.intercept
                plan_step(&s, machine, &chunk, a, margin, chunk.rates[batch], share, norm)
        for m in range(n_machines):
            update(
                &s, machines[m], &rows, values, chunk.ids + first, machines[m].steps + first, count,
                chunk.rates[batch] * (count * share), chunk.t + batch >= s.average_from,
            )
        first += count
    for m in range(n_machines if s.formula == LOGISTIC else 0):
        book_logarithms(machines[m], chunk.n_rows)
