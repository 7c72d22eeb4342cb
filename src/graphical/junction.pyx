"""Exact inference on a junction tree with one bucket per unobserved variable.

Bucket b is a table over the b-th variable eliminated, v, and its separator S. Its parent is the bucket of
the first variable of S. `collect` multiplies each factor into its first bucket, sums v out of each bucket
into the parent, and divides by that sum. The buckets then hold P(v | S, evidence): a Bayesian network for
the posterior, which can be sampled. `distribute` multiplies each by P(S | evidence), taken from its parent.

Messages are scaled to a peak of 1. If the processor still reports an underflow, `collect` starts again in
logarithms, so no state is lost that later evidence would have brought back.
"""

from libc.math cimport INFINITY, exp, log
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from fastml._native.pool cimport checkpoint
from graphical.factors cimport (
    ADD, ASSIGN, MULTIPLY, PROJECT, RUN, Alignment, Factors, Operation, arity, combine, exponentiate, fill,
    largest_table, load_logs, locate, most_states, n_entries, peak, scope_of, table_of, unpack,
)
from runtime.arrays cimport address
from runtime.scratch cimport Scratch, release, take


cdef extern from "<fenv.h>" nogil:
    int FE_OVERFLOW, FE_UNDERFLOW
    int feclearexcept(int flags)
    int fetestexcept(int flags)

cdef enum Semiring:
    SUM_PRODUCT, LOG_SUM, MAX_SUM

cdef struct Tree:
    Factors buckets
    const int32_t* position  # of each variable's bucket, or -1
    Py_ssize_t* strides  # per variable, in the small table at hand; 0 between uses
    Py_ssize_t* offsets
    double* message
    char* started  # whether a bucket holds anything yet


cdef int prepare(Tree* tree, buckets, position, Scratch* scratch) except -1:
    tree.buckets, tree.position = unpack(buckets), <const int32_t*>address(position)
    cdef Py_ssize_t n_bytes = tree.buckets.n_variables * sizeof(Py_ssize_t)
    tree.strides = <Py_ssize_t*>memset(take(scratch, n_bytes), 0, n_bytes)
    tree.offsets = <Py_ssize_t*>take(scratch, (RUN + most_states(&tree.buckets)) * sizeof(Py_ssize_t))
    tree.message = <double*>take(scratch, largest_table(&tree.buckets) // 2 * sizeof(double))
    tree.started = <char*>take(scratch, tree.buckets.n_factors)
    return 0


cdef int meet(Tree* tree, Operation operation, Py_ssize_t b, double* small, const int32_t* variables,
              int n_variables) except -1 nogil:
    """Combines bucket b with a table over `variables`. Those outside the bucket stay in their first state."""
    cdef const int32_t* members = scope_of(&tree.buckets, b)
    cdef Alignment axes
    cdef Py_ssize_t stride = 1
    cdef int k
    for k in range(n_variables - 1, -1, -1):
        tree.strides[variables[k]] = stride
        stride *= tree.buckets.sizes[variables[k]]
    axes.n_axes = arity(&tree.buckets, b)
    for k in range(axes.n_axes):
        axes.sizes[k], axes.strides[k] = tree.buckets.sizes[members[k]], tree.strides[members[k]]
    for k in range(n_variables):
        tree.strides[variables[k]] = 0
    return combine(operation, table_of(&tree.buckets, b), small, &axes, tree.offsets)


cdef int absorb(Tree* tree, Semiring semiring, Py_ssize_t b, double* small, const int32_t* variables,
                int n_variables) except -1 nogil:
    cdef Operation operation = MULTIPLY if semiring == SUM_PRODUCT else ADD
    if not tree.started[b]:
        operation, tree.started[b] = ASSIGN, True
    return meet(tree, operation, b, small, variables, n_variables)


cdef double enter(Tree* tree, Semiring semiring, const Factors* model, Py_ssize_t f, const int32_t* state,
                  double* converted) except? -1 nogil:
    """Absorbs the slice of factor f that the evidence picks. Returns the logarithm of the scale left out."""
    cdef const int32_t* scope = scope_of(model, f)
    cdef double* table = table_of(model, f)
    cdef Py_ssize_t entry = 0, home = tree.buckets.n_factors
    cdef double log_scale = 0
    cdef int k
    for k in range(arity(model, f)):
        entry = entry * model.sizes[scope[k]] + max(state[scope[k]], 0)
        if state[scope[k]] < 0:
            home = min(home, tree.position[scope[k]])
    if model.energies or semiring != SUM_PRODUCT:
        table = converted
        load_logs(model, f, table)
        if semiring == SUM_PRODUCT:
            log_scale = exponentiate(table, n_entries(model, f), table)
    if home == tree.buckets.n_factors:
        return log_scale + (log(table[entry]) if semiring == SUM_PRODUCT else table[entry])
    absorb(tree, semiring, home, table + entry, scope, arity(model, f))
    return log_scale


cdef void sum_out(Semiring semiring, double* table, Py_ssize_t n_states, Py_ssize_t stride, double* message,
                  Py_ssize_t n) noexcept nogil:
    """Reduces n <= RUN columns of a bucket to `message`. A sum leaves them as conditional probabilities."""
    cdef double scales[RUN]
    cdef double* totals = message if semiring == SUM_PRODUCT else &scales[0]
    cdef Py_ssize_t s, i
    if semiring != SUM_PRODUCT:
        memcpy(message, table, n * sizeof(double))
        for s in range(1, n_states):
            for i in range(n):
                message[i] = max(message[i], table[s * stride + i])
        if semiring == MAX_SUM:
            return
        for s in range(n_states):
            for i in range(n):
                table[s * stride + i] = exp(table[s * stride + i] - message[i]) if message[i] > -INFINITY else 0
    for i in range(n):
        totals[i] = table[i] + table[stride + i]
    for s in range(2, n_states):
        for i in range(n):
            totals[i] += table[s * stride + i]
    if semiring == LOG_SUM:
        for i in range(n):
            message[i] += log(totals[i])
    for i in range(n):
        scales[i] = 1 / (totals[i] + (1.0 if totals[i] == 0 else 0.0))
    for s in range(n_states):
        for i in range(n):
            table[s * stride + i] *= scales[i]


cdef double send(Tree* tree, Semiring semiring, Py_ssize_t b) except? -1 nogil:
    """Eliminates bucket b's variable into its parent. Returns the logarithm of the scale left out."""
    cdef const int32_t* members = scope_of(&tree.buckets, b)
    cdef double* table = table_of(&tree.buckets, b)
    cdef double* message = tree.message
    cdef Py_ssize_t i, n_states = tree.buckets.sizes[members[0]], n = n_entries(&tree.buckets, b) // n_states
    if not tree.started[b]:
        fill(table, n * n_states, semiring == SUM_PRODUCT)
    for i in range((n + RUN - 1) // RUN):
        sum_out(semiring, table + i * RUN, n_states, n, message + i * RUN, min(n - i * RUN, <Py_ssize_t>RUN))
        if (b + i) % 256 == 255:
            checkpoint()
    cdef double top = peak(message, n), scale = 1 / top if top else 0
    if top == (0 if semiring == SUM_PRODUCT else -INFINITY):
        return -INFINITY
    if n > 1:
        for i in range(n):
            message[i] = message[i] * scale if semiring == SUM_PRODUCT else message[i] - top
        absorb(tree, semiring, tree.position[members[1]], message, members + 1, arity(&tree.buckets, b) - 1)
    return log(top) if semiring == SUM_PRODUCT else top


cdef inline bint out_of_range() noexcept nogil:
    return fetestexcept(FE_UNDERFLOW | FE_OVERFLOW) != 0


cdef double sweep_up(Tree* tree, Semiring semiring, const Factors* model, const int32_t* active,
                     Py_ssize_t n_active, const int32_t* state, double* converted) except? -1 nogil:
    cdef double log_total = 0
    cdef Py_ssize_t k
    memset(tree.started, False, tree.buckets.n_factors)
    for k in range(n_active):
        log_total += enter(tree, semiring, model, active[k], state, converted)
        if k % 256 == 255:
            checkpoint()
    for k in range(tree.buckets.n_factors):
        if log_total == -INFINITY:
            break
        log_total += send(tree, semiring, k)
    return log_total


cdef void trace_back(const Factors* buckets, int32_t* state) noexcept nogil:
    cdef Py_ssize_t b, s, stride = 0
    cdef const double* column
    cdef int32_t v
    for b in range(buckets.n_factors - 1, -1, -1):
        v = scope_of(buckets, b)[0]
        column, state[v] = table_of(buckets, b) + locate(buckets, b, state, v, &stride), 0
        for s in range(1, buckets.sizes[v]):
            if column[s * stride] > column[state[v] * stride]:
                state[v] = s


def collect(model, active, state, buckets, position, bint maximise):
    """Fills the buckets from the factors `active`, and returns the logarithm of their product's sum.

    With `maximise` it is that of the largest product, whose states replace the negative ones in `state`.
    """
    cdef Factors factors = unpack(model)
    cdef const int32_t* chosen = <const int32_t*>address(active)
    cdef int32_t* states = <int32_t*>address(state)
    cdef Py_ssize_t n_active = len(active)
    cdef Scratch scratch = Scratch(NULL)
    cdef Tree tree
    cdef double* converted
    cdef double log_total = 0
    try:
        prepare(&tree, buckets, position, &scratch)
        with nogil:
            converted = <double*>take(&scratch, largest_table(&factors) * sizeof(double))
            if not maximise:
                feclearexcept(FE_UNDERFLOW | FE_OVERFLOW)
                log_total = sweep_up(&tree, SUM_PRODUCT, &factors, chosen, n_active, states, converted)
            if maximise or out_of_range():
                log_total = sweep_up(&tree, MAX_SUM if maximise else LOG_SUM, &factors, chosen, n_active, states,
                                     converted)
            if maximise and log_total > -INFINITY:
                trace_back(&tree.buckets, states)
        return log_total
    finally:
        release(&scratch)


cdef int receive(Tree* tree, Py_ssize_t b, double* marginal) except -1 nogil:
    cdef const int32_t* members = scope_of(&tree.buckets, b)
    cdef double* row = table_of(&tree.buckets, b)
    cdef double* separator = tree.message
    cdef Py_ssize_t s, i, n_states = tree.buckets.sizes[members[0]], n = n_entries(&tree.buckets, b) // n_states
    cdef double even, odd, total = 0
    cdef int n_shared = arity(&tree.buckets, b) - 1
    if not n_shared:
        separator[0] = 1
    elif n_shared == arity(&tree.buckets, tree.position[members[1]]):
        separator = table_of(&tree.buckets, tree.position[members[1]])
    else:
        fill(separator, n, 0)
        meet(tree, PROJECT, tree.position[members[1]], separator, members + 1, n_shared)
    for s in range(n_states):
        for i in range(n):
            row[i] *= separator[i]
        even, odd = row[n - 1] if n % 2 else 0, 0
        for i in range(0, n - 1, 2):
            even, odd = even + row[i], odd + row[i + 1]
        marginal[s], row = even + odd, row + n
        total += marginal[s]
    for s in range(n_states):
        marginal[s] /= total
    return 0


def distribute(buckets, position, Py_ssize_t first, state_start, marginals):
    """Turns the collected buckets from `first` on into joint posteriors, and writes their variables' marginals."""
    cdef const int64_t* starts = <const int64_t*>address(state_start)
    cdef double* out = <double*>address(marginals)
    cdef Scratch scratch = Scratch(NULL)
    cdef Tree tree
    cdef Py_ssize_t b
    try:
        prepare(&tree, buckets, position, &scratch)
        with nogil:
            for b in range(tree.buckets.n_factors - 1, first - 1, -1):
                receive(&tree, b, out + starts[scope_of(&tree.buckets, b)[0]])
                if b % 256 == 255:
                    checkpoint()
    finally:
        release(&scratch)
